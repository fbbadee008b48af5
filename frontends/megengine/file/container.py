"""The three containers of a .mge file (v1, v2, and either with test cases), down to one kind of record."""

from __future__ import annotations

from typing import NamedTuple

from .tables import Buffer, CorruptFile, Table

_TEST_CASES = b"mgbtest0"
_V1_HEADER_SIZES = {b"MGBC": 24, b"MGBS": 16}


class StoredTensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: Table | None
    data: memoryview
    is_packed: bool = False
    """Whether it is in a device's own format."""


class StoredOperator(NamedTuple):
    type: str | int
    """v2 stores a versioned type name, and v1 its hash."""
    name: str
    param_tag: int
    param: Table | None
    inputs: tuple[int, ...]
    outputs: tuple[int, ...] | None
    """None in v1, which numbers the variables in order."""
    output_names: list[str]
    dtype: Table | None
    tensors: list[StoredTensor]


class StoredGraph(NamedTuple):
    operators: list[StoredOperator]
    outputs: list[int]


def read_container(data: bytes) -> StoredGraph:
    rest = memoryview(data)
    test_cases = 0
    if rest[:8] == _TEST_CASES:
        test_cases = _integer(_cut(rest, 12)[0][8:])
        rest = rest[12:]
    weights, root, rest = _next_graph(rest)
    for _ in range(test_cases):
        rest = _next_graph(rest)[2]
    return _read_v2(root) if weights is None else _read_v1(root, weights)


def _integer(data: memoryview) -> int:
    return int.from_bytes(data, "little")


def _cut(data: memoryview, size: int) -> tuple[memoryview, memoryview]:
    if size > len(data):
        raise CorruptFile(f"it is truncated, by at least {size - len(data)} bytes")
    return data[:size], data[size:]


def _next_graph(data: memoryview) -> tuple[memoryview | None, Table, memoryview]:
    """The weights (in v1 only), the root table, and what follows the graph."""
    weights = None
    if header_size := _V1_HEADER_SIZES.get(bytes(data[:4])):
        header, data = _cut(data, header_size)
        weights, data = _cut(data, _integer(header[-8:]))
    frame = _cut(data, 12)[0]
    if frame[8:] != (b"mgv2" if weights is None else b"mgb1"):
        raise CorruptFile("the header of its graph is not MegEngine's")
    graph, rest = _cut(data, 4 + _integer(frame[:4]))
    return weights, Table(Buffer(graph), 4 + _integer(frame[4:8])), rest


def _read_v2(root: Table) -> StoredGraph:
    names = [variable.string(0) for variable in root.tables(3)]

    def read_tensor(tensor: Table) -> StoredTensor:
        is_packed = tensor.scalar(4, "B") > 1
        return StoredTensor(
            tensor.string(0), tensor.numbers(1, "I"), tensor.table(3), tensor.bytes(6), is_packed
        )

    def read_operator(table: Table) -> StoredOperator:
        outputs = table.numbers(8, "I")
        return StoredOperator(
            type=table.string(0),
            name=table.string(2),
            param_tag=table.scalar(3, "B"),
            param=table.table(4),
            inputs=table.numbers(7, "I"),
            outputs=outputs,
            output_names=[names[index] if index < len(names) else "" for index in outputs],
            dtype=table.table(10),
            tensors=[read_tensor(tensor) for tensor in table.tables(11)],
        )

    operators = [read_operator(table) for table in root.tables(2)]
    return StoredGraph(operators, [output.scalar(0, "I") for output in root.tables(4)])


def _read_v1(root: Table, weights: memoryview) -> StoredGraph:
    def read_tensor(tensor: Table) -> StoredTensor:
        nonlocal weights
        size = tensor.scalar(4, "I")
        if size > len(weights):
            raise CorruptFile("its tensors need more bytes than it holds")
        data, weights = weights[tensor.scalar(5, "I") : size], weights[size:]
        return StoredTensor(tensor.string(0), tensor.numbers(1, "I"), tensor.table(3), data)

    def read_operator(table: Table) -> StoredOperator:
        return StoredOperator(
            type=table.scalar(0, "Q"),
            name=table.string(12),
            param_tag=table.scalar(1, "B"),
            param=table.table(2),
            inputs=table.numbers(3, "I"),
            outputs=None,
            output_names=table.strings(5),
            dtype=table.table(6),
            tensors=[read_tensor(tensor) for tensor in table.tables(7)],
        )

    operators = [read_operator(table) for table in root.tables(3)]
    return StoredGraph(operators, [index for index, _ in root.structs(4, "<II")])
