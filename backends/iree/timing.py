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

_HEAVY = ("conv", "linear", "matmul", "mm", "pool", "softmax", "norm")


def dispatch_times(
    compiled: bytes, parameters: Mapping[str, memoryview], tensors: Sequence[torch.Tensor], runs: int
) -> dict[str, list[float]]:
    """By executable, the seconds of each of its dispatches over all the runs, in order."""
    with TemporaryDirectory(prefix="scopeir-") as name:
        folder, index = Path(name), require("iree.runtime", "iree").ParameterIndex()
        (folder / "module").write_bytes(compiled)
        for key, data in parameters.items():
            index.add_buffer(key, data)
        index.create_archive_file(str(folder / "weights.irpa"))
        flags = [f"--parameters={PARAMETER_SCOPE}=weights.irpa"] if parameters else []
        for number, tensor in enumerate(tensors):
            (folder / f"{number}.bin").write_bytes(
                tensor.contiguous().reshape(-1).view(torch.uint8).numpy().data
            )
            kind = "x".join(
                [*map(str, tensor.shape), DTYPES[DTYPE_NAMES[tensor.dtype]].mlir.removeprefix("u")]
            )
            flags.append(f"--input={kind}=@{number}.bin")
        flags += [
            "--device=local-task",
            "--module=module",
            f"--function={ENTRY}",
            f"--benchmark_min_time={runs}x",
        ]
        flags += [
            "--device_profiling_mode=host-execution,executable-metadata",
            "--device_profiling_output=profile",
        ]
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
