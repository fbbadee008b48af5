"""What each op writes, aliases or draws at random. Every pass asks here; misleading schemas are corrected."""

from __future__ import annotations

from typing import Any, NamedTuple

from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Operation

from ..core.performance import Memo
from ..core.xdsl_private import nested_ops, operands_of
from .aten.binding import Binding
from .aten.constants import to_attribute
from .aten.ops import AtenOp
from .bind import ObjectType
from .model.control_flow import RegionOp, YieldOp
from .model.declarations import GetOp
from .types import tensor_info

ALIASES = "aten.aliases"
"""On an op that returns a view or a copy depending on strides or devices: which the frontend observed."""
ON_COPIES = "on_copies"
"""The tag and overload of an op that runs a mutating one on copies, and returns them as `new_<argument>`."""

# Each of these updates its running statistics when the named argument is true.
_HIDDEN_WRITES = {
    "batch_norm": "training",
    "native_batch_norm": "training",
    "_batch_norm_impl_index": "training",
    "cudnn_batch_norm": "training",
    "miopen_batch_norm": "training",
    "instance_norm": "use_input_stats",
    "batch_norm_update_stats": None,
    "batch_norm_gather_stats": None,
    "batch_norm_gather_stats_with_counts": None,
}
_DROPOUTS = {"dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"}
_UNDECLARED_VIEWS = {
    "_unsafe_view",
    "unsafe_split",
    "unsafe_split_with_sizes",
    "unsafe_chunk",
    "lift",
    "data",
}
_UNDECLARED_VIEWS_OF_EACH = {"atleast_1d", "atleast_2d", "atleast_3d", "broadcast_tensors", "meshgrid"}
_CONVERSIONS = {
    "to",
    "type_as",
    "_autocast_to_full_precision",
    "_autocast_to_reduced_precision",
    *(f"_cast_{name}" for name in ("Byte", "Char", "Short", "Int", "Long", "Half", "Float", "Double")),
}
_VIEW_OR_COPY = _CONVERSIONS | {
    *("reshape", "reshape_as", "flatten", "ravel", "contiguous", "resolve_conj", "resolve_neg", "pin_memory"),
    *("einsum", "sum_to_size", "cartesian_prod", "conj_physical", "to_dense", "dequantize", "coalesce"),
    *("flatten_dense_tensors", "unflatten_dense_tensors"),
}
# Where these do not copy, they return the very tensor that they were given.
_RETURN_OPERAND = {
    *_DROPOUTS,
    *_CONVERSIONS,
    *("contiguous", "resolve_conj", "resolve_neg", "pin_memory", "conj", "conj_physical", "real", "positive"),
    *("to_dense", "dequantize", "coalesce", "lift"),
}
_ORDERED_PREFIXES = ("_assert", "_functional_assert", "sym_constrain", "_functional_sym_constrain", "_print")


class Effects(NamedTuple):
    writes: tuple[int, ...] = ()
    """The operands, by index, whose memory or metadata is written."""
    aliases: tuple[tuple[int, int], ...] = ()
    """Pairs of a result and an operand, by index, that share memory."""
    is_alias_certain: bool = True
    """False where the op may copy instead, and nothing recorded which it does."""
    rebinds: bool = False
    """The write changes the operand's shape, strides or storage, as `t_` and `resize_` do."""
    is_random: bool = False
    is_ordered: bool = False
    """It acts beyond its operands: an assert, a use of an object, or an op that we do not know."""

    @property
    def is_pure(self) -> bool:
        """It can be dropped if unused."""
        return not (self.writes or self.is_random or self.is_ordered)


_PURE = Effects()
_UNKNOWN = Effects(is_ordered=True)


def effects_of(op: Operation) -> Effects:
    """For an op with regions, a write inside counts as `is_ordered`: ask the inner ops what they write."""
    if isinstance(op, AtenOp):
        effects = _BY_CALL[op.binding, len(op.results)]
        if not effects.is_alias_certain and not op.is_declared:
            effects = _settle_aliases(op, effects)
        if op.is_declared and meets_object(op):
            effects = effects._replace(is_ordered=True)
        return effects
    if isinstance(op, GetOp | YieldOp):
        return _PURE
    if isinstance(op, RegionOp):
        inner = [effects_of(each) for each in nested_ops(op) if not isinstance(each, RegionOp)]
        is_ordered = any(each.writes or each.is_ordered for each in inner)
        return Effects(is_random=any(each.is_random for each in inner), is_ordered=is_ordered)
    return getattr(op, "effects", _UNKNOWN)


def meets_object(op: Operation) -> bool:
    """Whether the op takes or makes an opaque object, which may keep the op's tensors."""
    return any(isinstance(value.type, ObjectType) for value in (*operands_of(op), *op.results))


def hidden_writes(name: str) -> tuple[str, ...]:
    """The arguments that an ATen op may write although its schema does not say so."""
    return ("running_mean", "running_var") if name in _HIDDEN_WRITES else ()


def returns_operand(op: AtenOp) -> bool:
    """For an op that aliases its operand: whether the result is that same tensor, not a new view of it."""
    is_known = op.schema.namespace == "aten" and op.schema.name in _RETURN_OPERAND
    return is_known and op.operands[0].type == op.results[0].type


def needs_observation(op: AtenOp) -> bool:
    """Whether a frontend should look if the result shares memory with an operand, and record that."""
    return op.schema.name in _VIEW_OR_COPY and not effects_of(op).is_alias_certain


def record_aliasing(op: AtenOp, aliases: bool) -> None:
    op.attributes[ALIASES] = to_attribute(aliases)


def _settle_aliases(op: AtenOp, effects: Effects) -> Effects:
    source, result = tensor_info(op.operands[0].type), tensor_info(op.results[0].type)
    observed = op.attributes.get(ALIASES)
    if source is None or result is None or source.dtype != result.dtype:
        return effects._replace(aliases=(), is_alias_certain=True)
    if isinstance(observed, IntegerAttr):
        return effects._replace(aliases=effects.aliases if observed.value.data else (), is_alias_certain=True)
    return effects


def _is_random(name: str, tags: frozenset[str], constants: dict[str, Any]) -> bool:
    is_off = any(constants.get(flag) is False for flag in ("train", "training"))
    rates = ("dropout_p", "dropout", "p") if name.removesuffix("_") in _DROPOUTS else ("dropout_p", "dropout")
    return "random" in tags and not is_off and not any(constants.get(rate) == 0 for rate in rates)


def _effects_of_call(key: tuple[Binding, int]) -> Effects:
    binding, result_count = key
    schema, constants, operands = binding.schema, binding.constants, binding.operand_arguments
    name = schema.name if schema.namespace == "aten" and ON_COPIES not in schema.tags else ""

    hidden: tuple[str, ...] = ()
    if name in _HIDDEN_WRITES and constants.get(_HIDDEN_WRITES[name] or "", True) is not False:
        hidden = hidden_writes(name)
    writes = tuple(index for index, each in enumerate(operands) if each.is_written or each.name in hidden)
    if "inferred" in schema.tags:  # A guess, for an op that a file uses and no library here registers.
        unsure = tuple((position, index) for position in range(result_count) for index in writes)
        return Effects(writes, unsure, not unsure, is_random=True, is_ordered=True)
    is_random = _is_random(name, schema.tags, constants)

    by_alias: dict[str | None, list[int]] = {}
    for index, each in enumerate(operands):
        by_alias.setdefault(each.alias, []).append(index)
    aliases = []
    for position in range(result_count):
        result = schema.results[min(position, len(schema.results) - 1)]
        if result.alias is not None:
            aliases += [(position, index) for index in by_alias.get(result.alias, ())]
    is_certain = True
    if name == "set_" and len(operands) > 1:
        aliases.append((0, 1))
    if operands and result_count and not writes:
        if name in _UNDECLARED_VIEWS or (name in _DROPOUTS and not is_random):
            aliases = [(position, 0) for position in range(result_count)]
        elif name in _UNDECLARED_VIEWS_OF_EACH:
            aliases = [(position, position) for position in range(min(result_count, len(operands)))]
        elif name in _VIEW_OR_COPY:
            is_certain = constants.get("copy") is True or (
                name in ("einsum", "cartesian_prod", "flatten_dense_tensors") and len(operands) > 1
            )
            aliases = [] if is_certain else [(position, 0) for position in range(result_count)]

    is_ordered = name.startswith(_ORDERED_PREFIXES) or not (schema.results or writes)
    return Effects(writes, tuple(aliases), is_certain, "inplace_view" in schema.tags, is_random, is_ordered)


_BY_CALL = Memo(_effects_of_call)
