"""Reads, adds and retires the weights of a program, for the passes that compute new ones."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from xdsl.dialects.builtin import LocationAttr, ModuleOp
from xdsl.ir import Operation

from ..analysis.devices import functions_of
from ..analysis.manager import Analyses
from ..analysis.memory import PINNED, WRITTEN, MemoryUse
from ..core.strides import dense_strides, same_strides
from ..core.weights import WeightStore
from ..core.xdsl_private import block_ops, erase_op, insert_op, nested_ops
from ..dialects.model.declarations import GetOp, ParamOp, params_of, scopes_of
from ..dialects.model.placement import Placement, place
from ..dialects.model.signature import read_signature
from ..dialects.types import tensor_info

if TYPE_CHECKING:
    import torch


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
    def __init__(self, module: ModuleOp, weights: WeightStore, known: Analyses | None = None) -> None:
        self.module = module
        self.weights = weights
        self.params = params_of(module)
        self.memory = {
            function: (known if known and known.function is function else Analyses(function)).memory
            for function in functions_of(module)
        }
        changing = {self.original(name) for name in _written_back(module)}
        for top in block_ops(module.body.block):
            memory = self.memory.get(top)  # pyright: ignore[reportArgumentType]
            for op in nested_ops(top):
                if isinstance(op, GetOp) and (memory is None or memory.flags(op.results[0]) & WRITTEN):
                    changing.add(self.original(op.symbol))
        self._changing = changing
        # The caller's input may share the label, and is no constant.
        inputs = [item for function in self.memory for item in read_signature(function).inputs]
        self._changing_storages = {item.placement.storage for item in (*changing, *inputs)} - {None}
        self._taken = {*scopes_of(module), *(op.sym_name.data for op in self.memory)}
        for name in self.params:
            parts = name.split(".")
            self._taken.update(".".join(parts[:count]) for count in range(1, len(parts) + 1))
        self._next_suffix: dict[str, int] = {}
        self._first_function: Operation | None = next(iter(self.memory), None)

    def original(self, name: str) -> ParamOp:
        return self.params[self.params[name].tied_to or name]

    def is_fixed(self, read: GetOp, memory: MemoryUse) -> bool:
        """It is a tensor that no call changes, and of which only the elements are read."""
        param = self.original(read.symbol)
        is_changing = param in self._changing or (
            "storage" in param.properties and param.placement.storage in self._changing_storages
        )
        return not (is_changing or tensor_info(param.type) is None or memory.flags(read.results[0]) & PINNED)

    def has_weight(self, param: ParamOp) -> bool:
        weight = self.weights.get(param.symbol)
        return weight is not None and (weight.shape, weight.dtype) == tensor_info(param.type)

    def tensor(self, param: ParamOp) -> torch.Tensor:
        """On the CPU, laid out as declared. Writing to it changes no weight."""
        from ..runtime.values import tensor_of

        tensor = tensor_of(self.weights[param.symbol]).cpu()
        placement = param.placement
        strides = placement.strides_for(tuple(tensor.shape))
        if placement.strides is None and not same_strides(tensor.shape, strides, tensor.stride()):
            return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)
        return tensor

    def add(
        self, wanted_name: str, tensor: torch.Tensor, kind: str, location: LocationAttr, device: str = "cpu"
    ) -> ParamOp:
        """Declare and store a new tensor, under a name that nothing has."""
        from ..runtime.values import WeightMaker, observe, type_of

        name = wanted_name
        while name in self._taken or name in self.weights:
            self._next_suffix[wanted_name] = self._next_suffix.get(wanted_name, 0) + 1
            name = f"{wanted_name}_{self._next_suffix[wanted_name]}"
        self._taken.add(name)
        (placement,) = place([observe(name, tensor)._replace(device=device)])
        param = self.params[name] = ParamOp.declare(name, type_of(tensor), kind, placement)
        param.location = location
        insert_op(param, self.module.body.block, self._first_function)
        weight = WeightMaker().weight(tensor)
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
