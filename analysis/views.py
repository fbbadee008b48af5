"""Recognises ops that change nothing, and ops that permute dimensions."""

from __future__ import annotations

from xdsl.ir import SSAValue

from ..dialects.aten.ops import AtenOp
from ..dialects.types import TensorInfo, tensor_info
from .layout import RESHAPES, aten_name

_WHOLE = 2**63 - 1
# With a result that is known to share memory with the operand, these return it as it is.
_PASS_THROUGH = {
    *("alias", "detach", "lift", "lift_fresh", "positive", "to", "type_as", "contiguous"),
    *("resolve_conj", "resolve_neg", "dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"),
}
_SAME_IF_SIZES_ARE = {"expand", "expand_as", "broadcast_to", "narrow", "slice"}
_COPIES = {"clone", "_to_copy", "lift_fresh_copy", "alias_copy", "detach_copy"}
# x + 0 is not among them: it turns -0.0 into 0.0.
_NEUTRAL = {"mul": ("other", 1), "div": ("other", 1), "sub": ("other", 0), "pow": ("exponent", 1)}


def is_reshape(op: AtenOp) -> bool:
    return aten_name(op) in RESHAPES and op.name != "aten.view.dtype"


def permutation_of(op: AtenOp | None) -> list[int] | None:
    """For each dimension of the result, the operand's, if the op is a view that only reorders them."""
    name = aten_name(op)
    if op is None or name not in ("permute", "t", "transpose", "swapaxes", "swapdims", "numpy_T", "mT"):
        return None
    info = tensor_info(op.operands[0].type)
    if info is None:
        return None
    rank = len(info.shape)
    order = list(range(rank))
    _, *given = op.args.values()
    dims = given[0] if name == "permute" else [-2, -1] if name == "mT" else given
    if not all(type(dim) is int and -rank <= dim < rank for dim in dims):
        return None
    if name == "permute":
        return found if sorted(found := [dim % rank for dim in dims]) == order else None
    if not dims:
        return order[::-1]
    order[dims[0]], order[dims[1]] = order[dims[1]], order[dims[0]]
    return order


def has_ambiguous_format(info: TensorInfo) -> bool:
    """Sizes of 1 let it be contiguous and channels-last at once; then their strides steer a convolution."""
    return len(info.shape) in (4, 5) and (info.shape[1] == 1 or set(info.shape[2:]) == {1})


def is_identity_view(op: AtenOp, info: TensorInfo) -> bool:
    """For an op that is known to return a view of its first operand, both of the type `info`."""
    name = aten_name(op)
    if name in _PASS_THROUGH:
        return True
    if is_reshape(op):  # The number of elements fixes one dynamic size.
        is_same = None not in info.shape or (info.shape.count(None) == 1 and 0 not in info.shape)
        return is_same and not has_ambiguous_format(info)
    if name not in _SAME_IF_SIZES_ARE:
        return permutation_of(op) == list(range(len(info.shape)))
    args = op.args
    if name == "slice" and args["step"] == 1 and args["start"] in (None, 0) and args["end"] in (None, _WHOLE):
        return True
    if name == "expand":
        return all(size is not None or asked == -1 for size, asked in zip(info.shape, args["size"]))
    return None not in info.shape


def copied_value(op: AtenOp, info: TensorInfo) -> SSAValue | None:
    """The operand of which the result, of type `info`, is an exact copy."""
    name = aten_name(op)
    # A copy also resolves a lazy conjugation, and complex arithmetic with 1 turns infinities into NaNs.
    if not name or not op.operands or "complex" in info.dtype:
        return None
    args, given = op.args, op.binding.given
    source = op.operands[0]
    if name in _COPIES:
        is_copy = given.keys() <= {"self", "dtype", "memory_format", "non_blocking"}
    elif name in _NEUTRAL:
        argument, neutral = _NEUTRAL[name]
        is_plain = given.keys() == {"self", argument} and args["self"] is source
        is_copy = is_plain and type(args[argument]) in (int, float) and args[argument] == neutral
    elif name == "constant_pad_nd":
        is_copy = all(size == 0 for size in args["pad"])
    elif name == "repeat":
        is_copy = all(count == 1 for count in args["repeats"])
    else:
        is_copy = name == "cat" and len(op.operands) == 1
    return source if is_copy and tensor_info(source.type) == info else None
