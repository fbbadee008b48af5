"""`Tensor` and `Parameter`. A tensor stands for a variable of a graph, whose value is computed on demand."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from ...core.errors import Diagnostic, ScopeIRError
from ..python_state.unknown import refuse_unknown
from .core.tensor.dtype import from_numpy
from .graph.records import Array
from .tracing import applying, arithmetic, indexing, shapes
from .tracing.recording import active_recording
from .tracing.traced import Axes, Traced
from .tracing.unsupported import unsupported

__all__ = ["Parameter", "Tensor"]


def _operator(mode: str, *, swapped: bool = False) -> Callable[..., Tensor]:
    def method(*operands: Any) -> Tensor:
        return arithmetic.elemwise(mode, *(operands[::-1] if swapped else operands))

    return method


def _operators(mode: str) -> tuple[Callable[..., Tensor], ...]:
    """`a + b`, `b + a` and `a += b`."""

    def in_place(self: Tensor, other: Any) -> Tensor:
        self._reset(arithmetic.elemwise(mode, self, other))
        return self

    return _operator(mode), _operator(mode, swapped=True), in_place


def _comparison(mode: str, *, swapped: bool = False) -> Callable[[Tensor, Any], Any]:
    def method(self: Tensor, other: Any) -> Any:
        if other is None or isinstance(other, str):
            return NotImplemented
        return arithmetic.predicate(mode, *((other, self) if swapped else (self, other)))

    return method


def _reduction(mode: str) -> Callable[..., Tensor]:
    def method(self: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return arithmetic.reduce(mode, self, axis, keepdims)

    return method


class Tensor(Traced):
    """An array with MegEngine's methods. It has no gradient, and lives on the CPU."""

    __array_priority__ = 1001
    device = "xpux"
    grad = None

    def item(self, *index: int) -> Any:
        if index:
            return self[index].item()
        if self.size != 1:
            raise ScopeIRError(f"a tensor of shape {self.shape} is not one number")
        recording = active_recording()
        if recording is not None and self._varies:
            message = (
                "Python reads a number that depends on the inputs, so the program would be wrong for others"
            )
            note = "compute with the tensor instead, for example with `F.where`"
            recording.branches.append(Diagnostic(message, recording.position(), (note,)))
        return self._peek().item()

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        refuse_unknown(array := self.numpy())
        return array if dtype is None else array.astype(dtype)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        return self.item().__index__()

    def __len__(self) -> int:
        if self._is_scalar:
            raise TypeError("a scalar tensor has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._peek()}, dtype={self._var.spec.dtype})"

    def __hash__(self) -> int:
        return id(self)

    def __reduce__(self) -> tuple[Any, ...]:
        names = {key: vars(self)[key] for key in ("_own_name", "_key", "_prefix") if key in vars(self)}
        return type(self), (self._peek(),), names

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise unsupported(
            "megengine.Tensor", name, [known for known in dir(self) if not known.startswith("_")]
        )

    def detach(self) -> Tensor:
        copy = Tensor(self)
        copy._own_name, copy._key, copy._prefix = self._own_name, self._key, self._prefix
        return copy

    def to(self, device: Any) -> Tensor:
        return applying.apply("Copy", [self], is_scalar=self._is_scalar)

    def astype(self, dtype: Any) -> Tensor:
        return arithmetic.convert(self, from_numpy(dtype))

    def reshape(self, *shape: Any) -> Tensor:
        return shapes.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *pattern: Any) -> Tensor:
        return shapes.transpose(
            self, pattern[0] if len(pattern) == 1 and np.iterable(pattern[0]) else pattern
        )

    @property
    def T(self) -> Tensor:
        return self.transpose()

    def flatten(self, start_axis: int = 0, end_axis: int = -1) -> Tensor:
        return self.reshape(
            *self.shape[:start_axis], -1, *(self.shape[end_axis + 1 :] if end_axis != -1 else ())
        )

    def __getitem__(self, index: Any) -> Tensor:
        return indexing.get_item(self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        is_whole = index is Ellipsis and np.shape(value) == self.shape
        self._reset(value if is_whole else indexing.set_item(self, index, value))

    def __matmul__(self, other: Any) -> Tensor:
        return arithmetic.matmul(self, other)

    def __rmatmul__(self, other: Any) -> Tensor:
        return arithmetic.matmul(other, self)

    def __pos__(self) -> Tensor:
        return self

    sum, prod, mean = _reduction("sum"), _reduction("product"), _reduction("mean")
    min, max = _reduction("min"), _reduction("max")

    __neg__, __abs__, __invert__ = _operator("NEGATE"), _operator("ABS"), _operator("NOT")
    __round__, __floor__, __ceil__ = _operator("ROUND"), _operator("FLOOR"), _operator("CEIL")
    __add__, __radd__, __iadd__ = _operators("ADD")
    __sub__, __rsub__, __isub__ = _operators("SUB")
    __mul__, __rmul__, __imul__ = _operators("MUL")
    __truediv__, __rtruediv__, __itruediv__ = _operators("TRUE_DIV")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("FLOOR_DIV")
    __mod__, __rmod__, __imod__ = _operators("MOD")
    __pow__, __rpow__, __ipow__ = _operators("POW")
    __lshift__, __rlshift__, __ilshift__ = _operators("SHL")
    __rshift__, __rrshift__, __irshift__ = _operators("SHR")
    __and__, __rand__, __iand__ = _operators("AND")
    __or__, __ror__, __ior__ = _operators("OR")
    __xor__, __rxor__, __ixor__ = _operators("XOR")
    __lt__, __gt__ = _comparison("LT"), _comparison("LT", swapped=True)
    __le__, __ge__ = _comparison("LEQ"), _comparison("LEQ", swapped=True)
    __eq__, __ne__ = _comparison("EQ"), _comparison("NEQ")  # pyright: ignore[reportAssignmentType]


class Parameter(Tensor):
    """A tensor that `Module.parameters` lists."""

    _state_kind = "parameter"


Traced.user_class = Tensor
