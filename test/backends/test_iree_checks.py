"""Where IREE's own lowerings would give another result than eager, or none of its errors."""

import pytest
import torch
from eager import assert_same
from handoff_tools import run_with_iree_tools
from torch import nn

import scopeir


def compiled(model, *args, **options):
    return scopeir.compile(scopeir.from_torch(model, args, **options), backend="iree")


def test_large_angles_nans_and_negative_constants():
    def model(angles, x, n):
        constant = torch.full((2,), -7)
        return {
            "angles": (angles.sin(), angles.cos(), angles.half().sin(), angles[:4].tan()),
            "positions": (
                x.argmax(),
                x.argmin(1),
                x.argmax(0, True),
                *x.max(1),
                *x.min(0),
                x.amax(1),
                x.max(),
            ),
            "constants": (
                n + constant // torch.full((2,), 2),
                n + constant // -2,
                n + constant % torch.full((2,), 2),
            ),
            "truncated": n + torch.div(constant, torch.full((2,), 2), rounding_mode="trunc"),
            "divisions": (n // 2, n // -n.flip(0), n % -n.flip(0)),
        }

    angles = torch.tensor([-0.0, 1e-20, 1e4, 32768.0, -1e6, 1e7, 1e15, 3e38, torch.inf, torch.nan])
    x = torch.tensor([[1, torch.nan, 5, torch.nan], [2, 7, 7, -1], [-torch.inf] * 4])
    args = angles, x, torch.tensor([-7, 3])
    assert_same(compiled(model, *args)(*args), model(*args), rtol=1e-5, atol=1e-6)


def test_real_divisions_infinities_and_orders():
    def model(a, b):
        wide = a.double(), b.double()
        return {
            "floor": (a // b, a // 0.1, wide[0] // wide[1]),
            "fmod": (a.fmod(b), torch.fmod(*wide)),
            "others": (a.pow(b), a.atan2(b), a.asinh()),
            "orders": (b.sort().values, b.topk(2).values),
        }

    values = torch.tensor([1, -2.5, torch.nan, 0.1, torch.inf, -torch.inf, 0.0, -0.0, -1, 7, 1e20])
    args = [grid.contiguous() for grid in torch.meshgrid(values, values, indexing="ij")]
    torch.testing.assert_close(
        compiled(model, *args)(*args), model(*args), equal_nan=True, rtol=1e-5, atol=1e-6
    )


def test_the_fallback_rules_serve_iree_too():
    def model(x):
        ties = x.round()
        return {
            "scan": x.logcumsumexp(1),
            "tail": (x * 3).erfc().log(),
            "orders": (*ties.sort(stable=True, dim=1), *ties.median(1), x.kthvalue(2, 1).values),
            "lengths": (x.hypot(ties), torch.cdist(x, ties, 1.5)),
        }

    x = torch.linspace(-2, 2, 10).view(5, 2).T.contiguous()
    assert_same(compiled(model, x)(x), model(x), rtol=1e-5, atol=1e-6)


def test_masked_writes_pieces_and_narrow_powers():
    def model(x):
        rows = x[:, 0] > 0
        return {
            "written": (x.index_put((rows,), x[1, None]), x.index_put((rows,), x[0], accumulate=True)),
            "pieces": (*x.chunk(2), *x.split(2, 1)),
            "powers": (x.half() ** x.flip(0).round().half(), x.acosh()),
            "bytes": torch.arange(3, dtype=torch.uint8) + x,
        }

    x = torch.linspace(-2, 3, 12).view(4, 3)
    assert_same(compiled(model, x, dynamic_shapes=[{0: "n"}])(x), model(x), rtol=1e-3, atol=1e-5)


class Lookups(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(4, 2)

    def forward(self, x, rows, places, wrapped, targets, divisor):
        written = x.index_put((targets,), torch.ones(()))
        return self.table(rows), x.gather(0, places), x[wrapped], written, rows // divisor, x[2]


def test_an_index_out_of_range_is_an_error():
    model, x = Lookups(), torch.arange(4.0)
    good = [torch.tensor([value]) for value in (3, 0, -4, -1, 2)]
    run = compiled(model, x, *good, dynamic_shapes={"x": {0: "n"}})
    assert_same(run(x, *good), model(x, *good))
    for position, value in [(0, 4), (0, -1), (1, 2**40), (2, -5), (3, 4), (4, 0)]:
        bad = [torch.tensor([value]) if place == position else item for place, item in enumerate(good)]
        with pytest.raises(
            scopeir.ScopeIRError, match="layer 'table'" if position == 0 else "out of range|by zero"
        ):
            run(x, *bad)
    with pytest.raises(scopeir.ScopeIRError):
        run(x[:2], *good[:2], good[1], *good[3:])
    assert_same(run(x, *good), model(x, *good))


def test_random_ops_are_refused():
    with pytest.raises(scopeir.ScopeIRError, match="would not draw torch's random numbers"):
        compiled(nn.Dropout(), torch.ones(3))


def test_exported_text_keeps_the_size_guards(tmp_path):
    def model(x):
        return x + 1 if x.shape[0] % 2 == 0 else x

    program = scopeir.from_torch(model, (torch.ones(4),), dynamic_shapes={"x": {0: "n"}})
    scopeir.export(program, tmp_path / "net.mlir", to="torch-mlir")
    assert run_with_iree_tools(tmp_path / "net.mlir", [torch.ones(2)], 1)[0].tolist() == [2, 2]
    with pytest.raises(AssertionError, match="the program needs n % 2 == 0"):
        run_with_iree_tools(tmp_path / "net.mlir", [torch.ones(3)], 1)
