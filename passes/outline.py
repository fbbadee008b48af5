from __future__ import annotations

from functools import cache

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ..core.errors import ScopeIRError
from ..core.layer_globs import LayerGlobs
from ..core.names import ssa_name
from ..core.provenance import enclosing_calls, make_location, origin_of, scope_of, scope_of_call
from ..dialects.effects import effects_of
from ..dialects.functions import CallBoundary, inline_calls, mark_call, marked_ranges, outline_marked
from ..dialects.model.declarations import scopes_of
from ..dialects.structure import computing_ops, entry_function, is_computing
from ..dialects.types import is_tensor


def outline(module: ModuleOp, *, scopes: tuple[str, ...] = ()) -> None:
    """Turns each layer that a glob in `scopes` matches into a `func.call`; equal layers share one function.

    A layer's weights are passed as arguments. Scopes inside a function are relative to the call's, so each op
    still reports its own layer. Globs may nest, as in `scopes=layers.*,layers.*.mlp`.
    """
    if not scopes:
        raise ScopeIRError("the pass 'outline' needs the layers to outline, as in outline{scopes=layers.*}")
    inline_calls(module, marks_calls=True)
    for glob in scopes:
        _mark_layers(module, glob)
    outline_marked(module)


def _is_view_or_size(op: Operation) -> bool:
    effects = effects_of(op)
    return effects.is_pure and (bool(effects.aliases) or not any(map(is_tensor, op.results)))


def _mark_layers(module: ModuleOp, glob: str) -> None:
    """Marks each call of a matching layer. A range that is marked already moves as one op does."""
    layers, classes = LayerGlobs(glob), scopes_of(module)
    layers.require_matches({scope_of(op) or "" for op in computing_ops(module)})
    ends = {begin: end for begin, end, _ in marked_ranges(module)}

    @cache
    def layer_call(call: str) -> str | None:
        layer = layers.layer_of(scope_of_call(call))
        return enclosing_calls(call)[layer.count(".")] if layer else None

    def visit(first: Operation | None, stop: Operation | None) -> None:
        runs: list[tuple[str, Operation, Operation]] = []
        op, is_open = first, False
        while op is not None and op is not stop:
            last = ends[op] if isinstance(op, CallBoundary) else op
            origin = origin_of(op) if last is not op or is_computing(op) else None
            if origin is None or (call := layer_call(origin.call)) is None:
                # A pass may take another layer's view again, or work out a size, in the middle of this one.
                is_open &= last is op and (origin is None or _is_view_or_size(op))
                if last is not op:
                    visit(op.next_op, last)
                for block in (block for region in op.regions for block in region.blocks):
                    visit(block.first_op, None)
            elif last is not op and origin.call == call:
                is_open = False  # This layer is a function already.
            elif is_open and runs[-1][0] == call:
                runs[-1] = call, runs[-1][1], last
            else:
                runs.append((call, op, last))
                is_open = True
            op = last.next_op
        for call, start, end in runs:
            scope = scope_of_call(call)
            mark_call(
                start, end, ssa_name(classes.get(scope, "layer").rpartition(".")[2]), make_location(call)
            )

    visit(entry_function(module).body.block.first_op, None)
