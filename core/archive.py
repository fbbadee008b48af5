"""The one reader of zip archives (.pt2 and TorchScript), safe on untrusted files.

Members are looked up by name and returned as bytes: nothing is ever extracted, so a member's name
cannot reach the file system.
"""

from __future__ import annotations

import io
import json
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from .errors import ScopeIRError, file_error
from .files import BUFFER, PathLike, os_error, path_or_bytes, protect
from .mapped_file import FileStorage, MappedFile
from .weights import Storage

ZIP_MAGIC = b"PK\x03\x04"
MAX_MEMBERS = 1_000_000
MAX_READ_BYTES = 1 << 30
"""The largest member that `read` returns. Weights go through `storage` and have no such limit."""
INFLATION_ALLOWANCE = 64 << 20
MAX_INFLATION_RATIO = 200
"""The members that are `read` may inflate to the allowance plus this many times the file's size."""

_BEST_DEFLATE_RATIO = 1100
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ZIP_FAULTS = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    OSError,
    OverflowError,
    RuntimeError,
    ValueError,
)


class Member(NamedTuple):
    """One entry of an archive's directory."""

    name: str
    """The path below the root folder, such as `data/0`."""
    filename: str
    """The path as stored, such as `model/data/0`."""
    size: int
    compressed_size: int
    compression: int


class Archive:
    """An open zip archive whose members are named without the root folder that torch puts them in."""

    def __init__(self, source: PathLike | bytes, label: str | None = None) -> None:
        self._source = path_or_bytes(source)
        self.path = self._source if isinstance(self._source, Path) else None
        self.label = label or (str(self.path) if self.path else BUFFER)
        try:
            self._file = (
                protect(self._source).open("rb")
                if isinstance(self._source, Path)
                else io.BytesIO(self._source)
            )
        except OSError as error:
            raise os_error("read", self.label, error) from None
        self._inflated: set[str] = set()
        try:
            self.size = self._file.seek(0, io.SEEK_END)
            self._inflation_left = INFLATION_ALLOWANCE + MAX_INFLATION_RATIO * self.size
            self._zip = self._read_directory()
        except BaseException:
            self.close()
            raise
        entries = self._zip.infolist()
        self.root = _root_folder([entry.filename for entry in entries])
        prefix = f"{self.root}/" if self.root else ""
        self._entries = {entry.filename.removeprefix(prefix): entry for entry in entries}
        if len(self._entries) < len(entries):  # Another reader might take the other one.
            self.close()
            raise self.error("the archive has two members of one name; save it again")
        self.members = {
            name: Member(name, entry.filename, entry.file_size, entry.compress_size, entry.compress_type)
            for name, entry in self._entries.items()
            if name and not name.endswith("/")
        }

    def __enter__(self) -> Archive:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __contains__(self, name: object) -> bool:
        return name in self.members

    def close(self) -> None:
        """Release the file. Storages that were handed out stay valid."""
        self._file.close()

    def error(self, message: str, *notes: str) -> ScopeIRError:
        """An error that names this archive."""
        return file_error(self.label, message, *notes)

    def read(self, name: str, limit: int = MAX_READ_BYTES) -> bytes:
        """The content of a member, checked against its checksum."""
        entry = self._entry(name)
        if entry.file_size > limit:
            raise self.error(f"member {name!r} holds {entry.file_size:,} bytes, over the limit of {limit:,}")
        if entry.compress_type != zipfile.ZIP_STORED and name not in self._inflated:
            if entry.file_size > self._inflation_left:
                raise self.error(
                    f"member {name!r} inflates to {entry.file_size:,} bytes, over the limit for an "
                    "archive of this size; if you trust it, store its members uncompressed"
                )
            self._inflation_left -= entry.file_size
            self._inflated.add(name)
        with _damage_reported(self.label, name), self._zip.open(entry) as stream:
            # A bounded read: the stream may inflate to far more than the directory declares.
            content = stream.read(entry.file_size + 1)
            if len(content) != entry.file_size:
                raise zipfile.BadZipFile("it is shorter than the directory says")
        return content

    def read_text(self, name: str, limit: int = MAX_READ_BYTES) -> str:
        """The content of a member that holds UTF-8 text."""
        try:
            return self.read(name, limit).decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise self.error(f"member {name!r} is not UTF-8 text: {error}") from None

    def read_json(self, name: str) -> Any:
        """The value of a member that holds JSON."""
        text = self.read_text(name)
        try:
            return json.loads(text)
        except RecursionError:
            raise self.error(f"member {name!r} is nested too deeply") from None
        except ValueError as error:
            raise self.error(f"member {name!r} is not valid JSON: {error}") from None

    def offset(self, name: str) -> int:
        """Where a member's bytes, compressed or not, start in the file."""
        entry = self._entry(name)
        with _damage_reported(self.label, name):
            self._file.seek(entry.header_offset)
            magic, name_size, extra_size = _LOCAL_HEADER.unpack(self._file.read(_LOCAL_HEADER.size))
            start = entry.header_offset + _LOCAL_HEADER.size + name_size + extra_size
            is_stored = entry.compress_type == zipfile.ZIP_STORED
            if magic != ZIP_MAGIC or start + entry.compress_size > self.size:
                raise zipfile.BadZipFile("it is not where the directory says")
            if is_stored and entry.file_size != entry.compress_size:
                raise zipfile.BadZipFile("the directory gives it two sizes")
        return start

    def storage(self, name: str) -> Storage:
        """A member as a weight's storage, which costs nothing until it is read.

        Its checksum is verified on first use. Each call gives a new Storage, so tied weights must share the result.
        """
        start, member = self.offset(name), self.members[name]
        checksum = self._entries[name].CRC
        if isinstance(self._source, bytes):
            content = memoryview(self._source)[start : start + member.compressed_size]
            return _MemberStorage(self.label, member, checksum, lambda: content)
        mapped = FileStorage(self._mapped_file, start, member.compressed_size)
        return _MemberStorage(self.label, member, checksum, mapped.read)

    @cached_property
    def _mapped_file(self) -> MappedFile:
        assert self.path is not None
        return MappedFile(self.path)

    def _read_directory(self) -> zipfile.ZipFile:
        try:
            opened = zipfile.ZipFile(self._file)
        except _ZIP_FAULTS as error:
            self._file.seek(0)
            if self._file.read(len(ZIP_MAGIC)) != ZIP_MAGIC:
                raise self.error("not a zip archive, as .pt2 and TorchScript files are") from None
            raise self.error(
                f"the archive is truncated or corrupt ({error}); copy or save it again"
            ) from None
        entries = opened.infolist()
        if len(entries) > MAX_MEMBERS:
            raise self.error(f"{len(entries):,} members, over the limit of {MAX_MEMBERS:,}")
        # Members that overlap, or that claim more than deflate can give, mark a zip bomb.
        if (
            sum(entry.compress_size for entry in entries) > self.size
            or sum(entry.file_size for entry in entries) > _BEST_DEFLATE_RATIO * self.size
        ):
            raise self.error(
                "the archive is truncated or corrupt (its members claim more bytes than it can "
                "hold); copy or save it again"
            )
        return opened

    def _entry(self, name: str) -> zipfile.ZipInfo:
        if name not in self.members:
            raise self.error(f"the archive has no member {name!r}; save the model again")
        entry = self._entries[name]
        if entry.flag_bits & 1:
            raise self.error(f"member {name!r} is encrypted; pack the archive without a password")
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise self.error(
                f"member {name!r} uses compression method {entry.compress_type}; "
                "pack the archive with deflate or without compression"
            )
        return entry


class _MemberStorage(Storage):
    def __init__(self, label: str, member: Member, checksum: int, packed: Callable[[], memoryview]) -> None:
        self.size = member.size
        self._label = label
        self._member = member
        self._checksum = checksum
        self._packed = packed
        self._inflated: memoryview | None = None
        self._is_checked = False

    def fetch(self) -> memoryview:
        content = self._packed() if self._inflated is None else self._inflated
        if not self._is_checked:
            with _damage_reported(self._label, self._member.name):
                if self._member.compression != zipfile.ZIP_STORED:
                    inflated = zlib.decompressobj(-zlib.MAX_WBITS).decompress(self._packed(), self.size + 1)
                    content = self._inflated = memoryview(inflated)
                # torch writes 0 when it is told to compute no checksums.
                if len(content) != self.size or self._checksum not in (0, zlib.crc32(content)):
                    raise zipfile.BadZipFile("its size or checksum is not what the directory says")
            self._is_checked = True
        return content


@contextmanager
def _damage_reported(label: str, name: str) -> Iterator[None]:
    try:
        yield
    except _ZIP_FAULTS as error:
        reason = str(error) or "it ends early"
        raise file_error(
            label, f"member {name!r} is truncated or corrupt ({reason}); copy or save the file again"
        ) from None


def _root_folder(filenames: list[str]) -> str:
    """The folder that holds every member, or "" if there is none."""
    heads = {
        name.partition("/")[:2]
        for name in filenames
        if not name.startswith("__MACOSX/")  # added when macOS packs a folder again
    }
    folder, slash = heads.pop() if len(heads) == 1 else ("", "")
    return folder if slash else ""
