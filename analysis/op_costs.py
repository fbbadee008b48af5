"""Moved to flops.py."""

from .flops import Flops, flops_of

__all__ = ["Flops", "flops_of"]
