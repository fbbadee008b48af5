"""A program as a tree of layers and ops. It holds only text, so it outlives changes to the program."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from ...core.document import Document
from ...core.names import claim_name, kind_of, stem_of, user_name_of
from ...core.performance import Memo
from ...core.provenance import enclosing_calls, is_backward, origin_of, origins, scope_of_call
from ...core.xdsl_private import block_ops, nested_ops, operands_of
from ...dialects.aten.ops import AtenOp
from ...dialects.model.declarations import scopes_of
from ...dialects.model.signature import read_signature
from ...dialects.structure import ENTRY, is_computing, is_function
from .spelling import OPERAND, Speller, fill, relative

if TYPE_CHECKING:
    from xdsl.dialects.func import FuncOp

_MAX_NAME = 16
_MAX_LISTED_ORIGINS = 3
_REGION_NAMES = {"model.cond": ("then", "else"), "model.while_loop": ("while", "do")}


@dataclass(eq=False)
class Item:
    """An op, one run of ops in a layer, a region or a function."""

    role: Literal["op", "layer", "region", "function"]
    name: str
    callee: str = ""
    """What an op does, or a layer's class."""
    scope: str = ""
    arguments: str = ""
    """With OPERAND for each of `operands`."""
    note: str = ""
    operands: list[SSAValue] = field(default_factory=list)
    parameters: list[SSAValue] = field(default_factory=list)
    children: list[Item] = field(default_factory=list)
    inputs: list[SSAValue] = field(default_factory=list)
    """All that it reads from outside."""
    outputs: list[SSAValue] = field(default_factory=list)
    names: dict[SSAValue, str] = field(default_factory=dict)
    """Of its parameters and its children's outputs."""
    key: int = 0
    """Equal for items that compute the same from their inputs and their own weights."""


class _Level(NamedTuple):
    name: str
    scope: str


class LayerTree:
    def __init__(self, document: Document, sources: bool) -> None:
        self.types: dict[SSAValue, str] = {}
        self.classes = {path: name.rpartition(".")[2] for path, name in scopes_of(document.module).items()}
        self._sources = sources
        self._keys: dict[Hashable, int] = {}
        top = block_ops(document.module.body.block)
        functions = [op for op in top if is_function(op) and op.body.blocks]
        functions.sort(key=lambda function: function.sym_name.data != ENTRY)
        entry = next((f for f in functions[:1] if len(f.body.blocks) == 1 and f.get_return_op()), None)
        self._speller = Speller(document, entry)
        self.functions = [self._function(function, function is entry) for function in functions]
        if loose := [op for op in top if not is_function(op) and (is_computing(op) or op.regions)]:
            self._speller.function = None
            self._index([op for root in loose for op in (root, *nested_ops(root))])
            self.functions.append(self._finish(Item("function", "module", children=self._items(loose, ()))))

    def _index(self, ops: Sequence[Operation]) -> None:
        self._inline: dict[SSAValue, Operation] = {
            op.results[0]: op for op in ops if self._speller.is_inline(op)
        }
        self._positions = {op: index for index, op in enumerate(ops)}
        self._last_uses = {
            value: index for index, op in enumerate(ops) if self._has_line(op) for value in operands_of(op)
        }

    def _has_line(self, op: Operation) -> bool:
        if op.results:
            return op.results[0] not in self._inline
        return bool(op.operands or op.regions) or is_computing(op)

    def _function(self, function: FuncOp, is_entry: bool) -> Item:
        signature = read_signature(function) if is_entry else None
        self._speller.function = function
        self._index(nested_ops(function))
        item = Item("function", (is_entry and self.classes.get("")) or f"@{function.sym_name.data}")
        if signature is None:
            for block in function.body.blocks:
                self._add_block(item, block, ())
            sizes = {value: self._speller.size_of(value) for value in item.parameters}
            item.names = {value: size for value, size in sizes.items() if size and size.isidentifier()}
            return self._finish(item)
        item.names = {value: given.name for value, given in zip(function.args, signature.inputs)}
        self._add_block(item, function.body.block, ())
        if item.children and item.children[-1].callee == "return":
            targets = [
                signature.inputs[at].name if isinstance(at, int) else f"@{at}" for at in signature.writes
            ]
            labels = [*signature.output_names, *(f"new {target}" for target in targets)]
            parts = zip(labels, self._operand_texts(function.body.block.last_op, ""))
            item.children[-1].arguments = ", ".join(
                f"{label.replace(OPERAND, '_')}={text}" for label, text in parts
            )
        return self._finish(item)

    def _add_block(self, item: Item, block: Block, base: tuple[_Level, ...]) -> Item:
        item.parameters += block.args
        self.types.update({value: self._speller.type_of(value) for value in block.args})
        item.children += self._items(block_ops(block), base)
        return item

    def _items(self, ops: Sequence[Operation], base: tuple[_Level, ...]) -> list[Item]:
        return self._nested([(_levels_below(op, base), op) for op in ops if self._has_line(op)], 0)

    def _nested(self, placed: Sequence[tuple[tuple[_Level, ...], Operation]], depth: int) -> list[Item]:
        items: list[Item] = []
        for levels, group in groupby(placed, lambda entry: entry[0][depth : depth + 1]):
            run = list(group)
            if not levels:
                items += [self._op(op) for _, op in run]
                continue
            ((name, scope),), children = levels, self._nested(run, depth + 1)
            if scope and all(child.role == "layer" and child.name[:1].isdigit() for child in children):
                for child in children:  # A list of layers is no level of its own.
                    child.name = f"{name}.{child.name}"
                items += children
                continue
            last = run[-1][1]
            end = self._positions[(nested_ops(last) or [last])[-1]]
            layer = Item(
                "layer", name, self.classes.get(scope, "") if scope else "", scope, children=children
            )
            layer.outputs = [
                v for child in children for v in child.outputs if self._last_uses.get(v, 0) > end
            ]
            items.append(self._finish(layer))
        return items

    def _operand_texts(self, op: Any, scope: str) -> list[str]:
        inline = self._inline
        return [self._speller.inline(inline[v], scope) if v in inline else OPERAND for v in operands_of(op)]

    def _op(self, op: Operation) -> Item:
        speller, found = self._speller, origins(op.location)
        scope = found[0].scope if found else ""
        arguments = fill(speller.arguments(op), self._operand_texts(op, scope))
        item = Item("op", _short_name(op), speller.callee(op), scope, arguments)
        item.operands = [value for value in operands_of(op) if value not in self._inline]
        item.outputs = list(op.results)
        self.types.update({value: speller.type_of(value) for value in op.results})
        others = list(dict.fromkeys(origin.scope for origin in found[1:] if origin.scope != scope))
        notes = [found[0].source] if self._sources and found and found[0].source else []
        if len(others) > _MAX_LISTED_ORIGINS:
            notes.append(f"also in {len(others)} other layers")
        elif others:
            notes.append("also in " + ", ".join(relative(other, scope) for other in others))
        item.note = "; ".join(notes)
        blocks = [block for region in op.regions for block in region.blocks]
        labels = _REGION_NAMES.get(op.name) or [
            "body" if len(blocks) == 1 else f"block{n}" for n in range(len(blocks))
        ]
        for label, block in zip(labels, blocks):
            region = self._add_block(Item("region", label, scope=scope), block, _levels_below(op, ()))
            item.children.append(self._finish(region))
        reads = [speller.unspelled(self._inline[value]) for value in operands_of(op) if value in self._inline]
        return self._finish(item, (op.binding if isinstance(op, AtenOp) else kind_of(op), *reads))

    def _finish(self, item: Item, exact: Hashable = None) -> Item:
        """Names what the item defines, and finds its inputs and its key."""
        _name_values(item)
        numbers = {value: index for index, value in enumerate(item.names)}
        outside: dict[SSAValue, int] = {}

        def wires(values: Iterable[SSAValue]) -> tuple[int, ...]:
            return tuple(
                [numbers[v] if v in numbers else outside.setdefault(v, ~len(outside)) for v in values]
            )

        wiring = (
            wires(item.operands),
            *[(child.key, child.name, wires(child.inputs)) for child in item.children],
        )
        item.inputs = list(outside)
        types = [self.types.get(value) for value in (*item.inputs, *item.parameters, *item.outputs)]
        given = [numbers.get(value) for value in item.outputs]
        key = (item.role, item.callee, item.arguments, item.note, exact, wiring, *types, *given)
        item.key = self._keys.setdefault(key, len(self._keys))
        return item


def _name_values(item: Item) -> None:
    taken = dict.fromkeys(item.names.values(), 0)
    for value in item.parameters:
        if value not in item.names:
            hint = value.name_hint if item.role == "function" else None
            item.names[value] = claim_name(hint or "arg", taken)
    for child in item.children:
        if child.outputs:
            name = claim_name(as_variable(child.name), taken)
            item.names.update(zip(child.outputs, _output_names(child, name)))


def as_variable(layer_name: str) -> str:
    """A layer of a Sequential is named by a number, which would read as one."""
    return f"self.{layer_name}" if layer_name[:1].isdigit() else layer_name


def _output_names(item: Item, name: str) -> list[str]:
    if len(item.outputs) == 1:
        return [name]
    if item.role == "layer":
        return [f"{name}.{item.names[value]}" for value in item.outputs]
    return [f"{name}[{index}]" for index in range(len(item.outputs))]


def _short_name(op: Operation) -> str:
    if (name := user_name_of(op)) is not None:
        return name
    stem = stem_of(op).strip("_").removeprefix("native_") or "value"
    return stem if len(stem) <= _MAX_NAME else re.sub(r"_[^_]*\Z", "", stem[: _MAX_NAME + 1])


def _levels(key: tuple[str, bool]) -> tuple[_Level, ...]:
    call, is_in_backward = key
    calls = enclosing_calls(call)
    names = [inner.removeprefix(f"{outer}.") for outer, inner in pairwise(["", *calls])]
    return (_Level("backward", ""),) * is_in_backward + tuple(map(_Level, names, map(scope_of_call, calls)))


_LEVELS = Memo(_levels)


def _levels_below(op: Operation, base: tuple[_Level, ...]) -> tuple[_Level, ...]:
    """The layers between those around the op's block, `base`, and the op."""
    origin = origin_of(op) if is_computing(op) else None
    if origin is None:
        return ()
    levels = _LEVELS[origin.call, is_backward(op)]
    return levels[len(base) :] if levels[: len(base)] == base else (_Level(f"/{origin.call}", origin.scope),)
