"""Makes xDSL's own rewriters carry provenance, so that a stock pass or pattern keeps scopes unchanged.

xDSL offers no hook for a walker that a pass builds for itself, so three methods are wrapped when a user's
pass first runs. The wrappers do nothing outside `provenance_inherited()`, which holds per thread.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import Rewriter

from .rewriter import inherit_location, inherit_user_name
from .xdsl_private import matched_op

_inheriting = ContextVar("inheriting", default=False)


@contextmanager
def provenance_inherited() -> Iterator[None]:
    _wrap_rewriters()
    token = _inheriting.set(True)
    try:
        yield
    finally:
        _inheriting.reset(token)


def _hand_over(old: Operation, new: Operation | Sequence[Operation]) -> None:
    if not _inheriting.get():
        return
    new_ops = (new,) if isinstance(new, Operation) else new
    for op in new_ops:
        inherit_location(op, old.location)
    if new_ops:
        inherit_user_name(old, new_ops[-1])


@cache
def _wrap_rewriters() -> None:
    announce = PatternRewriter.handle_operation_insertion
    pattern_replace = PatternRewriter.replace
    plain_replace = Rewriter.replace_op

    def handle_operation_insertion(self: PatternRewriter, op: Operation) -> None:
        if _inheriting.get() and (matched := matched_op(self)) is not None:
            inherit_location(op, matched.location)
        announce(self, op)

    def replace(self: PatternRewriter, op: Operation, new_ops: Any, *args: Any, **kwargs: Any) -> None:
        _hand_over(op, new_ops)
        pattern_replace(self, op, new_ops, *args, **kwargs)

    def replace_op(op: Operation, new_ops: Any, *args: Any, **kwargs: Any) -> None:
        _hand_over(op, new_ops)
        plain_replace(op, new_ops, *args, **kwargs)

    PatternRewriter.handle_operation_insertion = handle_operation_insertion
    PatternRewriter.replace = replace
    Rewriter.replace_op = staticmethod(replace_op)
