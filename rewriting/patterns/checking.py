"""Compares a pattern with its replacement, on the weights of one match and otherwise on random data."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ...core.diagnostics import op_error
from ..editor import Editor
from .match import Match


def check_replacement(editor: Editor, match: Match, *functions: Callable[..., Any]) -> None:
    generator = torch.Generator().manual_seed(0)
    samples = [_sample(editor, argument, generator) for argument in match.args.values()]
    results = []
    for function in functions:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            result = function(*samples)
        results.append(result if isinstance(result, list | tuple) else [result])
    for wanted, given in zip(*results):
        # Rounding errors grow with the largest element, and with each op.
        slack = 32 * torch.finfo(wanted.dtype).eps if wanted.is_floating_point() else 0
        scale = float(wanted.nan_to_num(0, 0, 0).abs().max()) if slack and wanted.numel() else 0
        try:
            torch.testing.assert_close(given, wanted, rtol=0, atol=min(slack, 0.03) * scale, equal_nan=True)
        except AssertionError as error:
            message = "the replacement differs from the pattern on random inputs"
            raise op_error(match.ops[0], message, *filter(None, str(error).splitlines())) from None


def _sample(editor: Editor, value: Any, generator: torch.Generator) -> Any:
    if isinstance(value, int | float):
        return value
    if not value.is_tensor:
        return editor.in_example(editor.analyses.sizes.number(value.ssa))
    if (weight := editor.weight(value)) is not None:
        return weight
    data = torch.randn([*map(editor.in_example, value.shape)], generator=generator)
    return (data if value.dtype.is_floating_point or value.dtype.is_complex else data > 0).to(value.dtype)
