"""The pass against eager PyTorch, over two calls."""

import subprocess
import sys

import pytest
import reported
import torch
import torch.nn.functional as F
from eager import assert_matches_eager, assert_same
from hypothesis import HealthCheck, given, settings
from torch import nn
from view_programs import check_against_eager, view_programs

import scopeir
from scopeir.dialects.effects import effects_of

REMOVE_VIEWS = "functionalize{remove-views=true}"
REPORTED = [name for name in dir(reported) if name.startswith("case_") and "torchbind" not in name]


@torch.library.custom_op("functionalize_test::accumulate", mutates_args=("total", "parts", "extra"))
def accumulate(
    x: torch.Tensor, total: torch.Tensor, parts: list[torch.Tensor], extra: torch.Tensor | None = None
) -> torch.Tensor:
    for each in (total, *parts, *([] if extra is None else [extra])):
        each.add_(x.sum())
    return total * 2


accumulate.register_fake(lambda x, total, parts, extra=None: torch.empty_like(total))


def kinds(program):
    return [node.kind.removeprefix("aten.") for node in program.nodes()]


def check(function, passes="functionalize", **options):
    program = assert_matches_eager(lambda: (function, (torch.randn(4, 6),)), passes, **options)
    assert not any(effects_of(node.op).writes for node in program.nodes())
    return program


def written(view, write=lambda tensor: tensor.mul_(3)):
    """A function that writes through `view` of an intermediate, and reads an earlier view afterwards."""

    def function(x):
        y = x + 1
        earlier, target = y[1:], view(y)
        write(target)
        return y, earlier * 2, target + 1

    return function


def on_input(write):
    def function(x):
        write(x)
        return x * 2

    return function


@pytest.mark.parametrize("passes", ["functionalize", REMOVE_VIEWS])
@pytest.mark.parametrize("name", REPORTED)
def test_reported_cases(name, passes, tmp_path):
    program = assert_matches_eager(getattr(reported, name), passes, folder=tmp_path)
    assert not any(effects_of(node.op).writes for node in program.nodes())


@settings(
    max_examples=120, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(view_programs())
def test_generated_programs(program):
    check_against_eager(program)


VIEWS = {
    "select": lambda y: y[-1],
    "stepped slice": lambda y: y[:, 1::2],
    "narrow from the end": lambda y: y.narrow(1, -4, 2),
    "split": lambda y: y.split(4, 1)[1],
    "split by sizes": lambda y: y.split([1, 2, 3], 1)[1],
    "chunk": lambda y: y.chunk(2, 1)[1],
    "tensor_split": lambda y: y.tensor_split(4, 1)[2],
    "hsplit": lambda y: y.hsplit([2, 5])[1],
    "unbind": lambda y: y.unbind(1)[2],
    "diagonal": lambda y: y.diagonal(1),
    "movedim": lambda y: y.unflatten(1, (2, 3)).movedim(0, -1)[1],
    "reshape that is a view": lambda y: y.reshape(-1)[3:9],
    "reshape that copies": lambda y: y.t().reshape(-1),
    "flatten": lambda y: y[None].flatten(0, 1).mT,
    "view_as": lambda y: y.view_as(y + 1)[0],
    "one row of expand": lambda y: y.expand(3, -1, -1)[1],
    "unfold with gaps": lambda y: y.unfold(1, 2, 3),
    "one of overlapping windows": lambda y: y.unfold(1, 3, 1)[:, 1],
    "as_strided": lambda y: y.as_strided((2, 2), (6, 2), 1),
    "as_strided beyond a slice": lambda y: y[1].as_strided((3,), (4,)),
    "one row of overlapping as_strided": lambda y: y.as_strided((3, 3), (1, 1))[1],
    "dtype": lambda y: y.view(torch.int16)[:, ::2],
    "complex": lambda y: torch.view_as_complex(y.unflatten(1, (3, 2))),
    "imaginary part of a conjugate": lambda y: torch.view_as_complex(y.unflatten(1, (3, 2))).conj().imag,
    "eval dropout": lambda y: F.dropout(y, 0.5, False),
    "type_as": lambda y: y.type_as(y),
    "unsafe_split": lambda y: y.unsafe_split(2, 1)[1],
    "einsum": lambda y: torch.einsum("iij->ji", y[:, :4].unflatten(1, (2, 2))[:2]),
    "meshgrid": lambda y: torch.meshgrid(y[0], y[1], indexing="xy")[0][2],
    "broadcast_tensors": lambda y: torch.broadcast_tensors(y, y[0])[1][2],
}


@pytest.mark.parametrize("passes", ["functionalize", REMOVE_VIEWS])
@pytest.mark.parametrize("name", VIEWS)
def test_write_through_view(name, passes):
    program = check(written(VIEWS[name]), passes)
    if passes == REMOVE_VIEWS:
        assert not [
            node.kind for node in program.nodes() if any(each.alias for each in node.op.schema.results)
        ]


DYNAMIC_VIEWS = {
    "slice to a size": lambda y: y[: y.shape[0] - 1, 1:],
    "narrow": lambda y: y.narrow(0, y.shape[0] - 2, 2),
    "split by sizes": lambda y: y.split([1, y.shape[0] - 2, 1])[2],
    "flatten": lambda y: y.t()[None].unsqueeze(0).flatten(0, 1),
    "view": lambda y: y.view(-1, 3)[:, 1],
    "expand": lambda y: y[0].expand(y.shape[0], -1)[1],
    "unfold": lambda y: y.unfold(0, 2, 1)[1],
    "as_strided": lambda y: y.as_strided((y.shape[0], 2), (6, 2)),
}


@pytest.mark.parametrize("name", DYNAMIC_VIEWS)
def test_dynamic_sizes(name):
    function = written(DYNAMIC_VIEWS[name])
    program = scopeir.from_torch(
        function, (torch.randn(5, 6),), dynamic_shapes=({0: torch.export.Dim("n", min=4, max=99)},)
    )
    for passes in ("functionalize", REMOVE_VIEWS):
        module = program.clone().run_passes(passes).to_module()
        for rows in (4, 9):
            x = torch.randn(rows, 6)
            assert_same(module(x), function(x))


def custom_op_on_views(x):
    rows = x.unbind()
    x[0].add_(accumulate(rows[0], rows[1], [rows[2]]))
    accumulate(rows[0], rows[1], [], rows[3])


def resized(x):
    y = x * 2
    earlier = y[0]
    y.t_().unsqueeze_(0)[0, 1].add_(1)
    x[0].add_(earlier + y.sum())
    z = x.clone().resize_(2, 5)
    x[1, :5].add_(z[1])


WRITES = {
    "a comparison": lambda x: x.lt_(0.5),
    "a wider operand": lambda x: x.add_(x.double() / 3),
    "an integer cumsum": lambda x: x.add_((x * 50).to(torch.int8).cumsum_(1)),
    "swapped arguments": lambda x: x.abs_().polygamma_(1),
    "out of another dtype": lambda x: x.add_(
        torch.sum(x * 1e8, 0, out=torch.empty(6, dtype=torch.float64)) % 1
    ),
    "out that is resized": lambda x: x.add_(torch.cos(x, out=torch.empty(0))),
    "two outs": lambda x: torch.max(x * 2, 1, out=(x[:, 0], torch.empty(4, dtype=torch.long))),
    "a factory's out": lambda x: torch.arange(6, out=x[1]),
    "foreach with a repeat": lambda x: torch._foreach_add_([x, x[0], x], [1, 2, 3]),
    "foreach of lists": lambda x: torch._foreach_addcmul_([x[0], x[1]], [x[1], x[0]], [x[2], x[3]], 2),
    "foreach with a tensor of scalars": lambda x: torch._foreach_addcmul_(
        [x[0], x[1]], [x[2] * 2, x[3] * 2], [x[2] + 1, x[3] + 1], torch.tensor([2.0, 3.0])
    ),
    "fill of an expanded view": lambda x: x[0].expand(3, 6).fill_(1),
    "a wrapped diagonal": lambda x: x.t().fill_diagonal_(7, wrap=True),
    "a view that the result's strides forbid": lambda x: x.add_((x * 2).t().tril_().t().view(-1).sum()),
    "random, transposed": lambda x: x.t().bernoulli_(0.5),
    "random, with gaps": lambda x: x[:, :5].normal_(),
    "dropout after a write": lambda x: x.add_(F.dropout((x * 2).t().cumsum_(0), 0.5).t()),
    "rrelu": lambda x: F.rrelu(x, training=True, inplace=True),
    "hidden writes and outs": lambda x: torch.native_batch_norm(
        x * 2, None, None, x[0], x[1], True, 0.1, 1e-5, out=(torch.empty(4, 6), x[2], x[3])
    ),
    "metadata": resized,
    "set_": lambda x: torch.empty(0).set_(x[1]).add_(1),
    "an out of the wrong size": lambda x: x.add_(torch.mul(x, 2, out=torch.empty(3))),
    "overlapping windows, idempotent": lambda x: x.unfold(1, 3, 1).relu_(),
    "a custom op": custom_op_on_views,
    "a diagonal": lambda x: x[:3, :3].fill_diagonal_(7),
    "a diagonal of three dimensions": lambda x: x.view(-1)[:8].view(2, 2, 2).fill_diagonal_(7),
    "set_ to nothing": lambda x: x.add_(x.clone().set_().sum()),
    "a resize to the same shape": lambda x: x[1].resize_(6).add_(1),
    "a resize to another shape": lambda x: x[:2].resize_(3, 4)[1].add_(1),
    "a resize of an empty tensor": lambda x: x.add_(torch.empty(0).resize_(6).fill_(2)),
    "a resize that grows": lambda x: x[0].add_(x[1].clone().resize_(2, 6)[0]),
    "out of a size that depends on data": lambda x: x.add_(
        torch.nonzero(x > 0, out=torch.empty(0, dtype=torch.long)).sum()
    ),
    "argmax into out": lambda x: x.add_(torch.argmax(x, 0, out=torch.empty(6, dtype=torch.long))),
    "any into out": lambda x: x.add_(torch.any(x > 1, 0, out=torch.empty(6, dtype=torch.bool))),
    "an op with a promotion of its own": lambda x: x.ldexp_(x.round()),
    "normal into out": lambda x: torch.normal(x[0], 1.0, out=x[1]),
    "detach_": lambda x: x.add_((x * 2).detach_().mul_(3)),
}


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
@pytest.mark.parametrize("name", WRITES)
def test_kinds_of_write(name, tmp_path):
    check(on_input(WRITES[name]), folder=tmp_path)


@pytest.mark.parametrize("norm", [nn.BatchNorm2d, nn.InstanceNorm2d])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_hidden_writes(norm, dtype):
    def case():
        return norm(3, affine=True, track_running_stats=True, dtype=dtype), (
            torch.randn(2, 3, 4, 5, dtype=dtype) + 1,
        )

    assert_matches_eager(case, "functionalize,verify-functional,verify-shapes", calls=3)


def test_autocast_leaves_the_twin_alone():
    def function(x):
        weight = x[:, :4] + 1
        with torch.autocast("cpu"):
            row = x[1:]
            x.addmm_(weight, x.cos())
            y = (weight @ x).relu_()
        row.mul_(2)
        return y

    check(function)


def test_common_cases_cost_no_extra_ops():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(inplace=True), nn.Dropout(inplace=True)).eval()
    assert kinds(scopeir.from_torch(model, (torch.randn(1, 3, 8, 8),)).run_passes("functionalize")) == [
        "conv2d",
        "relu",
    ]

    def assign(x):
        x[0] = x[1].sin().masked_fill_(x[2] > 0, 1)
        return x

    assert kinds(check(assign)) == [
        "select.int",
        "sin",
        "select.int",
        "gt.Scalar",
        "masked_fill.Scalar",
        "select_scatter",
    ]


@pytest.mark.parametrize("shape", ["deep", "wide"])
def test_op_count_is_linear(shape):
    def deep(x):
        view = x
        for _ in range(100):
            view = view.t().add_(1)
        return x

    def wide(x):
        rows = x.repeat(25, 1).unbind()
        for row in rows:
            row.add_(1)
        return torch.stack(rows)

    assert len(kinds(check(deep if shape == "deep" else wide))) < 450


def test_new_ops_keep_the_scope_and_line_of_their_cause():
    class Writer(nn.Module):
        def forward(self, x):
            return x.add_(x.double())

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.writer = Writer()

        def forward(self, x):
            self.writer(x[0])
            return x * 2

    program = scopeir.from_torch(Net(), (torch.randn(2, 3),))
    (cause,) = [(node.scope, node.source) for node in program.nodes() if node.kind == "aten.add_.Tensor"]
    places = {node.kind: (node.scope, node.source) for node in program.run_passes("functionalize").nodes()}
    assert cause[0] == "writer"
    assert places["aten.add.Tensor"] == places["aten._to_copy"] == places["aten.select_scatter"] == cause


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda x: x.unfold(1, 3, 1).add_(1), "several elements share memory"),
        (lambda x: x[:, 1:].add_(x[:, :-1]), "'other' shares memory with what it writes"),
        (lambda x: accumulate(x, x, []), "shares memory with what it writes"),
        (lambda x: x.resize_(5, 6), "changes the shape or strides of the input 'x'"),
        (lambda x: x[:2].resize_(3, 6).add_(1), "enlarges a view"),
        (lambda x: torch.mm(y := x[:, :4] * 2, y, out=y), "'self' shares memory with what it writes"),
    ],
)
def test_refusals_name_the_line(write, message):
    with pytest.raises(scopeir.ScopeIRError, match=message) as caught:
        scopeir.from_torch(on_input(write), (torch.randn(4, 6),)).run_passes("functionalize")
    assert "test_functionalize.py" in str(caught.value)


def test_imports_no_torch():
    text = "func.func @forward(%x: tensor<2xf32>) {\n  %y = aten.relu_(%x) : tensor<2xf32>\n  func.return\n}"
    work = f"scopeir.parse({text!r}).run_passes({REMOVE_VIEWS!r})"
    code = f"import scopeir, sys; {work}; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
