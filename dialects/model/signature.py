"""How the entry function is called: its inputs, their sizes, its outputs and the state that it writes back.

| Attribute | On | Holds |
|---|---|---|
| `model.inputs` | function | the Python parameters, whose leaves are the function's arguments in order |
| `model.outputs` | function | the tree around its results |
| `model.writes` | function | where each further result is copied: a parameter's symbol or an input's index |
| `model.ranges`, `model.guards` | function | bounds of the named sizes, and conditions on them |
| `model.sources` | function | for a guard or a narrowed size, the source line that needs it |
| `model.examples` | function | the value of each named size in the call that was captured |
| `model.name`, `model.dims` | argument | the input's name, and a size expression for each `?` |
| `model.dim_order`, ... | argument | its Placement |

All may be left out.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from xdsl.dialects.builtin import (
    ArrayAttr,
    DictionaryAttr,
    IntegerAttr,
    StringAttr,
    SymbolRefAttr,
    UnitAttr,
)
from xdsl.ir import Attribute
from xdsl.utils.exceptions import VerifyException

from ...core.names import NAME, ssa_name
from ...core.sizes import Size, kind_of_number, parse_size
from ...core.xdsl_private import set_name_hint
from ..aten.constants import from_attribute, to_attribute
from ..types import tensor_info
from .declarations import symbol
from .placement import CONTIGUOUS, Placement
from .trees import LEAF, Tree

if TYPE_CHECKING:
    from xdsl.dialects.func import FuncOp

_ATTRIBUTES = (
    *("model.inputs", "model.outputs", "model.writes"),
    *("model.ranges", "model.guards", "model.sources", "model.examples"),
)


@dataclass(frozen=True)
class Parameter:
    """A parameter of the model's Python signature."""

    name: str
    tree: Tree = LEAF
    passing: str = "either"
    """`positional`, `keyword` or `either`."""
    is_optional: bool = False
    """A call may leave it out, because it was captured at its default."""
    fill: int | None = None
    """A call may leave it out, which stands for tensors full of this number, of the sizes that fit."""
    is_broadcast: bool = False
    """A call may give one row for the whole batch."""
    given_by: str | None = None
    """`keyword` or `position`, where the captured call passed it in a way that the fields above do not tell."""

    def to_attribute(self) -> Attribute:
        entries = self.tree.to_entries()
        if self.passing != "either":
            entries[self.passing] = UnitAttr()
        if self.is_optional:
            entries["optional"] = UnitAttr()
        if self.given_by is not None:
            entries[f"by_{self.given_by}"] = UnitAttr()
        if self.is_broadcast:
            entries["broadcast"] = UnitAttr()
        if self.fill is not None:
            entries["fill"] = to_attribute(self.fill)
        return (
            DictionaryAttr({"name": StringAttr(self.name), **entries}) if entries else StringAttr(self.name)
        )

    @staticmethod
    def from_attribute(attribute: Attribute) -> Parameter:
        if isinstance(attribute, StringAttr):
            return Parameter(attribute.data)
        name = attribute.data.get("name") if isinstance(attribute, DictionaryAttr) else None
        if not isinstance(attribute, DictionaryAttr) or not isinstance(name, StringAttr):
            raise VerifyException("each entry of 'model.inputs' is a name, or a dictionary with a name")
        passing = next((way for way in ("positional", "keyword") if way in attribute.data), "either")
        tree = Tree.from_attribute(attribute)
        fill = given.value.data if isinstance(given := attribute.data.get("fill"), IntegerAttr) else None
        given_by = next((way for way in ("keyword", "position") if f"by_{way}" in attribute.data), None)
        is_optional = "optional" in attribute.data and not tree.leaf_count
        return Parameter(name.data, tree, passing, is_optional, fill, "broadcast" in attribute.data, given_by)


@dataclass(frozen=True)
class Input:
    """One flat argument of the function."""

    name: str
    type: Attribute
    dims: tuple[str, ...] = ()
    """A size expression for each dynamic size, such as `batch` or `2*n + 1`; for an integer, one for itself."""
    placement: Placement = CONTIGUOUS

    @property
    def sizes(self) -> tuple[Size, ...]:
        """`dims`, as expressions."""
        return tuple(map(parse_size, self.dims))


@dataclass
class Signature:
    inputs: list[Input]
    parameters: list[Parameter]
    outputs: Tree
    writes: list[str | int] = field(default_factory=list)
    """For each result after the outputs: the parameter (by name) or input (by index) that it is copied to."""
    ranges: dict[str, tuple[int, int | None]] = field(default_factory=dict)
    guards: list[str] = field(default_factory=list)
    sources: dict[str, str] = field(default_factory=dict)
    """By the text of a guard, or the name of a size whose range was narrowed: a line such as `net.py:12`."""
    examples: dict[str, int] = field(default_factory=dict)

    @staticmethod
    def flat(inputs: list[Input], output_count: int) -> Signature:
        """One parameter for each input; one output, or a tuple of them."""
        outputs = LEAF if output_count == 1 else Tree("tuple", items=(LEAF,) * output_count)
        return Signature(inputs, [Parameter(item.name) for item in inputs], outputs)

    @property
    def default_input_names(self) -> list[str]:
        return [name for parameter in self.parameters for name in parameter.tree.leaf_names(parameter.name)]

    @property
    def output_names(self) -> list[str]:
        """`output`, `output.0`, ..., or the keys of a dict-like output."""
        return self.outputs.leaf_names("output" if self.outputs.keys is None else "")


def _list(function: FuncOp, name: str) -> tuple[Attribute, ...]:
    value = function.attributes.get(name, ArrayAttr(()))
    if not isinstance(value, ArrayAttr):
        raise VerifyException(f"'{name}' must be a list")
    return value.data


def _expressions(items: Attribute | tuple[Attribute, ...]) -> tuple[str, ...]:
    items = items.data if isinstance(items, ArrayAttr) else items
    if not isinstance(items, tuple) or not all(isinstance(item, StringAttr) for item in items):
        raise VerifyException("'model.dims' and 'model.guards' must be lists of strings")
    texts = tuple(from_attribute(item) for item in items)
    for text in texts:
        parse_size(text)
    return texts


def _read_input(value_type: Attribute, attributes: dict[str, Attribute], default_name: str) -> Input:
    info = tensor_info(value_type)
    name = given.data if isinstance(given := attributes.get(NAME), StringAttr) else default_name
    dims = _expressions(attributes.get("model.dims", ()))
    if dims and len(dims) != (info.shape.count(None) if info else 1):
        raise VerifyException(f"'model.dims' of the input '{name}' needs one entry for each '?' in its type")
    if any(kind_of_number(parse_size(text)) != "int" for text in dims):
        raise VerifyException(
            f"each entry in 'model.dims' of the input '{name}' must be an integer expression"
        )
    placement = Placement.from_attributes(attributes, len(info.shape) if info else 0, "model.")
    return Input(name, value_type, dims, placement)


def _read_ranges(function: FuncOp) -> dict[str, tuple[int, int | None]]:
    entries = function.attributes.get("model.ranges", DictionaryAttr({}))
    ranges = {}
    for name, bounds in entries.data.items() if isinstance(entries, DictionaryAttr) else [("", entries)]:
        match from_attribute(bounds):
            case (int(low), int() | None as high) if name:
                ranges[name] = (low, high)
            case _:
                raise VerifyException("'model.ranges' must look like {batch = [1, 64], n = [2, #aten.none]}")
    return ranges


def _read_table(function: FuncOp, name: str, kind: type, example: str) -> dict[str, Any]:
    entries = function.attributes.get(name, DictionaryAttr({}))
    if isinstance(entries, DictionaryAttr):
        table = {key: from_attribute(value) for key, value in entries.data.items()}
        if all(type(value) is kind for value in table.values()):
            return table
    raise VerifyException(f"'{name}' must look like {example}")


def read_signature(function: FuncOp) -> Signature:
    """Raises VerifyException if the attributes are malformed or do not fit the function."""
    arguments = function.body.block.args
    writes: list[str | int] = []
    for target in _list(function, "model.writes"):
        if isinstance(target, SymbolRefAttr):
            writes.append(target.root_reference.data)
        elif isinstance(target, IntegerAttr) and 0 <= target.value.data < len(arguments):
            writes.append(target.value.data)
        else:
            raise VerifyException("each entry of 'model.writes' is a parameter's symbol or an input's index")
    output_count = len(function.function_type.outputs) - len(writes)
    signature = Signature.flat([], max(output_count, 0))
    signature.writes = writes
    if "model.outputs" in function.attributes:
        signature.outputs = Tree.from_attribute(function.attributes["model.outputs"])
    if signature.outputs.leaf_count != output_count:
        described = signature.outputs.leaf_count + len(writes)
        raise VerifyException(
            f"'model.outputs' and 'model.writes' describe {described} results, "
            f"but the function has {output_count + len(writes)}"
        )

    has_parameters = "model.inputs" in function.attributes
    signature.parameters = [Parameter.from_attribute(entry) for entry in _list(function, "model.inputs")]
    hints = [argument.name_hint or f"arg{index}" for index, argument in enumerate(arguments)]
    names = signature.default_input_names if has_parameters else hints
    if len(names) != len(arguments):
        raise VerifyException(
            f"'model.inputs' describes {len(names)} arguments, but the function has {len(arguments)}"
        )
    attributes = [dict(entry.data) for entry in function.arg_attrs or ()] or [{}] * len(arguments)
    if len(attributes) != len(arguments):
        raise VerifyException("'arg_attrs' needs one entry for each argument")
    signature.inputs = list(map(_read_input, [value.type for value in arguments], attributes, names))
    if not has_parameters:
        signature.parameters = [Parameter(item.name) for item in signature.inputs]
    signature.ranges = _read_ranges(function)
    signature.guards = list(_expressions(_list(function, "model.guards")))
    signature.sources = _read_table(function, "model.sources", str, '{"seq >= 2" = "net.py:12"}')
    signature.examples = _read_table(function, "model.examples", int, "{batch = 4}")
    return signature


def write_signature(function: FuncOp, signature: Signature) -> None:
    """Also brings the function's type in line with its arguments and its return op."""
    function.update_function_type()
    attributes = {name: value for name, value in function.attributes.items() if name not in _ATTRIBUTES}
    attributes["model.inputs"] = ArrayAttr([parameter.to_attribute() for parameter in signature.parameters])
    if signature.outputs != Signature.flat([], signature.outputs.leaf_count).outputs:
        attributes["model.outputs"] = signature.outputs.to_attribute()
    if signature.writes:
        targets = [symbol(target) if isinstance(target, str) else target for target in signature.writes]
        attributes["model.writes"] = to_attribute(targets)
    for name, table in (
        ("ranges", signature.ranges),
        ("sources", signature.sources),
        ("examples", signature.examples),
    ):
        if table:
            attributes[f"model.{name}"] = DictionaryAttr({k: to_attribute(v) for k, v in table.items()})
    if signature.guards:
        attributes["model.guards"] = to_attribute(signature.guards)
    function.attributes = attributes

    entries = []
    for argument, item, default_name in zip(
        function.args, signature.inputs, signature.default_input_names, strict=True
    ):
        set_name_hint(argument, ssa_name(item.name))
        entry = {} if item.name == default_name else {NAME: to_attribute(item.name)}
        entry |= {"model.dims": to_attribute(item.dims)} if item.dims else {}
        entries.append(DictionaryAttr(entry | item.placement.to_attributes("model.")))
    function.arg_attrs = ArrayAttr(entries) if any(entry.data for entry in entries) else None
