"""Passes that change only some of a program's layers."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from xdsl.passes import ModulePass

from ..core.document import Document
from ..core.errors import ScopeIRWarning
from ..core.layer_globs import LayerGlobs
from ..core.node import Node
from ..passes.infrastructure.manager import run_passes
from ..passes.replace import Replace
from ..rewriting.editor import Editor


def can_confine(step: ModulePass) -> bool:
    """Our own passes without `only` and `skip` are exact, so they may as well change all layers."""
    is_users_function = hasattr(step, "run_on") and not type(step).__module__.startswith("scopeir.")
    return is_users_function or _has_layer_options(step)


def changed_copy(
    document: Document, steps: Sequence[ModulePass], only: Sequence[str] = (), skip: Sequence[str] = ()
) -> Document:
    """With the passes applied to the layers `only`, or to all, but for those that match the globs `skip`."""
    changed = document.clone()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ScopeIRWarning)  # Such as that a pattern matches nothing there.
        run_passes(changed, [_confined(step, only, skip) if can_confine(step) else step for step in steps])
    return changed


def _has_layer_options(step: ModulePass) -> bool:
    return {"only", "skip"} <= {field.name for field in dataclasses.fields(step)}


def _globs(option: Any) -> tuple[str, ...]:
    return (option,) if isinstance(option, str) and option else tuple(option or ())


def _confined(step: Any, only: Sequence[str], skip: Sequence[str]) -> Any:
    if not _has_layer_options(step):
        return lambda editor: step.run_on(_ConfinedEditor(editor, only, skip))
    own = LayerGlobs(_globs(step.only))
    chosen = tuple(scope for scope in only if not own or scope in own)
    if only and not chosen:
        return ()
    if isinstance(step, Replace):
        step = dataclasses.replace(step, expect=None)
    return dataclasses.replace(step, only=chosen or step.only, skip=(*_globs(step.skip), *skip))


class _ConfinedEditor:
    """Shows a pass the whole program, and drops its changes to the layers that are not chosen."""

    def __init__(self, editor: Editor, only: Sequence[str], skip: Sequence[str]) -> None:
        self._editor, self._only, self._skip = editor, LayerGlobs(only), LayerGlobs(skip)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._editor, name)

    def _is_chosen(self, scope: str | None) -> bool:
        return (not self._only or scope in self._only) and scope not in self._skip

    def _may_change(self, item: Any) -> bool:
        """A weight or an input belongs to the ops that read it."""
        nodes = [item] if isinstance(item, Node) else [item.producer] if item.producer else item.users
        return any(self._is_chosen(node.scope) for node in nodes)

    def replace(self, old: Any, new: Any, **options: Any) -> None:
        if self._may_change(old):
            self._editor.replace(old, new, **options)

    def erase(self, node: Node) -> None:
        if self._may_change(node):
            self._editor.erase(node)

    def set_weight(self, name: str, tensor: Any) -> None:
        if self._is_chosen(name.rpartition(".")[0]):
            self._editor.set_weight(name, tensor)

    def find(self, pattern: Callable[..., Any], **options: Any) -> list[Any]:
        return [match for match in self._editor.find(pattern, **options) if self._is_chosen(match.scope)]
