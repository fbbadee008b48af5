"""Values without data that stand for a call's operands while it is traced."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch

from ...dialects.types import BOOL, FLOAT, TensorInfo
from ...runtime.values import TORCH_DTYPES
from .template import Call, Symbol, TraceError
from .torch_private import assume_at_least, autocast_on, enable_python_dispatcher, fake_mode, isolated


class Setting(NamedTuple):
    """One way to trace. Each is slower or assumes more than the one before it."""

    device: str
    """On "meta" no composite picks a kernel of one device; on "cpu" a tensor constant keeps its data."""
    is_fake: bool
    smallest_size: int = 0
    keeps_composites: bool = True
    autocast: str | None = None
    """The dtype that autocast lowers to on the device, if it is on."""


def settings_for(call: Call) -> list[Setting]:
    if call.is_static:
        return [Setting("meta", is_fake=False), Setting("cpu", is_fake=True)]
    # torch.export itself takes a dynamic size to be at least 2, so this last resort assumes nothing new.
    return [Setting(device, True, smallest) for smallest in (0, 2) for device in ("meta", "cpu")]


class StandIns(NamedTuple):
    operands: list[Any]
    symbols: dict[Symbol, torch.SymInt]


@contextmanager
def stand_ins(call: Call, setting: Setting) -> Iterator[StandIns]:
    """Dynamic sizes are symbols without example values, so a branch on one raises and is never baked in."""
    shape_env: Any = None
    symbols: dict[Symbol, torch.SymInt] = {}

    def integer(size: int | Symbol) -> Any:
        if not isinstance(size, Symbol):
            return size
        if size not in symbols:
            symbols[size] = shape_env.create_unbacked_symint()
            if size.is_size:
                assume_at_least(shape_env, symbols[size], setting.smallest_size)
        return symbols[size]

    def stand_in(operand: Any) -> Any:
        if type(operand) is TensorInfo:
            shape = [integer(size) for size in operand.shape]  # pyright: ignore[reportArgumentType]
            return torch.empty(shape, dtype=TORCH_DTYPES[operand.dtype], device=setting.device)
        if type(operand) is Symbol:
            return integer(operand)
        if operand in (FLOAT, BOOL):
            return (
                shape_env.create_unbacked_symfloat()
                if operand == FLOAT
                else shape_env.create_unbacked_symbool()
            )
        raise TraceError(f"it takes a value of type {operand}")

    with ExitStack() as stack:
        stack.enter_context(isolated(setting.keeps_composites))
        if setting.autocast is not None:
            stack.enter_context(
                autocast_on(torch.device(setting.device).type, TORCH_DTYPES[setting.autocast])
            )
        if setting.is_fake:
            from torch.fx.experimental.symbolic_shapes import ShapeEnv

            shape_env = ShapeEnv(should_record_events=False)
            stack.enter_context(fake_mode(shape_env))
            stack.enter_context(enable_python_dispatcher())
        yield StandIns([stand_in(operand) for operand in call.operands], symbols)
