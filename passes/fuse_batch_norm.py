from __future__ import annotations

import math
from typing import Any

from ..rewriting.editor import Editor
from ..rewriting.graph import Affine, GraphNode

_BATCH_NORMS = (
    *("aten.batch_norm", "aten.native_batch_norm", "aten._batch_norm_impl_index"),
    *("aten._batch_norm_no_update", "aten._native_batch_norm_legit_no_training"),
)


def fuse_batch_norm(editor: Editor) -> None:
    """Folds an eval-mode batch norm into the convolution or linear layer before it.

    The fused op reads new weights, `<layer>.fused_weight` and `<layer>.fused_bias`, so shared weights stay right.
    A pair stays if another op reads the first result, if a weight is computed or written, or if the fused weights
    would overflow.
    """
    fused: dict[Any, Any] = {}  # A pair of layers that is called twice gets its weights once.
    for norm in editor.nodes(*_BATCH_NORMS):
        args = norm.args
        layer = (node := args["input"].producer) and node.affine
        if not (layer and _can_fuse(editor, layer, norm, args)):
            continue
        values = [layer.weight, layer.bias, *map(args.get, ("weight", "bias", "running_mean", "running_var"))]
        key = *map(editor.weight_key, values), layer.output_dim, layer.groups, args["eps"]
        if key not in fused:
            tensors = list(map(editor.weight, values))
            is_known = all((value is None) == (tensor is None) for value, tensor in zip(values, tensors))
            fused[key] = _fused_weights(editor, layer, tensors, args["eps"]) if is_known else None
        if fused[key] is not None:
            editor.replace(norm, layer.with_weights(*fused[key]), origins=[node], same_strides=True)


def _can_fuse(editor: Editor, layer: Affine, norm: GraphNode, args: dict[str, Any]) -> bool:
    result, (normalized, *statistics) = layer.node.result, norm.results
    # Batch norm scales dimension 1, which holds the output channels only at the weight's own rank.
    return (
        not args.get("training")
        and args["running_mean"] is not None
        and type(args["eps"]) is float
        and result.ndim == layer.weight.ndim
        and (layer.bias is None or layer.bias.shape == result.shape[1:2])
        and layer.weight.dtype == result.dtype == normalized.dtype
        and all(user.op is norm.op or user.kind == "aten.sym_size.int" for user in result.users)
        and not any(value.users for value in statistics)
        and editor.can_move(layer.node, norm)
    )


def _fused_weights(editor: Editor, layer: Affine, tensors: list[Any], eps: float) -> Any:
    weight, bias, gamma, beta, mean, variance = tensors
    scale = variance.double().add(eps).rsqrt_()
    scale = scale if gamma is None else scale.mul_(gamma)
    shift = scale * (mean.neg() if bias is None else bias.double().sub(mean))
    bias = (shift if beta is None else shift.add_(beta)).to(weight.dtype)
    ones = [1] * (weight.dim() - 2)
    if layer.output_dim == 0:
        factors = scale.view(-1, 1, *ones)
    else:  # The rows are the input channels, group after group.
        factors = scale.view(layer.groups, -1, *ones).repeat_interleave(len(weight) // layer.groups, dim=0)
    # The product is taken in float64. A clone keeps the strides, which decide the layout of a convolution's result.
    weight = weight.clone().mul_(factors)
    if not all(math.isfinite(tensor.sum()) or tensor.isfinite().all() for tensor in (weight, bias)):
        return None
    owner = str(editor.weight_name(layer.weight)).rpartition(".")[0]
    names = (f"{owner}.fused_{name}".lstrip(".") for name in ("weight", "bias"))
    return [editor.add_weight(name, tensor, like=layer.weight) for name, tensor in zip(names, (weight, bias))]
