"""The example call of a capture: the model's parameters, and the flat inputs that they were given."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import fx, nn

from ....core.errors import ScopeIRError
from ....dialects.model.signature import Parameter
from ....dialects.model.trees import Tree
from ....runtime.torch_private import own_children
from ....runtime.trees import constant_tree, put_together, take_apart
from ...python_state.plain_objects import attributes_of, global_names, is_plain_object

_Kind = inspect.Parameter
_PASSING = {_Kind.POSITIONAL_ONLY: "positional", _Kind.KEYWORD_ONLY: "keyword"}
_ANY_ARGUMENTS = inspect.Signature([_Kind("args", _Kind.VAR_POSITIONAL), _Kind("kwargs", _Kind.VAR_KEYWORD)])


class FunctionModule(nn.Module):
    """A plain function as a module. The modules that it names are its children.

    A method of a module takes that module's children and state instead.
    """

    function_name: str

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        if isinstance(owner := getattr(function, "__self__", None), nn.Module):
            self.__dict__ = vars(owner).copy()
        else:
            own_children(self).update(_named_modules(function))
        # torch.export needs a Python signature, which a builtin such as torch.matmul lacks.
        is_builtin = _python_signature(function) is _ANY_ARGUMENTS
        forward = function.__call__ if _is_callable_object(function) else function
        self.__dict__["forward"] = (
            (lambda *args, **kwargs: function(*args, **kwargs)) if is_builtin else forward
        )
        named = function if hasattr(function, "__qualname__") else type(function)
        name = named.__name__ if is_builtin else named.__qualname__
        home = getattr(named, "__module__", None)
        self.__dict__["function_name"] = f"{home}.{name}" if home else name


def _is_callable_object(function: Any) -> bool:
    """torch.export takes its method, but not the object itself."""
    return is_plain_object(function) and not hasattr(function, "__wrapped__")


def _named_modules(function: Callable[..., Any]) -> dict[str, nn.Module]:
    return {
        name: value
        for name, value in _variables(function).items()
        if isinstance(value, nn.Module) and not hasattr(nn.Module, name) and not carries_own_scopes(value)
    }


def _variables(function: Callable[..., Any]) -> dict[str, Any]:
    """A function's closure, its bound arguments and the globals that its code mentions; an object's attributes."""
    if isinstance(function, nn.Module):
        return {"model": function}
    if isinstance(function, functools.partial):
        bound = dict(zip(_python_signature(function.func).parameters, function.args))
        return _variables(function.func) | bound | function.keywords
    if _is_callable_object(owner := getattr(function, "__self__", function)):
        return dict(attributes_of(owner))
    if not inspect.isfunction(function := inspect.unwrap(function)):
        return {}
    code = function.__code__
    variables = {name: function.__globals__.get(name) for name in global_names(function)}
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # Not assigned yet.
            variables[name] = cell.cell_contents
    return variables | {name: each.default for name, each in _python_signature(function).parameters.items()}


def carries_own_scopes(model: nn.Module) -> bool:
    """A graph has its scopes in its nodes, where only the export route looks."""
    return isinstance(model, fx.GraphModule) or hasattr(model, "_scopeir_runner")


@dataclasses.dataclass
class ExampleCall:
    parameters: list[Parameter]
    leaves: list[Any]
    """The tensors and objects in the inputs, in the order of the function's arguments."""
    positional: list[Tree]
    keywords: dict[str, Tree]
    """In the order of the parameters."""

    @property
    def leaf_names(self) -> list[str]:
        return [name for parameter in self.parameters for name in parameter.tree.leaf_names(parameter.name)]

    def with_leaves(self, leaves: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The args and kwargs, in new containers, around other leaves."""
        remaining = iter(leaves)
        args = tuple(put_together(tree, remaining) for tree in self.positional)
        return args, {name: put_together(tree, remaining) for name, tree in self.keywords.items()}


def _python_signature(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):  # A builtin, such as torch.add.
        return _ANY_ARGUMENTS


def describe_call(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> ExampleCall:
    signature = _python_signature(function)
    try:
        given = signature.bind(*args, **kwargs).arguments
    except TypeError as error:
        names = ", ".join(signature.parameters)
        raise ScopeIRError(
            f"the example inputs do not fit the model, which takes ({names}): {error}"
        ) from None
    call = ExampleCall([], [], [], {})

    def add(name: str, value: Any, passing: str, default: Any = _Kind.empty) -> None:
        tree = take_apart(value, call.leaves, f"the input {name}")
        is_default = default is not _Kind.empty and repr(constant_tree(default)) == repr(tree)
        call.parameters.append(Parameter(name, tree, passing, is_default))
        if len(call.positional) < len(args):
            call.positional.append(tree)
        else:
            call.keywords[name] = tree

    for name, parameter in signature.parameters.items():
        passing = _PASSING.get(parameter.kind, "either")
        if parameter.kind is _Kind.VAR_POSITIONAL:
            for index, value in enumerate(given.get(name, ())):
                add(f"{name}_{index}", value, "positional")
        elif parameter.kind is _Kind.VAR_KEYWORD:
            for keyword, value in given.get(name, {}).items():
                add(keyword, value, "keyword")
        elif name in given:
            add(name, given[name], passing, parameter.default)
        else:
            call.parameters.append(
                Parameter(name, constant_tree(parameter.default) or Tree("unset"), passing, True)
            )
    return call
