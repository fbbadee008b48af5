"""Reads, adds and retires the weights of a program, for the passes that compute new ones."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from xdsl.dialects.builtin import LocationAttr, ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from ..analysis.layout import keeps_storage_layout, reads_storage
from ..analysis.manager import Analyses
from ..analysis.memory import PINNED, WRITTEN
from ..core.names import claim_name
from ..core.provenance import enclosing_calls
from ..core.strides import dense_strides, same_strides
from ..core.weights import WeightStore
from ..core.xdsl_private import block_ops, erase_op, insert_op, nested_ops, users_of
from ..dialects.aten.ops import AtenOp
from ..dialects.effects import effects_of
from ..dialects.model.declarations import GetOp, ParamOp, params_of, scopes_of
from ..dialects.model.placement import CONTIGUOUS, Placement, place
from ..dialects.model.signature import read_signature
from ..dialects.structure import functions_of
from ..dialects.types import is_tensor, tensor_info

if TYPE_CHECKING:
    import torch


@cache
def torch_values() -> Any:
    """The module `runtime.values`. It needs torch, and an import statement costs too much to run for each op."""
    from ..runtime import values

    return values


def _written_back(module: ModuleOp) -> set[str]:
    writes = (target for function in functions_of(module) for target in read_signature(function).writes)
    return {target for target in writes if isinstance(target, str)}


def retire_unread(module: ModuleOp, weights: WeightStore, names: Iterable[str]) -> None:
    """Remove those of these tensors that the program no longer reads or writes, with the names tied to them."""
    if not (names := set(names)):
        return
    params = params_of(module)
    first = {name: param.tied_to or name for name, param in params.items()}
    used = _written_back(module) | {op.symbol for op in nested_ops(module) if type(op) is GetOp}
    unread = set(map(first.__getitem__, names)).difference(map(first.__getitem__, used))
    for name, param in params.items():
        if first[name] in unread and tensor_info(param.type) is not None:
            erase_op(param)
            weights.pop(name, None)


class State:
    def __init__(
        self, module: ModuleOp, weights: WeightStore, analyses_for: Callable[[FuncOp], Analyses]
    ) -> None:
        self.module = module
        self.weights = weights
        self.params = params_of(module)
        self.analyses = {function: analyses_for(function) for function in functions_of(module)}
        self._changing = {
            self.original(name) for name in (*_written_back(module), *self._written_or_pinned())
        }
        # The caller's input may share the label, and is no constant.
        inputs = [item for function in self.analyses for item in read_signature(function).inputs]
        self._changing_storages = {item.placement.storage for item in (*self._changing, *inputs)} - {None}

    def _written_or_pinned(self) -> Iterator[str]:
        for top in block_ops(self.module.body.block):
            analyses = self.analyses.get(top)  # pyright: ignore[reportArgumentType]
            reads = [op for op in nested_ops(top) if type(op) is GetOp] if top.regions else []
            users = set(users_of(read.results[0] for read in reads))
            # Most programs only compute with their weights, which spares the analysis of their memory.
            if not analyses or not (all(map(_only_reads_elements, users)) or analyses.is_plain):
                for read in reads:
                    if not analyses or analyses.memory.flags(read.results[0]) & (WRITTEN | PINNED):
                        yield read.symbol

    @cached_property
    def _taken(self) -> dict[str, int]:
        """The names of weights, of layers and of functions, for `claim_name`."""
        owners = {name.rpartition(".")[0] for name in self.params}
        layers = (path for owner in owners for path in enclosing_calls(owner))
        functions = (op.sym_name.data for op in self.analyses)
        return dict.fromkeys([*self.params, *self.weights, *layers, *scopes_of(self.module), *functions], 0)

    @cached_property
    def reads(self) -> dict[ParamOp, list[GetOp]]:
        """Of each weight, under any of its names."""
        reads = defaultdict(list)
        for op in nested_ops(self.module):
            if isinstance(op, GetOp):
                reads[self.original(op.symbol)].append(op)
        return reads

    def original(self, name: str) -> ParamOp:
        param = self.params[name]
        return self.params[param.tied_to] if param.tied_to else param

    def fixed_param(self, read: GetOp) -> ParamOp | None:
        """What it reads, if that is a tensor that no call changes, and of which only the elements are read."""
        param = self.original(read.symbol)
        if param in self._changing or not is_tensor(read.results[0]):
            return None
        return None if param.placement.storage in self._changing_storages else param

    def has_weight(self, param: ParamOp) -> bool:
        weight = self.weights.get(param.symbol)
        return weight is not None and (weight.shape, weight.dtype) == tensor_info(param.type)

    def tensor(self, param: ParamOp) -> torch.Tensor:
        """On the CPU, laid out as declared. Writing to it changes no weight."""
        weight, placement = self.weights[param.symbol], param.placement
        tensor, strides = torch_values().tensor_of(weight).cpu(), placement.strides_for(weight.shape)
        if placement.strides is not None or strides == weight.strides:
            return tensor
        return (
            tensor if same_strides(weight.shape, strides, weight.strides) else _with_strides(tensor, strides)
        )

    def add(
        self, wanted_name: str, tensor: torch.Tensor, kind: str, location: LocationAttr, device: str = "cpu"
    ) -> ParamOp:
        """Declare and store a new tensor, under a name that nothing has."""
        values, name, tensor = torch_values(), claim_name(wanted_name, self._taken), tensor.detach()
        if tensor.untyped_storage().nbytes() != tensor.nbytes:  # Drop the rest of what it views.
            tensor = tensor.clone()
        placement = CONTIGUOUS if device == "cpu" else Placement(device=device)
        if tensor.stride() != dense_strides(tensor.shape) or tensor.storage_offset():
            (placement,) = place([values.observe(name, tensor)._replace(device=device)])
        param = self.params[name] = ParamOp.declare(name, values.type_of(tensor), kind, placement)
        param.location = location
        insert_op(param, self.module.body.block, next(iter(self.analyses), None))
        self.weights[name] = values.WeightMaker().weight(tensor)
        return param

    def replace(self, param: ParamOp, tensor: torch.Tensor) -> None:
        """Give a weight, and those tied to it, other data of the same shape. It no longer shares memory."""
        values, order = torch_values(), param.placement.dim_order
        laid_out = _with_strides(tensor.detach(), dense_strides(tensor.shape, order))
        param.placement = Placement(order, device=param.placement.device)
        weight = values.WeightMaker().weight(laid_out)
        for name in self._tied_names[param.symbol] or [param.symbol]:
            self.params[name].properties["type"] = values.type_of(laid_out)
            self.weights[name] = weight

    @cached_property
    def _tied_names(self) -> dict[str, list[str]]:
        return tied_names(self.params)


def _only_reads_elements(op: Operation) -> bool:
    effects = effects_of(op)
    is_opaque = not isinstance(op, AtenOp) or reads_storage(op) or keeps_storage_layout(op)
    return not is_opaque and effects.is_pure and not effects.aliases


def tied_names(params: dict[str, ParamOp]) -> dict[str, list[str]]:
    """Each weight's names, by its first."""
    names = defaultdict(list)
    for name, param in params.items():
        names[param.tied_to or name].append(name)
    return names


def _with_strides(tensor: torch.Tensor, strides: tuple[int, ...]) -> torch.Tensor:
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)
