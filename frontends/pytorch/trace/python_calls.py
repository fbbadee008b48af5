"""Watches the calls of torch's Python API that never reach the dispatcher."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ....runtime.torch_private import HigherOrderOperator
from .recorder import Recorder
from .refusal import reads_values
from .stand_ins import VALUE_READERS, StandIn
from .torch_private import SET_DATA, innermost_transform, is_differentiating

_Handler = Callable[["PythonCalls", Any, tuple[Any, ...], dict[str, Any]], Any]


class PythonCalls(TorchFunctionMode):
    """Being active also turns off the fused fast paths of torch's attention and transformer layers."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder
        self.rebound: dict[int, torch.Tensor] = {}
        """For each real tensor whose `.data` was assigned, by id, what it was assigned."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        handler = _HANDLERS.get(func)
        if handler is not None:
            return handler(self, func, args, kwargs or {})
        if types:
            for cls in types:
                if cls is not StandIn and cls is not torch.Tensor and cls is not torch.nn.Parameter:
                    self.recorder.refuse(
                        f"{cls.__name__} overrides torch's functions, and a trace would leave out its rules"
                    )
        if isinstance(func, HigherOrderOperator):
            self.recorder.refuse(
                f"'{func.name()}' is a higher-order operator, whose bodies a trace would not keep"
            )
        if innermost_transform() is not None and is_differentiating():
            self._use_autograd(func, args, {})
        return func(*args, **kwargs) if kwargs else func(*args)

    def _read_values(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.recorder.refuse(reads_values(VALUE_READERS[func.__name__]))

    def _use_autograd(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.recorder.refuse("forward uses autograd, which a trace does not record")

    def _make_from_data(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for data in (*args, *kwargs.values()):
            if isinstance(data, list | tuple) and _holds_tensor(data):
                self.recorder.refuse(
                    reads_values(f"{func.__name__}() of a list of tensors (use torch.stack)")
                )
        return func(*args, **kwargs)

    def _contiguous(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        if result is args[0] and innermost_transform() is None:
            self.recorder.record_idle_contiguous(result, kwargs.get("memory_format", torch.contiguous_format))
        return result

    def _set_data(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tensor, source = args
        if type(tensor) is not StandIn:
            self.rebound[id(tensor)] = tensor
        self.recorder.rebind(tensor, source)


def _holds_tensor(data: list[Any] | tuple[Any, ...]) -> bool:
    return any(
        _holds_tensor(item) if isinstance(item, list | tuple) else isinstance(item, torch.Tensor)
        for item in data
    )


_Tensor = torch.Tensor
_HANDLERS: dict[Any, _Handler] = {
    **{getattr(_Tensor, name): PythonCalls._read_values for name in VALUE_READERS if hasattr(_Tensor, name)},
    **dict.fromkeys(
        (torch.tensor, torch.as_tensor, torch.asarray, _Tensor.new_tensor, _Tensor.new),
        PythonCalls._make_from_data,
    ),
    **dict.fromkeys(
        (torch.autograd.grad, torch.autograd.backward, _Tensor.backward), PythonCalls._use_autograd
    ),
    _Tensor.contiguous: PythonCalls._contiguous,
    SET_DATA: PythonCalls._set_data,
}
