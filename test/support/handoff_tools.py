"""Runs the real torch-mlir and IREE tools on exported programs."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np

TO_LINALG = (
    "--pass-pipeline=builtin.module("
    "torchdynamo-export-to-torch-backend-pipeline,torch-backend-to-linalg-on-tensors-backend-pipeline)"
)
READABLE = ("--mlir-print-op-generic", "--mlir-print-debuginfo")
FOR_CPU = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
)
_NATIVE = {"torch-mlir-opt": "torch_mlir", "iree-opt": "iree.compiler", "iree-compile": "iree.compiler"}


def tool_path(name):
    """The native program where there is one, which starts ten times as fast as its launcher."""
    if name in _NATIVE:
        return Path(find_spec(_NATIVE[name]).submodule_search_locations[0]) / "_mlir_libs" / name
    return Path(sys.executable).with_name(name)


def run_tool(name, *arguments, text=None):
    done = subprocess.run([tool_path(name), *map(str, arguments)], input=text, capture_output=True, text=True)
    assert done.returncode == 0, f"{name}: {done.stderr[:1500] or done.returncode}"
    return done.stdout


def op_names(path):
    """The name in the location of each computing op of an exported file."""
    with open(path, encoding="utf-8") as file:
        ops = (line for line in file if '"torch.aten.' in line[:1000])
        return [re.search(r' loc\("((?:[^"\\]|\\.)*)"', line)[1] for line in ops]


def linalg_ops_without_our_name(path):
    """Lowers the file with torch-mlir-opt. Returns the count of linalg ops, and those that carry no name of ours."""
    import scopeir
    from scopeir.core.names import kind_of
    from scopeir.core.provenance import origins

    elided = "--mlir-elide-resource-strings-if-larger=100"
    lowered = scopeir.parse(
        run_tool("torch-mlir-opt", path, TO_LINALG, *READABLE, elided), allow_unregistered=True
    )
    ops, names = (
        [op for op in lowered.module.walk() if kind_of(op).startswith("linalg.")],
        set(op_names(path)),
    )
    # MLIR makes the body of a named op, such as linalg.matmul, anew and without a location.
    ops = [op for op in ops if kind_of(op) != "linalg.yield"]
    return len(ops), [
        kind_of(op) for op in ops if names.isdisjoint(each.call for each in origins(op.location))
    ]


def run_with_iree_tools(path, arrays, output_count, *run_options, function="main"):
    """Compiles the file with iree-compile, unless that is done, and runs it with iree-run-module."""
    compiled = path.with_suffix(".vmfb")
    if not compiled.exists():
        run_tool("iree-compile", path, *FOR_CPU, "-o", compiled)
    inputs = [path.with_suffix(f".in{index}.npy") for index in range(len(arrays))]
    outputs = [path.with_suffix(f".out{index}.npy") for index in range(output_count)]
    for file, array in zip(inputs, arrays):
        np.save(file, np.asarray(array).copy())
    files = [*(f"--input=@{file}" for file in inputs), *(f"--output=@{file}" for file in outputs)]
    options = ("--device=local-sync", f"--module={compiled}", f"--function={function}", *run_options)
    run_tool("iree-run-module", *options, *files)
    return [np.load(file) for file in outputs]
