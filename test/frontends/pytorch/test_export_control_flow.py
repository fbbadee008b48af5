"""Regions, dynamic sizes and grad or autocast blocks, through the export route."""

import pytest
import torch
from eager import assert_matches_eager, assert_same, through_files
from torch import nn
from torch._higher_order_ops import map as torch_map
from torch._higher_order_ops import scan
from torch._higher_order_ops.while_loop import while_loop
from torch.export import Dim

import scopeir


class Branch(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 3)
        self.act = nn.Tanh()

    def forward(self, x):
        return self.act(self.fc(x))


class Flow(nn.Module):
    def __init__(self):
        super().__init__()
        self.yes, self.no, self.step, self.cell, self.each = (Branch() for _ in range(5))

    def forward(self, x):
        y = torch.cond(x.sum() > 0, lambda x: self.yes(x) + 1, self.no, (x,))
        _, y = while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, self.step(y)), (torch.tensor(0), y))
        last, rows = scan(lambda carry, row: (self.cell(carry + row), row * 2), y[0].clone(), y)
        return torch_map(lambda row: self.each(row), rows) + last


class Outer(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x)


def kinds_by_scope(program):
    found = {}
    for node in program.nodes():
        found.setdefault(node.scope, []).append(node.kind)
    return found


def test_control_flow_becomes_regions_with_true_scopes(tmp_path):
    model = Outer(Flow())
    program = scopeir.from_torch(model, (torch.randn(4, 3),), dynamic_shapes=({0: Dim("rows", min=2)},))
    found = kinds_by_scope(program)
    assert [kind for kind in found["inner"] if kind.startswith("model.")] == [
        f"model.{name}" for name in ("cond", "while_loop", "scan", "map")
    ]
    for branch in ("yes", "no", "step", "cell", "each"):
        assert found[f"inner.{branch}.fc"] == ["aten.linear"]
        assert found[f"inner.{branch}.act"] == ["aten.tanh"]
    assert all(node.source.startswith("test_export_control_flow.py:") for node in program.nodes())

    module = through_files(program.run_passes("name-scopes"), tmp_path).to_module()
    again = scopeir.from_torch(module, (torch.randn(4, 3),))
    assert kinds_by_scope(again)["inner.yes.act"] == ["aten.tanh"]
    for x in (torch.ones(4, 3), -torch.ones(4, 3)):
        assert_same(again.to_module()(x), model(x))
    assert_same(module(x := torch.randn(7, 3)), model(x))


@pytest.mark.parametrize("strict", [False, True])
def test_bodies_of_an_exported_program_are_attributed(strict):
    class Choice(Flow):
        def forward(self, x):
            return torch.cond(x.sum() > 0, self.yes, self.no, (x,))

    exported = torch.export.export(Outer(Choice()), (torch.randn(4, 3),), strict=strict)
    found = kinds_by_scope(scopeir.from_torch(exported))
    assert found["inner.yes.fc"] == found["inner.no.fc"] == ["aten.linear"]


class Blocks(nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen, self.low = Branch(), Branch()

    def forward(self, x):
        with torch.no_grad():
            x = self.frozen(x)
        with torch.autocast("cpu"):
            low = self.low(x)
            with torch.autocast("cpu", enabled=False):
                exact = x @ x.T
        return low, exact


def test_grad_and_autocast_blocks_keep_scopes_and_dtypes(tmp_path):
    program = assert_matches_eager(
        lambda: (Blocks(), (torch.randn(2, 3),)), folder=tmp_path, capture="export"
    )
    assert {"frozen.fc", "frozen.act", "low.fc", "low.act"} <= kinds_by_scope(program).keys()
    exported = torch.export.export(Blocks(), (torch.randn(2, 3),))
    assert {"frozen.fc", "low.fc"} <= kinds_by_scope(scopeir.from_torch(exported)).keys()


def test_autocast_around_the_capture_is_part_of_the_program():
    model, x = Branch(), torch.randn(2, 3)
    with torch.autocast("cpu"):
        expected = model(x)
        program = scopeir.from_torch(model, (x,), capture="export")
    assert_same(program.to_module()(x), expected)


def test_one_program_runs_at_several_sizes(tmp_path):
    def function(x, y):
        return x.reshape(x.shape[0] * 2, -1) + y[1:, None], x.shape[0] // 2

    batch = Dim("batch", max=50)
    shapes = ({0: batch}, {0: 2 * batch + 1})
    program = scopeir.from_torch(function, (torch.randn(3, 4), torch.randn(7)), dynamic_shapes=shapes)
    assert 'model.dims = ["2*batch + 1"]' in str(program)
    module = through_files(program, tmp_path).to_module()
    for size in (1, 2, 9):
        args = torch.randn(size, 4), torch.randn(2 * size + 1)
        assert_same(module(*args), function(*args))
    with pytest.raises(
        scopeir.ScopeIRError, match=r"size 0 of the input 'y' must be 2\*batch \+ 1, with batch = 2"
    ):
        module(torch.randn(2, 4), torch.randn(6))
    with pytest.raises(scopeir.ScopeIRError, match="'batch' must be from 0 to 50"):
        module(torch.randn(51, 4), torch.randn(103))


def test_a_branch_on_a_size_is_guarded():
    def function(x):
        return x + 1 if x.shape[0] % 2 == 0 else x - 1

    module = scopeir.from_torch(function, (torch.randn(4),), dynamic_shapes=({0: Dim.AUTO},)).to_module()
    assert_same(module(torch.ones(6)), torch.full((6,), 2.0))
    with pytest.raises(scopeir.ScopeIRError, match="captured for sizes with"):
        module(torch.ones(5))


def test_data_dependent_sizes(tmp_path):
    def function(x):
        picked = x[x > 0]
        return picked * picked.shape[0], torch.zeros((x > 1).sum().item())

    program = scopeir.from_torch(function, (torch.randn(6),))
    assert all(node.scope == "" for node in program.nodes())
    assert_same(through_files(program, tmp_path).to_module()(x := torch.randn(6) * 2), function(x))


def test_a_python_branch_on_data_is_refused_at_its_line():
    def function(x):
        return x if x.sum() > 0 else -x

    with pytest.raises(
        scopeir.ScopeIRError, match=r"(?s)test_export_control_flow.py:\d+: error: .*torch.cond"
    ):
        scopeir.from_torch(function, (torch.randn(3),))
