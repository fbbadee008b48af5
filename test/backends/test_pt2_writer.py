"""Archives that we write, run by torch.export.load."""

import collections
import dataclasses
import itertools
import math
import os

import dynamic_cases
import exported_cases
import models
import pytest
import torch
from eager import assert_same, through_files
from exported_cases import CASES, assert_runs_like_eager
from torch import nn

import scopeir
from scopeir.api.program import document_of
from scopeir.backends.pt2.writer import write_pt2
from scopeir.core.errors import ScopeIRWarning

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


def written(program, folder):
    write_pt2(document_of(program), folder / "model.pt2")
    return torch.export.load(folder / "model.pt2")


def places(program):
    """Export adds size computations and checks of its own."""
    nodes = [node for node in program.nodes() if not node.kind.startswith(("sym.", "aten._assert"))]
    return [(node.kind, node.scope, node.source) for node in nodes if not node.kind.startswith("model.")]


@pytest.mark.parametrize("case", CASES)
def test_torch_runs_the_archive(case, tmp_path):
    model, args, kwargs, shapes, _ = exported_cases.fresh(case)
    program = scopeir.from_torch(model, args, kwargs, shapes, capture="export")
    assert_runs_like_eager(case, written(program, tmp_path).module())
    assert places(scopeir.load(tmp_path / "model.pt2")) == places(program)


def test_torch_sees_the_module_paths_and_input_names(tmp_path):
    model, args, _ = models.two_blocks()
    program = scopeir.from_torch(model, args, input_names=["image"]).run_passes("functionalize,decompose")
    exported = written(program, tmp_path)
    calls = [node for node in exported.graph.nodes if node.op == "call_function"]
    stacks = [list(node.meta["nn_module_stack"].values()) for node in calls]
    assert [stack[-1][0] for stack in stacks] == [node.scope for node in program.nodes()]
    assert stacks[0][-1] == ("image_block1.conv", "torch.nn.Conv2d")
    assert exported.graph_signature.user_inputs == ("image",)
    assert exported.state_dict.keys() == model.state_dict().keys()
    assert_same(torch.export.unflatten(exported)(*args), model(*args))


def test_guards_go_into_the_archive(tmp_path):
    module = written(scopeir.from_torch(*exported_cases.sizes()[:4]), tmp_path).module()
    for rows, length in ((9, 7), (51, 6)):
        with pytest.raises((AssertionError, RuntimeError), match="Guard failed|Runtime assertion"):
            module(torch.ones(rows, 4), torch.ones(length), 1)


def test_a_guard_on_a_slice_whose_start_may_be_negative_reads_back(tmp_path):
    def centered(x):
        return torch.arange(19.0)[10 - x.shape[0] : 9 + x.shape[0]].view(2 * x.shape[0] - 1) + x.sum()

    written(scopeir.from_torch(centered, (torch.ones(4),), dynamic_shapes=[{0: "n"}]), tmp_path)
    assert_same(scopeir.load(tmp_path / "model.pt2").to_module()(torch.ones(6)), centered(torch.ones(6)))


@dataclasses.dataclass
class Result:
    value: torch.Tensor


def test_what_torch_cannot_store_is_replaced_with_a_warning(tmp_path):
    pair = collections.namedtuple("Unregistered", "a b")

    class Odd(nn.Module):
        def __init__(self):
            super().__init__()
            self.add_module("a,b", nn.Tanh())

        def forward(self, x):
            return pair(x + 1, Result(getattr(self, "a,b")(x)))

    x = torch.randn(2)
    program = scopeir.from_torch(Odd(), (x,))
    with pytest.warns(ScopeIRWarning) as caught:
        module = written(program, tmp_path).module()
    assert len([each for each in caught if each.category is ScopeIRWarning]) == 3
    assert_same(module(x), (x + 1, {"value": x.tanh()}))


def test_a_failure_leaves_the_earlier_file(tmp_path):
    (tmp_path / "model.pt2").write_bytes(b"earlier")
    text = str(scopeir.from_torch(*models.two_blocks()))
    with pytest.raises(scopeir.ScopeIRError, match="needs the program's weights"):
        written(scopeir.parse(text), tmp_path)
    with pytest.raises(scopeir.ScopeIRError, match="cannot write the file"):
        written(scopeir.from_torch(*models.two_blocks()), tmp_path / "missing")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"earlier"]


def test_a_name_that_torch_would_paste_into_code_is_refused(tmp_path):
    model = torch.nn.ModuleDict({'say"hi': torch.nn.Linear(2, 2)})
    program = scopeir.from_torch(lambda x: model['say"hi'](x), (torch.ones(2),))
    with pytest.raises(scopeir.ScopeIRError, match="cannot safely hold"):
        scopeir.export(program, tmp_path / "net.pt2", to="pt2")


@pytest.mark.parametrize(
    "name",
    [
        "derived_size_one_a",
        "chunk_dynamic_axis_a",
        "recurrent_length_a",
        "pad_to_multiple_a",
        "fractional_resize_a",
        "masked_rows_into_convolution",
    ],
)
def test_the_archive_takes_every_size_that_the_program_takes(name, tmp_path):
    model, calls, dynamic_shapes = getattr(dynamic_cases, f"case_{name}")()
    program = scopeir.from_torch(model, calls[0], dynamic_shapes=dynamic_shapes)
    modules = written(program, tmp_path).module(), scopeir.load(tmp_path / "model.pt2").to_module()
    for args, module in itertools.product(calls, modules):
        with torch.no_grad():
            assert_same(module(*args), model(*args))


def test_sizes_keep_their_names_and_relations(tmp_path):
    def model(past, x, mask):
        return torch.cat([past, x], 1) * mask

    shapes = [{0: "batch", 1: size} for size in ("past", "1 <= seq", "past + seq")]
    args = torch.ones(2, 3), torch.ones(2, 4), torch.ones(2, 7)
    exported = written(scopeir.from_torch(model, args, dynamic_shapes=shapes), tmp_path)
    assert '"batch", "past + seq"' in str(scopeir.load(tmp_path / "model.pt2"))
    assert {"batch", "past", "seq"} <= set(map(str, exported.range_constraints))
    for module in (exported.module(), exported.run_decompositions().module()):
        assert module(torch.ones(1, 0), torch.ones(1, 1), torch.ones(1, 1)).shape == (1, 1)
    for sizes in ((3, 0, 3), (3, 2, 1)):
        with pytest.raises(AssertionError, match="Guard failed"):
            exported.module()(*(torch.ones(2, size) for size in sizes))


def test_inputs_are_passed_as_at_capture(tmp_path):
    def model(x, scale=None, mask=None, flag=False, unused=1):
        return x * mask

    args, kwargs = (torch.randn(2), None), {"flag": False, "mask": torch.randn(2)}
    program = through_files(scopeir.from_torch(model, args, kwargs), tmp_path)
    assert_same(written(program, tmp_path).module()(*args, **kwargs), model(*args, **kwargs))


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("cache", torch.zeros(2, 3))
        self.keys, self.row = self.cache[1], torch.rand(100, 3)[0]

    def forward(self, x):
        self.keys.add_(x)
        return self.cache.sum(0) + self.row


@pytest.mark.parametrize("passes", ["dce", "core-aten"])
def test_a_write_shows_in_what_shares_its_memory(passes, tmp_path):
    model, x = Cache(), torch.ones(3)
    module = written(scopeir.from_torch(model, (x,)).run_passes(passes), tmp_path).module()
    for _ in range(2):
        assert_same(module(x), model(x))
    assert_same(dict(module.state_dict()), dict(model.state_dict()))
    data = (tmp_path / "model.pt2").read_bytes()
    assert bytes(model.row.untyped_storage())[600:612] not in data
    assert os.path.dirname(scopeir.__file__).encode() not in data


@pytest.mark.parametrize("name", ["meta", "graph", "class"])
def test_a_layer_with_a_name_that_torch_uses(name, tmp_path):
    model, x = nn.Sequential(collections.OrderedDict({name: nn.Linear(2, 2)})), torch.ones(2)
    with pytest.warns(ScopeIRWarning, match=f"calls it '{name}_.weight'"):
        assert_same(written(scopeir.from_torch(model, (x,)), tmp_path).module()(x), model(x))


@torch.library.custom_op("scopeir_test::double_in_place", mutates_args=["x"])
def double_in_place(x: torch.Tensor) -> None:
    x.mul_(2)


def test_a_functionalized_custom_op(tmp_path):
    program = scopeir.from_torch(lambda x: double_in_place(x) or x + 1, (torch.ones(2),))
    module, x = written(program.run_passes("functionalize"), tmp_path).module(), torch.ones(2)
    assert (module(x).tolist(), x.tolist()) == ([3, 3], [2, 2])


def test_an_input_that_the_model_transposes_in_place(tmp_path):
    program = scopeir.from_torch(lambda x: x.t_() + 1, (torch.ones(2, 3),)).run_passes("functionalize")
    x = torch.randn(2, 3)
    expected = x.t().clone()
    assert_same((written(program, tmp_path).module()(x), x), (expected + 1, expected))


def test_a_full_disk_is_one_error():
    with pytest.raises(scopeir.ScopeIRError, match="no space left"):
        scopeir.export(scopeir.from_torch(*models.two_blocks()), "/dev/full", to="pt2")


def test_numbers_that_torch_cannot_load_as_they_are(tmp_path):
    def model(x):
        n = x.shape[0]
        _, doubled = torch.while_loop(lambda i, y: i < n, lambda i, y: (i + 1, y * 2 + i), (0, x))
        return doubled, n > 4

    def arithmetic(x):
        n = x.shape[0]
        return abs(5 - n), round(n / 4), math.floor(n / -4), math.ceil(n * 0.3), n ^ 3, x.sum().item() > 5

    for function in (model, arithmetic):
        program = scopeir.from_torch(function, (torch.ones(4),), dynamic_shapes=({0: "n"},))
        modules = written(program, tmp_path).module(), scopeir.load(tmp_path / "model.pt2").to_module()
        for module, x in itertools.product(modules, (torch.ones(4), torch.ones(6))):
            assert_same(module(x), function(x))
    with pytest.raises(scopeir.ScopeIRError, match="cannot return the constant 'label'"):
        written(scopeir.from_torch(lambda x: (x + 1, "label"), (torch.ones(2),)), tmp_path)
