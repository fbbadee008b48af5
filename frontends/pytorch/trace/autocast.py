"""Autocast casts before the dispatcher reaches the recorder, except inside ops that it has no rule for."""

from __future__ import annotations

from typing import Any

import torch

from ....dialects.aten.schema import Schema
from ....runtime.inference import KernelCall, TensorMeta
from ....runtime.inference.geometry import META
from ....runtime.inference.samples import meta_sample, run_kernel
from ....runtime.operators import bound_call, op_class_of
from ....runtime.torch_private import OpOverload
from .torch_private import DispatchMode, eager_composite, has_autocast_kernel

# Kernels that call matrix products through the dispatcher, where nothing can record them.
_OPAQUE = {"_trilinear", "_euclidean_dist", "affine_grid_generator", "linalg_matrix_exp", "linalg_pinv"}


def may_hide_casts(schema: Schema) -> bool:
    is_view = any(result.alias and not result.is_written for result in schema.results)
    return is_opaque(schema) or ("composite" in schema.tags and not is_view)


def is_opaque(schema: Schema) -> bool:
    return "composite" not in schema.tags and (schema.namespace != "aten" or schema.name in _OPAQUE)


class _InnerOps(DispatchMode):
    def __init__(self, device_types: list[str]) -> None:
        super().__init__()
        self._device_types = device_types
        self.has_casts = False

    def __torch_dispatch__(self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        schema = op_class_of(func).schema
        if is_opaque(schema) or any(has_autocast_kernel(func, kind) for kind in self._device_types):
            self.has_casts = True
        elif "composite" in schema.tags:
            with self:
                return eager_composite(func)(*args, **(kwargs or {}))
        return func(*args, **(kwargs or {}))


def hides_casts(call: KernelCall, device_types: list[str]) -> bool:
    """Whether eager casts inside this op, when autocast is on for `device_types`."""
    operator: Any = bound_call(call.binding, call.operands)[0]
    if not device_types or any(has_autocast_kernel(operator, kind) for kind in device_types):
        return False
    if is_opaque(call.schema):
        return True
    samples = [meta_sample(item) if type(item) is TensorMeta else item for item in call.operands]
    try:
        with _InnerOps(device_types) as inner:
            run_kernel(call, samples, META)
    except RuntimeError:
        return True
    return inner.has_casts


def enabled_device_types(call: KernelCall) -> list[str]:
    present = {item.device.type for item in call.operands if type(item) is TensorMeta}
    return [
        kind for kind in present if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    ]
