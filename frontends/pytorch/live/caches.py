"""The cache objects that transformers' models return by default. A program returns their tensors in dicts."""

from __future__ import annotations

from typing import Any

import torch

from ....core.errors import warn
from ....core.limits import MAX_NESTING
from ....runtime.torch_private import pytree
from ...python_state.plain_objects import attributes_of, is_plain_object


def with_plain_caches(outputs: Any) -> Any:
    """The outputs, with each cache replaced by a dict of those of its attributes that hold tensors."""
    cache = next(filter(_is_cache, pytree.tree_leaves(outputs)), None)
    if cache is None:
        return outputs
    warn(
        f"the program returns the tensors of the model's {type(cache).__name__} in a dict, by attribute; "
        "if you do not need them, call the model with use_cache=False"
    )
    return pytree.tree_map_only(_is_cache, _tensors_of, outputs)


def _is_cache(value: Any) -> bool:
    return type(value).__name__.endswith("Cache") and is_plain_object(value)


def _tensors_of(value: Any, depth: int = 0) -> Any:
    """None if it has none. A list keeps its positions."""
    if isinstance(value, torch.Tensor):
        return value
    value = dict(attributes_of(value)) if is_plain_object(value) else value
    if depth > MAX_NESTING // 4 or not isinstance(value, dict | list | tuple):
        return None
    pairs = value.items() if isinstance(value, dict) else enumerate(value)
    found = {key: held for key, item in pairs if (held := _tensors_of(item, depth + 1)) is not None}
    if not found:
        return None
    return found if isinstance(value, dict) else [found.get(index) for index in range(len(value))]
