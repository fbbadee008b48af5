"""Measured time for each op, rolled up by module beside the FLOPs."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator
from typing import Any

import torch
from xdsl.ir import Operation, SSAValue

from ..analysis.op_costs import flops_of
from ..core.errors import ScopeIRError
from ..core.figures import format_count
from ..core.files import PathLike, write_text
from ..core.names import kind_of, name_of
from ..core.provenance import enclosing_calls, origin_of, scope_of
from ..runtime.interpreter import Interpreter
from .subjects import (
    Arguments,
    Keywords,
    ProgramLike,
    as_program,
    call_for,
    named_document,
    steps_with_progress,
)
from .tables import shown_scope, table


@dataclasses.dataclass(frozen=True)
class OpTime:
    """One run of one op; an op in a loop has one for each time round."""

    name: str
    kind: str
    scope: str
    call: str
    source: str | None
    seconds: float
    flops: int
    """Of matrix products, convolutions and attention."""


@dataclasses.dataclass(frozen=True)
class ModuleTime:
    """A module with all that lies below it."""

    scope: str
    seconds: float
    own_seconds: float
    ops: int
    flops: int


@dataclasses.dataclass(frozen=True)
class Profile:
    """The result of `profile`. `str()` gives a table."""

    ops: tuple[OpTime, ...]
    modules: dict[str, ModuleTime]
    """By path, the root first, and each before the modules inside it."""

    def to_dict(self) -> dict[str, Any]:
        return {
            "modules": [vars(each) for each in self.modules.values()],
            "ops": [vars(each) for each in self.ops],
        }

    def table(self, depth: int | None = None) -> str:
        """The modules, down to `depth` levels, and the slowest ops."""
        total = self.modules[""].seconds or 1.0

        def figures(seconds: float, flops: int) -> list[str]:
            rate = f"{flops / seconds / 1e9:.1f}" if flops and seconds else ""
            return [
                f"{seconds * 1000:.3f}",
                f"{seconds / total:.1%}",
                format_count(flops) if flops else "",
                rate,
            ]

        shown = [
            each
            for path, each in self.modules.items()
            if depth is None or len(enclosing_calls(path)) <= depth
        ]
        slowest = sorted(self.ops, key=lambda each: -each.seconds)[:10]
        columns = ("ms", "share", "FLOPs", "GFLOP/s")
        modules = table(
            ("module", "ops", *columns),
            [[shown_scope(m.scope), str(m.ops), *figures(m.seconds, m.flops)] for m in shown],
        )
        ops = table(("slowest ops", *columns), [[op.name, *figures(op.seconds, op.flops)] for op in slowest])
        return f"{modules}\n\n{ops}"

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
    program: ProgramLike, args: Arguments = None, kwargs: Keywords = None, *, repeats: int = 5
) -> Profile:
    """Time each op's kernel on one call (by default, seeded random inputs): the best of `repeats` warm runs."""
    if repeats < 1:
        raise ScopeIRError(f"repeats must be at least 1, got {repeats}")
    document = named_document(as_program(program, args, kwargs))
    call = call_for(document, args, kwargs)
    with torch.no_grad():
        flops = _flops_of_each_step(Interpreter(document, *call))  # Also the warm-up.
        runs = [_times_of_each_step(Interpreter(document, *call)) for _ in range(repeats)]
    ops = []
    for work, *samples in zip(flops, *runs):
        op, origin = samples[0][0], origin_of(samples[0][0])
        place = (scope_of(op) or "", origin.call if origin else "", origin.source if origin else None)
        ops.append(
            OpTime(
                name_of(op) or "",
                kind_of(op),
                *place,
                min(time for _, time in samples) / 1e9,
                work,
            )
        )
    return Profile(tuple(ops), _rolled_up(ops))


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
    sums: dict[str, list[Any]] = {"": [0.0, 0.0, 0, 0]}
    for op in ops:
        for path in ("", *enclosing_calls(op.scope)):
            total = sums.setdefault(path, [0.0, 0.0, 0, 0])
            for index, amount in enumerate((op.seconds, op.seconds * (path == op.scope), 1, op.flops)):
                total[index] += amount
    positions = {path: index for index, path in enumerate(sums)}
    in_tree_order = sorted(sums, key=lambda path: [positions[each] for each in enclosing_calls(path)])
    return {path: ModuleTime(path, *sums[path]) for path in in_tree_order}
