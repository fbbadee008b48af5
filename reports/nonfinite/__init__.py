"""The first op whose result holds a NaN or an infinity."""

from .finding import NonfiniteNode, find_nonfinite

__all__ = ["NonfiniteNode", "find_nonfinite"]
