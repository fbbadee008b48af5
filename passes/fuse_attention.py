from __future__ import annotations

import math
from typing import Any, NamedTuple

from ..rewriting.editor import Editor
from ..rewriting.graph import GraphNode, Value

_WEIGHTED_SUMS = (
    lambda scores, v: scores.float().softmax(-1).to(v.dtype) @ v,
    lambda scores, v: scores.softmax(-1, dtype=scores.float().dtype).to(v.dtype) @ v,
    lambda scores, v: scores.softmax(-1) @ v,
    lambda scores, v: _safe_softmax(scores) @ v,
)
_PRODUCTS = (lambda q, k: q @ k.transpose(-2, -1), lambda q, k: q @ k)
_COPIES = ("aten.to.", "aten._to_copy", "aten.lift_fresh", "aten.detach", "aten.clone", "aten.alias")
_MOST_STEPS = 8
_NEGLIGIBLE = -1e4
"""A score this low adds nothing to the softmax of a row that has an ordinary one."""


class _Scores(NamedTuple):
    """`q @ k.mT * scale`, to which masks are added, or in which they fill in a number."""

    q: Value
    k: Value
    nodes: list[GraphNode]
    scale: float = 1.0
    masks: tuple[tuple[Any, float | None], ...] = ()


def fuse_attention(editor: Editor, only: tuple[str, ...] = (), skip: tuple[str, ...] = ()) -> None:
    """Turns `softmax(q @ k.mT * scale + mask) @ v` into `aten.scaled_dot_product_attention`.

    The mask may be added, or applied by `masked_fill` or `where`. Attention whose weights are also returned, or
    with active dropout, stays. A row whose scores are all `-inf` gives zeros, where the spelled-out form gives NaN.
    """
    for pattern in (
        _WEIGHTED_SUMS if editor.nodes("aten.softmax", "aten._softmax", "aten._safe_softmax") else ()
    ):
        for match in editor.find(pattern, only=only, skip=skip):
            value, v = match.args.values()
            scores, last = _scores(editor, value), match.results[0].producer
            if scores is None or last is None or not _fits(scores, v, value):
                continue
            nodes = [*scores.nodes, *match.nodes]
            # If another op needs the softmax, fusing would only compute it twice.
            weights = [
                node.result for node in match.nodes if node.result.shape == value.shape and node != last
            ]
            is_private = all(user in nodes for item in weights if item is not v for user in item.users)
            reads = [(operand, node) for node in scores.nodes for operand in node.operands]
            if is_private and all(editor.is_unchanged(operand, node, last) for operand, node in reads):
                match.replace(_attention(editor, scores, v), origins=nodes)


def _safe_softmax(scores: Any) -> Any:
    """What `decompose` leaves of fused attention."""
    import torch

    return torch.ops.aten._safe_softmax(scores, -1)


def _scores(editor: Editor, value: Any, depth: int = 0) -> _Scores | None:
    if not isinstance(value, Value) or (node := value.producer) is None or depth > _MOST_STEPS:
        return None
    for inner, operand, fill in _steps(editor, node):
        if (found := _scores(editor, inner, depth + 1)) is None or not _is_like(inner, value):
            continue
        found = found._replace(nodes=[*found.nodes, node])
        if isinstance(operand, Value):
            return found._replace(masks=(*found.masks, (operand, fill)))
        return None if found.masks else found._replace(scale=found.scale * operand)
    for pattern in _PRODUCTS:
        if (match := editor.match(pattern, value)) and all(item.ndim > 1 for item in match.args.values()):
            q, k = match.args.values()
            return _Scores(q, k if pattern is _PRODUCTS[0] else k.mT, match.nodes)
    return None


def _steps(editor: Editor, node: GraphNode) -> list[tuple[Any, Any, float | None]]:
    """The ways to read an op as scores with a factor, with a mask to add, or with a mask and its fill value."""
    args, name = node.args, node.kind.split(".")[1]
    if (
        name in ("mul", "div")
        and not args.get("rounding_mode")
        and (factor := _number(editor, args["other"]))
    ):
        return [(args["self"], factor if name == "mul" else 1 / factor, None)]
    if name == "add" and args["alpha"] == 1 and len(node.operands) == 2 and node.operands[1].is_tensor:
        return [(args["self"], args["other"], None), (args["other"], args["self"], None)]
    if name == "masked_fill" and (fill := _number(editor, args["value"]) or 0) <= _NEGLIGIBLE:
        return [(args["self"], args["mask"], fill)]
    if name == "where" and (fill := _number(editor, args.get("self")) or 0) <= _NEGLIGIBLE:
        return [(args["other"], args["condition"], fill)]
    if name == "where" and (fill := _number(editor, args.get("other")) or 0) <= _NEGLIGIBLE:
        return [(args["self"], ~args["condition"], fill)]
    return []


def _number(editor: Editor, item: Any) -> float | None:
    """A Python number, or a constant tensor without dimensions."""
    import torch

    if not isinstance(item, Value):
        return item if isinstance(item, int | float) else None
    if not item.is_tensor or item.ndim or (editor.is_written(item) and len(item.users) > 1):
        return None
    if (weight := editor.weight(item)) is not None:
        return float(weight)
    node, number = item.producer, None
    if node and node.kind.startswith(_COPIES):
        number = _number(editor, node.operands[0])
    elif node and node.kind in ("aten.full", "aten.scalar_tensor"):
        number = _number(editor, node.args.get("fill_value", node.args.get("s")))
    return None if number is None else torch.tensor(number, dtype=torch.float64).to(item.dtype).item()


def _is_like(first: Value, second: Value) -> bool:
    return (first.shape, first.dtype) == (second.shape, second.dtype)


def _fits(scores: _Scores, v: Value, value: Value) -> bool:
    q, k = scores.q, scores.k
    is_alike = q.dtype == k.dtype == v.dtype == value.dtype and q.shape[:-2] == k.shape[:-2] == v.shape[:-2]
    return is_alike and v.ndim > 1 and q.dtype.is_floating_point and scores.scale > 0


def _attention(editor: Editor, scores: _Scores, v: Value) -> Value:
    q: Any = scores.q
    total: Any = None
    filled: Any = None
    for mask, fill in scores.masks:
        if fill is None:
            total = mask.to(q.dtype) if total is None else total + mask.to(q.dtype)
        else:
            total = (q.new_zeros(()) if total is None else total).masked_fill(mask, fill)
            if fill != -math.inf:
                filled = mask if filled is None else filled | mask
    if filled is not None:  # A row that is all filled in has equal weights, whatever q and k are.
        q = q.masked_fill(filled.all(-1, keepdim=True), 0)
    while total is not None and total.ndim < 2:
        total = total.unsqueeze(0)
    return editor.call("aten.scaled_dot_product_attention", q, scores.k, v, total, scale=scores.scale)
