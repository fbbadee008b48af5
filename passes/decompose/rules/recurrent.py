"""Recurrent layers. They come apart into single layers that run forward in time; `loops.py` has the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.nn.functional import linear

from .table import is_static, rule

RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_LONGEST_UNROLLED = 1024


def split_weights(weights: Sequence[Any], has_biases: bool) -> tuple[list[Any], list[Any]]:
    """Those for the input, and those for `step`."""
    biases = weights[2:4] if has_biases else (None, None)
    return [weights[0], biases[0]], [weights[1], biases[1], *weights[4 if has_biases else 2 :]]


def step(
    name: str,
    from_input: torch.Tensor,
    state: Sequence[Any],
    weight: Any,
    bias: Any,
    projection: Any = None,
    product: Callable[..., torch.Tensor] = linear,
) -> list[torch.Tensor]:
    """The next state. torch's cells write into slices of their gates, which takes a scatter each to undo."""
    from_state = product(state[0], weight, bias)
    if name == "gru":
        given, kept = from_input.chunk(3, -1), from_state.chunk(3, -1)
        reset, update = ((kept[gate] + given[gate]).sigmoid() for gate in (0, 1))
        new = (given[2] + kept[2] * reset).tanh()
        return [(state[0] - new) * update + new]
    gates = from_state + from_input
    if name != "lstm":
        return [gates.tanh() if name == "rnn_tanh" else gates.relu()]
    admit, forget, candidate, emit = gates.chunk(4, -1)
    cell = forget.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
    hidden = emit.sigmoid() * cell.tanh()
    return [hidden if projection is None else linear(hidden, projection), cell]


def _cell(
    name: str, x: torch.Tensor, state: Any, w_ih: Any, w_hh: Any, b_ih: Any = None, b_hh: Any = None
) -> Any:
    return step(name, linear(x, w_ih, b_ih), state if name == "lstm" else [state], w_hh, b_hh)


def _unrolled(name: str, x: torch.Tensor, state: Sequence[Any], weights: Any, has_biases: bool) -> Any:
    if not is_static(x.shape[0]) or not 0 < x.shape[0] <= _LONGEST_UNROLLED:
        return NotImplemented
    for_input, for_step = split_weights(weights, has_biases)
    state, outputs = [part[0] for part in state], []
    for from_input in linear(x, *for_input).unbind():
        state = step(name, from_input, state, *for_step)
        outputs.append(state[0])
    return torch.stack(outputs), *(part.unsqueeze(0) for part in state)


def _layers(name: str, x: torch.Tensor, state: Any, weights: Sequence[Any], *settings: Any) -> Any:
    has_biases, layers, rate, is_training, is_bidirectional, is_batch_first = settings
    state = state if name == "lstm" else [state]
    if layers == 1 and not is_bidirectional and not is_batch_first:
        return _unrolled(name, x, state, weights, has_biases)
    directions, finals = 1 + is_bidirectional, []
    count = len(weights) // (layers * directions)
    x = x.transpose(0, 1) if is_batch_first else x
    for layer in range(layers):
        x = torch.dropout(x, rate, True) if layer and rate and is_training else x
        outputs = []
        for is_reversed in range(directions):
            index = layer * directions + is_reversed
            first = [part[index : index + 1] for part in state]
            output, *final = getattr(torch.ops.aten, name).input(
                x.flip(0) if is_reversed else x,
                first if name == "lstm" else first[0],
                weights[index * count : (index + 1) * count],
                *(has_biases, 1, 0.0, False, False, False),
            )
            outputs.append(output.flip(0) if is_reversed else output)
            finals.append(final)
        x = torch.cat(outputs, -1) if is_bidirectional else outputs[0]
    return x.transpose(0, 1) if is_batch_first else x, *map(torch.cat, zip(*finals))


for _name in RECURRENT:
    rule(f"{_name}.input")(partial(_layers, _name))
    rule(f"{_name}_cell")(partial(_cell, _name))
