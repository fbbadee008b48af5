"""Reading files, writing them atomically, and keeping a command from replacing the files that it reads."""

from __future__ import annotations

import io
import json
import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, TypeAlias, TypeVar

from .errors import ScopeIRError, file_error
from .limits import MAX_TEXT_BYTES

PathLike: TypeAlias = "str | os.PathLike[str]"
PathT = TypeVar("PathT", bound=PathLike)

BUFFER = "<buffer>"
_DESCRIPTOR = re.compile(r"/dev/(stdout|stderr)|/(?:dev|proc/self)/fd/(\d{1,9})")
_protected: ContextVar[dict[tuple[int, int], str] | None] = ContextVar("protected files", default=None)


def os_error(action: str, path: PathLike, error: OSError) -> ScopeIRError:
    return file_error(path, f"cannot {action} the file: {(error.strerror or str(error)).lower()}")


def read_bytes(source: PathLike | bytes | IO[bytes], size: int | None = None) -> bytes:
    """The first `size` bytes, or else all, up to the limit on a file that is held in memory."""
    if isinstance(source, bytes):
        return source[:size]
    if not isinstance(source, str | os.PathLike):
        return _within_limit(source.read(size or MAX_TEXT_BYTES), getattr(source, "name", BUFFER))
    try:
        with open(protect(source), "rb") as file:
            length = size or os.fstat(file.fileno()).st_size or MAX_TEXT_BYTES  # A pipe tells no length.
            return _within_limit(None if length > MAX_TEXT_BYTES else file.read(length), source)
    except OSError as error:
        raise os_error("read", source, error) from None


def _within_limit(data: bytes | None, name: PathLike) -> bytes:
    if data is None or len(data) >= MAX_TEXT_BYTES:
        raise file_error(name, f"the file is larger than the limit of {MAX_TEXT_BYTES >> 30} GiB")
    return data


def path_or_bytes(source: PathLike | bytes | bytearray | memoryview | IO[bytes]) -> Path | bytes:
    """Where a source lies on disk, so that it can be read in parts, or else all of its content."""
    if isinstance(source, str | os.PathLike):
        return Path(source) if os.path.isfile(source) else read_bytes(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if isinstance(source, io.TextIOBase) or source.closed:
        raise file_error(BUFFER, "cannot read a file that is closed or in text mode; open it with 'rb'")
    if isinstance(source, io.BufferedReader) and isinstance(source.name, str):
        return path_or_bytes(source.name)
    if source.seekable():
        source.seek(0)
    return read_bytes(source)


def decode_text(data: bytes, name: str) -> str:
    """UTF-8, or UTF-16 as a PowerShell redirect writes it."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise file_error(
            f"{name}:{line}",
            f"this is not {error.encoding.upper()} text (it has the byte 0x{error.object[error.start]:02X})",
            "if it is IR, save it again as UTF-8",
        ) from None


@contextmanager
def files_protected() -> Iterator[None]:
    """Around a command: no output may replace a file that the command has read or written."""
    token = _protected.set({})
    try:
        yield
    finally:
        _protected.reset(token)


def _identity(path: PathLike) -> tuple[int, int]:
    """Equal for all names of one file, through links too."""
    status = os.stat(path)
    return status.st_dev, status.st_ino


def protect(path: PathT, use: str = "reads") -> PathT:
    """Readers call this. As an argparse `type`, it covers a file that is read late, or by other code."""
    if (files := _protected.get()) is not None and os.path.isfile(path):
        files[_identity(path)] = use
    return path


def unprotect(path: PathLike) -> None:
    """For an edit in place."""
    if (files := _protected.get()) and os.path.isfile(path):
        files.pop(_identity(path), None)


def protection_of(path: PathLike) -> str | None:
    """What the running command does with the file: "reads", "writes" or nothing."""
    files = _protected.get()
    if files is None or not os.path.isfile(path):
        return None
    if os.fspath(path).endswith(".py"):  # A model or a plugin may have imported it.
        for module in list(sys.modules.values()):
            protect(getattr(module, "__dict__", {}).get("__file__") or "")
    return files.get(_identity(path))


def _descriptor(path: PathLike) -> int | None:
    named = _DESCRIPTOR.fullmatch(os.path.abspath(path))
    return None if named is None else int(named[2] or (1 if named[1] == "stdout" else 2))


def is_special_file(path: PathLike) -> bool:
    """A device, a pipe or an open descriptor such as /dev/stdout: it is written to, and never replaced."""
    is_ordinary = os.path.isfile(path) or os.path.isdir(path) or not os.path.exists(path)
    return _descriptor(path) is not None or not is_ordinary


def check_output(path: PathLike) -> None:
    if os.path.isdir(path) or not os.path.basename(path):
        raise file_error(path, "cannot write the file: this names a directory", "add a file's name to it")
    if not is_special_file(path) and (use := protection_of(path)):
        message = f"the output would replace this file, which the command also {use}"
        raise file_error(path, message, "choose another name for the output")


@contextmanager
def atomic_output(path: PathLike, shown_as: PathLike | None = None) -> Iterator[Path]:
    """Yields a path to write, of the same name in a scratch folder. It replaces `path` if the block ends well."""
    check_output(path)
    is_stream, target = is_special_file(path), Path(os.path.realpath(path))
    try:
        with TemporaryDirectory(prefix=".scopeir-", dir=None if is_stream else target.parent) as folder:
            scratch = Path(folder, os.path.basename(path))
            yield scratch
            with open(scratch, "rb+") as written:
                if is_stream:
                    # Opened again by name, a descriptor would lose the shell's position in its file.
                    descriptor = _descriptor(path)
                    with open(path if descriptor is None else os.dup(descriptor), "wb") as stream:
                        shutil.copyfileobj(written, stream)
                    return
                os.fsync(written.fileno())
            check_output(path)  # An output that was written inside the block may have this name too.
            with suppress(FileNotFoundError):
                shutil.copymode(target, scratch)
            os.replace(protect(scratch, "writes"), target)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise os_error("write", shown_as or path, error) from None


def write_text(path: PathLike, text: str) -> None:
    with atomic_output(path) as scratch:
        scratch.write_bytes(text.encode("utf-8", "backslashreplace"))
