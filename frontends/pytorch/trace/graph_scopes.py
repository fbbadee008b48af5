"""The locations of a model that is itself a torch.fx graph, whose nodes remember the modules they came from."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import CodeType, FrameType

from torch import fx
from xdsl.dialects.builtin import LocationAttr

from ....runtime.trees import class_name_of
from ..module_stacks import StackReader
from .torch_private import nodes_by_line

_RUN_NODE = fx.Interpreter.run_node.__code__


class GraphLocator:
    """Fills in `scopes` as it goes. `otherwise` locates the ops of a node that remembers nothing."""

    def __init__(self, scopes: dict[str, str], otherwise: Callable[[], LocationAttr]) -> None:
        self._stacks = StackReader(scopes)
        self._otherwise = otherwise
        self._nodes: dict[tuple[CodeType, int], dict[int, fx.Node]] = {}

    def __call__(self) -> LocationAttr:
        node = self._running_node(sys._getframe(1))
        meta = {} if node is None else node.meta
        stack = [
            (key, path, cls if isinstance(cls, str) else class_name_of(cls))
            for key, (path, cls) in (meta.get("nn_module_stack") or {}).items()
        ]
        return self._stacks.location(stack, meta.get("stack_trace")) or self._otherwise()

    def _running_node(self, frame: FrameType | None) -> fx.Node | None:
        while frame is not None:
            code = frame.f_code
            if code is _RUN_NODE:
                return frame.f_locals[code.co_varnames[1]]
            if code.co_filename.startswith("<eval_with_key>"):
                module = frame.f_locals.get("self")
                if (code, id(module)) not in self._nodes:
                    self._nodes[code, id(module)] = nodes_by_line(module)
                return self._nodes[code, id(module)].get(frame.f_lineno)
            frame = frame.f_back
        return None
