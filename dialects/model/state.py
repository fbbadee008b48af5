"""Matches a program's declared state with the weights in its store."""

from ...core.diagnostics import op_diagnostic
from ...core.document import Document
from ...core.errors import Diagnostic, ScopeIRError
from ...core.weights import Weight
from ..types import tensor_info
from .declarations import params_of

_MAX_LISTED = 50


def required_weights(document: Document, allow_missing: bool = False) -> dict[str, Weight]:
    """The weight of every declared tensor. One error names each that is missing or does not fit."""
    store = document.weights
    place = f"'{store.source.name}'" if store.source else "the program's weights"
    weights: dict[str, Weight] = {}
    faults: list[Diagnostic] = []
    params = params_of(document.module)
    for name, param in params.items():
        info = tensor_info(param.type)
        if info is None:
            continue
        weight = store.get(param.tied_to or name) or store.get(name)
        is_cut_off = weight is None and name in getattr(store.source, "truncated", ())
        if weight is None and allow_missing and not is_cut_off:
            continue
        if weight is not None and (weight.shape, weight.dtype) == info:
            weights[name] = weight
        elif weight is not None:
            found, declared = (
                f"{dtype}{list(shape)}" for shape, dtype in ((weight.shape, weight.dtype), info)
            )
            faults.append(
                op_diagnostic(param, f"'{name}' is {found} in {place}, but is declared as {declared}")
            )
        elif is_cut_off:
            faults.append(op_diagnostic(param, f"'{name}' is cut off: {place} is truncated"))
        else:
            faults.append(op_diagnostic(param, f"'{name}' is missing from {place}"))
    if not faults:
        return weights
    if store.why_empty and not weights:
        names = ", ".join(list(params)[:_MAX_LISTED]) + (", ..." if len(params) > _MAX_LISTED else "")
        raise ScopeIRError(
            Diagnostic(
                f"this needs the program's weights, but {store.why_empty}", None, (f"needed: {names}",)
            )
        )
    more = f"{len(faults) - _MAX_LISTED} more tensors do not fit; " if len(faults) > _MAX_LISTED else ""
    advice = f"{more}use the weights that were saved with this text, or save the program again"
    raise ScopeIRError([*faults[:_MAX_LISTED], Diagnostic(advice)])
