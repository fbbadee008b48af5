from __future__ import annotations

from typing import Any, Literal

from ..core.errors import ScopeIRError
from ..rewriting.editor import Editor
from ..rewriting.graph import GraphNode, Value


def quantize_weights(
    editor: Editor,
    bits: Literal[4, 8] = 8,
    group_size: int = 32,
    only: tuple[str, ...] = (),
    skip: tuple[str, ...] = (),
) -> None:
    """Stores the weights of linear layers, convolutions, experts and embeddings as integers.

    Core ATen ops turn them back into floats. With 8 bits each output channel has a scale. With 4, each
    `group-size` inputs have a scale and a zero point; rows that cannot be grouped get 8 bits.
    A weight that a skipped layer shares stays.
    """
    if bits not in (4, 8) or group_size < 2 or group_size % 2:
        raise ScopeIRError("quantize-weights takes bits=8 or bits=4, and an even group-size")
    skipped = set(editor.nodes(only=skip) if skip else ())
    kinds = editor.weight_names
    stored: dict[Any, list[Value]] = {}
    for node in editor.nodes(only=only, skip=skip):
        value, order = _weight_of(editor, node, kinds)
        weight = editor.weight(value)
        if weight is None or not weight.is_floating_point() or weight.element_size() < 2:
            continue
        # The strides of a weight decide the layout of a convolution's result.
        is_alike = weight.ndim < 4 or weight.permute(order).is_contiguous()
        is_skipped = not skipped.isdisjoint(editor.weight_users(value))
        if is_skipped or not (is_alike or editor.can_replace(node.result)):
            continue
        name, channels = editor.weight_name(value), weight.permute(order)
        key = name, channels.shape, channels.stride(), channels.storage_offset()
        if key not in stored:
            parts = _quantized(
                channels.flatten(1) if node.affine else channels.flatten(0, -2), bits, group_size
            )
            stored[key] = [editor.add_weight(f"{name}_{part}", parts[part], like=value) for part in parts]
        if stored[key] and node.kind == "aten.embedding":
            editor.replace(node, _looked_up(editor, node, stored[key]), same_strides=True)
        elif stored[key]:
            restored = editor.call(_as_weight, stored[key], tuple(channels.shape), order)
            changes = {argument: restored for argument, item in node.args.items() if item is value}
            editor.replace(node, editor.again(node, **changes), same_strides=is_alike)


def _weight_of(editor: Editor, node: GraphNode, kinds: dict[str, str]) -> tuple[Any, list[int]]:
    """The operand that may be a weight, and the exchange of its dimensions that puts the inputs' last."""
    if (layer := node.affine) is not None:
        return layer.weight, [layer.output_dim, 1 - layer.output_dim, *range(2, layer.weight.ndim)]
    if node.kind.split(".")[1] in ("embedding", "embedding_bag", "_embedding_bag"):
        return node.args["weight"], [0, 1]
    # The matrices of a mixture of experts are multiplied at once, or after `decompose` looked up.
    if node.kind in ("aten.bmm", "aten.matmul", "aten.index.Tensor") or "grouped_mm" in node.kind:
        stack = node.operands[node.kind != "aten.index.Tensor"]
        if stack.ndim == 3 and kinds.get(editor.weight_name(stack) or "") == "parameter":
            return stack, [0, 2, 1]
    return None, []


def _quantized(rows: Any, bits: int, group_size: int) -> dict[str, Any]:
    """Nothing for a weight that is empty or not finite."""
    import torch

    if not rows.numel() or not rows.isfinite().all():
        return {}
    dtype, width = rows.dtype, rows.shape[1]
    rows = rows.to(torch.promote_types(dtype, torch.float32)).contiguous()
    # The largest group that divides a row; scales would outweigh what smaller ones than 8 save.
    size = next((size for size in range(min(group_size, width) // 2 * 2, 0, -2) if width % size == 0), 0)
    if bits == 8 or size < min(group_size, 8):
        scale = (rows.abs().amax(1, keepdim=True) / 127).to(dtype).clamp(min=_smallest(dtype))
        return {"int8": (rows / scale).round_().clamp_(-127, 127).to(torch.int8), "scale": scale}
    groups = rows.view(len(rows), -1, size)
    low, high = groups.amin(2, keepdim=True).clamp(max=0), groups.amax(2, keepdim=True).clamp(min=0)
    scale = (high / 15 - low / 15).to(dtype).clamp(min=_smallest(dtype))
    zero = (-low / scale).round().clamp(0, 15)
    first, second = (groups / scale).round_().add_(zero).clamp_(0, 15).to(torch.uint8).chunk(2, dim=2)
    return {"int4": first + 16 * second, "scale": scale, "zero_point": zero.to(torch.uint8)}


def _smallest(dtype: Any) -> float:
    import torch

    return torch.finfo(dtype).tiny * (torch.finfo(dtype).eps if dtype == torch.float16 else 1)


def _dequantized(integers: Any, scale: Any, zero_point: Any = None) -> Any:
    """In Core ATen arithmetic, which every back end has. Each float dtype holds a byte exactly."""
    import torch

    to_float = torch.ops.aten._to_copy
    numbers = to_float(integers, dtype=scale.dtype)
    if zero_point is None:
        return numbers * scale
    second = (numbers / 16).floor()
    groups = (
        torch.cat([numbers - 16 * second, second], -1) - to_float(zero_point, dtype=scale.dtype)
    ) * scale
    return groups.view(*groups.shape[:-2], groups.shape[-2] * groups.shape[-1])


def _as_weight(parts: list[Any], shape: tuple[int, ...], order: list[int]) -> Any:
    weight = _dequantized(*parts).view(shape)
    return weight if order == sorted(order) else weight.permute(order)


def _looked_up(editor: Editor, node: GraphNode, parts: list[Value]) -> Value:
    """Only the rows that are asked for become floats."""
    indices, rows = node.args["indices"], []
    for part in parts:
        found = editor.call(
            "aten.embedding", part if part.ndim == 2 else part.view(part.shape[0], -1), indices
        )
        rows.append(found if part.ndim == 2 else found.view(*indices.shape, *part.shape[1:]))
    return editor.call(_dequantized, *rows)
