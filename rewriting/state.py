"""Reads, adds and retires the weights of a program, for the passes that compute new ones."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from xdsl.dialects.builtin import LocationAttr, ModuleOp
from xdsl.dialects.func import FuncOp

from ..analysis.manager import Analyses
from ..analysis.memory import PINNED, WRITTEN
from ..core.provenance import enclosing_calls
from ..core.strides import dense_strides, same_strides
from ..core.weights import WeightStore
from ..core.xdsl_private import block_ops, erase_op, insert_op, nested_ops
from ..dialects.model.declarations import GetOp, ParamOp, params_of, scopes_of
from ..dialects.model.placement import Placement, place
from ..dialects.model.signature import read_signature
from ..dialects.structure import functions_of
from ..dialects.types import tensor_info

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
    used = _written_back(module) | {op.symbol for op in nested_ops(module) if isinstance(op, GetOp)}
    unread = {params[name].tied_to or name for name in names} - {
        params[name].tied_to or name for name in used
    }
    for name, param in params.items():
        if (param.tied_to or name) in unread and tensor_info(param.type) is not None:
            erase_op(param)
            if name in weights:
                del weights[name]


class State:
    def __init__(
        self, module: ModuleOp, weights: WeightStore, analyses_for: Callable[[FuncOp], Analyses]
    ) -> None:
        self.module = module
        self.weights = weights
        self.params = params_of(module)
        self.analyses = {function: analyses_for(function) for function in functions_of(module)}
        self._changing = {self.original(name) for name in (*_written_back(module), *self._written())}
        # The caller's input may share the label, and is no constant.
        inputs = [item for function in self.analyses for item in read_signature(function).inputs]
        self._changing_storages = {item.placement.storage for item in (*self._changing, *inputs)} - {None}
        self._next_suffix: dict[str, int] = {}

    def _written(self) -> Iterator[str]:
        for top in block_ops(self.module.body.block):
            analyses = self.analyses.get(top)  # pyright: ignore[reportArgumentType]
            if top.regions and not (analyses and analyses.is_plain):
                for op in nested_ops(top):
                    if isinstance(op, GetOp) and (
                        not analyses or analyses.memory.flags(op.results[0]) & WRITTEN
                    ):
                        yield op.symbol

    @cached_property
    def _taken(self) -> set[str]:
        """The names of weights, of layers and of functions."""
        owners = {name.rpartition(".")[0] for name in self.params}
        layers = (path for owner in owners for path in enclosing_calls(owner))
        return {*self.params, *layers, *scopes_of(self.module), *(op.sym_name.data for op in self.analyses)}

    def original(self, name: str) -> ParamOp:
        param = self.params[name]
        return self.params[param.tied_to] if param.tied_to else param

    def is_fixed(self, read: GetOp, analyses: Analyses) -> bool:
        """It is a tensor that no call changes, and of which only the elements are read."""
        param = self.original(read.symbol)
        if param in self._changing or tensor_info(param.type) is None:
            return False
        if "storage" in param.properties and param.placement.storage in self._changing_storages:
            return False
        return analyses.is_plain or not analyses.memory.flags(read.results[0]) & PINNED

    def has_weight(self, param: ParamOp) -> bool:
        weight = self.weights.get(param.symbol)
        return weight is not None and (weight.shape, weight.dtype) == tensor_info(param.type)

    def tensor(self, param: ParamOp) -> torch.Tensor:
        """On the CPU, laid out as declared. Writing to it changes no weight."""
        weight, placement = self.weights[param.symbol], param.placement
        tensor, strides = torch_values().tensor_of(weight).cpu(), placement.strides_for(weight.shape)
        if placement.strides is None and not same_strides(weight.shape, strides, tensor.stride()):
            return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)
        return tensor

    def add(
        self, wanted_name: str, tensor: torch.Tensor, kind: str, location: LocationAttr, device: str = "cpu"
    ) -> ParamOp:
        """Declare and store a new tensor, under a name that nothing has."""
        values, name = torch_values(), wanted_name
        while name in self._taken or name in self.weights:
            self._next_suffix[wanted_name] = self._next_suffix.get(wanted_name, 0) + 1
            name = f"{wanted_name}_{self._next_suffix[wanted_name]}"
        self._taken.add(name)
        (placement,) = place([values.observe(name, tensor)._replace(device=device)])
        param = self.params[name] = ParamOp.declare(name, values.type_of(tensor), kind, placement)
        param.location = location
        insert_op(param, self.module.body.block, next(iter(self.analyses), None))
        weight = values.WeightMaker().weight(tensor)
        assert weight is not None
        self.weights[name] = weight
        return param

    def replace(self, param: ParamOp, tensor: torch.Tensor) -> None:
        """Give a weight, and those tied to it, other data of the same shape. It no longer shares memory."""
        from ..runtime.values import WeightMaker, type_of

        order = param.placement.dim_order
        laid_out = tensor.new_empty_strided(tensor.shape, dense_strides(tensor.shape, order)).copy_(
            tensor.detach()
        )
        param.placement = Placement(order, device=param.placement.device)
        weight = WeightMaker().weight(laid_out)
        assert weight is not None
        for name in self._names[param.symbol] or [param.symbol]:
            self.params[name].properties["type"] = type_of(laid_out)
            self.weights[name] = weight

    @cached_property
    def _names(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name, param in self.params.items():
            names[param.tied_to or name].append(name)
        return names
