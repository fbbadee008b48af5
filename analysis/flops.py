"""How much arithmetic one op does, from its shapes. Imports no torch.

`matrix` follows torch's FlopCounterMode: two for each multiply-add of a matrix product, a convolution or
attention, without the bias. `other` is an estimate of the rest.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple, TypeAlias

from xdsl.ir import Operation, SSAValue

from ..core.performance import Memo
from ..dialects.aten import traits
from ..dialects.aten.ops import AtenOp
from ..dialects.aten.schema import Schema
from ..dialects.aten.table import overloads_of
from ..dialects.model.control_flow import RegionOp
from .shape_rules import einsum_labels

Shape: TypeAlias = tuple[int, ...]


class Flops(NamedTuple):
    matrix: int = 0
    other: int = 0


class _Call(NamedTuple):
    """An op's arguments and first result, with a shape in place of each tensor."""

    args: dict[str, Any]
    inputs: list[Shape]
    result: Shape

    @property
    def size(self) -> int:
        return prod(self.result)

    def bias(self, name: str = "bias") -> int:
        return 0 if self.args.get(name) is None else self.size


_Rule: TypeAlias = Callable[[_Call], "Flops | None"]
_FREE = Flops()


def flops_of(op: Operation, shape_of: Callable[[SSAValue], Shape | None]) -> Flops | None:
    """The op's own arithmetic, without that in its regions. None if it has no rule."""
    if not isinstance(op, AtenOp):
        return _FREE if isinstance(op, RegionOp) else None
    rule = _RULE_BY_SCHEMA[op.schema]
    if rule is None or rule is _free:
        return rule and _FREE
    shapes = [shape_of(_unpacked(operand)) for operand in op.operands]
    result = shape_of(op.results[0]) if op.results else None
    inputs = [shape for shape in shapes if shape is not None]
    try:
        return rule(_Call(op.binding.arguments(shapes), inputs, result or ()))
    except (ArithmeticError, LookupError, TypeError, ValueError):
        return None  # The shapes of a hand-written op need not fit it.


def _unpacked(value: SSAValue) -> SSAValue:
    """A quantized layer's packed operand stands for the weight that went into it."""
    packer = value.owner
    if isinstance(packer, AtenOp) and "prepack" in packer.stem and packer.operands:
        return packer.operands[0]
    return value


def _free(_: _Call) -> Flops:
    return _FREE


def _per_result(count: int) -> _Rule:
    return lambda call: Flops(other=count * call.size)


def _per_input(count: int) -> _Rule:
    return lambda call: Flops(other=count * prod(call.inputs[0]) if call.inputs else 0)


def _product(call: _Call, terms: int, is_matrix: bool, addend: str = "bias") -> Flops:
    """A result whose every element sums `terms` products. torch counts no product with a vector."""
    work = 2 * call.size * terms
    return Flops(work, call.bias(addend)) if is_matrix else Flops(0, work + call.bias(addend))


def _matmul(call: _Call) -> Flops:
    return _product(call, call.inputs[0][-1], len(call.inputs[1]) > 1)


def _added_matmul(call: _Call) -> Flops:
    return _product(call, call.inputs[1][-1], len(call.inputs[2]) > 1, "self")


def _tensordot(call: _Call) -> Flops:
    pairs = zip(call.args.get("dims_self", [-1]), call.args.get("dims_other", [-1]))
    return _product(call, prod(min(call.inputs[0][a], call.inputs[1][b]) for a, b in pairs), call.size > 1)


def _einsum(call: _Call) -> Flops | None:
    """Contracts pairs in torch's order; a pair that sums over no shared size is a plain product."""
    inputs, output = einsum_labels(call.args["equation"], list(map(len, call.inputs)))
    factors = [
        {label: size for label, size in zip(labels, shape, strict=True) if size != 1}
        for labels, shape in zip(inputs, call.inputs)
    ]
    path = list(call.args["path"] or ())
    if len(factors) > 64:
        return None
    matrix, other = 0, prod(factors[0].values()) if len(factors) == 1 else 0
    while len(factors) > 1:
        low, high = sorted((path.pop(0), path.pop(0))) if path else (0, 1)
        right, left = factors.pop(high), factors.pop(low)
        needed = set(output).union(*factors)
        result = {label: size for label, size in (left | right).items() if label in needed}
        summed = [size for label, size in left.items() if label in right and label not in needed]
        matrix += 2 * prod(result.values()) * prod(summed) if summed else 0
        other += 0 if summed else prod(result.values())
        factors.insert(len(factors) if call.args["path"] else 0, result)
    return Flops(matrix, other)


def _convolution(call: _Call, is_transposed: bool = False) -> Flops:
    source, weight = call.inputs[:2]
    positions = prod(source) if is_transposed or call.args.get("transposed") else call.size
    return Flops(2 * positions * prod(weight[1:]), call.bias())


def _convolution_backward(call: _Call) -> Flops:
    gradient, source, weight = call.inputs[:3]
    forward = 2 * prod(source if call.args["transposed"] else gradient) * prod(weight[1:])
    return Flops(forward * sum(call.args["output_mask"][:2]))


def _attention(call: _Call) -> Flops:
    query, key, value = call.inputs[:3]
    scores = prod(call.result[:-1]) * key[-2]
    return Flops(2 * scores * (query[-1] + value[-1]), 5 * scores)


def _attention_backward(call: _Call) -> Flops:
    """The scores are computed again, and each of the two products has two gradients."""
    _, query, key, value = call.inputs[:4]
    scores = prod(query[:-1]) * key[-2]
    return Flops(2 * scores * (3 * query[-1] + 2 * value[-1]), 8 * scores)


def _weights_once_per_row(call: _Call) -> int:
    """The input, or a state of as many rows, is multiplied by every matrix that follows the states."""
    weights = call.args.get("params") or [call.args[name] for name in call.args if _WEIGHT.fullmatch(name)]
    return 2 * prod(call.inputs[0][:-1]) * sum(prod(weight) for weight in weights if len(weight) == 2)


_WEIGHT = re.compile(r"w_[ih]h|weight[01]|(qkv|proj)_weight|ffn_weight_[12]")


def _recurrent(call: _Call) -> Flops:
    return Flops(_weights_once_per_row(call), 10 * call.size)


def _fused_attention_layer(call: _Call) -> Flops:
    """Self-attention with its projections, and perhaps the feed-forward part."""
    source = call.inputs[0]
    return Flops(_weights_once_per_row(call) + 4 * prod(source) * source[-2], 10 * call.size)


def _pooling(call: _Call, dimensions: int) -> Flops:
    window = call.args["kernel_size"]
    window = (window,) if isinstance(window, int) else window
    return Flops(other=call.size * (window[0] ** dimensions if len(window) == 1 else prod(window)))


# A rule's pattern must match the whole name of the op, without the underscore of an in-place form.
_RULES: list[tuple[str, _Rule]] = [
    (r"b?mm|(linalg_)?matmul|linear|mkldnn_linear|mv|v?dot|_int_mm|_scaled_mm|_weight_int8pack_mm", _matmul),
    (r"addmm|baddbmm|addmv|_addmm_activation", _added_matmul),
    (r"addbmm", lambda call: _product(call, call.inputs[1][0] * call.inputs[1][-1], False, "self")),
    (r"bilinear", lambda call: _product(call, prod(call.args["weight"][1:]), False)),
    (r"tensordot|inner", _tensordot),
    (r"einsum", _einsum),
    (r"(slow_)?conv_transpose[123]d", lambda call: _convolution(call, is_transposed=True)),
    (r"conv[123]d|_?convolution(_mode|_overrideable)?|(mkldnn|cudnn)_convolution", _convolution),
    (r"_slow_conv2d_forward|slow_conv3d(_forward)?|slow_conv_dilated[23]d|thnn_conv2d", _convolution),
    (r"convolution_backward", _convolution_backward),
    (r"_?scaled_dot_product_\w*attention(_math|_for_cpu|_overrideable)?", _attention),
    (r"_scaled_dot_product_\w*attention\w*_backward", _attention_backward),
    (r"(lstm|gru|rnn_tanh|rnn_relu)(_cell)?|mkldnn_rnn_layer", _recurrent),
    (r"_transformer_encoder_layer_fwd|_native_multi_head_attention", _fused_attention_layer),
    *(
        (rf"(quantized_)?(max|avg)_pool{n}d(_with_indices)?", lambda c, n=n: _pooling(c, n))
        for n in (1, 2, 3)
    ),
    (r"_?adaptive_(max|avg)_pool[123]d|_?(log)?cum(sum|prod|max|min|sumexp)|nanmean|trace", _per_input(1)),
    (r"_?(native_)?batch_norm(_legit\w*|_no_update|_with_update\w*|_impl_index)?", _per_input(4)),
    (r"(native_)?(layer|group|instance)_norm|_(safe|masked)_softmax|_?(log_)?softmax", _per_input(5)),
    (r"(_fused_)?rms_norm|_weight_norm(_interface)?|cosine_similarity|pairwise_distance", _per_input(4)),
    (r"(mse|l1|smooth_l1|huber|cross_entropy)_loss|nll_loss(2d|_nd)?(_forward)?|kl_div", _per_input(3)),
    (r"binary_cross_entropy(_with_logits)?|linalg_(norm|vecdot)|frobenius_norm|dist", _per_input(2)),
    (r"_?upsample_(linear1d|bilinear2d|trilinear3d)(_aa)?|grid_sampler(_[23]d)?", _per_result(8)),
    (r"_?upsample_bicubic2d(_aa)?", _per_result(32)),
    (r"(de)?quantize(_per_(tensor|channel))?|_?fake_quantize_\w+(affine|cachemask)|addr", _per_result(2)),
    (
        r"__i(and|or|xor|[lr]shift)__|isclose|isreal|_?prelu(_kernel)?|glu|log_sigmoid(_forward)?",
        _per_result(1),
    ),
    (r"outer|ger|kron|diff|polar|native_dropout|(scatter|index)_(add|reduce)", _per_result(1)),
    (r"(feature_)?(alpha_)?dropout", lambda call: Flops(other=call.size if call.args["train"] else 0)),
    # These create, move or inspect data without arithmetic on it.
    (r"(new_)?(empty|zeros|ones|full)(_like|_strided|_permuted)?|arange|linspace|eye|scalar_tensor", _free),
    (r"rand(n|int|perm)?(_like)?|normal(_functional)?|uniform|bernoulli|zero|fill|tri[lu](_indices)?", _free),
    (r"clone|_?(to_)?copy|int_repr|_make_per_\w+_quantized_tensor|complex", _free),
    (
        r"(con)?cat(enate)?|(column_|row_|[hvd])?stack|repeat(_interleave)?|tile|flip(lr|ud)?|roll|rot90",
        _free,
    ),
    (
        r"(_unsafe_)?index(_put|_select|_copy|_fill)?|gather|scatter|take(_along_dim)?|embedding|one_hot",
        _free,
    ),
    (r"(as_strided|diagonal|select|slice|masked)_scatter|masked_select|nonzero|diag(_embed|flat)?", _free),
    (r"pad|constant_pad_nd|(reflection|replication)_pad[123]d|_?upsample_nearest(_exact)?[123]d", _free),
    (r"pixel_(un)?shuffle|channel_shuffle|im2col|col2im|_reshape_copy", _free),
    (r"item|_local_scalar_dense|is_\w+", _free),
    (r"(select|slice|diagonal|unfold|index_select|(reflection|replication)_pad[123]d)_backward", _free),
    (r"native_(layer|group|batch)_norm_backward|_fused_rms_norm_backward", _per_input(8)),
    (r"(?!linear|matmul|mkldnn|lstm|_cdist)\w+_backward(_data)?", _per_input(2)),
    (r"(_functional)?(_assert|_?sym)_\w+|size|stride|numel|dim|_print|q_(scale|zero_point)", _free),
]
_QUANTIZED_RULES: list[tuple[str, _Rule]] = [
    (r"\w+_prepack(_fp16)?|cat|embedding_(byte|4bit)", _free),
    (r"matmul|linear(_relu|_leaky_relu|_tanh)?(_dynamic)?(_fp16)?", _matmul),
    (r"conv[123]d(_relu|_dynamic)?", _convolution),
    (r"conv_transpose[123]d(_dynamic)?", lambda call: _convolution(call, is_transposed=True)),
    (r"batch_norm([123]d)?(_relu)?|(layer|group|instance)_norm|softmax", _per_input(5)),
    (r"(add|mul)(_scalar)?(_relu)?|cat_relu|hardswish|sigmoid|c?elu|(leaky_|p)relu|relu6", _per_result(1)),
]

_UNDECLARED_FREE = traits.UNDECLARED_VIEWS | traits.VIEWS_OF_EACH | traits.CONVERSIONS


def _rule_for(schema: Schema) -> _Rule | None:
    if schema.namespace == "sym":
        return _free
    name = schema.name if schema.name.endswith("__") else schema.name.removesuffix("_")
    rules = {"aten": _RULES, "quantized": _QUANTIZED_RULES}.get(schema.namespace, [])
    rule = next((rule for pattern, rule in rules if re.fullmatch(pattern, name)), None)
    if rule is not None or schema.namespace != "aten":
        return rule
    # An in-place or `out=` form often lacks the tags of its functional form.
    tags = schema.tags
    if tags.isdisjoint(("pointwise", "reduction")):
        tags = tags.union(*(overload.tags for overload in overloads_of(f"aten.{name}")))
    if "reduction" in tags:
        return _per_input(1)
    if "pointwise" in tags or traits.is_elementwise(schema):
        return _per_result(1)
    is_view = name in _UNDECLARED_FREE or any(
        result.alias is not None and not result.is_written for result in schema.results
    )
    return _free if is_view or not tags.isdisjoint(("view_copy", "inplace_view")) else None


_RULE_BY_SCHEMA = Memo(_rule_for)
