"""The headline figures and caveats of a report, worded once for the text and the page."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...core.figures import format_bytes, format_count

_FORMAT_NAMES = {
    "torchscript": "TorchScript archive",
    "pt2": "Exported program (.pt2)",
    "mlir": "scopeir IR",
    "mge": "MegEngine graph (.mge)",
    "program": "scopeir program",
}
_MAX_LISTED_KINDS = 30

FIGURES: dict[str, tuple[str, Callable[[int], str]]] = {
    "parameters": ("Parameters", format_count),
    "tensor_bytes": ("Weights", format_bytes),
    "ops": ("Ops", "{:,}".format),
    "flops": ("FLOPs", format_count),
    "activation_bytes": ("Activations", format_bytes),
    "peak_bytes": ("Peak live", format_bytes),
}


def subtitle(info: dict[str, Any]) -> str:
    name = _FORMAT_NAMES[info["format"]]
    if info["file_size"] is None:
        return name
    return f"{name}, {format_bytes(sum(info['size_by_kind'].values()))} on disk"


def headline_figures(info: dict[str, Any]) -> list[tuple[str, str]]:
    total = info["modules"][0]["total"]
    figures = [(label, show(total[key])) for key, (label, show) in FIGURES.items() if key in total]
    return [("Modules", f"{len(info['modules']):,}"), *figures]


def notes(info: dict[str, Any]) -> list[str]:
    """What a reader must know so as not to be misled by the figures."""
    found = list(info["warnings"])
    if graph := info["graph"]:
        if kinds := graph["ops_without_cost_rule"]:
            found.append(f"No cost rule, so left out of the FLOPs: {_listed(kinds)}.")
        if count := sum(op["dynamic"] for op in graph["ops"]):
            found.append(
                f"{count:,} ops have dynamic sizes. Their FLOPs and memory are estimates for inputs "
                "whose dynamic sizes are all 1."
            )
    found += [f"{file['name']}: {file['error']}" for file in info["extra_files"] if file["error"]]
    return found


def _listed(kinds: dict[str, int]) -> str:
    shown = [f"{kind} ({count:,})" for kind, count in kinds.items()][:_MAX_LISTED_KINDS]
    left = len(kinds) - len(shown)
    return ", ".join(shown) + (f" and {left:,} more kinds" if left else "")
