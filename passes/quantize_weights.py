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
    """Stores the weights of linear layers, convolutions and embeddings as integers.

    Core ATen ops turn them back into floats. With 8 bits each output channel has a scale. With 4, each
    `group-size` inputs have a scale and a zero point; rows that cannot be grouped get 8 bits.
    A weight that a skipped layer shares stays.
    """
    if bits not in (4, 8) or group_size < 2 or group_size % 2:
        raise ScopeIRError("quantize-weights takes bits=8 or bits=4, and an even group-size")
    chosen = editor.nodes(only=only, skip=skip)
    skipped = set(editor.nodes(only=skip) if skip else ())
    stored: dict[Any, list[Value] | None] = {}
    for node in chosen:
        layer = node.affine
        value = layer.weight if layer else node.args["weight"] if node.kind == "aten.embedding" else None
        weight = editor.weight(value)
        if value is None or weight is None or not weight.is_floating_point() or weight.element_size() < 2:
            continue
        if not editor.can_replace(node.result) or not skipped.isdisjoint(editor.weight_users(value)):
            continue
        dim = layer.output_dim if layer else 0
        channels = weight.movedim(dim, 0)
        key = editor.weight_name(value), channels.shape, channels.stride(), channels.storage_offset()
        if key not in stored:
            parts = _quantized(channels.flatten(1), bits, group_size)
            stored[key] = parts and [
                editor.add_weight(f"{key[0]}_{name}", part, like=value) for name, part in parts.items()
            ]
        if (values := stored[key]) is None:
            continue
        if layer is None:
            editor.replace(node, _looked_up(editor, node, values))
        else:
            restored = editor.call(_as_weight, values, tuple(channels.shape), dim)
            editor.replace(node, layer.with_weights(restored, layer.bias))


def _quantized(rows: Any, bits: int, group_size: int) -> dict[str, Any] | None:
    """None for a weight that is empty or not finite."""
    import torch

    if not rows.numel() or not rows.isfinite().all():
        return None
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


def _as_weight(parts: list[Any], shape: tuple[int, ...], output_dim: int) -> Any:
    weight = _dequantized(*parts)
    weight = weight.view(shape) if len(shape) > 2 else weight
    return weight.permute(1, 0, *range(2, len(shape))) if output_dim else weight


def _looked_up(editor: Editor, node: GraphNode, parts: list[Value]) -> Value:
    """Only the rows that are asked for become floats."""
    indices, rows = node.args["indices"], []
    for part in parts:
        found = editor.call(
            "aten.embedding", part if part.ndim == 2 else part.view(part.shape[0], -1), indices
        )
        rows.append(found if part.ndim == 2 else found.view(*indices.shape, *part.shape[1:]))
    return editor.call(_dequantized, *rows)
