"""torch's rules for the dtype of a result, without torch."""

from collections.abc import Iterable
from enum import IntEnum
from functools import cache
from typing import Any

from xdsl.ir import SSAValue

from ..core.dtypes import DTYPES
from ..dialects.aten import traits
from ..dialects.aten.ops import AtenOp
from ..dialects.aten.schema import Schema
from ..dialects.effects import aten_name, effects_of
from ..dialects.types import scalar_kind, tensor_info

_WEAK = {"bool": "bool", "int": "int64", "float": "float32", "complex": "complex64"}


class Category(IntEnum):
    BOOL = 0
    INT = 1
    FLOAT = 2
    COMPLEX = 3


@cache
def category(dtype: str) -> Category:
    """Of a dtype, or of the name of a Python number's type."""
    return next((found for found in Category if found.name.lower() in dtype), Category.INT)


def _promote(first: str, second: str) -> str:
    low, high = sorted((first, second), key=lambda dtype: (category(dtype), DTYPES[dtype].bytes))
    if low == high or (category(low) != category(high) and category(high) != Category.COMPLEX):
        return high
    if category(high) == Category.COMPLEX:
        needed = DTYPES[low].bytes * 2 if category(low) == Category.FLOAT else 0
        return f"complex{8 * max(DTYPES[high].bytes, needed, 8 * (low == 'bfloat16'))}"
    if DTYPES[low].bytes == DTYPES[high].bytes:
        return "float32" if category(high) == Category.FLOAT else f"int{min(16 * DTYPES[high].bytes, 64)}"
    return high


def promoted(values: Iterable[Any]) -> str | None:
    """`torch.result_type`: a tensor without dimensions, or a number, counts only if it is of a higher kind."""
    ranks: list[str | None] = [None, None, None]
    for value in values:
        if not isinstance(value, SSAValue):
            rank, dtype = 2, _WEAK[type(value).__name__]
        elif (info := tensor_info(value.type)) is None:
            rank, dtype = 2, _WEAK[scalar_kind(value.type) or "bool"]
        else:
            rank, dtype = int(not info.shape), info.dtype
        ranks[rank] = _promote(ranks[rank] or dtype, dtype)
    result = None
    for dtype in ranks:
        if result is None or dtype is None:
            result = result or dtype
        elif category(dtype) > category(result):
            result = _promote(result, "complex32") if category(result) == Category.FLOAT else dtype
    return result


def promoted_arguments(schema: Schema, args: dict[str, Any]) -> list[Any]:
    found = []
    for argument in schema.arguments:
        value = args.get(argument.name)
        if argument.base == "Tensor" or (
            argument.base == "Scalar" and not argument.is_keyword_only and argument.name != "alpha"
        ):
            found += value if isinstance(value, list) else [value]
    return [value for value in found if value is not None]


def usual_dtypes(op: AtenOp) -> set[str | None]:
    """What the first result may have, outside autocast. Only torch can tell whether another dtype is right."""
    name, args = aten_name(op), op.args
    operands = [info.dtype for value in op.operands if (info := tensor_info(value.type))]
    if asked := args.get("dtype") or args.get("out_dtype"):
        return {asked}
    if name in traits.GIVE_BOOLS or name in ("any", "all"):
        return {"bool"}
    if name in traits.GIVE_INDICES or (
        name in traits.WIDEN_INTEGERS and category(operands[0]) < Category.FLOAT
    ):
        return {"int64"}
    if name in ("type_as", "to"):
        return {operands[-1]} if operands else set()
    if effects_of(op).aliases:
        return {operands[operand] for _, operand in effects_of(op).aliases if operand < len(operands)}
    if traits.is_elementwise(op.schema) or name in traits.JOINS:
        common = promoted(promoted_arguments(op.schema, args))
        keeps = common is None or category(common) > Category.INT or name in traits.KEEP_INTEGERS
        return {common} if keeps else {common, "float32"}
    if not operands:
        numbers = promoted_arguments(op.schema, args)
        return {promoted(numbers) if name in ("arange", "full") else "float32"}
    return {next((dtype for dtype in operands if category(dtype) > Category.INT), operands[0])}
