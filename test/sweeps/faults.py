"""Plants faults at seeded random layers, and checks that each is named: python test/sweeps/faults.py [--trials 5]"""

import argparse
import itertools
import sys
from pathlib import Path

import scopeir

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
import models
import planted_faults

MODELS = {
    "ResNet": lambda: models.resnet((2, 2, 2)),
    "GPT-2": lambda: models.gpt2(4),
    "Llama": lambda: models.llama(4),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5, help="for each model, kind of fault and pipeline")
    trials, seeds, misses = parser.parse_args().trials, itertools.count(), 0
    for name, build in MODELS.items():
        model, args, kwargs = case = build()
        reference = scopeir.from_torch(*case)
        for passes in ("", "decompose", "inference"):
            program = reference.clone().run_passes(passes)
            findings = [
                scopeir.compare(each, program, args, kwargs).first_divergence for each in (model, reference)
            ]
            if [*findings, scopeir.find_nonfinite(program, args, kwargs)] != [None] * 3:
                misses += 1
                print(f"FALSE FINDING in {name} after {passes!r}: {findings}")
        for kind, passes, _ in itertools.product(planted_faults.KINDS, ("", "decompose"), range(trials)):
            planted, named = planted_faults.run_trial(case, reference, kind, passes, seed := next(seeds))
            if named != planted:
                misses += 1
                print(
                    f"MISSED {name}, {kind}, passes {passes!r}, seed {seed}: {planted!r} was named {named!r}"
                )
    print(f"{next(seeds)} trials, {misses} wrong")
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
