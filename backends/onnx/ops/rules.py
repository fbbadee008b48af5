"""Decompositions, written in PyTorch, of the ops that ONNX lacks and `decompose` leaves whole."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

RULES: dict[str, Callable[..., Any]] = {}
