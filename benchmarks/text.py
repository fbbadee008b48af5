"""opt-tool against xdsl-opt, as whole processes: python benchmarks/text.py"""

import subprocess
import tempfile
from pathlib import Path

from measure import process_cost, tool

import synthetic  # isort: skip


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        texts = {
            "empty": "builtin.module {}\n",
            "10k": synthetic.layers(10_000),
            "100k": synthetic.layers(100_000),
        }
        for size, text in texts.items():
            (folder / f"{size}.mlir").write_text(text)
        subprocess.run(
            [tool("opt-tool"), "--print-op-generic", folder / "10k.mlir", "-o", folder / "generic.mlir"],
            check=True,
        )
        naming = [tool("opt-tool"), "--pass=name-scopes"]
        ours = {size: process_cost([*naming, folder / f"{size}.mlir"]) for size in ("10k", "generic", "100k")}
        start_up = process_cost([tool("opt-tool"), folder / "empty.mlir"], repeats=7).seconds
        their_start_up = process_cost([tool("xdsl-opt"), folder / "empty.mlir"], repeats=7).seconds
        theirs = process_cost(
            [tool("xdsl-opt"), "--allow-unregistered-dialect", folder / "generic.mlir"], repeats=1
        ).seconds

    print(
        f"start-up: opt-tool {start_up:.2f} s, xdsl-opt {their_start_up:.2f} s: {their_start_up / start_up:.2f}x"
    )
    for form, size in (("custom", "10k"), ("generic", "generic")):
        seconds = ours[size].seconds
        print(
            f"10,000 ops, {form} form: opt-tool {seconds:.2f} s, xdsl-opt {theirs:.1f} s: {theirs / seconds:.1f}x"
        )
    seconds, megabytes = ours["100k"]
    print(
        f"100,000 ops: {seconds:.2f} s, {seconds / ours['10k'].seconds:.1f}x the time of 10,000; {megabytes:.0f} MB"
    )


if __name__ == "__main__":
    main()
