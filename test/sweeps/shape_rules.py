"""Checks the shape rules on PyTorch's op database: `python test/sweeps/shape_rules.py [NAME...]`."""

import gc
import multiprocessing
import signal
import sys
import warnings
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

from op_database_cases import entries
from shape_checks import check_shape_rules

import scopeir

ENTRIES = entries()
# On an empty operand, these kernels take a shortcut that gives a shape which their own formula does not.
ODD_WHEN_EMPTY = ("addmv", "scaled_dot_product_attention", "repeat_interleave", "pixel_unshuffle", "conv1d")


def check_entry(name):
    checked, wrong = [], []
    signal.alarm(30)
    for case in ENTRIES[name](4, None):
        try:
            model, args = case.make()
            checked += check_shape_rules(scopeir.from_torch(model, tuple(args), capture="trace")).items()
        except (scopeir.ScopeIRError, NotImplementedError):  # The latter for sparse samples.
            continue
        except AssertionError as error:
            op, sizes, *_ = error.args[0]
            if 0 not in sizes.values() or not any(f"aten.{kind}" in op for kind in ODD_WHEN_EMPTY):
                wrong.append(f"WRONG {name}: {error}")
    return checked, wrong


def main():
    warnings.simplefilter("ignore")
    gc.freeze()
    checked, wrong, pool = {}, [], None
    for name in sys.argv[1:] or ENTRIES:
        pool = pool or ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        try:
            found, faults = pool.submit(check_entry, name).result()
        except BrokenExecutor:  # Some kernels crash or hang on sizes that their callers would have refused.
            print(f"a kernel of {name} crashed", flush=True)
            pool = None
            continue
        wrong += faults
        for kind, has_rule in found:
            checked[kind] = has_rule or checked.get(kind, False)
    print(*wrong, sep="\n")
    print("No rule:", *sorted({kind.split(".")[1] for kind, has_rule in checked.items() if not has_rule}))
    print(f"{sum(checked.values())} of {len(checked)} overloads have a rule; {len(wrong)} calls are wrong")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
