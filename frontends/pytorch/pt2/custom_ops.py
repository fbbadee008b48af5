"""Schemas for the operators that our table lacks. A .pt2 file names them and their arguments, and no more."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from ....core.errors import ScopeIRError
from ....dialects.aten.ops import AtenOp, op_class_for_schema
from ....dialects.bind import ObjectType
from ....dialects.types import NONE, scalar_kind
from ..errors import located_error
from ..records.graph import Graph, GraphCall, GraphValue, UnknownOp
from .encoding import Named

INFERRED = "inferred"
"""The tag of a schema that was worked out from calls. It takes every argument by name."""


def registered_op_class(kind: str) -> type[AtenOp] | None:
    """The true schema, if this process has already imported torch and registered the op."""
    if sys.modules.get("torch") is None:
        return None
    from ....runtime.operators import op_class_of
    from ....runtime.torch_private import find_operator

    namespace, name, overload = [*kind.split("."), ""][:3]
    found = find_operator(namespace, name, overload)
    return None if found is None else op_class_of(found)


def infer_schemas(graph: Graph, is_functional: bool) -> None:
    """Give each unknown op one schema that fits all its calls. It writes every tensor that it might write."""
    calls_by_kind: dict[str, list[GraphCall]] = {}
    for call in graph.all_calls():
        if isinstance(call.target, UnknownOp):
            calls_by_kind.setdefault(call.target.kind, []).append(call)
    for kind, calls in calls_by_kind.items():
        try:
            inferred = op_class_for_schema(_schema(kind, calls, is_functional), (INFERRED,))
        except ScopeIRError:
            advice = (
                "upgrade scopeir and torch" if kind.startswith("aten.") else "import the library that has it"
            )
            raise located_error(
                calls[0].location, f"cannot work out the schema of the op '{kind}'; {advice} before loading"
            ) from None
        for call in calls:
            call.target = inferred


def _schema(kind: str, calls: Sequence[GraphCall], is_functional: bool) -> str:
    given: dict[str, list[Any]] = {}
    written: set[str] = set()
    for call in calls:
        assert isinstance(call.target, UnknownOp)
        # Under an effect token, arguments have lost their names.
        call.kwargs = {f"_{index}": value for index, value in enumerate(call.args)} | call.kwargs
        call.args = []
        for name, value in call.kwargs.items():
            given.setdefault(name, []).append(value)
        known = call.target.written
        written.update(known if known is not None else () if is_functional else call.kwargs)

    arguments = []
    for index, (name, values) in enumerate(given.items()):
        if not name.isidentifier() or not name.isascii():
            raise ScopeIRError("an argument has no proper name")
        spelling = _type(values)
        if name in written:
            spelling = spelling.replace("Tensor", f"Tensor(a{index}!)")
        arguments.append(f"{spelling} {name}{'' if len(values) == len(calls) else _absent(values)}")
    if len({len(call.results) for call in calls}) > 1:
        results = "Tensor[]"
    else:
        results = f"({', '.join(map(_type, zip(*(call.results for call in calls))))})"
    return f"{kind.replace('.', '::', 1)}({', '.join(['*', *arguments] if arguments else [])}) -> {results}"


def _absent(values: Sequence[Any]) -> str:
    """A default that no call passes. It stands for the op's own, which the file leaves out."""
    if None in values and [] in values:
        raise ScopeIRError("no default is left")
    return "=[]" if None in values else "=None"


def _type(values: Sequence[Any], is_item: bool = False) -> str:
    present = [value for value in values if value is not None and getattr(value, "type", None) != NONE]
    mark = "?" if len(present) < len(values) else ""
    if present and all(type(value) is list for value in present) and not is_item:
        return f"{_type([item for items in present for item in items], True)}[]{mark}"
    kinds = {_kind(value) for value in present}
    if "Tensor" in kinds:
        return f"Tensor{mark}"
    if len(kinds) > 1 and kinds <= {"int", "float", "bool", "complex"}:
        return f"Scalar{mark}"
    return f"{kinds.pop() if len(kinds) == 1 else 'Any'}{mark}"


def _kind(value: Any) -> str:
    if isinstance(value, GraphValue):
        return "Any" if isinstance(value.type, ObjectType) else scalar_kind(value.type) or "Tensor"
    if isinstance(value, Named):
        return value.schema_type
    return type(value).__name__ if isinstance(value, int | float | complex | str) else "Any"
