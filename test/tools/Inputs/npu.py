"""A user's dialect, with a type, an attribute and both kinds of syntax."""

from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, FloatAttr, IntegerAttr, StringAttr, TensorType
from xdsl.ir import Dialect, ParametrizedAttribute, TypeAttribute
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException


@irdl_attr_definition
class TileType(ParametrizedAttribute, TypeAttribute):
    name = "npu.tile"

    rows: IntegerAttr


@irdl_attr_definition
class Unit(ParametrizedAttribute):
    name = "npu.unit"

    label: StringAttr


@irdl_op_definition
class ActivateOp(IRDLOperation):
    name = "npu.activate"

    input = operand_def(TensorType)
    output = result_def(TensorType)
    function = prop_def(StringAttr)
    traits = traits_def(Pure())
    assembly_format = "$function $input attr-dict `:` type($input) `->` type($output)"

    def verify_(self):
        if self.function.data != "relu":
            raise VerifyException("the NPU only has relu")


@irdl_op_definition
class LoadOp(IRDLOperation):
    name = "npu.load"

    input = operand_def(TensorType)
    tile = result_def(TileType)
    unit = opt_prop_def(Unit)
    scale = opt_prop_def(FloatAttr)
    table = opt_prop_def(DenseIntOrFPElementsAttr)


NPU = Dialect("npu", [ActivateOp, LoadOp], [TileType, Unit])
