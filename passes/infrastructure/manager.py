"""Runs passes, and checks that the IR is valid and that no op has lost its scope.

A check costs as much as a small pass, so our own passes share one when they follow each other unobserved.
"""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import groupby, zip_longest
from typing import TypeAlias

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import GreedyRewritePatternApplier, PatternRewriteWalker, RewritePattern

from ...core.diagnostics import op_diagnostic
from ...core.document import Document
from ...core.errors import Diagnostic, ScopeIRError, first_line, last_line_in
from ...core.inheritance import provenance_inherited
from ...core.names import kind_of
from ...core.performance import collector_paused
from ...core.provenance import origins
from ...dialects.context import ProgramContext
from ...dialects.functions import calls_expanded
from ...dialects.structure import computing_ops
from ...dialects.validity import check_module
from .edited_types import check_types_for_pass
from .function_pass import pass_from_function
from .pipeline import Pipeline, parse_pipeline

PassLike: TypeAlias = "str | ModulePass | RewritePattern | Callable[..., object] | Iterable[PassLike]"
AfterPass: TypeAlias = Callable[[str, float], None]
"""Told each pass's name and its CPU seconds, once its result has been checked."""

_RENAMING = ("name-scopes", "unique-names", "propagate-scopes")
"""They only set names and add scopes, so their result needs no check."""
_SEEING_CALLS = (*_RENAMING, "inline", "outline", "partition")
"""Our other passes get flat code. A user's xDSL pass gets the module as it is."""


@dataclasses.dataclass(frozen=True)
class _Patterns(ModulePass):
    patterns: tuple[RewritePattern, ...]

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        applier = GreedyRewritePatternApplier(list(self.patterns), dce_enabled=False)
        PatternRewriteWalker(applier).rewrite_module(op)


def pass_name(step: ModulePass) -> str:
    if isinstance(step, _Patterns):
        return "+".join(type(pattern).__name__ for pattern in step.patterns)
    return getattr(step, "name", type(step).__name__)


def _flattened(passes: PassLike) -> Iterator[ModulePass | RewritePattern]:
    if isinstance(passes, str):
        yield from _flattened(parse_pipeline(passes))
    elif isinstance(passes, type) and issubclass(passes, ModulePass | RewritePattern):
        try:
            instance = passes()
        except TypeError as error:
            advice = f"pass an instance, such as {passes.__name__}(...)"
            raise ScopeIRError(
                f"cannot make the pass from its class: {first_line(error)}; {advice}"
            ) from error
        yield from _flattened(instance)
    elif isinstance(passes, Pipeline):
        yield from _flattened(passes.steps())
    elif isinstance(passes, ModulePass | RewritePattern):
        yield passes
    elif isinstance(passes, Iterable):
        for item in passes:
            yield from _flattened(item)
    elif callable(passes):
        yield from _flattened(pass_from_function(passes))
    else:
        kinds = "a name, a function of an editor, a ModulePass or a RewritePattern"
        raise ScopeIRError(f"a pass is {kinds}, not a {type(passes).__name__}")


def resolve_passes(passes: PassLike) -> list[ModulePass]:
    """Patterns that stand next to each other are applied together, until none matches."""
    steps: list[ModulePass] = []
    for _, group in groupby(_flattened(passes), lambda step: isinstance(step, RewritePattern)):
        members = list(group)
        patterns = tuple(step for step in members if isinstance(step, RewritePattern))
        steps += (
            [_Patterns(patterns)] if patterns else [step for step in members if isinstance(step, ModulePass)]
        )
    return steps


def run_passes(document: Document, passes: PassLike, after_each: Sequence[AfterPass] = ()) -> None:
    """In place. After an error the document may be half rewritten."""
    steps = resolve_passes(passes)
    context = ProgramContext(document.weights, allow_unregistered=True)
    with collector_paused():
        only_renames = all(_is_ours(step) and pass_name(step) in _RENAMING for step in steps)
        has_scope = {} if only_renames else _scoped_ops(document.module)
        unchecked: list[str] = []
        for step, following in zip_longest(steps, steps[1:]):
            name, start = pass_name(step), time.process_time()
            check_types_for_pass(document, name)
            document.keeps_gradients = document.keeps_gradients and _keeps_gradients(step, document.module)
            _apply(step, name, context, document.module)
            unchecked.append(name)
            if not only_renames and (after_each or not (_is_ours(step) and _is_ours(following))):
                has_scope = _check(" or ".join(map(repr, unchecked)), document.module, has_scope)
                unchecked.clear()
            seconds = time.process_time() - start
            for observe in after_each:
                observe(name, seconds)


def _keeps_gradients(step: ModulePass, module: ModuleOp) -> bool:
    """Any other pass keeps only the values."""
    name = pass_name(step) if _is_ours(step) else ""
    if name in ("functionalize", "cse", "dce"):
        return not any(op.name.startswith(("aten.detach", "aten.data")) for op in computing_ops(module))
    return name.startswith("verify-") or name.endswith(("-scopes", "-names")) or name in ("outline", "inline")


def _is_ours(step: ModulePass | None) -> bool:
    return type(step).__module__.startswith("scopeir.") and not isinstance(step, _Patterns)


def _apply(step: ModulePass, name: str, context: ProgramContext, module: ModuleOp) -> None:
    sees_calls = name in _SEEING_CALLS if _is_ours(step) else getattr(step, "sees_calls", True)
    try:
        with (
            nullcontext() if sees_calls else calls_expanded(module),
            nullcontext() if _is_ours(step) else provenance_inherited(),
        ):
            step.apply(context, module)
    except (ScopeIRError, Warning):
        raise
    except Exception as error:
        message = f"the pass '{name}' failed: {type(error).__name__}: {first_line(error)}"
        home = None if _is_ours(step) else type(step).__module__
        line = last_line_in(error, lambda namespace: namespace.get("__name__") == home)
        raise ScopeIRError(Diagnostic(message, line)) from error


def _scoped_ops(module: ModuleOp) -> dict[Operation, bool]:
    return {op: bool(origins(op.location)) for op in computing_ops(module)}


def _check(name: str, module: ModuleOp, before: dict[Operation, bool]) -> dict[Operation, bool]:
    try:
        check_module(module)
    except ScopeIRError as error:
        prefix = f"the pass {name} left invalid IR: "
        raise ScopeIRError(
            [Diagnostic(prefix + d.message, d.position, d.notes) for d in error.diagnostics]
        ) from None
    after = _scoped_ops(module)
    if not all(after.values()):
        # A new op may stem from one without a scope, if there was any such.
        new_ops_need_scope = bool(before) and all(before.values())
        lost = [op for op, has_scope in after.items() if not has_scope and before.get(op, new_ops_need_scope)]
        if lost:
            advice = (
                "insert new ops through a rewriter, which gives them the location of the op that it rewrites"
            )
            message = "the pass {} broke provenance: it left '{}' without a scope"
            raise ScopeIRError(
                [op_diagnostic(op, message.format(name, kind_of(op)), advice) for op in lost[:20]]
            )
    return after
