"""Random models through random orders of passes: none may be wrong or crash. Prints each finding, minimised."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))

from pass_orders import run


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--backend", choices=("torch", "pt2", "iree", "onnxruntime"), default="torch")
    parser.add_argument("--dynamic", action="store_true", help="also call with a batch of 0, 1 or 3")
    options = parser.parse_args()
    found = run(range(options.seed, options.seed + options.count), options.backend, True, options.dynamic)
    print(", ".join(f"{len(seeds)} {outcome}" for outcome, seeds in found.items()))
    return int(bool(found["wrong"] or found["crashed"]))


if __name__ == "__main__":
    sys.exit(main())
