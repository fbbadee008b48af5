"""The private names of torch that every route needs, in one place."""

from __future__ import annotations

from types import CodeType, FrameType
from typing import Any

import torch
from torch import fx

SEEDING_FUNCTION = "_manual_seed_impl"
"""In `torch.random`: what `manual_seed` calls, under whichever name it was imported."""
CAUSAL_MASK_TEST = "_detect_is_causal_mask"
"""In `torch.nn.modules.transformer`: compares a mask's values with a triangle, unless told the answer."""
ALL_TRUE = "_is_all_true"
"""In `torch`."""
assert_true = torch._assert_async


def is_torch_compiler(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") == "torch._dynamo.convert_frame"


def is_generated(frame: FrameType) -> bool:
    """Whether it runs the code of a GraphModule."""
    return frame.f_code.co_filename.startswith("<eval_with_key>")


class GeneratedLines:
    """Finds the node that a frame of a GraphModule's code is running."""

    def __init__(self) -> None:
        self._nodes: dict[tuple[CodeType, fx.GraphModule], list[fx.Node]] = {}

    def node_at(self, frame: FrameType) -> fx.Node | None:
        module: Any = frame.f_locals.get("self")
        lines = getattr(module, "_lineno_map", None)
        if not lines or (index := lines.get(frame.f_lineno - module._prologue_start)) is None:
            return None
        if (key := (frame.f_code, module)) not in self._nodes:
            self._nodes[key] = list(module.graph.nodes)
        return self._nodes[key][index]
