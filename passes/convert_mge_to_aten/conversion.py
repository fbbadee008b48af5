"""Replaces each `mge` op by its lowering, and hands on its names."""

from __future__ import annotations

from xdsl.dialects.builtin import ArrayAttr, ModuleOp, StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, OpResult, SSAValue

from ...core.diagnostics import op_error
from ...core.names import NAME, name_of, stem_of
from ...core.provenance import name_location
from ...core.xdsl_private import nested_ops, operands_of, set_type
from ...dialects.mge.ops import STEM, MgeOp
from ...dialects.mge.specs import InvalidOperator, Spec, shortest_float32
from ...dialects.mge.types import is_quantized, spec_of
from ...dialects.model.declarations import ParamOp
from ...dialects.types import tensor_type
from ...rewriting.builder import Builder
from ...text.printer import RESULT_NAMES
from ..unique_names import assign_unique_names
from . import elementwise, images, indexing, layers, quantization, tensors  # noqa: F401  (they fill LOWERINGS)
from .emitter import LOWERINGS, Emitter, Operand


def convert_mge_to_aten(module: ModuleOp) -> None:
    ops = nested_ops(module)
    # Read before the walk, which replaces quantized operands by plain integers.
    operand_specs = {
        op: [spec_of(value.type) for value in operands_of(op)] for op in ops if isinstance(op, MgeOp)
    }
    wanted_names: dict[Operation, str] = {}
    constants: dict[SSAValue, Operand] = {}
    builder = Builder()
    for op in builder.walk(module):
        if not isinstance(op, MgeOp):
            continue
        if op.is_structural:
            _keep_constant(op, builder, constants)
            continue
        operands = zip(operands_of(op), operand_specs[op])
        _lower(
            op, [constants.get(ssa) or Operand(spec, ssa) for ssa, spec in operands], builder, wanted_names
        )
    for op in operand_specs:
        if op.is_structural and op.parent is not None:
            builder.erase(op)
    _forget_scales(ops)
    assign_unique_names(wanted_names, frozenset(filter(None, map(name_of, nested_ops(module)))))


def _keep_constant(op: MgeOp, builder: Builder, constants: dict[SSAValue, Operand]) -> None:
    """Each `mge` op that reads a constant inlines it. Any other op needs it as a tensor."""
    spec, number = spec_of(op.results[0].type), op.params["value"]
    value = Operand(spec, number=shortest_float32(number) if spec.dtype.is_float else number)
    if all(isinstance(use.operation, MgeOp) for use in op.results[0].uses):
        constants[op.results[0]] = value
        return
    builder.location = name_location("")
    tensor = Emitter(builder, [spec]).tensor(value)
    constants[tensor] = value
    builder.replace(op, [tensor])


def _lower(op: MgeOp, operands: list[Operand], builder: Builder, wanted_names: dict[Operation, str]) -> None:
    emitter = Emitter(builder, [spec_of(result.type) for result in op.results])
    try:
        lowered = LOWERINGS[op.schema.name](emitter, *operands, **op.params)
    except InvalidOperator as error:
        raise op_error(op, f"cannot lower '{op.name}': {error}") from None
    values = lowered if isinstance(lowered, list) else [lowered]
    results = [_new_result(emitter, value, spec) for value, spec in zip(values, emitter.results, strict=True)]

    main_op = results[0].op
    main_op.attributes.update(
        (key, value) for key, value in op.attributes.items() if key not in (STEM, RESULT_NAMES)
    )
    if (name := name_of(op)) is not None:
        wanted_names.update((new, f"{name}/{stem_of(new)}") for new in emitter.emitted if new is not main_op)
    if isinstance(result_names := op.attributes.get(RESULT_NAMES), ArrayAttr):
        _name_results(results, result_names.data)
    op.attributes.pop(NAME, None)
    builder.replace(op, results)


def _new_result(emitter: Emitter, value: Operand, spec: Spec) -> OpResult:
    """Even an op that changes nothing leaves one behind, to carry its name and scope."""
    ssa = emitter.tensor(emitter.reshape(value, spec.shape))
    if isinstance(ssa, OpResult) and ssa.op in emitter.emitted:
        return ssa
    return _new_result(emitter, emitter.pointwise("alias", value), spec)


def _name_results(results: list[OpResult], names: tuple[Attribute, ...]) -> None:
    by_op: dict[Operation, list[Attribute]] = {}
    for result, name in zip(results, names):
        if result.op not in by_op:
            by_op[result.op] = [StringAttr("")] * len(result.op.results)
        by_op[result.op][result.index] = name
    for op, own in by_op.items():
        op.attributes[RESULT_NAMES] = ArrayAttr(own)


def _plain(value_type: Attribute) -> Attribute:
    spec = spec_of(value_type)
    return tensor_type(spec.shape, spec.dtype.storage)


def _forget_scales(ops: list[Operation]) -> None:
    """Parameters, inputs and outputs that were quantized become plain integers."""
    kept = [op for op in ops if op.parent is not None]
    for op in kept:
        arguments = [argument for region in op.regions for block in region.blocks for argument in block.args]
        for value in (*op.results, *arguments):
            if is_quantized(value.type):
                set_type(value, _plain(value.type))
        if isinstance(op, ParamOp) and is_quantized(op.type):
            op.properties["type"] = _plain(op.type)
    for op in kept:
        if isinstance(op, FuncOp) and op.body.blocks:
            op.update_function_type()
