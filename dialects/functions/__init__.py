"""Calls between a program's functions. The scopes in a function are relative to the scope of each call of it.

Whatever runs, rewrites or measures a program works on the inlined form, so none of them knows about calls.
"""

from .inlining import CallBoundary, CallEnd, ExternalCall, inline_calls, inlined, mark_call, walk_calls
from .outlining import SymbolNames, calls_expanded, marked_ranges, outline_marked

__all__ = [
    "CallBoundary",
    "CallEnd",
    "ExternalCall",
    "SymbolNames",
    "calls_expanded",
    "inline_calls",
    "inlined",
    "mark_call",
    "marked_ranges",
    "outline_marked",
    "walk_calls",
]
