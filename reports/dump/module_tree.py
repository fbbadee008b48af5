"""The tree of modules and their tensors, in the same form for every kind of file."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...core.layers import Layer

_WEIGHT_OR_BIAS = re.compile(r"(weight|bias)_*")
_QUANTIZATION_PART = re.compile(r"(weight\w*_|\]\.|\.c\d+\.)(scale|zero_point)s?_*\Z")


class Allocation(NamedTuple):
    """A storage. Tensors share one exactly when its `key` is equal."""

    key: Hashable
    device: str
    size: int


class Tensor(NamedTuple):
    name: str
    kind: str
    dtype: str
    shape: tuple[int, ...]
    size: int
    memory: Allocation
    placement: Hashable = None
    """Where it lies in its storage, which tells a tied tensor from another view."""
    quantization: str | None = None


@dataclass(eq=False)
class Module(Layer):
    class_name: str | None = None
    code_file: str | None = None
    tensors: list[Tensor] = field(default_factory=list)
    attributes: list[tuple[str, str]] = field(default_factory=list)


def tensor_memory(root: Module) -> dict[str, int]:
    """Bytes by device, counting each storage once."""
    by_device: dict[str, int] = {}
    for memory in {t.memory.key: t.memory for module in root.walk() for t in module.tensors}.values():
        by_device[memory.device] = by_device.get(memory.device, 0) + memory.size
    return by_device


def module_rows(root: Module, is_torchscript: bool) -> list[dict[str, Any]]:
    """The report's `modules`, with the figures that need no graph."""
    modules = list(root.walk())
    indices = {module: index for index, module in enumerate(modules)}
    storages: dict[Hashable, int] = {}
    is_frozen = is_torchscript and not any(
        t.kind == "parameter" for module in modules for t in module.tensors
    )
    own_parameters, total_parameters = _distinct_sums(modules, lambda module: _parameters(module, is_frozen))
    own_bytes, total_bytes = _distinct_sums(
        modules, lambda m: {t.memory.key: t.memory.size for t in m.tensors}
    )
    sharers: dict[Hashable, list[str]] = {}
    for module in modules:
        for tensor in module.tensors:
            sharers.setdefault(tensor.memory.key, []).append(module.path_of(tensor.name))

    def tied_to(module: Module, tensor: Tensor) -> str | None:
        return next(
            (path for path in sharers[tensor.memory.key] if path != module.path_of(tensor.name)), None
        )

    return [
        {
            "path": module.path,
            "name": module.name,
            "class": module.class_name,
            "parent": indices[module.parent] if module.parent else None,
            "code": module.code_file,
            "attributes": [{"name": name, "value": value} for name, value in module.attributes],
            "tensors": [
                {
                    "name": tensor.name,
                    "kind": tensor.kind,
                    "dtype": tensor.dtype,
                    "shape": list(tensor.shape),
                    "device": tensor.memory.device,
                    "bytes": tensor.size,
                    "storage": storages.setdefault(tensor.memory.key, len(storages)),
                    "tied_to": tied_to(module, tensor),
                    "quantization": tensor.quantization,
                }
                for tensor in module.tensors
            ],
            "own": {"parameters": own_parameters[module], "tensor_bytes": own_bytes[module]},
            "total": {"parameters": total_parameters[module], "tensor_bytes": total_bytes[module]},
        }
        for module in modules
    ]


def _parameters(module: Module, is_frozen: bool) -> dict[Hashable, int]:
    """With the tensors that were parameters before the model was quantized or frozen."""
    is_quantized = any(_WEIGHT_OR_BIAS.fullmatch(t.name) and "int" in t.dtype for t in module.tensors)

    def counts(tensor: Tensor) -> bool:
        if _QUANTIZATION_PART.search(tensor.name):
            return False
        if tensor.kind == "packed" or (is_frozen and tensor.kind == "constant"):
            return bool(tensor.shape) and ("float" in tensor.dtype or tensor.dtype.startswith("q"))
        return tensor.kind == "parameter" or (is_quantized and bool(_WEIGHT_OR_BIAS.fullmatch(tensor.name)))

    return {
        (t.memory.key, t.placement, t.shape): math.prod(t.shape) * (2 if t.name.endswith("_int4") else 1)
        for t in filter(counts, module.tensors)
    }


def _distinct_sums(
    modules: list[Module], amounts_of: Callable[[Module], dict[Hashable, int]]
) -> tuple[dict[Module, int], dict[Module, int]]:
    """Sums over each module's own tensors, and over its subtree, in which a key counts once."""
    own, total = dict.fromkeys(modules, 0), dict.fromkeys(modules, 0)
    counted_in: dict[Hashable, set[Module]] = {}
    for module in modules:
        amounts = amounts_of(module)
        own[module] = sum(amounts.values())
        for key, amount in amounts.items():
            counted = counted_in.setdefault(key, set())
            holder = module
            while holder is not None and holder not in counted:
                counted.add(holder)
                total[holder] += amount
                holder = holder.parent
    return own, total
