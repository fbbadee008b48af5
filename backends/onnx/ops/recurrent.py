"""Recurrent layers, as one node for each layer."""

from __future__ import annotations

from typing import Any

from ..graph import GraphBuilder, Value
from .table import translates

# The operator, torch's gates in ONNX's order, and the operator's attributes.
_CELLS: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "lstm": ("LSTM", [0, 3, 1, 2], {}),
    "gru": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    "rnn_tanh": ("RNN", [0], {}),
    "rnn_relu": ("RNN", [0], {}),
}


@translates("lstm.input gru.input rnn_tanh.input rnn_relu.input")
def _recurrent(
    g: GraphBuilder,
    x: Value,
    state: Any,
    weights: list[Value],
    has_bias: bool,
    layers: int,
    dropout: float,
    trains: bool,
    is_bidirectional: bool,
    is_batch_first: bool,
) -> Any:
    op_type, gates, options = _CELLS[g.op.stem]
    states = state if type(state) is list else [state]
    directions, count = 1 + is_bidirectional, 2 + 2 * has_bias
    has_projections = len(weights) != layers * directions * count
    if (trains and dropout) or has_projections:
        return NotImplemented
    hidden, batch = weights[1].shape[1], g.size(x, 0 if is_batch_first else 1)
    options = options | {
        "hidden_size": hidden,
        "direction": "bidirectional" if is_bidirectional else "forward",
    }
    if g.op.stem == "rnn_relu":
        options["activations"] = ["Relu"] * directions

    def packed(layer: int, index: int) -> Value:
        """The runtime reorders the gates when it loads."""
        parts = []
        for weight in weights[layer * directions * count + index :: count][:directions]:
            by_gate = g.Gather(g.reshape(weight, [len(gates), -1]), gates)
            parts.append(g.reshape(by_gate, [1, *g.sizes(weight)]))
        return g.Concat(*parts, axis=0)

    x, finals = g.permute(x, [1, 0, 2]) if is_batch_first else x, []
    length = g.Shape(x, end=1)
    for layer in range(layers):
        bias = g.Concat(packed(layer, 2), packed(layer, 3), axis=1) if has_bias else None
        initial = [g.slice(tensor, 0, layer * directions, (layer + 1) * directions) for tensor in states]
        inputs = x, packed(layer, 0), packed(layer, 1), bias, None, *initial
        steps, *final = g.node(op_type, *inputs, outputs=1 + len(states), **options)
        shape = g.Concat(length, [batch, directions * hidden], axis=0)
        x = g.Reshape(g.permute(steps, [0, 2, 1, 3]), shape, allowzero=1)
        finals.append(final)
    return [
        g.permute(x, [1, 0, 2]) if is_batch_first else x,
        *(g.Concat(*parts, axis=0) for parts in zip(*finals)),
    ]
