"""Refuses what an export has lost about an object: writes to its tensors, and its numbers. Imports no torch.

After `queue.push(x); x.add_(1)` the queue holds the new values. `run_decompositions` turns the write into a
new tensor, and the queue keeps the old one.
"""

from __future__ import annotations

from collections.abc import Collection

from ....core.errors import Diagnostic, ScopeIRError
from ....dialects.bind import ObjectType
from ....dialects.types import tensor_info
from ..errors import located_error
from .graph import Graph, GraphValue


def unknown_number_error() -> ScopeIRError:
    return ScopeIRError(
        "export baked in a number that an object returned here, and did not record where it came from; "
        "pass the model itself to scopeir.from_torch, which follows such numbers"
    )


def refuse_hidden_writes(graph: Graph, plain_classes: Collection[str]) -> None:
    """For a functionalized graph. Objects of the `plain_classes` are known to hold no tensors."""
    for call in graph.all_calls():
        items = [*call.args, *call.kwargs.values(), call.results]
        values = [value for item in items for value in (item if type(item) is list else [item])]
        types = [value.type for value in values if isinstance(value, GraphValue)]
        holders = {kind.class_name.data for kind in types if isinstance(kind, ObjectType)}.difference(
            plain_classes
        )
        if holders and any(map(tensor_info, types)):
            message = (
                f"a {min(holders)} may hold this tensor, and run_decompositions hides in-place writes from it"
            )
            way_out = "import the model, or its export from before run_decompositions"
            raise located_error(call.location, ScopeIRError(Diagnostic(message, notes=(way_out,))))
