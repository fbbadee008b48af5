"""An estimate of the shapes in a program with dynamic sizes, when each size of its inputs is 1.

Taking every `?` for 1 would be far off, because models fold sizes together: in `x.view(-1, 768)` the `?`
is the batch times the length. Sizes are therefore followed through reshapes and size arithmetic, and
otherwise carried over from an operand with as many dynamic sizes.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable
from math import prod

from xdsl.ir import Operation, SSAValue

from ..dialects.aten.ops import AtenOp
from ..dialects.types import tensor_info
from .op_costs import Shape, declared_shape

_RESHAPES = {"view", "view_copy", "_unsafe_view", "reshape", "flatten", "unflatten", "view_as", "reshape_as"}
_ARITHMETIC = {"sym.add": operator.add, "sym.sub": operator.sub, "sym.mul": operator.mul}
_MAX_SIZE = 1 << 63


def is_dynamic(value: SSAValue) -> bool:
    info = tensor_info(value.type)
    return info is not None and None in info.shape


class UnitShapes:
    """Call it with a value to get its shape, or None if it is no tensor."""

    def __init__(self, ops: Iterable[Operation]) -> None:
        self._shapes: dict[SSAValue, Shape | None] = {}
        self._numbers: dict[SSAValue, int] = {}
        for op in ops:
            if isinstance(op, AtenOp):
                self._follow_number(op)
                for result in filter(is_dynamic, op.results):
                    self._shapes[result] = self._estimate(op, result)

    def __call__(self, value: SSAValue) -> Shape | None:
        if value not in self._shapes:
            self._shapes[value] = declared_shape(value)
        return self._shapes[value]

    def _number(self, item: object) -> int:
        return self._numbers.get(item, 1) if isinstance(item, SSAValue) else item if type(item) is int else 1

    def _follow_number(self, op: AtenOp) -> None:
        if op.name in _ARITHMETIC:
            number = _ARITHMETIC[op.name](*map(self._number, op.args.values()))
        elif op.name == "aten.sym_size.int":
            shape, dim = self(op.operands[0]) or (), self._number(op.args["dim"])
            number = shape[dim] if -len(shape) <= dim < len(shape) else 1
        else:
            return
        self._numbers[op.results[0]] = number if abs(number) < _MAX_SIZE else 1

    def _estimate(self, op: AtenOp, result: SSAValue) -> Shape:
        info = tensor_info(result.type)
        assert info is not None
        args, shape = op.args, list(info.shape)
        asked = args.get("size") or args.get("shape")
        if isinstance(asked, list | tuple) and len(asked) == len(shape):
            numbers = map(self._number, asked)
            shape = [number if size is None and number > 0 else size for size, number in zip(shape, numbers)]
        open_dims = [dim for dim, size in enumerate(shape) if size is None]
        if len(open_dims) == 1 and op.stem in _RESHAPES:
            known = prod(size for size in shape if size is not None)
            sizes = [min(prod(self(op.operands[0]) or ()) // max(known, 1), _MAX_SIZE)]
        else:
            candidates = (self._dynamic_sizes(operand) for operand in op.operands[:8])
            sizes = max((each for each in candidates if len(each) == len(open_dims)), key=prod, default=[])
        filled = dict(zip(open_dims, sizes))
        return tuple(max(filled.get(dim, 1), 1) if size is None else size for dim, size in enumerate(shape))

    def _dynamic_sizes(self, value: SSAValue) -> list[int]:
        info = tensor_info(value.type)
        return [
            size for declared, size in zip(info.shape if info else (), self(value) or ()) if declared is None
        ]
