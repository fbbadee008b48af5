"""What a TorchScript archive holds, read without torch and without running any of it."""

from __future__ import annotations

import itertools
import math
import re
from functools import cached_property
from typing import Any, NamedTuple

from ....core.archive import Archive
from ....core.dtypes import DTYPES
from ....core.limits import MAX_RANK, is_size
from .inert_pickle import PERSISTENT_ID, Extent, Global, PickleError, Record, load_inert, measure

MAX_METADATA_BYTES = 256 << 20
"""The largest pickle or code file. Weights are separate members and do not count."""
EXPANSION_ALLOWANCE = 4_000_000
MAX_EXPANSION_RATIO = 200
"""Metadata, with all that it shares written out, may take the allowance (in characters) plus this
many times the room that it takes in the file."""

_MODULE_PREFIXES = ("__torch__.", "torch.jit.LoweredWrapper.", "torch.jit.LoweredModule.")
_TYPED_LIST = re.compile(r"torch\.jit\._pickle\.build_[a-z]+list")
_DECLARATION = re.compile(r"^(?:class ([^\s(:]+)|  __(parameters|buffers)__ = \[(.*))", re.MULTILINE)
_PLAIN_TENSOR = "torch._utils._rebuild_tensor_v2"
_QUANTIZED_TENSOR = "torch._utils._rebuild_qtensor"

_RENAMED_DTYPES = {
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "Float": "float32",
    "Double": "float64",
    "ComplexHalf": "complex32",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}


class StorageRecord(NamedTuple):
    """A storage's persistent id. `data.pkl` and `constants.pkl` each have their own keys."""

    scalar_type: str
    key: str
    device: str
    numel: int

    @property
    def dtype(self) -> str:
        return _RENAMED_DTYPES.get(self.scalar_type) or self.scalar_type.lower()

    @property
    def item_size(self) -> int:
        return DTYPES[self.dtype].bytes if self.dtype in DTYPES else 1


class StoredTensor(NamedTuple):
    """A tensor's description; its elements stay in the archive."""

    storage: StorageRecord
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    requires_grad: bool
    quantizer: tuple[Any, ...] | None
    """The scheme's name, then its scale and zero point (tensors, and an axis, if per channel)."""


class CodeSpan(NamedTuple):
    """A piece of generated code, and the range of the user's source that it came from."""

    code: str
    file: str
    line: int
    source: str
    start: int
    end: int


def is_torchscript(archive: Archive) -> bool:
    """Whether `torch.jit.save` wrote the archive; `torch.save` writes no constants."""
    return "data.pkl" in archive and "constants.pkl" in archive


def is_object(value: Any) -> bool:
    """Whether a value is an instance of a TorchScript class: a module, or packed parameters."""
    return type(value) is Record and value.name.startswith(_MODULE_PREFIXES) and not value.args


def untagged(value: Any) -> Any:
    """A value without the records that only give its static type."""
    while type(value) is Record and value.args:
        if value.name != "torch.jit._pickle.restore_type_tag" and not (
            _TYPED_LIST.fullmatch(value.name) or value.name == "torch.device"
        ):
            break
        value = value.args[0]
    return value


def as_tensor(value: Any) -> StoredTensor | None:
    """The tensor that a record describes, or None if it is not a well-formed tensor."""
    if type(value) is not Record or value.name not in (_PLAIN_TENSOR, _QUANTIZED_TENSOR):
        return None
    args, quantizer = value.args, None
    if value.name == _QUANTIZED_TENSOR:
        match args[4:5]:
            case [tuple([Global(name=scheme), *settings])]:
                quantizer = (scheme.removeprefix("torch."), *settings)
                args = args[:4] + args[5:]
            case _:
                return None
    match args:
        case [Record() as stored, offset, tuple(shape), tuple(strides), bool(requires_grad), *_]:
            storage = _as_storage(stored)
            if (
                storage
                and len(shape) == len(strides) <= MAX_RANK
                and all(map(is_size, (offset, *shape, *strides, math.prod(filter(is_size, shape)))))
            ):
                return StoredTensor(storage, offset, shape, strides, requires_grad, quantizer)
    return None


def _as_storage(record: Record) -> StorageRecord | None:
    """Until 2020, the id had a sixth field, for views of storages, which was always None."""
    match record.args:
        case [("storage", Global(name=kind), str(key), str(device), numel, *_)] if (
            record.name == PERSISTENT_ID and is_size(numel)
        ):
            return StorageRecord(kind.removeprefix("torch.").removesuffix("Storage"), key, device, numel)
    return None


class TorchScriptArchive:
    """The object tree, constants and code of an open TorchScript archive.

    `data` and `constants` are finite trees within the limits above, so they are safe to walk.
    """

    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        self.code_files = [name for name in archive.members if re.fullmatch(r"(?s)code/.*\.py", name)]
        self._room = EXPANSION_ALLOWANCE + MAX_EXPANSION_RATIO * sum(
            member.compress_size for name, member in archive.members.items() if name.endswith(("pkl", ".py"))
        )
        self._pickles: dict[str, tuple[Any, Extent]] = {}
        self._code: dict[str, bytes] = {}
        self.data = self._tree("data.pkl")
        self.constants = self._tree("constants.pkl")
        self.version = archive.read_setting("version") or archive.read_setting(".data/version") or ""

    @cached_property
    def tensor_kinds(self) -> dict[str, dict[str, str]]:
        """For each class, which attributes it declares to be a "parameter" or a "buffer"."""
        classes: dict[str, dict[str, str]] = {}
        for name in self.code_files:
            package = name.removeprefix("code/").removesuffix(".py").replace("/", ".")
            kinds: dict[str, str] = {}
            for class_name, plural, names in _DECLARATION.findall(self.code(name)):
                if class_name:
                    self.spend(len(package), name)
                    kinds = classes.setdefault(f"{package}.{class_name}", {})
                else:
                    kinds.update(dict.fromkeys(names.split('"')[1::2], plural[:-1]))
        return classes

    def pickle(self, name: str) -> tuple[Any, Extent]:
        """A member's value and extent. Raises `PickleError` if it is malformed."""
        if name not in self._pickles:
            value = load_inert(self._read(name))
            self._pickles[name] = value, measure(value)
        return self._pickles[name]

    def code(self, name: str) -> str:
        """The text of a code file."""
        return self._raw_code(name).decode(errors="replace")

    def code_spans(self, name: str) -> list[CodeSpan]:
        """A code file cut up by its debug records; one span if they are missing or malformed."""
        code = self._raw_code(name)
        try:
            records = self._debug_records(f"{name}.debug_pkl")
        except (PickleError, ValueError, KeyError):
            records = []
        nowhere = CodeSpan("", "", 0, "", 0, 0)
        records = records or [(0, nowhere)]
        if records[-1][0] != len(code):
            records.append((len(code), nowhere))
        return [
            span._replace(code=code[start:end].decode(errors="replace"))
            for (start, span), (end, _) in itertools.pairwise(records)
        ]

    def spend(self, characters: int, name: str) -> None:
        """Count work on a member against the limit on expansion."""
        self._room -= characters
        if self._room < 0:
            raise self.archive.error(
                f"member {name!r} expands past the limit for an archive of this size; "
                "torch.jit.save does not write such files, so save the model again"
            )

    def _read(self, name: str) -> bytes:
        data = self.archive.read(name, MAX_METADATA_BYTES)
        self.spend(len(data), name)
        return data

    def _raw_code(self, name: str) -> bytes:
        if name not in self._code:
            self._code[name] = self._read(name)
        return self._code[name]

    def _tree(self, name: str) -> Any:
        try:
            value, extent = self.pickle(name)
        except PickleError as error:
            raise self.archive.error(f"member {name!r}: {error}; copy or save the file again") from None
        self.spend(extent.size, name)
        return value

    def _debug_records(self, name: str) -> list[tuple[int, CodeSpan]]:
        """Where each span starts, in order. Raises ValueError or KeyError on anything unexpected."""
        if name not in self.archive:
            return []
        rows, strings = load_inert(self._read(name)), None
        match rows:
            case ("FORMAT_WITH_STRING_TABLE", tuple(table), rows):
                strings = {index: text for index, text in enumerate(table) if type(text) is str}
        if type(rows) is not tuple:
            raise ValueError
        records: list[tuple[int, CodeSpan]] = []
        sources: dict[int, tuple[str, int, str]] = {}
        for row in rows:
            match row:
                case (int(position), (source, int(start), int(end)), *_) if position > (
                    records[-1][0] if records else -1
                ):
                    if id(source) not in sources:
                        sources[id(source)] = self._source(source, strings, name)
                    records.append((position, CodeSpan("", *sources[id(source)], start, end)))
                case _:
                    raise ValueError
        return records

    def _source(self, source: Any, strings: dict[int, str] | None, name: str) -> tuple[str, int, str]:
        """The file, first line and text of one of the user's functions."""
        match source:
            case (str(text), str() | None as file, int(line)) if strings is None:
                return file or "", line, text
            case (pieces, int(file), int(line)) if strings is not None:
                if type(pieces) is Record and pieces.args:
                    pieces = pieces.args[0]
                if not isinstance(pieces, list | tuple) or not {int}.issuperset(map(type, pieces)):
                    raise ValueError
                texts = [strings[index] for index in pieces]
                self.spend(len(texts) + sum(map(len, texts)) // 8, name)
                return strings[file], line, "".join(texts)
        raise ValueError
