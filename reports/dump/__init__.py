"""What is in a model file: one report, as a dict, as text or as a page."""

from .report import model_info

__all__ = ["model_info"]
