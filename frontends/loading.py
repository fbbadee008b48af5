"""The one way from a file of any kind to a document."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import IO, Any

from ..core.document import Document
from ..core.errors import SourceText, file_error
from ..core.files import PathLike, decode_text, is_special_file, os_error
from ..core.limits import MAX_TEXT_BYTES
from ..text.files import open_weights
from ..text.reader import read_module
from .file_kinds import HEAD_BYTES, file_kind


def load_document(
    source: PathLike | bytes,
    name: str,
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    input_names: Sequence[str] | None = None,
    allow_unregistered: bool = False,
) -> Document:
    """From a path or from a file's bytes. The weights of a text lie beside the file `name`."""
    if not isinstance(source, bytes) and is_special_file(source):
        source = read_file(source, name)  # A pipe can be read only once.
    kind = file_kind(read_file(source, name, HEAD_BYTES), name)
    if kind == "zip":
        from .pytorch.archives import read_archive

        return read_archive(source, name, args, kwargs, input_names)
    if kind == "mge":
        from .megengine.reader import read_mge

        return read_mge(read_file(source, name), name)
    return text_document(SourceText(name, decode_text(read_file(source, name), name)), allow_unregistered)


def text_document(source: SourceText, allow_unregistered: bool) -> Document:
    module = read_module(source, allow_unregistered)
    return Document(module, open_weights(module, source.name))


def read_file(source: PathLike | bytes | IO[bytes], name: str, size: int | None = None) -> bytes:
    """The first `size` bytes, or all of them up to the limit on a text."""
    if isinstance(source, bytes):
        return source[:size]
    try:
        with open(source, "rb") if isinstance(source, str | os.PathLike) else nullcontext(source) as file:
            if size is not None:
                return file.read(size)
            is_too_large = file is not source and os.fstat(file.fileno()).st_size > MAX_TEXT_BYTES
            chunks: list[bytes] = []
            while not is_too_large and (chunk := file.read(1 << 24)):
                chunks.append(chunk)
                is_too_large = len(chunks) << 24 > MAX_TEXT_BYTES
    except OSError as error:
        raise os_error("read", name, error) from None
    if is_too_large:
        raise file_error(name, f"the file is larger than the limit of {MAX_TEXT_BYTES >> 30} GiB")
    return b"".join(chunks)
