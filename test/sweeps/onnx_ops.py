"""PyTorch's OpInfo and ModuleInfo databases through the ONNX export, the checker and ONNX Runtime, against eager.

python test/sweeps/onnx_ops.py [--samples N] [--dtype int64] [--opset 23] [--dynamic] [--special] [--pick N] [ENTRY ...]

It fails on a wrong result, on a crash, and in float32 if fewer than 85% of the captured cases match.
Of a random op only the shapes and dtypes are compared. A 16-bit result that differs from eager's, but
matches that in float64, fails too, and is listed as rounded.
"""

import argparse
import collections
import functools
import gc
import json
import logging
import os
import random
import re
import sys
import warnings
from pathlib import Path

import torch
from op_database_cases import entries
from torch.utils._pytree import tree_leaves

import scopeir

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
from onnx_checks import checked_runner

_REQUIRED_SHARE = 0.85
_TOLERANCES = {torch.float16: 1e-2, torch.bfloat16: 5e-2}


def _assert_same(found, expected, has_defined_values):
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected):
        if not isinstance(theirs, torch.Tensor | float):
            assert repr(ours) == repr(theirs), f"{ours!r} instead of {theirs!r}"
        elif has_defined_values:
            dtype = torch.as_tensor(theirs).dtype
            tolerance = _TOLERANCES.get(dtype, 1e-4 if dtype.is_floating_point or dtype.is_complex else 0)
            torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance, equal_nan=True)
        else:
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)


def _is_nearer_than_eager(found, expected, make):
    """Some of eager's 16-bit kernels round each step. The same call in float64 tells whose the error is."""
    model, args = make()
    args = [x.double() if x.dtype in _TOLERANCES else x for x in args]
    try:
        exact = tree_leaves((model.double()(*args), args))
        rounded = [
            truth.to(theirs.dtype) if getattr(theirs, "dtype", None) in _TOLERANCES else theirs
            for truth, theirs in zip(exact, expected, strict=True)
        ]
        _assert_same(found, rounded, True)
    except (AssertionError, RuntimeError):
        return False
    return True


def _with_special_values(case):
    model, args = case.make()
    for x in args[:1]:
        if x.is_floating_point() and x.numel() > 3 and x.is_contiguous():
            x.view(-1)[[1, x.numel() // 2, -1]] = torch.tensor(
                [torch.nan, -torch.inf, torch.inf], dtype=x.dtype
            )
    return model, args


@torch.no_grad()
def _verdict(case, options):
    make = functools.partial(_with_special_values, case) if options.special else case.make
    try:
        model, args = make()
        shapes = (tuple(dict.fromkeys(range(x.dim()), torch.export.Dim.AUTO) for x in args),)
        expected = tree_leaves((model(*args), args))
        program = scopeir.from_torch(*make(), dynamic_shapes=shapes if options.dynamic else None)
    except Exception as error:
        return "not captured", str(error)
    try:
        runner = checked_runner(program, opset=options.opset)
    except scopeir.ScopeIRError as error:
        message = error.diagnostics[0].message
        return "crashed" if " failed: " in message or "cannot load" in message else "refused", message
    except Exception as error:
        return "crashed", f"{type(error).__name__}: {error}"
    try:
        args = make()[1]
        found = tree_leaves((runner(*args), args))
    except scopeir.ScopeIRError as error:
        message = error.diagnostics[0].message
        return "crashed" if "ONNX Runtime failed" in message else "refused", message
    is_random = b"Random" in runner.path.read_bytes()
    try:
        _assert_same(found, expected, case.has_defined_values and not is_random)
    except AssertionError as error:
        return "rounded" if _is_nearer_than_eager(found, expected, make) else "wrong", str(error)
    return "match", ""


def _sweep(names, options, log):
    """In a child process, which a crash of the runtime may end."""
    for name in names:
        print(json.dumps([name, 0, "started", ""]), file=log, flush=True)
        for case in entries_by_name[name](options.samples, options.dtype):
            if case.variant in ("plain", "eval"):
                verdict, reason = _verdict(case, options)
                print(
                    json.dumps([name, case.index, verdict, " ".join(reason.split())[:300]]),
                    file=log,
                    flush=True,
                )


def _outcomes(names, options):
    while names:
        reading, writing = os.pipe()
        if (child := os.fork()) == 0:
            with open(writing, "w") as log:
                _sweep(names, options, log)
            os._exit(0)
        os.close(writing)
        with open(reading) as log:
            for outcome in map(json.loads, log):
                if outcome[2] == "started":
                    name, *names = names
                else:
                    yield outcome
        if os.waitpid(child, 0)[1]:
            yield name, 0, "crashed", "the process died"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("entries", nargs="*")
    parser.add_argument("--samples", type=int, default=2)
    parser.add_argument("--dtype", type=lambda name: getattr(torch, name), default=torch.float32)
    parser.add_argument("--opset", type=int, default=20)
    parser.add_argument("--dynamic", action="store_true", help="capture every size that can be as dynamic")
    parser.add_argument(
        "--special", action="store_true", help="put a NaN and infinities into the first input"
    )
    parser.add_argument("--pick", type=int, help="run this many entries, chosen by --seed")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    gc.freeze()
    has_modules = options.dtype == torch.float32  # Many cannot be built in other dtypes.
    names = options.entries or [
        n for n in entries_by_name if has_modules or not re.fullmatch(r"nn\.[A-Z]\w+", n)
    ]
    names = random.Random(options.seed).sample(names, options.pick) if options.pick else names
    counts = collections.Counter()
    for name, index, verdict, reason in _outcomes(names, options):
        counts[verdict] += 1
        if verdict not in ("match", "not captured"):
            print(f"{verdict}: {name} #{index} {reason}", flush=True)
    share = counts["match"] / max(counts.total() - counts["not captured"], 1)
    print(f"{dict(counts)}; {share:.1%} of the captured cases match")
    is_whole = options.dtype == torch.float32 and not (options.entries or options.pick or options.dynamic)
    return int(
        bool(
            counts["wrong"]
            or counts["rounded"]
            or counts["crashed"]
            or (is_whole and share < _REQUIRED_SHARE)
        )
    )


entries_by_name = entries()

if __name__ == "__main__":
    sys.exit(main())
