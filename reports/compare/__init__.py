"""The first layer at which two programs, or a model and a program, compute different values."""

from .comparison import Comparison, LayerComparison, compare

__all__ = ["Comparison", "LayerComparison", "compare"]
