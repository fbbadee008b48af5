"""Ops in one spelling: what two calls must share to compute the same."""

from __future__ import annotations

import math
import string
from typing import Any, NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from ...core.performance import Memo
from ...core.xdsl_private import operands_of
from ...dialects.aten import traits
from ...dialects.aten.binding import Binding
from ...dialects.aten.ops import AtenOp
from ...dialects.effects import effects_of
from ...dialects.types import tensor_info

_SYNONYMS = {
    **dict.fromkeys(traits.CASTS, "to"),
    **dict.fromkeys(traits.RESHAPES, "reshape"),
    **dict.fromkeys(("mm", "bmm", "mv", "dot"), "matmul"),
    **{"multiply": "mul", "divide": "div", "true_divide": "div", "subtract": "sub", "negative": "neg"},
    **{"absolute": "abs", "concat": "cat", "concatenate": "cat", "clip": "clamp", "square": "pow"},
    **{f"__{name}__": f"bitwise_{name}" for name in ("and", "or", "xor")},
    "special_expit": "sigmoid",
}
_ARGUMENT_SYNONYMS = {"mat2": "other", "vec": "other", "tensor": "other"}
# The types of the operands and results, which are compared too, say all that these do.
_IGNORED = {"dtype", "layout", "device", "pin_memory", "non_blocking", "memory_format"}
_COMMUTATIVE = {
    *("add", "mul", "maximum", "minimum", "eq", "ne", "logaddexp"),
    *(f"{family}_{name}" for family in ("logical", "bitwise") for name in ("and", "or", "xor")),
}
_VARIANCES = ("var", "std", "var_mean", "std_mean")
_DIMENSIONS = ("dim", "dims", "dim0", "dim1", "dim2")


class CanonicalCall(NamedTuple):
    op: AtenOp
    name: str
    args: dict[str, Any]

    def orders(self) -> tuple[dict[str, Any], ...]:
        """The arguments, and also with the operands swapped if that gives the same."""
        args = self.args
        if self.name not in _COMMUTATIVE or args.get("alpha", 1) != 1 or "other" not in args:
            return (args,)
        return args, args | {"self": args["other"], "other": args["self"]}


def _name(op_class: type[AtenOp]) -> str:
    schema = op_class.schema
    if schema.namespace != "aten" or op_class.name == "aten.view.dtype":
        return schema.kind
    name = schema.name.removesuffix("_") if _is_in_place(op_class) else schema.name
    return _SYNONYMS.get(name, name)


def _is_in_place(op: Any) -> bool:
    return (
        "inplace" in op.schema.tags
        and "inplace_view" not in op.schema.tags
        and traits.is_elementwise(op.schema)
    )


def acts_as_functional(op: AtenOp) -> bool:
    """An elementwise in-place op does if it writes a temporary, which nothing else can read."""
    while _is_in_place(op):
        target = op.operands[0]
        source = target.owner
        if not (target.has_one_use() and isinstance(source, AtenOp) and source.parent is op.parent):
            return False
        if not _is_in_place(source):
            return not effects_of(source).aliases
        op = source
    return True


NAMES = Memo(_name)


def _argument_names(binding: Binding) -> list[tuple[str, str]]:
    schema = binding.schema
    name = _SYNONYMS.get(schema.name) if schema.namespace == "aten" else None
    if name in ("to", "reshape"):
        return [(schema.arguments[0].name, "self")]
    synonyms = _ARGUMENT_SYNONYMS if name == "matmul" else {}
    ignored = _IGNORED if schema.namespace == "aten" else ()
    return [(key, synonyms.get(key, key)) for key in binding.constants if key not in ignored]


_ARGUMENT_NAMES = Memo(_argument_names)


def call_of(op: AtenOp) -> CanonicalCall:
    binding = op.binding
    given = binding.arguments(operands_of(op))
    args = {name: given[key] for key, name in _ARGUMENT_NAMES[binding]}
    if op.name == "aten.square":
        args["exponent"] = 2
    elif op.stem in _VARIANCES:
        correction = args.pop("unbiased", args.get("correction"))
        args = (
            {"dim": None, "keepdim": False} | args | {"correction": 1 if correction is None else correction}
        )
    elif op.name == "aten.einsum":
        args["equation"] = _with_letters_in_order(args["equation"].replace(" ", ""))
    return CanonicalCall(op, NAMES[type(op)], args)


def _with_letters_in_order(equation: str) -> str:
    if "->" not in equation:  # Then the letters themselves order the result.
        return equation
    letters = "".join(dict.fromkeys(filter(str.isalpha, equation)))
    return equation.translate(str.maketrans(letters, string.ascii_letters[: len(letters)]))


def _loose_name(op_class: type[Any]) -> str:
    if not issubclass(op_class, AtenOp):
        return ""
    return "add" if op_class.name == "aten.addmm" else NAMES[op_class]


LOOSE_NAMES = Memo(_loose_name)


def loose_name(op: Operation | Block) -> str:
    return LOOSE_NAMES[type(op)]


def loose_call(op: AtenOp) -> CanonicalCall:
    """The ranks of a linear layer decide whether it decomposes into `addmm`, so that counts as its two steps."""
    if op.name != "aten.addmm":
        return call_of(op)
    args = op.args
    product = CanonicalCall(op, "matmul", {"self": args["mat1"], "other": args["mat2"]})
    return CanonicalCall(op, "add", {"self": product, "other": args["self"]})


def normalised(call: CanonicalCall) -> CanonicalCall:
    """Dimensions count from the front, and a slice states its bounds in one way."""
    op, args = call.op, call.args
    if args.keys().isdisjoint(_DIMENSIONS) or op.schema.namespace != "aten":
        return call
    infos = [info for value in (*operands_of(op)[:1], *op.results[:1]) if (info := tensor_info(value.type))]
    rank = max((len(info.shape) for info in infos), default=0)
    rank = rank if call.name in ("stack", "diag_embed") or not infos else len(infos[0].shape)

    def from_front(dim: Any) -> Any:
        return dim + rank if type(dim) is int and dim < 0 else dim

    args = dict(args)
    for key in args.keys() & _DIMENSIONS:
        dims = args[key]
        args[key] = list(map(from_front, dims)) if type(dims) is list else from_front(dims)
        if type(dims) is list and "reduction" in op.schema.tags:
            args[key].sort()
    if call.name == "slice" and type(args.get("dim")) is int:
        size, start = infos[0].shape[args["dim"]], args["start"] or 0
        args["start"] = max(start + size, 0) if type(start) is int and start < 0 and size else start
        del args["end"]  # The shapes of the results are compared.
    return CanonicalCall(op, call.name, args)


def same_constant(first: Any, second: Any) -> bool:
    """Given equal result types, 2 is as good as 2.0. The sign of a zero counts."""
    if isinstance(first, int | float) and isinstance(second, int | float):
        if first != second:
            return math.isnan(first) and math.isnan(second)
        return first != 0 or math.copysign(1, first) == math.copysign(1, second)
    return not isinstance(second, SSAValue) and first == second
