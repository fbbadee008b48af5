"""Files that the tracing API cannot make: with gradients, with other result types, and from older releases."""

import struct

import flatbuffers
import numpy as np
import pytest
import torch
from megengine_cases import FOLDER, Case
from xxhash import xxh64_intdigest

import scopeir
from scopeir.frontends.megengine.file.params import ENCODINGS, type_name

FILES = FOLDER.with_name("files")


@pytest.mark.parametrize("name", ["weight_gradients", "reductions"])
def test_outputs_are_the_recorded_ones(name):
    program = scopeir.parse(str(scopeir.load(FILES / f"{name}.mge"))) if name == "reductions" else None
    program = program or scopeir.load(FILES / f"{name}.mge")
    recorded = np.load(FILES / f"{name}.npz")
    results = program.to_module()(torch.from_numpy(recorded["in0"]))
    assert len(results) == len(recorded) - 1
    for index, result in enumerate(results):
        np.testing.assert_allclose(result.numpy(), recorded[f"out{index}"], rtol=1e-6, atol=1e-4, strict=True)


def older_id(name):
    return xxh64_intdigest(("ConvBiasForward" if name == "ConvBias" else name).encode(), 20160701)


def test_every_operator_has_its_older_id():
    assert [type_name(older_id(name)) for name in ENCODINGS] == list(ENCODINGS)


def as_older_release(data, batch_norm_outputs):
    """A v1 file with plain names as ids, and its variables numbered for another count of a norm's outputs."""
    data = bytearray(data)
    start = 24 + int.from_bytes(data[16:24], "little") + 4
    root = flatbuffers.table.Table(data, start + int.from_bytes(data[start : start + 4], "little"))

    def items(table, slot, size):
        field = table.Offset(4 + 2 * slot)
        return (
            range(table.Vector(field), table.Vector(field) + size * table.VectorLen(field), size)
            if field
            else ()
        )

    def renumber(places):
        for place in places:
            struct.pack_into("<I", data, place, numbers[struct.unpack_from("<I", data, place)[0]])

    numbers = []
    for place in items(root, 3, 4):
        operator = flatbuffers.table.Table(data, root.Indirect(place))
        where = operator.Pos + operator.Offset(4)
        name = type_name(struct.unpack_from("<Q", data, where)[0])
        struct.pack_into("<Q", data, where, older_id(name))
        renumber(items(operator, 3, 4))
        first = numbers[-1] + 1 if numbers else 0
        count = len(items(operator, 5, 4))
        numbers += (
            [first + batch_norm_outputs - 1] * 4 if name == "BatchNorm" else range(first, first + count)
        )
    renumber(items(root, 4, 8))
    return b"MGBS" + bytes(4) + data[16:]


@pytest.mark.parametrize(("name", "outputs"), [("resnet_v1", 3), ("resnet_v1", 5), ("attention_v1", 3)])
def test_a_file_of_an_older_release(name, outputs, tmp_path):
    case = Case(name)
    (tmp_path / "old.mge").write_bytes(as_older_release(case.file.read_bytes(), outputs))
    case.assert_runs(scopeir.load(tmp_path / "old.mge"))


@pytest.mark.parametrize("head", [b"mgb0001", b"mgb0000a", b"mgbtest0\1\0\0\0mgb0001"])
def test_the_oldest_format_is_named(head, tmp_path):
    (tmp_path / "old.mge").write_bytes(head + b"\xff\x00" * 40)
    with pytest.raises(scopeir.ScopeIRError, match="(?s)MegEngine's older format.*convert"):
        scopeir.load(tmp_path / "old.mge")
