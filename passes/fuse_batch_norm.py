from __future__ import annotations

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
        node = norm.args["input"].producer
        layer = node and node.affine
        if not (node and layer and _can_fuse(editor, node, layer, norm)):
            continue
        statistics = [norm.args[name] for name in ("weight", "bias", "running_mean", "running_var")]
        values = [layer.weight, layer.bias, *statistics]
        if any(value is not None and editor.weight(value) is None for value in values):
            continue
        key = *map(editor.weight_key, values), layer.output_dim, layer.groups, norm.args["eps"]
        if key not in fused:
            fused[key] = _fused_weights(editor, layer, statistics, norm.args["eps"])
        if fused[key] is not None:
            editor.replace(norm, layer.with_weights(*fused[key]), origins=[node], same_strides=True)


def _can_fuse(editor: Editor, node: GraphNode, layer: Affine, norm: GraphNode) -> bool:
    args, result = norm.args, node.result
    # Batch norm scales dimension 1, which holds the output channels only at the weight's own rank.
    return (
        not args.get("training")
        and args["running_mean"] is not None
        and type(args["eps"]) is float
        and result.ndim == layer.weight.ndim
        and (layer.bias is None or layer.bias.shape == result.shape[1:2])
        and layer.weight.dtype == result.dtype == norm.result.dtype
        and all(user == norm or user.kind == "aten.sym_size.int" for user in result.users)
        and not any(other.users for other in norm.results[1:])
        and editor.can_move(node, norm)
    )


def _fused_weights(editor: Editor, layer: Affine, statistics: list[Any], eps: float) -> Any:
    weight: Any = editor.weight(layer.weight)
    gamma, beta, mean, variance, bias = (
        default if (tensor := editor.weight(value)) is None else tensor.double()
        for value, default in zip((*statistics, layer.bias), (1.0, 0.0, 0.0, 1.0, 0.0))
    )
    scale: Any = gamma / (variance + eps) ** 0.5
    if layer.output_dim == 0:
        factors = scale.reshape(-1, 1)
    else:  # The rows are the input channels, group after group.
        factors = scale.reshape(layer.groups, -1).repeat_interleave(len(weight) // layer.groups, dim=0)
    factors = factors.reshape(*factors.shape, *[1] * (weight.dim() - 2))
    # A clone keeps the strides, which decide the layout of a convolution's result.
    weight = weight.clone().copy_(weight.double() * factors)
    bias = ((bias - mean) * scale + beta).to(weight.dtype)
    if not (weight.isfinite().all() and bias.isfinite().all()):
        return None
    owner = str(editor.weight_name(layer.weight)).rpartition(".")[0]
    names = (f"{owner}.fused_{name}".lstrip(".") for name in ("weight", "bias"))
    return [editor.add_weight(name, tensor, like=layer.weight) for name, tensor in zip(names, (weight, bias))]
