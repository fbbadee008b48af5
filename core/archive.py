"""The one reader of zip archives (.pt2 and TorchScript), safe on untrusted files.

Members are looked up by name and returned as bytes: nothing is ever extracted, so a member's name
cannot reach the file system.
"""

from __future__ import annotations

import io
import json
import struct
import zlib
from typing import Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from .errors import ScopeIRError, file_error
from .files import BUFFER, PathLike, os_error, path_or_bytes
from .mapped_file import FileStorage, MappedFile
from .weights import MemoryStorage, Storage

ZIP_MAGIC = b"PK\x03\x04"
MAX_MEMBERS = 1_000_000
MAX_READ_BYTES = 1 << 30
"""The largest member that `read` returns. Weights go through `storage` and have no such limit."""
INFLATION_ALLOWANCE = 64 << 20
MAX_INFLATION_RATIO = 200
"""The members that are `read` may inflate to the allowance plus this many times the file's size."""

_BEST_DEFLATE_RATIO = 1100
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ZIP_FAULTS = (BadZipFile, struct.error, OSError, OverflowError, RuntimeError, ValueError)


class Archive:
    """A zip archive whose members are named without the root folder that torch puts them in.

    `zipfile` reads only the directory, since it cannot map a member.
    """

    def __init__(self, source: PathLike | bytes, label: str | None = None) -> None:
        self.source = source = path_or_bytes(source)
        self.label = label or (BUFFER if isinstance(source, bytes) else str(source))
        try:
            self._file = MappedFile(self.label, source) if isinstance(source, bytes) else MappedFile(source)
        except OSError as error:
            raise os_error("read", self.label, error) from None
        self.size = self._file.size
        self._data = self._file.view(0, self.size)
        self._inflated: set[str] = set()
        self._inflation_left = INFLATION_ALLOWANCE + MAX_INFLATION_RATIO * self.size
        entries = self._read_directory()
        self.root = _root_folder([entry.filename for entry in entries])
        named = {entry.filename.removeprefix(self.root and f"{self.root}/"): entry for entry in entries}
        if len(named) < len(entries):  # Another reader might take the other one.
            raise self.error("the archive has two members of one name; save it again")
        self.members = {name: entry for name, entry in named.items() if name and not name.endswith("/")}

    def __contains__(self, name: object) -> bool:
        return name in self.members

    def error(self, message: str, *notes: str) -> ScopeIRError:
        """An error that names this archive."""
        return file_error(self.label, message, *notes)

    def read(self, name: str, limit: int = MAX_READ_BYTES) -> bytes:
        """The content of a member, checked against its checksum."""
        start, entry = self.offset(name), self.members[name]
        if entry.file_size > limit:
            raise self.error(f"member {name!r} holds {entry.file_size:,} bytes, over the limit of {limit:,}")
        if entry.compress_type != ZIP_STORED and name not in self._inflated:
            if entry.file_size > self._inflation_left:
                raise self.error(
                    f"member {name!r} inflates to {entry.file_size:,} bytes, over the limit for an "
                    "archive of this size; if you trust it, store its members uncompressed"
                )
            self._inflation_left -= entry.file_size
            self._inflated.add(name)
        return bytes(_unpacked(self.label, name, entry, self._data[start : start + entry.compress_size]))

    def read_setting(self, name: str) -> str | None:
        """The word in a member such as `version`, if there is one."""
        return self.read(name, 1024).decode("utf-8-sig", "replace").strip() if name in self else None

    def read_json(self, name: str) -> Any:
        """The value of a member that holds JSON."""
        try:
            return json.loads(self.read(name))
        except RecursionError:
            raise self.error(f"member {name!r} is nested too deeply") from None
        except ValueError as error:
            raise self.error(f"member {name!r} is not valid JSON: {error}") from None

    def offset(self, name: str) -> int:
        """Where a member's bytes, compressed or not, start in the file. Raises unless we can read them."""
        if (entry := self.members.get(name)) is None:
            raise self.error(f"the archive has no member {name!r}; save the model again")
        if entry.flag_bits & 1:
            raise self.error(f"member {name!r} is encrypted; pack the archive without a password")
        if entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise self.error(
                f"member {name!r} uses compression method {entry.compress_type}; "
                "pack the archive with deflate or without compression"
            )
        if entry.compress_type == ZIP_STORED and entry.file_size != entry.compress_size:
            raise _damaged(self.label, name, "the directory gives it two sizes")
        if 0 <= entry.header_offset <= self.size - _LOCAL_HEADER.size:
            magic, name_size, extra_size = _LOCAL_HEADER.unpack_from(self._data, entry.header_offset)
            start = entry.header_offset + _LOCAL_HEADER.size + name_size + extra_size
            if magic == ZIP_MAGIC and start + entry.compress_size <= self.size:
                return start
        raise _damaged(self.label, name, "it is not where the directory says")

    def storage(self, name: str) -> Storage:
        """A member as a weight's storage, which costs nothing until it is read, and outlives the archive.

        Its checksum is verified on first use. Each call gives a new Storage, so tied weights must share the result.
        """
        start, entry = self.offset(name), self.members[name]
        return _MemberStorage(self.label, name, entry, FileStorage(self._file, start, entry.compress_size))

    def _read_directory(self) -> list[ZipInfo]:
        try:
            with ZipFile(io.BytesIO(self.source) if isinstance(self.source, bytes) else self.source) as file:
                entries = file.infolist()
            # Members that overlap, or that claim more than deflate can give, mark a zip bomb.
            if (
                sum(entry.compress_size for entry in entries) > self.size
                or sum(entry.file_size for entry in entries) > _BEST_DEFLATE_RATIO * self.size
            ):
                raise BadZipFile("its members claim more bytes than it can hold")
        except _ZIP_FAULTS as error:
            if self._data[: len(ZIP_MAGIC)] != ZIP_MAGIC:
                raise self.error("not a zip archive, as .pt2 and TorchScript files are") from None
            raise self.error(
                f"the archive is truncated or corrupt ({error}); copy or save it again"
            ) from None
        if len(entries) > MAX_MEMBERS:
            raise self.error(f"{len(entries):,} members, over the limit of {MAX_MEMBERS:,}")
        return entries


class _MemberStorage(Storage):
    def __init__(self, label: str, name: str, entry: ZipInfo, packed: Storage) -> None:
        self.size = entry.file_size
        self._label, self._name, self._entry, self._packed = label, name, entry, packed
        self._checked: Storage | None = None

    def fetch(self) -> memoryview:
        if self._checked is None:
            content = _unpacked(self._label, self._name, self._entry, self._packed.read())
            self._checked = MemoryStorage(content) if isinstance(content, bytes) else self._packed
            return memoryview(content)
        return self._checked.read()


def _unpacked(label: str, name: str, entry: ZipInfo, packed: memoryview) -> bytes | memoryview:
    content: bytes | memoryview = packed
    if entry.compress_type != ZIP_STORED:
        try:
            # A bounded read: the stream may inflate to far more than the directory declares.
            content = zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, entry.file_size + 1)
        except zlib.error as error:
            raise _damaged(label, name, str(error)) from None
    # torch writes 0 when it is told to compute no checksums.
    if len(content) != entry.file_size or entry.CRC not in (0, zlib.crc32(content)):
        raise _damaged(label, name, "its size or checksum is not what the directory says")
    return content


def _damaged(label: str, name: str, reason: str) -> ScopeIRError:
    return file_error(
        label, f"member {name!r} is truncated or corrupt ({reason}); copy or save the file again"
    )


def _root_folder(filenames: list[str]) -> str:
    """The folder that holds every member, or "" if there is none."""
    heads = {
        name.partition("/")[:2]
        for name in filenames
        if not name.startswith("__MACOSX/")  # added when macOS packs a folder again
    }
    folder, slash = heads.pop() if len(heads) == 1 else ("", "")
    return folder if slash else ""
