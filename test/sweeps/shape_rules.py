"""Checks the shape rules on PyTorch's op database: `python test/sweeps/shape_rules.py [NAME...]`."""

import sys
import warnings
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

from op_database_cases import entries
from shape_checks import check_shape_rules

import scopeir

warnings.simplefilter("ignore")
checked, wrong = {}, 0
for name, cases in entries().items():
    if sys.argv[1:] and name not in sys.argv[1:]:
        continue
    for case in cases(4, None):
        try:
            model, args = case.make()
            # Some kernels end the process on sizes of 0 that their callers would have refused.
            found = check_shape_rules(scopeir.from_torch(model, tuple(args), capture="trace"), smallest=3)
        except (scopeir.ScopeIRError, NotImplementedError):  # The latter for sparse samples.
            continue
        except AssertionError as error:
            print(f"WRONG {name}: {error}", flush=True)
            wrong += 1
            continue
        checked |= {kind: has_rule or checked.get(kind, False) for kind, has_rule in found.items()}
print("No rule:", *sorted({kind.split(".")[1] for kind, has_rule in checked.items() if not has_rule}))
print(f"{sum(checked.values())} of {len(checked)} overloads have a rule; {wrong} calls are wrong")
sys.exit(wrong > 0)
