"""How the model called its layers, as the tracer saw it. The text does not hold this; `ReplaceModule` reads it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from .xdsl_private import replacements_of


class LayerCall(NamedTuple):
    """Values go by their path among the arguments and the result, such as `kwargs.mask` or `result.0`."""

    layer_class: type
    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    """The args and kwargs, with a placeholder for each input."""
    inputs: dict[str, Any]
    """Values and size expressions."""
    unread: frozenset[str]
    outputs: dict[str, Any]
    """The values in the result, and those that the call put into its arguments."""
    is_reused: bool = False
    """It returned its first argument, which the caller also reads by its old name."""

    def mapped(self, values: Mapping[SSAValue, SSAValue]) -> LayerCall:
        """For a copy of the program, which has these values in place of the original's."""

        if self is IDLE_CALL or self is BYPASSED_CALL:
            return self

        def copied(item: Any) -> Any:
            if not isinstance(item, SSAValue):
                return item
            return values[found] if (found := latest(item, values.__contains__)) else item

        inputs, outputs = (
            {path: copied(item) for path, item in table.items()} for table in (self.inputs, self.outputs)
        )
        return self._replace(inputs=inputs, outputs=outputs)


IDLE_CALL = LayerCall(type(None), ((), {}), {}, frozenset(), {})
"""One that made no op. It has no label, and goes by its layer's path."""
BYPASSED_CALL = IDLE_CALL._replace()
"""Of a layer whose inner layers or methods also ran outside its calls. Their labels do not show that."""


def latest(value: SSAValue, is_present: Callable[[SSAValue], bool]) -> SSAValue | None:
    """What stands for a recorded value now that passes may have replaced it."""
    return next(filter(is_present, reversed(replacements_of(value))), None)


def layer_calls_of(module: ModuleOp) -> Mapping[str, LayerCall]:
    """By the label of the call. One that just reads a tensor and gives a tensor is left out."""
    return vars(module).get("layer_calls", {})


def set_layer_calls(module: ModuleOp, calls: Mapping[str, LayerCall]) -> None:
    vars(module)["layer_calls"] = calls
