import itertools

import torch
from xdsl.ir import Block

from scopeir.analysis.dtypes import promoted
from scopeir.dialects.types import BOOL, FLOAT, INT, tensor_type

DTYPES = (
    "bool",
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "complex64",
    "complex128",
)


def value_of(value_type):
    return Block(arg_types=[value_type]).args[0]


def test_every_pair_of_operands_promotes_as_in_torch():
    operands = [
        (value_of(tensor_type(shape, dtype)), torch.empty(shape, dtype=getattr(torch, dtype)))
        for dtype in DTYPES
        for shape in ((), (1,))
    ]
    operands += [(number, number) for number in (True, 1, 1.0, 1j)]
    operands += [(value_of(BOOL), True), (value_of(INT), 1), (value_of(FLOAT), 1.0)]
    for (a, x), (b, y) in itertools.product(operands, repeat=2):
        wanted = str(torch.result_type(x, y))
        if wanted != "torch.bcomplex32":  # New in torch 2.14. No program can hold it.
            assert f"torch.{promoted([a, b])}" == wanted, (x, y)
