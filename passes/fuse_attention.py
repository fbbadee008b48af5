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
_ABSORBING = -1e9
"""Adding an ordinary score to this changes nothing."""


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
    with active dropout, stays. If a mask may put `-inf` in a whole row, more ops keep that row NaN.
    """
    if not editor.nodes("aten.softmax", "aten._softmax", "aten._safe_softmax"):
        return
    for pattern in _WEIGHTED_SUMS:
        for match in editor.find(pattern, only=only, skip=skip):
            value, v = match.args.values()
            scores, last = _scores(editor, value), match.results[0].producer
            if scores is None or last is None or not (_fits(scores, v, value) and _masks_can_merge(scores)):
                continue
            nodes = [*scores.nodes, *match.nodes]
            # If another op needs the softmax, fusing would only compute it twice.
            weights = [
                node.result for node in match.nodes if node.result.shape == value.shape and node != last
            ]
            is_private = all(user in nodes for item in weights if item is not v for user in item.users)
            reads = [(operand, node) for node in scores.nodes for operand in node.operands]
            if is_private and all(editor.is_unchanged(operand, node, last) for operand, node in reads):
                keeps_nan = pattern is not _WEIGHTED_SUMS[-1] and _may_hide_a_row(editor, scores)
                match.replace(_attention(editor, scores, v, keeps_nan), origins=nodes)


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
    elif node and node.kind in ("aten.full", "aten.scalar_tensor", "aten.zeros"):
        number = _number(editor, node.args.get("fill_value", node.args.get("s", 0)))
    return None if number is None else torch.tensor(number, dtype=torch.float64).to(item.dtype).item()


def _is_like(first: Value, second: Value) -> bool:
    return (first.shape, first.dtype) == (second.shape, second.dtype)


def _fits(scores: _Scores, v: Value, value: Value) -> bool:
    q, k = scores.q, scores.k
    is_alike = q.dtype == k.dtype == v.dtype == value.dtype and q.shape[:-2] == k.shape[:-2] == v.shape[:-2]
    return is_alike and v.ndim > 1 and q.dtype.is_floating_point and scores.scale > 0


def _masks_can_merge(scores: _Scores) -> bool:
    """The kernel adds a fill value to the score. That shows in a row where another mask hides all the rest."""
    fills = {fill for _, fill in scores.masks}
    return len(fills) < 2 or all(fill is None or fill <= _ABSORBING for fill in fills)


def _may_hide_a_row(editor: Editor, scores: _Scores) -> bool:
    added = [mask for mask, fill in scores.masks if fill is None]
    if added and len(scores.masks) > 1:  # Their sum may overflow.
        return True
    return any(fill == -math.inf for _, fill in scores.masks) or not all(
        _is_finite(editor, mask) for mask in added
    )


def _is_finite(editor: Editor, item: Any, depth: int = 0) -> bool:
    if (number := _number(editor, item)) is not None:
        return math.isfinite(number)
    if not item.is_tensor or editor.is_written(item) or depth > _MOST_STEPS:
        return False
    if not item.dtype.is_floating_point:
        return True
    if (weight := editor.weight(item)) is not None:
        return bool(weight.isfinite().all())
    if (node := item.producer) is None or not (
        node.is_view or node.kind.startswith((*_COPIES, "aten.where"))
    ):
        return False
    sources = [node.args["self"], node.args["other"]] if "where" in node.kind else node.operands[:1]
    is_cast = any(
        isinstance(source, Value) and source.is_tensor and source.dtype != item.dtype for source in sources
    )
    return not is_cast and all(_is_finite(editor, source, depth + 1) for source in sources)


def _attention(editor: Editor, scores: _Scores, v: Value, keeps_nan: bool) -> Value:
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
    result = editor.call("aten.scaled_dot_product_attention", q, scores.k, v, total, scale=scores.scale)
    if not keeps_nan:
        return result
    # The kernel gives zeros for such a row. Unlike `all`, the mean leaves a row without keys as it is.
    return result.masked_fill((total == -math.inf).float().mean(-1, keepdim=True) == 1, math.nan)
