"""A run's results against recorded ones."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .errors import check_tolerance, error_between
from .runs import Run


def mismatches_with(run: Run, expected: Mapping[str, Any], tolerance: float | None = None) -> list[str]:
    """A sentence for each recorded value that the finished run does not give."""
    check_tolerance(tolerance)
    results = run.named_results()
    found = [] if expected else ["the file of expected values is empty"]
    for name, wanted in expected.items():
        if (item := results.get(name) or results.get(f"written.{name}")) is None:
            found.append(f"the program has no output '{name}'")
            continue
        error = error_between(
            wanted, item.content, run.precision.of(item.value) if item.value else item.rounding
        )
        if error.relative > (error.tolerance if tolerance is None else tolerance):
            found.append(f"'{name}' differs from what is expected, by up to {error.largest:.3g}")
    return found
