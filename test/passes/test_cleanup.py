"""The clean-up passes and make-contiguous, run against eager."""

import subprocess
import sys

import pytest
import torch
from cleanup_programs import check_program
from eager import assert_matches_eager, assert_same, through_files
from models import resnet
from torch import nn
from torch.nn import functional

import scopeir

CLEANUP = "fold-views,cse,dce,fold-constants"


class Model(nn.Module):
    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, x):
        return self.function(self, x)


def kinds(program):
    return [node.kind for node in program.nodes()]


def stored_bytes(program, folder):
    program.save(folder / "sized.mlir")
    return sum(path.stat().st_size for path in folder.glob("sized.safetensors"))


@pytest.mark.parametrize("seed", range(25))
def test_random_programs(seed):
    pipelines = [*CLEANUP.split(","), CLEANUP, "inference", "functionalize,make-contiguous"]
    assert [each for each in check_program(seed, pipelines) if "make-contiguous" not in each[0]] == []


def test_cleanup_of_text_imports_no_torch():
    code = (
        "import sys, scopeir\n"
        "text = 'func.func @forward(%x: tensor<4xf32>) -> tensor<4xf32> {\\n"
        "%a = aten.alias(%x) : tensor<4xf32>\\nfunc.return %a : tensor<4xf32>\\n}'\n"
        "program = scopeir.parse(text).run_passes('fold-views,cse,dce,make-contiguous,verify-core-aten')\n"
        "assert not program.nodes() and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_cse_keeps_every_origin():
    def case():
        return Model(lambda m, x: m.a(x) * m.b(x), a=nn.Tanh(), b=nn.Tanh()), (torch.randn(3),)

    assert [node.scopes for node in assert_matches_eager(case, "cse").nodes()] == [("a", "b"), ("",)]


def test_cse_allows_for_inputs_that_a_call_aliases():
    def function(a, b):
        first = b * 2
        a.add_(1)
        return first + b * 2

    module = scopeir.from_torch(function, (torch.ones(2), torch.ones(2))).run_passes(CLEANUP).to_module()
    x, y = torch.ones(2), torch.ones(2)
    assert_same(module(x, x), function(y, y))


def test_dce_keeps_the_sequence_of_random_draws():
    def case():
        return Model(lambda m, x: (torch.rand(3), x.cos(), x + torch.rand(3))[2]), (torch.randn(3),)

    assert kinds(assert_matches_eager(case, "dce")) == ["aten.rand", "aten.rand", "aten.add.Tensor"]


def test_cleanup_with_dynamic_sizes_and_regions():
    def function(m, x):
        y = x.view(x.shape[0], -1).view(-1, 2, 2)[:, :].sin()
        return torch.cond(y.sum() > 0, lambda y: y.clone(), lambda y: y.cos() * y.cos() + m.w.exp(), (y,))

    model = Model(function, w=nn.Parameter(torch.randn(2)))
    program = scopeir.from_torch(model, (torch.randn(3, 4),), dynamic_shapes=({0: torch.export.Dim("n")},))
    program.run_passes(CLEANUP, "verify-shapes")
    assert [kinds(program).count(f"aten.{kind}") for kind in ("view", "clone", "cos", "exp")] == [1, 1, 1, 0]
    for x in (torch.ones(5, 4), -torch.ones(2, 4)):
        y = x.view(-1, 2, 2).sin()
        assert_same(program.to_module()(x), y if y.sum() > 0 else y.cos() * y.cos() + model.w.exp())


def test_folded_weights_get_a_new_name_and_survive_saving(tmp_path):
    model = nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(300, 300)))
    x = torch.randn(2, 300)
    program = scopeir.from_torch(model, (x,))
    before = stored_bytes(program, tmp_path)
    program.run_passes("fold-constants", "verify-provenance")
    assert kinds(program) == ["aten.linear"]
    assert list(program.state_dict()) == [
        "0.bias",
        "0.parametrizations.weight.original0",
        "0.parametrizations.weight.0.folded_weight_norm",
    ]
    assert stored_bytes(program, tmp_path) < before * 1.01
    assert_same(through_files(program, tmp_path).to_module()(x), model(x))


def test_a_folded_tensor_is_stored_contiguous_and_keeps_its_strides():
    def function(m, x):
        flipped = m.w.t()
        return (flipped.exp() + x).t().view(-1), flipped * x

    def case():
        return Model(function, w=nn.Parameter(torch.randn(2, 3))), (torch.randn(()),)

    program = assert_matches_eager(case, "fold-constants")
    assert "aten.exp" not in kinds(program) and "dim_order" not in str(program)


def test_only_what_comes_from_a_parameter_becomes_one():
    def function(m, x):
        steps = torch.arange(3.0)
        return x * (steps + m.w) + steps.exp()

    def case():
        return Model(function, w=nn.Parameter(torch.randn(3))), (torch.randn(3),)

    program = assert_matches_eager(case, "fold-constants")
    assert list(program.state_dict()) == ["w", "folded_add"] and "@folded_exp" in str(program)


def test_fold_views_keeps_what_other_strides_would_need():
    def function(x):
        x.add_(1)
        return x.sin().clone(memory_format=torch.contiguous_format).view(-1).cos()

    module = scopeir.from_torch(function, (torch.ones(2, 3),)).run_passes(CLEANUP).to_module()
    x = torch.randn(3, 2).t()
    assert_same(module(x.clone()), function(x))


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: x @ (m.w * 2) @ m.w,
        lambda m, x: x @ m.w.t(),
        lambda m, x: x @ m.w[:1].repeat(300, 1) @ m.w,
        lambda m, x: x @ torch.ones(300, 300).tril(),
        lambda m, x: sum(x @ torch.full((300, 100), float(i)) for i in range(20)),
    ],
)
def test_folding_does_not_blow_up_the_file(function, tmp_path):
    def case():
        return Model(function, w=nn.Parameter(torch.randn(300, 300))), (torch.randn(2, 300),)

    assert stored_bytes(assert_matches_eager(case, "fold-constants"), tmp_path) < 300 * 300 * 4 + 130 * 1024


@pytest.mark.parametrize("passes", ["fold-constants", "functionalize,fold-constants"])
def test_written_state_is_not_folded(passes):
    def function(m, x):
        y = x + m.count * 2 + m.part.exp()
        m.count.add_(1)
        return y

    def case():
        count = torch.zeros(3)
        return Model(function, count=nn.Buffer(count), part=nn.Buffer(count[:1])), (torch.randn(3),)

    assert_matches_eager(case, passes, calls=3)


def channels_last(*shape):
    return torch.randn(shape).to(memory_format=torch.channels_last)


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: m.conv(x).permute(0, 2, 3, 1).view(2, -1),
        lambda m, x: m.conv(x).as_strided((5, 4), (7, 2), 3),
        lambda m, x: m.conv.weight.as_strided((9,), (2,)) + x.as_strided((9,), (1,)),
        lambda m, x: m.conv(x)[1:].contiguous().as_strided((9,), (2,), 0),
        lambda m, x: functional.dropout(m.conv(x)),
        lambda m, x: (y := m.conv(x), y.reshape(-1).zero_(), y.permute(0, 2, 3, 1).reshape(-1).add_(1))[0],
        lambda m, x: x.contiguous().to(memory_format=torch.channels_last).as_strided((9,), (2,)),
    ],
)
@pytest.mark.parametrize("passes", ["make-contiguous", "functionalize,make-contiguous,decompose"])
def test_make_contiguous(function, passes, tmp_path):
    def case():
        conv = nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)
        return Model(function, conv=conv), (channels_last(2, 3, 5, 5),)

    program = assert_matches_eager(case, passes, folder=tmp_path)
    assert "dim_order" not in str(program) and "channels_last" not in str(program)
    assert all(tensor.is_contiguous() for tensor in program.state_dict().values())


def test_make_contiguous_adds_no_op_to_a_plain_network():
    def case():
        model, (x,), _ = resnet()
        return model.to(memory_format=torch.channels_last), (x.to(memory_format=torch.channels_last),)

    assert kinds(assert_matches_eager(case, "make-contiguous")) == kinds(scopeir.from_torch(*case()))


def test_tensors_that_share_written_memory_keep_their_strides(tmp_path):
    def case():
        whole = torch.zeros(2, 3)
        model = Model(lambda m, x: m.a.add_(x).t() + m.b, a=nn.Buffer(whole), b=nn.Buffer(whole.t()))
        return model, (torch.ones(2, 3),)

    for passes in ("make-contiguous", "core-aten"):
        assert "dim_order" in str(assert_matches_eager(case, passes, folder=tmp_path))
