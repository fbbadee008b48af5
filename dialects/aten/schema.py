"""Operator schemas, parsed from torch's notation without torch."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ...core.errors import ScopeIRError

REQUIRED: Any = type("Required", (), {"__repr__": lambda _: "REQUIRED"})()
_MAX_LENGTH = 20_000

_IDENTIFIER = r"[A-Za-z_]\w*"
_HEAD = re.compile(rf"({_IDENTIFIER})::({_IDENTIFIER})(?:\.({_IDENTIFIER}))?\(", re.ASCII)
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|.', re.DOTALL)
_DECLARATION = re.compile(
    r"(?P<base>(?:Dict|Future|Union)?\(.*\)|[\w.]+)(?:\((?P<alias>[^()]*)\))?"
    r"(?P<suffix>(?:\?|\[\d{0,2}\]|\([^()]*\))*+)(?: (?P<name>\w+))?",
    re.ASCII,
)
_BASES = {"SymInt": "int", "DeviceIndex": "int", "SymBool": "bool", "SymFloat": "float"}

_ENUMERATIONS = {
    "ScalarType": """
        uint8 int8 int16 int32 int64 float16 float32 float64 complex32 complex64 complex128 bool
        qint8 quint8 qint32 bfloat16
    """,
    "MemoryFormat": "contiguous_format preserve_format channels_last channels_last_3d",
    "Layout": "strided sparse_coo sparse_csr _mkldnn sparse_csc sparse_bsr sparse_bsc jagged",
}
ENUMERATIONS = {base: names.split() for base, names in _ENUMERATIONS.items()}
"""In the order of torch's C++ enumerations, by whose numbers a schema writes its defaults."""


@dataclass(frozen=True)
class Argument:
    """An argument or a result."""

    name: str
    spelling: str
    base: str
    """`Tensor`, `int`, `float`, `bool`, `str`, `Scalar`, `ScalarType`, `Device`, ..., or a class name."""
    is_optional: bool = False
    is_list: bool = False
    has_holes: bool = False
    """The list may hold None."""
    length: int = 0
    """For `int[2]`: one number stands for this many."""
    alias: str | None = None
    """Arguments and results with the same letter may share memory."""
    is_written: bool = False
    is_keyword_only: bool = False
    default: Any = REQUIRED


@dataclass(frozen=True, eq=False)
class Schema:
    text: str
    namespace: str
    name: str
    overload: str
    arguments: tuple[Argument, ...]
    results: tuple[Argument, ...]
    tags: frozenset[str]
    """Of: core, composite, random, pointwise, reduction, inplace, inplace_view, out, view_copy,
    data_dependent, dynamic_shape, numbers (a Python number may stand for a Tensor), inferred (worked out from
    the calls in a .pt2) and on_copies (the functional form of a mutating custom op)."""

    @property
    def kind(self) -> str:
        return f"{self.namespace}.{self.name}" + (f".{self.overload}" if self.overload else "")

    @cached_property
    def aten_name(self) -> str:
        """The name to look up in `traits`; empty for an op of another namespace."""
        return self.name if self.namespace == "aten" else ""

    @cached_property
    def by_name(self) -> dict[str, Argument]:
        return {argument.name: argument for argument in self.arguments}


def per_dimension(value: Any, count: int) -> list[Any]:
    """An `int[2]` argument may hold one number for all dimensions."""
    values = list(value) if isinstance(value, Iterable) else [value]
    return values * count if len(values) == 1 else values


def parse_schema(text: str, tags: tuple[str, ...] = ()) -> Schema:
    try:
        return _parse(text, frozenset(tags))
    except (ValueError, IndexError):
        example = "mylib::scale(Tensor x, float by=1.) -> Tensor"
        raise ScopeIRError(
            f"cannot read the schema {text[:200]!r}; it should look like '{example}'"
        ) from None


def _parse(text: str, tags: frozenset[str]) -> Schema:
    head = _HEAD.match(text)
    if head is None or len(text) > _MAX_LENGTH:
        raise ValueError
    items, end = _split_group(text, head.end())
    arrow, _, returned = text[end:].partition("->")
    returned = returned.strip()
    if arrow.strip() or not returned:
        raise ValueError
    result_items = _split_group(returned, 1)[0] if returned.startswith("(") else [returned]

    arguments = []
    is_keyword_only = False
    for item in items:
        if item == "*":
            is_keyword_only = True
        else:
            arguments.append(_argument(item, is_keyword_only))
    names = {argument.name for argument in arguments}
    if len(names) != len(arguments) or not all(name.isidentifier() for name in names):
        raise ValueError
    results = tuple(_argument(item, False) for item in result_items)
    overload = "" if head[3] in (None, "default") else head[3]
    return Schema(text, head[1], head[2], overload, tuple(arguments), results, tags)


def _split_group(text: str, start: int) -> tuple[list[str], int]:
    """The comma-separated items from `start` to the closing bracket, and the position after that."""
    items, depth = [], 0
    for token in _TOKEN.finditer(text, start):
        if token[0] in ("(", "["):
            depth += 1
        elif token[0] in (")", "]") and depth:
            depth -= 1
        elif token[0] in (",", ")", "]") and not depth:
            if item := text[start : token.start()].strip():
                items.append(item)
            start = token.end()
            if token[0] != ",":
                return items, start
    raise ValueError


def _argument(text: str, is_keyword_only: bool) -> Argument:
    declaration, has_default, default_text = text.partition("=")
    match = _DECLARATION.fullmatch(declaration.strip())
    if match is None:
        raise ValueError
    base = _BASES.get(match["base"], match["base"])
    annotation = match["alias"] or "".join(re.findall(r"\(([^()]*)\)", match["suffix"]))
    suffix = re.sub(r"\([^()]*\)", "", match["suffix"])
    lengths = re.findall(r"\[(\d*)\]", suffix)
    length = int(lengths[0] or 0) if lengths else 0
    if len(lengths) > 1:
        base = match["base"] + suffix
    default = _default(default_text.strip(), base) if has_default else REQUIRED
    if lengths and type(default) in (int, float, bool):
        default = (default,) * length
    return Argument(
        name=match["name"] or "",
        spelling=match["base"] + suffix,
        base=base,
        is_optional=suffix.endswith("?"),
        is_list=len(lengths) == 1,
        has_holes=bool(lengths) and suffix.startswith("?"),
        length=length,
        alias=re.split(r"[! ]", annotation)[0] or None,
        is_written="!" in annotation,
        is_keyword_only=is_keyword_only,
        default=default,
    )


def _default(text: str, base: str) -> Any:
    if text in ("None", "True", "False"):
        return {"None": None, "True": True, "False": False}[text]
    if text.startswith("["):
        if "[" in text[1:]:
            raise ValueError
        return tuple(_default(item, base) for item in _split_group(text, 1)[0])
    if base in ENUMERATIONS:  # The runtime looks the name up in torch, so it must be a known one.
        choices, name = ENUMERATIONS[base], "int64" if text == "long" else text
        return choices[int(name) if name.isdigit() else choices.index(name)]
    if text.startswith(('"', "'")):
        return re.sub(r"\\(.)", lambda escape: {"n": "\n", "t": "\t"}.get(escape[1], escape[1]), text[1:-1])
    if text.endswith("j"):
        return complex(text)
    return int(text) if base != "float" and text.lstrip("-").isdigit() else float(text)
