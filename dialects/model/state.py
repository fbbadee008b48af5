"""Matches a program's declared state with the weights in its store."""

from collections.abc import Mapping
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import OpResult

from ...core.diagnostics import op_diagnostic
from ...core.document import Document
from ...core.dtypes import DTYPES
from ...core.errors import Diagnostic, ScopeIRError
from ...core.strides import dense_strides, extent, is_contiguous, may_overlap
from ...core.weights import MemoryStorage, Storage, Weight, WeightStore
from ...core.xdsl_private import nested_ops
from ..aten import traits
from ..effects import aten_name, effects_of
from ..types import tensor_info
from .declarations import GetOp, params_of

_MAX_LISTED = 50
_ADVICE = "use the weights that were saved with this text, or save the program again"
_SWAP_ADVICE = (
    "a checkpoint must fit the program's state_dict(); swap it in before passes that make new weights"
)


def required_weights(
    document: Document, allow_missing: bool = False, advice: str = _ADVICE
) -> dict[str, Weight]:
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
        if weight is None and allow_missing:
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
    raise ScopeIRError([*faults[:_MAX_LISTED], Diagnostic(more + advice)])


def trimmed_weights(document: Document, allow_missing: bool = False) -> dict[str, Weight]:
    """The required weights, for a file: their storages hold no bytes outside the program's tensors.

    A tensor that shares its memory with no other becomes contiguous. Its declaration still has the layout.
    """
    weights = required_weights(document, allow_missing)
    groups: dict[Storage, set[Weight]] = {}
    for weight in weights.values():
        groups.setdefault(weight.storage, set()).add(weight)
    trimmed: dict[Weight, Weight] = {}
    read_whole = None
    for storage, views in groups.items():
        first, *others = views
        if any(view.fills_storage() for view in views) and (
            others or is_contiguous(first.shape, first.strides)
        ):
            continue
        if read_whole is None:
            read_whole = {
                weights[name].storage for name in _addressed_state(document.module) if name in weights
            }
        if storage in read_whole:
            continue
        if others:
            trimmed |= zip(views, _in_one_storage([(view, view.strides, view.offset) for view in views]))
        elif may_overlap(first.shape, first.strides):
            (trimmed[first],) = _in_one_storage([(first, first.strides, 0)])
        else:
            trimmed[first] = Weight(_DenseCopy(first), first.dtype, first.shape, dense_strides(first.shape))
    return {name: trimmed.get(weight, weight) for name, weight in weights.items()}


class _DenseCopy(Storage):
    """Made at each read, so that a save holds one copy at a time."""

    def __init__(self, weight: Weight) -> None:
        self._weight = weight
        self.size = weight.size

    def fetch(self) -> memoryview:
        return memoryview(self._weight.to_numpy().tobytes())


def _in_one_storage(tensors: list[tuple[Weight, tuple[int, ...], int]]) -> list[Weight]:
    """Copies with these strides and offsets, and zeros between them."""
    ends = [
        (offset + extent(old.shape, strides)) * DTYPES[old.dtype].bytes for old, strides, offset in tensors
    ]
    data = bytearray(max(ends))
    storage = MemoryStorage(data)
    copies = [Weight(storage, old.dtype, old.shape, strides, offset) for old, strides, offset in tensors]
    for copy, (old, strides, _) in zip(copies, tensors):
        # An expanded dimension, however long, is one element.
        shape = tuple(size if stride else min(size, 1) for size, stride in zip(old.shape, strides))
        replace(copy, shape=shape).to_numpy(data)[...] = replace(old, shape=shape).to_numpy()
    return copies


def _addressed_state(module: ModuleOp) -> set[str]:
    """The state that an op such as `as_strided` reaches. It may read the memory around the tensor."""
    pending = [
        value for op in nested_ops(module) if aten_name(op) in traits.READS_STORAGE for value in op.operands
    ]
    seen, names = set(pending), set()
    while pending:
        value = pending.pop()
        if isinstance(value.owner, GetOp):
            names.add(value.owner.symbol)
        elif isinstance(value, OpResult):
            sources = {value.op.operands[operand] for _, operand in effects_of(value.op).aliases} - seen
            seen |= sources
            pending += sources
    return names


def swap_weights(document: Document, checkpoint: WeightStore) -> None:
    """Take each parameter and buffer from the checkpoint. What no state_dict holds keeps its values."""
    params = {name: param for name, param in params_of(document.module).items() if tensor_info(param.type)}
    store = checkpoint.copy()
    store.objects = document.weights.objects
    for name, param in params.items():
        if (
            param.tied_to
            and name in store
            and _differ(store.setdefault(param.tied_to, store[name]), store[name])
        ):
            raise ScopeIRError(
                f"'{name}' is tied to '{param.tied_to}' in the program, but the checkpoint has other values for "
                "each; load it into the model, and capture that again"
            )
    absent = [name for name, param in params.items() if name not in store and param.tied_to is None]
    kept = [name for name in absent if params[name].kind in ("transient", "constant")]
    store.update({name: document.weights[name] for name in kept if name in document.weights})
    weights = required_weights(Document(document.module, store), advice=_SWAP_ADVICE)
    store.update(_sharing_as_declared(weights, document.module))
    document.weights = store


def _differ(first: Weight, second: Weight) -> bool:
    return first != second and first.to_numpy().tobytes() != second.to_numpy().tobytes()


def _sharing_as_declared(weights: Mapping[str, Weight], module: ModuleOp) -> dict[str, Weight]:
    """New weights for those tensors that must be views of one memory, or must not be, and are otherwise."""
    params = params_of(module)
    groups: dict[tuple[str, ...], list[str]] = {}
    for name in weights:
        if params[name].tied_to is None:
            label = params[name].placement.storage
            groups.setdefault((name,) if label is None else ("storage", label), []).append(name)
    laid_out: dict[str, Weight] = {}
    taken: set[Storage] = set()
    for names in groups.values():
        wanted = [
            (
                weights[name],
                params[name].placement.strides_for(weights[name].shape),
                params[name].placement.offset,
            )
            for name in names
        ]
        storages = {weights[name].storage for name in names}
        is_placed = len(storages) == 1 and all((old.strides, old.offset) == tuple(at) for old, *at in wanted)
        is_lone = len(names) == 1 and not may_overlap(wanted[0][0].shape, wanted[0][1])
        if not (is_placed or is_lone) or storages & taken:
            laid_out |= zip(names, _in_one_storage(wanted))
        taken |= storages
    return laid_out
