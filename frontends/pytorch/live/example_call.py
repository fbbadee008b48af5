"""The example call of a capture: the model's parameters, and the flat inputs that they were given."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from torch import fx, nn

from ....core.errors import ScopeIRError
from ....core.sizes import substitute
from ....dialects.model.signature import Parameter
from ....dialects.model.trees import Tree
from ....runtime.inference import map_nested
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
            hooks = {name: value for name, value in vars(self).items() if "_hook" in name}
            self.__dict__ = vars(owner) | hooks  # Calling a method runs none of its module's hooks.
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
    return variables | {
        name: parameter.default for name, parameter in _python_signature(function).parameters.items()
    }


def carries_own_scopes(model: nn.Module) -> bool:
    """A graph has its scopes in its nodes, where only the export route looks."""
    return isinstance(model, fx.GraphModule) or hasattr(model, "_scopeir_runner")


Fixing = Literal["never", "with a warning", "quietly"]


class NamedSize(NamedTuple):
    low: int
    high: int | None
    example: int
    may_be_fixed: Fixing
    """Whether it becomes static if the model needs that."""


@dataclasses.dataclass
class ExampleCall:
    parameters: list[Parameter] = dataclasses.field(default_factory=list)
    leaves: list[Any] = dataclasses.field(default_factory=list)
    """The tensors, objects and dynamic integers in the inputs, in the order of the function's arguments."""
    given: list[str] = dataclasses.field(default_factory=list)
    """The parameters that the call passes, in their order."""
    positional_count: int = 0
    variadic: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    """For `*args` and `**kwargs`, the parameters that stand for them."""
    shapes: list[Any] = dataclasses.field(default_factory=list)
    """With dynamic sizes: each leaf's symbolic shape, or its symbol if it is an integer."""
    sizes: dict[str, NamedSize] = dataclasses.field(default_factory=dict)

    @property
    def leaf_names(self) -> list[str]:
        return [name for parameter in self.parameters for name in parameter.tree.leaf_names(parameter.name)]

    @property
    def examples(self) -> dict[str, int]:
        return {name: size.example for name, size in self.sizes.items()}

    @property
    def ranges(self) -> dict[str, tuple[int, int | None]]:
        return {name: (size.low, size.high) for name, size in self.sizes.items()}

    @property
    def keywords(self) -> list[str]:
        return self.given[self.positional_count :]

    def leaves_of(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """Of a call like this one, in the same order."""
        leaves: list[Any] = []
        take_apart([*args, *(kwargs[name] for name in self.keywords)], leaves, "the input")
        return leaves

    def with_leaves(self, leaves: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The args and kwargs, in new containers, around other leaves."""
        remaining, trees = iter(leaves), {parameter.name: parameter.tree for parameter in self.parameters}
        values = [put_together(trees[name], remaining, traced_as=name) for name in self.given]
        return tuple(values[: self.positional_count]), dict(
            zip(self.keywords, values[self.positional_count :])
        )

    def with_fixed(self, values: Mapping[str, int]) -> ExampleCall:
        """With some of the dynamic sizes made static."""
        shapes = map_nested(lambda size: substitute(size, values), self.shapes)
        sizes = {name: size for name, size in self.sizes.items() if name not in values}
        return dataclasses.replace(self, shapes=shapes, sizes=sizes)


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
    call = ExampleCall(positional_count=len(args))

    def add(name: str, value: Any, passing: str, default: Any = _Kind.empty) -> None:
        tree = take_apart(value, call.leaves, f"the input {name}")
        is_default = default is not _Kind.empty and repr(constant_tree(default)) == repr(tree)
        way = "keyword" if name in kwargs else "position"
        is_implied = not is_default and (way == "keyword") == (passing == "keyword")
        call.parameters.append(
            Parameter(name, tree, passing, is_default, given_by=None if is_implied else way)
        )
        call.given.append(name)

    for name, parameter in signature.parameters.items():
        passing = _PASSING.get(parameter.kind, "either")
        if parameter.kind is _Kind.VAR_POSITIONAL:
            call.variadic[name] = [f"{name}_{index}" for index in range(len(given.get(name, ())))]
            for item_name, value in zip(call.variadic[name], given.get(name, ())):
                add(item_name, value, "positional")
        elif parameter.kind is _Kind.VAR_KEYWORD:
            call.variadic[name] = list(given.get(name, ()))
            for keyword, value in given.get(name, {}).items():
                add(keyword, value, "keyword")
        elif name in given:
            add(name, given[name], passing, parameter.default)
        else:
            call.parameters.append(
                Parameter(name, constant_tree(parameter.default) or Tree("unset"), passing, True)
            )
    return call
