"""Weights in a safetensors file.

A tensor with memory of its own is an ordinary entry, so any safetensors reader finds it under its name.
safetensors has no tied tensors or views: their memory is stored once, and the metadata key `scopeir.views`
holds a JSON object that gives each such name its `storage` entry, `dtype`, `shape`, `strides` and `offset`.
The header is read here, because the library neither tells where a tensor lies, which mapping needs, nor
which tensors of a damaged file are affected.
"""

import json
import math
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .dtypes import DTYPES
from .errors import ScopeIRError, file_error, first_line
from .files import SCRATCH_FOLDER_SUFFIX, PathLike
from .limits import MAX_RANK, MAX_WEIGHTS_HEADER_BYTES, is_size
from .mapped_file import FileStorage, MappedFile
from .strides import dense_dim_order, dense_strides, is_contiguous
from .weights import Storage, Weight

_VIEWS = "scopeir.views"
_DTYPE_NAMES = {dtype.safetensors: dtype.name for dtype in DTYPES.values() if dtype.safetensors}
_RESTORE = "restore the file that was saved with the text, or save the program again"


class WeightFile:
    def __init__(self, path: PathLike) -> None:
        self.file = MappedFile(path)
        self.truncated: set[str] = set()
        """Tensors that the header lists and the file is too short to hold."""
        self._weights: dict[str, Weight] | None = None

    @property
    def name(self) -> str:
        return self.file.name

    def weights(self) -> dict[str, Weight]:
        if self._weights is None:
            try:
                self._weights = self._read_header()
            except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
                raise self._damaged(f"its header is malformed: {first_line(error)}") from None
        return self._weights

    def _damaged(self, reason: str) -> ScopeIRError:
        if bytes(self.file.view(0, 23)) == b"version https://git-lfs":
            return file_error(self.name, "this is a Git LFS pointer, not the weights", "run `git lfs pull`")
        return file_error(self.name, f"this is not a whole safetensors file: {reason}", _RESTORE)

    def _read_header(self) -> dict[str, Weight]:
        length = int.from_bytes(self.file.view(0, 8), "little")
        if length > min(self.file.size - 8, MAX_WEIGHTS_HEADER_BYTES):
            raise self._damaged("it is truncated inside its header, or is another kind of file")
        header = json.loads(bytes(self.file.view(8, length)))
        views = json.loads((header.pop("__metadata__", None) or {}).get(_VIEWS, "{}"))
        weights: dict[str, Weight] = {}
        stored_bytes = 0
        for name, entry in header.items():
            start, end = _integers(entry["data_offsets"])
            shape = _integers(entry["shape"])
            if 8 + length + end > self.file.size:
                self.truncated.add(name)
                continue
            stored_bytes += end - start
            if start > end or stored_bytes > self.file.size:  # A save would write each copy.
                raise self._damaged(
                    f"the bytes of '{name}' overlap another tensor's, or end before they start"
                )
            storage = FileStorage(self.file, 8 + length + start, end - start)
            weights[name] = Weight(storage, _DTYPE_NAMES[entry["dtype"]], shape, dense_strides(shape))
        storages = {name: weight.storage for name, weight in weights.items()}
        for name, view in views.items():
            if view["storage"] in self.truncated:
                self.truncated.add(name)
                continue
            geometry = _integers(view["shape"]), _integers(view["strides"]), *_integers([view["offset"]])
            weights[name] = Weight(storages[view["storage"]], DTYPES[view["dtype"]].name, *geometry)
            if view["storage"].endswith("#storage"):
                weights.pop(view["storage"], None)
        for name, weight in weights.items():
            if not weight.fits_storage():
                raise self._damaged(f"the tensor '{name}' does not fit the bytes that are stored for it")
        return weights


def _integers(items: Any) -> tuple[int, ...]:
    if len(items) > MAX_RANK or not all(map(is_size, items)):
        raise ValueError(f"expected at most {MAX_RANK} sizes, got {str(items)[:60]}")
    return tuple(items)


def write_weights(path: Path, weights: Mapping[str, Weight]) -> None:
    """Write each storage once. Not atomic: the caller passes a scratch path."""
    import numpy as np
    import safetensors

    groups: dict[Storage, dict[str, Weight]] = {}
    for name, weight in weights.items():
        groups.setdefault(weight.storage, {})[name] = weight

    entries: dict[str, Weight] = {}
    views: dict[str, dict[str, Any]] = {}
    for storage, members in groups.items():
        key, entry, is_compacted = _entry_for(storage, members)
        entries[key] = entry
        for name, weight in members.items():
            if name != key:
                strides, offset = (dense_strides(weight.shape), 0) if is_compacted else _placement(weight)
                geometry = {"shape": weight.shape, "strides": strides, "offset": offset}
                views[name] = {"storage": key, "dtype": weight.dtype, **geometry}

    arrays = {key: np.ascontiguousarray(entry.to_numpy()) for key, entry in entries.items()}
    specs = {
        key: safetensors.TensorSpec(
            dtype=entry.dtype, shape=entry.shape, data_ptr=arrays[key].ctypes.data, data_len=entry.size
        )
        for key, entry in entries.items()
    }
    # The library writes a temporary file of its own, which after a kill nobody could tell as ours.
    folder = path.with_name(path.name + SCRATCH_FOLDER_SUFFIX)
    folder.mkdir()
    try:
        safetensors.serialize_file(specs, folder / "weights", {_VIEWS: json.dumps(views)} if views else None)
        (folder / "weights").chmod(folder.stat().st_mode & 0o666)  # Follow the umask; its file is private.
        shutil.move(folder / "weights", path)
    except safetensors.SafetensorError as error:
        raise OSError(first_line(error)) from None
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _placement(weight: Weight) -> tuple[tuple[int, ...], int]:
    return weight.strides, weight.offset


def _entry_for(storage: Storage, members: dict[str, Weight]) -> tuple[str, Weight, bool]:
    """The key and tensor to store for a storage, and whether that is a contiguous copy of its one view."""
    plain = {
        name: weight
        for name, weight in members.items()
        if DTYPES[weight.dtype].safetensors and name != "__metadata__"
    }
    for name, weight in plain.items():
        if weight.size == storage.size and weight.offset == 0 and is_contiguous(weight.shape, weight.strides):
            return name, weight, False
    if plain and len(set(members.values())) == 1:
        name, weight = next(iter(plain.items()))
        if dense_dim_order(weight.shape, weight.strides) is not None:
            return name, weight, True
    # Wide items keep the bytes aligned for every view.
    dtype = DTYPES[f"uint{8 * math.gcd(storage.size, 8)}"]
    return (
        f"{next(iter(members))}#storage",
        Weight(storage, dtype.name, (storage.size // dtype.bytes,), (1,)),
        False,
    )
