"""What a call of an operator writes, aliases or draws at random, from its schema and its traits."""

from __future__ import annotations

from typing import Any, NamedTuple

from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Operation

from ...core.performance import Memo
from ...core.xdsl_private import operands_of
from ..bind import ObjectType
from ..types import tensor_info
from . import traits
from .binding import Binding

ALIASES = "aten.aliases"
"""On an op that returns a view or a copy depending on strides or devices: which the frontend observed."""
ON_COPIES = "on_copies"
"""The tag and overload of an op that runs a mutating one on copies, and returns them as `new_<argument>`."""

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


def call_effects(op: Operation, binding: Binding, is_declared: bool) -> Effects:
    effects = _BY_CALL[binding, len(op.results)]
    if is_declared:
        return effects._replace(is_ordered=True) if meets_object(op) else effects
    return effects if effects.is_alias_certain else _settle_aliases(op, effects)


def meets_object(op: Operation) -> bool:
    """Whether the op takes or makes an opaque object, which may keep the op's tensors."""
    return any(isinstance(value.type, ObjectType) for value in (*operands_of(op), *op.results))


def hidden_writes(name: str) -> tuple[str, ...]:
    """The arguments that an ATen op may write although its schema does not say so."""
    return ("running_mean", "running_var") if name in traits.HIDDEN_WRITES else ()


def _settle_aliases(op: Operation, effects: Effects) -> Effects:
    source, result = tensor_info(op.operands[0].type), tensor_info(op.results[0].type)
    observed = op.attributes.get(ALIASES)
    if source is None or result is None or source.dtype != result.dtype:
        return effects._replace(aliases=(), is_alias_certain=True)
    # What copied at the example's sizes may give a view where a size is 1.
    depends_on_sizes = None in source.shape and op.name.split(".")[1] in traits.COPY_BY_STRIDES
    if isinstance(observed, IntegerAttr) and (observed.value.data or not depends_on_sizes):
        return effects._replace(aliases=effects.aliases if observed.value.data else (), is_alias_certain=True)
    return effects


def _is_random(name: str, tags: frozenset[str], constants: dict[str, Any]) -> bool:
    is_off = any(constants.get(flag) is False for flag in ("train", "training"))
    rates = (
        ("dropout_p", "dropout", "p")
        if name.removesuffix("_") in traits.DROPOUTS
        else ("dropout_p", "dropout")
    )
    return "random" in tags and not is_off and not any(constants.get(rate) == 0 for rate in rates)


def _effects_of_call(key: tuple[Binding, int]) -> Effects:
    binding, result_count = key
    schema, constants, operands = binding.schema, binding.constants, binding.operand_arguments
    name = schema.name if schema.namespace == "aten" and ON_COPIES not in schema.tags else ""

    hidden: tuple[str, ...] = ()
    if name in traits.HIDDEN_WRITES and constants.get(traits.HIDDEN_WRITES[name], True) is not False:
        hidden = hidden_writes(name)
    writes = tuple(
        index for index, argument in enumerate(operands) if argument.is_written or argument.name in hidden
    )
    if "inferred" in schema.tags:  # A guess, for an op that a file uses and no library here registers.
        unsure = tuple((position, index) for position in range(result_count) for index in writes)
        return Effects(writes, unsure, not unsure, is_random=True, is_ordered=True)
    is_random = _is_random(name, schema.tags, constants)

    by_alias: dict[str | None, list[int]] = {}
    for index, argument in enumerate(operands):
        by_alias.setdefault(argument.alias, []).append(index)
    aliases = []
    for position in range(result_count):
        result = schema.results[min(position, len(schema.results) - 1)]
        if result.alias is not None:
            aliases += [(position, index) for index in by_alias.get(result.alias, ())]
    is_certain = True
    if name == "set_" and len(operands) > 1:
        aliases.append((0, 1))
    if operands and result_count and not writes:
        if name in traits.UNDECLARED_VIEWS or (name in traits.DROPOUTS and not is_random):
            aliases = [(position, 0) for position in range(result_count)]
        elif name in traits.VIEWS_OF_EACH:
            aliases = [(position, position) for position in range(min(result_count, len(operands)))]
        elif (
            name == "histogramdd" and schema.overload == "TensorList_bins"
        ):  # It may return the edges that it got.
            aliases, is_certain = [(position, position) for position in range(1, result_count)], False
        elif name in traits.VIEW_OR_COPY:
            is_certain = constants.get("copy") is True or (
                name in ("einsum", "cartesian_prod", "flatten_dense_tensors") and len(operands) > 1
            )
            aliases = [] if is_certain else [(position, 0) for position in range(result_count)]

    is_ordered = name.startswith(_ORDERED_PREFIXES) or not (schema.results or writes)
    return Effects(writes, tuple(aliases), is_certain, "inplace_view" in schema.tags, is_random, is_ordered)


_BY_CALL = Memo(_effects_of_call)
