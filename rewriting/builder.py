"""The one op builder. It needs torch only to infer a type that it is not given."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import prod
from typing import Any, TypeAlias

from xdsl.ir import Attribute, Operation, SSAValue

from ..analysis.manager import Analyses
from ..core.performance import Memo
from ..core.rewriter import Sweep
from ..core.sizes import Expr
from ..core.xdsl_private import types_of
from ..dialects.aten.binding import Binding, bind
from ..dialects.aten.ops import AtenOp, op_class
from ..dialects.aten.size_values import SizeValues
from ..dialects.effects import effects_of
from ..dialects.structure import is_function, is_unused
from ..dialects.types import INT, info_of, tensor_info, tensor_type

Dimension: TypeAlias = "int | Expr | SSAValue"


class Builder(Sweep):
    """Walks a program and inserts ops at a cursor, where they take the cursor's location.

        builder = Builder()
        for op in builder.walk(module):
            if op.name == "aten.square":
                x = op.args["self"]
                builder.replace(op, [builder.call("aten.mul.Tensor", x, x)])

    An argument may be a size expression, which is computed where it is needed.
    Outside a walk, `move_to(op)` sets the cursor. Every op goes through `add`, which a subclass can override.
    """

    def __init__(self, analyses: Analyses | None = None) -> None:
        """One that works on a single function may be given its analyses."""
        super().__init__()
        self._given_analyses = analyses
        self.built: list[Operation] = []
        """The ops made so far, in order."""
        self._analyses = Memo(Analyses)
        self._static_results: dict[Any, tuple[Sequence[Attribute], Any]] = {}

    def add(self, op: Operation) -> Sequence[SSAValue]:
        self.built.append(self.insert(op))
        return op.results

    def build(
        self,
        kind: str | type[AtenOp],
        /,
        *args: Any,
        results: Sequence[Attribute] | None = None,
        **kwargs: Any,
    ) -> Sequence[SSAValue]:
        """Insert an op with any number of results. Their types are inferred unless given."""
        op_type = op_class(kind) if isinstance(kind, str) else kind
        binding, operands = bind(op_type.schema, args, kwargs)
        if Expr in map(type, operands):
            given = [operand for operand in operands if type(operand) is not Expr]
            operands = [self.number(operand, given) for operand in operands]
        types = self.infer(op_type, binding, operands) if results is None else results
        return self.add(op_type.from_binding(binding, operands, types, self.location))

    def call(
        self, kind: str | type[AtenOp], /, *args: Any, result: Attribute | None = None, **kwargs: Any
    ) -> SSAValue:
        """Insert an op with one result. Its type is inferred unless given."""
        (value,) = self.build(kind, *args, results=None if result is None else (result,), **kwargs)
        return value

    def again(self, op: AtenOp, /, **changes: Any) -> Sequence[SSAValue]:
        """Insert the same op, with the same result types, but for some arguments."""
        return self.build(type(op), results=op.result_types, **(op.args | changes))

    def infer(
        self, op_type: type[AtenOp], binding: Binding, operands: Sequence[SSAValue]
    ) -> Sequence[Attribute]:
        types = types_of(operands)
        if not all(info and None not in info.shape for info in map(tensor_info, types)):
            return self._infer(op_type, binding, operands)
        if (key := (binding, *map(id, types))) not in self._static_results:
            # The entry holds the operands' types, so that their ids stay in use.
            self._static_results[key] = self._infer(op_type, binding, operands), types
        return self._static_results[key][0]

    def _infer(
        self, op_type: type[AtenOp], binding: Binding, operands: Sequence[SSAValue]
    ) -> Sequence[Attribute]:
        from ..runtime.inference import KernelCall, TensorMeta, infer
        from ..runtime.symbolic import SizeContext

        sizes = self.analyses.sizes
        described = tuple(
            TensorMeta.contiguous(sizes.shape(value), info.dtype)
            if (info := tensor_info(value.type))
            else sizes.number(value)
            for value in operands
        )
        return infer(KernelCall(op_type, binding, described), SizeContext(sizes.facts.copy())).types

    @property
    def analyses(self) -> Analyses:
        """Of the function that the cursor is in."""
        if self._given_analyses is not None:
            return self._given_analyses
        function = self.block.parent_op()
        while function is not None and not is_function(function):
            function = function.parent_op()
        assert function is not None, "the cursor is in no function"
        return self._analyses[function]

    def number(self, size: Any, tensors: Iterable[SSAValue] = ()) -> Any:
        """The value of a size expression, worked out from the sizes of `tensors` and of the function's inputs."""
        if type(size) is not Expr:
            return size
        sizes = self.analyses.sizes
        values = SizeValues(lambda kind, args, result: self.call(kind, *args, result=result))
        for value in (*tensors, *self.analyses.function.args):
            if tensor_info(value.type) is not None:
                values.note_tensor(value, sizes.shape(value))
            elif value.type == INT:
                values.note_number(value, sizes.number(value))
        return values.value_of(size)

    def drop_unused(self) -> None:
        """Erase the ops built so far that have results, are pure, and are not used."""
        for op in reversed(self.built):
            if op.parent is not None and is_unused(op) and effects_of(op).is_pure:
                self.erase(op)
        self.built.clear()

    # The rest need no torch. Each returns its operand where the op would change nothing.

    def size(self, tensor: SSAValue, dim: int) -> Dimension:
        size = info_of(tensor).shape[dim]
        return self.call("aten.sym_size.int", tensor, dim, result=INT) if size is None else size

    def shape(self, tensor: SSAValue) -> list[Dimension]:
        return [self.size(tensor, dim) for dim in range(len(info_of(tensor).shape))]

    def pointwise(self, kind: str, /, *args: Any, dtype: str | None = None, **kwargs: Any) -> SSAValue:
        """The tensors broadcast. The result has the last one's dtype unless another is given."""
        infos = [info for arg in args if isinstance(arg, SSAValue) and (info := tensor_info(arg.type))]
        rank = max(len(info.shape) for info in infos)
        columns = zip(*((1,) * (rank - len(info.shape)) + info.shape for info in infos))
        shape = [
            next((n for n in sizes if n not in (1, None)), None if None in sizes else 1) for sizes in columns
        ]
        return self.call(kind, *args, result=tensor_type(shape, dtype or infos[-1].dtype), **kwargs)

    def shaped(
        self, kind: str, shape: Sequence[Any], tensor: SSAValue, /, *args: Any, **kwargs: Any
    ) -> SSAValue:
        """An op whose result has this shape and the dtype of `tensor`, its first operand."""
        return self.call(kind, tensor, *args, result=type_for(shape, info_of(tensor).dtype), **kwargs)

    def cast(self, tensor: SSAValue, dtype: str) -> SSAValue:
        shape, old_dtype = info_of(tensor)
        if old_dtype == dtype:
            return tensor
        return self.call("aten._to_copy", tensor, dtype=dtype, result=tensor_type(shape, dtype))

    def contiguous_copy(self, tensor: SSAValue) -> SSAValue:
        return self.call("aten.clone", tensor, memory_format="contiguous_format", result=tensor.type)

    def reshape(self, tensor: SSAValue, sizes: Sequence[Dimension]) -> SSAValue:
        """One size may be -1."""
        old, new = info_of(tensor).shape, list(sizes)
        if list(old) == new or len(old) == len(new) == 1:
            return tensor
        if -1 in new:
            counts: list[Any] = [*old, *new]
            is_known = all(type(count) is int and count for count in counts)
            new[new.index(-1)] = prod(old) // -prod(new) if is_known else None  # pyright: ignore
        return self.shaped("aten.reshape", new, tensor, sizes)

    def expand(self, tensor: SSAValue, sizes: Sequence[Dimension]) -> SSAValue:
        if info_of(tensor).shape == tuple(sizes):
            return tensor
        return self.shaped("aten.expand", sizes, tensor, sizes)

    def permute(self, tensor: SSAValue, dims: Sequence[int]) -> SSAValue:
        if list(dims) == sorted(dims):
            return tensor
        return self.shaped("aten.permute", [info_of(tensor).shape[dim] for dim in dims], tensor, dims)

    def slice(self, tensor: SSAValue, dim: int, start: Dimension, end: Dimension, step: int = 1) -> SSAValue:
        shape = list(info_of(tensor).shape)
        size = shape[dim]
        is_static = size is not None and type(start) is int and type(end) is int
        shape[dim] = len(range(size)[start:end:step]) if is_static else None  # pyright: ignore
        if is_static and shape[dim] == size:
            return tensor
        return self.shaped("aten.slice.Tensor", shape, tensor, dim, start, end, step)

    def select(self, tensor: SSAValue, dim: int, index: Dimension) -> SSAValue:
        shape = list(info_of(tensor).shape)
        del shape[dim]
        return self.shaped("aten.select.int", shape, tensor, dim, index)

    def full(self, sizes: Sequence[Dimension], value: Any, dtype: str, device: str | None = None) -> SSAValue:
        return self.call("aten.full", sizes, value, dtype=dtype, device=device, result=type_for(sizes, dtype))

    def arange(self, count: Dimension, dtype: str = "int64", device: str | None = None) -> SSAValue:
        options = {"dtype": None if dtype == "int64" else dtype, "device": device}
        return self.call("aten.arange.start_step", 0, count, result=type_for([count], dtype), **options)


def type_for(sizes: Sequence[Any], dtype: str) -> Attribute:
    """A tensor type in which each size that is not a plain integer is dynamic."""
    return tensor_type([size if type(size) is int else None for size in sizes], dtype)
