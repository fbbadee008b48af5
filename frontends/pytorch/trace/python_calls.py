"""Watches the calls of torch's Python API that never reach the dispatcher."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ....runtime.torch_private import HigherOrderOperator
from .recorder import Recorder
from .refusal import USES_AUTOGRAD, higher_order, reads_values
from .stand_ins import stand_in_slot
from .torch_private import SET_DATA, innermost_transform, is_differentiating, modes_off

_Handler = Callable[["PythonCalls", Any, tuple[Any, ...], dict[str, Any]], Any]
_VALUE_READERS = {
    "tolist": ".tolist()",
    "numpy": ".numpy()",
    "__array__": "conversion to a numpy array",
    "__dlpack__": "conversion through DLPack",
    "__repr__": "printing",
    "__format__": "formatting",
    "__reduce_ex__": "pickling",
    "data_ptr": ".data_ptr()",
    "const_data_ptr": ".const_data_ptr()",
    "storage": ".storage()",
    "untyped_storage": ".untyped_storage()",
    "apply_": ".apply_()",
    "map_": ".map_()",
    "map2_": ".map2_()",
    "__bool__": "a branch on a tensor",
    "__int__": "int()",
    "__float__": "float()",
    "__complex__": "complex()",
    "__index__": "using a tensor as an index or a size",
    "item": ".item()",
}
"""The methods of a tensor that expose its values, most of them without the dispatcher."""
_COPYING_READERS = {"tolist", "item", "__bool__", "__int__", "__float__", "__complex__", "__index__"}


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
                if cls is not torch.Tensor and cls is not torch.nn.Parameter:
                    self.recorder.refuse(
                        f"{cls.__name__} overrides torch's functions, and a trace would leave out its rules"
                    )
        if isinstance(func, HigherOrderOperator):
            self.recorder.refuse(higher_order(repr(func.name())))
        if innermost_transform() is not None and is_differentiating():
            self._use_autograd(func, (), {})

    def _read_values(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if func.__name__ in ("item", "__int__", "__float__", "__index__") and self.recorder.is_setting(
            args[0]
        ):
            return func(*args)
        if _is_constant(args[0]) and func.__name__ in _COPYING_READERS:
            return self.recorder.read_constants(func, args)
        if _is_constant(args[0]) and func.__name__ in ("numpy", "__array__"):
            shared = self.recorder.constant_to_share(args[0])
            with modes_off():
                return func(shared, *args[1:], **kwargs)
        self.recorder.refuse(reads_values(_VALUE_READERS[func.__name__]))

    def _deep_copy(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return args[0].clone()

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

    def _get_autograd_state(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """No stand-in has a history, so code that asks for one, as `jacobian` does, would compute zeros."""
        if torch.is_grad_enabled() and stand_in_slot(args[0]) is not None:
            self.recorder.refuse(USES_AUTOGRAD)
        return func(*args)

    def _set_autograd_state(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """No program depends on it, and the model's own tensors must keep theirs."""
        if stand_in_slot(args[0]) is not None:
            return func(*args, **kwargs)
        return args[0] if func is _Tensor.requires_grad_ else None


def _is_constant(tensor: torch.Tensor) -> bool:
    slot = stand_in_slot(tensor)
    return slot is not None and slot.memory.is_constant


def _holds_tensor(data: list[Any] | tuple[Any, ...]) -> bool:
    return any(
        _holds_tensor(item) if isinstance(item, list | tuple) else isinstance(item, torch.Tensor)
        for item in data
    )


_Tensor = torch.Tensor
_PROPERTIES = vars(torch.Tensor.__base__)
_HANDLERS: dict[Any, _Handler] = {
    **{getattr(_Tensor, name): PythonCalls._read_values for name in _VALUE_READERS if hasattr(_Tensor, name)},
    **dict.fromkeys(
        (torch.tensor, torch.as_tensor, torch.asarray, _Tensor.new_tensor, _Tensor.new),
        PythonCalls._make_from_data,
    ),
    **dict.fromkeys(
        (torch.autograd.grad, torch.autograd.backward, _Tensor.backward), PythonCalls._use_autograd
    ),
    _Tensor.__deepcopy__: PythonCalls._deep_copy,
    _Tensor.contiguous: PythonCalls._contiguous,
    _Tensor.__getitem__: PythonCalls._index,
    _Tensor.__setitem__: PythonCalls._index,
    _Tensor.requires_grad_: PythonCalls._set_autograd_state,
    _PROPERTIES["requires_grad"].__set__: PythonCalls._set_autograd_state,
    _PROPERTIES["grad"].__set__: PythonCalls._set_autograd_state,
    _PROPERTIES["requires_grad"].__get__: PythonCalls._get_autograd_state,
    _PROPERTIES["grad_fn"].__get__: PythonCalls._get_autograd_state,
    SET_DATA: PythonCalls._set_data,
}
