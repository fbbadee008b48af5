"""Which ops go to torch-mlir as they are, and the error that lists those that cannot go at all.

torch-mlir registers many ops that it cannot lower, or lowers only in part. So an op is left whole only if it is
Core ATen, is named below or has a rule in `legalizer`. Any other is decomposed if there is a way, and else
handed over if it is registered.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from ...analysis.layout import value_depends_on_strides
from ...core.errors import Diagnostic, ScopeIRError
from ...core.names import kind_of
from ...core.provenance import origin_of
from ...core.xdsl_private import operands_of
from ...dialects.aten import traits
from ...dialects.aten.binding import Binding
from ...dialects.aten.ops import AtenOp
from ...dialects.aten.schema import Schema
from ...dialects.effects import effects_of
from ...dialects.model.control_flow import CondOp, WhileLoopOp
from ...dialects.model.signature import read_signature
from ...dialects.structure import computing_ops
from ...dialects.types import info_of
from ...passes.lower_as_strided import STRIDED_KINDS
from .scalars import SPELLED_KINDS
from .spelling import SCALAR_TYPE_CODES, torch_type

_MAX_LISTED = 50


def _kinds(names: str) -> frozenset[str]:
    return frozenset(f"aten.{name}" for name in names.split())


_LOWERED_WHOLE = _kinds("""
    linear matmul silu reshape transpose.int t flatten.using_ints unfold to.dtype masked_fill.Scalar rsub.Scalar
    max min all all.dim triu tril bitwise_left_shift.Tensor bitwise_right_shift.Tensor
""")
_PARTLY_LOWERED = _kinds("conv1d conv2d conv3d max_pool2d batch_norm layer_norm dropout")
_BETTER_DECOMPOSED = _kinds("""
    addmm native_layer_norm native_group_norm upsample_bilinear2d.vec upsample_nearest2d.vec
    _adaptive_avg_pool2d _adaptive_avg_pool3d adaptive_avg_pool1d masked_scatter
    reflection_pad1d reflection_pad2d reflection_pad3d col2im atan2
""")
"""Core ops whose lowering is partial, or differs from torch's kernel."""
_BETTER_REFUSED = _kinds("""
    lgamma digamma polygamma i0 special_i1 special_i0e special_i1e special_modified_bessel_i0 special_modified_bessel_i1
""")
"""Their fallbacks take a sine in float64, at which IREE's linker fails without naming a layer."""


@cache
def registered_kinds() -> frozenset[str]:
    return frozenset(Path(__file__).with_name("ops.txt").read_text("utf-8").splitlines()[1:])


def kinds_left_whole(ops: Iterable[Operation]) -> Callable[[Schema], bool]:
    """Tells the ops that need no decomposition. One odd use of a kind has all its uses decomposed."""
    odd = {op.name for op in ops if isinstance(op, AtenOp) and op.name in _PARTLY_LOWERED and _is_odd_use(op)}
    named = (_LOWERED_WHOLE | _PARTLY_LOWERED | _BETTER_REFUSED | STRIDED_KINDS) - odd
    core = registered_kinds() - _BETTER_DECOMPOSED
    return lambda schema: schema.kind in named or ("core" in schema.tags and schema.kind in core)


def _is_odd_use(op: AtenOp) -> bool:
    constants = op.binding.constants
    if op.stem == "batch_norm":
        return bool(constants["training"]) or None in constants.values()
    if op.stem == "dropout":
        return bool(constants["train"])
    if op.stem == "layer_norm":
        return None in constants.values()
    has_batch = len(info_of(op.results[0]).shape) == int(op.stem[-2]) + 2
    return not has_batch


def refuse_unsupported(function: FuncOp) -> None:
    """One error, with a line for each layer that has something which torch-mlir cannot take."""
    layers: dict[str, dict[str, None]] = {}
    for item in read_signature(function).inputs:
        if torch_type(item.type) is None:
            layers.setdefault(f"the input '{item.name}'", {})[f"its type {item.type}"] = None
    for value in operands_of(function.body.block.last_op or function):
        if torch_type(value.type) is None:
            layers.setdefault("the outputs", {})[f"the type {value.type}"] = None
    known: dict[tuple[Any, ...], str | None] = {}
    for op in computing_ops(function):
        key = (getattr(op, "binding", op), *[id(value.type) for value in (*operands_of(op), *op.results)])
        if key not in known:
            known[key] = _obstacle(op)
        if (obstacle := known[key]) is not None:
            origin = origin_of(op)
            layer = f"layer '{origin.scope}'" if origin and origin.scope else "the root"
            source = f" ({origin.source})" if origin and origin.source else ""
            layers.setdefault(layer, {})[f"{kind_of(op)}{obstacle}{source}"] = None
    if layers:
        lines = [f"  {layer}: {', '.join(list(ops)[:_MAX_LISTED])}" for layer, ops in layers.items()]
        if len(lines) > _MAX_LISTED:
            lines[_MAX_LISTED:] = [f"  and {len(lines) - _MAX_LISTED} more layers"]
        message = "\n".join(["torch-mlir cannot take these ops, and they have no decomposition:", *lines])
        advice = "write those layers with other ops, or export only the rest of the model (scopeir extract)"
        raise ScopeIRError(Diagnostic(message, notes=(advice,)))


def _obstacle(op: Operation) -> str | None:
    """None if the op can be written; else what to say after its kind."""
    if isinstance(op, AtenOp):
        is_registered = not op.is_declared and (op.name in registered_kinds() or op.name in SPELLED_KINDS)
        if not is_registered or any(result.is_list for result in op.schema.results):
            return ""
        if effects_of(op).is_random:
            return ", which would not draw torch's random numbers; call eval(), or pass them in as an input"
        if value_depends_on_strides(op):
            return " on a tensor whose strides are not certain"
        if op.stem in ("index", "index_put") and has_mask(op):
            return " with a boolean mask"
        if (constant := _odd_constant(op.binding)) is not None:
            return f" with {constant}"
    elif not isinstance(op, CondOp | WhileLoopOp):
        return ""
    types = [value.type for value in (*op.operands, *op.results)]
    return next((f" on {value_type}" for value_type in types if torch_type(value_type) is None), None)


def has_mask(op: AtenOp) -> bool:
    """Whether an index is a boolean mask, which torch-mlir would take for a list of positions."""
    return any(
        index is not None and info_of(index).dtype in traits.MASK_DTYPES for index in op.args["indices"]
    )


def _odd_constant(binding: Binding) -> str | None:
    for name, value in binding.given.items():
        base = binding.schema.by_name[name].base
        if (
            type(value) is complex
            or (type(value) is int and value >= 2**63)
            or (base == "ScalarType" and value not in (None, *SCALAR_TYPE_CODES))
            or (base == "Layout" and value not in (None, "strided"))
        ):
            return f"{name} = {value}"
    return None
