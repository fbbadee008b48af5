"""What a tensor is to the tracer: a variable of a graph, whose value is computed on demand."""

from __future__ import annotations

import weakref
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from ....dialects.mge.specs import Spec
from ...python_state.unknown import Unknown, refuse_unknown
from ..core.tensor.dtype import from_numpy, to_numpy
from ..graph.records import CONSTANT, Array, Var, make_source, numpy_dtype
from .evaluation import value_of
from .recording import Recording, active_recording

_READ_OUT = (
    "the model computes with the NumPy values of a tensor that depends on the inputs, so the program would be "
    "wrong for others; compute with the tensor instead"
)

Axes = int | tuple[int, ...] | list[int] | None
Result: TypeAlias = Any
"""An instance of `Traced.user_class`."""


class Traced:
    user_class: ClassVar[type[Traced]]
    """The subclass that models see. Its methods call the operators, and they return it."""

    _var: Var
    _is_scalar: bool
    """Its shape is (), although its variable's is (1,)."""
    _made_during: Recording | None
    _state_kind = "buffer"
    _own_name = ""
    _key = ""
    _prefix = ""
    _fake_scale: float | None = None
    """Set on the result of a fake quantization."""

    def __init__(
        self,
        data: Any,
        dtype: Any = None,
        device: Any = None,
        is_const: bool = False,
        no_cache: bool = False,
        name: str | None = None,
    ) -> None:
        if isinstance(data, Traced):
            source: Any = data
            source = source if dtype is None else source.astype(dtype)
            self._bind(source._var, source._is_scalar)
        else:
            refuse_unknown(data)
            array = np.asarray(data)
            kind = from_numpy(array.dtype if dtype is None else dtype)
            values = np.array(array, numpy_dtype(kind), order="C", ndmin=1)
            self._bind(make_source(CONSTANT, Spec(values.shape, kind), values), array.ndim == 0)
        self._made_during = active_recording()
        if name:
            self.name = self._key = name

    @classmethod
    def _wrap(cls, var: Var, is_scalar: bool = False) -> Self:
        tensor = cls.__new__(cls)
        tensor._bind(var, is_scalar)
        tensor._made_during = active_recording()
        return tensor

    def _bind(self, var: Var, is_scalar: bool) -> None:
        self._var, self._is_scalar = var, is_scalar
        var.holder = weakref.ref(self)

    def _reset(self, other: Any) -> None:
        """Stand for another value from now on."""
        other = other if isinstance(other, Traced) else Traced(other, self.dtype)
        recording = active_recording()
        if recording is not None and self._made_during is not recording:
            recording.overwritten.setdefault(self, (self._var, self._is_scalar))
        self._bind(other._var, other._is_scalar)

    def _recorded(self, recording: Recording) -> Var:
        return recording.capture(self._var, self._full_name, self._state_kind)

    @property
    def _varies(self) -> bool:
        """Whether it depends on the inputs of the trace that is running."""
        recording = active_recording()
        return recording is not None and self._var in recording.varying

    @property
    def _full_name(self) -> str:
        name = self._own_name or self._key
        return f"{self._prefix}.{name}" if self._prefix and name else name

    @property
    def name(self) -> str:
        return self._own_name

    @name.setter
    def name(self, name: str | None) -> None:
        self._own_name = name or ""
        recording = active_recording()
        if recording is not None and recording.owns(self._var) and name:
            recording.own_names[self._var] = self._full_name

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self._is_scalar else self._var.spec.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self._var.spec.size

    @property
    def dtype(self) -> np.dtype[Any]:
        return to_numpy(self._var.spec.dtype)

    def _peek(self) -> Array:
        return value_of(self._var).view(self.dtype).reshape(self.shape)

    def numpy(self) -> Any:
        recording = active_recording()
        if recording is not None and recording.hides_values and self._varies:
            return Unknown(_READ_OUT, recording.position())
        return self._peek().copy()


def new_tensor(data: Any, dtype: Any = None) -> Result:
    return Traced.user_class(data, dtype)


def tensor_for(var: Var, is_scalar: bool = False) -> Result:
    return Traced.user_class._wrap(var, is_scalar)
