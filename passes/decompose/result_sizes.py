"""The dynamic sizes of a call's results, in terms of those of its operands."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from ...rewriting.templates.stand_ins import Setting, stand_ins
from ...rewriting.templates.template import Call, Symbol
from ...rewriting.templates.torch_private import expression_of
from ...runtime.operators import torch_call
from ...runtime.values import flat_results


class Formula(NamedTuple):
    """`factor` times the product of `symbols`; or, given a `text`, that function of them."""

    factor: int
    symbols: tuple[Symbol, ...] = ()
    text: str | None = None


def result_sizes(call: Call) -> list[list[Formula | None]] | None:
    """For each result, a formula for each size that has one. None if torch cannot tell."""
    op = call.op_in(call.new_builder())
    try:
        with stand_ins(call, Setting("meta", is_fake=True)) as (operands, symbols):
            target, args, kwargs = torch_call(op, operands)
            if "device" in op.schema.by_name:
                kwargs["device"] = "meta"
            results = flat_results(target(*args, **kwargs))
    except Exception:
        return None
    known = {expression_of(traced): symbol for symbol, traced in symbols.items()}
    return [
        [_formula(size, known) for size in result.shape] if isinstance(result, torch.Tensor) else []
        for result in results
    ]


def _formula(size: Any, known: dict[Any, Symbol]) -> Formula | None:
    if type(size) is int:
        return None  # Where the type says "dynamic", a constant rests on something that the trace assumed.
    expression = expression_of(size)
    if not expression.free_symbols or not expression.free_symbols <= known.keys():
        return None
    factor, rest = expression.as_coeff_Mul()
    powers = rest.as_powers_dict()
    if factor.is_Integer and all(
        base in known and power.is_Integer and power > 0 for base, power in powers.items()
    ):
        return Formula(
            int(factor), tuple(known[base] for base, power in powers.items() for _ in range(power))
        )
    used = sorted(expression.free_symbols, key=known.__getitem__)
    renamed = expression.xreplace(
        {each: type(each)(f"x{index}", integer=True) for index, each in enumerate(used)}
    )
    return Formula(1, tuple(known[each] for each in used), str(renamed))
