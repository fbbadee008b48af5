"""Replace on random programs with writes and aliases, against eager. Arguments: [FIRST_SEED] COUNT"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))

from rewrite_programs import check_seed

if __name__ == "__main__":
    *first, count = map(int, sys.argv[1:] or [2000])
    matches = failures = 0
    for seed in range(sum(first), sum(first) + count):
        try:
            matches += check_seed(seed)
        except Exception as error:
            failures += 1
            print(f"seed {seed}: {type(error).__name__}: {' '.join(str(error).split())[:200]}", flush=True)
    print(f"{count} programs, {matches} matches, {failures} failures")
    sys.exit(bool(failures))
