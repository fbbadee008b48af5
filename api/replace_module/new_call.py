"""Captures the module that takes a layer's place, at the types of one call of that layer."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from types import MethodType
from typing import Any

import torch
from torch import nn

from ...core.document import Document
from ...core.errors import ScopeIRError
from ...core.sizes import Expr, compute, parse_size, substitute
from ...dialects.model.signature import read_signature
from ...dialects.structure import entry_function
from ...frontends.pytorch.live.example_call import FunctionModule
from ...frontends.pytorch.live.layer_arguments import Describer, rebuilt
from ...rewriting.editor import Editor
from ...rewriting.graph import Value
from ..program import document_of
from ..pytorch import from_torch

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
Inputs = Mapping[str, Value | Expr]


def as_module(new: Callable[..., Any]) -> nn.Module:
    return new if isinstance(new, nn.Module) else FunctionModule(new)


def _arguments_for(new: Callable[..., Any], args: Any, kwargs: Any, old_names: Sequence[str]) -> Arguments:
    """The old layer's arguments, less those that `new` has no parameter for.

    A parameter that no keyword names gets the argument at its position in the old layer's `forward`.
    """
    try:
        parameters = list(inspect.signature(getattr(new, "forward", new)).parameters.values())
    except (TypeError, ValueError):  # A built-in function of torch.
        return tuple(item for item in (*args, *kwargs.values()) if isinstance(item, torch.Tensor)), {}
    kinds, names = {item.kind for item in parameters}, {item.name for item in parameters}
    positional = [item for item in parameters if item.kind <= item.POSITIONAL_OR_KEYWORD]
    args = args if inspect.Parameter.VAR_POSITIONAL in kinds else args[: len(positional)]
    kwargs = dict(kwargs)
    for parameter, old_name in list(zip(positional, old_names))[len(args) :]:
        if parameter.name in kwargs or old_name not in kwargs or old_name in names:
            break
        if parameter.default is parameter.empty:
            args = (*args, kwargs.pop(old_name))
    if inspect.Parameter.VAR_KEYWORD not in kinds:
        kwargs = {name: item for name, item in kwargs.items() if name in names}
    return args, kwargs


def capture_call(
    editor: Editor, new: Callable[..., Any], arguments: Arguments, inputs: Inputs, old_class: type[Any] | None
) -> Document:
    """A program that takes `inputs`, and gives a dict of the tensors in the result and the arguments, by path."""
    paths = list(inputs)
    old_names = list(inspect.signature(old_class.forward).parameters)[1:] if old_class else None

    def call(owner: nn.Module, leaves: list[Any]) -> dict[str, torch.Tensor]:
        args, kwargs = rebuilt(arguments, dict(zip(paths, leaves)))
        taken = (args, kwargs) if old_names is None else _arguments_for(new, args, kwargs, old_names)
        return Describer(owner).after_call(args, kwargs, owner(*taken[0], **taken[1]))

    examples = [_example(editor, item) for item in inputs.values()]
    sizes = _renamed_sizes(inputs)
    shapes = [_dynamic_shape(item, sizes) for item in inputs.values()]
    # As a method, it is captured with the module's own names.
    program = from_torch(
        MethodType(call, as_module(new)), (examples,), dynamic_shapes=(shapes,) if sizes else None
    )
    _check_conditions(editor, document_of(program), {str(size): old for old, size in sizes.items()})
    return document_of(program)


def _example(editor: Editor, item: Value | Expr) -> Any:
    if not isinstance(item, Value):
        return editor.in_example(item)
    return torch.zeros([*map(editor.in_example, item.shape)], dtype=item.dtype, device=item.device)


def _renamed_sizes(inputs: Inputs) -> dict[Expr, Any]:
    """Each dynamic size in the new program's symbols. One that no other size helps to compute is a symbol."""
    found = (item.shape if isinstance(item, Value) else [item] for item in inputs.values())
    sizes = list(dict.fromkeys(size for shape in found for size in shape if type(size) is Expr))
    symbols = {size: parse_size(f"n{index}") for index, size in enumerate(sizes)}
    plain = {size.text: symbols[size] for size in sizes if size.op == "symbol"}
    return {size: substitute(size, plain) if size.names <= plain.keys() else symbols[size] for size in sizes}


def _dynamic_shape(item: Value | Expr, sizes: dict[Expr, Any]) -> Any:
    if not isinstance(item, Value):
        return str(sizes[item]) if item in sizes else None
    return {dim: str(sizes[size]) for dim, size in enumerate(item.shape) if type(size) is Expr}


def _check_conditions(editor: Editor, document: Document, old_sizes: dict[str, Expr]) -> None:
    signature = read_signature(entry_function(document.module))
    conditions = [substitute(parse_size(guard), old_sizes) for guard in signature.guards]
    for name, (low, high) in signature.ranges.items():
        if name in old_sizes and (name in signature.sources or low > 2 or high is not None):
            conditions += [compute("ge", old_sizes[name], low)]
            conditions += [] if high is None else [compute("le", old_sizes[name], high)]
    for condition in conditions:
        if not editor.analyses.sizes.facts.decide(condition):
            raise ScopeIRError(
                f"it needs {condition}, which the program does not promise; capture with that range"
            )
