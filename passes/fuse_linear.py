from __future__ import annotations

from collections import defaultdict
from typing import Any

from ..rewriting.editor import Editor
from ..rewriting.graph import Affine, Value

_RESHAPES = ("aten.view", "aten.reshape", "aten._unsafe_view")


def fuse_linear(editor: Editor, only: tuple[str, ...] = (), skip: tuple[str, ...] = ()) -> None:
    """Merges the linear layers that read one input, such as q, k and v, into one, and slices its result.

    The merged op keeps every layer's name. Its weights, such as `attn.q_proj_k_proj_v_proj.weight`, replace
    theirs. A layer whose weights other ops read too stays apart, so the program never grows.
    """
    groups: dict[Any, list[Affine]] = defaultdict(list)
    for node in editor.nodes("aten.linear", "aten.mm", "aten.addmm", "aten.matmul", only=only, skip=skip):
        layer = node.affine
        if layer is None or editor.weight(layer.weight) is None or not editor.can_replace(node.result):
            continue
        bias = layer.bias
        if bias is None or (editor.weight(bias) is not None and bias.shape == node.result.shape[-1:]):
            key = _unshaped(layer.input), layer.input.shape, layer.weight.dtype, node.op.parent
            groups[key].append(layer)
    merges: dict[Any, list[list[Affine]]] = defaultdict(list)
    for (source, *_), layers in groups.items():
        first = layers[0].node
        layers = [
            layer
            for layer in layers
            if editor.is_unchanged(source, first, layer.node) and _is_reshaped_in_time(editor, layer, source)
        ]
        if len(layers) > 1:
            weights = (value for layer in layers for value in (layer.weight, layer.bias))
            merges[tuple(map(editor.weight_key, weights))].append(layers)
    for calls in merges.values():  # The calls of one set of layers share the merged weights.
        members = {layer.node for layers in calls for layer in layers}
        kept = [
            index
            for index, layer in enumerate(calls[0])
            if members.issuperset(editor.weight_users(layer.weight))
        ]
        if len(kept) > 1:
            _merge(editor, [[layers[index] for index in kept] for layers in calls])


def _unshaped(value: Value) -> Value:
    """After `decompose`, each layer has its own view of the input."""
    while (producer := value.producer) is not None and producer.kind in _RESHAPES:
        value = producer.operands[0]
    return value


def _is_reshaped_in_time(editor: Editor, layer: Affine, source: Value) -> bool:
    """A reshape may be a copy, which a write to the source, or to itself, would set apart."""
    value = layer.input
    while value is not source and (producer := value.producer) is not None:
        value = producer.operands[0]
        if not all(editor.is_unchanged(item, producer, layer.node) for item in (value, producer.result)):
            return False
    return True


def _merge(editor: Editor, calls: list[list[Affine]]) -> None:
    import torch

    layers = calls[0]
    weights: list[Any] = [editor.weight(layer.weight) for layer in layers]
    rows = [weight.movedim(layer.output_dim, 0) for layer, weight in zip(layers, weights)]
    biases: list[Any] = [editor.weight(layer.bias) for layer in layers]
    paths = [str(editor.weight_name(layer.weight)).removesuffix(".weight") for layer in layers]
    name = "_".join([paths[0], *(path.rpartition(".")[2] for path in paths[1:4])])
    first = layers[0]
    weight, bias = editor.add_weight(f"{name}.weight", torch.cat(rows), like=first.weight), None
    if any(item is not None for item in biases):
        filled = [row.new_zeros(len(row)) if item is None else item for row, item in zip(rows, biases)]
        bias = editor.add_weight(f"{name}.bias", torch.cat(filled), like=first.weight)
    for layers in calls:
        merged = layers[0].with_weights(weight.permute(1, 0) if layers[0].output_dim else weight, bias)
        start = 0
        for layer, row in zip(layers, rows):
            editor.replace(layer.node, editor.call("aten.slice.Tensor", merged, -1, start, start + len(row)))
            start += len(row)
