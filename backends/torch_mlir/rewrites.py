"""Replaces the ops that torch-mlir lacks, or lowers badly, by ones that it has. Needs no torch."""

from __future__ import annotations

from functools import partial
from itertools import accumulate, pairwise
from math import isfinite
from typing import Any

from xdsl.ir import Operation, SSAValue

from ...analysis.dtypes import Category, category
from ...dialects.aten.ops import AtenOp
from ...dialects.aten.schema import Schema, per_dimension
from ...dialects.types import BOOL, INT, info_of, scalar_kind, tensor_type
from ..values import SCALAR_DTYPES
from . import divisions, special_values  # noqa: F401  # They add their rules.
from .legalizer import BYTE_DTYPES, RULES, Legalizer, Replacement, legalizes, number_as_tensor
from .terms import Term


def has_rule(schema: Schema) -> bool:
    return schema.kind in RULES or schema.namespace == "sym"


def rewrite_for_torch_mlir(root: Operation) -> None:
    builder = Legalizer()
    for op in builder.walk(root):
        if isinstance(op, AtenOp) and (values := builder.legalized(op)) is not None:
            builder.replace(op, values)


@legalizes("_assert_tensor_metadata sym_constrain_range sym_constrain_range_for_size")
def _hint(builder: Legalizer, op: AtenOp) -> Replacement:
    return []


@legalizes("_assert_async.msg _assert_async")
def _assert_async(builder: Legalizer, op: AtenOp) -> Replacement:
    holds = builder.call("aten.item", builder.cast(op.operands[0], "bool"), result=BOOL)
    return builder.build("aten._assert_scalar", holds, op.args.get("assert_msg", ""), results=[])


@legalizes("_assert_scalar")
def _assert_scalar(builder: Legalizer, op: AtenOp) -> Replacement:
    return [] if op.args["self"] is True else None


@legalizes("sym_size.int")
def _size(builder: Legalizer, op: AtenOp) -> Replacement:
    return [builder.call("aten.size.int", **op.args, result=INT)]


@legalizes("sym_numel numel")
def _numel(builder: Legalizer, op: AtenOp) -> Replacement:
    count: Any = 1
    for size in builder.shape(op.operands[0]):
        count = builder.sym("mul", count, size)
    return [count if isinstance(count, SSAValue) else builder.call("sym.constant", count, result=INT)]


@legalizes("_local_scalar_dense item")
def _item(builder: Legalizer, op: AtenOp) -> Replacement:
    (tensor,), result = op.operands, op.results[0].type
    dtype = SCALAR_DTYPES.get(scalar_kind(result) or "")
    if dtype is None or (op.name == "aten.item" and info_of(tensor).dtype == dtype):
        return None
    return [builder.call("aten.item", builder.cast(tensor, dtype), result=result)]


@legalizes("_to_copy to.device to.other to.dtype_layout type_as")
def _conversion(builder: Legalizer, op: AtenOp) -> Replacement:
    """Values have no device and no layout there, so only the dtype is left to convert."""
    (tensor, *_), (shape, dtype) = op.operands, info_of(op.results[0])
    if info_of(tensor).dtype == dtype:
        return [tensor]
    return [builder.call("aten.to.dtype", tensor, dtype, result=tensor_type(shape, dtype))]


@legalizes("alias clone lift_fresh_copy lift_fresh detach contiguous")
def _identity(builder: Legalizer, op: AtenOp) -> Replacement:
    return op.operands if op.operands[0].type == op.results[0].type else None


@legalizes("full full_like scalar_tensor zeros ones empty.memory_format empty_strided empty_permuted")
def _filled(builder: Legalizer, op: AtenOp) -> Replacement:
    """All become `full`, with its dtype stated and a value of that dtype."""
    args, dtype = op.args, info_of(op.results[0]).dtype
    value = args.get("fill_value", args.get("s", int(op.stem == "ones")))
    if type(value) in (bool, int, float) and (
        dtype == "bool" or category(dtype) == Category.FLOAT or isfinite(value)
    ):
        value = {Category.BOOL: bool, Category.INT: int}.get(category(dtype), float)(value)
    if op.stem == "full_like":
        args["size"] = builder.shape(args["self"])
    return builder.build("aten.full", args.get("size", []), value, dtype=dtype, results=op.result_types)


@legalizes("squeeze.dims")
def _squeeze(builder: Legalizer, op: AtenOp) -> Replacement:
    value = op.operands[0]
    sizes = list(info_of(value).shape)
    for dim in sorted({dim % len(sizes) for dim in op.args["dim"]} if sizes else (), reverse=True):
        if sizes[dim] == 1:
            del sizes[dim]
            value = builder.shaped("aten.squeeze.dim", sizes, value, dim)
    return [value] if value.type == op.results[0].type else None


@legalizes("eq.Scalar ne.Scalar lt.Scalar le.Scalar gt.Scalar ge.Scalar")
def _comparison(builder: Legalizer, op: AtenOp) -> Replacement:
    """On a constant tensor, torch-mlir folds these wrongly unless both sides are integers."""
    is_real = category(info_of(op.operands[0]).dtype) == Category.FLOAT or type(op.args["other"]) is float
    return _on_tensors(builder, op) if is_real else None


@legalizes("bitwise_or.Scalar bitwise_xor.Scalar fmod.Scalar remainder.Scalar")
def _on_tensors(builder: Legalizer, op: AtenOp) -> Replacement:
    """torch-mlir lacks these, or folds them wrongly on a negative constant."""
    other = number_as_tensor(builder, op.args["other"], op.operands)
    return [builder.call(f"aten.{op.stem}.Tensor", op.operands[0], other, result=op.results[0].type)]


@legalizes("split_with_sizes")
def _split(builder: Legalizer, op: AtenOp) -> Replacement:
    tensor, sizes, dim = op.args.values()
    bounds = list(accumulate(sizes, partial(builder.sym, "add"), initial=0))
    return [
        builder.call("aten.slice.Tensor", tensor, dim, start, end, result=result.type)
        for result, start, end in zip(op.results, bounds, bounds[1:])
    ]


@legalizes("unbind.int")
def _unbind(builder: Legalizer, op: AtenOp) -> Replacement:
    return [builder.select(op.operands[0], op.args["dim"], index) for index in range(len(op.results))]


@legalizes("view reshape _unsafe_view")
def _reshape(builder: Legalizer, op: AtenOp) -> Replacement:
    """The lowering takes a `?` in the result for the `?` in its place, although it may stand for several."""
    tensor, before, after = op.operands[0], info_of(op.operands[0]).shape, info_of(op.results[0]).shape
    merged = tuple(size for last, size in pairwise((0, *before)) if (last, size) != (None, None))
    if after == merged or not 0 < after.count(None) < before.count(None):
        return None
    return builder.again(op, self=builder.shaped("aten.flatten.using_ints", [None], tensor, 0, -1))


@legalizes("select_scatter")
def _select_scatter(builder: Legalizer, op: AtenOp) -> Replacement:
    """The lowering writes the slice up to `index + 1`, which for -1 is empty."""
    tensor, _, dim, index = op.args.values()
    if type(index) is int and index >= 0:
        return None
    return builder.again(op, index=builder.sym("mod", index, builder.shape(tensor)[dim]))


@legalizes("_native_batch_norm_legit_no_training")
def _batch_norm(builder: Legalizer, op: AtenOp) -> Replacement:
    normalized = builder.call(
        "aten.batch_norm", **op.args, training=False, cudnn_enabled=False, result=op.results[0].type
    )
    return [normalized, *map(builder.zeros_for, op.results[1:])]


@legalizes("softmax.int log_softmax.int")
def _softmax(builder: Legalizer, op: AtenOp) -> Replacement:
    if (dtype := op.args["dtype"]) is None:
        return None
    return builder.again(op, self=builder.cast(op.operands[0], dtype), dtype=None)


@legalizes("arange arange.start arange.start_step")
def _arange(builder: Legalizer, op: AtenOp) -> Replacement:
    shape, dtype = info_of(op.results[0])
    start, step = op.args.get("start", 0), op.args.get("step", 1)
    if float in (type(start), type(step)) and shape[0] is not None:  # The lowering cannot round these.
        return Term(builder, builder.arange(shape[0], "float64")) * step + start
    if dtype not in BYTE_DTYPES:
        return None
    return Term(
        builder, builder.call(op.name, **(op.args | {"dtype": "int64"}), result=tensor_type(shape, "int64"))
    )


@legalizes("sum sum.dim_IntList mean mean.dim cumsum")
def _accumulation(builder: Legalizer, op: AtenOp) -> Replacement:
    """torch adds 16-bit floats up in float32. In bfloat16, a sum of ones would stop growing at 256."""
    shape, dtype = info_of(op.results[0])
    if dtype not in ("float16", "bfloat16"):
        return None
    args = op.args | {"self": Term(builder, op.operands[0], dtype).to("float32").value, "dtype": None}
    return Term(builder, builder.call(op.name, **args, result=tensor_type(shape, "float32")))


@legalizes("cat")
def _cat(builder: Legalizer, op: AtenOp) -> Replacement:
    """torch skips empty tensors of any rank, and promotes the others."""
    dtype = info_of(op.results[0]).dtype
    parts = [part for part in op.operands[: len(op.args["tensors"])] if 0 not in info_of(part).shape]
    if len(parts) == len(op.operands) and all(info_of(part).dtype == dtype for part in parts):
        return None
    return builder.again(op, tensors=[builder.cast(part, dtype) for part in parts]) if parts else None


@legalizes("gather index_select scatter.src scatter.value scatter_add scatter_reduce.two")
def _along_a_dimension(builder: Legalizer, op: AtenOp) -> Replacement:
    args = op.args
    dim, rank = args["dim"], len(info_of(args["self"]).shape)
    if type(dim) is not int or (dim >= 0 and info_of(args["index"]).dtype == "int64"):
        return None
    return builder.again(op, dim=dim % max(rank, 1), index=builder.cast(args["index"], "int64"))


@legalizes("scatter.reduce")
def _scatter_reduce(builder: Legalizer, op: AtenOp) -> Replacement:
    args = op.args | {"reduce": "sum" if op.args["reduce"] == "add" else "prod"}
    return [builder.call("aten.scatter_reduce.two", **args, result=op.results[0].type)]


@legalizes("max_pool2d_with_indices max_pool3d_with_indices avg_pool2d avg_pool3d")
def _pool(builder: Legalizer, op: AtenOp) -> Replacement:
    """The lowerings need a batch, and a number for each dimension in each list."""
    args, image = op.args, op.operands[0]
    count = 2 if "2d" in op.stem else 3
    args["stride"] = args["stride"] or args["kernel_size"]
    args |= {name: value * count for name, value in args.items() if type(value) is list and len(value) == 1}
    if len(info_of(image).shape) == count + 2:
        return builder.again(op, **args)
    types = [tensor_type((1, *info_of(value).shape), info_of(value).dtype) for value in (image, *op.results)]
    args["self"] = builder.call("aten.unsqueeze", image, 0, result=types[0])
    pooled = builder.build(op.name, results=types[1:], **args)
    return [builder.call("aten.squeeze.dim", new, 0, result=old.type) for old, new in zip(op.results, pooled)]


@legalizes("index_put")
def _masked_put(builder: Legalizer, op: AtenOp) -> Replacement:
    """`x[mask] = v`, where every chosen place gets the same. torch-mlir would take the mask for positions."""
    tensor, indices, values, adds = op.args.values()
    given = [(dim, index) for dim, index in enumerate(indices) if index is not None]
    if len(given) != 1 or info_of(given[0][1]).dtype != "bool":
        return None
    first, mask = given[0]
    trailing = len(info_of(tensor).shape) - first - len(info_of(mask).shape)
    while len(shape := info_of(values).shape) > trailing:
        if shape[0] != 1:
            return None
        values = builder.shaped("aten.squeeze.dim", shape[1:], values, 0)
    for _ in range(trailing):
        mask = builder.shaped("aten.unsqueeze", (*info_of(mask).shape, 1), mask, -1)
    old = Term(builder, tensor)
    new = Term(builder, values, old.dtype)
    chosen = (old + new if adds else new).value
    return [builder.call("aten.where.self", mask, chosen, tensor, result=op.results[0].type)]


@legalizes("constant_pad_nd")
def _pad(builder: Legalizer, op: AtenOp) -> Replacement:
    """A negative padding crops, which IREE cannot do. So pad first, and then slice."""
    pads = op.args["pad"]
    if all(type(pad) is int and pad >= 0 for pad in pads):
        return None
    amounts = [builder.sym("max", builder.sym("sub", 0, pad), 0) for pad in pads]
    kept = [builder.sym("max", pad, 0) for pad in pads]
    crops = list(zip(amounts[::2], amounts[1::2]))[::-1]
    return _cropped(builder, op, crops, pad=kept)


@legalizes("convolution")
def _convolution(builder: Legalizer, op: AtenOp) -> Replacement:
    """Transposed, it is lowered to a padding, which is negative where its own exceeds the kernel."""
    kernel = info_of(op.operands[1]).shape[2:]
    padding, dilation = (per_dimension(op.args[name], len(kernel)) for name in ("padding", "dilation"))
    if not op.args["transposed"] or not all(type(amount) is int for amount in (*padding, *dilation)):
        return None
    if all(amount <= step * ((size or 1) - 1) for amount, step, size in zip(padding, dilation, kernel)):
        return None
    return _cropped(builder, op, list(zip(padding, padding)), padding=[0] * len(kernel))


def _cropped(builder: Legalizer, op: AtenOp, crops: list[tuple[Any, Any]], /, **changes: Any) -> Replacement:
    """The op with changes that make the last dimensions longer by `crops`, which slices then take off."""
    shape, dtype = info_of(op.results[0])
    sizes, by_dim = list(shape), dict(enumerate(crops, len(shape) - len(crops)))
    for dim, crop in by_dim.items():
        parts: list[Any] = [shape[dim], *crop]
        sizes[dim] = sum(parts) if all(type(part) is int for part in parts) else None
    tensor = builder.call(op.name, **(op.args | changes), result=tensor_type(sizes, dtype))
    for dim, (before, after) in by_dim.items():
        end = -after or None if type(after) is int else builder.sym("sub", builder.size(tensor, dim), after)
        sizes[dim] = shape[dim]
        tensor = builder.shaped("aten.slice.Tensor", sizes, tensor, dim, before, end)
    return [tensor]
