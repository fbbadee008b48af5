"""Weights' memory in torch. It is shared with models and modules, and copied only when one of them writes."""

from __future__ import annotations

import ctypes
import mmap
import os
import re
from bisect import bisect_right
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import torch

from ..core.mapped_file import FileStorage, MappedFile
from ..core.weights import Storage
from .torch_private import copy_at_once, copy_on_write, data_address, make_resizable

_SHARED_AT_LEAST_BYTES = 1 << 16
"""Less is copied as quickly as it is shared. And torch cannot grow shared memory, as quantization's observers do."""
_PRIVATE_FILE_MAPPING = re.compile(rb"^(\w+)-(\w+) ...p (\w+) \S+ (\d+) +(/.*)$", re.MULTILINE)
_PRESENT, _SWAPPED, _FROM_FILE = 0x80, 0x40, 0x20
"""Flags in the last byte of an entry of Linux's page map."""


class TensorStorage(Storage):
    """Memory of torch's that nothing else can write."""

    def __init__(self, untyped: torch.UntypedStorage) -> None:
        self.untyped = untyped
        self.size = untyped.nbytes()

    def fetch(self) -> memoryview:
        return _bytes_of(self.untyped.cpu())


def _bytes_of(untyped: torch.UntypedStorage) -> memoryview:
    """`numpy()` would count as a write, and copy what is shared."""
    data = (ctypes.c_ubyte * untyped.nbytes()).from_address(data_address(untyped))
    data.owner = untyped  # pyright: ignore[reportAttributeAccessIssue]
    return memoryview(data).cast("B")


def untyped_storage_of(storage: Storage) -> torch.UntypedStorage:
    """A copy that costs no memory until it is written."""
    if not isinstance(storage, TensorStorage) and storage.loaded is None:
        # Not left mapped: a file that is overwritten would change a running module, or kill the process.
        data, untyped = storage.read(), torch.UntypedStorage(storage.size, device="cpu")
        if storage.size:
            _bytes_of(untyped)[:] = data
        storage.loaded = TensorStorage(untyped)
    held = storage.loaded or storage
    assert isinstance(held, TensorStorage)
    return _lazy_copy(held.untyped)


def _lazy_copy(untyped: torch.UntypedStorage) -> torch.UntypedStorage:
    if untyped.nbytes() >= _SHARED_AT_LEAST_BYTES:
        with suppress(RuntimeError):  # Some allocators cannot copy on write.
            return copy_on_write(untyped)
    return copy_at_once(untyped)


class Snapshots:
    """Takes the present value of live tensors' memory, if possible without copying it."""

    def __init__(self) -> None:
        self._files: dict[bytes, MappedFile] = {}

    def take(self, untyped: torch.UntypedStorage) -> Storage:
        if untyped.nbytes() < _SHARED_AT_LEAST_BYTES:
            return TensorStorage(copy_at_once(untyped))
        make_resizable(untyped)
        # Memory that torch may not resize is not torch's alone: a numpy array or a file can write to it.
        if untyped.resizable() and (untyped.is_cuda or not untyped.is_shared()):
            return TensorStorage(_lazy_copy(untyped))
        if untyped.device.type == "cpu":
            with suppress(OSError):
                if in_file := self._in_mapped_file(data_address(untyped), untyped.nbytes()):
                    return in_file
        return TensorStorage(copy_at_once(untyped))

    @cached_property
    def _mappings(self) -> list[tuple[int, int, int, int, bytes]]:
        found = _PRIVATE_FILE_MAPPING.findall(Path("/proc/self/maps").read_bytes())
        return [
            (int(start, 16), int(end, 16), int(at, 16), int(inode), path)
            for start, end, at, inode, path in found
        ]

    def _in_mapped_file(self, address: int, size: int) -> FileStorage | None:
        """`from_pretrained` maps its checkpoint. Where nothing has written to the pages, the file has their bytes."""
        index = bisect_right(self._mappings, address, key=lambda mapping: mapping[0]) - 1
        if index < 0 or address + size > self._mappings[index][1] or _has_written_page(address, size):
            return None
        start, _, offset, inode, path = self._mappings[index]
        if path not in self._files:
            self._files[path] = MappedFile(os.fsdecode(path))
        file, position = self._files[path], offset + address - start
        is_that_file = file.status.st_ino == inode and position + size <= file.size
        return FileStorage(file, position, size) if is_that_file else None


def _has_written_page(address: int, size: int) -> bool:
    first, last = address // mmap.PAGESIZE, (address + size - 1) // mmap.PAGESIZE
    with open("/proc/self/pagemap", "rb") as page_map:
        page_map.seek(8 * first)
        flags = set(page_map.read(8 * (last - first + 1))[7::8])
    return not flags or any(flag & (_PRESENT | _SWAPPED) and not flag & _FROM_FILE for flag in flags)
