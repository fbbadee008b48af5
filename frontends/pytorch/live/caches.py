"""A cache that a model returns, and that a program cannot rebuild, becomes a dict of its tensors."""

from __future__ import annotations

from typing import Any

import torch

from ....core.errors import ScopeIRError
from ....core.limits import MAX_NESTING
from ....runtime.caches import is_key_value_cache
from ....runtime.torch_private import pytree
from ....runtime.trees import take_apart
from ...python_state.plain_objects import attributes_of, is_plain_object


def with_plain_caches(outputs: Any, keeps_known: bool) -> Any:
    """The outputs, with a dict of its tensors in place of each cache that the route cannot return as it is."""

    def is_replaced(value: Any) -> bool:
        if not (type(value).__name__.endswith("Cache") and is_plain_object(value)):
            return False
        return not (keeps_known and (is_key_value_cache(value) or _can_be_returned(value)))

    if not any(map(is_replaced, pytree.tree_leaves(outputs))):
        return outputs
    return pytree.tree_map_only(is_replaced, _tensors_of, outputs)


def _can_be_returned(cache: Any) -> bool:
    try:
        take_apart(cache, [], "")
    except ScopeIRError:
        return False
    return True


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
