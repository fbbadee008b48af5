"""Writes dialects/aten/schemas.txt from the installed torch: python scripts/generate_aten_table.py"""

from pathlib import Path

import torch

from scopeir.runtime.torch_private import aten_operators, operator_schema, operator_tags

TABLE = Path(__file__).parent.parent / "dialects" / "aten" / "schemas.txt"


def table_text() -> str:
    rows = sorted(f"{operator_schema(op)}\t{' '.join(operator_tags(op))}".rstrip() for op in aten_operators())
    version = torch.__version__.partition("+")[0]
    return "\n".join([f"# Generated from torch {version} by scripts/generate_aten_table.py.", *rows, ""])


if __name__ == "__main__":
    TABLE.write_text(table_text())
