"""What a template is made for, and what it holds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from xdsl.ir import Attribute, Block, SSAValue

from ...core.sizes import Expr, Facts, compute, kind_of_number, substitute, symbol
from ...core.weights import Weight, WeightStore
from ...core.xdsl_private import block_ops, operands_of
from ...dialects.aten.binding import Binding
from ...dialects.aten.ops import AtenOp
from ...dialects.aten.size_values import NUMBER_TYPES
from ...dialects.effects import effects_of
from ...dialects.model.declarations import GetOp
from ...dialects.types import TensorInfo, tensor_type


class Operands(NamedTuple):
    """All that a trace can know of a call's operands. Strides are absent: a template is right for any layout."""

    items: tuple[Any, ...]
    """For a tensor, a TensorInfo whose dynamic sizes are Exprs; for a number, an Expr; else its type."""
    bounds: tuple[tuple[Expr, float, float], ...] = ()
    """The least and the greatest value of each integer."""
    examples: tuple[tuple[str, int], ...] = ()
    """Values of the symbols at which the call is valid, for finding dtypes."""

    @staticmethod
    def renamed(
        items: Sequence[Any], types: Sequence[Attribute], facts: Facts, examples: Mapping[str, int]
    ) -> Operands:
        """With symbols numbered in order, so that calls share a template whatever their sizes are called.

        An expression that cannot be computed from the call's own symbols becomes one more symbol.
        """
        numbers = [
            number for item in items for number in (item.shape if type(item) is TensorInfo else [item])
        ]
        plain = [
            number.text
            for number in numbers
            if type(number) is Expr and (number.op, number.kind) == ("symbol", "int")
        ]
        names: dict[Any, Expr] = {}
        bounds: dict[Expr, tuple[float, float]] = {}

        def new_symbol(key: Any, kind: str) -> Expr:
            return names.setdefault(key, symbol(f"s{len(names)}", kind))

        def rename(number: Any, least: float = -float("inf")) -> Expr:
            kind = kind_of_number(number)
            if type(number) is Expr and kind == "int" and number.names.issubset(plain):
                new = substitute(number, {name: new_symbol(name, kind) for name in sorted(number.names)})
            else:
                new = new_symbol((number, kind), kind)
            if kind == "int":
                low, high = bounds.get(new) or facts.bounds(number)
                bounds[new] = max(low, least), high
            return new

        def renamed_item(item: Any, value_type: Any) -> Any:
            if type(item) is not TensorInfo:
                return item if isinstance(item, Attribute) else rename(item)
            pairs = zip(item.shape, value_type.get_shape())
            return item._replace(
                shape=tuple(size if fixed >= 0 else rename(size, 0) for size, fixed in pairs)
            )

        described = tuple(map(renamed_item, items, types))
        values = [
            (new.text, substitute(symbol(old) if type(old) is str else old[0], examples))
            for old, new in names.items()
        ]
        usable = tuple((name, value) for name, value in values if type(value) is int and value > 1)
        return Operands(described, tuple((size, *limits) for size, limits in bounds.items()), usable)

    @property
    def types(self) -> list[Attribute]:
        return list(map(_type_for, self.items))

    def facts(self) -> Facts:
        facts = Facts()
        for size, *_ in self.bounds:
            if size.op == "symbol":
                facts.declare(size.text, None)
        for size, *limits in self.bounds:
            for comparison, limit in zip(("ge", "le"), limits):
                if type(limit) is int:
                    facts.assume(compute(comparison, size, limit))
        return facts


def _type_for(item: Any) -> Attribute:
    if type(item) is TensorInfo:
        return tensor_type([size if type(size) is int else None for size in item.shape], item.dtype)
    return NUMBER_TYPES[item.kind] if type(item) is Expr else item


class TemplateOp(NamedTuple):
    op_class: type[AtenOp]
    binding: Binding
    operands: tuple[int, ...]
    """Positions in the list of the call's operands, the constants and the results of the steps so far."""
    result_types: Sequence[Attribute]


class Template(NamedTuple):
    constants: tuple[Weight, ...]
    steps: tuple[TemplateOp, ...]
    results: tuple[int, ...]


class TraceError(Exception):
    """The function cannot be traced; the message says why."""


class Declined(TraceError):
    """No other way of tracing would help, as when a decomposition returns NotImplemented."""


def template_of(block: Block, results: Sequence[SSAValue], weights: WeightStore) -> Template:
    """The ops of a block, less those that have no effect and that the results do not need."""
    needed = set(results)
    live = []
    for op in reversed(block_ops(block)):
        is_needed = not needed.isdisjoint(op.results)
        if is_needed or (isinstance(op, AtenOp) and not effects_of(op).is_pure):
            live.append(op)
            needed.update(operands_of(op))
    live.reverse()
    reads = [op for op in live if isinstance(op, GetOp)]
    calls = [op for op in live if isinstance(op, AtenOp)]
    values = [*block.args, *(result for op in (*reads, *calls) for result in op.results)]
    position = {value: index for index, value in enumerate(values)}
    steps = [
        TemplateOp(type(op), op.binding, tuple(map(position.__getitem__, operands_of(op))), op.result_types)
        for op in calls
    ]
    constants = tuple(weights[op.symbol] for op in reads)
    return Template(constants, tuple(steps), tuple(position[value] for value in results))
