"""Recognises a file by its first bytes."""

from typing import Literal

from ..core.errors import file_error

HEAD_BYTES = 4096


def file_kind(head: bytes, name: str) -> Literal["text", "zip", "mge"]:
    """Raises a ScopeIRError that says what the file is, if it is of a kind that holds no program we read."""
    if head.startswith(b"PK"):
        return "zip"
    if head.startswith((b"MGBC", b"MGBS", b"mgbtest0")) or head[8:12] == b"mgv2":
        return "mge"
    if head[8:10] == b'{"':
        raise file_error(
            name, "this is a safetensors file, which holds weights only", "load the .mlir file beside it"
        )
    return "text"
