"""Replaces each `func.call` by the ops of its function."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self

from xdsl.dialects.builtin import DictionaryAttr, LocationAttr, ModuleOp
from xdsl.ir import Operation, SSAValue

from ...core.diagnostics import op_error
from ...core.document import Document
from ...core.errors import ScopeIRError
from ...core.limits import MAX_INLINED_OPS, MAX_NESTING
from ...core.names import assign_unique_names, generated_name, name_of, set_name, user_name_of
from ...core.provenance import inside_call
from ...core.xdsl_private import (
    block_ops,
    clone_op,
    erase_op,
    insert_op,
    nested_ops,
    new_op,
    operands_of,
    string_attribute,
)
from ..model.control_flow import yielded
from ..model.declarations import GetOp
from ..structure import ENTRY, callee_of, computing_ops, functions_by_name, is_computing
from ..syntax import PlainOp

if TYPE_CHECKING:
    from xdsl.dialects.func import FuncOp


class CallBoundary(PlainOp):
    """While a pass runs: where the ops of a call begin. It has the call's location and attributes."""

    name = "model.call_begin"
    is_structural = True

    @classmethod
    def of(cls, function_name: str, location: LocationAttr) -> Self:
        return new_op(cls, (), (), {"function": string_attribute(function_name)}, {}, location)

    @property
    def function_name(self) -> str:
        return self.text_property("function")


class CallEnd(PlainOp):
    name = "model.call_end"
    is_structural = True


class ExternalCall(PlainOp):
    """In a copy that is about to run: the call of a function that the user runs in some other way."""

    name = "model.external_call"
    target: Callable[..., Any]


def mark_call(first: Operation, last: Operation, function_name: str, location: LocationAttr) -> None:
    """Have the ops from `first` to `last`, which lie in one block, outlined."""
    assert first.parent is not None
    insert_op(CallBoundary.of(function_name, location), first.parent, first)
    insert_op(new_op(CallEnd, (), (), {}, {}), first.parent, last.next_op)


class _CallGraph:
    """Refuses recursion, and the small file that would inline to billions of ops."""

    def __init__(self, module: ModuleOp) -> None:
        self.functions = functions_by_name(module)
        self._bodies = {function: nested_ops(function) for function in self.functions.values()}
        self.called = {self.target(op) for ops in self._bodies.values() for op in ops} - {None}
        self._extents: dict[FuncOp, tuple[int, int]] = {}
        for function in self._bodies:
            self._measure(function, [])

    def target(self, op: Operation) -> FuncOp | None:
        """None for any other op, and for a call of a function that has no body."""
        function = self.functions.get(name) if (name := callee_of(op)) else None
        return function if function is not None and len(function.body.blocks) == 1 else None

    def _measure(self, function: FuncOp, callers: list[FuncOp]) -> tuple[int, int]:
        """The number of ops once inlined, and how deep the calls nest."""
        if function not in self._extents:
            size, depth, callers = len(self._bodies[function]), 0, [*callers, function]
            for op in self._bodies[function]:
                if (callee := self.target(op)) is None:
                    continue
                if callee in callers:
                    raise op_error(op, f"@{callee_of(op)} calls itself; write a loop as model.while_loop")
                inner = self._measure(callee, callers) if len(callers) <= MAX_NESTING else (0, MAX_NESTING)
                size, depth = size + inner[0], max(depth, inner[1] + 1)
                if size > MAX_INLINED_OPS or depth > MAX_NESTING:
                    limits = f"nest {MAX_NESTING} deep, and stand for {MAX_INLINED_OPS:,} ops in all"
                    raise op_error(op, f"the program is too large: calls may {limits}")
            self._extents[function] = size, depth
        return self._extents[function]

    def roots(self) -> list[FuncOp]:
        return [f for name, f in self.functions.items() if name == ENTRY or f not in self.called]


def has_calls(module: ModuleOp) -> bool:
    return any(op.name == "func.call" for op in nested_ops(module))


def walk_calls(module: ModuleOp) -> Iterator[tuple[Operation, LocationAttr]]:
    """Each computing op with its full location. A call is followed by the ops of its function."""

    def walk(root: Operation, call: LocationAttr | None) -> Iterator[tuple[Operation, LocationAttr]]:
        for op in computing_ops(root):
            location = op.location if call is None else inside_call(op.location, call)
            yield op, location
            if graph and (callee := graph.target(op)) is not None:
                yield from walk(callee, location)

    try:
        graph = _CallGraph(module) if has_calls(module) else None
    except ScopeIRError:  # Such a program can still be read and named.
        graph = None
    for root in graph.roots() if graph else [module]:
        yield from walk(root, None)


def inlined(document: Document, marks_calls: bool = False) -> Document:
    """The document itself if it has no calls, and otherwise a copy without them."""
    if has_calls(document.module):
        document = document.clone()
        inline_calls(document.module, marks_calls)
    return document


def inline_calls(module: ModuleOp, marks_calls: bool = False) -> None:
    """In place; the called functions go. `marks_calls` leaves a CallBoundary and a CallEnd around each body."""
    graph = _CallGraph(module)
    roots = graph.roots()
    for function in roots:
        pending = nested_ops(function)
        for op in pending:
            if (callee := graph.target(op)) is not None:
                pending += _inline(op, callee, marks_calls)
    for function in graph.called - set(roots):
        assert function is not None
        erase_op(function)
    named = [op for op in computing_ops(module) if name_of(op) is not None]
    given = {op: name for op in named if (name := user_name_of(op)) is not None}
    assign_unique_names(given)
    generated = {op: generated_name(op) for op in named if op not in given}
    assign_unique_names(generated, reserved=frozenset(filter(None, map(name_of, given))))


def _inline(call: Operation, callee: FuncOp, marks_call: bool) -> list[Operation]:
    """Returns the new ops."""
    block, body = call.parent, callee.body.block
    assert block is not None
    values: dict[SSAValue, SSAValue] = dict(zip(body.args, operands_of(call)))
    # Weights are passed to a call, but in flat code each is read just before its first use.
    reads, previous = dict[SSAValue, Operation](), call.prev_op
    while isinstance(previous, GetOp):
        reads[previous.results[0]] = previous
        previous = previous.prev_op
    if marks_call:
        boundary = CallBoundary.of(callee.sym_name.data, call.location)
        boundary.attributes = call.attributes
        boundary.properties["function_attributes"] = DictionaryAttr(
            {name: value for name, value in callee.attributes.items() if not name.startswith("model.")}
        )
        insert_op(boundary, block, call)
    new: list[Operation] = []
    for original in block_ops(body)[:-1]:
        copy = clone_op(original, values)
        for op in (copy, *nested_ops(copy)):
            new.append(op)
            for value in operands_of(op):
                if value in reads:
                    insert_op(block.detach_op(reads.pop(value)), block, call)
            if is_computing(op):
                relocate(op, inside_call(op.location, call.location))
        insert_op(copy, block, call)
    if marks_call:
        insert_op(new_op(CallEnd, (), (), {}, {}), block, call)
    for result, value in zip(call.results, yielded(body), strict=True):
        result.replace_all_uses_with(values[value])
    erase_op(call)
    return new


def relocate(op: Operation, location: LocationAttr) -> None:
    """A name that `name-scopes` gave follows the scope."""
    is_renamed = location is not op.location and name_of(op) is not None and user_name_of(op) is None
    op.location = location
    if is_renamed:
        set_name(op, generated_name(op))
