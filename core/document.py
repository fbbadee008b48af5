"""A module with its weights: what every folder below `api/` works on."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from .layer_calls import layer_calls_of, set_layer_calls
from .performance import collector_paused
from .weights import WeightStore
from .xdsl_private import clone_op


@dataclass(eq=False)
class Document:
    module: ModuleOp
    weights: WeightStore = field(default_factory=WeightStore)
    types_checked: Literal["none", "by rules", "by torch"] = "by torch"
    """How far the result types have been checked. Those of text, which anyone may edit, start at "none"."""
    keeps_gradients: bool = False
    """Autograd through its ops is known to give the model's gradients."""

    def clone(self) -> Document:
        with collector_paused():
            values: dict[SSAValue, SSAValue] = {}
            module = clone_op(self.module, values)
            calls = layer_calls_of(self.module)
            set_layer_calls(module, {label: call.mapped(values) for label, call in calls.items()})
            return Document(module, self.weights.copy(), self.types_checked, self.keeps_gradients)
