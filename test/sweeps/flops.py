"""Compare the report's FLOPs with torch's FlopCounterMode on PyTorch's OpInfo and ModuleInfo samples.

    python test/sweeps/flops.py [--samples 12] [--passes decompose]

An entry takes part if torch counts FLOPs in any of its samples. A sample agrees, lists an op without a cost
rule, is not captured, or differs silently; the last is a failure.
"""

import argparse
import itertools
import sys
import warnings
from collections import Counter
from pathlib import Path

import torch

import scopeir

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from flop_counts import counted_by_torch


def entries(count):
    """Each entry's name, and its samples as calls of functions on tensors alone."""
    from torch.testing._internal import common_methods_invocations as operators
    from torch.testing._internal.common_modules import module_db

    # The database seeds torch inside some calls, which a capture refuses.
    operators.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)
    for info in operators.op_db:
        if torch.float32 in info.supported_dtypes("cpu"):
            samples = itertools.islice(info.sample_inputs("cpu", torch.float32), count)
            yield info.full_name, [on_tensors(info.op, (s.input, *s.args), s.kwargs) for s in samples]
    for info in module_db:
        calls = []
        for sample in info.module_inputs_func(info, "cpu", torch.float32, False, False)[:count]:
            if sample.forward_input is not None and "Lazy" not in info.name:
                module = info.module_cls(*sample.constructor_input.args, **sample.constructor_input.kwargs)
                calls.append((module.eval(), sample.forward_input.args, sample.forward_input.kwargs))
        yield info.name, calls


def on_tensors(function, args, kwargs):
    leaves, tree = torch.utils._pytree.tree_flatten((args, kwargs))

    def call(*tensors):
        given = iter(tensors)
        filled = [next(given) if torch.is_tensor(leaf) else leaf for leaf in leaves]
        args, kwargs = torch.utils._pytree.tree_unflatten(filled, tree)
        return function(*args, **kwargs)

    return call, tuple(leaf.clone() for leaf in leaves if torch.is_tensor(leaf)), {}


def expected_flops(call):
    try:
        return counted_by_torch(*call).get_total_flops()
    except Exception:
        return None


def outcome(call, expected, passes):
    try:
        program = scopeir.from_torch(*call)
        if passes:
            program.run_passes(passes)
    except scopeir.ScopeIRError:
        return "not captured"
    total = scopeir.model_info(program)["modules"][0]["total"]
    if total["flops"] == expected:
        return "agrees"
    if total["ops_without_cost_rule"]:
        return "listed as without a rule"
    shapes = [tuple(each.shape) for each in call[1] if torch.is_tensor(each)]
    print(f"  {total['flops']} against torch's {expected} for {shapes}: {list(total['op_counts'])}")
    return "DIFFERS"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=12)
    parser.add_argument("--passes")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    totals = Counter()
    for name, calls in entries(options.samples):
        expected = [expected_flops(call) for call in calls]
        if any(expected):
            pairs = [(call, flops) for call, flops in zip(calls, expected) if flops is not None]
            found = Counter(outcome(call, flops, options.passes) for call, flops in pairs)
            totals += found
            if set(found) != {"agrees"}:
                print(name, dict(found), flush=True)
    print(dict(totals))
    return int("DIFFERS" in totals)


if __name__ == "__main__":
    sys.exit(main())
