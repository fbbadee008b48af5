"""Checks `decompose` on PyTorch's OpInfo and ModuleInfo databases, in the ways that are peculiar to it.

values   eager's result under one seed; every op left outside Core ATen is in decompositions_left_whole.txt
layouts  the same for permuted inputs, and each stride that `decompose` relied on is the real kernel's
dynamic  captured with every size dynamic, then run at other sizes, 0 and 1 among them
extreme  inputs with infinities, NaNs, large values and zeros, whose signs count
complex  complex inputs, conjugated lazily
half     in bfloat16, and in float16 with large inputs, about as close to the float32 result as eager is
count    no more ops than `run_decompositions()` gives, where that gives Core ATen
"""

import argparse
import collections
import copy
import fnmatch
import itertools
import logging
import math
import re
import sys
import warnings
from pathlib import Path

import torch
from op_database_cases import entries
from torch.utils._pytree import tree_leaves

import scopeir
from scopeir.analysis.manager import Analyses
from scopeir.api.program import document_of
from scopeir.core.errors import first_line
from scopeir.core.strides import same_strides
from scopeir.dialects.model.declarations import GetOp
from scopeir.dialects.model.signature import read_signature
from scopeir.dialects.structure import entry_function
from scopeir.passes.decompose import decompose, is_core
from scopeir.runtime.operators import run_op
from scopeir.runtime.state import state_tensors

LEFT_WHOLE = Path(__file__).with_name("decompositions_left_whole.txt")
_SUMS = ("aten.sum", "aten.mean", "aten.var")
"""The order of a sum decides the sign of a zero, as it does the rounding."""
_EXTREMES = (math.inf, -math.inf, math.nan, 0.0, -0.0, 200.0, -200.0)
_ONLY_COMPLEX = "on complex tensors, "
UNDEFINED = {
    ("dynamic", "*[mM]ulti*[mM]argin*"): "eager returns uninitialized memory for an empty batch",
    ("dynamic", "*.pad.circular"): "eager wraps uninitialized memory around where it has cut everything off",
    ("dynamic", "*.nll_loss"): "a loss over no classes",
    ("dynamic", "nn.BatchNorm*"): "eager takes an empty input with the wrong number of channels",
    ("dynamic", "bincount"): "eager's dtype changes for an empty input",
    ("extreme", "*[sS]oftshrink"): "the sign of a zero depends on its place in a vector register",
}
"""Where eager has no one result to compare with."""
left_whole = collections.defaultdict(set)


class NotApplicable(Exception):
    """Eager or the program before `decompose` cannot do this, so there is nothing to compare."""


class Refused(NotApplicable):
    """`decompose` refuses the program, or a check in the lowered one has stopped it."""


def _attempt(function, *args, **kwargs):
    try:
        return function(*args, **kwargs)
    except Exception:
        raise NotApplicable from None


def _outputs(module, args):
    torch.manual_seed(0)
    with torch.no_grad():
        return tree_leaves(copy.deepcopy(module)(*copy.deepcopy(args)))


def _run(program, args):
    module = program.to_module()
    torch.manual_seed(0)
    try:
        return tree_leaves(module(*copy.deepcopy(args)))
    except RuntimeError as error:
        raise (Refused() if str(error).startswith("Core ATen cannot") else error) from None


def _assert_close(found, expected):
    assert len(found) == len(expected), "another number of results"
    for a, b in zip(found, expected):
        if b is not None:
            options = {"equal_nan": True, "msg": lambda text: " ".join(text.split())}
            is_inexact = torch.as_tensor(b).is_floating_point() or torch.as_tensor(b).is_complex()
            torch.testing.assert_close(
                a, b, **options, **({"rtol": 1e-4, "atol": 1e-4} if is_inexact else {})
            )


def _lowered(program, note=""):
    program = program.clone()
    try:
        reasons = decompose(program.module, weights=document_of(program).weights)
    except scopeir.ScopeIRError:
        raise Refused from None
    for node in program.run_passes("name-scopes").nodes():
        is_check = node.kind.startswith(("aten._assert", "aten.sym_constrain"))
        is_whole = isinstance(node.op, scopeir.AtenOp) and not is_core(node.op.schema) and not is_check
        if is_whole and note != _ONLY_COMPLEX:
            left_whole[node.kind].add(note + reasons.get(node.kind, "no decomposition"))
    return program


def _compare(model, args, program, lowered):
    expected = _attempt(_outputs, model, args)
    try:
        _assert_close(found := _run(lowered, args), expected)
    except Exception:
        _attempt(lambda: _assert_close(_run(program, args), expected))
        raise
    return found, expected


def check_values(model, args):
    program = _attempt(scopeir.from_torch, model, args)
    lowered = _lowered(program)
    _compare(model, args, program, lowered)
    return lowered


def _assert_strides(program, args):
    function, state = entry_function(program.module), state_tensors(document_of(program))
    values, layouts = dict(zip(function.args, args)), Analyses(function).layouts
    for op in list(function.body.block.ops)[:-1]:
        operands = [values[operand] for operand in op.operands]
        values.update(zip(op.results, [state[op.symbol]] if isinstance(op, GetOp) else run_op(op, operands)))
        for result in op.results:
            is_static = isinstance(values[result], torch.Tensor) and not layouts.of(result).names
            if is_static and layouts.of(result).has_known_strides:
                shape, strides, _ = layouts.of(result)
                real = values[result].stride()
                assert same_strides(shape, strides, real), f"{op.name} has strides {real}, not {strides}"


def check_layouts(model, args):
    generator = torch.Generator().manual_seed(len(args))
    orders = {
        "contiguous": lambda rank: range(rank),
        "reversed": lambda rank: reversed(range(rank)),
        "channels last": lambda rank: (0, *range(2, rank), 1) if rank > 2 else range(rank),
        "shuffled": lambda rank: torch.randperm(rank, generator=generator).tolist(),
    }
    for order in orders.values() if any(x.dim() > 1 for x in args) else ():
        permuted = [torch.empty_permuted(x.shape, list(order(x.dim())), dtype=x.dtype).copy_(x) for x in args]
        _assert_strides(check_values(model, permuted), permuted)


def _resized(x, sizes):
    for dim, size in enumerate(sizes):
        x = x.index_select(dim, torch.arange(size) % max(x.shape[dim], 1))
    return x


def check_dynamic(model, args):
    args = [x.contiguous() for x in args]
    shapes = {"tensors": tuple([torch.export.Dim.AUTO] * x.dim() for x in args)}
    program = _attempt(scopeir.from_torch, model, args, dynamic_shapes=shapes)
    lowered = _lowered(program, "with dynamic sizes, ")
    if [node.kind for node in program.nodes()] == [node.kind for node in lowered.nodes()]:
        raise NotApplicable
    _compare(model, args, program, lowered)
    inputs = read_signature(entry_function(program.module)).inputs
    dynamic = {
        n for item, x in zip(inputs, args) for n, size in zip(x.shape, item.type.get_shape()) if size < 0
    }
    for old, new in [(size, new) for size in sorted(dynamic)[:3] for new in (size + 3, 1, 0)]:
        try:
            resized = [
                _attempt(_resized, x, [new if size == old else size for size in x.shape]) for x in args
            ]
            _compare(model, resized, program, lowered)
        except NotApplicable:
            continue
        except Exception as error:
            raise AssertionError(f"with size {new} for {old}: {first_line(error)}") from None


def _changed_programs(model, args, note=""):
    program = _attempt(scopeir.from_torch, model, args)
    lowered = _lowered(program, note)
    before, after = ([node.kind for node in version.nodes()] for version in (program, lowered))
    if before == after or any("linalg" in kind for kind in after):
        raise NotApplicable  # Nothing changed, or LAPACK may not return.
    return program, lowered


def _assert_same_zeros(found, expected):
    for a, b in zip(found, expected):
        if isinstance(b, torch.Tensor) and b.is_floating_point():
            assert not ((a == 0) & (b == 0) & (a.signbit() != b.signbit())).any(), "a zero has the other sign"


def check_extreme(model, args):
    if not args or not args[0].is_floating_point():
        raise NotApplicable
    program, lowered = _changed_programs(model, args)
    for extreme, period in itertools.product(_EXTREMES, (3, 1)):
        changed = copy.deepcopy(args)
        for x in (
            changed[:1] if period == 3 else [x for x in changed if x.is_floating_point() and extreme == 0]
        ):
            _attempt(x.masked_fill_, torch.arange(x.numel()).view(x.shape) % period == 0, extreme)
        try:
            results = _compare(model, changed, program, lowered)
            if not any(node.kind.startswith(_SUMS) for node in lowered.nodes()):
                _assert_same_zeros(*results)
        except NotApplicable:
            continue
        except AssertionError as error:
            raise AssertionError(f"with {extreme} at every {period}: {first_line(error)}") from None


def check_half(model, args):
    for dtype, scales in ((torch.bfloat16, [1]), (torch.float16, [40, 4000])):
        narrow = copy.deepcopy(model).to(dtype)
        program, lowered = _changed_programs(narrow, [_scaled(x, 1, dtype) for x in args], f"in {dtype}, ")
        for scale in scales:
            _assert_as_exact(narrow, [_scaled(x, scale, dtype) for x in args], program, lowered)


def _scaled(x, scale, dtype):
    return (x * scale).to(dtype) if x.is_floating_point() else x


def _assert_as_exact(model, args, program, lowered):
    eager = _attempt(_outputs, model, args)
    exact = _attempt(_outputs, copy.deepcopy(model).float(), [_scaled(x, 1, torch.float32) for x in args])
    _attempt(_run, program, args)
    for ours, theirs, truth in zip(_run(lowered, args), eager, exact, strict=True):
        if isinstance(theirs, torch.Tensor) and theirs.numel() and theirs.is_floating_point():
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), "another dtype or shape"
            assert ours[theirs.isfinite()].isfinite().all(), (
                f"it overflows in {ours.dtype}, and eager does not"
            )
            error, allowed, scale = (
                values.nan_to_num(0, 0, 0)[theirs.isfinite()].abs().sum().item()
                for values in (ours - truth, theirs - truth, truth)
            )
            assert error <= 2 * allowed + scale * 2**-6, f"off by {error:.3g}, eager by {allowed:.3g}"


class Conjugating(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *tensors):
        return self.model(*(x.conj() for x in tensors))


def check_complex(model, args):
    if not args or not args[0].is_floating_point():
        raise NotApplicable
    args = [torch.complex(x, x.cos()) if x.is_floating_point() else x for x in args]
    model = Conjugating(model)
    _attempt(_outputs, model, args)
    _compare(model, args, *_changed_programs(model, args, _ONLY_COMPLEX))


def check_count(model, args):
    exported = _attempt(lambda: torch.export.export(model, tuple(args)).run_decompositions())
    theirs = [node.target for node in exported.graph.nodes if node.op == "call_function"]
    ours = _lowered(_attempt(scopeir.from_torch, model, args)).nodes()
    if any(
        torch.Tag.core not in target.tags and "assert" not in str(target)
        for target in theirs
        if hasattr(target, "tags")
    ):
        raise NotApplicable
    assert len(ours) <= len(theirs), f"{len(ours)} ops, torch has {len(theirs)}"


CHECKS = {
    name.removeprefix("check_"): check for name, check in globals().items() if name.startswith("check_")
}


def _unlisted():
    listed = re.sub("#.*", "", LEFT_WHOLE.read_text("utf-8")).split()
    names = {kind: kind.split(".")[1] for kind in sorted(left_whole) if kind.startswith("aten.")}
    return [kind for kind, name in names.items() if not any(fnmatch.fnmatch(name, glob) for glob in listed)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("entries", nargs="*", help="such as add or 'nn.Conv*' (default: all)")
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=list(CHECKS))
    parser.add_argument("--samples", type=int, default=2, help="samples of each entry")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    counts = collections.defaultdict(collections.Counter)
    for name, cases in entries().items():
        is_chosen = any(fnmatch.fnmatchcase(name, pattern) for pattern in options.entries or ["*"])
        for case in cases(options.samples, None) if is_chosen else ():
            is_checked = case.variant not in ("inplace", "out") and case.has_defined_values
            for check in options.checks if is_checked else ():
                try:
                    CHECKS[check](*_attempt(case.make))
                    counts[check]["passed"] += 1
                except NotApplicable:
                    counts[check]["not applicable"] += 1
                except Exception as error:
                    if any(check == where and fnmatch.fnmatchcase(name, known) for where, known in UNDEFINED):
                        counts[check]["undefined"] += 1
                        continue
                    counts[check]["failed"] += 1
                    print(
                        f"{check}: {name} {case.variant} #{case.index}: {first_line(error)[:200]}", flush=True
                    )
    unlisted = _unlisted()
    for kind in unlisted:
        print(f"not listed: {kind} {'; '.join(sorted(left_whole[kind]))[:300]}")
    for check, count in counts.items():
        print(check, dict(count))
    return 1 if unlisted or any(count["failed"] for count in counts.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
