"""Resizing and warping."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....dialects.mge.specs import shortest_float32
from ..tensor import Tensor
from ..tracing import shapes
from ..tracing.applying import apply, as_tensor, integers, refusal
from ..tracing.unsupported import refuse_missing

_RESIZE_MODES = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "bicubic": "cubic"}


def warp_perspective(
    inp: Tensor,
    mat: Tensor,
    out_shape: Any,
    mat_idx: Any = None,
    border_mode: str = "replicate",
    border_val: float = 0.0,
    format: str = "NCHW",
    interp_mode: str = "linear",
) -> Tensor:
    if (format.upper(), interp_mode.lower()) != ("NCHW", "linear"):
        raise refusal("warp_perspective supports only the format NCHW with linear interpolation")
    size = integers(out_shape)
    operands = [inp, as_tensor(mat).astype("float32"), *([] if mat_idx is None else [mat_idx])]
    border = {"border": border_mode.lower(), "border_value": float(border_val)}
    return apply("WarpPerspective", operands, size_inputs=[size], size=size, **border)


def _new_size(old: tuple[int, ...], size: Any, scale_factor: Any) -> tuple[int, ...]:
    if (size is None) == (scale_factor is None):
        raise refusal("interpolate needs either `size` or `scale_factor`")
    if size is None:
        return integers(np.floor(np.array(old, "float32") * np.asarray(scale_factor, "float32")))
    # A single number sizes only the first axis, and the others become 1.
    return (*integers(size), 1, 1)[: len(old)]


def interpolate(
    inp: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "bilinear",
    align_corners: bool | None = None,
) -> Tensor:
    mode = mode.lower()
    if mode not in (*_RESIZE_MODES, "trilinear") or (align_corners and "linear" not in mode):
        raise refusal(f"interpolate does not support mode={mode!r} with align_corners={align_corners}")
    new = _new_size(inp.shape[2:], size, scale_factor)
    x = inp.astype("float32") if inp.dtype == "float16" else inp
    if mode == "trilinear":
        return apply("Resize3D", [x], size_inputs=[new], size=new, align_corners=bool(align_corners))
    if mode == "linear":
        x, new = shapes.expand_dims(x, 3), (*new, 1)
    if align_corners and len(new) == 2:
        down, across = (shortest_float32((a - 1) / max(b - 1, 1)) for a, b in zip(x.shape[2:], new))
        matrix = (across, 0.0, 0.0, 0.0, down, 0.0, 0.0, 0.0, 1.0)
        result = apply("WarpPerspective", [x], size_inputs=[new], size=new, matrix=matrix)
    else:
        result = apply("Resize", [x], size_inputs=[new], mode=_RESIZE_MODES[mode], size=new)
    return result.reshape(result.shape[:3]) if mode == "linear" else result


__all__ = ["interpolate", "warp_perspective"]
__getattr__ = refuse_missing(globals())
