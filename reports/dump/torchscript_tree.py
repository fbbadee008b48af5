"""The module tree of a TorchScript archive, from its inert object records."""

from __future__ import annotations

import math
from typing import Any

from ...frontends.pytorch.torchscript.archive import (
    StoredTensor,
    TorchScriptArchive,
    as_tensor,
    is_object,
    untagged,
)
from ...frontends.pytorch.torchscript.inert_pickle import INVALID_TEXT, Record
from ...frontends.pytorch.torchscript.provenance import class_name
from .module_tree import Allocation, Module, Tensor

_MAX_VALUE_TEXT = 2000
_PER_CHANNEL_PARTS = ("scales", "zero_points")
_COST_OF_A_ROW = 16


def torchscript_tree(script: TorchScriptArchive) -> Module:
    """The root module. It also holds the constants, under the names that the code gives them."""
    root = _TreeBuilder(script, "data.pkl").add_module("", script.data, None)
    constants = _TreeBuilder(script, "constants.pkl")
    values = untagged(script.constants)
    for index, value in enumerate(values if type(values) in (tuple, list) else [values]):
        constants.add_attribute(root, f"CONSTANTS.c{index}", value, "constant")
    return root


class _TreeBuilder:
    def __init__(self, script: TorchScriptArchive, member: str) -> None:
        self.script = script
        self.member = member

    def add_module(self, name: str, value: Any, parent: Module | None) -> Module:
        qualified, state = (value.name, untagged(value.state)) if is_object(value) else ("", value)
        code_file = f"code/{qualified.rpartition('.')[0].replace('.', '/')}.py"
        module = Module(name, parent, class_name=class_name(qualified) or None)
        module.code_file = code_file if code_file in self.script.archive else None
        self.script.spend(_COST_OF_A_ROW + len(module.path), self.member)
        if type(state) is dict and all(type(key) is str for key in state):
            kinds = self.script.tensor_kinds.get(qualified, {})
            for key, item in state.items():
                self.add_attribute(module, key, item, kinds.get(key, "attribute"))
        elif state is not None:
            # The class has its own __getstate__, as quantized layers and their packed weights do.
            self.add_attribute(module, "state", state, "packed")
        return module

    def add_attribute(self, module: Module, name: str, value: Any, kind: str) -> None:
        text = self._collect(module, name, value, kind)
        if not is_object(value) and as_tensor(value) is None:
            module.attributes.append((name, text))

    def _collect(self, module: Module, name: str, value: Any, kind: str) -> str:
        """Add the tensors and objects inside a value to the module, and return the value as text."""
        value = untagged(value)
        if is_object(value):
            return f"<{self.add_module(name, value, module).class_name}>"
        if tensor := as_tensor(value):
            self._add_tensor(module, name, tensor, kind)
            return f"{tensor.storage.dtype}{list(tensor.shape)}"
        if type(value) is Record and value.name == INVALID_TEXT:
            return "<bytes that are not UTF-8>"
        if type(value) is Record:
            opening, closing = f"{class_name(value.name)}(", ")"
            value = value.args if value.state is None else (*value.args, value.state)
        elif isinstance(value, list | tuple | dict):
            opening, closing = {list: "[]", tuple: "()", dict: "{}"}[type(value)]
        else:
            return _shortened(repr(value))
        texts = []
        for key, item in value.items() if type(value) is dict else enumerate(value):
            label = self._collect(module, f"{name}.key", key, kind) if type(value) is dict else str(key)
            self.script.spend(len(name) // 16, self.member)
            text = self._collect(module, f"{name}[{label}]", item, kind)
            texts.append(f"{label}: {text}" if type(value) is dict else text)
        return _shortened(f"{opening}{', '.join(texts)}{closing}")

    def _add_tensor(self, module: Module, name: str, tensor: StoredTensor, kind: str) -> None:
        self.script.spend(len(name), self.member)
        storage = tensor.storage
        memory = Allocation((self.member, storage.key), storage.device, storage.numel * storage.item_size)
        size = math.prod(tensor.shape) * storage.item_size
        placement = (tensor.offset, tensor.strides)
        module.tensors.append(
            Tensor(name, kind, storage.dtype, tensor.shape, size, memory, placement, _quantization(tensor))
        )
        for part, setting in zip(_PER_CHANNEL_PARTS, (tensor.quantizer or ())[1:]):
            if per_channel := as_tensor(setting):
                self._add_tensor(module, f"{name}.{part}", per_channel, kind)


def _quantization(tensor: StoredTensor) -> str | None:
    match tensor.quantizer:
        case (scheme, float(scale), int(zero_point)):
            return f"{scheme}(scale={scale:.6g}, zero_point={zero_point})"
        case (scheme, _, _, int(axis)):
            return f"{scheme}(axis={axis})"
        case (scheme, *_):
            return scheme
    return None


def _shortened(text: str) -> str:
    return text if len(text) <= _MAX_VALUE_TEXT else f"{text[:_MAX_VALUE_TEXT]}..."
