"""Measured time for each op, rolled up by module beside the FLOPs."""

from __future__ import annotations

import dataclasses
import json
import math
import operator
from collections.abc import Iterator
from typing import Any

import torch
from xdsl.ir import Operation, SSAValue

from ..analysis.costs import module_costs, op_costs
from ..analysis.op_costs import flops_of
from ..backends.table import BACKENDS, check_choice, make_runner
from ..core.document import Document
from ..core.errors import ScopeIRError
from ..core.figures import format_bytes, format_count
from ..core.files import PathLike, write_text
from ..core.names import kind_of, name_of
from ..core.provenance import Origin, enclosing_calls, origin_of
from ..dialects.model.signature import read_signature
from ..dialects.structure import entry_function
from ..runtime.call_check import CallChecker
from ..runtime.interpreter import Interpreter
from .subjects import (
    Arguments,
    Call,
    Keywords,
    ProgramLike,
    as_program,
    call_for,
    named_document,
    steps_with_progress,
)
from .tables import TOP, at_depth, shown_scope, table


@dataclasses.dataclass(frozen=True)
class OpTime:
    """One run of one op, or of one of another runtime's steps. An op in a loop has one for each round."""

    name: str
    kind: str
    scope: str
    call: str
    source: str | None
    seconds: float
    flops: int
    """Of matrix products, convolutions and attention; 0 for another runtime's step."""
    is_backward: bool = False


@dataclasses.dataclass(frozen=True)
class ModuleTime:
    """A module with all that lies below it."""

    scope: str
    seconds: float
    own_seconds: float
    ops: int
    flops: int
    backward_seconds: float
    saved_bytes: int
    """The activations that stay in memory for its backward pass."""


@dataclasses.dataclass(frozen=True)
class Profile:
    """The result of `profile`. `str()` gives a table."""

    ops: tuple[OpTime, ...]
    modules: dict[str, ModuleTime]
    """By path, the root first, and each before the modules inside it."""

    def to_dict(self) -> dict[str, Any]:
        return {
            "modules": list(map(vars, self.modules.values())),
            "ops": list(map(vars, self.ops)),
        }

    def table(self, depth: int | None = None, top: int = TOP) -> str:
        """The `top` slowest modules down to `depth` levels, and the slowest ops."""
        total, has_backward = self.modules[""].seconds or 1.0, any(op.is_backward for op in self.ops)

        def figures(seconds: float, flops: int) -> list[str]:
            work = [format_count(flops), f"{flops / (seconds or math.inf) / 1e9:.1f}"] if flops else ["", ""]
            return [f"{seconds * 1000:.3f}", f"{seconds / total:.1%}", *work]

        def module_row(module: ModuleTime) -> list[str]:
            backward = [
                f"{module.backward_seconds * 1000:.3f}",
                format_bytes(module.saved_bytes),
            ] * has_backward
            return [
                shown_scope(module.scope),
                str(module.ops),
                *figures(module.seconds, module.flops),
                *backward,
            ]

        shown = [module for path, module in self.modules.items() if at_depth(path, depth) == path]
        shown.sort(key=lambda module: -module.seconds)
        slowest = sorted(self.ops, key=lambda op: -op.seconds)[: top or None]
        columns = ("ms", "share", "FLOPs", "GFLOP/s")
        header = ("module", "ops", *columns, *("backward ms", "held for it") * has_backward)
        op_rows = [
            [op.name + " (backward)" * op.is_backward, *figures(op.seconds, op.flops)] for op in slowest
        ]
        return f"{table(header, list(map(module_row, shown)), top=top)}\n\n{table(('slowest ops', *columns), op_rows)}"

    def __str__(self) -> str:
        return self.table()

    def save_trace(self, path: PathLike) -> None:
        """Write the Chrome trace format, which Perfetto opens, with the ops nested in their modules' calls."""
        write_text(path, json.dumps({"traceEvents": self._events(), "displayTimeUnit": "ms"}) + "\n")

    def _events(self) -> list[dict[str, Any]]:
        def event(name: str, category: str, start: int, end: int, **args: Any) -> dict[str, Any]:
            # Eighths of a microsecond are exact as floats, so a child never sticks out of its parent.
            return {
                "name": name,
                "cat": category,
                "ph": "X",
                "ts": start / 8,
                "dur": (end - start) / 8,
                "pid": 0,
                "tid": 0,
                "args": args,
            }

        events, active, now = [], [], 0
        for op in (*self.ops, None):
            calls = [] if op is None else ["", *enclosing_calls(op.call)]
            while active and calls[len(active) - 1 : len(active)] != [active[-1][0]]:
                call, start, index = active.pop()
                events[index] = event(shown_scope(call), "module", start, now)
            for call in calls[len(active) :]:
                active.append((call, now, len(events)))
                events.append({})
            if op is not None:
                start, now = now, now + max(1, round(op.seconds * 8e6))
                events.append(
                    event(op.name, "op", start, now, kind=op.kind, source=op.source, flops=op.flops)
                )
        return events


def profile(
    program: ProgramLike,
    args: Arguments = None,
    kwargs: Keywords = None,
    *,
    repeats: int = 5,
    backend: str = "torch",
) -> Profile:
    """Time each op on one call (by default, seeded random inputs): the best of `repeats` warm runs on `backend`."""
    check_choice("backend", backend, BACKENDS)
    if repeats < 1:
        raise ScopeIRError(f"repeats must be at least 1, got {repeats}")
    document = named_document(as_program(program, args, kwargs))
    call = call_for(document, args, kwargs)
    checker = CallChecker(read_signature(entry_function(document.module)))
    inputs = checker.flat_inputs(*call)
    costs = module_costs(op_costs(document, sizes=checker.sizes_of(inputs)))
    if backend == "torch":
        ops = _time_ops(document, call, repeats)
    else:
        steps = make_runner(backend, document).time_nodes(inputs, repeats)
        ops = [_op_time(*step, flops=0) for step in steps]
    modules = _rolled_up(ops)
    for path in modules.keys() & costs.keys():
        flops = modules[path].flops if backend == "torch" else costs[path].total.flops
        modules[path] = dataclasses.replace(
            modules[path], flops=flops, saved_bytes=costs[path].total.saved_bytes
        )
    return Profile(tuple(ops), modules)


def _op_time(name: str, kind: str, origin: Origin | None, seconds: float, flops: int) -> OpTime:
    origin = origin or Origin("", "")
    return OpTime(name, kind, origin.scope, origin.call, origin.source, seconds, flops, origin.is_backward)


def _time_ops(document: Document, call: Call, repeats: int) -> list[OpTime]:
    with torch.no_grad():
        flops = _flops_of_each_step(Interpreter(document, *call))  # Also the warm-up.
        runs = [_times_of_each_step(Interpreter(document, *call)) for _ in range(repeats)]
    ops = []
    for work, *samples in zip(flops, *runs):
        op, nanoseconds = min(samples, key=lambda sample: sample[1])
        ops.append(_op_time(name_of(op) or "", kind_of(op), origin_of(op), nanoseconds / 1e9, work))
    return ops


def _kernel_steps(interpreter: Interpreter) -> Iterator[Operation]:
    return (op for op, has_run in steps_with_progress(interpreter) if has_run and not op.regions)


def _times_of_each_step(interpreter: Interpreter) -> list[tuple[Operation, int]]:
    return [(op, interpreter.nanoseconds) for op in _kernel_steps(interpreter)]


def _flops_of_each_step(interpreter: Interpreter) -> list[int]:
    """From the sizes of this run, which the types may leave dynamic."""

    def shape_of(value: SSAValue) -> tuple[int, ...] | None:
        tensor = interpreter.values.get(value)
        return tuple(tensor.shape) if isinstance(tensor, torch.Tensor) else None

    return [work.matrix if (work := flops_of(op, shape_of)) else 0 for op in _kernel_steps(interpreter)]


def _rolled_up(ops: list[OpTime]) -> dict[str, ModuleTime]:
    sums: dict[str, list[Any]] = {"": [0.0, 0.0, 0, 0, 0.0]}
    for op in ops:
        for path in ("", *enclosing_calls(op.scope)):
            amounts = (op.seconds, op.seconds * (path == op.scope), 1, op.flops, op.seconds * op.is_backward)
            sums[path] = list(map(operator.add, sums.get(path, [0] * len(amounts)), amounts))
    positions = {path: index for index, path in enumerate(sums)}
    in_tree_order = sorted(sums, key=lambda path: [positions[outer] for outer in enclosing_calls(path)])
    return {path: ModuleTime(path, *sums[path], saved_bytes=0) for path in in_tree_order}
