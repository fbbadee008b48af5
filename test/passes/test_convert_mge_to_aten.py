"""The types that the lowering declares, and the parameters that no model written in Python can set."""

import numpy as np
import pytest
import torch
from megengine_cases import FOLDER, NAMES, Case

import scopeir
from scopeir.dialects.aten.ops import AtenOp
from scopeir.dialects.mge.schema import SCHEMAS
from scopeir.dialects.types import info_of
from scopeir.passes.convert_mge_to_aten.conversion import LOWERINGS
from scopeir.runtime.operators import run_op

X = np.float32([[1, -2, 3], [4, 5, -6]])


def assert_declared_types_are_true(program):
    for node in program.nodes():
        assert isinstance(node.op, AtenOp)
        operands = [
            torch.ones(shape, dtype=getattr(torch, dtype)) for shape, dtype in map(info_of, node.op.operands)
        ]
        operands = [operand * 0 if operand.dtype == torch.int64 else operand for operand in operands]
        found = [
            (result.shape, str(result.dtype).removeprefix("torch.")) for result in run_op(node.op, operands)
        ]
        assert found == [tuple(info_of(result)) for result in node.op.results], node.name


@pytest.mark.parametrize("name", NAMES)
def test_declared_types(name):
    assert_declared_types_are_true(scopeir.load(FOLDER / f"{name}.mge").run_passes("convert-mge-to-aten"))


def test_every_operator_has_a_lowering():
    assert set(SCHEMAS) - set(LOWERINGS) == {"ImmutableTensor"}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("mge.Copy(%x)", X),
        ("mge.Cumsum(%x, axis = 1, exclusive = true)", [[0, 1, -1], [0, 4, 9]]),
        ("mge.Cumsum(%x, axis = 0, reverse = true)", [[5, 3, -3], [4, 5, -6]]),
        ("mge.Eye(shape = [2, 3], k = 1)", np.eye(2, 3, 1)),
        ('mge.Reduce(%x, mode = "product", axes = [0, 1])', [[720]]),
        ('mge.Reduce(%x, mode = "sum_sqr")', [91]),
        ('mge.TopK(%x, k = 1, mode = "kth_only")', [-2, -6]),
        ("mge.AxisAddRemove(%x, add = [0, 3])", X[None, ..., None]),
        (
            'mge.Padding(%x, front = [1, 0], back = [0, 1], mode = "replicate")',
            np.pad(X, [(1, 0), (0, 1)], "edge"),
        ),
        ('mge.Subtensor(%x, index = "1, -1")', [-6]),
    ],
)
def test_parameters(body, expected):
    result_type = f"tensor<{'x'.join(map(str, np.shape(expected)))}xf32>"
    program = scopeir.parse(
        f"func.func @forward(%x: tensor<2x3xf32>) -> {result_type} {{\n"
        f"  %y = {body} : {result_type}\n"
        f"  func.return %y : {result_type}\n}}"
    )
    np.testing.assert_array_equal(program.to_module()(torch.from_numpy(X)), np.float32(expected), strict=True)
    assert_declared_types_are_true(program.run_passes("convert-mge-to-aten"))


def test_a_flipped_kernel():
    program = scopeir.parse("""
    func.func @forward(%x: tensor<1x1x1x3xf32>, %w: tensor<1x1x1x2xf32>) -> tensor<1x1x1x2xf32> {
      %y = mge.Convolution(%x, %w, flip = true) : tensor<1x1x1x2xf32>
      func.return %y : tensor<1x1x1x2xf32>
    }""")
    result = program.to_module()(torch.tensor([[[[1.0, 2, 4]]]]), torch.tensor([[[[1.0, 10]]]]))
    assert result.flatten().tolist() == np.convolve([1, 2, 4], [1, 10], "valid").tolist()


@pytest.mark.parametrize("name", ["defaults_v1", "multi_output", "quant_cnn", "resnet_optimized", "stylizer"])
def test_other_passes_apply_afterwards(name):
    case = Case(name)
    case.assert_runs(scopeir.load(case.file).run_passes("convert-mge-to-aten,verify-provenance,core-aten"))


def test_a_lowered_model_exports():
    module = scopeir.load(FOLDER / "quant_cnn.mge").to_module()
    x = torch.linspace(-2, 2, 384).reshape(2, 3, 8, 8)
    assert torch.equal(torch.export.export(module, (x,)).module()(x), module(x))
