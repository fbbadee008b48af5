"""The functional form of a mutating operator, and the dtype that it returns."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from xdsl.ir import SSAValue

from ...core.dtypes import DTYPES
from ...core.performance import Memo
from ...dialects.aten.ops import AtenOp, op_class, op_class_for_schema
from ...dialects.aten.schema import Argument, Schema
from ...dialects.aten.table import overloads_of
from ...dialects.aten.traits import is_elementwise
from ...dialects.effects import ON_COPIES, hidden_writes
from ...dialects.types import scalar_kind, tensor_info

_BOOLEAN = {
    *("eq", "ne", "lt", "le", "gt", "ge", "less", "less_equal", "greater", "greater_equal", "not_equal"),
    *("logical_and", "logical_or", "logical_xor", "logical_not", "isnan", "isinf", "isposinf", "isneginf"),
    *("signbit", "isin"),
}
_INDICES = {"argmax", "argmin", "argsort", "nonzero", "count_nonzero", "multinomial", "linalg_matrix_rank"}
_CLOSED = {
    "add",
    "sub",
    "mul",
    "neg",
    "abs",
    "maximum",
    "minimum",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
}
_JOINS = {"cat", "concat", "concatenate", "stack", "hstack", "vstack", "dstack", "row_stack", "column_stack"}
_TAKES_DTYPE_FROM_OUT = {"sum", "nansum", "prod", "mean", "nanmean", "cumsum", "cumprod"}
# Their result's dtype follows rules of their own, which are plain only if all dtypes are the same real one.
_OWN_PROMOTION = {"ldexp", "float_power", "polar", "complex", "angle", "frexp"}
_WEAK = {"bool": "bool", "int": "int64", "float": "float32", "complex": "complex64"}


def _find_twin(schema: Schema) -> type[AtenOp] | None:
    """Overload names do not match up, so go by the arguments."""
    written = [argument for argument in schema.arguments if argument.is_written]
    if hidden_writes(schema.name) or any(argument.is_list for argument in written):
        return None
    if "out" in schema.tags:
        name, kept = schema.name, [argument for argument in schema.arguments if not argument.is_written]
        count = len(written)
        if not all(argument.is_keyword_only for argument in written):
            return None
    elif "inplace" in schema.tags:
        name = "__" + schema.name[3:] if schema.name.startswith("__i") else schema.name.removesuffix("_")
        kept, count = list(schema.arguments), 1
        if len(written) != 1:
            return None
    else:
        name, kept, count = schema.name, list(schema.arguments), len(schema.results) + len(written)
    wanted = {(argument.name, argument.spelling) for argument in kept}
    for candidate in (*overloads_of(f"aten.{name}"), *overloads_of(f"aten.{name}_functional")):
        own = [
            argument
            for argument in candidate.arguments
            if argument.name in schema.by_name or not _is_option(argument)
        ]
        is_functional = not any(argument.is_written or argument.alias for argument in candidate.arguments)
        returns_tensors = [result.spelling for result in candidate.results] == ["Tensor"] * count
        if (
            is_functional
            and returns_tensors
            and {(argument.name, argument.spelling) for argument in own} == wanted
        ):
            return op_class(candidate.kind)
    return None


def _is_option(argument: Argument) -> bool:
    return argument.is_keyword_only and argument.default is None


_TWINS = Memo(_find_twin)


def twin_of(op_type: type[AtenOp]) -> type[AtenOp] | None:
    """The op that returns what this one writes."""
    return None if op_type.is_declared else _TWINS[op_type.schema]


def on_copies(op_type: type[AtenOp], written: Iterable[str]) -> type[AtenOp]:
    """An op that runs `op_type` on copies of the written arguments, and returns those after its own results."""
    schema = op_type.schema
    arguments = schema.text[schema.text.index("(") : schema.text.rindex(") -> ") + 1]
    for argument in schema.arguments:
        if argument.alias is not None:
            for mark in (
                f"({argument.alias}!)",
                f"({argument.alias})",
                f"({argument.alias}! -> *)",
                f"({argument.alias}! -> )",
            ):
                arguments = arguments.replace(mark, "")
    results = [result.spelling for result in schema.results]
    results += [f"{schema.by_name[name].spelling} new_{name}" for name in written]
    overload = f"{schema.overload}_{ON_COPIES}" if schema.overload else ON_COPIES
    text = f"{schema.namespace}::{schema.name}.{overload}{arguments} -> ({', '.join(results)})"
    return op_class_for_schema(text, tuple(sorted({ON_COPIES, *(schema.tags & {"random"})})))


def _category(dtype: str) -> int:
    return 3 if "complex" in dtype else 2 if "float" in dtype else int(dtype != "bool")


def _promote(first: str, second: str) -> str:
    low, high = sorted((first, second), key=lambda dtype: (_category(dtype), DTYPES[dtype].bytes))
    if low == high or (_category(low) != _category(high) and _category(high) != 3):
        return high
    if _category(high) == 3:
        needed = DTYPES[low].bytes * 2 if _category(low) == 2 else 0
        return f"complex{8 * max(DTYPES[high].bytes, needed, 8 * (low == 'bfloat16'))}"
    if DTYPES[low].bytes == DTYPES[high].bytes:
        return "float32" if _category(high) == 2 else f"int{min(16 * DTYPES[high].bytes, 64)}"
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
        elif _category(dtype) > _category(result):
            result = _promote(result, "complex32") if _category(result) == 2 else dtype
    return result


def _data(schema: Schema, args: dict[str, Any]) -> list[Any]:
    found = []
    for argument in schema.arguments:
        value = args.get(argument.name)
        if argument.base == "Tensor" or (
            argument.base == "Scalar" and not argument.is_keyword_only and argument.name != "alpha"
        ):
            found += value if isinstance(value, list) else [value]
    return [value for value in found if value is not None]


def result_dtypes(twin: Schema, args: dict[str, Any], wanted: list[str], is_out: bool) -> list[str] | None:
    """What the twin returns when its results are to be stored as `wanted`; None if that takes torch to tell.

    Sets `args["dtype"]` where the destination decides in which dtype eager computes.
    """
    name, data = twin.name, _data(twin, args)
    dtypes = [
        info.dtype for value in data if isinstance(value, SSAValue) and (info := tensor_info(value.type))
    ]
    if name in _BOOLEAN:
        return ["bool"]
    if "dtype" in twin.by_name and (name in _TAKES_DTYPE_FROM_OUT or "dtype" not in args):
        if args.get("dtype") is None and (dtypes[:1] != wanted or _category(wanted[0]) < 2):
            args["dtype"] = wanted[0]
        return wanted
    if name in _OWN_PROMOTION:
        is_plain = {*dtypes, *wanted} <= ({"float64"} if name == "float_power" else {"float32"})
        return wanted if is_plain and len(wanted) == 1 else None
    if is_elementwise(twin) or name in _JOINS:
        common = promoted(data)
        if common is None or len(wanted) != 1 or (name in ("abs", "absolute") and _category(common) == 3):
            return None
        if _category(common) > _category(
            wanted[0]
        ):  # Eager stored it, so its numbers do not promote: `hardtanh`.
            return wanted if set(dtypes) == set(wanted) else None
        # Integers may give floats, as in `sin`, but eager would not store those in integers.
        is_known = _category(common) > 1 or _category(wanted[0]) < 2 or name in _CLOSED | _JOINS
        return [common] if is_known else None
    if not is_out:
        return wanted if name != "addr" or len(set(dtypes)) == 1 else None
    if name in _INDICES:
        return ["int64"]
    if name in ("any", "all"):
        return ["uint8" if dtypes == ["uint8"] else "bool"]
    is_plain = dtypes and wanted[0] == dtypes[0] and _category(wanted[0]) < 3 and args.get("dtype") is None
    others = {*dtypes[1:], *wanted[1:]} - {wanted[0]}
    return (
        wanted if is_plain and others <= ({"int64", "bool"} if _category(wanted[0]) == 2 else set()) else None
    )
