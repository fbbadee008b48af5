"""The part's inputs: their names, their dynamic sizes and their layouts."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from xdsl.ir import Operation, OpResult, SSAValue

from ...analysis.layout import is_strict_view, value_depends_on_strides
from ...analysis.manager import Analyses
from ...core.provenance import enclosing_calls, is_within, scope_of
from ...core.sizes import Expr, evaluate, names_in, parse_size, solve
from ...dialects.aten.ops import AtenOp
from ...dialects.model.declarations import GetOp
from ...dialects.model.placement import Placement
from ...dialects.model.signature import Input, Signature, read_signature
from ...dialects.types import INT, info_of, is_tensor
from ...rewriting.eager_layouts import EagerLayouts


def dynamic_sizes(analyses: Analyses, value: SSAValue) -> list[Any]:
    if not is_tensor(value):
        return [analyses.sizes.number(value)] if value.type == INT else []
    return [
        size for size, declared in zip(analyses.sizes.shape(value), info_of(value).shape) if declared is None
    ]


def names_given_by(analyses: Analyses, values: Sequence[SSAValue]) -> set[str]:
    """The named sizes that can be worked out from these values."""
    return set(solve((size, size) for value in values for size in dynamic_sizes(analyses, value)))


def describe_inputs(
    analyses: Analyses,
    layers: Sequence[str],
    sources: list[SSAValue],
    inside: set[Operation],
    output_count: int,
) -> Signature:
    whole = read_signature(analyses.function)
    own: dict[SSAValue, Input] = dict(zip(analyses.function.args, whole.inputs))
    wanted = [own[value].name if value in own else _input_name(value, layers, inside) for value in sources]
    counts, seen = Counter(wanted), Counter[str]()
    orders, sizes = _dim_orders(analyses, sources, inside), _PartSizes(analyses, whole, sources)
    inputs = []
    for value, name in zip(sources, wanted):
        seen[name] += 1
        name = f"{name}_{seen[name] - 1}" if counts[name] > 1 else name
        order = own[value].placement.dim_order if value in own else orders.get(value)
        dims = tuple(map(sizes.spell, dynamic_sizes(analyses, value)))
        inputs.append(
            Input(name, value.type, dims, Placement(order, device=analyses.devices.get(value, "cpu")))
        )
    signature = Signature.flat(inputs, output_count)
    signature.ranges, signature.examples = sizes.ranges, sizes.examples
    signature.guards = [guard for guard in whole.guards if names_in(parse_size(guard)) <= sizes.known]
    signature.sources = {
        key: line for key, line in whole.sources.items() if key in (*signature.guards, *sizes.known)
    }
    return signature


class _PartSizes:
    """Sizes keep their names. One such as `batch*seq`, whose factors no input shows, gets a name of its own."""

    def __init__(self, analyses: Analyses, whole: Signature, sources: list[SSAValue]) -> None:
        self._facts, self._whole = analyses.sizes.facts, whole
        self.known = names_given_by(analyses, sources)
        self.ranges = {name: bounds for name, bounds in whole.ranges.items() if name in self.known}
        self.examples = {name: size for name, size in whole.examples.items() if name in self.known}
        self._names: dict[Expr, str] = {}

    def spell(self, size: Any) -> str:
        if names_in(size) <= self.known:
            return str(size)
        if size not in self._names:
            name = "_".join(sorted(size.names))
            while name in self.known or name in self._names.values():
                name += "_"
            self._names[size] = name
            low, high = self._facts.bounds(size)
            if low > 0 or (low > -math.inf and high < math.inf):
                self.ranges[name] = int(low), int(high) if high < math.inf else None
            if size.names <= self._whole.examples.keys():
                self.examples[name] = evaluate(size, self._whole.examples)
        return self._names[size]


def _input_name(value: SSAValue, layers: Sequence[str], inside: set[Operation]) -> str:
    """After the sibling module that made the value, or else after the argument that it is passed as."""
    if not is_tensor(value):
        return "size" if value.type == INT else "value"
    made_in = (scope_of(value.op) if isinstance(value, OpResult) else None) or ""
    paths = enclosing_calls(made_in)[0 if layers else -1 :]
    sibling = next((path for path in paths if not any(is_within(layer, path) for layer in layers)), None)
    if isinstance(value.owner, GetOp):
        name = value.owner.symbol
    elif sibling is not None:
        parts = sibling.split(".")
        name = "_".join(parts[-2:] if parts[-1].isdigit() else parts[-1:]) + "_output"
    else:
        uses = [use for use in value.uses if use.operation in inside and isinstance(use.operation, AtenOp)]
        roles = [use.operation.binding.operand_arguments[use.index].name for use in uses]  # pyright: ignore
        telling = (
            role for role in reversed(roles) if role not in ("self", "other", "tensors", "mat1", "mat2")
        )
        name = next(telling, "input")
    return re.sub(r"\W|\A(?=\d)", "_", name)


def _dim_orders(
    analyses: Analyses, sources: list[SSAValue], inside: set[Operation]
) -> dict[SSAValue, tuple[int, ...]]:
    """A `view` or a random draw counts on the layout that its operand had in the whole program."""
    if not any(is_strict_view(op) or value_depends_on_strides(op) for op in inside):
        return {}
    layouts = EagerLayouts(analyses)
    orders = {value: layouts.order_of(value) for value in filter(is_tensor, sources)}
    return {value: tuple(order) for value, order in orders.items() if order and list(order) != sorted(order)}
