"""The translations: for each op, a function of the graph builder and the op's arguments, in schema order."""

from . import attention, elementwise, images, indexing, layers, numbers, random, recurrent, reductions, shapes  # noqa: F401
from .rules import RULES
from .table import TRANSLATIONS

__all__ = ["RULES", "TRANSLATIONS"]
