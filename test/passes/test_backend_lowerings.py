"""The passes that back ends share, against eager."""

import handoff_cases
import pytest
import torch
from eager import assert_matches_eager, assert_same

import scopeir


@pytest.mark.parametrize(
    ("case", "passes", "gone"),
    [
        (handoff_cases.branching, "lower-scans", "model.scan"),
        (handoff_cases.odd, "lower-as-strided", "aten.as_strided"),
    ],
)
def test_a_lowering_keeps_the_results(case, passes, gone):
    assert gone not in {node.kind for node in assert_matches_eager(case, passes).nodes()}


@torch.no_grad()
def test_lifted_state_is_an_input_that_is_written():
    model, (x,) = handoff_cases.stateful()
    module = scopeir.from_torch(model, (x,)).run_passes("lift-state").to_module()
    total = model.total.clone()
    for _ in range(2):
        assert_same(module(x.clone(), total=total), model(x.clone()))
        assert_same(total, model.total)


def test_size_checks_hold_without_the_signature():
    program = scopeir.parse("""
        func.func @forward(%x: tensor<?xf32> {model.dims = ["2*n"]}) -> tensor<?xf32>
            attributes {model.ranges = {n = [1, 3]}} { func.return %x : tensor<?xf32> }""")
    graph = program.run_passes("check-sizes").to_module().graph_module
    assert_same(graph(torch.ones(6))[0], torch.ones(6))
    for length, message in ((5, r"to be 2\*n"), (8, "n <= 3"), (0, "n >= 1")):
        with pytest.raises(scopeir.ScopeIRError, match=message):
            graph(torch.ones(length))
