"""PyTorch's OpInfo database through the torch-mlir export and IREE, against eager.

python test/sweeps/handoff_ops.py [--samples N] [--dtype int64] [--lower-only] [ENTRY ...]

A case matches, is refused by the export, is refused by the other tools with an error, or is wrong. Only a wrong
result or a crash of ours fails the sweep. To save compiles, a case is skipped if it has no op, with these kinds of
arguments, that an earlier match lacked.
"""

import argparse
import collections
import os
import re
import sys
import tempfile
import warnings
from pathlib import Path

import torch
from op_database_cases import entries
from torch.utils._pytree import tree_leaves

import scopeir
from scopeir.dialects.effects import effects_of

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
from handoff_tools import TO_LINALG, run_tool

_CALL = re.compile(r'"torch\.((?:aten|prim)\.[\w.]+)"\((.*?)\) : \((.*?)\) ->')
_SIZES = re.compile(r"(?<=[\[,])\d+")


def _forms(text):
    """Each op with its constant arguments and its operands' ranks and dtypes."""
    return {
        (kind, tuple(re.findall(r"%(?:none|true|false|str|int-?)", operands)), _SIZES.sub("", types))
        for kind, operands, types in _CALL.findall(text)
        if kind != "prim.ListConstruct"
    }


def _compare(program, case):
    model, eager_args = case.make()
    args = case.make()[1]
    with torch.no_grad():
        expected = tree_leaves((model(*eager_args), eager_args))
    found = tree_leaves((scopeir.compile_with_iree(program)(*args), args))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4, equal_nan=True)


def _in_child(work):
    """IREE's runtime can crash the process. Returns what `work` returns, a pair of strings."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        os.write(writing, "\0".join(work()).encode())
        os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        outcome = pipe.read()
    os.waitpid(child, 0)
    return tuple(outcome.split("\0")) if outcome else ("crashed", "the process died")


def _verdict(case, path, covered, lower_only):
    try:
        program = scopeir.from_torch(*case.make())
    except scopeir.ScopeIRError as error:
        return "not captured", error.diagnostics[0].message
    try:
        scopeir.export(program, path)
    except scopeir.ScopeIRError as error:
        return "crashed" if "the pass '" in str(error) else "refused by the export", str(error).split(
            "note:"
        )[0]
    forms = _forms(path.read_text())
    if forms <= covered:
        return "skipped", ""
    try:
        run_tool("torch-mlir-opt", path, TO_LINALG, "--mlir-print-op-on-diagnostic=false", "-o", os.devnull)
    except AssertionError as error:
        return "refused by torch-mlir", str(error).partition("error: ")[2].partition("\n")[0] or str(error)
    if lower_only or not case.has_defined_values or any(effects_of(n.op).is_random for n in program.nodes()):
        return "lowered", ""

    def run():
        try:
            _compare(program, case)
        except scopeir.ScopeIRError as error:
            return "refused by IREE", error.diagnostics[0].message
        except Exception as error:
            return "wrong", str(error)
        return "match", ""

    verdict = _in_child(run)
    if verdict[0] == "match":
        covered |= forms
    return verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("entries", nargs="*")
    parser.add_argument("--samples", type=int, default=2)
    parser.add_argument("--dtype", type=lambda name: getattr(torch, name))
    parser.add_argument("--lower-only", action="store_true", help="stop after torch-mlir-opt")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    counts, covered = collections.Counter(), set()
    with tempfile.TemporaryDirectory() as folder:
        for name, cases in entries().items():
            is_chosen = (
                name in options.entries
                if options.entries
                else not name.startswith(("nn.", "_refs")) or "functional" in name
            )
            for case in cases(options.samples, options.dtype) if is_chosen else ():
                if case.variant in ("plain", "eval"):
                    verdict, reason = _verdict(case, Path(folder) / "case.mlir", covered, options.lower_only)
                    counts[verdict] += 1
                    print(f"{verdict}: {name} #{case.index} {' '.join(reason.split())[:260]}", flush=True)
    print(dict(counts))
    return int(bool(counts["wrong"] or counts["crashed"]))


if __name__ == "__main__":
    sys.exit(main())
