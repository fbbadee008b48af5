"""The hand-off against torch-mlir's own tools, in CPU time on one thread.

python benchmarks/handoff.py [export] [text] [--repeats N]

export: nn.Module to a file of torch-dialect text with embedded weights, against `fx.export_and_import` and printing.
text: whole-process opt-tool against torch-mlir-opt, reading and writing 100,000 ops with debug info.
"""

import argparse
import tempfile
import warnings
from pathlib import Path
from typing import Any

from measure import cpu_seconds, in_turns, process_seconds, tool

OPS = 100_000


def compare_export(name: str, build: Any, path: Path, repeats: int) -> None:
    from torch_mlir import fx

    import scopeir

    model, args, _ = build()
    for module in model.modules():  # torch-mlir's importer fails on a non-persistent buffer.
        module._non_persistent_buffers_set.clear()

    def ours() -> None:
        scopeir.export(scopeir.from_torch(model, args), path)

    def theirs() -> None:
        path.write_text(fx.export_and_import(model, *args).operation.get_asm(enable_debug_info=True))

    first, later, peer = cpu_seconds(ours, repeats=1), cpu_seconds(ours), cpu_seconds(theirs, repeats=repeats)
    print(
        f"{name:10} torch-mlir {peer:6.2f} s   scopeir {first:.3f} s at first ({peer / first:.0f}x),"
        f" then {later:.3f} s ({peer / later:.0f}x)",
        flush=True,
    )


def run_export(folder: Path, repeats: int) -> None:
    import models

    warnings.simplefilter("ignore")
    compare_export("(warm-up)", models.vit, folder / "out.mlir", 1)  # Both sides import what they need.
    for name, build in models.BENCHMARKED.items():
        compare_export(name, build, folder / "out.mlir", repeats)


def torch_dialect_text(ops: int) -> str:
    """A chain in which each op has a name of its own, so that no two share a location."""
    tensor = "!torch.vtensor<[4,8],f32>"
    lines = [
        f"%v{i + 1} = torch.aten.{'mul' if i % 2 else 'div'}.Tensor %v{i}, %v0 : {tensor}, {tensor} -> {tensor}"
        f' loc("layers.{i // 10}.op[{i % 10}]"("net.py":{i % 300}:0))'
        for i in range(ops)
    ]
    return "\n".join(
        [f"func.func @main(%v0: {tensor}) -> {tensor} {{", *lines, f"return %v{ops} : {tensor}", "}"]
    )


def run_text(folder: Path, repeats: int) -> None:
    from handoff_tools import READABLE, run_tool

    path, output = folder / "large.mlir", ["-o", folder / "copy.mlir"]
    run_tool("torch-mlir-opt", *READABLE, "-o", path, text=torch_dialect_text(OPS))
    peer, ours = in_turns(
        process_seconds([tool("torch-mlir-opt"), path, *READABLE, *output]),
        process_seconds([tool("opt-tool"), path, "--allow-unregistered-dialect", *output]),
        rounds=repeats,
    )
    print(f"{OPS} ops: torch-mlir-opt {peer:.2f} s   opt-tool {ours:.2f} s ({ours / peer:.1f}x as long)")


def main() -> None:
    parts = {"export": run_export, "text": run_text}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=" or ".join(parts))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for part in options.parts or parts:
            parts[part](Path(folder), options.repeats)


if __name__ == "__main__":
    main()
