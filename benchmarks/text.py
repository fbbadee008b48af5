"""opt-tool against xdsl-opt, as whole processes: python benchmarks/text.py"""

import subprocess
import tempfile
from pathlib import Path

from measure import in_turns, process_cost, process_seconds, tool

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
        start_up, their_start_up = in_turns(
            *(process_seconds([tool(name), folder / "empty.mlir"]) for name in ("opt-tool", "xdsl-opt")),
            rounds=21,
        )
        custom, generic, large, theirs = in_turns(
            *(process_seconds([*naming, folder / f"{size}.mlir"]) for size in ("10k", "generic", "100k")),
            process_seconds([tool("xdsl-opt"), "--allow-unregistered-dialect", folder / "generic.mlir"]),
            rounds=5,
        )
        megabytes = process_cost([*naming, folder / "100k.mlir"], repeats=1).megabytes

    print(
        f"start-up: opt-tool {start_up:.2f} s, xdsl-opt {their_start_up:.2f} s: {their_start_up / start_up:.2f}x"
    )
    for form, seconds in (("custom", custom), ("generic", generic)):
        print(
            f"10,000 ops, {form} form: opt-tool {seconds:.2f} s, xdsl-opt {theirs:.1f} s: {theirs / seconds:.1f}x"
        )
    print(f"100,000 ops: {large:.2f} s, {large / custom:.1f}x the time of 10,000; {megabytes:.0f} MB")


if __name__ == "__main__":
    main()
