"""A file that is opened at once and mapped when its bytes are first needed."""

import mmap
import os
import weakref
from functools import cached_property

from .errors import file_error
from .files import PathLike
from .weights import Storage


class MappedFile:
    """Holding the file open keeps its contents ours, even if a later save replaces that path."""

    def __init__(self, path: PathLike) -> None:
        self.name = os.fspath(path)
        self.path = os.path.realpath(path)
        self._descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        weakref.finalize(self, os.close, self._descriptor)
        self.size = os.fstat(self._descriptor).st_size

    @cached_property
    def _mapping(self) -> memoryview:
        if self.size == 0:
            return memoryview(bytearray())
        # Private and writable, because torch has no read-only tensors.
        return memoryview(mmap.mmap(self._descriptor, self.size, access=mmap.ACCESS_COPY))

    def view(self, start: int, size: int) -> memoryview:
        # Touching a mapped page that the file no longer has would kill the process.
        if os.fstat(self._descriptor).st_size < self.size:
            raise file_error(
                self.name, "the file was cut short after it was opened", "load the program again"
            )
        return self._mapping[start : start + size]

    def is_still_at_its_path(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self._descriptor), os.stat(self.path))
        except OSError:
            return False


class FileStorage(Storage):
    """A range of a file. The caller has checked that it lies inside."""

    def __init__(self, file: MappedFile, start: int, size: int) -> None:
        self._file = file
        self._start = start
        self.size = size

    def read(self) -> memoryview:
        return self._file.view(self._start, self.size)
