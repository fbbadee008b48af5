"""A run's results against recorded ones."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..runs import Observed, Run
from .errors import check_tolerance, error_between
from .precision import Precision


def written_name(run: Run, key: str | int) -> str:
    """Of an input or a part of the state, among recorded results."""
    return f"written.{key if isinstance(key, str) else run.subject.signature.inputs[key].name}"


def mismatches_with(run: Run, expected: Mapping[str, Any], tolerance: float | None = None) -> list[str]:
    """A sentence for each recorded value that the finished run does not give."""
    check_tolerance(tolerance)
    outputs, memory, _ = run.results
    results = {written_name(run, key): Observed(content) for key, content in memory.items()} | outputs
    precision = Precision(run.subject.function)
    found = [] if expected else ["the file of expected values is empty"]
    for name, wanted in expected.items():
        if (item := results.get(name) or results.get(f"written.{name}")) is None:
            found.append(f"the program has no output '{name}'")
            continue
        rounding = precision.of(item.value) if name in outputs else precision.coarsest
        error = error_between(wanted, item.content, rounding)
        if error.relative > (error.tolerance if tolerance is None else tolerance):
            found.append(f"'{name}' differs from what is expected, by up to {error.largest:.3g}")
    return found
