"""Runs random programs through each clean-up pass and make-contiguous, and compares them with eager."""

import argparse
import collections
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))

from cleanup_programs import check_program

_CLEANUPS = "fold-views,cse,dce,fold-constants"
PIPELINES = [
    *_CLEANUPS.split(","),
    *(_CLEANUPS, f"functionalize,{_CLEANUPS}", "inference"),
    *("make-contiguous", "functionalize,make-contiguous"),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    refusals, failures = collections.Counter(), 0
    for seed in range(options.seed, options.seed + options.count):
        try:
            refused = check_program(seed, PIPELINES, "export" if seed % 10 == 0 else "auto")
            refusals.update(
                (passes, message.rpartition(";")[2].rpartition(":")[2]) for passes, message in refused
            )
        except Exception as error:
            failures += 1
            print(f"seed {seed}: {type(error).__name__}: {' '.join(str(error).split())[:200]}", flush=True)
    for (passes, reason), count in sorted(refusals.items()):
        print(f"{count} refused after {passes}:{reason}")
    print(f"{options.count} programs, {len(PIPELINES)} pipelines, {failures} wrong or crashed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
