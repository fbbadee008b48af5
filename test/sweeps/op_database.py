"""Runs PyTorch's OpInfo and ModuleInfo databases through both capture routes and the pipelines, against eager.

Each case is captured once a route, printed and parsed. A clone goes through each pipeline and is compared with
eager under one seed: outputs, inputs and state. It must also keep its scopes and meet the contracts.
It fails on a wrong result, a crash, a refusal that op_database_refusals.txt does not list, or too few matches.
"""

import argparse
import collections
import contextlib
import functools
import gc
import io
import json
import logging
import multiprocessing
import random
import re
import sys
import warnings
import zlib
from pathlib import Path
from typing import NamedTuple

import torch
from op_database_cases import SCOPE, entries
from torch.utils._pytree import tree_leaves

import scopeir
from scopeir.api.program import document_of
from scopeir.core.errors import first_line
from scopeir.core.provenance import is_within
from scopeir.passes.infrastructure.manager import run_passes

REFUSALS = Path(__file__).with_name("op_database_refusals.txt")
ROUTES = ("export", "trace")
_CONTRACTS = "verify-provenance,verify-shapes"
STAGES = {
    "import": ("", _CONTRACTS),
    "functionalize": ("functionalize", f"{_CONTRACTS},verify-functional"),
    "decompose": ("decompose", f"{_CONTRACTS},verify-functional"),
    "inference": ("inference{decompose}", f"{_CONTRACTS},verify-functional"),
}
# A decomposition is another formula, so it rounds differently. The other stages get torch's default tolerances.
_TOLERANCES = {stage: {"rtol": 1e-4, "atol": 1e-4} for stage in ("decompose", "inference")}
_REQUIRED_SHARE = 0.98
_MISTYPED_BY_EXPORT = {
    "unique_consecutive",
    "nn.MultiLabelMarginLoss",
    "nn.functional.multilabel_margin_loss",
}
"""For some calls, torch's fake kernel gives another rank than eager does, which verify-shapes reports."""


class Outcome(NamedTuple):
    entry: str
    variant: str
    index: int
    route: str
    stage: str
    verdict: str
    """match, refused, wrong, crashed, or uncapturable where torch.export itself fails."""
    reason: str = ""


def _observe(module, args):
    torch.manual_seed(0)
    with torch.no_grad():
        outputs = module(*args)
    return {"outputs": tree_leaves(outputs), "inputs": args, "state": dict(module.state_dict())}


def _compare(found, expected, case, stage):
    tolerances = _TOLERANCES.get(stage, {})
    for part, wanted in expected.items():
        got = found[part]
        if part == "state":
            # Folding may replace a weight by one with a new name.
            names = [name for name in wanted if name in got or stage != "inference"]
            got, wanted = [got[name] for name in names], [wanted[name] for name in names]
        assert len(got) == len(wanted), f"{len(got)} {part} instead of {len(wanted)}"
        for a, b in zip(got, wanted):
            if not isinstance(b, torch.Tensor | float | complex):
                assert repr(a) == repr(b), f"{part}: {a!r} instead of {b!r}"
            elif not case.has_defined_values:
                assert (a.shape, a.dtype) == (b.shape, b.dtype), f"{part}: another shape or dtype"
            else:
                is_inexact = torch.as_tensor(b).is_floating_point() or torch.as_tensor(b).is_complex()
                options = {"msg": lambda text, part=part: f"{part}: {' '.join(text.split())}"}
                torch.testing.assert_close(
                    a, b, equal_nan=True, **options, **(tolerances if is_inexact else {})
                )


def _failure(error):
    """The verdict on an exception, and its reason."""
    if isinstance(error, scopeir.ScopeIRError):
        message = error.diagnostics[0].message
        is_fault = message.startswith("the pass '") or type(error).__name__ == "SpecViolationError"
        return "crashed" if is_fault else "refused", message
    return "crashed", f"{type(error).__name__}: {first_line(error)}"


def _anonymous_text(program):
    """The text without names, which do not change what it computes, and with a checksum of each weight."""
    numbers = {}
    text = re.sub(r'model\.capture = "\w+"| \{model\.name = "[^"]*"\}', "", str(program))
    weights = document_of(program).weights
    text += str([(name, zlib.crc32(weights[name].to_numpy().tobytes())) for name in sorted(weights)])
    return re.sub(r"%[\w.$-]+", lambda name: f"%{numbers.setdefault(name[0], len(numbers))}", text)


def _run_stage(program, stage, case, expected, matched):
    """`matched` has the texts, without names, that earlier stages found right; a pass often changes nothing."""
    passes, contracts = STAGES[stage]
    try:
        program = program.clone()
        run_passes(document_of(program), passes)
        text = _anonymous_text(program)
        if text in matched:
            run_passes(document_of(program), contracts.replace(",verify-shapes", ""))
            return "match", ""
        found = _observe(program.to_module(), case.make()[1])
    except Exception as error:
        return _failure(error)
    try:
        _compare(found, expected, case, stage)
        strays = [node for node in program.nodes() if not all(is_within(s, SCOPE) for s in node.scopes)]
        assert not strays, f"{strays[0].kind} left the layer's scope"
    except (AssertionError, TypeError, KeyError, AttributeError) as error:
        return "wrong", first_line(error)
    try:
        run_passes(document_of(program), contracts)
    except Exception as error:
        return "crashed", _failure(error)[1]
    matched.add(text)
    return "match", ""


def _capture(case, route):
    """The program, as read back from its text."""
    model, args = case.make()
    program = scopeir.from_torch(model, args, capture=route)
    text = str(program)
    parsed = scopeir.parse(text)
    assert str(parsed) == text, "the text changes when it is read and printed"
    document_of(parsed).weights = document_of(program).weights
    return parsed, _anonymous_text(parsed)


def _is_exportable(case):
    """Whether torch.export gives a module that runs."""
    model, args = case.make()
    try:
        with torch.no_grad(), contextlib.redirect_stderr(io.StringIO()):
            torch.export.export(model, tuple(args)).module()(*case.make()[1])
    except Exception:
        return False
    return True


def _run_case(case, routes, stages):
    try:
        expected = _observe(*case.make())
    except Exception:
        return  # Such as an in-place variant that cannot hold the result's dtype.
    is_exportable = functools.cache(lambda: _is_exportable(case))
    verdicts_by_text, matched = {}, set()
    for route in routes:
        try:
            program, text = _capture(case, route)
        except Exception as error:
            program, verdicts = None, dict.fromkeys(stages, _failure(error))
        else:
            if text not in verdicts_by_text:
                verdicts_by_text[text] = {
                    stage: _run_stage(program, stage, case, expected, matched) for stage in stages
                }
            verdicts = verdicts_by_text[text]
        for stage in stages:
            verdict, reason = verdicts[stage]
            # Export can record a false assert, which then fails in its own module as it does in ours.
            is_false_assert = route == "export" and "Runtime assertion" in reason
            may_be_torchs = is_false_assert or (program is None and verdict == "refused")
            is_mistyped = (
                route == "export" and case.entry in _MISTYPED_BY_EXPORT and "is declared as" in reason
            )
            verdict = "uncapturable" if is_mistyped or (may_be_torchs and not is_exportable()) else verdict
            yield Outcome(case.entry, case.variant, case.index, route, stage, verdict, reason)


def _run_entry(name, options):
    cases = entries()[name](options.samples, options.dtype and getattr(torch, options.dtype))
    return [outcome for case in cases for outcome in _run_case(case, options.routes, options.stages)]


def _refusals(outcomes):
    """By route, first refusing stage and reason, the entries. Numbers and quoted names vary, so they go."""
    grouped, seen = collections.defaultdict(set), set()
    for each in outcomes:
        if each.verdict == "refused" and (each[:4], each.reason) not in seen:
            seen.add((each[:4], each.reason))
            reason = re.sub(r"(?<![\w.])\d+", "N", re.sub(r"'[^' ]*'", "'_'", each.reason.partition("; ")[0]))
            grouped[each.route, each.stage, reason[:200]].add(each.entry)
    return grouped


def _listed_refusals():
    rows = [line.split("\t") for line in REFUSALS.read_text().splitlines() if not line.startswith("#")]
    return {(route, stage, entry) for route, stage, _, names in rows for entry in names.split()}


def _write_refusals(refusals):
    rows = ["\t".join([*key, " ".join(sorted(names))]) for key, names in sorted(refusals.items())]
    header = "# route, first stage that refuses, reason, entries. Written by op_database.py --update."
    REFUSALS.write_text("\n".join([header, *rows, ""]))


def report(outcomes, is_whole):
    """Prints the table and every fault. Returns whether the sweep passes."""
    faults = [
        f"{each.verdict}: {each.entry} {each.variant} #{each.index}, {each.route}, {each.stage}: {each.reason}"
        for each in outcomes
        if each.verdict in ("wrong", "crashed")
    ]
    listed = _listed_refusals()
    for (route, stage, reason), names in _refusals(outcomes).items():
        unlisted = [name for name in sorted(names) if (route, stage, name) not in listed]
        faults += [f"unlisted refusal: {name}, {route}, {stage}: {reason}" for name in unlisted]
    counts = collections.defaultdict(collections.Counter)
    for each in outcomes:
        counts[each.route, each.stage][each.verdict] += 1
    verdicts = ("match", "refused", "wrong", "crashed", "uncapturable")
    print(f"| route | stage | {' | '.join(verdicts)} | match of capturable |\n{'|---' * 8}|")
    for (route, stage), count in counts.items():
        share = count["match"] / max(count.total() - count["uncapturable"], 1)
        print(f"| {route} | {stage} | {' | '.join(str(count[each]) for each in verdicts)} | {share:.2%} |")
        # What the tracer refuses goes through export by default, so only that route has a required share.
        if is_whole and route == "export" and share < _REQUIRED_SHARE:
            faults.append(f"only {share:.2%} match through {route} and {stage}")
    print("\n".join(faults))
    return not faults


def _options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("entries", nargs="*", help="such as add or nn.Conv2d (default: all)")
    parser.add_argument("--samples", type=int, default=3, help="samples of each entry")
    parser.add_argument("--pick", type=int, help="run this many entries, chosen by --seed")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dtype", help="such as int64 (default: float32 where the entry has it)")
    parser.add_argument("--routes", nargs="+", choices=ROUTES, default=ROUTES)
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=list(STAGES))
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--log", type=Path, help="append each outcome to this file, as a line of JSON")
    parser.add_argument("--update", action="store_true", help="rewrite the list of refusals")
    return parser.parse_args()


def main():
    options = _options()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    gc.freeze()  # The databases are millions of objects, which each collection would walk.
    names = options.entries or list(entries())
    if options.pick:
        names = random.Random(options.seed).sample(names, options.pick)
    run = functools.partial(_run_entry, options=options)
    pool = multiprocessing.get_context("fork").Pool(options.jobs) if options.jobs > 1 else None
    outcomes = []
    for found in (pool.imap if pool else map)(run, names):
        outcomes += found
        if options.log:
            with options.log.open("a") as log:
                log.writelines(json.dumps(each) + "\n" for each in found)
    if options.update:
        _write_refusals(_refusals(outcomes))
    return 0 if report(outcomes, is_whole=not (options.entries or options.pick)) else 1


if __name__ == "__main__":
    sys.exit(main())
