"""The functional form of a mutating operator, and the dtype that it returns."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from xdsl.ir import SSAValue

from ...analysis.dtypes import Category, category, promoted, promoted_arguments
from ...core.performance import Memo
from ...dialects.aten import traits
from ...dialects.aten.ops import AtenOp, op_class, op_class_for_schema
from ...dialects.aten.schema import Argument, Schema
from ...dialects.aten.table import overloads_of
from ...dialects.effects import ON_COPIES, hidden_writes
from ...dialects.types import tensor_info

_TAKES_DTYPE_FROM_OUT = traits.WIDEN_INTEGERS | {"mean", "nanmean"}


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
        own = [item for item in candidate.arguments if item.name in schema.by_name or not _is_option(item)]
        is_functional = not any(argument.is_written or argument.alias for argument in candidate.arguments)
        returns_tensors = [result.spelling for result in candidate.results] == ["Tensor"] * count
        if is_functional and returns_tensors and {(item.name, item.spelling) for item in own} == wanted:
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
    for alias in {argument.alias for argument in schema.arguments if argument.alias is not None}:
        arguments = re.sub(rf"\({re.escape(alias)}(!( -> \*?)?)?\)", "", arguments)
    results = [result.spelling for result in schema.results]
    results += [f"{schema.by_name[name].spelling} new_{name}" for name in written]
    overload = f"{schema.overload}_{ON_COPIES}" if schema.overload else ON_COPIES
    text = f"{schema.namespace}::{schema.name}.{overload}{arguments} -> ({', '.join(results)})"
    return op_class_for_schema(text, tuple(sorted({ON_COPIES, *(schema.tags & {"random"})})))


def result_dtypes(twin: Schema, args: dict[str, Any], wanted: list[str], is_out: bool) -> list[str] | None:
    """What the twin returns when its results are to be stored as `wanted`; None if that takes torch to tell.

    Sets `args["dtype"]` where the destination decides in which dtype eager computes.
    """
    name, data, stored_kind = twin.name, promoted_arguments(twin, args), category(wanted[0])
    dtypes = [
        info.dtype for value in data if isinstance(value, SSAValue) and (info := tensor_info(value.type))
    ]
    if name in traits.GIVE_BOOLS:
        return ["bool"]
    if "dtype" in twin.by_name and (name in _TAKES_DTYPE_FROM_OUT or "dtype" not in args):
        if args.get("dtype") is None and (dtypes[:1] != wanted or stored_kind < Category.FLOAT):
            args["dtype"] = wanted[0]
        return wanted
    if name in traits.OWN_PROMOTION:
        is_plain = {*dtypes, *wanted} <= ({"float64"} if name == "float_power" else {"float32"})
        return wanted if is_plain and len(wanted) == 1 else None
    if traits.is_elementwise(twin) or name in traits.JOINS:
        common = promoted(data)
        if common is None or len(wanted) != 1:
            return None
        kind = category(common)
        if name in ("abs", "absolute") and kind == Category.COMPLEX:
            return None
        if kind > stored_kind:  # Eager stored it, so its numbers do not promote: `hardtanh`.
            return wanted if set(dtypes) == set(wanted) else None
        # Integers may give floats, as in `sin`, but eager would not store those in integers.
        is_known = kind > Category.INT or stored_kind < Category.FLOAT or name in traits.KEEP_INTEGERS
        return [common] if is_known else None
    if not is_out:
        return wanted if name != "addr" or len(set(dtypes)) == 1 else None
    if name in traits.GIVE_INDICES:
        return ["int64"]
    if name in ("any", "all"):
        return ["uint8" if dtypes == ["uint8"] else "bool"]
    is_plain = dtypes[:1] == wanted[:1] and stored_kind < Category.COMPLEX and args.get("dtype") is None
    others = {*dtypes[1:], *wanted[1:]} - {wanted[0]}
    harmless = {"int64", "bool"} if stored_kind == Category.FLOAT else set()
    return wanted if is_plain and others <= harmless else None
