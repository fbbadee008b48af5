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
    shapes,
    spectra,
)
from .table import TRANSLATIONS

__all__ = ["TRANSLATIONS"]
