"""The report's `model` object, with the keys and values that `torch.utils.model_dump` gives.

Where torch's tool raises (enums, complex numbers, sparse tensors, a broken extra pickle), this
gives a value in the same vocabulary.
"""

from __future__ import annotations

import io
import json
import pprint
from typing import Any

from ...core.archive import Archive
from ...core.performance import Memo
from ...frontends.pytorch.torchscript.archive import (
    StoredTensor,
    TorchScriptArchive,
    as_tensor,
    is_object,
    untagged,
)
from ...frontends.pytorch.torchscript.inert_pickle import MAX_PICKLE_NESTING, Extent, PickleError, Record
from .paths import without_folders

EXTRA_FILE_LIMIT = 16 * 1024
INVALID_JSON = "INVALID JSON"

_BYTECODE_LIMIT = 64 << 20
_MAX_PRETTY_WORK = 20_000_000


class _Sizes(tuple[int, ...]):
    """A shape that equals both the tuple in torch's result and the list that JSON makes of it."""

    __slots__ = ()
    __hash__ = tuple.__hash__  # pyright: ignore[reportAssignmentType]

    def __eq__(self, other: object) -> bool:
        return super().__eq__(tuple(other) if isinstance(other, list) else other) is True

    def __ne__(self, other: object) -> bool:
        return not self == other


def archive_keys(archive: Archive) -> dict[str, Any]:
    """The keys that any zip archive can fill."""
    return {
        "zip_files": [
            {
                "filename": member.filename,
                "compression": member.compress_type,
                "compressed_size": member.compress_size,
                "file_size": member.file_size,
            }
            for member in archive.members.values()
        ],
        "extra_files_jsons": {
            member.filename: parse_extra_json(archive.read(name))[0]
            for name, member in archive.members.items()
            if name.startswith("extra/") and name.endswith(".json")
            if member.file_size <= EXTRA_FILE_LIMIT
        },
    }


def parse_extra_json(content: bytes, parse_int: Any = None) -> tuple[Any, str | None]:
    """An extra file's value and None, or `INVALID_JSON` and what is wrong with it."""
    try:
        value = json.loads(content, parse_int=parse_int)
    except (ValueError, RecursionError) as error:
        return INVALID_JSON, str(error)
    level = [value]
    for _ in range(MAX_PICKLE_NESTING):
        level = [
            item
            for parent in level
            if isinstance(parent, (list, dict))
            for item in (parent.values() if isinstance(parent, dict) else parent)
        ]
        if not level:
            return value, None
    return INVALID_JSON, f"nested more than {MAX_PICKLE_NESTING} deep"


def torchscript_keys(script: TorchScriptArchive) -> dict[str, Any]:
    """The keys that only TorchScript fills."""
    interned: dict[str, int] = {}
    code_files: dict[str, list[list[Any]]] = {}
    shortened = Memo(without_folders)
    for name in script.code_files:
        rows = code_files[script.archive.members[name].filename] = []
        for span in script.code_spans(name):
            file = interned.setdefault(shortened[span.file], len(interned))
            source = interned.setdefault(text := shortened[span.source], len(interned))
            # Ranges count bytes, so torch leaves them out where they do not count characters too.
            start, end = (span.start, span.end) if text.isascii() and text == span.source else (0, 0)
            rows.append([span.code, file, span.line, source, start, end])
    return {
        "version": script.version,
        "interned_strings": list(interned),
        "code_files": code_files,
        "model_data": _tagged(script.data),
        "constants": _tagged(script.constants),
        "extra_pickles": _printed_pickles(script),
    }


def _tagged(value: Any) -> Any:
    value = untagged(value)
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is list:
        return list(map(_tagged, value))
    if kind is tuple:
        return {"__tuple_values__": list(map(_tagged, value))}
    if kind is dict:
        keys, values = list(map(_tagged, value)), list(map(_tagged, value.values()))
        return {"__is_dict__": True, "keys": keys, "values": values}
    if kind is not Record:
        return repr(value)
    if tensor := as_tensor(value):
        return _tagged_tensor(tensor)
    state = value.state if is_object(value) or not value.args else value.args
    return {"__module_type__": value.name, "state": _tagged(state)}


def _tagged_tensor(tensor: StoredTensor) -> dict[str, Any]:
    layout = [list(tensor.storage), tensor.offset, _Sizes(tensor.shape), _Sizes(tensor.strides)]
    if tensor.quantizer is None:
        return {"__tensor_v2__": [*layout, tensor.requires_grad]}
    scheme, *settings = tensor.quantizer
    shown = map(_tagged, settings) if scheme == "per_tensor_affine" else ()
    return {"__qtensor__": [*layout, [scheme, *shown], tensor.requires_grad]}


def _printed_pickles(script: TorchScriptArchive) -> dict[str, str]:
    printed: dict[str, str] = {}
    for name, member in script.archive.members.items():
        limit = _BYTECODE_LIMIT if name.rpartition("/")[2] == "bytecode.pkl" else EXTRA_FILE_LIMIT
        # No opcode that matters is many times longer than its printed form.
        if not name.endswith(".pkl") or member.file_size > max(limit, 64 * EXTRA_FILE_LIMIT):
            continue
        try:
            value, extent = script.pickle(name)
        except PickleError as error:
            printed[member.filename] = f"INVALID PICKLE: {error}"
            continue
        if extent.size <= limit:
            script.spend(extent.size * (1 + extent.depth // 16), name)
            if (text := _printed(value, extent, limit)) is not None:
                script.spend(len(text) // 16, name)
                printed[member.filename] = without_folders(text)
    return printed


class _BoundedText(io.StringIO):
    def __init__(self, limit: int) -> None:
        super().__init__()
        self.limit = limit

    def write(self, text: str, /) -> int:
        if self.tell() + len(text) > self.limit:
            raise OverflowError
        return super().write(text)


def _printed(value: Any, extent: Extent, limit: int) -> str | None:
    """The value as `pprint` writes it, or None if that is over the limit."""
    stream = _BoundedText(limit)
    try:
        # pprint formats a value once for each level above it.
        if extent.size * extent.depth > _MAX_PRETTY_WORK:
            print(repr(value), file=stream)
        else:
            pprint.pprint(value, stream)
    except (OverflowError, RecursionError):
        return None
    return stream.getvalue()
