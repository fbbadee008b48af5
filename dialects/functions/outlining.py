"""Turns each run of ops between a CallBoundary and its CallEnd into a call. Equal runs share one function."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager

from xdsl.dialects.builtin import DictionaryAttr, ModuleOp
from xdsl.ir import Block, Operation, OpResult, Region, SSAValue

from ...core.names import NAME, claim_name, name_of, ssa_name, user_name_of
from ...core.provenance import common_prefix, make_location, origin_of, origins, relative_to, scope_of_call
from ...core.xdsl_private import (
    block_ops,
    erase_op,
    insert_op,
    nested_ops,
    operands_of,
    set_name_hint,
    set_operands,
)
from ..aten.ops import AtenOp
from ..effects import effects_of
from ..model.declarations import GetOp
from ..structure import callee_of, computing_ops, is_computing, used_from_outside
from ..syntax import PlainOp
from ..types import tensor_info
from .inlining import CallBoundary, CallEnd, has_calls, inline_calls, relocate


@contextmanager
def calls_expanded(module: ModuleOp) -> Iterator[None]:
    """Inside, the program is flat. Afterwards, whatever then lies where a call was becomes a call again.

    The functions of other dialects' programs are left as they are.
    """
    is_expanded = has_calls(module) and not _is_foreign(module)
    if is_expanded:
        inline_calls(module, marks_calls=True)
    yield
    if is_expanded:
        outline_marked(module)


def _is_foreign(module: ModuleOp) -> bool:
    ops = [op for op in computing_ops(module) if callee_of(op) is None]
    return bool(ops) and not any(isinstance(op, PlainOp) for op in ops)


def marked_ranges(module: ModuleOp) -> Iterator[tuple[CallBoundary, CallEnd, int]]:
    """Each with the depth to which other ranges nest inside it."""
    open_ranges: list[tuple[CallBoundary, int]] = []
    for op in nested_ops(module):
        if isinstance(op, CallBoundary):
            open_ranges.append((op, 0))
        elif isinstance(op, CallEnd):
            begin, height = open_ranges.pop()
            yield begin, op, height
            if open_ranges:
                outer, outer_height = open_ranges.pop()
                open_ranges.append((outer, max(outer_height, height + 1)))


def outline_marked(module: ModuleOp) -> None:
    by_height: dict[int, list[tuple[CallBoundary, CallEnd]]] = defaultdict(list)
    for begin, end, height in marked_ranges(module):
        by_height[height].append((begin, end))
    symbols = SymbolNames(module)
    for height in sorted(by_height):
        equal: dict[Hashable, list[_Body]] = defaultdict(list)
        for begin, end in by_height[height]:
            body = _Body(begin, end)
            if body.ops:
                equal[body.key()].append(body)
            else:
                erase_op(begin)
        for bodies in equal.values():
            _share(module, bodies, symbols.fresh(bodies[0].begin.function_name))


class SymbolNames:
    def __init__(self, module: ModuleOp) -> None:
        names = (op.properties.get("sym_name") for op in block_ops(module.body.block))
        self._taken = {getattr(name, "data", ""): 0 for name in names}

    def fresh(self, wanted: str) -> str:
        return claim_name(wanted, self._taken)


class _Body:
    """The ops of one range, with their scopes made relative. Its weights are read before it, to be passed in."""

    def __init__(self, begin: CallBoundary, end: CallEnd) -> None:
        self.begin, self.ops = begin, list[Operation]()
        wanted = origin.call if (origin := origin_of(begin)) else ""
        block, op, own = begin.parent, begin.next_op, set[SSAValue]()
        hoists_sizes = bool(wanted)
        while op is not end:
            assert op is not None and block is not None
            following = op.next_op
            # The first layer often works out a size that all of them use.
            is_size = (
                hoists_sizes
                and op.name.startswith(("sym.", "aten.sym_size"))
                and own.isdisjoint(operands_of(op))
            )
            if isinstance(op, GetOp) or is_size:
                insert_op(block.detach_op(op), block, begin)
            else:
                self.ops.append(op)
                own.update(op.results)
                hoists_sizes = hoists_sizes and not (op.regions or effects_of(op).rebinds)
            op = following
        erase_op(end)
        self.all_ops = [inner for op in self.ops for inner in (op, *nested_ops(op))]
        self.values = [result for op in self.ops for result in op.results]
        computing = [op for op in self.all_ops if is_computing(op)]
        self.label = common_prefix([wanted, *(o.call for op in computing for o in origins(op.location))])
        if self.label != wanted:
            relocate(begin, make_location(self.label))
        for op in computing if self.label else ():
            relocate(op, relative_to(op.location, self.label))

    def key(self) -> Hashable:
        numbers: dict[SSAValue, int] = {}

        def numbered(values: Sequence[SSAValue]) -> tuple[Hashable, ...]:
            return tuple((numbers.setdefault(v, len(numbers)), tensor_info(v.type) or v.type) for v in values)

        def describe(op: Operation) -> Hashable:
            return (
                type(op),
                op.binding if isinstance(op, AtenOp) else tuple(op.properties.items()),
                tuple(entry for entry in op.attributes.items() if entry[0] != NAME),
                name_of(op) and (user_name_of(op), True),
                origins(op.location),
                numbered(operands_of(op)),
                numbered(op.results),
                *((numbered(block.args), len(block.ops)) for region in op.regions for block in region.blocks),
            )

        return self.begin.function_name, *map(describe, self.all_ops)

    def used_later(self) -> set[int]:
        inside = set(self.all_ops)
        return {i for i, v in enumerate(self.values) if any(use.operation not in inside for use in v.uses)}


def _share(module: ModuleOp, bodies: list[_Body], name: str) -> None:
    """The function returns each value that any of its callers needs."""
    from xdsl.dialects.func import CallOp, FuncOp, ReturnOp

    returned = sorted(set().union(*(body.used_later() for body in bodies)))
    for body in bodies:
        block, inputs = body.begin.parent, used_from_outside(body.all_ops)
        assert block is not None
        outputs, inside = [body.values[index] for index in returned], set(body.all_ops)
        call = CallOp(name, inputs, [value.type for value in outputs])
        call.location, call.attributes = body.begin.location, body.begin.attributes
        insert_op(call, block, body.begin)
        erase_op(body.begin)
        for value, result in zip(outputs, call.results):
            value.replace_uses_with_if(result, lambda use: use.operation not in inside)  # noqa: B023
        if body is not bodies[0]:
            for op in reversed(body.ops):
                erase_op(op)
            continue
        entry = Block(arg_types=[value.type for value in inputs])
        arguments: dict[SSAValue, SSAValue] = dict(zip(inputs, entry.args))
        for value, argument in arguments.items():
            set_name_hint(argument, _argument_name(value, scope_of_call(body.label)))
        for op in body.all_ops:
            set_operands(op, [arguments.get(value, value) for value in operands_of(op)])
        for op in body.ops:
            insert_op(block.detach_op(op), entry)
        insert_op(ReturnOp(*outputs), entry)
        function = FuncOp(name, (entry.arg_types, call.result_types), Region(entry), "private")
        if isinstance(attributes := body.begin.properties.get("function_attributes"), DictionaryAttr):
            function.attributes = dict(attributes.data)
        insert_op(function, module.body.block)


def _argument_name(value: SSAValue, scope: str) -> str:
    is_weight = isinstance(value, OpResult) and isinstance(value.op, GetOp)
    return ssa_name(value.op.symbol.removeprefix(f"{scope}.")) if is_weight else "input"  # pyright: ignore
