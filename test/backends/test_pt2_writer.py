"""Archives that we write, run by torch.export.load."""

import collections
import dataclasses

import exported_cases
import models
import pytest
import torch
from eager import assert_same
from exported_cases import CASES, assert_runs_like_eager
from torch import nn

import scopeir
from scopeir.api.program import document_of
from scopeir.backends.pt2 import write_pt2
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
