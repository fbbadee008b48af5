"""The key-value caches of transformers, as plain tensors. transformers is never imported here.

A program takes and returns every layer's whole past, as in ONNX, so that one size tells the length. For a layer
with a sliding window, the part that it has dropped comes in as zeros, is never read, and is dropped on the way out.
"""

from __future__ import annotations

import functools
import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..core.errors import ScopeIRError
from ..dialects.model.trees import Tree

_MODULE = "transformers.cache_utils"
CACHE_NAMES = ("cache", "past_key_values")
"""transformers has renamed the parameter and the output, and takes either."""
_SIDES = {"decoder": "self_attention_cache", "encoder": "cross_attention_cache"}
_PARAMETER = "_scopeir_parameter"


def _class_name(value: Any) -> str:
    return type(value).__name__ if type(value).__module__ in (_MODULE, __name__) else ""


def is_key_value_cache(value: Any) -> bool:
    if _class_name(value) == "EncoderDecoderCache":
        return all(is_key_value_cache(getattr(value, side)) for side in _SIDES.values())
    layer_classes = ("DynamicLayer", "DynamicSlidingWindowLayer", "WholePastLayer")
    return _class_name(value) == "DynamicCache" and all(
        _class_name(layer) in layer_classes for layer in value.layers
    )


def open_cache(cache: Any) -> tuple[Tree, list[Any]]:
    """The cache's node, and a dict for each layer. An empty layer has None for its key and value."""
    if _class_name(cache) == "DynamicCache":
        layers, children = cache.layers, list(map(_open_layer, cache.layers))
    else:
        layers = cache.self_attention_cache.layers
        sides = [getattr(cache, side).layers for side in _SIDES.values()]
        children = [
            {
                name: _open_layer(side[index] if index < len(side) else None)
                for name, side in zip(_SIDES, sides)
            }
            for index in range(max(map(len, sides)))
        ]
    windows = [getattr(layer, "sliding_window", None) for layer in layers]
    details = {"windows": any(windows) and windows, "updates": getattr(cache, _PARAMETER, None)}
    context = (
        json.dumps({key: value for key, value in details.items() if value}) if any(details.values()) else None
    )
    return Tree("cache", class_name=f"{_MODULE}.{_class_name(cache)}", context=context), children


def _open_layer(layer: Any) -> dict[str, Any]:
    if layer is None or layer.keys is None or layer.keys.dim() == 1:
        return {"key": None, "value": None}
    tensors = {"key": layer.keys, "value": layer.values}
    dropped = getattr(layer, "cumulative_length", layer.keys.shape[-2]) - layer.keys.shape[-2]
    if type(dropped) is int and dropped == 0:
        return tensors
    return {name: torch.nn.functional.pad(tensor, (0, 0, dropped, 0)) for name, tensor in tensors.items()}


def build_cache(tree: Tree, items: Sequence[Any], given: Mapping[str, Any], traced_as: str | None) -> Any:
    """None if transformers is not imported. `given` has the inputs of the call, one of which it may update.

    `traced_as` is the parameter for which a capture makes it.
    """
    classes: Any = sys.modules.get(_MODULE)
    if classes is None:
        return None

    def dynamic_cache(layers: Sequence[Any], windows: Sequence[Any]) -> Any:
        cache = classes.DynamicCache()
        for index, tensors in enumerate(layers):
            window = windows[index] if index < len(windows) else None
            sliding_class = (
                classes.DynamicSlidingWindowLayer if traced_as is None else _whole_past_layer(classes)
            )
            layer = classes.DynamicLayer() if window is None else sliding_class(window)
            _fill(layer, tensors["key"], tensors["value"])
            cache.layers.append(layer)
        return cache

    try:
        details = json.loads(tree.context or "{}")
        windows = details.get("windows", ())
        if str(tree.class_name).endswith("EncoderDecoderCache"):
            decoder, encoder = ([item[name] for item in items] for name in _SIDES)
            cache = classes.EncoderDecoderCache(dynamic_cache(decoder, windows), classes.DynamicCache())
            cross = cache.cross_attention_cache = dynamic_cache(encoder, ())
            cache.is_updated = {index: layer.is_initialized for index, layer in enumerate(cross.layers)}
        else:
            cache = dynamic_cache(items, windows)
        updated = given.get(details.get("updates"))
    except (ValueError, TypeError, LookupError, AttributeError):
        raise ScopeIRError("the program describes a cache wrongly; capture it again") from None
    if traced_as is not None:
        setattr(cache, _PARAMETER, traced_as)
    return _update(updated, cache) if type(updated) is type(cache) else cache


@functools.cache
def _whole_past_layer(classes: Any) -> type:
    class WholePastLayer(classes.DynamicLayer):
        """Shows the model what a sliding layer would, without a branch on whether the window is full."""

        is_sliding = True

        def __init__(self, sliding_window: int) -> None:
            super().__init__()
            self.sliding_window = sliding_window

        def get_mask_sizes(self, query_length: Any, *_: Any) -> tuple[Any, Any]:
            past = self.keys.shape[-2] if self.is_initialized else 0
            kept = torch.sym_min(past, self.sliding_window - 1)
            return kept + query_length, past - kept

        def update(self, keys: Any, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
            length, offset = self.get_mask_sizes(keys.shape[-2])
            return tuple(whole.narrow(-2, offset, length) for whole in super().update(keys, *args, **kwargs))

    return WholePastLayer


def _fill(layer: Any, keys: Any, values: Any) -> None:
    if not isinstance(keys, torch.Tensor):
        return
    if hasattr(layer, "cumulative_length"):
        layer.cumulative_length = keys.shape[-2]
        keys, values = (tensor[..., 1 - layer.sliding_window :, :] for tensor in (keys, values))
    layer.keys, layer.values, layer.is_initialized = keys, values, True
    layer.dtype, layer.device = keys.dtype, keys.device


def _update(given: Any, new: Any) -> Any:
    """A model extends the very cache that it is given."""
    if _class_name(given) == "EncoderDecoderCache":
        for side in _SIDES.values():
            _update(getattr(given, side), getattr(new, side))
        given.is_updated = new.is_updated
    else:
        given.layers = new.layers
    return given


def is_cache_part(cls: type) -> bool:
    """Any cache of transformers, or one of its layers."""
    return cls.__module__ == __name__ or is_other_cache(cls)


def is_other_cache(cls: type) -> bool:
    """A static cache, the state of a recurrent layer, or one of their layers. These travel as their attributes."""
    return cls.__module__.startswith("transformers.") and any(
        base.__module__ == _MODULE and base.__name__.endswith(("Cache", "Layer", "Mixin"))
        for base in cls.__mro__
    )
