"""The translations: for each op, a function of the graph builder and the op's arguments, in schema order."""

from . import (  # noqa: F401
    attention,
    elementwise,
    images,
    indexing,
    layers,
    linalg,
    numbers,
    polynomials,
    quantized,
    random,
    recurrent,
    reductions,
    rules,
    shapes,
    special_functions,
    spectra,
)
from .table import RULES, TRANSLATIONS

__all__ = ["RULES", "TRANSLATIONS"]
