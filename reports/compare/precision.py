"""How much rounding lies behind each value of a program."""

from __future__ import annotations

from xdsl.dialects.func import FuncOp
from xdsl.ir import OpResult, SSAValue

from ...core.xdsl_private import nested_ops, operands_of
from ...dialects.types import tensor_info
from .errors import FULL_PRECISION, ROUNDING


def _own_rounding(value: SSAValue) -> float:
    info = tensor_info(value.type)
    return ROUNDING.get(info.dtype, FULL_PRECISION) if info else FULL_PRECISION


class Precision:
    """A float32 value that was computed in bfloat16 is only as good as bfloat16."""

    def __init__(self, function: FuncOp) -> None:
        self._known: dict[SSAValue, float] = {value: _own_rounding(value) for value in function.args}
        values = [value for op in nested_ops(function) for value in (*op.results, *operands_of(op))]
        self.coarsest = max(map(_own_rounding, values), default=FULL_PRECISION)

    def restart_at(self, value: SSAValue, rounding: float = FULL_PRECISION) -> None:
        """What lies before this value no longer counts."""
        self._known[value] = rounding

    def of(self, value: SSAValue | None) -> float:
        if value is None:
            return FULL_PRECISION
        known, pending = self._known, [value]
        while pending:
            top = pending[-1]
            op = top.owner if isinstance(top, OpResult) else None
            sources = operands_of(op) if op else ()
            if top in known:
                pending.pop()
            elif op is None or op.regions:
                known[top] = self.coarsest
            elif missing := [source for source in sources if source not in known]:
                pending += missing
            else:
                known[top] = max([_own_rounding(top), *(known[source] for source in sources)])
        return known[value]
