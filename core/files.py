"""Reading text as people save it, and writing files atomically."""

import codecs
import os
import re
import shutil
import stat
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

from .errors import ScopeIRError, file_error

PathLike: TypeAlias = "str | os.PathLike[str]"

SCRATCH_FOLDER_SUFFIX = ".d"
_ABANDONED_AFTER_SECONDS = 3600
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def text_encoding(head: bytes) -> str:
    """UTF-8, or UTF-16 as a PowerShell redirect writes it."""
    encoding = next((codec for mark, codec in _BYTE_ORDER_MARKS if head.startswith(mark)), "utf-8")
    if encoding == "utf-8" and len(head) >= 4 and head[:4].count(0) == 2:
        return "utf-16-be" if head[0] == 0 else "utf-16-le"
    return encoding


def decode_text(data: bytes, name: str) -> str:
    encoding = text_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise file_error(
            f"{name}:{line}",
            f"this is not {encoding.upper()} text (byte {error.start} is 0x{data[error.start]:02X})",
            "if it is IR, save it again as UTF-8",
        ) from None


def os_error(action: str, path: PathLike, error: OSError) -> ScopeIRError:
    return file_error(path, f"cannot {action} the file: {(error.strerror or str(error)).lower()}")


def scratch_prefix(path: Path) -> str:
    return f".{path.name[:40]}.{zlib.crc32(os.fsencode(path.name)):08x}"


def scratch_path(path: Path) -> Path:
    """An unused name in the folder of `path`, from which a rename is atomic."""
    return path.with_name(f"{scratch_prefix(path)}{os.urandom(6).hex()}.tmp")


def remove_abandoned_scratch(*paths: Path) -> None:
    """What killed saves of these files, all in one folder, left. A younger file may be another process's."""
    prefixes = "|".join(re.escape(scratch_prefix(path)) for path in paths)
    is_scratch = re.compile(rf"(?:{prefixes})[0-9a-f]{{12}}\.tmp").fullmatch
    with suppress(OSError):
        for name in os.listdir(paths[0].parent):
            if is_scratch(name.removesuffix(SCRATCH_FOLDER_SUFFIX)):
                scratch = paths[0].with_name(name)
                if time.time() - scratch.lstat().st_ctime > _ABANDONED_AFTER_SECONDS:
                    (shutil.rmtree if name.endswith(SCRATCH_FOLDER_SUFFIX) else os.unlink)(scratch)


def refuse_folder(path: PathLike) -> None:
    if os.path.isdir(path) or not os.path.basename(path):
        raise file_error(path, "cannot write the file: this names a directory", "add a file's name to it")


def flush_to_disk(path: Path) -> None:
    with open(path, "rb+") as file:
        os.fsync(file.fileno())


def is_special_file(path: PathLike) -> bool:
    """A device or a pipe, such as /dev/null, which must be written to and never replaced."""
    try:
        mode = os.stat(path).st_mode
    except OSError:
        return False
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))


@contextmanager
def atomic_output(path: PathLike) -> Iterator[Path]:
    """Yields a path to write. It replaces `path` if the block ends well, and is removed otherwise."""
    if is_special_file(path):
        yield Path(path)
        return
    refuse_folder(path)
    target = Path(os.path.realpath(path))
    scratch = scratch_path(target)
    try:
        yield scratch
        flush_to_disk(scratch)
        if target.is_file():
            scratch.chmod(stat.S_IMODE(target.stat().st_mode))
        os.replace(scratch, target)
    except OSError as error:
        raise os_error("write", path, error) from None
    finally:
        if os.path.lexists(scratch):
            scratch.unlink()


def write_text(path: PathLike, text: str) -> None:
    with atomic_output(path) as scratch:
        scratch.write_bytes(text.encode("utf-8", "backslashreplace"))
