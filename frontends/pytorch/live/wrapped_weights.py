"""Weights that are tensor subclasses around plain tensors, as torchao's quantized ones are.

A capture sees the plain tensors as the state, and records the ops that the subclass runs on them.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from torch import nn

from ....core.performance import Memo

is_wrapper = Memo[type, bool](
    lambda cls: hasattr(cls, "__tensor_flatten__") and hasattr(cls, "__tensor_unflatten__"), 100
).__getitem__


def with_plain_weights(model: nn.Module) -> nn.Module:
    """A shallow copy, with `weight_qdata` and so on in place of each such weight."""
    copies = {id(module): _shallow_copy(module) for module in model.modules()}
    for module in copies.values():
        children = vars(module)["_modules"]
        children.update({name: copies[id(child)] for name, child in children.items() if child is not None})
        members: dict[str, Any] = {}
        for name, tensor in _wrapped(module).items():
            delattr(module, name)
            members[name] = property(_take_apart(module, name, tensor))
        if members:
            old = type(module)
            names = {"__module__": old.__module__, "__qualname__": old.__qualname__}
            module.__class__ = type(old.__name__, (old,), members | names)
    return copies[id(model)]


def _wrapped(module: nn.Module) -> dict[str, Any]:
    tables = vars(module)["_parameters"], vars(module)["_buffers"]
    return {name: tensor for table in tables for name, tensor in table.items() if is_wrapper(type(tensor))}


def _shallow_copy(module: nn.Module) -> nn.Module:
    twin = object.__new__(type(module))
    tables = ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set")
    vars(twin).update(
        {name: copy.copy(item) if name in tables else item for name, item in vars(module).items()}
    )
    return twin


def _take_apart(module: nn.Module, name: str, tensor: Any) -> Callable[[nn.Module], Any]:
    """Registers the plain tensors, and returns what puts them together again."""
    if not is_wrapper(type(tensor)):
        module.register_buffer(name, tensor)
        return lambda owner: getattr(owner, name)
    names, context = tensor.__tensor_flatten__()
    parts = {part: _take_apart(module, f"{name}_{part}", getattr(tensor, part)) for part in names}
    cls, shape, strides = type(tensor), tensor.size(), tensor.stride()
    return lambda owner: cls.__tensor_unflatten__(
        {key: get(owner) for key, get in parts.items()}, context, shape, strides
    )
