"""Generated programs of views and writes, against eager: none may be wrong, and under 1% refused."""

import argparse
import re
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))

from hypothesis import HealthCheck, Phase, given, seed, settings
from view_programs import check_against_eager, view_programs

import scopeir
from scopeir.dialects.effects import effects_of

BATCH = 50


def generate(count, first_seed):
    """`count` distinct programs, drawn in batches so that Hypothesis' own records stay small."""
    seen, batch = set(), []

    @settings(
        max_examples=BATCH,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(view_programs())
    def collect(program):
        batch.append(program)

    while len(seen) < count:
        seed(first_seed + len(seen) * 1000)(collect)()
        while batch and len(seen) < count:
            if (program := batch.pop()) not in seen:
                seen.add(program)
                yield program


def outcome(program, options):
    """`matched`, `refused` or `wrong`, and why."""
    try:
        compiled = check_against_eager(program, options.passes, options.capture, options.dynamic)
    except scopeir.ScopeIRError as error:
        message = error.diagnostics[0].message
        return "wrong" if message.startswith(("the pass '", "the shapes around")) else "refused", message
    except Exception as error:
        return "wrong", f"{type(error).__name__}: {error}"
    if options.passes and (left := [node.kind for node in compiled.nodes() if effects_of(node.op).writes]):
        return "wrong", f"still mutates: {left}"
    return "matched", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--capture", choices=("auto", "trace", "export"), default="auto")
    parser.add_argument(
        "--passes", default="functionalize", help="such as functionalize,decompose or inference"
    )
    parser.add_argument("--dynamic", action="store_true", help="capture every size of the inputs as dynamic")
    parser.add_argument("--show", type=int, default=2, help="how many programs to print for each reason")
    options = parser.parse_args()

    verdicts, reasons = Counter(), Counter()
    for program in generate(options.count, options.seed):
        verdict, why = outcome(program, options)
        verdicts[verdict] += 1
        if verdicts.total() % 500 == 0:
            print(f"after {verdicts.total()}: {dict(verdicts)}", file=sys.stderr, flush=True)
        if why:
            reason = verdict, re.sub(r"\d+|'(?!aten\.)[^' ]*'", "_", why.splitlines()[0])[:160]
            reasons[reason] += 1
            if reasons[reason] <= options.show:
                print(f"# {verdict}: {why[:400]}\n{program!r}\n", flush=True)
    for (verdict, reason), count in reasons.most_common():
        print(f"{count:6} {verdict}: {reason}")
    print(", ".join(f"{verdicts[name]} {name}" for name in ("matched", "refused", "wrong")))
    return int(verdicts["wrong"] > 0 or verdicts["refused"] >= options.count / 100)


if __name__ == "__main__":
    sys.exit(main())
