"""The one way from a file of any kind to a document."""

from __future__ import annotations

import os
from importlib import import_module

from ..core.document import Document
from ..core.errors import SourceText, file_error
from ..core.files import PathLike, decode_text, is_special_file, path_or_bytes, read_bytes
from ..text.linked_weights import read_document
from .file_kinds import FORMATS, HEAD_BYTES, ScriptOptions, file_kind

STDIN = "<stdin>"


def load_document(
    source: PathLike | bytes,
    name: str,
    options: ScriptOptions | None = None,
    allow_unregistered: bool = False,
) -> Document:
    """From a path or from a file's bytes. The weights of a text lie beside the file `name`, or else it was piped."""
    source = path_or_bytes(source)
    if not (head := read_bytes(source, HEAD_BYTES)):
        advice = (
            "did the command that wrote it fail? To edit a file in place, use -o: a redirect empties it first"
        )
        raise file_error(name, "the file is empty", advice)
    kind = file_kind(head, name)
    if kind == "zip":
        from .pytorch.archives import read_archive

        return read_archive(source, name, options or ScriptOptions())
    if kind in FORMATS:
        module, _, reader = FORMATS[kind].reader.partition(":")
        return getattr(import_module(module, __package__), reader)(read_bytes(source), name)
    return text_document(SourceText(name, decode_text(read_bytes(source), name)), allow_unregistered)


def text_document(source: SourceText, allow_unregistered: bool) -> Document:
    path = os.path.realpath("/dev/stdin" if source.name == STDIN else source.name)  # `< net.mlir` has a path.
    if not os.path.isfile(path):
        return read_document(source, None, allow_unregistered)
    is_redirected = source.name == STDIN or is_special_file(source.name)
    return read_document(source, path if is_redirected else source.name, allow_unregistered)
