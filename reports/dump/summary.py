"""The headline figures and caveats of a report, worded once for the text and the page."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...core.figures import format_bytes, format_count
from ...frontends.file_kinds import FORMATS

_FORMAT_NAMES = {
    "torchscript": "TorchScript archive",
    "pt2": "Exported program (.pt2)",
    "mlir": "scopeir IR",
    "program": "scopeir program",
    **{kind: known.title for kind, known in FORMATS.items()},
}
_MAX_LISTED_KINDS = 30

FIGURES: dict[str, tuple[str, Callable[[int], str]]] = {
    "parameters": ("Parameters", format_count),
    "tensor_bytes": ("Weights", format_bytes),
    "ops": ("Ops", "{:,}".format),
    "flops": ("FLOPs", format_count),
    "activation_bytes": ("Activations", format_bytes),
    "peak_bytes": ("Peak live", format_bytes),
    "backward_flops": ("Backward FLOPs", format_count),
    "saved_bytes": ("Held for backward", format_bytes),
}


def figure_keys(info: dict[str, Any]) -> list[str]:
    """Those of FIGURES that this report has."""
    total = info["modules"][0]["total"]
    has_gradients = total.get("saved_bytes") or total.get("backward_flops")
    return [key for key in list(FIGURES)[: None if has_gradients else -2] if key in total]


def figure_text(figures: dict[str, Any], key: str) -> str:
    """With a star if it depends on a dynamic size."""
    return FIGURES[key][1](figures[key]) + "*" * (key in figures.get("size_dependent", ()))


def subtitle(info: dict[str, Any]) -> str:
    name = _FORMAT_NAMES[info["format"]]
    if info["file_size"] is None:
        return name
    return f"{name}, {format_bytes(sum(info['size_by_kind'].values()))} on disk"


def headline_figures(info: dict[str, Any]) -> list[tuple[str, str, int]]:
    """Each one's label, its text and its exact value."""
    total, count = info["modules"][0]["total"], len(info["modules"])
    figures = [(FIGURES[key][0], figure_text(total, key), total[key]) for key in figure_keys(info)]
    return [("Modules", f"{count:,}", count), *figures]


def notes(info: dict[str, Any]) -> list[str]:
    """What a reader must know so as not to be misled by the figures."""
    found = list(info["warnings"])
    if kinds := info["graph"] and info["graph"]["ops_without_cost_rule"]:
        found.append(f"No cost rule, so left out of the FLOPs: {_listed(kinds)}.")
    if sizes := ", ".join(f"{name} = {size}" for name, size in info["sizes"].items()):
        found.insert(0, f"Figures with * depend on dynamic sizes, and are for {sizes}.")
    if any(tensor["tied_to"] for module in info["modules"] for tensor in module["tensors"]):
        found.append("Tied tensors count once in a total, so a module's children can add up to more than it.")
    found += [f"{file['name']}: {file['error']}" for file in info["extra_files"] if file["error"]]
    return found


def _listed(kinds: dict[str, int]) -> str:
    shown = [f"{kind} ({count:,})" for kind, count in kinds.items()][:_MAX_LISTED_KINDS]
    left = len(kinds) - len(shown)
    return ", ".join(shown) + (f" and {left:,} more kinds" if left else "")
