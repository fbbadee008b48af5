"""What the schemas do not say about ATen ops. Each set holds names without overloads, such as `view`.

test/dialects/test_traits.py checks each set against torch's kernels.
"""

from .schema import Schema


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Aliasing

UNDECLARED_VIEWS = _names("_unsafe_view unsafe_split unsafe_split_with_sizes unsafe_chunk lift data")
"""Every result is a view of the first operand."""
VIEWS_OF_EACH = _names("atleast_1d atleast_2d atleast_3d broadcast_tensors meshgrid")
"""Each result is a view of the operand at its own position."""
DROPOUTS = _names("dropout feature_dropout alpha_dropout feature_alpha_dropout")
CONVERSIONS = _names("""
    to type_as _autocast_to_full_precision _autocast_to_reduced_precision
    _cast_Byte _cast_Char _cast_Short _cast_Int _cast_Long _cast_Half _cast_Float _cast_Double
""")
RESOLVERS = _names("contiguous resolve_conj resolve_neg")
"""They copy a tensor that is strided or lazy in some way, and return any other."""
COPY_BY_STRIDES = _names("reshape reshape_as flatten ravel contiguous")
"""The operand's strides decide whether the result is a view."""
_KEPT_IF_READY = CONVERSIONS | RESOLVERS | _names("pin_memory conj_physical to_dense dequantize coalesce")
VIEW_OR_COPY = (
    COPY_BY_STRIDES
    | _KEPT_IF_READY
    | _names("einsum sum_to_size cartesian_prod flatten_dense_tensors unflatten_dense_tensors")
)
RETURN_OPERAND = DROPOUTS | _KEPT_IF_READY | _names("conj real positive lift lift_fresh")
"""Where these give the operand's memory and type, they give the very tensor, not a new view of it."""
RETURN_OPERAND_IF_SAME_SHAPE = _names("""
    atleast_1d atleast_2d atleast_3d broadcast_tensors flatten sum_to_size cartesian_prod
""")

HIDDEN_WRITES = {
    **dict.fromkeys(_names("batch_norm native_batch_norm _batch_norm_impl_index"), "training"),
    **dict.fromkeys(_names("cudnn_batch_norm miopen_batch_norm"), "training"),
    "instance_norm": "use_input_stats",
    **dict.fromkeys(
        _names("batch_norm_update_stats batch_norm_gather_stats batch_norm_gather_stats_with_counts"), ""
    ),
}
"""Each writes its running statistics, unless it has the named argument and that is false."""

# Kinds of views

IDENTITIES = _names("alias detach data _fw_primal sum_to_size cartesian_prod")
"""Where these are views, they have their operand's shape and strides."""
RESHAPES = _names("""
    view view_as _unsafe_view reshape reshape_as flatten unflatten ravel flatten_dense_tensors
    squeeze unsqueeze atleast_1d atleast_2d atleast_3d
""")
"""They keep the elements in their order. `view.dtype` does not belong, though it has the name."""
PERMUTES = _names("permute t transpose swapaxes swapdims numpy_T mT movedim moveaxis")
EXPANDS = _names("expand expand_as broadcast_to")
SPLITS = _names("split split_with_sizes chunk tensor_split vsplit hsplit dsplit")

# What strides do to an op

READS_STORAGE = _names("""
    as_strided as_strided_ as_strided_copy as_strided_scatter _reshape_alias _reshape_alias_copy
    set set_ resize resize_ resize_as resize_as_ storage_offset sym_storage_offset is_set_to
""")
"""They address their operand's storage, not just its elements."""
READS_STRIDES = _names("stride sym_stride is_contiguous sym_is_contiguous is_strides_like_format")
STRICT_VIEWS = _names("view view_as _unsafe_view view_copy view_as_complex view_as_complex_copy")
"""They fail on some strides."""
NEEDS_CONTIGUOUS = _names("""
    native_group_norm _pdist_forward _embedding_bag _scaled_dot_product_flash_attention_for_cpu kron
""")
"""Their kernels fail or go wrong on some strides. Most count on a composite to make their operands contiguous."""
KERNEL_FOR_EACH_FORMAT = _names(
    "group_norm native_group_norm _upsample_nearest_exact2d _upsample_nearest_exact3d"
)
"""Channels-last images go to another kernel, whose values can differ by more than rounding."""
DRAWS_INSIDE = _names("""
    feature_dropout feature_dropout_ feature_alpha_dropout feature_alpha_dropout_
    lstm gru rnn_tanh rnn_relu scaled_dot_product_attention
""")
"""Random ops draw in the memory order of their operand. These draw for tensors of their own making."""

# The strides of results, on any device

ALWAYS_CONTIGUOUS = _names("""
    mm bmm addmm baddbmm matmul linear embedding softmax _softmax log_softmax _log_softmax layer_norm native_layer_norm
    cumsum cumprod tril triu masked_fill repeat gather index_select new_empty new_zeros new_ones new_full
    empty zeros ones full arange linspace eye scalar_tensor rand randn randint randperm
""")
CONTIGUOUS_IF_OPERANDS_ARE = _names("""
    cat stack sum mean index_add scatter scatter_add conv2d batch_norm max_pool2d adaptive_avg_pool2d
""")
"""So are most Core ATen ops; see IRREGULAR."""
LIKE_FIRST = _names("""
    clone _to_copy to type_as lift_fresh_copy fill index_put dropout
    empty_like zeros_like ones_like full_like rand_like randn_like
""")
"""The result has no gaps, and its dimensions lie in the order of the first operand's."""
STORAGE_COPIES = _names("copy select_scatter slice_scatter diagonal_scatter as_strided_scatter")
"""The result is a copy of the first operand's whole storage, gaps and all."""
IMAGE_OPS = _names("""
    convolution _native_batch_norm_legit_no_training native_group_norm max_pool2d_with_indices avg_pool2d
    _adaptive_avg_pool2d upsample_nearest2d upsample_bilinear2d
""")
"""A batch of images comes out either contiguous or channels-last."""
IRREGULAR = _names("nonzero _fft_r2c _fft_c2r _fft_c2c empty_strided")
"""Core ATen ops whose results need not be contiguous even where all operands are."""
MAY_HAVE_GAPS = STORAGE_COPIES | _names("empty_strided new_empty_strided nonzero_numpy istft linalg_lstsq")
"""Any other result with memory of its own fills that memory."""

# Writes

FILLS = _names("fill_ zero_")
OVERWRITES = FILLS | {"copy_"}
"""They replace every element without reading it."""
IDEMPOTENT = _names("relu_ relu6_ abs_ sign_ floor_ ceil_ trunc_ hardtanh_ clamp_ clip_")
"""Applied to an element twice, they give what they give once."""
PRODUCTS = _names("mm bmm mv matmul addmm addmv addbmm baddbmm addr linear")
"""They read an element of a factor several times, so their result must not share its memory."""

# Dtypes

MASK_DTYPES = ("bool", "uint8")
"""An index of one of these is a mask, and not a list of positions."""
CASTS = CONVERSIONS | {"_to_copy"}
GIVE_BOOLS = _names("""
    eq ne lt le gt ge less less_equal greater greater_equal not_equal isin
    logical_and logical_or logical_xor logical_not isnan isinf isposinf isneginf signbit
""")
GIVE_INDICES = _names("argmax argmin argsort nonzero count_nonzero multinomial linalg_matrix_rank")
WIDEN_INTEGERS = _names("sum nansum prod cumsum cumprod")
"""Narrower integers give int64."""
JOINS = _names("cat concat concatenate stack hstack vstack dstack row_stack column_stack")
KEEP_INTEGERS = JOINS | _names("""
    add sub mul neg abs maximum minimum where bitwise_and bitwise_or bitwise_xor bitwise_not __and__ __or__ __xor__
""")
OWN_PROMOTION = _names("ldexp float_power polar complex angle frexp")
"""Their result's dtype follows rules of their own, which are plain only if all dtypes are the same real one."""
NEVER_AUTOCAST = _names("add sub mul div relu fill masked_fill clamp neg dropout")

# Values

COPIES = _names("clone lift_fresh_copy alias_copy detach_copy")
"""The result has the operand's values and type, in memory of its own."""
READ_VALUES = _names("item _local_scalar_dense is_nonzero equal allclose")
"""They give a Python number that depends on a tensor's values."""
UNINITIALIZED = _names("empty empty_like empty_strided empty_permuted new_empty new_empty_strided resize_")
_UNTAGGED_ELEMENTWISE = _names("""
    abs absolute divide multiply subtract true_divide negative fix floor_divide copysign heaviside
    arccos arccosh arcsin arcsinh arctan arctan2 arctanh gcd lcm gelu hardswish mish relu6 threshold xlogy
    eq ne lt le gt ge less less_equal greater greater_equal not_equal
    _add_relu __and__ __or__ __xor__ __lshift__ __rshift__
""")
REORDERED_ELEMENTWISE = _names("ldexp rsub float_power mvlgamma")
"""Their kernels do not lay the result out by the operands in the schema's order."""


def is_elementwise(schema: Schema) -> bool:
    """Each element of the result depends on the operands' at its own position, broadcast and promoted."""
    name = schema.aten_name
    name = name if name.endswith("__") else name.removesuffix("_")
    return name not in ("", "masked_fill") and ("pointwise" in schema.tags or name in _UNTAGGED_ELEMENTWISE)
