"""A run's results against recorded ones."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...core.provenance import origin_of
from ...core.xdsl_private import nested_ops
from ..runs import Observed, Run
from .errors import check_tolerance, error_between, rounding_growth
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
    layer_count = len({origin.call for op in nested_ops(run.subject.function) if (origin := origin_of(op))})
    found = [] if expected else ["the file of expected values is empty"]
    for name, wanted in expected.items():
        if (item := results.get(name) or results.get(f"written.{name}")) is None:
            found.append(f"the program has no output '{name}'")
            continue
        rounding = precision.of(item.value) if name in outputs else precision.coarsest
        error = error_between(wanted, item.content, rounding)
        allowed = error.tolerance * rounding_growth(error, layer_count) if tolerance is None else tolerance
        if error.relative > allowed:
            found.append(f"'{name}' differs from what is expected, by up to {error.largest:.3g}")
    return found
