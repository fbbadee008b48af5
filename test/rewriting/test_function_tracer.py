"""Plain PyTorch functions, inserted into a program as ops."""

import pytest
import torch
from eager import assert_same, through_files
from torch.nn import functional as F

import scopeir
from scopeir.api.program import document_of
from scopeir.core.rewriter import Cursor, Sweep
from scopeir.dialects.types import tensor_type
from scopeir.rewriting.templates.functions import FunctionTracer
from scopeir.rewriting.templates.template import TraceError

GAINS = torch.tensor([1.0, 2.0, 3.0])


def tracer_of(program):
    return FunctionTracer(program.module, document_of(program).weights)


def test_inserted_ops_compute_the_function_in_the_scope_of_the_cursor(tmp_path):
    calls = []

    def scaled(x, *, by):
        calls.append(by)
        return {"y": F.silu(x).flatten().view(x.shape) * GAINS * by / x.shape[0], "rank": x.dim()}

    model = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.ReLU())
    shapes = [{0: torch.export.Dim("rows")}]
    program = scopeir.from_torch(model, (torch.randn(2, 3),), dynamic_shapes=shapes)
    tracer, sweep = tracer_of(program), Sweep()
    for op in sweep.walk(program.module):
        if op.name == "aten.relu":
            returned = tracer.insert(sweep, scaled, op.operands[0], by=2)
            assert returned["rank"] == 2
            sweep.replace(op, [returned["y"]])
    assert len(calls) == 1
    assert [node.scope for node in program.nodes() if node.kind == "aten.silu"] == ["0", "1"]
    x = torch.randn(5, 3)
    assert_same(through_files(program, tmp_path).to_module()(x), scaled(scaled(x, by=2)["y"], by=2)["y"])


def test_constants_are_told_apart_and_a_failure_is_explained():
    program = scopeir.from_torch(torch.relu, (torch.arange(4),))
    tracer, op = tracer_of(program), program.nodes()[0].op
    cursor, x = Cursor(op.parent, op), op.operands[0]
    for factor, dtype in ((1, "int64"), (1.0, "float32")):
        assert tracer.insert(cursor, torch.mul, x, factor).type == tensor_type([4], dtype)
    with pytest.raises(TraceError, match="ZeroDivisionError"):
        tracer.insert(cursor, lambda x: 1 / 0, x)
