"""A call's arguments matched to a schema, with the operands left out.

Calls that differ only in their operands share one Binding, so that checking, printing and every pass can do
their work once per Binding. As properties, it is one entry per argument that differs from its default, with
`#aten.operand` wherever an operand goes; the operands follow in schema order.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from xdsl.ir import Attribute, BlockArgument, OpResult, SSAValue

from ...core.dtypes import DTYPES
from ...core.errors import Diagnostic, ScopeIRError, did_you_mean
from ...core.performance import Memo
from ...core.sizes import Expr
from ..types import ELEMENT_TYPES
from .constants import OPERAND, constant_text, from_attribute, to_attribute
from .schema import ENUMERATIONS, REQUIRED, Argument, Schema

_CHOICES = ENUMERATIONS | {"ScalarType": DTYPES}
_NUMBERS = (bool, int, float, complex)


class Slot(NamedTuple):
    """Stands for an operand while a call is bound: its position among the operands as they were given."""

    position: int


class _Exact(NamedTuple):
    """A constant in a cache key. In Python 1 == 1.0 == True and 0.0 == -0.0, but not in torch."""

    kind: type
    text: str


_EXACT_BOOLS = {True: _Exact(bool, "1"), False: _Exact(bool, "")}
_OPERAND_KEY = object()


class Binding:
    def __init__(self, schema: Schema, given: dict[str, Any]) -> None:
        self.schema = schema
        self.given = given
        """The arguments that differ from their defaults. Lists are tuples; operands are OPERAND."""
        self.properties: dict[str, Attribute] = {
            name: ELEMENT_TYPES[value] if self._is_dtype(name, value) else to_attribute(value)
            for name, value in given.items()
        }
        self.operand_arguments: tuple[Argument, ...] = tuple(
            schema.by_name[name] for name, value in given.items() for _ in range(count_operands(value))
        )
        """The argument that each operand belongs to."""
        self.constants: dict[str, Any] = {
            argument.name: given.get(argument.name, argument.default) for argument in schema.arguments
        }
        """Like `given`, with the defaults."""
        self._variable = [
            (name, value)
            for name, value in self.constants.items()
            if value is OPERAND or type(value) is tuple
        ]

    def _is_dtype(self, name: str, value: Any) -> bool:
        return isinstance(value, str) and self.schema.by_name[name].base == "ScalarType"

    def arguments(self, operands: Sequence[Any]) -> dict[str, Any]:
        """Every argument by name, in schema order, with `operands` filled in."""
        remaining = iter(operands)
        arguments = self.constants.copy()
        for name, value in self._variable:
            arguments[name] = next(remaining) if value is OPERAND else fill_operands(value, remaining)
        return arguments

    @cached_property
    def text_format(self) -> str:
        """The argument list, as a `%` format that takes the operands' SSA names."""
        parts = []
        is_named = False
        for argument in self.schema.arguments:
            is_named |= argument.is_keyword_only or argument.default is not REQUIRED
            if argument.name in self.given:
                value = self.given[argument.name]
                text = DTYPES[value].mlir if self._is_dtype(argument.name, value) else constant_text(value)
                parts.append(f"{argument.name} = {text}" if is_named else text)
        return ", ".join(parts).replace("%", "%%").replace("\0", "%%%s")


def fill_operands(value: Any, operands: Iterator[Any]) -> Any:
    if value is OPERAND:
        return next(operands)
    return [fill_operands(item, operands) for item in value] if type(value) is tuple else value


def count_operands(value: Any) -> int:
    return sum(map(count_operands, value)) if type(value) is tuple else int(value is OPERAND)


def bind(schema: Schema, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Binding, list[Any]]:
    """Match a call to its schema. Returns the operands (SSA values, size expressions or Slots) in schema order."""
    operands: list[Any] = []
    named = tuple([(name, _key(value, operands)) for name, value in kwargs.items()]) if kwargs else ()
    binding, order = _CALLS[schema, named, _key(tuple(args), operands)]
    return binding, operands if order is None else [operands[position] for position in order]


def bind_properties(schema: Schema, properties: Mapping[str, Attribute]) -> Binding:
    """The Binding that an op's properties encode."""
    return bind(schema, (), {name: from_attribute(value) for name, value in properties.items()})[0]


_PLAIN_TYPES: tuple[type[Any], ...] = (list, tuple, int, float, complex, str)


def _key(value: Any, operands: list[Any]) -> Any:
    kind = type(value)
    if kind is OpResult or kind is BlockArgument or kind is Slot or kind is Expr or value is OPERAND:
        operands.append(value)
        return _OPERAND_KEY
    if kind is int or kind is str or value is None:
        return value
    if kind is list or kind is tuple:
        return tuple([_key(item, operands) for item in value])
    if kind is bool:
        return _EXACT_BOOLS[value]
    if kind is float or kind is complex:
        return _Exact(kind, repr(value))
    if isinstance(value, SSAValue):
        operands.append(value)
        return _OPERAND_KEY
    for plain in _PLAIN_TYPES:
        if isinstance(value, plain):
            return _key(plain(value), operands)
    raise ScopeIRError(
        f"an op cannot take a {kind.__name__}; pass an SSA value (such as op.results[0]), a number, a list, "
        'None or a string (a dtype is its name, such as "float32")'
    )


def _thaw(key: Any, slots: list[Slot]) -> Any:
    if key is _OPERAND_KEY:
        slots.append(Slot(len(slots)))
        return slots[-1]
    if type(key) is _Exact:
        return key.kind(key.text)
    return tuple(_thaw(item, slots) for item in key) if type(key) is tuple else key


def _bind_call(key: tuple[Schema, Any, Any]) -> tuple[Binding, list[int] | None]:
    schema, named, positional = key
    slots: list[Slot] = []
    values = {name: _thaw(value, slots) for name, value in named}
    accepted = [argument.name for argument in schema.arguments if not argument.is_keyword_only]
    if len(positional) > len(accepted):
        raise _mismatch(schema, f"takes at most {len(accepted)} positional arguments, got {len(positional)}")
    for name, value in zip(accepted, _thaw(positional, slots)):
        if name in values:
            raise _mismatch(schema, f"got the argument '{name}' twice")
        values[name] = value
    for name in values:
        if name not in schema.by_name:
            raise _mismatch(schema, f"has no argument '{name}'{did_you_mean(name, schema.by_name)}")

    ordered: list[Slot] = []
    canonical = []
    for argument in schema.arguments:
        if argument.name in values:
            value = _key(_conform(schema, argument, values[argument.name]), ordered)
            if argument.default is REQUIRED or value != _key(argument.default, []):
                canonical.append((argument.name, value))
        elif argument.default is REQUIRED:
            raise _mismatch(schema, f"is missing the argument '{argument.name}'")
    order = None if ordered == slots else [slot.position for slot in ordered]
    return _BINDINGS[schema, tuple(canonical)], order


def _new_binding(key: tuple[Schema, tuple[tuple[str, Any], ...]]) -> Binding:
    def template(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(template, value))
        return OPERAND if value is _OPERAND_KEY else _thaw(value, [])

    return Binding(key[0], {name: template(value) for name, value in key[1]})


_CALLS = Memo(_bind_call)
_BINDINGS = Memo(_new_binding)


def _mismatch(schema: Schema, problem: str) -> ScopeIRError:
    return ScopeIRError(Diagnostic(f"'{schema.kind}' {problem}", notes=(f"its schema is {schema.text}",)))


def _conform(schema: Schema, argument: Argument, value: Any) -> Any:
    """The one spelling of a value for this argument."""
    if value is None and argument.is_optional:
        return None
    if not argument.is_list:
        return _conform_item(schema, argument, value)
    if type(value) is not tuple:
        if not argument.length or value is None:
            raise _wrong_value(schema, argument, value)
        value = (value,) * argument.length
    return tuple(
        None if item is None and argument.has_holes else _conform_item(schema, argument, item)
        for item in value
    )


def _conform_item(schema: Schema, argument: Argument, value: Any) -> Any:
    base, kind = argument.base, type(value)
    if base in _CHOICES:
        if kind is str and value in _CHOICES[base]:
            return value
    elif base in ("str", "Device"):
        if kind is str:
            return value
    elif kind is Slot:
        return value
    elif base == "Tensor":
        if kind in _NUMBERS and ("numbers" in schema.tags or schema.namespace != "aten"):
            return value
    elif base == "Scalar":
        if kind in _NUMBERS:
            return value
    elif base in ("int", "float", "complex"):
        target = {"int": int, "float": float, "complex": complex}[base]
        if kind in _NUMBERS[: _NUMBERS.index(target) + 1] and (kind is not int or abs(value) <= 2**64):
            return target(value)
    elif base == "bool":
        if kind in (bool, int) and value in (0, 1):
            return bool(value)
    elif base not in ("Generator", "Storage", "Stream"):
        return value
    raise _wrong_value(schema, argument, value)


def _wrong_value(schema: Schema, argument: Argument, value: Any) -> ScopeIRError:
    def shown(item: Any) -> str:
        if type(item) is tuple:
            return f"[{', '.join(map(shown, item))}]"
        return "an SSA value" if type(item) is Slot else constant_text(item)

    hint = did_you_mean(value, _CHOICES.get(argument.base, ())) if isinstance(value, str) else ""
    return _mismatch(
        schema, f"expects {argument.spelling} for '{argument.name}', got {shown(value)[:80]}{hint}"
    )
