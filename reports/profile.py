"""Measured time for each op, rolled up by module beside the FLOPs."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Iterator, Mapping
from itertools import accumulate, groupby, pairwise
from typing import Any, NamedTuple

import torch
from xdsl.ir import Operation, SSAValue

from ..analysis.costs import Cost, ModuleCost, module_costs, op_costs
from ..analysis.flops import flops_of
from ..backends.table import BACKENDS, check_choice, make_runner
from ..core.errors import ScopeIRError
from ..core.figures import format_bytes, format_count
from ..core.files import PathLike, write_text
from ..core.layers import Layer, LayerTree
from ..core.names import kind_of, name_of
from ..core.provenance import Origin, enclosing_calls, origin_of
from .runs import Subject, TorchRun, finished_ops
from .subjects import Arguments, Keywords, ProgramLike, as_program, named_document
from .tables import TOP, Report, at_depth, shown_scope, table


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
class Profile(Report):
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
            row = [shown_scope(module.scope), str(module.ops), *figures(module.seconds, module.flops)]
            backward = [f"{module.backward_seconds * 1000:.3f}", format_bytes(module.saved_bytes)]
            return row + backward * has_backward

        shown = [module for path, module in self.modules.items() if at_depth(path, depth) == path]
        shown.sort(key=lambda module: -module.seconds)
        slowest = sorted(self.ops, key=lambda op: -op.seconds)[: top or None]
        columns = ("ms", "share", "FLOPs", "GFLOP/s")
        header = ("module", "ops", *columns, *("backward ms", "held for it") * has_backward)
        op_rows = [
            [op.name + " (backward)" * op.is_backward, *figures(op.seconds, op.flops)] for op in slowest
        ]
        return f"{table(header, list(map(module_row, shown)), top=top)}\n\n{table(('slowest ops', *columns), op_rows)}"

    def save_trace(self, path: PathLike) -> None:
        """Write the Chrome trace format, which Perfetto opens, with the ops nested in their modules' calls."""
        # Eighths of a microsecond are exact as floats, so a child never sticks out of its parent.
        times = [0.0, *accumulate(max(1, round(op.seconds * 8e6)) / 8 for op in self.ops)]
        spans = [_Span(op, enclosing_calls(op.call), *ends) for op, ends in zip(self.ops, pairwise(times))]
        events = _trace_events("", spans, 0) if spans else []
        write_text(path, json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}) + "\n")


class _Span(NamedTuple):
    op: OpTime
    calls: list[str]
    start: float
    end: float


def _trace_events(call: str, spans: list[_Span], depth: int) -> list[dict[str, Any]]:
    """The event of a module's call, and those of all inside it."""
    events = [_event(shown_scope(call), "module", spans[0].start, spans[-1].end)]
    for inner, run in groupby(spans, lambda span: span.calls[depth : depth + 1]):
        if inner:
            events += _trace_events(inner[0], list(run), depth + 1)
            continue
        for op, _, start, end in run:
            events.append(_event(op.name, "op", start, end, kind=op.kind, source=op.source, flops=op.flops))
    return events


def _event(name: str, category: str, start: float, end: float, **args: Any) -> dict[str, Any]:
    place = {"ts": start, "dur": end - start, "pid": 0, "tid": 0}
    return {"name": name, "cat": category, "ph": "X", **place, "args": args}


@torch.no_grad()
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
    subject = Subject(named_document(as_program(program, args, kwargs)), args, kwargs)
    subject.checker.check(subject.inputs)
    costs = module_costs(op_costs(subject.document, sizes=subject.checker.sizes_of(subject.inputs)))
    if backend == "torch":
        ops = _time_ops(subject, repeats)
    else:
        steps = make_runner(backend, subject.document).time_nodes(subject.inputs, repeats)
        ops = [_op_time(*step, flops=0) for step in steps]
    return Profile(tuple(ops), _rolled_up(ops, costs, has_flops=backend == "torch"))


def _op_time(name: str, kind: str, origin: Origin | None, seconds: float, flops: int) -> OpTime:
    origin = origin or Origin("", "")
    return OpTime(name, kind, origin.scope, origin.call, origin.source, seconds, flops, origin.is_backward)


def _time_ops(subject: Subject, repeats: int) -> list[OpTime]:
    def kernels(run: TorchRun) -> Iterator[Operation]:
        return (op for op in finished_ops(run) if not op.regions)

    def shape_of(value: SSAValue) -> tuple[int, ...] | None:
        """In this run; the types may leave it dynamic."""
        return tuple(tensor.shape) if torch.is_tensor(tensor := warm_up.values.get(value)) else None

    warm_up = TorchRun(subject)
    flops = [work.matrix if (work := flops_of(op, shape_of)) else 0 for op in kernels(warm_up)]
    runs = [[(op, run.nanoseconds) for op in kernels(run)] for run in map(TorchRun, [subject] * repeats)]
    ops = []
    for work, *samples in zip(flops, *runs):
        op, nanoseconds = min(samples, key=lambda sample: sample[1])
        ops.append(_op_time(name_of(op) or "", kind_of(op), origin_of(op), nanoseconds / 1e9, work))
    return ops


def _rolled_up(ops: list[OpTime], costs: Mapping[str, ModuleCost], has_flops: bool) -> dict[str, ModuleTime]:
    inside: dict[str, list[OpTime]] = {"": []}
    for op in ops:
        for path in ("", *enclosing_calls(op.scope)):
            inside.setdefault(path, []).append(op)

    def module_time(path: str) -> ModuleTime:
        found, cost = inside[path], costs[path].total if path in costs else Cost()
        return ModuleTime(
            path,
            seconds=sum((op.seconds for op in found), 0.0),
            own_seconds=sum((op.seconds for op in found if op.scope == path), 0.0),
            ops=len(found),
            flops=sum(op.flops for op in found) if has_flops else cost.flops,
            backward_seconds=sum((op.seconds for op in found if op.is_backward), 0.0),
            saved_bytes=cost.saved_bytes,
        )

    return {layer.path: module_time(layer.path) for layer in LayerTree(Layer, inside).root.walk()}
