"""The model's own names for a graph's layers and inputs. Dynamo's start at the function that it compiles."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any

from torch import fx, nn

from ....runtime.trees import class_name_of
from ..live.model_state import model_state, module_paths
from .torch_private import compiled_frame_self, source_of

_WRAPPER = re.compile(r"(?:\A|\.)_orig_mod(?=\.|\Z)")
_WORD = re.compile(r"\['([^']*)'\]|[\[.](\w+)")
_TABLES = ("self", "_modules", "_parameters", "_buffers", "__dict__")


def name_layers(graph: fx.GraphModule, inputs: Sequence[Any]) -> list[str]:
    """Gives each node's module stack true paths, and returns a name for each input. Call it while Dynamo compiles."""
    owner = compiled_frame_self()
    root = _outermost_module(sys._getframe(), owner if isinstance(owner, nn.Module) else nn.Module())
    modules = [(_WRAPPER.sub("", path).lstrip("."), module) for path, module in module_paths(root)]
    paths = {str(id(module)): path for path, module in reversed(modules)}
    base = {"": ("", class_name_of(type([module for path, module in modules if not path][-1])))}
    if str(id(owner)) in paths:
        base["self"] = paths[str(id(owner))], class_name_of(type(owner))
    for part in graph.modules():
        for node in part.graph.nodes if isinstance(part, fx.GraphModule) else ():
            node.meta["nn_module_stack"] = base | {
                key: (paths.get(key.partition("@")[0], _dotted(path)), module_class)
                for key, (path, module_class) in node.meta.get("nn_module_stack", {}).items()
                if isinstance(module_class, type)
                and issubclass(module_class, nn.Module)  # Or it is a function.
            }
    tensors = {id(entry.value): entry.name for entry in reversed(model_state(modules))}
    return [
        tensors.get(id(value)) or _dotted(source_of(node)) or node.name
        for node, value in zip(graph.graph.find_nodes(op="placeholder"), inputs)
    ]


def _outermost_module(frame: FrameType | None, found: nn.Module) -> nn.Module:
    while frame is not None:
        if frame.f_code.co_varnames[:1] == ("self",) and isinstance(
            owner := frame.f_locals.get("self"), nn.Module
        ):
            found = owner
        frame = frame.f_back
    return found


def _dotted(source: str) -> str:
    words = ("".join(groups) for groups in _WORD.findall(source))
    return ".".join(word for word in words if word not in _TABLES)
