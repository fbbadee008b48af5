"""Replaces each `mge` op by its lowering, and hands on its names."""

from __future__ import annotations

from xdsl.dialects.builtin import ArrayAttr, ModuleOp, StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, OpResult, SSAValue

from ...core.diagnostics import op_error
from ...core.names import NAME, assign_unique_names, name_of, stem_of
from ...core.provenance import name_location
from ...core.xdsl_private import nested_ops, operands_of, set_type
from ...dialects.mge.ops import STEM, MgeOp
from ...dialects.mge.specs import InvalidOperator, Spec, shortest_float32
from ...dialects.mge.types import dtype_of, is_quantized, shape_of
from ...dialects.model.declarations import ParamOp
from ...dialects.types import info_of, tensor_info, tensor_type
from ...text.printer import RESULT_NAMES
from . import elementwise, images, indexing, layers, quantization, tensors  # noqa: F401  (they fill LOWERINGS)
from .builder import LOWERINGS, MgeBuilder


def lower_mge_ops(module: ModuleOp) -> None:
    ir = MgeBuilder()
    helper_names: dict[Operation, str] = {}
    constants: list[MgeOp] = []
    for op in ir.walk(module):
        if not isinstance(op, MgeOp):
            continue
        if op.is_structural:
            value, number = op.results[0], op.params["value"]
            ir.numbers[value] = shortest_float32(number) if dtype_of(value).is_float else number
            constants.append(op)
        else:
            _lower(ir, op, helper_names)
    for op in constants:
        if op.results[0].uses:  # By ops of other dialects.
            ir.move_to(op)
            ir.location = name_location("")
            ir.replace(op, [ir.tensor(op.results[0])])
        else:
            ir.erase(op)
    ops = nested_ops(module)
    _forget_scales(ops)
    assign_unique_names(helper_names, frozenset(filter(None, map(name_of, ops))))


def _lower(ir: MgeBuilder, op: MgeOp, helper_names: dict[Operation, str]) -> None:
    ir.built.clear()
    ir.result = Spec(shape_of(op.results[0]), dtype_of(op.results[0]))
    try:
        lowered = LOWERINGS[op.schema.name](ir, *operands_of(op), **op.params)
    except InvalidOperator as error:
        raise op_error(op, f"cannot lower '{op.name}': {error}") from None
    values = [lowered] if isinstance(lowered, SSAValue) else lowered
    results = [_new_result(ir, value, old) for value, old in zip(values, op.results, strict=True)]

    main_op = results[0].op
    main_op.attributes.update(
        (key, value) for key, value in op.attributes.items() if key not in (STEM, RESULT_NAMES)
    )
    if (name := name_of(op)) is not None:
        helper_names.update((new, f"{name}/{stem_of(new)}") for new in ir.built if new is not main_op)
    if isinstance(result_names := op.attributes.get(RESULT_NAMES), ArrayAttr):
        _name_results(results, result_names.data)
    op.attributes.pop(NAME, None)
    ir.replace(op, results)


def _new_result(ir: MgeBuilder, value: SSAValue, old: OpResult) -> OpResult:
    """Even an op that changes nothing leaves one behind, to carry its name and scope."""
    value = ir.tensor(ir.reshape(value, shape_of(old)))
    if not (isinstance(value, OpResult) and value.op in ir.built):
        return _new_result(ir, ir.pointwise("aten.alias", value), old)
    set_type(value, old.type)
    return value


def _name_results(results: list[OpResult], names: tuple[Attribute, ...]) -> None:
    by_op: dict[Operation, list[Attribute]] = {}
    for result, name in zip(results, names):
        if result.op not in by_op:
            by_op[result.op] = [StringAttr("")] * len(result.op.results)
        by_op[result.op][result.index] = name
    for op, own in by_op.items():
        op.attributes[RESULT_NAMES] = ArrayAttr(own)


def _forget_scales(ops: list[Operation]) -> None:
    """All that was quantized becomes plain integers."""
    for op in ops:
        arguments = [argument for region in op.regions for block in region.blocks for argument in block.args]
        for value in (*op.results, *arguments):
            if is_quantized(value.type):
                set_type(value, tensor_type(*info_of(value)))
        if isinstance(op, ParamOp) and is_quantized(op.type) and (info := tensor_info(op.type)):
            op.properties["type"] = tensor_type(*info)
    for op in ops:
        if isinstance(op, FuncOp) and op.body.blocks:
            op.update_function_type()
