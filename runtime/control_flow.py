"""Runs the control-flow ops. Each body is a module that takes its own values, then those it uses from outside.

Plain Python is eager's meaning; while a program is being exported again, torch's own operators keep the flow.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .torch_private import control_flow_operator

Body = Callable[..., tuple[Any, ...]]


def run_cond(predicate: Any, if_true: Body, if_false: Body, outer: Sequence[Any]) -> Sequence[Any]:
    if torch.compiler.is_compiling() and not isinstance(predicate, bool):
        return control_flow_operator("cond")(predicate, if_true, if_false, tuple(outer))
    return (if_true if predicate else if_false)(*outer)


def run_while_loop(
    condition: Body, body: Body, carried: Sequence[Any], outer: Sequence[Any]
) -> Sequence[Any]:
    if torch.compiler.is_compiling():
        loop = control_flow_operator("while_loop")
        return loop(lambda *values: condition(*values)[0], body, tuple(carried), tuple(outer))
    if not condition(*carried, *outer)[0]:
        return [value.clone() if isinstance(value, torch.Tensor) else value for value in carried]
    while True:
        carried = body(*carried, *outer)
        if not condition(*carried, *outer)[0]:
            return carried


def run_scan(
    body: Body, carried: Sequence[Any], stacked: Sequence[Any], outer: Sequence[Any]
) -> Sequence[Any]:
    if torch.compiler.is_compiling() or len(stacked[0]) == 0:
        if carried:
            return control_flow_operator("scan")(body, list(carried), list(stacked), tuple(outer))
        return control_flow_operator("map_impl")(body, list(stacked), list(outer))
    count = len(carried)
    rows = []
    for index in range(len(stacked[0])):
        results = body(*carried, *(tensor[index] for tensor in stacked), *outer)
        carried = results[:count]
        rows.append(results[count:])
    return [*carried, *(torch.stack(column) for column in zip(*rows))]


def run_autocast(
    device_type: str, dtype: torch.dtype, enabled: bool, body: Body, outer: Sequence[Any]
) -> Sequence[Any]:
    with torch.autocast(device_type, dtype, enabled):
        return body(*outer)


def call_method(receiver: Any, method: str, *args: Any) -> Any:
    return getattr(receiver, method)(*args)
