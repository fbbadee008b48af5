"""The schemas that need no declaration: every ATen overload, and the `sym` ops on Python numbers."""

from functools import cache
from pathlib import Path

from .schema import Schema, parse_schema

# Sizes are Python numbers, so these follow Python's arithmetic.
SYM_UNARY = (
    "constant",
    "neg",
    "abs",
    "not",
    "float",
    "int",
    "ceil",
    "floor",
    "trunc",
    "round",
    "sqrt",
    "log2",
)
SYM_BINARY = (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "max", "min", "lshift", "rshift"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and", "or", "xor"),
)


@cache
def table_rows() -> dict[str, str]:
    """By op kind, the schema and, after a tab, its tags. A row is parsed on first use."""
    rows = Path(__file__).with_name("schemas.txt").read_text("utf-8").splitlines()[1:]
    rows += [f"sym::{name}(Scalar a) -> Scalar" for name in SYM_UNARY]
    rows += [f"sym::{name}(Scalar a, Scalar b) -> Scalar" for name in SYM_BINARY]
    rows.append("sym::select(bool condition, Scalar a, Scalar b) -> Scalar")
    return {row[: row.index("(")].replace("::", "."): row for row in rows}


@cache
def _parsed(row: str) -> Schema:
    text, _, tags = row.partition("\t")
    return parse_schema(text, tuple(tags.split()))


def table_schema(kind: str) -> Schema | None:
    row = table_rows().get(kind.removesuffix(".default"))
    return None if row is None else _parsed(row)


def overloads_of(name: str) -> list[Schema]:
    """Every overload of an op such as `aten.add`."""
    return [_parsed(row) for row in _rows_by_name().get(name, ())]


@cache
def _rows_by_name() -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for kind, row in table_rows().items():
        groups.setdefault(".".join(kind.split(".")[:2]), []).append(row)
    return groups
