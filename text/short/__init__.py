"""A program as people read it: nested by layer, with repeated layers folded. Imports no torch."""

from .changes import short_changes
from .view import ShortView, short_view

__all__ = ["ShortView", "short_changes", "short_view"]
