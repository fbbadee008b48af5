"""The part of `megengine.core.tensor` that models use."""

from . import dtype

__all__ = ["dtype"]
