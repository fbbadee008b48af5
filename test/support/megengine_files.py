"""Writes v2 .mge files that MegEngine would not: very long ones, and wrong ones."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np

DTYPE_CODES = {"float32": 0, "int32": 4}
ADD, RELU = 16, 0


@dataclass
class Stored:
    """An operator with one result, whose variable is its position. `fields` are 32-bit numbers by slot."""

    type: str
    inputs: list = field(default_factory=list)
    name: str = ""
    tag: int = 0
    fields: dict = field(default_factory=dict)
    tensor: tuple | None = None


def graph_input(name, *shape, dtype="float32"):
    return Stored("Host2DeviceCopy", tensor=(name, shape, dtype, b""))


def constant(values, name="", dtype="float32"):
    array = np.asarray(values, dtype)
    return Stored("ImmutableTensor", name=name, tensor=("", array.shape, dtype, array.tobytes()))


def elemwise(mode, *inputs, name=""):
    return Stored("Elemwise", list(inputs), name, tag=17, fields={0: mode})


def write_mge(operators, outputs=None):
    """An operator that is listed twice is stored once."""
    builder = flatbuffers.Builder()

    def table(offsets=(), numbers=(), tags=()):
        builder.StartObject(16)
        for prepend, slots in (
            (builder.PrependUOffsetTRelativeSlot, offsets),
            (builder.PrependUint32Slot, numbers),
            (builder.PrependUint8Slot, tags),
        ):
            for slot, value in dict(slots).items():
                prepend(slot, value, 0)
        return builder.EndObject()

    def tables(offsets):
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    def numbers(values):
        return builder.CreateNumpyVector(np.array(values, "uint32"))

    def operator(position, stored):
        text = {0: builder.CreateSharedString(stored.type), 2: builder.CreateString(stored.name)}
        parts = text | {4: table(numbers=stored.fields), 7: numbers(stored.inputs), 8: numbers([position])}
        if stored.tensor is not None:
            name, shape, dtype, data = stored.tensor
            layout = {
                0: builder.CreateString(name),
                1: numbers(shape),
                3: table(tags={0: DTYPE_CODES[dtype]}),
            }
            parts[11] = tables([table(layout | {6: builder.CreateByteVector(data)})])
        return table(parts, tags={3: stored.tag})

    written = {}
    for position, stored in enumerate(operators):
        if id(stored) not in written:
            written[id(stored)] = operator(position, stored)
    results = [table(numbers={0: index}) for index in ([len(operators) - 1] if outputs is None else outputs)]
    root = table({2: tables([written[id(stored)] for stored in operators]), 4: tables(results)})
    builder.FinishSizePrefixed(root, b"mgv2")
    return bytes(builder.Output())
