"""Watches the calls of torch's Python API that never reach the dispatcher."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ....runtime.torch_private import HigherOrderOperator
from .recorder import Recorder
from .refusal import USES_AUTOGRAD, higher_order, reads_values
from .stand_ins import VALUE_READERS, StandIn
from .torch_private import SET_DATA, innermost_transform, is_differentiating

_Handler = Callable[["PythonCalls", Any, tuple[Any, ...], dict[str, Any]], Any]


class PythonCalls(TorchFunctionMode):
    """Being active also turns off the fused fast paths of torch's attention and transformer layers."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        handler = _HANDLERS.get(func)
        if handler is not None:
            return handler(self, func, args, kwargs or {})
        self._check(func, types)
        return func(*args, **kwargs) if kwargs else func(*args)

    def _check(self, func: Any, types: Any) -> None:
        if types:
            for cls in types:
                if cls is not StandIn and cls is not torch.Tensor and cls is not torch.nn.Parameter:
                    self.recorder.refuse(
                        f"{cls.__name__} overrides torch's functions, and a trace would leave out its rules"
                    )
        if isinstance(func, HigherOrderOperator):
            self.recorder.refuse(higher_order(repr(func.name())))
        if innermost_transform() is not None and is_differentiating():
            self._use_autograd(func, (), {})

    def _read_values(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.recorder.refuse(reads_values(VALUE_READERS[func.__name__]))

    def _use_autograd(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.recorder.refuse(USES_AUTOGRAD)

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
            return self.recorder.record_idle_contiguous(
                result, kwargs.get("memory_format", torch.contiguous_format)
            )
        return result

    def _set_data(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.recorder.rebind(*args)

    def _index(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if type(args[1]) is tuple and any(type(each) is list and _holds_tensor(each) for each in args[1]):
            self.recorder.refuse(reads_values("indexing with a list of tensors (use torch.stack)"))
        self._check(func, ())
        return func(*args)

    def _set_autograd_state(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """No program depends on it, and the model's own tensors must keep theirs."""
        if type(args[0]) is StandIn:
            return func(*args, **kwargs)
        return args[0] if func is _Tensor.requires_grad_ else None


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
    _Tensor.__getitem__: PythonCalls._index,
    _Tensor.__setitem__: PythonCalls._index,
    _Tensor.requires_grad_: PythonCalls._set_autograd_state,
    vars(torch.Tensor.__base__)["requires_grad"].__set__: PythonCalls._set_autograd_state,
    vars(torch.Tensor.__base__)["grad"].__set__: PythonCalls._set_autograd_state,
    SET_DATA: PythonCalls._set_data,
}
