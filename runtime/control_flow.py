"""What the control-flow ops do, for the executor and the interpreter alike.

Each is a generator that yields a region's index and arguments, and is sent what that region gave.
"""

from collections.abc import Callable, Generator, Sequence
from typing import Any

import torch
from torch import fx

from ..core.errors import ScopeIRError, printable
from .torch_private import control_flow_operator, script_class_name

Body = Callable[..., tuple[Any, ...]]
"""Takes its own values, then those that it uses from outside."""
Flow = Generator[tuple[int, Sequence[Any]], Sequence[Any], Sequence[Any]]


def flow_of(kind: str, operands: Sequence[Any], carried: int) -> Flow:
    """`carried` is that of a scan."""
    if kind == "model.while_loop":
        return _while_loop(operands)
    if kind in ("model.scan", "model.map"):
        return _scan(operands[:carried], operands[carried:])
    return _once(0 if kind == "model.autocast" or operands[0] else 1)


def _once(region: int) -> Flow:
    return (yield region, ())


def _while_loop(carried: Sequence[Any]) -> Flow:
    if not (yield 0, carried)[0]:  # As in eager, the results never share memory with the operands.
        return [value.clone() if isinstance(value, torch.Tensor) else value for value in carried]
    while True:
        carried = yield 1, carried
        if not (yield 0, carried)[0]:
            return carried


def _scan(carried: Sequence[Any], stacked: Sequence[Any]) -> Flow:
    count, rows = len(carried), []
    if len(stacked[0]) == 0:  # Only the body knows the shapes of the rows that it would give.
        results = yield 0, [*map(torch.clone, carried), *(x.new_zeros(x.shape[1:]) for x in stacked)]
        return [*carried, *(row.new_empty(0, *row.shape) for row in results[count:])]
    for index in range(len(stacked[0])):
        results = yield 0, [*carried, *(tensor[index] for tensor in stacked)]
        carried = results[:count]
        rows.append(results[count:])
    return [*carried, *(torch.stack(column) for column in zip(*rows))]


def run_regions(
    kind: str, operands: Sequence[Any], carried: int, bodies: Sequence[Body], outer: Sequence[Any]
) -> Sequence[Any]:
    if torch.compiler.is_compiling():
        return _as_torch_operator(kind, operands, carried, bodies, tuple(outer))
    flow, results = flow_of(kind, operands, carried), None
    while True:
        try:
            region, args = flow.send(results)  # pyright: ignore[reportArgumentType]
        except StopIteration as end:
            return end.value
        results = bodies[region](*args, *outer)


def _as_torch_operator(
    kind: str, operands: Sequence[Any], carried: int, bodies: Sequence[Body], outer: tuple[Any, ...]
) -> Sequence[Any]:
    """While a program is being exported or compiled, torch's own operators keep the flow."""
    first, last = bodies[0], bodies[-1]
    if kind == "model.while_loop":
        loop = control_flow_operator("while_loop")
        return loop(lambda *values: first(*values)[0], last, tuple(operands), outer)
    if kind == "model.cond" and isinstance(operands[0], bool):
        return (first if operands[0] else last)(*outer)
    if kind == "model.cond":
        return control_flow_operator("cond")(operands[0], first, last, outer)
    if carried:
        return control_flow_operator("scan")(first, list(operands[:carried]), list(operands[carried:]), outer)
    return control_flow_operator("map_impl")(first, list(operands), list(outer))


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
