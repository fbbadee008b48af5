"""Replaces the ops that torch-mlir lacks, or lowers badly, by ones that it has. Needs no torch."""

from __future__ import annotations

from itertools import accumulate
from math import isfinite
from typing import Any

from xdsl.ir import Operation, SSAValue

from ...dialects.aten.ops import AtenOp, create_op
from ...dialects.aten.schema import Schema
from ...dialects.types import BOOL, INT, info_of, scalar_kind, tensor_type
from . import special_values  # noqa: F401  # It adds its rules.
from .rewriter import BYTE_DTYPES, RULES, Replacement, Rewriter, category, number_as_tensor, rule
from ..values import SCALAR_DTYPES


def has_rule(schema: Schema) -> bool:
    return schema.kind in RULES or schema.namespace == "sym"


def rewrite_for_torch_mlir(root: Operation) -> None:
    rewriter = Rewriter()
    for op in rewriter.walk(root):
        if isinstance(op, AtenOp) and (values := rewriter.rewritten(op)) is not None:
            rewriter.replace(op, values)


@rule("_assert_tensor_metadata sym_constrain_range sym_constrain_range_for_size")
def _hint(rewriter: Rewriter, op: AtenOp) -> Replacement:
    return []


@rule("_assert_async.msg _assert_async")
def _assert_async(rewriter: Rewriter, op: AtenOp) -> Replacement:
    holds = rewriter.call("aten.item", BOOL, rewriter.cast(op.operands[0], "bool"))
    rewriter.insert(create_op("aten._assert_scalar", holds, op.args.get("assert_msg", ""), results=[]))
    return []


@rule("_assert_scalar")
def _assert_scalar(rewriter: Rewriter, op: AtenOp) -> Replacement:
    return [] if op.args["self"] is True else None


@rule("sym_size.int")
def _size(rewriter: Rewriter, op: AtenOp) -> Replacement:
    return [rewriter.call("aten.size.int", INT, **op.args)]


@rule("sym_numel numel")
def _numel(rewriter: Rewriter, op: AtenOp) -> Replacement:
    count: Any = 1
    for dim in range(len(info_of(op.operands[0]).shape)):
        count = rewriter.sym("mul", count, rewriter.size(op.operands[0], dim))
    return [count if isinstance(count, SSAValue) else rewriter.call("sym.constant", INT, count)]


@rule("_local_scalar_dense item")
def _item(rewriter: Rewriter, op: AtenOp) -> Replacement:
    (tensor,), result = op.operands, op.results[0].type
    dtype = SCALAR_DTYPES.get(scalar_kind(result) or "")
    if dtype is None or (op.name == "aten.item" and info_of(tensor).dtype == dtype):
        return None
    return [rewriter.call("aten.item", result, rewriter.cast(tensor, dtype))]


@rule("_to_copy to.device to.other to.dtype_layout type_as")
def _conversion(rewriter: Rewriter, op: AtenOp) -> Replacement:
    """Values have no device and no layout there, so only the dtype is left to convert."""
    return [rewriter.cast(op.operands[0], info_of(op.results[0]).dtype)]


@rule("alias clone lift_fresh_copy lift_fresh detach contiguous")
def _identity(rewriter: Rewriter, op: AtenOp) -> Replacement:
    return op.operands if op.operands[0].type == op.results[0].type else None


@rule("full full_like scalar_tensor zeros ones empty.memory_format empty_strided empty_permuted")
def _filled(rewriter: Rewriter, op: AtenOp) -> Replacement:
    """All become `full`, with its dtype stated and a value of that dtype."""
    args, (shape, dtype) = op.args, info_of(op.results[0])
    value = args.get("fill_value", args.get("s", int(op.stem == "ones")))
    if type(value) in (bool, int, float) and (
        dtype == "bool" or category(dtype) == "float" or isfinite(value)
    ):
        value = {"bool": bool, "int": int}.get(category(dtype), float)(value)
    if op.stem == "full_like":
        args["size"] = [rewriter.size(args["self"], dim) for dim in range(len(shape))]
    full = create_op("aten.full", args.get("size", []), value, dtype=dtype, results=op.result_types)
    return rewriter.insert(full).results


@rule("squeeze.dims")
def _squeeze(rewriter: Rewriter, op: AtenOp) -> Replacement:
    value = op.operands[0]
    shape, dtype = info_of(value)
    sizes = list(shape)
    for dim in sorted({dim % len(shape) for dim in op.args["dim"]} if shape else (), reverse=True):
        if sizes[dim] == 1:
            del sizes[dim]
            value = rewriter.call("aten.squeeze.dim", tensor_type(sizes, dtype), value, dim)
    return [value] if value.type == op.results[0].type else None


@rule("eq.Scalar ne.Scalar lt.Scalar le.Scalar gt.Scalar ge.Scalar")
def _comparison(rewriter: Rewriter, op: AtenOp) -> Replacement:
    """On a constant tensor, torch-mlir folds these wrongly unless both sides are integers."""
    is_real = category(info_of(op.operands[0]).dtype) == "float" or type(op.args["other"]) is float
    return _on_tensors(rewriter, op) if is_real else None


@rule("bitwise_or.Scalar bitwise_xor.Scalar fmod.Scalar remainder.Scalar")
def _on_tensors(rewriter: Rewriter, op: AtenOp) -> Replacement:
    """torch-mlir lacks these, or folds them wrongly on a negative constant."""
    other = number_as_tensor(rewriter, op.args["other"], op.operands)
    return [rewriter.call(f"aten.{op.stem}.Tensor", op.results[0].type, op.operands[0], other)]


@rule("split_with_sizes split.sizes split.Tensor chunk")
def _split(rewriter: Rewriter, op: AtenOp) -> Replacement:
    tensor, dim = op.operands[0], op.args["dim"]
    if op.name in ("aten.split_with_sizes", "aten.split.sizes"):
        sizes = list(op.args.values())[1]
    else:
        sizes = [info_of(result).shape[dim] for result in op.results]
    if None in sizes:
        step = op.args.get("split_size")
        if step is None:
            padded = rewriter.sym("add", rewriter.size(tensor, dim), op.args["chunks"] - 1)
            step = rewriter.call("sym.floordiv", INT, padded, op.args["chunks"])
        sizes = [step] * len(sizes)
    bounds = list(accumulate(sizes, lambda start, size: rewriter.sym("add", start, size), initial=0))
    return [
        rewriter.call("aten.slice.Tensor", result.type, tensor, dim, start, end)
        for result, start, end in zip(op.results, bounds, bounds[1:])
    ]


@rule("unbind.int")
def _unbind(rewriter: Rewriter, op: AtenOp) -> Replacement:
    tensor, dim = op.args.values()
    return [rewriter.call("aten.select.int", each.type, tensor, dim, i) for i, each in enumerate(op.results)]


@rule("_native_batch_norm_legit_no_training")
def _batch_norm(rewriter: Rewriter, op: AtenOp) -> Replacement:
    normalized = rewriter.call(
        "aten.batch_norm", op.results[0].type, **op.args, training=False, cudnn_enabled=False
    )
    return [normalized, *(rewriter.filled(unused.type, 0) for unused in op.results[1:])]


@rule("softmax.int log_softmax.int")
def _softmax(rewriter: Rewriter, op: AtenOp) -> Replacement:
    if (dtype := op.args["dtype"]) is None:
        return None
    return rewriter.again(op, self=rewriter.cast(op.operands[0], dtype), dtype=None)


@rule("arange arange.start arange.start_step")
def _arange(rewriter: Rewriter, op: AtenOp) -> Replacement:
    shape, dtype = info_of(op.results[0])
    start, step = op.args.get("start", 0), op.args.get("step", 1)
    if (
        float in (type(start), type(step)) and shape[0] is not None
    ):  # The lowering cannot round these numbers.
        exact = tensor_type(shape, "float64")
        steps = rewriter.call("aten.arange", exact, shape[0], dtype="float64")
        steps = rewriter.call("aten.mul.Scalar", exact, steps, step)
        return [rewriter.cast(rewriter.call("aten.add.Scalar", exact, steps, start), dtype)]
    if dtype not in BYTE_DTYPES:
        return None
    wide = rewriter.call(op.name, tensor_type(shape, "int64"), **(op.args | {"dtype": "int64"}))
    return [rewriter.cast(wide, dtype)]


@rule("sum sum.dim_IntList mean mean.dim cumsum")
def _accumulation(rewriter: Rewriter, op: AtenOp) -> Replacement:
    """torch adds 16-bit floats up in float32. In bfloat16, a sum of ones would stop growing at 256."""
    shape, dtype = info_of(op.results[0])
    if dtype not in ("float16", "bfloat16"):
        return None
    terms = rewriter.cast(rewriter.cast(op.operands[0], dtype), "float32")
    total = rewriter.call(
        op.name, tensor_type(shape, "float32"), **(op.args | {"self": terms, "dtype": None})
    )
    return [rewriter.cast(total, dtype)]


@rule("floor_divide")
def _floor_divide(rewriter: Rewriter, op: AtenOp) -> Replacement:
    """This keeps a number a number. torch-mlir divides two constant tensors as if they had no sign."""
    return [rewriter.call("aten.div.Tensor_mode", op.results[0].type, **op.args, rounding_mode="floor")]


@rule("cat")
def _cat(rewriter: Rewriter, op: AtenOp) -> Replacement:
    """torch skips empty tensors of any rank, and promotes the others."""
    dtype = info_of(op.results[0]).dtype
    parts = [each for each in op.operands[: len(op.args["tensors"])] if 0 not in info_of(each).shape]
    if len(parts) == len(op.operands) and all(info_of(each).dtype == dtype for each in parts):
        return None
    return rewriter.again(op, tensors=[rewriter.cast(each, dtype) for each in parts]) if parts else None


@rule("gather index_select scatter.src scatter.value scatter_add scatter_reduce.two")
def _along_a_dimension(rewriter: Rewriter, op: AtenOp) -> Replacement:
    args = op.args
    dim, rank = args["dim"], len(info_of(args["self"]).shape)
    if type(dim) is not int or (dim >= 0 and info_of(args["index"]).dtype == "int64"):
        return None
    return rewriter.again(op, dim=dim % max(rank, 1), index=rewriter.cast(args["index"], "int64"))


@rule("scatter.reduce")
def _scatter_reduce(rewriter: Rewriter, op: AtenOp) -> Replacement:
    args = op.args | {"reduce": "sum" if op.args["reduce"] == "add" else "prod"}
    return [rewriter.call("aten.scatter_reduce.two", op.results[0].type, **args)]


@rule("max_pool2d_with_indices max_pool3d_with_indices avg_pool2d avg_pool3d")
def _pool(rewriter: Rewriter, op: AtenOp) -> Replacement:
    """The lowerings need a batch, and a number for each dimension in each list."""
    args, image = op.args, op.operands[0]
    count = 2 if "2d" in op.stem else 3
    args["stride"] = args["stride"] or args["kernel_size"]
    args |= {name: value * count for name, value in args.items() if type(value) is list and len(value) == 1}
    if len(info_of(image).shape) == count + 2:
        return rewriter.again(op, **args)
    types = [tensor_type((1, *info_of(each).shape), info_of(each).dtype) for each in (image, *op.results)]
    args["self"] = rewriter.call("aten.unsqueeze", types[0], image, 0)
    pooled = rewriter.insert(create_op(op.name, results=types[1:], **args)).results
    return [rewriter.call("aten.squeeze.dim", old.type, new, 0) for old, new in zip(op.results, pooled)]


@rule("erfc special_erfc")
def _erfc(rewriter: Rewriter, op: AtenOp) -> Replacement:
    result = op.results[0].type
    return [rewriter.call("aten.rsub.Scalar", result, rewriter.call("aten.erf", result, op.operands[0]), 1)]


@rule("sort.stable")
def _sort(rewriter: Rewriter, op: AtenOp) -> Replacement:
    args = op.args
    if args.pop("stable"):
        return None
    return rewriter.insert(create_op("aten.sort", results=op.result_types, **args)).results


@rule("index_put")
def _index_put(rewriter: Rewriter, op: AtenOp) -> Replacement:
    """The lowering counts negative positions from the wrong end."""
    tensor, indices = op.args["self"], op.args["indices"]
    if any(index is not None and info_of(index).dtype in ("bool", "uint8") for index in indices):
        return _masked_put(rewriter, op)
    for dim, index in enumerate(indices):
        if index is not None:
            wide = rewriter.cast(index, "int64")
            indices[dim] = rewriter.call("aten.remainder.Scalar", wide.type, wide, rewriter.size(tensor, dim))
    return rewriter.again(op, indices=indices)


def _masked_put(rewriter: Rewriter, op: AtenOp) -> Replacement:
    """`x[mask] = v`, where every chosen place gets the same. torch-mlir would take the mask for positions."""
    tensor, indices, values, adds = op.args.values()
    given = [(dim, index) for dim, index in enumerate(indices) if index is not None]
    if len(given) != 1 or info_of(given[0][1]).dtype != "bool":
        return None
    (first, mask), result = given[0], op.results[0].type
    trailing = len(info_of(tensor).shape) - first - len(info_of(mask).shape)
    shape, dtype = info_of(values)
    while shape[:1] == (1,) and len(shape) > trailing:
        shape = shape[1:]
        values = rewriter.call("aten.squeeze.dim", tensor_type(shape, dtype), values, 0)
    if len(shape) > trailing:
        return None
    for _ in range(trailing):
        mask = rewriter.call("aten.unsqueeze", tensor_type((*info_of(mask).shape, 1), "bool"), mask, -1)
    values = rewriter.cast(values, info_of(tensor).dtype)
    values = rewriter.call("aten.add.Tensor", result, tensor, values) if adds else values
    return [rewriter.call("aten.where.self", result, mask, values, tensor)]


@rule("constant_pad_nd")
def _pad(rewriter: Rewriter, op: AtenOp) -> Replacement:
    """A negative padding crops, which IREE cannot do. So pad first, and then slice."""
    tensor, pads, value = op.args.values()
    if not all(type(pad) is int for pad in pads) or min(pads, default=0) >= 0:
        return None
    shape, dtype = info_of(op.results[0])
    crops = {
        len(shape) - 1 - i // 2: (max(-pads[i], 0), max(-pads[i + 1], 0)) for i in range(0, len(pads), 2)
    }
    sizes = [None if size is None else size + sum(crops.get(dim, ())) for dim, size in enumerate(shape)]
    tensor = rewriter.call(op.name, tensor_type(sizes, dtype), tensor, [max(pad, 0) for pad in pads], value)
    for dim, (before, after) in crops.items():
        sizes[dim] = shape[dim]
        tensor = rewriter.call(
            "aten.slice.Tensor", tensor_type(sizes, dtype), tensor, dim, before, -after or None
        )
    return [tensor]
