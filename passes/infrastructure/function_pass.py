"""Makes a pass of a plain function `def my_pass(editor, option=default)`."""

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
    """The pass is named after the function, and its fields are the parameters after the first."""
    fields = []
    for option in list(inspect.signature(function).parameters.values())[1:]:
        has_default = option.default is not option.empty
        if option.kind not in (option.VAR_POSITIONAL, option.VAR_KEYWORD):
            default: Any = option.default if has_default else dataclasses.MISSING
            is_mutable = isinstance(default, list | dict | set)
            field = (
                dataclasses.field(default_factory=default.copy)
                if is_mutable
                else dataclasses.field(default=default)
            )
            fields.append((option.name, _annotation(option), field))

    def run_on(self: ModulePass, editor: Editor) -> object:
        return function(editor, **{name: getattr(self, name) for name, *_ in fields})

    def apply(self: Any, ctx: Context, op: ModuleOp) -> None:
        edit(ctx, op, self.run_on)

    named = getattr(function, "func", function)  # Inside a functools.partial.
    name = getattr(named, "__name__", type(named).__name__)
    members = {
        "apply": apply,
        "run_on": run_on,
        "sees_calls": False,
        "__doc__": inspect.getdoc(function) or "",
    }
    made = dataclasses.make_dataclass(
        name, fields, bases=(ModulePass,), namespace=members, frozen=True, kw_only=True
    )
    made.name, made.__module__ = name.replace("_", "-"), getattr(named, "__module__", None) or "__main__"
    return made


def _annotation(option: inspect.Parameter) -> Any:
    """Without one, the default tells the option's type."""
    if option.annotation is not option.empty:
        return option.annotation
    return str if option.default in (None, option.empty) else type(option.default)
