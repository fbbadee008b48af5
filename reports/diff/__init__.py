"""Which modules two programs do not have in common."""

from .difference import Diff, diff

__all__ = ["Diff", "diff"]
