"""Runs the control-flow ops. Each body is a module that takes its own values, then those it uses from outside.

Plain Python is eager's meaning; while a program is being exported again, torch's own operators keep the flow.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from ..core.errors import ScopeIRError, printable
from .torch_private import control_flow_operator, script_class_name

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
        if torch.compiler.is_exporting() and not torch.compiler.is_dynamo_compiling():
            assert isinstance(body, fx.GraphModule)
            return fx.Interpreter(body).run(*outer)  # So that the exported nodes get our scopes.
        return body(*outer)


class FailedAssertionError(ScopeIRError, RuntimeError):
    """A RuntimeError too, as eager's is."""


def run_assert(condition: Any, message: str) -> None:
    if isinstance(condition, torch.SymBool):
        torch.ops.aten._assert_scalar.default(condition, message)
    elif not condition:
        raise FailedAssertionError(printable(message) or "an assertion of the model failed")


def call_method(receiver: Any, method: str, *args: Any) -> Any:
    """Only a method that the object's class registered: the name comes from the program's text."""
    is_real = not torch.compiler.is_compiling() and isinstance(receiver, torch.ScriptObject)
    if is_real and not isinstance(getattr(receiver, method, None), torch.ScriptMethod):
        raise ScopeIRError(f"the class {script_class_name(receiver)} has no method {method!r}")
    return getattr(receiver, method)(*args)
