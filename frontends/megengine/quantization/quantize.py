"""Converts a float model's layers to their observing forms, and those to int8."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

from .. import module as floats
from ..module import qat, quantized
from ..module.module import Module, adopt
from ..tracing.applying import refusal
from ..tracing.unsupported import refuse_missing
from .qconfig import QConfig, ema_fakequant_qconfig

_LAYERS = (
    *("QuantStub", "DequantStub", "Elemwise", "Concat", "Linear", "LinearRelu"),
    *("Conv2d", "ConvRelu2d", "ConvBn2d", "ConvBnRelu2d", "ConvTranspose2d"),
)
_OBSERVING = {getattr(floats, name): getattr(qat, name) for name in _LAYERS}
_QUANTIZED = {getattr(qat, name): getattr(quantized, name) for name in _LAYERS}


def _replace_layers(root: Module, convert: Callable[[Module], Module | None]) -> None:
    """`convert` gives None for a module whose children are to be looked at. Shared layers stay shared."""
    done: dict[Module, Module] = {root: root}

    def replaced(value: Any) -> Any:
        if isinstance(value, Module):
            if value not in done:
                done[value] = value
                if (new := convert(value)) is None:
                    visit(value)
                else:
                    done[value] = new
                    if value._key:
                        adopt(new, value._prefix, value._key)
            return done[value]
        if isinstance(value, list | dict):
            for key in list(value) if isinstance(value, dict) else range(len(value)):
                value[key] = replaced(value[key])
        return tuple(map(replaced, value)) if type(value) is tuple else value

    def visit(module: Module) -> None:
        replaced(vars(module))

    visit(root)


def _counterpart(layer: Module, classes: Mapping[type, Any]) -> Any:
    if type(layer) not in classes and isinstance(layer, tuple(classes)):
        name = type(layer).__name__
        raise refusal(
            f"{name} has no quantized form", "give one in `mapping`, or call its `disable_quantize()`"
        )
    return classes.get(type(layer))


def quantize_qat(
    module: Module,
    inplace: bool = True,
    qconfig: QConfig = ema_fakequant_qconfig,
    mapping: Mapping[type, type] | None = None,
) -> Module:
    """Make the submodules observe their weights and results. Running the model then calibrates it."""
    module, classes = module if inplace else deepcopy(module), {**_OBSERVING, **(mapping or {})}

    def convert(layer: Module) -> Module | None:
        if isinstance(layer, qat.QATModule | quantized.QuantizedModule):
            return layer
        if layer.quantize_disabled:
            return None
        new_class = _counterpart(layer, classes)
        return None if new_class is None else new_class.from_float_module(layer)

    _replace_layers(module, convert)
    propagate_qconfig(module, qconfig)
    return module


def quantize(module: Module, inplace: bool = True, mapping: Mapping[type, type] | None = None) -> Module:
    """Turn the observing submodules into int8. Without calibration, every scale is the least allowed."""
    module, classes = module if inplace else deepcopy(module), {**_QUANTIZED, **(mapping or {})}

    def convert(layer: Module) -> Module | None:
        new_class = _counterpart(layer, classes)
        return None if new_class is None else new_class.from_qat_module(layer)

    _replace_layers(module, convert)
    return module


def _observing_layers(module: Module) -> list[qat.QATModule]:
    return [layer for layer in module.modules() if isinstance(layer, qat.QATModule)]


def propagate_qconfig(module: Module, qconfig: QConfig) -> None:
    for layer in _observing_layers(module):
        layer.set_qconfig(qconfig)


def enable_observer(module: Module) -> None:
    for layer in _observing_layers(module):
        layer.set_observer(True)


def disable_observer(module: Module) -> None:
    for layer in _observing_layers(module):
        layer.set_observer(False)


def enable_fake_quant(module: Module) -> None:
    for layer in _observing_layers(module):
        layer.set_fake_quant(True)


def disable_fake_quant(module: Module) -> None:
    for layer in _observing_layers(module):
        layer.set_fake_quant(False)


__getattr__ = refuse_missing(globals())
