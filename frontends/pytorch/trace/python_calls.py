"""Watches the calls of torch's Python API that never reach the dispatcher."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ....dialects.aten.ops import AtenOp
from ....dialects.effects import effects_of
from ....rewriting.recording import TensorSlot, stand_in_slot
from ....runtime.inference import map_nested
from ....runtime.symbolic import PLAIN_VALUES, SYMBOLIC
from ....runtime.torch_private import HigherOrderOperator
from ...python_state.unknown import Unknown
from ...sources import user_path
from ..live.wrapped_weights import is_wrapper
from .bytecode import is_type_asked
from .call_log import CallLog
from .recorder import Recorder
from .refusal import USES_AUTOGRAD, higher_order, reads_values
from .repeats import Repeats
from .symbolic_arguments import as_list, holds, read_item, tensor_of, without_symbolic_integers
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
_PLAIN_CLASSES = (torch.Tensor, torch.nn.Parameter, Unknown)
_INTERPOLATE = torch.nn.functional.interpolate
_ASKS_FOR_TYPE = "a trace has a symbol for this .item(), which type() tells from a number; use isinstance"
_COPYING_READERS = {"tolist", "item", "__bool__", "__int__", "__float__", "__complex__", "__index__"}


class PythonCalls(TorchFunctionMode):
    """Being active also turns off the fused fast paths of torch's attention and transformer layers."""

    def __init__(self, recorder: Recorder, log: CallLog | None) -> None:
        super().__init__()
        self._log = log
        self.recorder = recorder
        self._call = Repeats(recorder, self._check).call

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if types and any(map(is_wrapper, types)):
            result = func(*args, **kwargs)  # Its own rules run, on the plain tensors inside.
        elif (handler := _HANDLERS.get(func)) is not None:
            result = handler(self, func, args, kwargs)
        else:
            for cls in types:
                if cls not in _PLAIN_CLASSES:
                    self.recorder.refuse(
                        f"{cls.__name__} overrides torch's functions, and a trace would leave out its rules"
                    )
            if func is _INTERPOLATE:
                kwargs = kwargs | {"scale_factor": map_nested(_as_factor, kwargs["scale_factor"])}
            result = self._call(func, args, kwargs)
        if self._log is not None:
            self._log.add(func, args, kwargs, result)
        return result

    def _check(self, func: Any) -> None:
        # vmap reaches an autograd.Function through an operator that leaves nothing of itself.
        if issubclass(type(func), HigherOrderOperator) and func.name() != "custom_function_call":
            self.recorder.refuse(higher_order(repr(func.name())))
        if innermost_transform() is not None and is_differentiating():
            self.recorder.refuse(USES_AUTOGRAD)

    def _read_values(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name, tensor, recorder = func.__name__, args[0], self.recorder
        slot = stand_in_slot(tensor)
        if name in ("item", "__int__", "__float__", "__index__") and recorder.is_setting(tensor):
            return func(*args)
        if slot is not None and slot.memory.is_fixed:
            if name in _COPYING_READERS:
                return recorder.read_constants(func, args)
            if name in ("numpy", "__array__"):
                shared = recorder.constant_to_share(tensor)
                with modes_off():
                    return func(shared, *args[1:], **kwargs)
        if name == "__bool__" and slot is not None and _is_chance_of_zero(slot):
            return False
        if recorder.follows_values and name in _SYMBOLIC_READERS:
            if name == "item" and is_type_asked():
                recorder.refuse(_ASKS_FOR_TYPE, is_final=True)
            return _SYMBOLIC_READERS[name](tensor)
        recorder.refuse(reads_values(_VALUE_READERS[name]))

    def _deep_copy(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return args[0].clone()

    def _use_autograd(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.recorder.catch_gradients()
        return func(*args, **kwargs)

    def _make_from_data(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        is_method = func in (_Tensor.new_tensor, _Tensor.new)
        for data in (*args, *kwargs.values()):
            if isinstance(data, list | tuple) and holds(data, torch.Tensor):
                self.recorder.refuse(
                    reads_values(f"{func.__name__}() of a list of tensors (use torch.stack)")
                )
        if len(args) == 1 + is_method and func is not _Tensor.new and holds([args[-1]], SYMBOLIC):
            zeros = map_nested(lambda item: PLAIN_VALUES.get(type(item), item), args[-1])
            with modes_off():
                like = torch.empty(0, dtype=args[0].dtype, device=args[0].device) if is_method else None
                like = func(like, zeros, **kwargs) if is_method else func(zeros, **kwargs)
            return tensor_of(args[-1], like.dtype, like.device)
        return func(*args, **kwargs)

    def _contiguous(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        if result is args[0] and innermost_transform() is None and not self.recorder.has_autograd:
            # With nothing to do, it has not reached the dispatcher.
            result = self._call(torch.ops.aten.contiguous.default, args[:1], kwargs)
            if result is args[0]:
                self.recorder.note_idle_op(result)
        return result

    def _read_offset(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        owner = self.recorder.slot_of(args[0]).value.owner
        if self.recorder.sizes.input_names and isinstance(owner, AtenOp) and effects_of(owner).aliases:
            self.recorder.refuse("forward reads a view's storage offset, which dynamic sizes may change")
        return func(*args)

    def _set_data(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.recorder.loses_autograd_rules = True
        self.recorder.rebind(*args)

    def _index(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        index = args[1]
        if type(index) is tuple and any(type(item) is list and holds(item, torch.Tensor) for item in index):
            self.recorder.refuse(reads_values("indexing with a list of tensors (use torch.stack)"))
        return self._call(func, (*without_symbolic_integers(args[0], index), *args[2:]), {})

    def _get_autograd_state(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """No stand-in has a history, so code that asks for one, as `jacobian` does, would compute zeros."""
        if torch.is_grad_enabled() and stand_in_slot(args[0]) is not None and not self.recorder.has_autograd:
            self.recorder.refuse(USES_AUTOGRAD)
        if stand_in_slot(args[0]) is not None and user_path(sys._getframe(2).f_code.co_filename) is not None:
            self.recorder.loses_autograd_rules = True
        return func(*args)

    def _set_autograd_state(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """No program depends on it, and the model's own tensors must keep theirs."""
        self.recorder.loses_autograd_rules = True
        if stand_in_slot(args[0]) is not None:
            return func(*args, **kwargs)
        wanted = (*args[1:], *kwargs.values(), True)[0]
        if self.recorder.has_autograd and type(wanted) is bool and wanted != args[0].requires_grad:
            self.recorder.refuse("forward changes requires_grad of the model's own tensor; set it beforehand")
        return args[0] if func is _Tensor.requires_grad_ else None


def _as_factor(number: Any) -> Any:
    """torch resizes by a symbolic float, but not by a symbolic integer."""
    return torch.sym_float(number) if type(number) is torch.SymInt else number


def _is_chance_of_zero(slot: TensorSlot) -> bool:
    """`torch.rand([]) < 0.0`, which a model that could drop layers asks while it trains."""
    test = slot.value.owner
    if not isinstance(test, AtenOp) or test.name != "aten.lt.Scalar" or test.binding.constants["other"] != 0:
        return False
    draw = test.operands[0]
    return (
        getattr(draw.owner, "name", "") == "aten.rand" and draw.has_one_use() and slot.memory.last_write < 0
    )


_SYMBOLIC_READERS: dict[str, Callable[[torch.Tensor], Any]] = {
    "item": read_item,
    "tolist": as_list,
    "__bool__": lambda tensor: bool(read_item(tensor)),
}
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
    _Tensor.storage_offset: PythonCalls._read_offset,
    SET_DATA: PythonCalls._set_data,
}
