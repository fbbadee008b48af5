"""The names that MegEngine makes up for nameless operators, and the scopes in stored names."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from ....dialects.mge.modes import ELEMWISE_MODES, PREDICATE_MODES, QUANTIZED_MODES, REDUCE_MODES
from ....dialects.mge.schema import SCHEMAS
from ....dialects.mge.specs import QUANTIZED_NAMES
from .records import CONSTANT, INPUT, Operator, Var, sorted_operands


class _Fallback(NamedTuple):
    stem: str
    hidden_ids: int = 0
    inputs_shown: int | None = None


_FALLBACKS = {
    # Most are their type in snake case, with one hidden id.
    **{kind: _Fallback(re.sub("(?<=[a-z])(?=[A-Z])", "_", kind).lower(), 1) for kind in SCHEMAS},
    INPUT: _Fallback("h2d"),
    "Identity": _Fallback("identity"),
    "Copy": _Fallback("copy"),
    "PowC": _Fallback("powc_{exponent:g}", 1),
    "Elemwise": _Fallback("{mode}"),
    "ElemwiseMultiType": _Fallback("{mode}"),
    "FakeQuant": _Fallback("fakequant_fwd", 1, 1),
    "Convolution": _Fallback("conv", 1),
    "Convolution3D": _Fallback("conv3d", 1),
    "ConvolutionBackwardData": _Fallback("conv_bwd_data", 1, 2),
    "Convolution3DBackwardData": _Fallback("conv3d_bwd_data", 1, 2),
    "ConvolutionBackwardFilter": _Fallback("conv_bwd_filter", 1, 2),
    "BatchNorm": _Fallback("batch_norm", 3),
    "Resize": _Fallback("resize", 1, 1),
    "Resize3D": _Fallback("resize3d", 1, 1),
    "WarpPerspective": _Fallback("warp_perspective", 1, 2),
    "Cumsum": _Fallback("Cumsum", 1),
    "Linspace": _Fallback("linspce", 0, 2),  # As MegEngine spells it.
    "Eye": _Fallback("eye"),
    "Alloc": _Fallback("alloc"),
    "GetVarShape": _Fallback("shape_of"),
    "Reshape": _Fallback("reshape", 0, 1),
    "Broadcast": _Fallback("broadcast", 0, 1),
    "Dimshuffle": _Fallback("dimshuffle"),
    "AxisAddRemove": _Fallback("axis_add_rm"),
    "Concat": _Fallback("concat"),
    "Split": _Fallback("split", 0, 1),
    "Subtensor": _Fallback("subtensor", 0, 1),
    "SetSubtensor": _Fallback("set_subtensor", 0, 2),
    "IndexingMultiAxisVec": _Fallback("indexing_multi_axis_vec", 1, 1),
    "IndexingSetMultiAxisVec": _Fallback("indexing_set_multi_axis_vec", 1, 2),
    "IndexingOneHot": _Fallback("indexing_one_hot", 1, 1),
    "IndexingSetOneHot": _Fallback("indexing_set_one_hot", 1, 1),
}
_DTYPE_NAMES = {**QUANTIZED_NAMES, "bfloat16": "BFloat16"}
_HOLDERS = {"SharedDeviceTensor": "shared", "MultipleDeviceTensorHolder": "multi_dv"}
_NEEDS_WORKSPACE = re.compile("Conv|.*MatrixMul|Pooling")
_LONGEST_LISTING = 64

_STEMS = {*SCHEMAS, *ELEMWISE_MODES, *PREDICATE_MODES, *QUANTIZED_MODES}
_STEMS |= {"AddAxis", "RemoveAxis", "Stack", "Fill", "FillLike"}
_SCOPED_NAME = re.compile(r"(?:(.*)\.)?(\w+)(?:\[[0-9]+\])?(?::o[0-9]+)?", re.DOTALL)
_MADE_UP_CONSTANT = re.compile(r"const[<{]|fuse\(|multi_dv\[|.*\)\[[0-9]+\]\Z")


def split_name(name: str) -> tuple[str, str] | None:
    """The scope and stem of a name such as `net.fc.ADD[1]`; None for any other kind of name."""
    match = _SCOPED_NAME.fullmatch(name)
    return (match[1] or "", match[2]) if match is not None and match[2] in _STEMS else None


def is_users_constant(name: str) -> bool:
    """Whether a constant has a name from the model, and not one from MegEngine."""
    return bool(name) and not _MADE_UP_CONSTANT.match(name) and split_name(name) is None


def _fallback(operator: Operator) -> _Fallback:
    spec = operator.outputs[0].spec
    if operator.type == CONSTANT:
        return _Fallback(_HOLDERS.get(operator.params.get("stored_as", ""), f"const{_braced(spec.shape)}"))
    if operator.type == "TypeCvt":
        return _Fallback("as" + _DTYPE_NAMES.get(spec.dtype.name, spec.dtype.name.capitalize()))
    if operator.type == "Reduce":
        return _Fallback(f"reduce{REDUCE_MODES.index(operator.params['mode'])}", 1, 1)
    if operator.type == "TopK":  # It has an id for the indices even where it gives none.
        return _Fallback("top_k", 3 - len(operator.outputs))
    fallback = _FALLBACKS[operator.type]
    return fallback._replace(stem=fallback.stem.format_map(operator.params))


def _braced(shape: Iterable[int]) -> str:
    return "{" + ",".join(map(str, shape)) + "}"


def _abbreviated(name: str) -> str:
    start, end = name.find("("), name.rfind(")")
    return name[:start] + name[end + 1 :] if 0 <= start < end else name


def fallback_name(operator: Operator, identifier: int) -> str:
    """`stem(operand,operand)[id]`"""
    text, _, shown = _fallback(operator)
    for position, var in enumerate(operator.inputs[:shown]):
        text += "," if position else "("
        if len(text) >= _LONGEST_LISTING:
            text += "..."
            break
        text += _abbreviated(var.name)
    return f"{text}{')' if operator.inputs else ''}[{identifier}]"


def dumped_constant_name(var: Var, identifier: int) -> str:
    """A dump, unlike a load, shows the value of a constant that has one element."""
    if var.spec.size != 1 or var.data is None:
        return fallback_name(var.owner, identifier)
    rank = _braced(var.spec.shape) if var.spec.rank > 1 else ""
    return f"const<{var.data.item() * var.spec.dtype.scale:.3g}>{rank}[{identifier}]"


def output_names(operator: Operator, name: str) -> list[str]:
    """What the outputs of an operator called `name` are called by default."""
    first, count = 2 if operator.type == "BatchNorm" else 0, len(operator.outputs)
    kind = operator.params.get("stored_as", operator.type)
    if kind == "MultiHeadAttn" or (count == 1 and kind not in ("TopK", "MultipleDeviceTensorHolder")):
        return [name] * count
    return [f"{name}:o{position}" for position in range(first, first + count)]


def name_outputs(operator: Operator, name: str) -> None:
    for var, default in zip(operator.outputs, output_names(operator, name)):
        var.name = var.name or default


class Identifiers:
    """A graph's one counter, which numbers its operators, their results and some hidden helpers."""

    def __init__(self) -> None:
        self._next = 0
        self._has_workspace = False

    def take(self, operator: Operator) -> int:
        identifier = self._next
        self._next += 1 + len(operator.outputs) + _fallback(operator).hidden_ids
        if not self._has_workspace and _NEEDS_WORKSPACE.match(operator.type):
            self._has_workspace = True
            self._next += 2
        return identifier


def name_as_loaded(operators: Iterable[Operator]) -> None:
    """What MegEngine does on loading a file: it fills in the missing names, and sorts commuting operands."""
    identifiers = Identifiers()
    ages: dict[Var, int] = {}
    for operator in operators:
        identifier = identifiers.take(operator)
        operator.name = operator.name or fallback_name(operator, identifier)
        name_outputs(operator, operator.name)
        ages.update((var, identifier + position) for position, var in enumerate(operator.outputs))
        operator.operands = sorted_operands(operator, ages.__getitem__)
