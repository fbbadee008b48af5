"""The tensors that a traced model computes with: real shapes, strides and devices, but no data."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import torch
from xdsl.ir import Attribute, SSAValue

from ....core.errors import ScopeIRError
from ....dialects.types import tensor_type
from ....runtime.values import DTYPE_NAMES
from .refusal import reads_values
from .torch_private import NO_TORCH_FUNCTION, set_lazy_bits, tensor_without_data

if TYPE_CHECKING:
    from .recorder import Recorder


class Geometry(NamedTuple):
    """All that an op's result types and layouts can depend on, short of values."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: torch.dtype
    device: torch.device
    is_conj: bool = False
    is_neg: bool = False

    @staticmethod
    def of(tensor: torch.Tensor, device: torch.device | None = None) -> Geometry:
        layout = tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())
        return Geometry(*layout, tensor.dtype, device or tensor.device, tensor.is_conj(), tensor.is_neg())

    @property
    def type(self) -> Attribute:
        return tensor_type(self.shape, DTYPE_NAMES[self.dtype])


class Memory:
    """A storage. Tensors alias exactly when they have the same one."""

    __slots__ = ("is_constant", "last_write")

    def __init__(self, is_constant: bool = False) -> None:
        self.is_constant = is_constant
        """Its contents follow from literals and sizes alone."""
        self.last_write = -1
        """The position of the last op that wrote it."""


class Slot:
    """What the recorder knows about a tensor object."""

    __slots__ = ("geometry", "geometry_id", "memory", "recorder", "value")

    def __init__(
        self, recorder: Recorder, value: SSAValue, geometry: Geometry, geometry_id: int, memory: Memory
    ) -> None:
        self.recorder = recorder
        self.value = value
        self.geometry = geometry
        self.geometry_id = geometry_id
        """Equal for equal geometries, and quicker to hash."""
        self.memory = memory


class _ThisThread(threading.local):
    recorder: Recorder | None = None


THIS_THREAD = _ThisThread()


def _outside_its_trace(tensor: StandIn) -> NoReturn:
    message = "a tensor of a trace has no data, and was used outside that trace"
    recorder = tensor.slot.recorder
    if recorder.is_open:
        recorder.refuse("forward computes in another thread, which a trace cannot follow; use one thread")
    raise ScopeIRError(message)


def _reader(name: str) -> Callable[..., Any]:
    def method(self: StandIn, *args: Any, **kwargs: Any) -> Any:
        if THIS_THREAD.recorder is None:
            _outside_its_trace(self)
        if name in _COPYING_READERS and self.slot.memory.is_constant:
            return THIS_THREAD.recorder.read_constants(getattr(torch.Tensor, name), [self])
        THIS_THREAD.recorder.refuse(reads_values(VALUE_READERS[name]))

    return method


VALUE_READERS = {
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


class StandIn(torch.Tensor):
    slot: Slot
    __torch_function__ = NO_TORCH_FUNCTION  # pyright: ignore[reportAssignmentType]

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # pyright: ignore
        """Reached only where no recorder is active."""
        flat = [
            item
            for each in (*args, *(kwargs or {}).values())
            for item in (each if isinstance(each, list | tuple) else (each,))
        ]
        _outside_its_trace(next(item for item in flat if isinstance(item, StandIn)))

    def __repr__(self, *, tensor_contents: Any = None) -> str:
        if THIS_THREAD.recorder is not None:
            THIS_THREAD.recorder.refuse(reads_values(VALUE_READERS["__repr__"]))
        return f"StandIn({list(self.slot.geometry.shape)}, {self.slot.geometry.dtype})"

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return self.clone()


for _name in VALUE_READERS.keys() - {"__repr__"}:
    setattr(StandIn, _name, _reader(_name))


def new_stand_in(slot: Slot) -> StandIn:
    shape, strides, offset, dtype, device, is_conj, is_neg = slot.geometry
    tensor = tensor_without_data(StandIn, shape, strides, offset, dtype, device)
    if is_conj or is_neg:
        set_lazy_bits(tensor, is_conj, is_neg)
    tensor.slot = slot
    return tensor
