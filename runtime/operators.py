"""From an op of the IR to the torch call that runs it, and from a torch operator to its op class."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..core.diagnostics import op_error
from ..core.errors import ScopeIRError
from ..core.limits import MAX_INTEGER_BITS
from ..core.performance import Memo
from ..core.sizes import FUNCTIONS
from ..dialects.aten.binding import Binding
from ..dialects.aten.ops import AtenOp, op_class_for_schema
from ..dialects.aten.schema import Schema
from ..dialects.effects import ON_COPIES
from .inferred_ops import called_by_name
from .on_copies import call_on_copies, mutating_overload
from .torch_private import OpOverload, find_operator, operator_schema, operator_tags
from .values import flat_results, torch_constant

# torch's own functions also take its symbolic numbers, so that a program's module can be exported.
SYM_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **FUNCTIONS,
    **{name: getattr(torch, f"sym_{name}") for name in ("max", "min", "not", "float", "int", "sqrt")},
    "select": torch.sym_ite,
}

# A program computes on tensors. These would let a file reach the disk, other processes, the terminal,
# Python's objects, addresses in memory or torch's own settings.
_FORBIDDEN_OPS = {
    *("aten.from_file", "aten._print", "aten.set_data", "aten._cufft_set_plan_cache_max_size"),
    *("export.access_subclass_inner_tensor", "mkldnn.data_ptr"),
}
_FORBIDDEN_NAMESPACES = {
    *(
        "c10d",
        "c10d_functional",
        "_c10d_functional",
        "_c10d_functional_autograd",
        "_dtensor",
        "symm_mem",
        "fsdp",
    ),
    *("debugprims", "debug_mode_ops", "profiler", "static_runtime", "streams"),
    *("inductor", "inductor_prims", "_inductor_test", "_inductor_debug", "dynamo", "pipelining"),
}


def op_class_of(target: OpOverload) -> type[AtenOp]:
    return _OP_CLASSES[target]


def _op_class_of(target: OpOverload) -> type[AtenOp]:
    return op_class_for_schema(operator_schema(target), operator_tags(target))


_OP_CLASSES = Memo(_op_class_of)


def _find_target(schema: Schema) -> Callable[..., Any]:
    if schema.namespace == "sym":
        return SYM_FUNCTIONS[schema.name]
    if f"{schema.namespace}.{schema.name}" in _FORBIDDEN_OPS or schema.namespace in _FORBIDDEN_NAMESPACES:
        raise ScopeIRError(
            f"'{schema.kind}' acts outside the program, so it is never run; remove it from the model"
        )
    is_on_copies = ON_COPIES in schema.tags
    overload = mutating_overload(schema) if is_on_copies else schema.overload
    target = find_operator(schema.namespace, schema.name, overload)
    if target is None:
        advice = (
            "upgrade torch"
            if schema.namespace == "aten"
            else "import the library that registers it first (in a command, with --import)"
        )
        raise ScopeIRError(f"the op '{schema.kind}' is not registered with torch in this process; {advice}")
    registered = op_class_of(target).schema
    if is_on_copies and list(registered.by_name)[: len(schema.arguments)] == list(schema.by_name):
        return call_on_copies(target, schema, registered)
    if "inferred" in schema.tags:
        return called_by_name(schema, registered, target)
    if _outline(registered)[: len(schema.arguments)] != _outline(schema):
        raise ScopeIRError(
            f"the program has the op {schema.text}, but torch has {registered.text}; capture it again"
        )
    return target


def _outline(schema: Schema) -> list[tuple[str, bool, bool]]:
    return [(argument.name, argument.is_written, argument.is_keyword_only) for argument in schema.arguments]


_TARGETS = Memo(_find_target)


def torch_call(
    op: AtenOp, operands: Sequence[Any]
) -> tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]:
    """The function, args and kwargs that run `op`, given a tensor or other stand-in for each operand."""
    try:
        return bound_call(op.binding, operands)
    except ScopeIRError as error:
        raise op_error(op, str(error)) from None


def bound_call(
    binding: Binding, operands: Sequence[Any]
) -> tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]:
    return _TARGETS[binding.schema], *torch_arguments(binding, operands)


def torch_arguments(binding: Binding, operands: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The op need not be registered with torch."""
    schema = binding.schema
    values = binding.arguments(operands)
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    given_count = 0
    for argument in schema.arguments:
        value = torch_constant(values[argument.name], argument.base)
        if not argument.is_keyword_only:
            args.append(value)
            given_count = len(args) if argument.name in binding.given else given_count
        elif argument.name in binding.given:
            kwargs[argument.name] = value
    return tuple(args[:given_count]), kwargs


def run_op(op: AtenOp, operands: Sequence[Any]) -> list[Any]:
    """Run one op on real or meta tensors. Returns a value for each of its results."""
    target, args, kwargs = torch_call(op, operands)
    returned = target(*args, **kwargs)
    if type(returned) is int and returned.bit_length() > MAX_INTEGER_BITS:
        raise OverflowError("the result is too large for a size")
    return flat_results(returned) if op.schema.results else []
