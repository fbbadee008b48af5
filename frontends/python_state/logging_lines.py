"""Finds the statements of a model's source that only keep a log, where no value can reach a result."""

from __future__ import annotations

import ast
import linecache
from types import FrameType

from ...core.performance import Memo

_LOGGING = {"print", "debug", "info", "warning", "warning_once", "warn", "error", "write", "add_scalar"}


def only_logs(frame: FrameType, is_formatting: bool) -> bool:
    """Whether the running statement is a call such as `print`, or an `if` around nothing else.

    Formatting may also make a message for later, in an assignment of an f-string.
    """
    logging, messages = _LINES["".join(linecache.getlines(frame.f_code.co_filename))]
    return frame.f_lineno in logging or (is_formatting and frame.f_lineno in messages)


def _logs(node: ast.AST, test: str = "") -> bool:
    match node:
        case ast.If(condition, body, others):
            return all(_logs(inner, ast.unparse(condition)) for inner in body + others)
        case ast.Expr(ast.Call(ast.Attribute(log, "pop" | "popleft" | "clear"))):
            return f"len({ast.unparse(log)})" in test  # It trims a log that has grown long.
        case ast.Expr(ast.Call(ast.Name(name) | ast.Attribute(_, name))):
            return name in _LOGGING and not any(map(_may_write, ast.walk(node)))
    return False


def _may_write(node: ast.AST) -> bool:
    return isinstance(node, ast.NamedExpr) or (isinstance(node, ast.Attribute) and node.attr.endswith("_"))


def _find_lines(source: str) -> tuple[set[int], set[int]]:
    logging: set[int] = set()
    messages: set[int] = set()
    try:
        statements = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt)]
    except SyntaxError:  # The file has changed since it was imported.
        statements = []
    for node in statements:
        is_message = isinstance(node, ast.Assign) and isinstance(node.value, ast.JoinedStr)
        if is_message or _logs(node):
            (messages if is_message else logging).update(range(node.lineno, (node.end_lineno or 0) + 1))
    return logging, messages


_LINES = Memo(_find_lines, 20)
