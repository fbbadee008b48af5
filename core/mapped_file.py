"""A file of weights, as it was when it was opened."""

import mmap
import os
import weakref

from .errors import file_error
from .files import PathLike, protect
from .weights import Storage

_READ_AT_ONCE_BYTES = 8 << 20


class MappedFile:
    """A small file is read at once. A large one is held open, which keeps it ours if a save replaces its path.

    It is mapped only while some view of it lives. If it is written in place, later views are refused.
    """

    def __init__(self, path: PathLike, content: bytes | None = None) -> None:
        self.name = os.fspath(path)
        self._content = content
        if content is not None:  # It came in a text, and `path` only names it.
            self.size = len(content)
            return
        self._file = open(protect(path), "rb")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.status = os.fstat(self._file.fileno())
        self.size = self.status.st_size
        self._mapping: weakref.ref[mmap.mmap] | None = None
        if self.size <= _READ_AT_ONCE_BYTES:
            with self._file:
                self._content = self._file.read()
            self.size = len(self._content)

    def _is_unchanged(self, status: os.stat_result) -> bool:
        is_same_file = os.path.samestat(status, self.status)
        return is_same_file and (status.st_size, status.st_mtime_ns) == (self.size, self.status.st_mtime_ns)

    def is_at(self, path: PathLike) -> bool:
        return os.path.isfile(path) and self._is_unchanged(os.stat(path))

    def view(self, start: int, size: int) -> memoryview:
        if self._content is not None:
            return memoryview(self._content)[start : start + size]
        if not self._is_unchanged(os.fstat(self._file.fileno())):
            message = "the file was overwritten before the program had read its weights"
            raise file_error(self.name, message, "load or capture the program again")
        mapping = self._mapping and self._mapping()
        if mapping is None:
            mapping = mmap.mmap(self._file.fileno(), self.size, access=mmap.ACCESS_READ)
            self._mapping = weakref.ref(mapping)
        return memoryview(mapping)[start : start + size]


class FileStorage(Storage):
    """A range of a file. The caller has checked that it lies inside."""

    def __init__(self, file: MappedFile, start: int, size: int) -> None:
        self._file = file
        self._start = start
        self.size = size

    def fetch(self) -> memoryview:
        return self._file.view(self._start, self.size)
