from __future__ import annotations

import math
import re
from typing import Any, NamedTuple

from ..rewriting.editor import Editor
from ..rewriting.graph import GraphNode, Value

_SOFTMAXES = (
    lambda scores, v: scores.float().softmax(-1).to(v.dtype),
    lambda scores, v: scores.softmax(-1, dtype=scores.float().dtype).to(v.dtype),
    lambda scores, v: scores.softmax(-1),
)
_BATCH_LETTERS = ("bh", "b", "...")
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
    with active dropout, stays. A few more ops keep a row NaN if its query is not finite, or if a mask may put `-inf`
    in all of it.
    """
    if not editor.nodes("aten.softmax", "aten._softmax", "aten._safe_softmax"):
        return
    equations = [f"{b}ij,{b}jd->{b}id" for b in _BATCH_LETTERS] if editor.nodes("aten.einsum") else []
    patterns = [_weighted_sum(softmax, equation) for equation in ("", *equations) for softmax in _SOFTMAXES]
    for pattern in (*patterns, _safe_weighted_sum, _short_weighted_sum, _dynamic_weighted_sum):
        for match in editor.find(pattern, only=only, skip=skip):
            value, v, *_ = match.args.values()
            scores, last = _scores(editor, value), match.results[0].producer
            if scores is None or last is None or not _fits(scores, v, value):
                continue
            nodes = [*scores.nodes, *match.nodes]
            # If another op needs the softmax, fusing would only compute it twice.
            weights = [node for node in match.nodes if node.result.shape == value.shape and node != last]
            writers = [node for node in scores.nodes if not node.is_pure]
            private = {node.result for node in (*weights, *(scores.nodes if writers else ()))}
            is_needed = any(user not in nodes for item in private if item is not v for user in item.users)
            if is_needed or any(mask in private for mask, _ in scores.masks):
                continue
            reads = [(item, node) for node in scores.nodes for item in node.operands if item not in private]
            if all(editor.is_unchanged(item, node, last) for item, node in reads):
                result = _attention(editor, scores, v, value.shape[:-2], keeps_nan=pattern in patterns)
                match.replace(result, origins=nodes)
                for node in writers:
                    editor.erase(node)


def _weighted_sum(softmax: Any, equation: str) -> Any:
    import torch

    if equation:
        return lambda scores, v: torch.einsum(equation, softmax(scores, v), v)
    return lambda scores, v: softmax(scores, v) @ v


def _safe_weighted_sum(scores: Any, v: Any) -> Any:
    """What `decompose` leaves of fused attention."""
    import torch

    return torch.ops.aten._safe_softmax(scores, -1) @ v


def _short_weighted_sum(scores: Any, v: Any) -> Any:
    """What it leaves where rows are short, so that a NaN counts as hidden."""
    return scores.softmax(-1).where((scores > -math.inf).any(-1, keepdim=True), 0) @ v


def _dynamic_weighted_sum(scores: Any, v: Any, is_short: Any) -> Any:
    """And where they may be."""
    counts = (scores > -math.inf).where(is_short, scores != -math.inf)
    return scores.softmax(-1).where(counts.any(-1, keepdim=True), 0) @ v


def _scores(editor: Editor, value: Any, depth: int = 0) -> _Scores | None:
    if not isinstance(value, Value) or (node := value.producer) is None or depth > _MOST_STEPS:
        return None
    for inner, operand, fill in _steps(editor, node):
        found = _scores(editor, inner, depth + 1)
        if found is None or (inner.shape, inner.dtype) != (value.shape, value.dtype):
            continue
        found = found._replace(nodes=[*found.nodes, node])
        if isinstance(operand, Value):
            return found._replace(masks=(*found.masks, (operand, fill)))
        return None if found.masks else found._replace(scale=found.scale * operand)
    return _product(editor, value, node)


def _q_times_k_transposed(q: Any, k: Any) -> Any:
    return q @ k.transpose(-2, -1)


def _q_times_k(q: Any, k: Any) -> Any:
    return q @ k


def _product(editor: Editor, value: Value, node: GraphNode) -> _Scores | None:
    args = node.args
    if node.kind == "aten.baddbmm" and args["beta"] in (0, 1) and not isinstance(args["alpha"], Value):
        masks = ((args["self"], None),) if args["beta"] else ()
        return _Scores(args["batch1"], args["batch2"].mT, [node], args["alpha"], masks)
    if node.kind == "aten.einsum" and _is_product_of_rows(args["equation"]):
        q, k = args["tensors"]
        return _Scores(q, k, [node])
    for pattern in (_q_times_k_transposed, _q_times_k):
        if (match := editor.match(pattern, value)) and all(item.ndim > 1 for item in match.args.values()):
            q, k = match.args.values()
            return _Scores(q, k.mT if pattern is _q_times_k else k, match.nodes)
    return None


def _is_product_of_rows(equation: str) -> bool:
    """Such as `bhid,bhjd->bhij`."""
    found = re.fullmatch(r"((?:\.\.\.)?\w*)(\w)(\w),\1(\w)\3->\1\2\4", equation.replace(" ", ""))
    letters = "".join(found.groups()).lstrip(".") if found else ""
    return bool(found) and len(set(letters)) == len(letters)


def _steps(editor: Editor, node: GraphNode) -> list[tuple[Any, Any, float | None]]:
    """The ways to read an op as scores with a factor, with a mask to add, or with a mask and its fill value."""
    args, name = node.args, node.kind.split(".")[1].removesuffix("_")
    if name in ("mul", "div") and not args.get("rounding_mode"):
        factor = _number(editor, args["other"])
        return [(args["self"], factor if name == "mul" else 1 / factor, None)] if factor else []
    if name == "add" and args["alpha"] == 1 and len(node.operands) == 2 and node.operands[1].is_tensor:
        swapped = [(args["other"], args["self"], None)] if node.is_pure else []
        return [(args["self"], args["other"], None), *swapped]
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
    if node and (node.kind.startswith(_COPIES) or node.kind == "aten.sqrt"):
        number = _number(editor, node.operands[0])
    elif node and node.kind in ("aten.full", "aten.scalar_tensor", "aten.zeros"):
        number = _number(editor, node.args.get("fill_value", node.args.get("s", 0)))
    if node is None or number is None:
        return None
    exact = torch.tensor(number, dtype=torch.float64)
    return (exact.sqrt() if node.kind == "aten.sqrt" else exact).to(item.dtype).item()


def _fits(scores: _Scores, v: Value, value: Value) -> bool:
    dtypes = {item.dtype for item in (scores.q, scores.k, v, value)}
    if len(dtypes) > 1 or not v.dtype.is_floating_point or not scores.scale > 0:
        return False
    if not 1 < v.ndim <= value.ndim or (v.shape[-2], scores.q.shape[-1]) != (
        value.shape[-1],
        scores.k.shape[-1],
    ):
        return False
    if any(size not in (1, whole) for size, whole in zip(v.shape[-3::-1], value.shape[-3::-1])):
        return False
    # The kernel adds a fill value to the score. That shows in a row where another mask hides all the rest.
    fills = {fill for _, fill in scores.masks}
    return len(fills) < 2 or all(fill is None or fill <= _ABSORBING for fill in fills)


def _may_hide_a_row(editor: Editor, scores: _Scores) -> bool:
    added = [mask for mask, fill in scores.masks if fill is None]
    if added:  # A sum of masks may overflow.
        return len(scores.masks) > 1 or not _is_finite(editor, added[0])
    return any(fill == -math.inf for _, fill in scores.masks)


def _is_finite(editor: Editor, item: Any, depth: int = 0) -> bool:
    if (number := _number(editor, item)) is not None:
        return math.isfinite(number)
    if not item.is_tensor or editor.is_written(item) or depth > _MOST_STEPS:
        return False
    if not item.dtype.is_floating_point:
        return True
    if (weight := editor.weight(item)) is not None:
        return bool(weight.isfinite().all())
    node = item.producer
    if node is None or not (node.is_view or node.kind.startswith((*_COPIES, "aten.where"))):
        return False
    sources = [node.args["self"], node.args["other"]] if "where" in node.kind else node.operands[:1]
    tensors = [source for source in sources if isinstance(source, Value) and source.is_tensor]
    is_cast = any(source.dtype != item.dtype for source in tensors)
    return not is_cast and all(_is_finite(editor, source, depth + 1) for source in sources)


def _attention(editor: Editor, scores: _Scores, v: Any, batch: tuple[Any, ...], keeps_nan: bool) -> Value:
    q, k, v = (
        item if item.shape[:-2] == batch else item.expand(*batch, -1, -1) for item in (scores.q, scores.k, v)
    )
    total: Any = None
    filled: Any = None
    for mask, fill in scores.masks:
        while mask.ndim < 2:
            mask = mask.unsqueeze(0)
        if fill is None:
            total = mask.to(q.dtype) if total is None else total + mask.to(q.dtype)
        else:
            total = (q.new_zeros(()) if total is None else total).masked_fill(mask, fill)
            filled = mask if filled is None else filled | mask
    # What is filled in does not depend on q and k, but the kernel only adds to their product.
    if filled is not None:  # A key that no query sees may be infinite.
        k = k.masked_fill(filled.all(-2).unsqueeze(-1), 0)
        if any(fill not in (None, -math.inf) for _, fill in scores.masks):  # A filled row has equal weights.
            q = q.masked_fill(filled.all(-1, keepdim=True), 0)
    result: Any = editor.call("aten.scaled_dot_product_attention", q, k, v, total, scale=scores.scale)
    if not keeps_nan:
        return result
    # The kernel gives zeros for a row without a score above -inf, where a softmax gives NaN.
    if _may_hide_a_row(editor, scores):  # Unlike `all`, the mean leaves a row without keys as it is.
        result = result.masked_fill((total == -math.inf).float().mean(-1, keepdim=True) == 1, math.nan)
    return result + (q * 0).sum(-1, keepdim=True)
