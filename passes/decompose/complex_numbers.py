"""Computes complex tensors as pairs of real ones, since Core ATen has no op that joins or parts them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.ir import SSAValue

from ...core.performance import Memo
from ...core.weights import WeightStore
from ...core.xdsl_private import nested_ops, operands_of, set_type
from ...dialects.aten.ops import AtenOp
from ...dialects.aten.schema import Schema
from ...dialects.types import info_of, tensor_info, tensor_type
from ...rewriting.builder import Builder
from ...rewriting.templates.functions import FunctionTracer
from ...runtime.operators import bound_call
from ...runtime.torch_private import pytree
from ...runtime.values import TORCH_DTYPES
from ..dce import eliminate_dead_code
from .rules.table import aten, holds, is_negative, positions, require

PARTS = {"complex64": "float32", "complex128": "float64"}
_NOT_FINITE = (
    "Core ATen cannot read the imaginary part of a number whose real part is infinite or NaN; "
    "lower with keep=aten.imag"
)


class Pair(NamedTuple):
    real: Any
    imag: Any


def _pair(x: Any) -> Pair:
    if isinstance(x, Pair):
        return x
    return Pair(x.real, x.imag) if isinstance(x, complex) else Pair(x, 0.0)


def _filled(x: Any) -> Pair:
    """With a tensor for each part, if it has one for either."""
    return Pair(x, torch.zeros_like(x)) if isinstance(x, torch.Tensor) else _pair(x)


def _multiply(left: Any, right: Any, product: Any = lambda a, b: a * b) -> Pair:
    (a, b), (c, d) = _pair(left), _pair(right)
    return Pair(product(a, c) - product(b, d), product(a, d) + product(b, c))


def _add(left: Any, right: Any, alpha: Any = 1) -> Pair:
    (a, b), (c, d) = _pair(left), _pair(right) if holds(alpha == 1) else _multiply(right, alpha)
    return Pair(a + c, b + d)


def _scale_of(z: Pair) -> torch.Tensor:
    """Dividing both parts by this keeps their squares within range."""
    largest = torch.maximum(z.real.abs(), z.imag.abs())
    return torch.where((largest > 0) & largest.isfinite(), largest, 1)


def _magnitude(z: Pair) -> torch.Tensor:
    scale = _scale_of(z)
    size = ((z.real / scale) ** 2 + (z.imag / scale) ** 2).sqrt() * scale
    return torch.where(z.real.isinf() | z.imag.isinf(), torch.inf, size)


def _divide(left: Any, right: Any) -> Pair:
    like = _pair(left).real if not isinstance(_pair(right).real, torch.Tensor) else None
    right = _filled(right) if like is None else Pair(*(like.new_full((), part) for part in _pair(right)))
    scale = _scale_of(right)
    c, d = right.real / scale, right.imag / scale
    size = (c * c + d * d) * scale
    parts = zip(_pair(left), _multiply(left, Pair(c, -d)))
    return Pair(*(torch.where(size == 0, old, new) / size for old, new in parts))


def _polar(size: torch.Tensor, angle: torch.Tensor) -> Pair:
    return Pair(size * angle.cos(), size * angle.sin())


def _exp(z: Pair) -> Pair:
    real, imag = _polar(z.real.exp(), z.imag)
    return Pair(real, torch.where(z.imag == 0, z.imag, imag))


def _conjugate(z: Pair) -> Pair:
    return Pair(z.real, -z.imag)


def _transform(z: Pair, dims: list[int], normalization: int, is_forward: bool) -> Pair:
    if not is_forward:
        return _conjugate(_transform(_conjugate(z), dims, normalization, True))
    first, second = (aten._fft_r2c(part, dims, normalization, False) for part in z)
    return Pair(first.real - second.imag, first.imag + second.real)


def _convert(z: Any, *, dtype: Any = None, **options: Any) -> Any:
    if dtype is None or dtype.is_complex:
        return Pair(*(aten._to_copy(part, **options) for part in _filled(z)))
    real = (z.real != 0) | (z.imag != 0) if dtype == torch.bool else z.real
    return aten._to_copy(real, dtype=dtype, **options)


_RULES: dict[str, Callable[..., Any]] = {
    "view_as_complex": lambda x: Pair(x[..., 0], x[..., 1]),
    "view_as_real": lambda z: torch.stack(z, -1),
    "complex": Pair,
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "polar": _polar,
    "abs": _magnitude,
    "angle": lambda z: torch.atan2(z.imag, z.real),
    "exp": _exp,
    "log": lambda z: Pair(_magnitude(z).log(), torch.atan2(z.imag, z.real)),
    **dict.fromkeys(("_conj", "conj_physical", "_conj_physical"), _conjugate),
    **dict.fromkeys(("add.Tensor", "add.Scalar"), _add),
    **dict.fromkeys(("sub.Tensor", "sub.Scalar"), lambda left, right, alpha=1: _add(left, right, -alpha)),
    **dict.fromkeys(("mul.Tensor", "mul.Scalar"), _multiply),
    **dict.fromkeys(("div.Tensor", "div.Scalar"), _divide),
    **dict.fromkeys(("mm", "bmm"), lambda left, right: _multiply(left, right, torch.matmul)),
    "reciprocal": lambda z: _divide(1.0, z),
    "pow.Tensor_Scalar": lambda z, power: _multiply(z, z) if holds(power == 2) else NotImplemented,
    "cat": lambda items, dim=0: Pair(*(torch.cat(parts, dim) for parts in zip(*map(_filled, items)))),
    "where.self": lambda test, a, b: Pair(*(torch.where(test, *parts) for parts in zip(_pair(a), _pair(b)))),
    "constant_pad_nd": lambda z, pad, value=0: Pair(
        *(aten.constant_pad_nd(part, pad, filler) for part, filler in zip(z, _pair(value)))
    ),
    "copy": lambda old, new, *_: (
        Pair(*map(aten.copy, old, _filled(new))) if type(old) is Pair else NotImplemented
    ),
    "_to_copy": _convert,
    "_fft_c2c": _transform,
}
_ON_EACH_PART = {
    *("alias", "clone", "contiguous", "view", "permute", "expand", "unsqueeze", "squeeze.dim"),
    *("squeeze.dims", "slice.Tensor", "select.int", "diagonal", "split_with_sizes", "flip", "repeat"),
    *("gather", "embedding", "index.Tensor", "index_select", "index_put", "slice_scatter"),
    *("select_scatter", "scatter.src", "scatter_add", "neg", "sum.dim_IntList", "mean", "mean.dim", "cumsum"),
}
_FILLS = {"full", "full_like", "scalar_tensor"}
_FACTORIES = _FILLS | {"empty.memory_format", "empty_strided"}


def _on_each_part(operator: Any, *args: Any, **kwargs: Any) -> Any:
    real, imag = (
        operator(*(arg[part] if type(arg) is Pair else arg for arg in args), **kwargs) for part in (0, 1)
    )
    return list(map(Pair, real, imag)) if isinstance(real, list | tuple) else Pair(real, imag)


def _apply(name: str, operator: Any, dtype: torch.dtype | None, args: Any, kwargs: Any) -> Any:
    """`dtype` is that of the parts of the result, if it is complex."""
    if name in _FACTORIES:
        args = (*args[:-1], _pair(args[-1])) if name in _FILLS else args
        made = _on_each_part(operator, *args, **kwargs | {"dtype": dtype or kwargs["dtype"]})
        return made if dtype else made.real
    if name in _ON_EACH_PART:
        is_cast = kwargs.get("dtype") is not None or (name == "slice_scatter" and type(args[1]) is not Pair)
        return NotImplemented if is_cast else _on_each_part(operator, *args, **kwargs)
    if dtype is not None and name.startswith(("add", "sub", "mul", "div")):
        args = pytree.tree_map_only(torch.Tensor, lambda x: x.to(dtype), args)
    result = _RULES[name](*args, **kwargs)
    if not isinstance(result, Pair):
        return result
    return Pair(*(part.to(dtype) for part in torch.broadcast_tensors(*result)))


def _part_dtype(value: SSAValue) -> str | None:
    return (info := tensor_info(value.type)) and PARTS.get(info.dtype)


def _has_rule(op: AtenOp) -> bool:
    name = op.name.removeprefix("aten.")
    values = (*operands_of(op), *op.results)
    is_half = any((info := tensor_info(value.type)) and info.dtype == "complex32" for value in values)
    is_known = name in _RULES or name in _ON_EACH_PART or name in _FACTORIES
    return is_known and not is_half and any(map(_part_dtype, values))


def lower_complex(
    module: ModuleOp,
    weights: WeightStore | None,
    is_kept: Callable[[Schema], bool] = lambda _: False,
) -> bool:
    """Rewrite the complex ops that are not kept, and what follows from them, in a functional program.

    Where a tensor must be complex (an input, an output, that of an FFT), `aten.real`, `aten.imag` and
    `aten.complex` convert. The new ops are not decomposed. Returns whether there was anything to do.
    """
    stays = Memo[type[AtenOp], bool](lambda op: is_kept(op.schema) or op.stem == "contiguous")
    calls = [op for op in nested_ops(module) if isinstance(op, AtenOp)]
    if not any(not stays[type(op)] and _has_rule(op) for op in calls):
        return False
    builder, tracer = Builder(), FunctionTracer(module, weights)
    pairs: dict[SSAValue, Pair] = {}
    joined: set[SSAValue] = set()

    def parts(value: SSAValue) -> Any:
        if (dtype := _part_dtype(value)) is None or value in pairs:
            return pairs.get(value, value)
        part_type = tensor_type(info_of(value).shape, dtype)
        return Pair(*(builder.call(kind, value, result=part_type) for kind in ("aten.real", "aten.imag")))

    for op in builder.walk(module):
        if op.name == "aten.sym_size.int" and op.operands[0] in joined:
            op.operands[0] = pairs[op.operands[0]].real
        if not isinstance(op, AtenOp) or not _has_rule(op):
            continue
        operator, args, kwargs = bound_call(op.binding, [parts(value) for value in operands_of(op)])
        dtype = TORCH_DTYPES.get(_part_dtype(op.results[0]) or "")
        returned = tracer.insert(
            builder, _apply, op.name.removeprefix("aten."), operator, dtype, args, kwargs
        )
        if returned is NotImplemented:
            continue
        results = returned if type(returned) is list else [returned]
        # A kept op on tensors that are complex anyway stays, for whatever needs its result whole.
        if stays[type(op)] and joined.isdisjoint(operands_of(op)):
            pairs.update({old: new for old, new in zip(op.results, results) if type(new) is Pair})
            continue
        values = []
        for old, new in zip(op.results, results):
            if type(new) is Pair:
                pairs[value := builder.call("aten.complex", *new, result=old.type)] = new
                joined.add(value)
            elif op.stem in ("real", "imag"):  # The part may be an input, which a write-back changes.
                value = builder.call("aten.clone", new, result=old.type)
            else:
                set_type(value := new, old.type)
            values.append(value)
        builder.replace(op, values)
    eliminate_dead_code(module)
    return True


def _real_part(z: torch.Tensor) -> torch.Tensor:
    """An inverse FFT of length 1. A cast would do, but warns that it drops the imaginary part."""
    rows = z.reshape(-1, 1)
    if not holds(rows.shape[0] > 0):
        rows = torch.cat([rows, rows.new_zeros(1, 1)])
    return aten._fft_c2r(rows, [1], 0, 1)[: z.numel()].view(z.shape)


def _imaginary_part(z: torch.Tensor, is_spectrum: bool) -> torch.Tensor:
    """The real part of a product with -i, to which the other adds its product with 0."""
    real, turned = _real_part(z), z * complex(0.0, -1)
    # In the result of an FFT, both parts are NaN if one is, and the sign of a zero is an accident.
    require(~real.isinf() if is_spectrum else real.isfinite(), _NOT_FINITE)
    return _real_part(
        turned if is_spectrum else torch.where(is_negative(real), turned, z * complex(-0.0, -1))
    )


def _join(real: torch.Tensor, imag: torch.Tensor) -> torch.Tensor:
    """`add` multiplies by its alpha, which would mix the parts. Each term has -0.0 for its other part."""
    first = torch.where(real > 0, real * -1 * complex(-1, 0.0), real * -1 * complex(-1, -0.0))
    second = torch.where(imag > 0, imag * complex(-0.0, 1), imag * complex(0.0, 1))
    for number in (0.0, -0.0, math.inf, -math.inf, math.nan):
        first = torch.where(_is(real, number), complex(number, -0.0), first)
        second = torch.where(_is(imag, number), complex(-0.0, number), second)
    return first.unsqueeze(0).index_put([positions(1, real)], second, accumulate=True).squeeze(0)


def _is(x: torch.Tensor, number: float) -> torch.Tensor:
    if math.isnan(number):
        return x.isnan()
    return x == number if number else (x == 0) & (x.reciprocal() == math.copysign(math.inf, number))


def convert_by_arithmetic(
    module: ModuleOp, weights: WeightStore | None, is_kept: Callable[[Schema], bool]
) -> None:
    """Replace the conversions that `lower_complex` has left, but for one whose user might tell the difference."""
    builder, tracer = Builder(), FunctionTracer(module, weights)
    for op in builder.walk(module):
        if not isinstance(op, AtenOp) or op.stem not in ("real", "imag", "complex") or is_kept(op.schema):
            continue
        users = {use.operation.name for use in op.results[0].uses}
        source = op.operands[0]
        if op.stem == "complex" and _part_dtype(op.results[0]) and users <= {"aten._fft_c2r", ReturnOp.name}:
            value = tracer.insert(builder, _join, *op.operands)
        elif op.stem == "real" and _part_dtype(source):
            value = tracer.insert(builder, _real_part, source)
        elif op.stem == "imag" and _part_dtype(source):
            is_spectrum = getattr(source.owner, "name", "") == "aten._fft_r2c"
            value = tracer.insert(builder, _imaginary_part, source, is_spectrum)
        else:
            continue
        set_type(value, op.results[0].type)
        builder.replace(op, [value])
