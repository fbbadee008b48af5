"""Shape rules of elementwise ops, new tensors, reductions and products."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ...core.sizes import compute, kind_of_number
from ...dialects.aten.schema import per_dimension
from .context import Shape, ShapeContext, Shaped, ceil_div, shape_rule, with_size, wrap


@shape_rule("""masked_fill where.self where.ScalarSelf where.ScalarOther where.Scalar max.other min.other polar complex
    rsub isclose lerp normal.Tensor_Tensor linalg_cross cross log_sigmoid_backward hardtanh_backward
    hardswish_backward hardsigmoid_backward elu_backward leaky_relu_backward softplus_backward mish_backward
    gelu_backward silu_backward threshold_backward hardshrink_backward softshrink_backward""")
def elementwise(c: ShapeContext, *args: Any) -> Shape:
    return c.broadcast(*(x.shape for x in args if isinstance(x, Shaped)))


@shape_rule("""alias detach data lift lift_fresh lift_fresh_copy clone contiguous to _to_copy type_as copy fill zero
    real imag conj _conj _neg_view resolve_conj resolve_neg pin_memory positive dequantize angle
    _autocast_to_full_precision _autocast_to_reduced_precision quantize_per_tensor quantize_per_channel int_repr
    empty_like zeros_like ones_like full_like rand_like randn_like randint_like bernoulli poisson uniform
    normal_functional normal.Tensor_float exponential dropout feature_dropout alpha_dropout feature_alpha_dropout
    native_dropout native_dropout_backward softmax _softmax _safe_softmax log_softmax _log_softmax
    _softmax_backward_data _log_softmax_backward_data cumsum cumprod cummax cummin logcumsumexp sort argsort msort
    flip fliplr flipud roll tril triu prelu _prelu_kernel log_sigmoid hardsigmoid hardtanh hardshrink softshrink
    elu selu celu leaky_relu softplus silu rrelu scatter scatter_add scatter_reduce index_put _unsafe_index_put
    _index_put_impl index_add index_copy index_fill index_reduce put select_scatter slice_scatter diagonal_scatter
    as_strided_scatter group_norm batch_norm instance_norm channel_shuffle bucketize
    isin.Tensor_Tensor isin.Tensor_Scalar renorm embedding_renorm _weight_norm inverse linalg_inv linalg_cholesky
    linalg_matrix_exp fft_fftshift fft_ifftshift _fft_c2c fake_quantize_per_tensor_affine
    special_ndtr chalf matrix_exp cholesky cholesky_inverse linalg_matrix_power fake_quantize_per_channel_affine
    isfinite isreal __iand__ __ior__ __ixor__""")
def like_first(c: ShapeContext, x: Shaped, *_: Any) -> Shape:
    return x.shape


@shape_rule("""searchsorted.Tensor special_polygamma avg_pool2d_backward avg_pool3d_backward
    _adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward max_pool2d_with_indices_backward
    max_pool3d_with_indices_backward glu_backward adaptive_max_pool2d_backward nll_loss_backward
    nll_loss2d_backward mse_loss_backward smooth_l1_loss_backward huber_loss_backward
    binary_cross_entropy_backward reflection_pad1d_backward reflection_pad2d_backward
    replication_pad1d_backward replication_pad2d_backward masked_select_backward""")
def _like_second(c: ShapeContext, first: Shaped, x: Shaped, *_: Any) -> Shape:
    return x.shape


@shape_rule("""empty zeros ones full rand randn randint empty_strided empty_permuted new_empty new_zeros
    new_ones new_full new_empty_strided as_strided resize sum_to_size normal.float_float
    _efficientzerotensor""")
def _of_given_size(c: ShapeContext, *_: Any) -> Shape:
    return tuple(c.args["size"])


@shape_rule("""slice_backward select_backward diagonal_backward unfold_backward upsample_nearest1d_backward
    upsample_nearest2d_backward upsample_linear1d_backward upsample_bilinear2d_backward
    upsample_bicubic2d_backward""")
def _of_given_input_size(c: ShapeContext, *_: Any) -> Shape:
    return tuple(c.args["input_sizes" if "input_sizes" in c.args else "input_size"])


@shape_rule("masked_scatter")
def _masked_scatter(c: ShapeContext, x: Shaped, mask: Shaped, source: Shaped) -> Shape:
    return c.broadcast(x.shape, mask.shape)


@shape_rule("scalar_tensor dot vdot trace dist")
def _scalar(c: ShapeContext, *_: Any) -> Shape:
    return ()


@shape_rule("arange")
def _arange(c: ShapeContext, *_: Any) -> Shape:
    start, end, step = c.args.get("start", 0), c.args["end"], c.args.get("step", 1)
    span = compute("sub", end, start)
    if c.args.get("dtype") == "int64" and "float" in (kind_of_number(span), kind_of_number(step)):
        return (None,)  # Releases of torch differ on whether they cut off fractions before they count.
    if kind_of_number(span) == kind_of_number(step) == "int":
        return (c.choose(compute("lt", step, 0), ceil_div(-span, -step), ceil_div(span, step)),)
    return (compute("ceil", span if step == 1 else compute("truediv", span, step)),)


@shape_rule(
    "linspace logspace randperm histc hann_window hamming_window blackman_window bartlett_window fft_fftfreq"
)
def _vector(c: ShapeContext, *_: Any) -> Shape:
    return tuple(c.args[name] for name in ("steps", "n", "bins", "window_length") if name in c.args)


@shape_rule("eye")
def _eye(c: ShapeContext, rows: Any, *_: Any) -> Shape:
    return rows, c.args.get("m", rows)


@shape_rule("""sum nansum mean nanmean prod amax amin aminmax max min argmax argmin all any var std var_mean std_mean
    logsumexp special_logsumexp norm linalg_vector_norm linalg_norm linalg_matrix_norm frobenius_norm median
    nanmedian mode kthvalue count_nonzero""")
def _reduction(c: ShapeContext, x: Shaped, *_: Any) -> Shape:
    if "other" in c.args:
        return c.broadcast(x.shape, c.args["other"].shape)
    given = c.args.get("dim")
    dims = [wrap(dim, x.rank) for dim in per_dimension(() if given is None else given, 1)] or range(x.rank)
    if c.args.get("keepdim"):
        return tuple(1 if dim in dims else size for dim, size in enumerate(x.shape))
    return tuple(size for dim, size in enumerate(x.shape) if dim not in dims)


@shape_rule("all.dims any.dims")
def _logical_reduction(c: ShapeContext, x: Shaped, dims: list[int] | None, *_: Any) -> Any:
    return x.shape if dims is not None and not dims else _reduction(c, x)


@shape_rule("cosine_similarity linalg_vecdot pairwise_distance")
def _reduction_of_pairs(c: ShapeContext, a: Shaped, b: Shaped, *_: Any) -> Shape:
    return with_size(
        c.broadcast(a.shape, b.shape), c.args.get("dim", -1), *[1] * c.args.get("keepdim", False)
    )


@shape_rule("topk")
def _topk(c: ShapeContext, x: Shaped, count: Any, dim: int, *_: Any) -> Shape:
    return x.shape and with_size(x.shape, dim, count)


@shape_rule("multinomial")
def _multinomial(c: ShapeContext, x: Shaped, count: Any, *_: Any) -> Shape:
    return (*x.shape[:-1], count)


@shape_rule("one_hot")
def _one_hot(c: ShapeContext, x: Shaped, classes: Any) -> Shape:
    return (*x.shape, None if classes == -1 else classes)


@shape_rule("diff")
def _diff(c: ShapeContext, x: Shaped, order: int, dim: int, *ends: Shaped | None) -> Shape:
    added = sum(end.shape[dim] for end in ends if end is not None and order)
    return with_size(x.shape, dim, c.max(x.shape[dim] + added - order, 0))


@shape_rule("glu")
def _glu(c: ShapeContext, x: Shaped, dim: int) -> Shape:
    return with_size(x.shape, dim, x.shape[dim] // 2)


@shape_rule("matmul linalg_matmul mv")
def _matmul(c: ShapeContext, a: Shaped, b: Shaped) -> Shape:
    c.same(a.shape[-1], b.shape[-2 if b.rank > 1 else 0])
    return (*c.broadcast(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *b.shape[1:][-1:])


@shape_rule("mm bmm _int_mm")
def _mm(c: ShapeContext, a: Shaped, b: Shaped, *_: Any) -> Shape:
    c.same(a.shape[-1], b.shape[-2])
    return (*map(c.same, a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])


@shape_rule("addmm baddbmm addmv")
def _addmm(c: ShapeContext, added: Shaped, a: Shaped, b: Shaped, *_: Any) -> Any:
    return _matmul(c, a, b) if b.rank == 1 else _mm(c, a, b)


@shape_rule("_grouped_mm")
def _grouped_mm(c: ShapeContext, a: Shaped, b: Shaped, offsets: Shaped, *_: Any) -> Shape:
    groups = () if a.rank != b.rank else offsets.shape if a.rank == 2 else a.shape[:1]
    return (*groups, a.shape[-2], b.shape[-1])


@shape_rule("outer ger")
def _outer(c: ShapeContext, a: Shaped, b: Shaped) -> Shape:
    return a.shape + b.shape


@shape_rule("inner")
def _inner(c: ShapeContext, a: Shaped, b: Shaped) -> Shape:
    return a.shape[:-1] + b.shape[:-1] if a.rank and b.rank else a.shape + b.shape


@shape_rule("kron")
def _kron(c: ShapeContext, a: Shaped, b: Shaped) -> Shape:
    return tuple(
        m * n for m, n in zip((1,) * (b.rank - a.rank) + a.shape, (1,) * (a.rank - b.rank) + b.shape)
    )


@shape_rule("linalg_det logdet linalg_slogdet")
def _of_each_matrix(c: ShapeContext, x: Shaped) -> Shape:
    return x.shape[:-2]


@shape_rule("stft")
def _stft(c: ShapeContext, x: Shaped, width: int, hop: int | None, *_: Any) -> Shape:
    window, is_half = c.args["window"], c.args["onesided"]
    is_complex = "complex" in x.dtype + (window.dtype if window else "")
    bins = width // 2 + 1 if (not is_complex if is_half is None else is_half) else width
    frames = (x.shape[-1] + c.args.get("center", False) * (width // 2) * 2 - width) // (hop or width // 4) + 1
    return (*x.shape[:-1], bins, frames, *([] if c.args["return_complex"] or is_complex else [2]))


@shape_rule("cdist _cdist_forward _euclidean_dist")
def _cdist(c: ShapeContext, a: Shaped, b: Shaped, *_: Any) -> Shape:
    return (*c.broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-2])


@shape_rule("linalg_solve_triangular")
def _solve(c: ShapeContext, a: Shaped, b: Shaped, *_: Any) -> Shape:
    return (*c.broadcast(a.shape[:-2], b.shape[:-2]), *b.shape[-2:])


@shape_rule("tensordot")
def _tensordot(c: ShapeContext, a: Shaped, b: Shaped, *summed: list[int]) -> Shape:
    dropped = [[wrap(dim, x.rank) for dim in dims] for x, dims in zip((a, b), summed)]
    return tuple(n for x, dims in zip((a, b), dropped) for dim, n in enumerate(x.shape) if dim not in dims)


def einsum_labels(equation: str, ranks: Sequence[int]) -> tuple[list[list[Any]], list[Any]]:
    """A label for each dimension of each operand, and of the result. Those of `...` count back from -1."""

    def labels(term: str, rank: int) -> list[Any]:
        before, _, after = term.partition("...")
        return [*before, *range(len(before) + len(after) - rank, 0), *after]

    terms, arrow, output = equation.replace(" ", "").partition("->")
    inputs = [labels(term, rank) for term, rank in zip(terms.split(","), ranks, strict=True)]
    counts = Counter(label for term in inputs for label in term)
    if not arrow:
        output = "..." + "".join(
            sorted(label for label, n in counts.items() if type(label) is str and n == 1)
        )
    hidden = sum(type(label) is int for label in counts) if "..." in output else 0
    return inputs, labels(output, len(output.replace("...", "")) + hidden)


@shape_rule("einsum")
def _einsum(c: ShapeContext, equation: str, tensors: list[Shaped], *_: Any) -> Shape:
    inputs, output = einsum_labels(equation, [x.rank for x in tensors])
    sizes: dict[Any, Any] = {}
    for labels, x in zip(inputs, tensors):
        for label, size in zip(labels, x.shape, strict=True):
            (sizes[label],) = c.broadcast([sizes.get(label, 1)], [size])
    return tuple(sizes[label] for label in output)


@shape_rule("_fft_r2c")
def _fft_r2c(c: ShapeContext, x: Shaped, dims: list[int], scaling: int, is_half: bool) -> Shape:
    return with_size(x.shape, dims[-1], x.shape[dims[-1]] // 2 + 1) if is_half else x.shape


@shape_rule("_fft_c2r")
def _fft_c2r(c: ShapeContext, x: Shaped, dims: list[int], scaling: int, length: Any) -> Shape:
    return with_size(x.shape, dims[-1], length)


@shape_rule("fft_fft fft_ifft fft_fft2 fft_ifft2 fft_fftn fft_ifftn")
def _fft(c: ShapeContext, x: Shaped, lengths: Any, dims: Any, *_: Any, last: Any = None) -> Shape:
    """`last` gives the final dimension's size from its length, and from whether that was given."""
    lengths = [] if lengths is None else per_dimension(lengths, 1)
    dims = range(-(len(lengths) or x.rank), 0) if dims is None else per_dimension(dims, 1)
    shape = x.shape
    for dim, length in zip(dims, lengths):
        shape = shape if length == -1 else with_size(shape, dim, length)
    is_given = bool(lengths) and lengths[-1] != -1
    return shape if last is None else with_size(shape, dims[-1], last(shape[dims[-1]], is_given))


@shape_rule("fft_rfft fft_rfft2 fft_rfftn")
def _rfft(c: ShapeContext, *args: Any) -> Any:
    return _fft(c, *args, last=lambda length, is_given: length // 2 + 1)


@shape_rule("fft_irfft fft_irfft2 fft_irfftn")
def _irfft(c: ShapeContext, *args: Any) -> Any:
    return _fft(c, *args, last=lambda length, is_given: length if is_given else 2 * (length - 1))
