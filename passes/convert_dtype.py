from __future__ import annotations

import math
from typing import Any, Literal

from ..rewriting.editor import Editor
from ..rewriting.graph import GraphNode, Value

_DTYPES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}
_FLOATS = {f"torch.{name}" for name in _DTYPES.values()}


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Beside elementwise ops and views, these have half-precision kernels, which accumulate in float32.
_CONVERTIBLE = _names("""
    linear matmul mm bmm addmm baddbmm einsum scaled_dot_product_attention embedding convolution _convolution
    conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d softmax _softmax log_softmax _log_softmax
    layer_norm native_layer_norm rms_norm group_norm native_group_norm batch_norm _native_batch_norm_legit_no_training
    max_pool1d max_pool2d max_pool2d_with_indices avg_pool1d avg_pool2d adaptive_avg_pool2d _adaptive_avg_pool2d
    upsample_nearest2d upsample_bilinear2d cat concat stack index index_select gather index_put index_copy scatter
    slice_scatter select_scatter copy masked_fill constant_pad_nd pad repeat repeat_interleave roll flip tril triu
    to _to_copy type_as contiguous reshape flatten clone prelu glu amax amin lstm gru
    embedding_bag _embedding_bag
""")
# The results of these overflow half precision at ordinary inputs, or they have no such kernels.
_WIDE = _names("pow float_power square exp expm1 exp2 reciprocal polygamma igamma igammac")
_SCALINGS = _names("mul div")


def convert_dtype(
    editor: Editor,
    *,
    to: Literal["f16", "bf16", "f32", "f64", "float16", "bfloat16", "float32", "float64"],
    only: tuple[str, ...] = (),
    skip: tuple[str, ...] = (),
) -> None:
    """Computes the chosen layers, and stores their weights, in another float dtype. Inputs and outputs keep theirs.

    Squares, exponentials, sums, random draws, tensors that are written, and what comes only from integers and
    buffers, such as positions and masks, stay as they are. So does arithmetic with a number that the new dtype
    cannot hold, such as an epsilon of 1e-12. A finite mask stays finite.
    """
    import torch

    converter = _Converter(editor, getattr(torch, _DTYPES.get(to, to)))
    chosen = set(editor.nodes(only=only, skip=skip))
    for node in editor.nodes():
        converter.visit(node, node in chosen)
    converter.store_weights()


def _is_float(item: Any) -> bool:
    return isinstance(item, Value) and item.is_tensor and str(item.dtype) in _FLOATS


def _numbers(node: GraphNode) -> dict[str, float]:
    """The constants that an op computes with. Most integers are sizes or positions instead."""
    return {
        name: item
        for name, item in node.args.items()
        if type(item) is float or (type(item) is int and (node.is_elementwise or name == "value"))
    }


class _Converter:
    def __init__(self, editor: Editor, dtype: Any) -> None:
        import torch

        self._editor, self._dtype, self._largest = editor, dtype, torch.finfo(dtype).max
        self._smallest = torch.finfo(dtype).tiny
        self._kinds = editor.weight_names
        self._converted: dict[Value, Value] = {}
        self._casts: dict[tuple[Value, Any], Value] = {}
        self._precise: set[Value] = set()
        """Values that are worth their precision for as long as they meet only each other."""
        self._statistics: set[Value] = set()
        """Those among them that come from sums and powers, and so can be of any size."""
        self._huge: set[Value] = set(filter(_is_float, editor.inputs))
        """Those that may be masks with the old dtype's lowest number."""
        self._weights: dict[str, Value] = {}

    def visit(self, node: GraphNode, is_chosen: bool) -> None:
        floats = list(filter(_is_float, node.operands))
        values = [*floats, *filter(_is_float, node.results)]
        if not values:
            return
        name = node.kind.split(".")[1]
        if name in ("expand_as", "view_as", "reshape_as"):  # The second operand only lends its shape.
            floats = floats[:1]
        is_narrowing = self._dtype.itemsize < 4
        is_precise = is_narrowing and all(map(self._is_precise, floats))
        meets_statistic = not self._statistics.isdisjoint(floats)
        is_scaling = meets_statistic and name in _SCALINGS  # Only its result is back in range.
        if is_chosen and not is_precise and self._can_convert(node):
            if is_narrowing and not self._fits_half(node, name):
                is_precise = meets_statistic = True
            elif not is_scaling:
                if any(value.dtype != self._dtype for value in values):
                    self._convert(node)
                return
        if is_precise:
            self._precise.update(node.results)
            self._statistics.update(node.results if meets_statistic else ())
        is_huge = self._moves_elements(node) and any(map(self._is_huge, floats))
        if is_huge or any(map(self._overflows, _numbers(node).values())):
            self._huge.update(node.results)

    def _fits_half(self, node: GraphNode, name: str) -> bool:
        if name in _WIDE or name.startswith("special_"):
            return False
        weights = [value for value in filter(_is_float, node.operands) if self._editor.weight_name(value)]
        scalars = (self._editor.weight(value) for value in weights if not value.ndim)
        numbers = [*_numbers(node).values(), *(float(item) for item in scalars if item is not None)]
        for number in numbers if node.is_elementwise else ():
            if 0 < abs(number) < self._smallest or (name in _SCALINGS and self._overflows(number)):
                return False
        if not self._moves_elements(node) and "attention" not in name and any(map(self._is_huge, weights)):
            return False
        return name in _CONVERTIBLE or node.is_elementwise or node.is_view

    def _is_precise(self, value: Value) -> bool:
        name = self._editor.weight_name(value)
        return value in self._precise if name is None else self._kinds[name] != "parameter"

    def _overflows(self, number: float) -> bool:
        return self._largest < abs(number) < math.inf

    def _is_huge(self, value: Value) -> bool:
        if value.dtype.itemsize < self._dtype.itemsize or str(value.dtype) == "torch.float16":
            return False
        weight = self._editor.weight(value)
        if weight is None or not weight.numel():
            return value in self._huge
        return self._overflows(float(weight.abs().nan_to_num_(0, 0).max()))

    @staticmethod
    def _moves_elements(node: GraphNode) -> bool:
        return node.affine is None and "norm" not in node.kind and "attention" not in node.kind

    def _can_convert(self, node: GraphNode) -> bool:
        editor, values = self._editor, [value for value in (*node.operands, *node.results) if value.is_tensor]
        others = [value.dtype for value in values if not _is_float(value)]
        if not (node.kind.startswith("aten.") and node.kind != "aten.view.dtype" and node.is_pure):
            return False
        if any(dtype.is_floating_point or dtype.is_complex for dtype in others):
            return False
        is_cut_off = node.is_view and any(map(editor.is_written, values))  # A cast would not see the writes.
        return not is_cut_off and all(map(editor.can_replace, values))

    def _convert(self, node: GraphNode) -> None:
        editor = self._editor
        changes = {name: self._argument(item, node) for name, item in node.args.items()}
        for name, number in _numbers(node).items():
            if self._overflows(number):  # Adding a score or another mask cannot overflow half of the range.
                changes[name] = math.copysign(self._largest / 2, number)
        if node.kind == "aten.rms_norm" and changes["eps"] is None:  # The default depends on the dtype.
            changes["eps"] = 2.0 ** (-52 if node.result.dtype.itemsize == 8 else -23)
        if f"torch.{changes.get('dtype')}" in _FLOATS:
            changes["dtype"] = self._dtype
        if changes.get("half_to_float"):
            changes["half_to_float"] = False
        built = editor.again(node, **changes)
        news, olds = built if isinstance(built, list) else [built], node.results
        if not any(old.users for old in olds[1:]):  # Their shapes may depend on the dtype's kernel.
            olds = olds[:1]
        backs = [self._cast(new, old.dtype) if old.is_tensor else new for old, new in zip(olds, news)]
        editor.replace(node, backs)
        for old, new in zip(olds, news):
            if _is_float(new) and new.dtype == self._dtype and not editor.is_written(old):
                self._converted[editor.wrap(old.ssa)] = new

    def _argument(self, item: Any, user: GraphNode) -> Any:
        if isinstance(item, list):
            return [self._argument(inner, user) for inner in item]
        if not _is_float(item) or item.dtype == self._dtype:
            return item
        if item in self._converted:
            return self._converted[item]
        key = item, user.op.parent
        if key not in self._casts or self._editor.is_written(item):
            source, is_huge = item, self._is_huge(item)
            if is_huge and (self._moves_elements(user) or "attention" in user.kind):
                overflows = (item.abs() > self._largest).logical_and(item.isinf().logical_not())
                source = item.clamp(-self._largest / 2, self._largest / 2).where(overflows, item)
            elif (name := self._editor.weight_name(item)) is not None:
                self._weights[name] = item
            self._casts[key] = self._cast(source, self._dtype)
        return self._casts[key]

    def _cast(self, value: Value, dtype: Any) -> Value:
        return value if value.dtype == dtype else self._editor.call("aten._to_copy", value, dtype=dtype)

    def store_weights(self) -> None:
        """A weight that is only ever cast is stored in the new dtype."""
        editor = self._editor
        for name, value in self._weights.items():
            users = editor.weight_users(value)
            is_only_cast = all(
                user.kind == "aten._to_copy" and user.result.dtype == self._dtype for user in users
            )
            if is_only_cast and (weight := editor.weight(name)) is not None:
                editor.set_weight(name, weight.to(self._dtype))
