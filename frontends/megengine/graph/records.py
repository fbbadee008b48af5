"""Operators and variables."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import LocationAttr

from ....dialects.mge.schema import SCHEMAS, Params, check_spec
from ....dialects.mge.specs import DType, Spec

INPUT = "Host2DeviceCopy"
CONSTANT = "ImmutableTensor"

Array = NDArray[Any]

# How many outputs MegEngine has, and which of them the dialect keeps. The others serve training.
_OUTPUTS = {
    **dict.fromkeys(("LayerNorm", "GroupNorm", "InstanceNorm"), (3, slice(0, 1))),
    "BatchNorm": (4, slice(3, 4)),
    "MultiHeadAttn": (4, slice(0, 2)),
}


@dataclass(eq=False, slots=True)
class Var:
    spec: Spec
    owner: Operator
    name: str = ""
    data: Array | None = None
    """The value, once it is known. It is never written to. bfloat16 is held as uint16."""
    kind: str = "constant"
    """For a constant: the kind of its `model.param`."""
    holder: Callable[[], object] | None = None
    """A weak reference to the Tensor that stands for it, while a model runs."""


@dataclass(eq=False, slots=True)
class Operator:
    type: str
    params: Params = field(default_factory=dict)
    operands: list[Var] = field(default_factory=list)
    """What the `mge` op reads."""
    inputs: list[Var] = field(default_factory=list)
    """What MegEngine's operator reads: the operands, and the sizes that are now in `params`."""
    results: list[Var] = field(default_factory=list)
    """What the `mge` op gives."""
    outputs: list[Var] = field(default_factory=list)
    """What MegEngine's operator gives: the results, and statistics for training."""
    name: str = ""
    stem: str | None = None
    """Its name within its scope, if not its type or mode; empty if MegEngine gives it no name."""
    location: LocationAttr | None = None
    is_evaluated: bool = False
    """In a file: whether its results have been worked out, as far as they are known."""


def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    return np.dtype("uint16" if dtype.name == "bfloat16" else dtype.storage)


def make_source(kind: str, spec: Spec, data: Array | None = None) -> Var:
    """An input or a constant."""
    check_spec(spec)
    operator = Operator(kind)
    operator.results = operator.outputs = [Var(spec, operator, data=data)]
    return operator.results[0]


def make_operator(
    kind: str, params: Params, operands: Sequence[Var], inputs: Sequence[Var], dtype: DType | None = None
) -> Operator:
    """An operator with typed results. Raises InvalidOperator if the dialect does not accept it."""
    operator = Operator(kind, params, list(operands), list(inputs))
    specs = SCHEMAS[kind].infer([operand.spec for operand in operands], params, dtype)
    operator.results = operator.outputs = [Var(spec, operator) for spec in specs]
    if kind in _OUTPUTS:
        count, kept = _OUTPUTS[kind]
        operator.outputs = [Var(specs[0], operator) for _ in range(count)]
        operator.outputs[kept] = operator.results
    return operator


def depth_first(outputs: Iterable[Var], needs: Callable[[Operator], Iterable[Var]]) -> list[Operator]:
    """The operators behind `outputs`, each after those that it needs, left to right: MegEngine's order."""
    order: list[Operator] = []
    seen: set[Operator] = set()
    stack = [(None, iter(outputs))]
    while stack:
        operator, pending = stack[-1]
        for var in pending:
            if var.owner not in seen:
                seen.add(var.owner)
                stack.append((var.owner, iter(needs(var.owner))))  # pyright: ignore[reportArgumentType]
                break
        else:
            stack.pop()
            if operator is not None:
                order.append(operator)
    return order


_COMMUTATIVE_MODES = frozenset(
    {"ADD", "MUL", "MAX", "MIN", "EQ", "LOG_SUM_EXP", "FUSE_ADD_RELU", "FUSE_ADD_SIGMOID", "FUSE_ADD_TANH"}
    | {"FUSE_MUL_ADD3"}
)


def sorted_operands(operator: Operator, age: Callable[[Var], Any]) -> list[Var]:
    """MegEngine lists the older of two commuting operands first."""
    if operator.type == "Elemwise" and operator.params["mode"] in _COMMUTATIVE_MODES:
        return sorted(operator.operands[:2], key=age) + operator.operands[2:]
    return operator.operands
