"""Plain tables for the tools' readable output, and numbers that JSON can hold."""

import dataclasses
import io
import math
from collections.abc import Sequence
from typing import Any

TOP = 20
"""How many rows a table has, unless the user asks for more."""


class Report:
    """The base of a tool's result, which is a dataclass."""

    def table(self) -> str:
        raise NotImplementedError

    def to_dict(self: Any) -> dict[str, Any]:
        return json_ready(dataclasses.asdict(self))

    def __str__(self) -> str:
        return self.table()


def table(header: Sequence[str], rows: Sequence[Sequence[str]], left: int = 1, top: int | None = None) -> str:
    """The first `left` columns are aligned left. Rows past `top` are only counted; 0 keeps all."""
    from rich.console import Console
    from rich.table import Column, Table

    columns = [
        Column(title, justify="left" if index < left else "right") for index, title in enumerate(header)
    ]
    grid = Table(*columns, box=None, pad_edge=False)
    for row in rows[: top or None]:
        grid.add_row(*row)
    text = io.StringIO()
    console = Console(
        file=text, width=10_000, markup=False, emoji=False, color_system=None, force_jupyter=False
    )
    console.print(grid)
    rest = [f"... and {len(rows) - top:,} more; --top 0 shows all"] if top and len(rows) > top else []
    return "\n".join([*map(str.rstrip, text.getvalue().splitlines()), *rest])


def shown_scope(scope: str) -> str:
    return scope or "(root)"


def at_depth(scope: str, depth: int | None) -> str:
    """The module around `scope` that lies no more than `depth` levels deep."""
    return scope if depth is None else ".".join(scope.split(".")[:depth])


def json_ready(value: Any) -> Any:
    """With "nan", "inf" and "-inf" for the numbers that JSON lacks."""
    if isinstance(value, dict):
        return {key: json_ready(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_ready(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
