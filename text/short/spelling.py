"""Types, weights and arguments in the short view's words."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from math import prod
from typing import TYPE_CHECKING, Any

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute, Operation, OpResult, SSAValue

from ...core.document import Document
from ...core.errors import ScopeIRError
from ...core.names import NAME, kind_of
from ...core.performance import Memo
from ...core.provenance import common_prefix
from ...core.xdsl_private import operands_of
from ...dialects.aten.binding import Binding
from ...dialects.aten.constants import constant_text, from_attribute
from ...dialects.aten.ops import AtenOp
from ...dialects.bind import CallOp
from ...dialects.effects import ALIASES
from ...dialects.model.declarations import GetOp, params_of
from ...dialects.structure import callee_of, is_computing
from ...dialects.types import scalar_kind, tensor_info
from ..printer import RESULT_NAMES
from .sizes import NamedSizes

if TYPE_CHECKING:
    from xdsl.dialects.func import FuncOp

OPERAND = "\0"
_SIZE_OPS = ("sym.", "aten.sym_size", "aten.sym_numel")
_BOOKKEEPING = (NAME, RESULT_NAMES, ALIASES, "op_name__", "mge.stem")
_USUAL_ARGUMENTS = re.compile(r', (?:pin_memory = false|device = "cpu"|layout = "strided")')
_STRING_OR_SPELLING = re.compile(r'"[^"]*"| = |\b9223372036854775807\b')
_SHORTER = {" = ": "=", "9223372036854775807": "max"}
_MAX_LITERAL_ELEMENTS = 4
_MAX_ATTRIBUTE_TEXT = 100


def _argument_format(binding: Binding) -> str:
    text = binding.text_format.replace("%%%s", OPERAND).replace("%%", "%")
    return _STRING_OR_SPELLING.sub(lambda m: _SHORTER.get(m[0], m[0]), _USUAL_ARGUMENTS.sub("", text))


_ARGUMENT_FORMATS = Memo(_argument_format)


def fill(template: str, operands: Sequence[str]) -> str:
    """The template with a text in the place of each OPERAND."""
    first, *rest = template.split(OPERAND)
    return first + "".join([operand + following for operand, following in zip(operands, rest)])


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:8]


def _attribute_text(attribute: Attribute) -> str:
    try:
        text = constant_text(from_attribute(attribute))
    except ScopeIRError:
        text = str(attribute)
    if len(text) > _MAX_ATTRIBUTE_TEXT:  # The digest keeps apart what differs further on.
        text = f"{text[:_MAX_ATTRIBUTE_TEXT]}…{_digest(text.encode(errors='replace'))}"
    return text.replace(OPERAND, "_")


class Speller:
    """Weights, constants and sizes are written where they are used."""

    def __init__(self, document: Document, entry: FuncOp | None) -> None:
        self.function: FuncOp | None = None
        """The one whose ops are being spelled."""
        self._weights = document.weights
        self._params = params_of(document.module)
        self._sizes = NamedSizes(entry)
        self._static_types: dict[int, str] = {}

    def type_of(self, value: SSAValue) -> str:
        """Such as `f32[batch, seq, 768]`."""
        value_type = value.type
        if (text := self._static_types.get(id(value_type))) is not None:
            return text
        if not isinstance(value_type, TensorType):
            return scalar_kind(value_type) or str(value_type)
        shape = [None if size < 0 else size for size in value_type.get_shape()]
        names = self._sizes.shape(value, self.function) if None in shape and tensor_info(value_type) else []
        sizes = ", ".join("?" if size is None else str(size) for size in names or shape)
        text = f"{_element_text(value_type)}[{sizes}]"
        if None not in shape:
            self._static_types[id(value_type)] = text
        return text

    def size_of(self, value: SSAValue) -> str | None:
        """The expression of a number that is only arithmetic on the inputs' sizes."""
        if isinstance(value, OpResult):
            is_size = value.op.name.startswith(_SIZE_OPS)
        else:
            is_size = scalar_kind(value.type) == "int"
        return self._sizes.number(value, self.function) if is_size else None

    def is_inline(self, op: Operation) -> bool:
        """Whether the op needs no line, because each use spells it out."""
        if len(op.results) != 1:
            return False
        return not (is_computing(op) or op.operands or op.regions) or self.size_of(op.results[0]) is not None

    def inline(self, op: Operation, scope: str) -> str:
        if (size := self.size_of(op.results[0])) is not None:
            return size
        if not isinstance(op, GetOp):
            return f"{self.callee(op)}({self.arguments(op)})"
        name = "@" + relative(op.symbol, scope).replace(OPERAND, "_")
        if literal := self._literal(op.symbol):
            name = literal if "lifted_" in op.symbol else f"{name}={literal}"
        return f"{name}: {self.type_of(op.results[0])}"

    def unspelled(self, op: Operation) -> Hashable:
        """What tells two reads of weights apart, although they are spelled alike."""
        param = self._params.get(op.symbol) if isinstance(op, GetOp) else None
        if param is None:
            return None
        placement = param.placement
        return param.kind, placement.device, placement.dim_order, placement.strides

    def _literal(self, name: str) -> str | None:
        """The contents of a small constant, or of one that the code spells, whose name is only a number."""
        param = self._params.get(name)
        if param is None or param.kind != "constant":
            return None
        with suppress(ScopeIRError):
            weight = self._weights.get(name)
            is_small = weight is not None and prod(weight.shape) <= _MAX_LITERAL_ELEMENTS
            if weight is not None and (is_small or "lifted_" in name):
                array = weight.to_numpy()
                if is_small and array.dtype.kind in "biuf" and array.dtype.name == weight.dtype:
                    return "tensor(" + ", ".join(map(str, array.flat)) + ")"
                return f"tensor(<{_digest(array.tobytes())}>)"
        return None

    def callee(self, op: Operation) -> str:
        if isinstance(op, AtenOp):
            return op.stem if op.schema.namespace == "aten" else f"{op.schema.namespace}.{op.stem}"
        if function := callee_of(op):
            return f"@{function}"
        return kind_of(op).removeprefix("model.").removeprefix("func.")

    def arguments(self, op: Operation) -> str:
        """With OPERAND for each operand."""
        attributes = {name: value for name, value in op.attributes.items() if name not in _BOOKKEEPING}
        if isinstance(op, AtenOp):
            parts = [_ARGUMENT_FORMATS[op.binding]]
        elif isinstance(op, CallOp):
            parts = [OPERAND, constant_text((op.stem, *from_attribute(op.properties["args"])))[1:-1]]
        elif callee_of(op):
            parts = [OPERAND] * len(operands_of(op))
        else:
            parts, attributes = [OPERAND] * len(operands_of(op)), op.properties | attributes
        parts += [
            f"{name.replace(OPERAND, '_')}={_attribute_text(value)}" for name, value in attributes.items()
        ]
        return ", ".join(filter(None, parts))


def _element_text(tensor: TensorType[Any]) -> str:
    text = str(tensor.element_type).removeprefix("!aten.").removeprefix("!mge.")
    return "bool" if text == "i1" else text


def relative(path: str, scope: str) -> str:
    """A path as the layer `scope` sees it: with a leading dot for each level that it goes up."""
    if path.startswith(scope + "."):
        return path[len(scope) + 1 :]
    shared = common_prefix((path, scope))
    if not shared:
        return path if not scope else "/" + path
    return "." * (scope[len(shared) :].count(".") + 1) + path[len(shared) + 1 :]
