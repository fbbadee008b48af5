"""FlatBuffers tables, with every offset and length checked. Numbers are named by their `struct` codes."""

from __future__ import annotations

import struct
from typing import Any

MAX_NAME_BYTES = 4096
_READS_PER_BYTE = 8
_NUMBERS = {code: struct.Struct(f"<{code}") for code in "?BHiIQfd"}
_OUTSIDE = "an offset points outside the graph"


class CorruptFile(Exception):
    """The reader turns this into an error that names the file."""


class Buffer:
    """Tables may share a vector, so a small file could pose as a huge one. This caps the bytes handed out."""

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._allowance = _READS_PER_BYTE * len(data) + 65536

    def number(self, position: int, code: str = "I") -> Any:
        layout = _NUMBERS[code]
        if not 0 <= position <= len(self._data) - layout.size:
            raise CorruptFile(_OUTSIDE)
        return layout.unpack_from(self._data, position)[0]

    def take(self, start: int, size: int) -> memoryview:
        if start + size > len(self._data):
            raise CorruptFile(_OUTSIDE)
        self._allowance -= size
        if self._allowance < 0:
            raise CorruptFile("it lists far more data than it holds")
        return self._data[start : start + size]

    def follow(self, position: int) -> int:
        """Where the offset at `position` points."""
        return position + self.number(position)

    def text(self, position: int) -> str:
        data = self.take(position + 4, self.number(position))
        if len(data) > MAX_NAME_BYTES:
            raise CorruptFile(f"a name is longer than {MAX_NAME_BYTES} bytes")
        return str(data, "utf-8", "replace")


class Table:
    def __init__(self, buffer: Buffer, position: int) -> None:
        self._buffer, self._position = buffer, position
        buffer.take(position, 4)
        self._vtable = position - buffer.number(position, "i")
        self._vtable_size = buffer.number(self._vtable, "H")
        buffer.number(self._vtable + max(self._vtable_size, 4) - 1, "B")  # All of it must be there.

    def _field(self, slot: int) -> int:
        """The position of a field; 0 if it is absent."""
        entry = 4 + 2 * slot
        offset = self._buffer.number(self._vtable + entry, "H") if entry < self._vtable_size else 0
        return offset and self._position + offset

    def _target(self, slot: int) -> int:
        field = self._field(slot)
        return field and self._buffer.follow(field)

    def _targets(self, slot: int) -> list[int]:
        start, size = self._target(slot) + 4, len(self.bytes(slot, 4))
        return [self._buffer.follow(position) for position in range(start, start + size, 4)]

    def scalar(self, slot: int, code: str, default: Any = 0) -> Any:
        field = self._field(slot)
        return self._buffer.number(field, code) if field else default

    def table(self, slot: int) -> Table | None:
        target = self._target(slot)
        return Table(self._buffer, target) if target else None

    def tables(self, slot: int) -> list[Table]:
        return [Table(self._buffer, position) for position in self._targets(slot)]

    def string(self, slot: int) -> str:
        target = self._target(slot)
        return self._buffer.text(target) if target else ""

    def strings(self, slot: int) -> list[str]:
        return list(map(self._buffer.text, self._targets(slot)))

    def bytes(self, slot: int, item_size: int = 1) -> memoryview:
        start = self._target(slot)
        return self._buffer.take(start + 4, start and self._buffer.number(start) * item_size)

    def numbers(self, slot: int, code: str) -> tuple[int, ...]:
        """A vector of 32-bit integers."""
        data = self.bytes(slot, 4)
        return struct.unpack(f"<{len(data) // 4}{code}", data)

    def structs(self, slot: int, layout: str) -> list[tuple[Any, ...]]:
        return list(struct.iter_unpack(layout, self.bytes(slot, struct.calcsize(layout))))
