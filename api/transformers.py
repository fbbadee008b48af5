"""The way in from the transformers library."""

from typing import Any

from .program import Program


def from_transformers(model: Any, trust: bool = False) -> Program:
    """Capture a transformers model, or load one by its name or folder, with dynamic sizes.

    A language model becomes one program for the prompt and for each later token, which takes and returns a
    `DynamicCache`; its module has `generate`. Code that comes with a model runs only with `trust`.
    """
    from ..frontends.transformers.capture import capture_transformers_model

    return Program(capture_transformers_model(model, trust))
