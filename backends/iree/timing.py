"""Times each dispatch of a compiled program with IREE's own profiler."""

from __future__ import annotations

import json
import subprocess
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from ...core.document import Document
from ...core.dtypes import DTYPES
from ...core.errors import ScopeIRError
from ...core.names import kind_of
from ...core.provenance import origin_of
from ...runtime.values import DTYPE_NAMES
from ..compiled import NodeTime
from ..table import require
from ..torch_mlir.module_text import ENTRY
from ..torch_mlir.weights import PARAMETER_SCOPE
from .compiler import ops_by_name
from .device import LoadedModule, bytes_of

_HEAVY = ("conv", "linear", "matmul", "mm", "pool", "softmax", "norm")
_PROFILING_FLAGS = (
    "--device=local-task",
    "--device_profiling_mode=host-execution,executable-metadata",
    "--device_profiling_output=profile",
)


def dispatch_times(
    module: LoadedModule, tensors: Sequence[torch.Tensor], runs: int
) -> dict[str, list[float]]:
    """By executable, the seconds of each of its dispatches over all the runs, in order."""
    with TemporaryDirectory(prefix="scopeir-") as name:
        folder = Path(name)
        (folder / "module").write_bytes(module.compiled)
        module.parameters.create_archive_file(str(folder / "weights.irpa"))
        flags = [*_PROFILING_FLAGS, "--module=module", f"--function={ENTRY}", f"--benchmark_min_time={runs}x"]
        if len(module.parameters):
            flags.append(f"--parameters={PARAMETER_SCOPE}=weights.irpa")
        for number, tensor in enumerate(tensors):
            (folder / f"{number}.bin").write_bytes(bytes_of(tensor))
            element = DTYPES[DTYPE_NAMES[tensor.dtype]].mlir.removeprefix("u")
            flags.append(f"--input={'x'.join([*map(str, tensor.shape), element])}=@{number}.bin")
        _run_tool("iree-benchmark-module", flags, folder)
        report = _run_tool(
            "iree-profile", ["dispatch", "--format=jsonl", "--dispatch_events", "profile"], folder
        )
    times = defaultdict(list)
    for event in map(json.loads, report.splitlines()):
        if event["type"] == "host_dispatch_event":
            times[event["key"]].append(event["duration_ns"] / 1e9)
    return times


def _run_tool(name: str, flags: Sequence[str], folder: Path) -> str:
    tool = Path(require("iree._runtime.libs", "iree").library_path, name)
    done = subprocess.run([tool, *flags], cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise ScopeIRError(f"{name} failed: {' '.join(done.stderr.split())[-500:]}")
    return done.stdout


def times_by_layer(
    document: Document, dispatches: Sequence[dict[str, Any]], times: Mapping[str, list[float]], runs: int
) -> list[NodeTime]:
    """Dispatches that share an executable take its turns in order. Each counts for its heaviest op."""
    ops = ops_by_name(document)
    dispatches = [entry for entry in dispatches if entry["dispatch"].startswith(ENTRY)]
    turns = defaultdict(list)
    for entry in dispatches:
        turns[entry["executable"]].append(entry["dispatch"])
    found = []
    for entry in dispatches:
        sharing = turns[entry["executable"]]
        if own := times.get(entry["executable"], [])[sharing.index(entry["dispatch"]) :: len(sharing)]:
            heavy = [name for name in entry["ops"] if any(word in kind_of(ops[name]) for word in _HEAVY)]
            name = (heavy or entry["ops"] or [entry["dispatch"]])[0]
            origin = origin_of(ops[name]) if name in ops else None
            found.append(NodeTime(name, "dispatch", origin, min(own) * len(own) / runs))
    return found
