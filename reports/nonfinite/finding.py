"""The offending op, with the statistics of what it took and gave."""

from __future__ import annotations

import dataclasses
import itertools
import math
from typing import Any, Literal

import torch
from xdsl.ir import OpResult, SSAValue

from ...api.program import Node
from ...core.names import name_of
from ...core.provenance import is_backward
from ...core.xdsl_private import operands_of
from ...dialects.aten.ops import AtenOp
from ...dialects.effects import effects_of
from ...dialects.model.declarations import GetOp
from ...dialects.types import tensor_info
from ...runtime.values import DTYPE_NAMES
from ..runs import Subject, TorchRun
from ..subjects import Arguments, Keywords, ProgramLike, as_program, named_document
from ..tables import json_ready, shown_scope, table
from .search import NonfiniteSearch, Suspect, as_real


@dataclasses.dataclass(frozen=True)
class TensorStatistics:
    """`min`, `max` and `mean` are over the finite elements, and NaN if there are none."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    nans: int
    infs: int
    min: float
    max: float
    mean: float


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class NonfiniteNode(Node):
    """A node whose result is not finite. `str()` describes it."""

    cause: Literal["computation", "weight", "input"]
    culprit: str | None
    """The weight or the input that was already not finite."""
    inputs: tuple[TensorStatistics, ...]
    results: tuple[TensorStatistics, ...]

    @property
    def is_backward(self) -> bool:
        """Whether the op computes a gradient for its layer."""
        return is_backward(self.op)

    def to_dict(self) -> dict[str, Any]:
        names = ("name", "kind", "scope", "source", "cause", "culprit", "is_backward")
        fields = {name: getattr(self, name) for name in names}
        tensors = {
            name: [dataclasses.asdict(figures) for figures in getattr(self, name)]
            for name in ("inputs", "results")
        }
        return json_ready(fields | tensors)

    def __str__(self) -> str:
        what = "NaN" if any(result.nans for result in self.results) else "inf"
        cause = "a bad computation" if self.culprit is None else f"a bad {self.cause}, '{self.culprit}'"
        rows = [
            [
                role,
                s.name,
                f"{s.dtype}{list(s.shape)}",
                str(s.nans),
                str(s.infs),
                *(f"{n:.4g}" for n in (s.min, s.max, s.mean)),
            ]
            for role, group in (("input", self.inputs), ("result", self.results))
            for s in group
        ]
        return "\n".join(
            [
                f"first {what}: {self.name} ({self.kind})",
                f"module: {shown_scope(self.scope or '')}" + ", in its backward pass" * self.is_backward,
                f"source: {self.source or 'unknown'}",
                f"cause: {cause}",
                table(("", "tensor", "type", "NaNs", "infs", "min", "max", "mean"), rows, left=3),
            ]
        )


@torch.no_grad()
def find_nonfinite(
    program: ProgramLike, args: Arguments = None, kwargs: Keywords = None, *, backend: str = "torch"
) -> NonfiniteNode | None:
    """The first op that gives a NaN or an infinity on these inputs (by default, seeded random ones), or None.

    These are no findings: uninitialised tensors, an infinity that is written as a mask, -inf from the logarithm
    of 0, from a mask of the lowest float, or in an input or buffer while it does no harm, and a value that a
    `where` on the same line discards.
    """
    subject = Subject(named_document(as_program(program, args, kwargs)), args, kwargs)
    # Another back end's values are replayed on torch, which derives the views and runs the control flow.
    given = {} if backend == "torch" else subject.run(backend, _computed_floats(subject)).values
    suspect = NonfiniteSearch(TorchRun(subject, given)).first_suspect()
    return None if suspect is None else _described(suspect, TorchRun(subject, given))


def _computed_floats(subject: Subject) -> list[SSAValue]:
    return [
        result
        for op in subject.function.body.block.ops
        if isinstance(op, AtenOp)
        for result in op.results
        if (info := tensor_info(result.type)) and "float" in info.dtype
        if effects_of(op).writes or (result.first_use and not effects_of(op).aliases)
    ]


def _described(suspect: Suspect, run: TorchRun) -> NonfiniteNode:
    """Runs the program again up to the op, so that the search need keep no tensor."""
    steps = itertools.islice(run.steps(), suspect.step - 1, None)
    names = {value: item.name for value, item in zip(run.function.args, run.signature.inputs)}

    def statistics(values: Any) -> tuple[TensorStatistics, ...]:
        next(steps)
        return tuple(
            _statistics(names.get(value) or _name_of(value), run.values[value])
            for value in values
            if isinstance(run.values[value], torch.Tensor | float)
        )

    op = suspect.op
    inputs = statistics(operands_of(op))
    results = statistics(op.results or [op.operands[index] for index in effects_of(op).writes])
    return NonfiniteNode(op, cause=suspect.cause, culprit=suspect.culprit, inputs=inputs, results=results)


def _name_of(value: SSAValue) -> str:
    if not isinstance(value, OpResult):
        return "loop value"
    return value.op.symbol if isinstance(value.op, GetOp) else name_of(value.op) or value.op.name


def _statistics(name: str, value: Any) -> TensorStatistics:
    tensor, real = torch.as_tensor(value), as_real(value)
    finite = real[real.isfinite()].double()
    figures = [
        float(reduce(finite)) if len(finite) else math.nan for reduce in (torch.min, torch.max, torch.mean)
    ]
    counts = int(real.isnan().sum()), int(real.isinf().sum())
    return TensorStatistics(name, tuple(tensor.shape), DTYPE_NAMES[tensor.dtype], *counts, *figures)
