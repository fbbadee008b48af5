"""Makes a pass of a plain function: `def my_pass(editor, option=default)`, or one of ours that takes a module."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...core.xdsl_private import OpSnapshot, erase_op
from ...dialects.context import weights_of
from ...dialects.model.declarations import params_of
from ...dialects.structure import functions_of

if TYPE_CHECKING:
    from ...core.document import Document
    from ...rewriting.editor import Editor


def edit(ctx: Context, module: ModuleOp, function: Callable[[Editor], object]) -> None:
    """Give each of the module's functions to `function`.

    New ops cannot see autocast, so its casts are written out first. That is undone if no op changes.
    """
    from ...analysis.manager import take_analyses
    from ...rewriting.editor import Editor
    from ..inline_autocast import has_autocast, inline_autocast

    weights, with_regions = weights_of(ctx), OpSnapshot(module) if has_autocast(module) else None
    if with_regions:
        inline_autocast(module, weights)
    has_changed = False
    for body in functions_of(module):
        editor = Editor(take_analyses(ctx, body), weights, _lower)
        function(editor)
        has_changed |= editor.finish()
    if with_regions and not has_changed:
        kept = params_of(module)
        with_regions.restore()
        for name, param in params_of(module).items():
            if name not in kept:
                erase_op(param)


def _lower(document: Document, is_kept: Any) -> None:
    from ..decompose import decompose

    decompose(document.module, is_kept, None, document.weights)


def is_pass_function(item: Any) -> bool:
    """A public function that takes `editor`, and then only options. Any other is a helper."""
    if not inspect.isfunction(item) or item.__name__.startswith("_"):
        return False
    parameters = list(inspect.signature(item).parameters.values())
    if not parameters or not (parameters[0].name == "editor" or "Editor" in str(parameters[0].annotation)):
        return False
    return all(map(_is_option, parameters[1:]))


def _is_option(parameter: inspect.Parameter) -> bool:
    is_plain = getattr(parameter.annotation, "__name__", parameter.annotation) in (
        "bool",
        "int",
        "float",
        "str",
    )
    return is_plain or parameter.default is not parameter.empty or parameter.kind is parameter.KEYWORD_ONLY


def pass_from_function(function: Callable[..., object]) -> type[ModulePass]:
    """Its options are the parameters after the editor."""
    options = list(inspect.signature(function).parameters.values())[1:]

    def run_on(self: ModulePass, editor: Editor) -> object:
        return function(editor, **vars(self))

    def apply(self: Any, ctx: Context, op: ModuleOp) -> None:
        edit(ctx, op, self.run_on)

    return _pass_class(function, options, apply=apply, run_on=run_on, sees_calls=False)


def pass_from_module_function(function: Callable[..., object]) -> type[ModulePass]:
    """Its options are the keyword-only parameters. After the module, it may ask for `context` and `weights`."""
    parameters = inspect.signature(function).parameters

    def apply(self: ModulePass, ctx: Context, op: ModuleOp) -> None:
        offered = {"context": ctx, "weights": weights_of(ctx)}
        function(op, **{name: offered[name] for name in offered if name in parameters}, **vars(self))

    options = [option for option in parameters.values() if option.kind is option.KEYWORD_ONLY]
    return _pass_class(function, options, apply=apply)


def _pass_class(function: Any, options: list[inspect.Parameter], **members: Any) -> type[ModulePass]:
    """A dataclass with the function's name and docstring."""
    fields = [
        (option.name, _annotation(option), _field(option))
        for option in options
        if option.kind not in (option.VAR_POSITIONAL, option.VAR_KEYWORD)
    ]
    named = getattr(function, "func", function)  # Inside a functools.partial.
    name = getattr(named, "__name__", type(named).__name__)
    members["__doc__"] = inspect.getdoc(function) or ""
    made = dataclasses.make_dataclass(
        name, fields, bases=(ModulePass,), namespace=members, frozen=True, kw_only=True
    )
    made.name, made.__module__ = name.replace("_", "-"), getattr(named, "__module__", None) or "__main__"
    return made


def _field(option: inspect.Parameter) -> Any:
    if isinstance(option.default, list | dict | set):
        return dataclasses.field(default_factory=option.default.copy)
    return (
        dataclasses.field() if option.default is option.empty else dataclasses.field(default=option.default)
    )


def _annotation(option: inspect.Parameter) -> Any:
    """Without one, the default tells the option's type."""
    if option.annotation is not option.empty:
        return option.annotation
    return str if option.default in (None, option.empty) else type(option.default)
