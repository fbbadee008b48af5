"""The geometry of an op's results on the real device, found without the model's arithmetic.

Meta kernels give true shapes, and fail where a shape depends on data. But their strides are not always the
device's, they are slow, and the first one imports dynamo. So the real kernel runs too, or instead, on made-up
tensors: at the true sizes if they are small, and else on a miniature of the call.
"""

from __future__ import annotations

import contextlib
import math
import re
from typing import Any

import torch

from ...analysis.shape_rules import Shape, ShapeContext, result_shapes
from ...core.sizes import Facts
from ...core.strides import dense_strides, extent
from ...dialects.aten import traits
from ...dialects.aten.binding import bind
from ...dialects.aten.constants import OPERAND
from ...dialects.aten.ops import op_class
from ...dialects.aten.schema import Schema
from ..values import DTYPE_NAMES
from .calls import KernelCall, Outcome, TensorResult, map_nested
from .geometry import META, TensorMeta
from .samples import reshaped, resized, run_for_real, run_on_meta

_SMALL = 1 << 15
"""Elements in a tensor that costs less to compute with than a meta kernel does."""
_TOO_LARGE = 1 << 30

ATTENTION = "scaled_dot_product_attention"
# Every size of these ops' results is 1 or a size of an operand, as for ops tagged pointwise or reduction.
_KEEP_SIZES = {
    *("linear", "matmul", "mm", "bmm", "addmm", "baddbmm", "outer", "embedding", ATTENTION),
    *("batch_norm", "layer_norm", "rms_norm", "softmax", "log_softmax", "cumsum", "tril", "triu", "flip"),
    *("dropout", "dropout_", "feature_dropout", "where", "masked_fill", "masked_fill_", "copy_", "fill_"),
    *("zero_", "gelu", "relu6", "relu6_", "hardswish", "hardswish_", "hardsigmoid", "hardtanh_", "prelu"),
    *("__and__", "__or__", "__iand__", "__ior__", "rsub", "zeros_like", "ones_like", "full_like", "mean"),
    *("native_layer_norm", "_softmax", "_log_softmax", "_safe_softmax"),
}
# The shapes of these ops' results do not depend on values either.
_STATIC = {
    *("cat", "concat", "stack", "pad", "roll", "repeat", "gather", "index_select", "diff", "topk"),
    *("arange", "zeros", "ones", "full", "scalar_tensor", "new_zeros", "new_ones", "new_full"),
    *("max_pool1d", "max_pool2d", "avg_pool1d", "avg_pool2d", "adaptive_avg_pool1d", "adaptive_avg_pool2d"),
    *("conv1d", "conv2d", "conv3d", "group_norm", "instance_norm", "index_put_"),
}
_STATIC_PRODUCTS = {"einsum", "index"}
"""Likewise, with a result that may be as large as the product of the operands."""
# Nor do these, but they have no meta kernel, or one that is stricter than the device's.
_STATIC_WITHOUT_META = {
    *("cov", "corrcoef", "istft", "histogram", "histogramdd", "histc", "geqrf", "narrow", "linalg_eig"),
    *("quantile", "nanquantile", "linspace", "logspace", "fill_diagonal_", "ctc_loss"),
    *("fake_quantize_per_tensor_affine", "fake_quantize_per_channel_affine", "_grouped_mm"),
    *("_ctc_loss_backward", "multi_margin_loss_backward", "multilabel_margin_loss_backward"),
    *("_foreach_addcmul", "_foreach_addcmul_", "_foreach_addcdiv", "_foreach_addcdiv_"),
    "fractional_max_pool3d_backward",
}
_UNTAGGED_DYNAMIC = {
    *("aten.where", "aten.nonzero_numpy", "aten._pack_padded_sequence", "aten._pad_packed_sequence"),
    *("aten.tensor_split.tensor_indices_or_sections", "aten.lstm.data", "aten.gru.data"),
}
_CONVOLUTIONS = {"conv1d": 1, "conv2d": 2, "conv3d": 3}
_PER_CHANNEL = re.compile(
    r"(?:(?:adaptive_)?(?:max|avg)_pool|upsample_(?:nearest|\w*linear|bicubic))([123])d"
)
_META_DIFFERS = re.compile(r"fft|linalg|batch_norm|attention|embedding_bag|lstm|gru|rnn")
"""Ops whose meta kernels may differ from the device's even on contiguous tensors."""
_CONVERSIONS = {"to", "type_as"}


def infer_static(call: KernelCall) -> Outcome:
    """For a call whose operands are all tensors. Sizes that depend on data are those of a sample."""
    device = result_device(call)
    schema = call.schema
    name = schema.aten_name
    if name in _CONVERSIONS:
        return _convert(call, device)
    is_view = name and any(result.alias and not result.is_written for result in schema.results)
    if name in _STATIC_WITHOUT_META and device != META:
        try:
            return _from_meta(call, device)
        except RuntimeError:
            return run_real_kernel(call)
    if depends_on_data(call):
        return run_real_kernel(call)
    if device == META or not name or is_view or call.effects.rebinds or not schema.results:
        return run_on_meta(call, device)
    if name.endswith("empty_strided"):
        return run_on_meta(call, device)
    if call.effects.is_random:
        has_kernel_choice = bool({"dropout", "dropout_p"} & call.constants.keys())
        if not has_kernel_choice and all(map(_is_plain, call.operands)):
            return run_on_meta(call, device)

    with contextlib.suppress(RuntimeError, IndexError, KeyError):  # The meta kernel will say what is wrong.
        if name in _CONVOLUTIONS and (outcome := _plain_convolution(call)) is not None:
            return outcome
        if _keeps_sizes(schema):
            return run_real_kernel(call) if _is_small(call, _SMALL >> 3) else _from_miniature(call)
        if name in _STATIC and _is_small(call, _SMALL):
            return run_real_kernel(call)
        spatial = _PER_CHANNEL.fullmatch(name)
        if spatial and [len(operand.shape) for operand in call.operands] == [int(spatial[1]) + 2]:
            window = max(call.constants.get("kernel_size") or [1]) ** int(spatial[1])
            if math.prod(call.operands[0].shape[2:]) * window <= _SMALL << 9:
                return _from_few_channels(call)
        if name in _STATIC_PRODUCTS and math.prod(map(_elements, call.operands)) <= _SMALL << 6:
            return run_real_kernel(call)
    return _from_meta(call, device)


def reads_value(call: KernelCall) -> bool:
    """Whether it gives a Python number that depends on a tensor's values."""
    return call.schema.aten_name in traits.READ_VALUES


def depends_on_data(call: KernelCall) -> bool:
    """Whether the op is known to give shapes or numbers that depend on values. Other ops may, too."""
    schema, constants = call.schema, call.constants
    if not schema.aten_name or schema.name in _STATIC_WITHOUT_META:
        return False
    if schema.name == "index":
        return any(
            DTYPE_NAMES[operand.dtype] in traits.MASK_DTYPES for operand in call.operands[1:] if operand
        )
    if schema.name == "one_hot":
        return constants["num_classes"] == -1
    if schema.name == "repeat_interleave":
        return schema.by_name["repeats"].base == "Tensor" and constants["output_size"] is None
    return reads_value(call) or "dynamic_shape" in schema.tags or schema.kind in _UNTAGGED_DYNAMIC


def _from_meta(call: KernelCall, device: torch.device) -> Outcome:
    outcome = run_on_meta(call, device)
    results = [leaf.geometry for leaf in outcome.results if type(leaf) is TensorResult]
    geometries = [*call.operands, *results]
    is_small = all(_elements(geometry) <= _SMALL for geometry in geometries)
    if not is_small and all(map(_is_plain, geometries)) and not _META_DIFFERS.search(call.schema.name):
        return outcome
    if not is_small and not call.effects.writes:
        with contextlib.suppress(RuntimeError, IndexError, ValueError):
            return _with_layout_of_miniature(call, outcome)
    with contextlib.suppress(RuntimeError, IndexError, ValueError):  # Such as a singular matrix of ones.
        return run_real_kernel(call)
    return outcome


def _keeps_sizes(schema: Schema) -> bool:
    is_tagged = bool({"pointwise", "reduction"} & schema.tags)
    return (is_tagged or schema.name in _KEEP_SIZES) and not {"out", "data_dependent"} & schema.tags


def _is_plain(geometry: TensorMeta) -> bool:
    """Contiguous, and not to be taken for channels-last either."""
    return geometry.strides == dense_strides(geometry.shape)


def _elements(geometry: TensorMeta) -> int:
    return max(math.prod(geometry.shape), geometry.offset + extent(geometry.shape, geometry.strides))


def _shapes_by_rule(call: KernelCall) -> list[Shape] | None:
    context = ShapeContext(Facts())
    return result_shapes(call.schema, call.arguments(call.shaped(context)), context)


def _is_small(call: KernelCall, limit: int) -> bool:
    """Whether no operand and no result has more elements."""
    if any(_elements(operand) > limit for operand in call.operands) or not (shapes := _shapes_by_rule(call)):
        return False
    return all(None not in shape and math.prod(shape) <= limit for shape in shapes)


def result_device(call: KernelCall) -> torch.device:
    asked = call.constants.get("device")
    if isinstance(asked, str):
        device = torch.device(asked)
        if device.type in ("cpu", "meta"):
            return torch.device(device.type)
        return torch.empty(0, device=device).device  # With its index.
    devices = [geometry.device for geometry in call.operands]
    if call.schema.name in _CONVERSIONS and call.schema.namespace == "aten":
        return devices[-1]
    return next((device for device in devices if device.type != "cpu"), torch.device("cpu"))


def _convert(call: KernelCall, device: torch.device) -> Outcome:
    """On meta tensors, a move to another device would look like no copy at all."""
    outcome = run_on_meta(call, device)
    source = call.operands[0]
    if outcome.returned.shares is None or source.device == device:
        return outcome
    copy = op_class("aten._to_copy")
    return run_on_meta(KernelCall(copy, bind(copy.schema, [OPERAND], {})[0], (source,)), device)


def _plain_convolution(call: KernelCall) -> Outcome | None:
    """Even a small convolution takes the real kernel a millisecond to prepare."""
    image, weight, *bias = call.operands
    rank, constants = _CONVOLUTIONS[call.schema.name], call.constants
    settings = [constants[name] for name in ("stride", "padding", "dilation")]
    if (
        not all(type(setting) is tuple and len(setting) in (1, rank) for setting in settings)
        or not all(
            _is_plain(operand) and operand.dtype == image.dtype and operand.device == image.device
            for operand in call.operands
        )
        or not len(image.shape) == len(weight.shape) == rank + 2
        or image.shape[1] != weight.shape[1] * constants["groups"]
        or min(*image.shape, *weight.shape, *settings[0], *settings[2]) < 1
        or any(operand.shape != weight.shape[:1] for operand in bias)
    ):
        return None
    (shape,) = _shapes_by_rule(call) or [(0,)]
    if min(shape) < 1:
        return None
    return Outcome(TensorResult(TensorMeta(shape, dense_strides(shape), 0, image.dtype, image.device)), {})


def run_real_kernel(call: KernelCall) -> Outcome:
    if max(map(_elements, call.operands), default=0) > _TOO_LARGE:
        raise NotImplementedError
    if not call.effects.is_random:
        return run_for_real(call)
    device = result_device(call)
    generator = (
        torch.default_generator
        if device.type == "cpu"
        else torch.get_device_module(device).default_generators[device.index]
    )
    state = generator.get_state()
    try:
        return run_for_real(call)
    finally:
        generator.set_state(state)


def _miniature(call: KernelCall) -> tuple[KernelCall, dict[int, int]]:
    """The call with smaller sizes, in the same order of magnitude as before, and the true size for each."""
    kept = {0, 1}
    if call.schema.name == ATTENTION:  # The heads and their width decide which kernel runs.
        kept.update(
            size for operand in call.operands[:3] for size in (*operand.shape[-3:-2], *operand.shape[-1:])
        )
    elif not _keeps_sizes(call.schema):  # These may be kernel sizes, or be divided into groups.
        kept.update(range(8))
    sizes = {size: size for size in kept}
    unused = (size for size in range(2, 1 << 30) if size not in kept)
    for size in sorted({size for operand in call.operands for size in operand.shape} - kept):
        sizes[size] = next(unused)

    changes: dict[str, Any] = {}
    if "normalized_shape" in call.constants:
        changes["normalized_shape"] = [sizes.get(size, size) for size in call.constants["normalized_shape"]]
    if (groups := call.constants.get("groups")) is not None:
        changes["groups"] = sizes.get(groups, groups)
    small, _ = call.with_arguments([resized(operand, sizes) for operand in call.operands], **changes)
    return small, {small_size: size for size, small_size in sizes.items()}


def _from_miniature(call: KernelCall) -> Outcome:
    small, true_sizes = _miniature(call)
    outcome = run_real_kernel(small)
    if outcome.changed:
        raise RuntimeError("the op resizes an operand")

    def enlarged(result: TensorResult) -> TensorResult:
        if result.shares is None:
            return TensorResult(resized(result.geometry, true_sizes))
        if result.geometry != small.operands[result.shares]:
            raise RuntimeError("the result is a view")
        return result._replace(geometry=call.operands[result.shares])

    return outcome.map(enlarged)


def _from_few_channels(call: KernelCall) -> Outcome:
    """For an op that treats each channel of each image alike."""
    (image,) = call.operands
    leading = image.shape[:2]
    small = reshaped(image, (*(min(size, 2) for size in leading), *image.shape[2:]))
    outcome = run_real_kernel(call._replace(operands=(small,)))

    def enlarged(result: TensorResult) -> TensorResult:
        return TensorResult(reshaped(result.geometry, (*leading, *result.geometry.shape[2:])))

    return outcome.map(enlarged)


def _form(shape: tuple[int, ...]) -> list[int]:
    return [min(size, 2) for size in shape]


def _with_layout_of_miniature(call: KernelCall, outcome: Outcome) -> Outcome:
    """Meta's shapes, in the order of dimensions that the real kernel chooses."""
    found = iter(run_real_kernel(_miniature(call)[0]).results)

    def relaid(result: Any) -> Any:
        small = next(found, None)
        if type(result) is not TensorResult or result.shares is not None:
            return result
        shape = result.geometry.shape
        if type(small) is not TensorResult or _form(small.geometry.shape) != _form(shape):
            raise RuntimeError("the miniature has another form")
        return TensorResult(reshaped(small.geometry, shape))

    return Outcome(map_nested(relaid, outcome.returned), {})
