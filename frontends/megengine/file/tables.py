"""FlatBuffers tables, read through the `flatbuffers` runtime with every offset and length checked."""

from __future__ import annotations

import struct
from typing import Any

import flatbuffers.table
from flatbuffers import number_types

MAX_NAME_BYTES = 4096
_READS_PER_BYTE = 8

_SCALARS: dict[str, Any] = {
    "?": number_types.BoolFlags,
    "B": number_types.Uint8Flags,
    "i": number_types.Int32Flags,
    "I": number_types.Uint32Flags,
    "Q": number_types.Uint64Flags,
    "f": number_types.Float32Flags,
    "d": number_types.Float64Flags,
}


class CorruptFile(Exception):
    """The reader turns this into an error that names the file."""


class Buffer:
    """Tables may share a vector, so a small file could pose as a huge one. This caps the bytes handed out."""

    def __init__(self, data: memoryview) -> None:
        self.data = data
        self._allowance = _READS_PER_BYTE * len(data) + 65536

    def check(self, start: int, size: int) -> None:
        if start < 0 or start + size > len(self.data):
            raise CorruptFile("an offset points outside the graph")

    def take(self, start: int, size: int) -> memoryview:
        self.check(start, size)
        self._allowance -= size
        if self._allowance < 0:
            raise CorruptFile("it lists far more data than it holds")
        return self.data[start : start + size]


class Table:
    """Scalars are named by their `struct` codes."""

    def __init__(self, buffer: Buffer, position: int) -> None:
        self._buffer = buffer
        self._table = flatbuffers.table.Table(buffer.data, 0)
        buffer.take(position, 4)
        self._table.Pos = position
        vtable = position - self._table.Get(number_types.SOffsetTFlags, position)
        buffer.check(vtable, 4)
        size: int = self._table.Get(number_types.VOffsetTFlags, vtable)
        buffer.check(vtable, size + size % 2)

    def _field(self, slot: int, size: int) -> int:
        """The position of a field; 0 if it is absent."""
        offset = self._table.Offset(4 + 2 * slot)
        if not offset:
            return 0
        self._buffer.check(self._table.Pos + offset, size)
        return self._table.Pos + offset

    def _target(self, position: int) -> int:
        target = position + self._table.Get(number_types.UOffsetTFlags, position)
        self._buffer.check(target, 4)
        return target

    def _vector(self, slot: int, item_size: int) -> tuple[int, memoryview]:
        if not (field := self._field(slot, 4)):
            return 0, self._buffer.data[:0]
        start = self._target(field)
        length = self._table.Get(number_types.UOffsetTFlags, start)
        return start + 4, self._buffer.take(start + 4, length * item_size)

    def _targets(self, slot: int) -> list[int]:
        start, offsets = self._vector(slot, 4)
        return [self._target(position) for position in range(start, start + len(offsets), 4)]

    def _text(self, position: int) -> str:
        length = self._table.Get(number_types.UOffsetTFlags, position)
        data = self._buffer.take(position + 4, length)
        if length > MAX_NAME_BYTES:
            raise CorruptFile(f"a name is longer than {MAX_NAME_BYTES} bytes")
        return str(data, "utf-8", "replace")

    def scalar(self, slot: int, code: str, default: Any = 0) -> Any:
        flags = _SCALARS[code]
        position = self._field(slot, flags.bytewidth)
        return self._table.Get(flags, position) if position else default

    def table(self, slot: int) -> Table | None:
        field = self._field(slot, 4)
        return Table(self._buffer, self._target(field)) if field else None

    def tables(self, slot: int) -> list[Table]:
        return [Table(self._buffer, position) for position in self._targets(slot)]

    def string(self, slot: int) -> str:
        field = self._field(slot, 4)
        return self._text(self._target(field)) if field else ""

    def strings(self, slot: int) -> list[str]:
        return [self._text(position) for position in self._targets(slot)]

    def bytes(self, slot: int) -> memoryview:
        return self._vector(slot, 1)[1]

    def numbers(self, slot: int, code: str) -> tuple[int, ...]:
        """A vector of 32-bit integers."""
        data = self._vector(slot, 4)[1]
        return struct.unpack(f"<{len(data) // 4}{code}", data)

    def structs(self, slot: int, layout: str) -> list[tuple[Any, ...]]:
        return list(struct.iter_unpack(layout, self._vector(slot, struct.calcsize(layout))[1]))
