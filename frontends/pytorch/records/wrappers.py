"""Takes apart the operators in which torch's functionalization wraps a call. Imports no torch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ....core.errors import ScopeIRError
from ....core.strides import dense_dim_order
from ....dialects.aten.ops import AtenOp, op_class
from ....dialects.model.placement import ObservedTensor
from ....dialects.types import NONE, tensor_info, tensor_type
from .graph import GraphCall, GraphValue, UnknownOp

IDENTITY = "scopeir.identity"
"""A target whose results are its arguments."""


def unwrapped(call: GraphCall, observe: Callable[[GraphValue], ObservedTensor | None]) -> list[GraphCall]:
    """Plain calls that do what `call` does."""
    if call.target == "with_effects":
        # Ops with effects keep their order without a token.
        token, target, *args = call.args
        passing = GraphCall(IDENTITY, [token], {}, call.results[:1])
        return [passing, *_call(target, args, call.kwargs, call.results[1:], call)]
    if call.target == "auto_functionalized":
        return _on_cloned_bases(call, _with_bases(call), observe)
    if call.target == "auto_functionalized_v2":
        return _on_cloned_bases(call, dict(call.kwargs), observe)
    return [call]


def _call(
    target: Any, args: list[Any], kwargs: dict[str, Any], results: list[GraphValue], wrapper: GraphCall
) -> list[GraphCall]:
    if not isinstance(target, str | UnknownOp | type):
        raise ScopeIRError(f"'{wrapper.target}' wraps no operator; export the model again")
    # A wrapper gives None for an op without results.
    is_void = [result.type for result in results] == [NONE] and not (
        isinstance(target, type) and issubclass(target, AtenOp) and target.schema.results
    )
    call = GraphCall(target, args, kwargs, [] if is_void else results, wrapper.location)
    return [call, GraphCall(IDENTITY, [None], {}, results)] if is_void else [call]


def _with_bases(call: GraphCall) -> dict[str, Any]:
    """The first form's keywords as the second form has them: each written tensor is its own base."""
    target, details, bases = call.args[0], dict(call.kwargs), []
    if not isinstance(target, type) or not issubclass(target, AtenOp):
        raise ScopeIRError(
            f"the file does not say which arguments '{getattr(target, 'kind', target)}' writes; "
            "import the library that registers it before loading"
        )
    for name in (argument.name for argument in target.schema.arguments if argument.is_written):
        tensors = {f"_{name}": (given := details.pop(name, None))}
        if isinstance(given, list):
            details[f"_{name}_length"] = len(given)
            tensors = {f"_{name}_{index}": tensor for index, tensor in enumerate(given)}
        for prefix, tensor in tensors.items():
            details[f"{prefix}_base_index"] = None if tensor is None else len(bases)
            bases.append(tensor)
    return details | {"_all_bases": bases}


def _on_cloned_bases(
    call: GraphCall, details: dict[str, Any], observe: Callable[[GraphValue], ObservedTensor | None]
) -> list[GraphCall]:
    """Each written argument views one of `_all_bases`, whose new values follow the op's own results."""
    bases = details.pop("_all_bases")
    if (count := len(call.results) - len(bases)) < 0:
        raise ScopeIRError(f"'{call.target}' has too few results; export the model again")
    copies = call.results[count:]
    calls = [
        GraphCall(IDENTITY if base is None else op_class("aten.clone"), [base], {}, [copy], call.location)
        for base, copy in zip(bases, copies)
    ]

    def view(prefix: str) -> GraphValue | None:
        index = details.pop(f"{prefix}_base_index")
        if index is None:
            return None
        copy, info = copies[index], tensor_info(copies[index].type)
        if info is None:
            raise ScopeIRError(f"'{call.target}' writes something that is no tensor; export the model again")
        if f"{prefix}_slice_dim" in details:
            dim, start, end = (details.pop(f"{prefix}_slice_{part}") for part in ("dim", "start", "end"))
            shape = list(info.shape)
            shape[dim] = end - start if type(start) is int and type(end) is int else None
            kind, args = "aten.slice.Tensor", [copy, dim, start, end]
        elif f"{prefix}_size" in details:
            sizes, strides, offset = (
                details.pop(f"{prefix}_{part}") for part in ("size", "stride", "storage_offset")
            )
            shape = [size if type(size) is int else None for size in sizes]
            kind, args = (
                "aten.as_strided",
                [copy, sizes, strides, _offset_in_clone(offset, observe(bases[index]))],
            )
        else:
            details.pop(f"{prefix}_alias", None)
            return copy
        calls.append(
            GraphCall(op_class(kind), args, {}, [GraphValue(tensor_type(shape, info.dtype))], call.location)
        )
        return calls[-1].results[0]

    written: dict[str, Any] = {}
    for key in [key for key in details if key.startswith("_") and key.endswith("_length")]:
        prefix, length = key.removesuffix("_length"), details.pop(key)
        written[prefix[1:]] = None if length is None else [view(f"{prefix}_{n}") for n in range(length)]
    for key in [key for key in details if key.startswith("_") and key.endswith("_base_index")]:
        prefix = key.removesuffix("_base_index")
        written[prefix[1:]] = view(prefix)
    target = call.args[0]
    if isinstance(target, UnknownOp):
        target = UnknownOp(target.kind, frozenset(written))
    return [*calls, *_call(target, [], written | details, call.results[:count], call)]


def _offset_in_clone(offset: Any, base: ObservedTensor | None) -> Any:
    """A clone keeps the strides of a tensor without gaps, and starts at the start of its storage."""
    if (
        base is None
        or dense_dim_order(base.shape, base.strides) is None
        or (base.offset and type(offset) is not int)
    ):
        raise ScopeIRError(
            "an op writes a strided view of a tensor that has gaps; import the program from before "
            "run_decompositions, or make that tensor contiguous"
        )
    return offset - base.offset if base.offset else offset
