from __future__ import annotations

from ..rewriting.editor import Editor
from ..rewriting.graph import GraphNode, Value

_SPELLINGS = (
    lambda x, eps=0.0: x * (x.pow(2).mean(-1, keepdim=True) + eps).rsqrt(),
    lambda x, eps=0.0: x * ((x * x).mean(-1, keepdim=True) + eps).rsqrt(),
    lambda x, eps=0.0: x * (x.pow(2).mean(-1, keepdim=True) + eps).pow(-0.5),
    lambda x, eps=0.0: x / (x.pow(2).mean(-1, keepdim=True) + eps).sqrt(),
    lambda x, eps=0.0: x / ((x * x).mean(-1, keepdim=True) + eps).sqrt(),
)
_CASTS = ("aten.to.", "aten._to_copy", "aten.type_as")


def fuse_rms_norm(editor: Editor, only: tuple[str, ...] = (), skip: tuple[str, ...] = ()) -> None:
    """Turns a spelled-out RMS norm over the last dimension into `aten.rms_norm`.

    The weight, and the casts to float32 and back, become part of it. In half precision it rounds once, where
    the spelled-out form rounds twice.
    """
    for spelling in _SPELLINGS:
        for match in editor.find(spelling, only=only, skip=skip):
            x, eps, first = match.args["x"], match.args["eps"], match.nodes[0]
            if isinstance(eps, Value) or not x.dtype.is_floating_point:
                continue
            x, result = _around_casts(editor, x, match.results[0], first)
            weight, product = None, _only_user(result, ("aten.mul.Tensor",))
            if product and editor.can_replace(product.result) and editor.is_unchanged(x, first, product):
                weight = next((value for value in product.operands if _is_weight(value, x, result)), None)
                result = result if weight is None else product.result
            normalized = editor.call("aten.rms_norm", x, x.shape[-1:], weight, eps)
            editor.replace(result, normalized, origins=match.nodes)


def _around_casts(editor: Editor, x: Value, result: Value, first: GraphNode) -> tuple[Value, Value]:
    """The input before its cast to float32 and the result after its cast back, if there are such."""
    back, widening = _only_user(result, _CASTS), x.producer
    # In `other.type_as(result)`, the result only lends its dtype.
    if back is None or back.operands[0] is not result or not editor.can_replace(back.result):
        return x, result
    if widening and widening.kind.startswith(_CASTS) and back.result.dtype != x.dtype:
        source, first = widening.operands[0], widening
        is_exact = source.dtype.itemsize == 2 and x.dtype.itemsize == 4 and source.dtype.is_floating_point
    else:
        source, is_exact = x, True
    is_alike = (source.dtype, source.device) == (back.result.dtype, back.result.device)
    is_safe = editor.is_unchanged(source, first, back) and editor.is_unchanged(x, first, back)
    return (source, back.result) if is_exact and is_alike and is_safe else (x, result)


def _only_user(value: Value, kinds: tuple[str, ...]) -> GraphNode | None:
    users = value.users
    return users[0] if len(users) == 1 and users[0].kind.startswith(kinds) else None


def _is_weight(value: Value, x: Value, result: Value) -> bool:
    return value is not result and value.is_tensor and (value.shape, value.dtype) == (x.shape[-1:], x.dtype)
