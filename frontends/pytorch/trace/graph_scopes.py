"""The locations of a model that is itself a torch.fx graph, whose nodes remember the modules they came from."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType

from torch import fx
from xdsl.dialects.builtin import LocationAttr

from ..live.torch_private import GeneratedLines, is_generated
from ..records.module_stacks import StackReader

_RUN_NODE = fx.Interpreter.run_node.__code__


class GraphLocator:
    """Fills in `scopes` as it goes. `otherwise` locates the ops of a node that remembers nothing."""

    def __init__(self, scopes: dict[str, str], otherwise: Callable[[], LocationAttr]) -> None:
        self._stacks = StackReader(scopes)
        self._otherwise = otherwise
        self._lines = GeneratedLines()

    def __call__(self) -> LocationAttr:
        node = self._running_node(sys._getframe(1))
        return (node and self._stacks.location_of_node(node.meta)) or self._otherwise()

    def _running_node(self, frame: FrameType | None) -> fx.Node | None:
        while frame is not None:
            code = frame.f_code
            if code is _RUN_NODE:
                return frame.f_locals[code.co_varnames[1]]
            if is_generated(frame):
                return self._lines.node_at(frame)
            frame = frame.f_back
        return None
