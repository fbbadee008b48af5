"""Weights in a safetensors file.

A tensor with memory of its own is an ordinary entry, so any safetensors reader finds it under its name.
safetensors has no tied tensors or views: their memory is stored once, and the metadata key `scopeir.views`
holds a JSON object that gives each such name its `storage` entry, `dtype`, `shape`, `strides` and `offset`.
The metadata key `scopeir.id` holds a hash of the weights, by which a text knows its own.

The library (0.8) is not used, for measured reasons. To check a header it needs a path, which a pipe lacks, and
imports numpy: 59 ms on top of opt-tool's 290, against 2 ms here. It does not tell where a tensor lies, which mapping
needs. Its writer took 0.21 s for 256 MB against 0.12 s, needs all tensors in memory at once, and orders the metadata
differently from run to run.
"""

import json
import math
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import IO, Any

from xxhash import xxh3_64_hexdigest

from .dtypes import DTYPES
from .errors import ScopeIRError, file_error, first_line
from .limits import MAX_RANK, MAX_WEIGHTS_HEADER_BYTES, is_size
from .mapped_file import FileStorage, MappedFile
from .strides import dense_strides, is_contiguous
from .weights import Storage, Weight

_METADATA, _VIEWS, _ID = "__metadata__", "scopeir.views", "scopeir.id"
_DTYPE_NAMES = {dtype.safetensors: dtype.name for dtype in DTYPES.values() if dtype.safetensors}
_RESTORE = "restore the file that was saved with the text, or save the program again"


class WeightFile:
    """With `wanted_id`, it refuses to give other weights than those, of which the text declares `names`."""

    def __init__(self, file: MappedFile, wanted_id: str | None = None, names: Collection[str] = ()) -> None:
        self.file = file
        self.name = file.name
        self._wanted_id = wanted_id
        self._names = names

    def weights(self) -> dict[str, Weight]:
        if not self._is_wanted:
            raise file_error(
                self.name,
                "these are not the weights that the text was saved with",
                "put its own file here; to swap in these or others on purpose, pass "
                "opt-tool --weights FILE, or scopeir.load(path, weights=FILE)",
            )
        return self._contents[0]

    @property
    def stored_id(self) -> str | None:
        """None in a checkpoint, and in a file of format version 1."""
        return self._contents[1]

    @cached_property
    def id(self) -> str:
        return self.stored_id or weights_id(self._contents[0])

    @cached_property
    def _is_wanted(self) -> bool:
        if self._wanted_id is None or self._wanted_id == self.id:
            return True
        # Another tool may have written the same tensors again, beside others.
        declared = {name: weight for name, weight in self._contents[0].items() if name in self._names}
        return self._wanted_id == weights_id(declared)

    @cached_property
    def _contents(self) -> tuple[dict[str, Weight], str | None]:
        try:
            return self._read_header()
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise self._damaged(f"its header is malformed: {first_line(error)}") from None

    def _damaged(self, reason: str) -> ScopeIRError:
        if bytes(self.file.view(0, 23)) == b"version https://git-lfs":
            return file_error(self.name, "this is a Git LFS pointer, not the weights", "run `git lfs pull`")
        if bytes(self.file.view(0, 4)) == b"PK\x03\x04":
            advice = "for a file of torch.save, call program.load_state_dict(torch.load(FILE))"
            return file_error(self.name, "this is a zip archive, not a safetensors file", advice)
        return file_error(self.name, f"this is not a complete safetensors file: {reason}", _RESTORE)

    def _read_header(self) -> tuple[dict[str, Weight], str | None]:
        position = 8 + int.from_bytes(self.file.view(0, 8), "little")
        if position > min(self.file.size, MAX_WEIGHTS_HEADER_BYTES):
            raise self._damaged("it is truncated inside its header, or is another kind of file")
        header = json.loads(bytes(self.file.view(8, position - 8)), object_pairs_hook=_without_repeats)
        metadata, data_start = header.pop(_METADATA, None) or {}, position
        weights: dict[str, Weight] = {}
        for name, entry in sorted(header.items(), key=lambda item: _integers(item[1]["data_offsets"])):
            start, end = (data_start + offset for offset in entry["data_offsets"])
            weight = _entry_weight(FileStorage(self.file, start, end - start), entry)
            if end > self.file.size:
                raise self._damaged(f"it is truncated, and '{name}' is cut off")
            if start != position or weight.size != end - start:
                raise self._damaged(
                    f"the bytes of '{name}' overlap others, leave a gap or do not fit its shape"
                )
            weights[name], position = weight, end
        if position != self.file.size:
            raise self._damaged("it has bytes after its last tensor")
        storages = {name: weight.storage for name, weight in weights.items()}
        for name, view in json.loads(metadata.get(_VIEWS, "{}")).items():
            geometry = _integers(view["shape"]), _integers(view["strides"]), *_integers([view["offset"]])
            weights[name] = Weight(storages[view["storage"]], DTYPES[view["dtype"]].name, *geometry)
            if not weights[name].fits_storage():
                raise self._damaged(f"the tensor '{name}' does not fit the bytes that are stored for it")
            if view["storage"].endswith("#storage"):
                weights.pop(view["storage"], None)
        stored_id = metadata.get(_ID, "")
        return weights, stored_id if stored_id.isalnum() and len(stored_id) <= 64 else None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(entries := dict(pairs)) != len(pairs):
        raise ValueError("a name appears twice")
    return entries


def _integers(items: Any) -> tuple[int, ...]:
    if len(items) > MAX_RANK or not all(map(is_size, items)):
        raise ValueError(f"expected at most {MAX_RANK} sizes, got {str(items)[:60]}")
    return tuple(items)


def _entry_weight(storage: Storage, entry: dict[str, Any]) -> Weight:
    shape, dtype = _integers(entry["shape"]), entry["dtype"]
    if dtype == "F4":  # It counts values, and torch counts pairs of them.
        shape, name = (*shape[:-1], sum(shape[-1:]) // 2), "float4_e2m1fn_x2"
    elif dtype.startswith("F6_"):  # torch has no such type, so no program reads it.
        shape, name = (storage.size,), "bits8"
    else:
        name = _DTYPE_NAMES[dtype]
    return Weight(storage, name, shape, dense_strides(shape))


def weights_id(weights: Mapping[str, Weight]) -> str:
    """A hash of the names, types and values. Equal weights give an equal id, so output is reproducible."""
    storages = {weight.storage for weight in weights.values()}
    digests = {storage: xxh3_64_hexdigest(storage.read()) for storage in storages}
    rows = [
        (name, weight.dtype, weight.shape, weight.strides, weight.offset, digests[weight.storage])
        for name, weight in weights.items()
    ]
    return xxh3_64_hexdigest(json.dumps(sorted(rows)).encode())


def write_weights(file: IO[bytes], weights: Mapping[str, Weight], file_id: str | None = None) -> None:
    """Write each storage once, and whole."""
    groups: dict[Storage, dict[str, Weight]] = {}
    for name, weight in weights.items():
        groups.setdefault(weight.storage, {})[name] = weight
    entries: dict[str, Weight] = {}
    views: dict[str, dict[str, Any]] = {}
    for storage, members in groups.items():
        key, entries[key] = _entry_for(storage, members)
        for name, weight in members.items():
            if name != key:
                geometry = {"shape": weight.shape, "strides": weight.strides, "offset": weight.offset}
                views[name] = {"storage": key, "dtype": weight.dtype, **geometry}

    metadata = {key: value for key, value in ((_ID, file_id), (_VIEWS, views and json.dumps(views))) if value}
    header: dict[str, Any] = {_METADATA: metadata} if metadata else {}
    # With the widest items first, every tensor is aligned.
    order, end = sorted(entries, key=lambda key: (-DTYPES[entries[key].dtype].bytes, key)), 0
    for key in order:
        entry = entries[key]
        offsets = [end, end := end + entry.size]
        header[key] = {
            "dtype": DTYPES[entry.dtype].safetensors,
            "shape": entry.shape,
            "data_offsets": offsets,
        }
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if 8 + len(text) > MAX_WEIGHTS_HEADER_BYTES:
        raise ScopeIRError("the names of the weights take more room than a safetensors header has")
    file.write(len(text).to_bytes(8, "little") + text)
    for key in order:
        file.write(entries[key].storage.read())


def _entry_for(storage: Storage, members: dict[str, Weight]) -> tuple[str, Weight]:
    """The key and the tensor under which a storage is written."""
    for name, weight in members.items():
        is_whole = weight.size == storage.size and is_contiguous(weight.shape, weight.strides)
        if is_whole and DTYPES[weight.dtype].safetensors and name != _METADATA:
            return name, weight
    # Wide items keep the bytes aligned for every view.
    dtype = DTYPES[f"uint{8 * math.gcd(storage.size, 8)}"]
    raw = Weight(storage, dtype.name, (storage.size // dtype.bytes,), (1,))
    return f"{next(iter(members))}#storage", raw
