"""Size expressions, such as `past + seq` or `(h + 1) // 2`, and what is known about them. Imports no torch."""

from .expr import (
    Expr,
    Number,
    Size,
    compute,
    evaluate,
    exact_quotient,
    fold,
    isolate,
    kind_of_number,
    names_in,
    solve,
    substitute,
    symbol,
    terms_of,
)
from .facts import Facts
from .functions import FUNCTIONS, result_kind
from .parser import parse_size

__all__ = [
    "FUNCTIONS",
    "Expr",
    "Facts",
    "Number",
    "Size",
    "compute",
    "evaluate",
    "exact_quotient",
    "fold",
    "isolate",
    "kind_of_number",
    "names_in",
    "parse_size",
    "result_kind",
    "solve",
    "substitute",
    "symbol",
    "terms_of",
]
