"""Shape rules of network layers, and of their gradients."""

from __future__ import annotations

import math
from typing import Any

from ...core.sizes import compute
from ...dialects.aten.schema import per_dimension
from .context import Shape, ShapeContext, Shaped, ceil_div, shape_rule, with_size, wrap


@shape_rule("linear")
def _linear(c: ShapeContext, x: Shaped, weight: Shaped, *_: Any) -> Shape:
    c.same(x.shape[-1], weight.shape[-1])
    return x.shape[:-1] + weight.shape[:-1]


@shape_rule("bilinear")
def _bilinear(c: ShapeContext, x: Shaped, other: Shaped, weight: Shaped, *_: Any) -> Shape:
    return x.shape[:-1] + weight.shape[:1]


@shape_rule("embedding")
def _embedding(c: ShapeContext, weight: Shaped, indices: Shaped, *_: Any) -> Shape:
    return indices.shape + weight.shape[1:]


@shape_rule("embedding_bag _embedding_bag _embedding_bag_forward_only")
def _embedding_bag(c: ShapeContext, weight: Shaped, indices: Shaped, offsets: Shaped, *_: Any) -> list[Shape]:
    return [(offsets.numel - int(c.args["include_last_offset"]), weight.shape[1])]  # The rest vary by device.


@shape_rule("embedding_backward embedding_dense_backward")
def _embedding_backward(c: ShapeContext, gradient: Shaped, indices: Shaped, rows: Any, *_: Any) -> Shape:
    return rows, gradient.shape[-1]


@shape_rule("scaled_dot_product_attention")
def _attention(c: ShapeContext, query: Shaped, key: Shaped, value: Shaped, *_: Any) -> Shape:
    others = [with_size(x.shape, -3, 1) if c.args["enable_gqa"] else x.shape for x in (key, value)]
    return (
        *c.broadcast(query.shape[:-2], *(shape[:-2] for shape in others)),
        query.shape[-2],
        value.shape[-1],
    )


@shape_rule("_scaled_dot_product_flash_attention_for_cpu")
def _flash_attention(c: ShapeContext, query: Shaped, *_: Any) -> list[Shape]:
    return [query.shape, query.shape[:-1]]


@shape_rule("_scaled_dot_product_flash_attention_for_cpu_backward")
def _flash_attention_backward(c: ShapeContext, *_: Any) -> list[Shape]:
    return [c.args[name].shape for name in ("query", "key", "value")]


@shape_rule("layer_norm rms_norm")
def _normalized(c: ShapeContext, x: Shaped, normalized: Any, *_: Any) -> Shape:
    kept = x.rank - len(normalized)
    return (*x.shape[:kept], *map(c.same, x.shape[kept:], normalized))


@shape_rule("native_layer_norm _fused_rms_norm")
def _layer_norm(c: ShapeContext, x: Shaped, normalized: Any, *_: Any) -> list[Shape]:
    statistics = x.shape[: x.rank - len(normalized)] + (1,) * len(normalized)
    return [x.shape, *[statistics] * (1 + ("bias" in c.args))]


@shape_rule("native_group_norm")
def _group_norm(c: ShapeContext, x: Shaped, *_: Any) -> list[Shape]:
    return [x.shape, *[(x.shape[0], c.args["group"])] * 2]


@shape_rule("""native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training
    _native_batch_norm_legit_functional""")
def _batch_norm(c: ShapeContext, x: Shaped, *_: Any) -> list[Shape]:
    # Unless it trains, the sizes of the statistics depend on the device, and are static.
    return [x.shape, *[x.shape[1:2]] * 2] if c.args.get("training") is True else [x.shape]


@shape_rule("native_layer_norm_backward native_batch_norm_backward native_group_norm_backward")
def _norm_backward(c: ShapeContext, gradient: Shaped, x: Shaped, *_: Any) -> list[Shape]:
    return [x.shape, *[tuple(c.args.get("normalized_shape", x.shape[1:2]))] * 2]


def _windows(c: ShapeContext, sizes: Shape, kernel: Any, is_ceil: bool = False) -> list[Any]:
    """How many windows fit into each size, with the call's stride, padding and dilation."""
    settings = kernel, c.args["stride"] or kernel, c.args["padding"], c.args.get("dilation", 1)
    counts = []
    for size, width, stride, pad, gap in zip(sizes, *(per_dimension(item, len(sizes)) for item in settings)):
        span = size + 2 * pad - gap * (width - 1) - 1
        # Rounded up, the last window must still start inside the input or its left padding.
        counts.append(
            c.min(ceil_div(span, stride), (size + pad - 1) // stride) + 1 if is_ceil else span // stride + 1
        )
    return counts


@shape_rule(
    "convolution _convolution conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d"
)
def _convolution(c: ShapeContext, x: Shaped, weight: Shaped, *_: Any) -> Shape:
    kernel = weight.shape[2:]
    batch, sizes = x.shape[: -len(kernel) - 1], x.shape[-len(kernel) :]
    if c.args.get("transposed", "output_padding" in c.args):
        settings = (
            per_dimension(c.args[name], len(kernel))
            for name in ("stride", "padding", "dilation", "output_padding")
        )
        grown = [
            (size - 1) * stride - 2 * pad + gap * (width - 1) + extra + 1
            for size, width, stride, pad, gap, extra in zip(sizes, kernel, *settings)
        ]
        return (*batch, weight.shape[1] * c.args["groups"], *grown)
    c.same(x.shape[-len(kernel) - 1], weight.shape[1] * c.args["groups"])
    if c.args["padding"] == "valid":
        c.args["padding"] = 0
    return (*batch, weight.shape[0], *(sizes if c.args["padding"] == "same" else _windows(c, sizes, kernel)))


@shape_rule("convolution_backward")
def _convolution_backward(
    c: ShapeContext, gradient: Shaped, x: Shaped, weight: Shaped, *_: Any
) -> list[Shape]:
    return [x.shape, weight.shape, gradient.shape[1:2]]


def _pooling_rule(rank: int) -> None:
    @shape_rule(f"avg_pool{rank}d max_pool{rank}d max_pool{rank}d_with_indices")
    def pool(c: ShapeContext, x: Shaped, kernel: Any, *_: Any) -> Shape:
        return (*x.shape[:-rank], *_windows(c, x.shape[-rank:], kernel, c.args["ceil_mode"]))

    @shape_rule(
        f"adaptive_avg_pool{rank}d _adaptive_avg_pool{rank}d adaptive_max_pool{rank}d max_unpool{rank}d"
    )
    def to_given_size(c: ShapeContext, x: Shaped, *_: Any) -> Shape:
        return (*x.shape[:-rank], *per_dimension(c.args["output_size"], rank))


for _rank in (1, 2, 3):
    _pooling_rule(_rank)


@shape_rule("""upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d
    upsample_trilinear3d upsample_bicubic2d _upsample_bilinear2d_aa _upsample_bicubic2d_aa""")
def _upsample(c: ShapeContext, x: Shaped, sizes: Any, *_: Any) -> Shape:
    def scaled(size: Any, scale: Any) -> Any:
        if type(scale) is float and (ratio := scale.as_integer_ratio())[1] <= 1024:
            return size * ratio[0] // ratio[1]  # The product is exact in floating point too.
        return compute("floor", compute("mul", compute("float", size), scale))

    return (*x.shape[:2], *(sizes or map(scaled, x.shape[2:], c.args["scale_factors"])))


@shape_rule("grid_sampler grid_sampler_2d grid_sampler_3d")
def _grid_sampler(c: ShapeContext, x: Shaped, grid: Shaped, *_: Any) -> Shape:
    return (c.same(x.shape[0], grid.shape[0]), x.shape[1], *grid.shape[1:-1])


@shape_rule("affine_grid_generator")
def _affine_grid(c: ShapeContext, matrices: Shaped, sizes: Any, *_: Any) -> Shape:
    return (sizes[0], *sizes[2:], len(sizes) - 2)


@shape_rule("pixel_shuffle")
def _pixel_shuffle(c: ShapeContext, x: Shaped, factor: int) -> Shape:
    return (*x.shape[:-3], x.shape[-3] // factor**2, x.shape[-2] * factor, x.shape[-1] * factor)


@shape_rule("pixel_unshuffle")
def _pixel_unshuffle(c: ShapeContext, x: Shaped, factor: int) -> Shape:
    return (*x.shape[:-3], x.shape[-3] * factor**2, x.shape[-2] // factor, x.shape[-1] // factor)


@shape_rule("im2col")
def _im2col(c: ShapeContext, x: Shaped, kernel: Any, *_: Any) -> Shape:
    patch = x.shape[-3] * math.prod(per_dimension(kernel, 2))
    return (*x.shape[:-3], patch, math.prod(_windows(c, x.shape[-2:], kernel)))


@shape_rule("col2im")
def _col2im(c: ShapeContext, x: Shaped, sizes: Any, kernel: Any, *_: Any) -> Shape:
    return (*x.shape[:-2], x.shape[-2] // math.prod(per_dimension(kernel, 2)), *per_dimension(sizes, 2))


@shape_rule("lstm.input gru.input rnn_tanh.input rnn_relu.input")
def _recurrent(c: ShapeContext, x: Shaped, state: Shaped | list[Shaped], *_: Any) -> list[Shape]:
    states = [state.shape] if isinstance(state, Shaped) else [part.shape for part in state]
    return [(*x.shape[:2], states[0][-1] * (1 + c.args["bidirectional"])), *states]


@shape_rule("lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell")
def _recurrent_cell(c: ShapeContext, x: Shaped, state: Shaped | list[Shaped], *_: Any) -> list[Shape]:
    return [state.shape] if isinstance(state, Shaped) else [part.shape for part in state]


_NO_REDUCTION = 0


@shape_rule("""mse_loss l1_loss smooth_l1_loss huber_loss binary_cross_entropy binary_cross_entropy_with_logits kl_div
    soft_margin_loss poisson_nll_loss""")
def _elementwise_loss(c: ShapeContext, x: Shaped, target: Shaped, *_: Any) -> Shape:
    return c.broadcast(x.shape, target.shape) if c.args["reduction"] == _NO_REDUCTION else ()


@shape_rule("cross_entropy_loss nll_loss nll_loss_nd nll_loss2d")
def _class_loss(c: ShapeContext, x: Shaped, *_: Any) -> Shape:
    return with_size(x.shape, wrap(int(x.rank > 1), x.rank)) if c.args["reduction"] == _NO_REDUCTION else ()


@shape_rule("nll_loss_forward nll_loss2d_forward")
def _class_loss_with_weight(c: ShapeContext, x: Shaped, *_: Any) -> Any:
    return [_class_loss(c, x), ()]
