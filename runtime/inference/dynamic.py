"""The results of a call with symbolic or data-dependent sizes.

The shape rules give the sizes. A sample of the call at some concrete sizes gives the rest: the dtypes, what
aliases what, and the order of the dimensions in memory.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

import torch

from ...analysis.geometry import Geometry
from ...analysis.layout import along
from ...analysis.shape_rules import Shape, result_number, result_shapes
from ...analysis.views import ViewEnds, path_of
from ...core.sizes import Expr, compute, kind_of_number, names_in, substitute
from ...core.strides import dense_order, is_contiguous
from ...dialects.aten.traits import COPY_BY_STRIDES
from ...dialects.types import TensorInfo
from ..symbolic import SizeContext, unwrap
from ..values import DTYPE_NAMES, flat_results
from .calls import KernelCall, Outcome, TensorResult, map_nested
from .geometry import META, TensorMeta
from .samples import run_kernel
from .static import depends_on_data, reads_value
from .torch_private import python_kernels_on

_GUESSES = (8, 48, 240, 2, 1, 0)
"""For the symbols that have no example. The first at which the kernel takes the call is used."""
_NUMBER_CLASSES = {"int": int, "float": float, "bool": bool}


def infer_dynamic(
    call: KernelCall, sizes: SizeContext, infer_concrete: Callable[[KernelCall], Outcome]
) -> tuple[Outcome, bool]:
    """Also whether the same call gives the same again, which it does not if it has new symbols."""
    if (number := result_number(call.schema, call.arguments(call.operands), sizes.facts)) is not None:
        return Outcome(number, {}), True
    if reads_value(call):
        return Outcome(_value_read(call, sizes), {}), False
    described = call.shaped(sizes)
    shapes = result_shapes(call.schema, call.arguments(described), sizes)
    if shapes is None and not depends_on_data(call):
        shapes = _shapes_from_meta_kernel(call, sizes)
    sizes.note_call(call.schema, call.binding.arguments(described), shapes or [])
    failure = found = None
    for values in chain(_larger_examples(call, sizes, shapes), _sample_values(call, sizes)):
        lifter = _Lifter(call, sizes, values)
        try:
            found = lifter, infer_concrete(lifter.sample)
        except Exception as error:
            failure = error if failure is None or values == sizes.examples else failure
            continue
        if shapes is None or lifter.fits(found[1], shapes):
            break
    if found is None:
        raise failure or AssertionError
    return found[0].outcome(found[1], shapes), found[0].is_repeatable


def sample_of(call: KernelCall, sizes: SizeContext) -> KernelCall:
    """The call at concrete sizes."""
    return _Lifter(call, sizes, next(_sample_values(call, sizes))).sample


def _value_read(call: KernelCall, sizes: SizeContext) -> Expr:
    if call.schema.results[0].base == "bool":
        return sizes.fresh("bool")
    dtype = call.operands[0].dtype
    if dtype.is_complex:
        raise NotImplementedError
    return sizes.fresh("bool" if dtype is torch.bool else "float" if dtype.is_floating_point else "int", None)


def _shapes_from_meta_kernel(call: KernelCall, sizes: SizeContext) -> list[Any] | None:
    """Most of torch's meta kernels, and the fake kernels of custom ops, can compute with symbols."""
    trial = SizeContext(sizes.facts.copy())

    def operand(item: Any) -> Any:
        if type(item) is not TensorMeta:
            return trial.wrap(item)
        return torch.empty_strided(*item.map(trial.wrap)[:2], dtype=item.dtype, device=META)

    with contextlib.suppress(Exception), python_kernels_on():
        results = flat_results(run_kernel(call, list(map(operand, call.operands)), META))
        return [tuple(map(unwrap, item.shape)) if isinstance(item, torch.Tensor) else () for item in results]
    return None


def _larger_examples(
    call: KernelCall, sizes: SizeContext, shapes: list[Any] | None
) -> Iterator[dict[str, Any]]:
    """A dimension that happens to be 1 would not show its place in memory."""
    shown = [*(item.shape for item in call.operands if type(item) is TensorMeta), *(shapes or ())]
    examples = [sizes.example_of(size) for shape in shown for size in shape if type(size) is Expr]
    if shapes and not depends_on_data(call) and None not in examples and min(examples, default=2) < 2:
        yield {
            name: sizes.guess(name, 4 * value) if type(value) is int else value
            for name, value in sizes.examples.items()
        }


def _sample_values(call: KernelCall, sizes: SizeContext) -> Iterator[dict[str, Any]]:
    numbers = [
        number for item in call.operands for number in (item.numbers if type(item) is TensorMeta else [item])
    ]
    unknown = names_in(*map(sizes.facts.simplify, numbers)) - sizes.examples.keys()
    for guess in _GUESSES if unknown else _GUESSES[:1]:
        yield sizes.examples | {name: sizes.guess(name, guess) for name in unknown}


class _Lifter:
    """Turns the results of a sample into symbolic ones."""

    def __init__(self, call: KernelCall, sizes: SizeContext, values: dict[str, Any]) -> None:
        self._call, self._sizes, self._values = call, sizes, values
        self._data_size: Expr | None = None
        self.is_repeatable = True
        operands = [
            item.map(self._at) if type(item) is TensorMeta else self._at(item) for item in call.operands
        ]
        self.sample = call._replace(operands=tuple(operands))

    def _at(self, number: Any) -> Any:
        value = substitute(self._sizes.facts.simplify(number), self._values)
        return _NUMBER_CLASSES[number.kind](value) if type(number) is Expr and type(value) is int else value

    def fits(self, sample: Outcome, shapes: Sequence[Any]) -> bool:
        """Made-up sizes may break a guard that the rule counted on, for a rank or a number of results."""
        results = sample.results
        if len(results) != len(shapes) and self._call.schema.results[0].is_list:
            return False
        tensors = [
            (item.geometry.shape, shape) for item, shape in zip(results, shapes) if type(item) is TensorResult
        ]
        return all(len(found) == len(shape) for found, shape in tensors)

    def outcome(self, sample: Outcome, shapes: Sequence[Any] | None) -> Outcome:
        remaining = iter(shapes or ())

        def lifted(result: Any) -> Any:
            shape = next(remaining, None)
            if type(result) is not TensorResult:
                is_fixed = result is None or self._call.schema.results[0].base == "ScalarType"
                return result if is_fixed else self._fresh(result)
            if self._is_view_by_chance(result):
                result = TensorResult(result.geometry)
            if result.is_operand and result.shares not in sample.changed:
                return result._replace(geometry=self._call.operands[result.shares or 0])
            found = result.geometry.shape
            if shapes is None or (shape is not None and len(shape) != len(found)):
                shape = tuple(map(self._fresh, found))
            # A rule leaves out the last results if their sizes are static.
            return self._tensor(result, found if shape is None else tuple(map(self._size, shape, found)))

        outcome = Outcome(map_nested(lifted, sample.returned), {})
        for result in outcome.results:
            if type(result) is TensorResult and result.is_operand and result.shares in sample.changed:
                outcome.changed[result.shares] = sample.changed[result.shares]._replace(
                    geometry=result.geometry
                )
        if outcome.changed.keys() != sample.changed.keys():
            raise NotImplementedError
        return outcome

    def _fresh(self, found: Any) -> Expr:
        self.is_repeatable = False
        made = self._sizes.fresh(kind_of_number(found))
        if self._values.items() <= self._sizes.examples.items() and not depends_on_data(self._call):
            self._sizes.examples[made.text] = found
        self._values[made.text] = found
        return made

    def _size(self, size: Any, found: int) -> Any:
        if size is None:
            self._data_size = self._data_size or self._fresh(found)
            return self._data_size
        if self._at(size) != found:
            return self._fresh(found)
        if type(valid := self._sizes.facts.simplify(compute("ge", size, 0))) is Expr:
            self._sizes.require(valid)
        return self._sizes.facts.simplify(size)

    def _tensor(self, result: TensorResult, shape: tuple[Any, ...]) -> TensorResult:
        found = result.geometry
        if result.shares is None:
            return TensorResult(found if shape == found.shape else found.with_shape(shape))
        source = self._call.operands[result.shares]
        strides = self._strides_by_steps(source, found, shape) or self._likely_strides(source, found, shape)
        return result._replace(geometry=found._replace(shape=shape, strides=strides))

    def _is_view_by_chance(self, result: TensorResult) -> bool:
        """A slice that happens to be whole in the sample has gaps at other sizes, and is then copied."""
        if result.shares is None or self._call.schema.aten_name not in COPY_BY_STRIDES:
            return False
        source, sample = self._call.operands[0], self.sample.operands[0]
        return is_contiguous(*sample[:2]) and dense_order(*source.map(self._sizes.facts.simplify)[:2]) is None

    def _strides_by_steps(
        self, source: TensorMeta, found: TensorMeta, shape: Shape
    ) -> tuple[Any, ...] | None:
        """None unless the steps of the view tell them, and agree with the sample."""
        call, parent = self._call, Geometry(source.shape, source.strides)
        ends = ViewEnds(source.shape, shape, TensorInfo(found.shape, DTYPE_NAMES[found.dtype]))
        with contextlib.suppress(LookupError, ValueError, TypeError, ArithmeticError):
            path = path_of(call.op_class, call.arguments(call.operands), 0, DTYPE_NAMES[source.dtype], ends)
            strides = along(path, parent, shape).strides
            return strides if tuple(map(self._at, strides)) == found.strides else None

    def _likely_strides(
        self, source: TensorMeta, found: TensorMeta, shape: tuple[Any, ...]
    ) -> tuple[Any, ...]:
        """Each is one of the source's, steps over an inner dimension of the view, or is a multiple of the source's."""
        strides: list[Any] = list(found.strides)
        known = [(self._at(stride), size, stride) for size, stride in zip(source.shape, source.strides)]
        spans: dict[int, Any] = {}
        for dim in sorted(range(len(shape)), key=lambda dim: (found.strides[dim], -dim)):
            step = found.strides[dim]
            equal = [(size, stride) for value, size, stride in known if value == step and size != 1]
            own = [stride for size, stride in equal if size == shape[dim]]
            if own or (equal and (step not in spans or self._at(equal[0][0]) > 1)):
                strides[dim] = own[0] if own else max(equal, key=lambda pair: self._at(pair[0]))[1]
            elif step in spans:
                strides[dim] = spans[step]
            elif parts := [item for item in known if 0 < item[0] <= step and step % item[0] == 0]:
                value, _, stride = max(parts, key=lambda item: item[0])
                strides[dim] = stride * (step // value)
            if shape[dim] != 1:
                spans[step * found.shape[dim]] = strides[dim] * shape[dim]
        return tuple(strides)
