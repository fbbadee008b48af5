"""Which dynamic sizes are equal, and which are products of which others.

Each unknown is coded as a large prime of its own. A product of sizes is then the product of their codes, so the
ordinary arithmetic of shapes and strides proves facts that hold for every value of the unknowns.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from ...core.xdsl_private import operands_of
from ...dialects.aten.ops import AtenOp
from ...dialects.model.signature import read_signature
from ...dialects.types import INT, info_of, tensor_info

_FIRST_UNKNOWN = 2**64
_MAX_BITS = 4096
_SMALL_PRIMES = math.prod((2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47))


def is_unknown(code: int) -> bool:
    return abs(code) >= _FIRST_UNKNOWN


class Sizes:
    """A value that nothing was noted about gets unknowns of its own, so knowledge is never wrong, only missing."""

    def __init__(self) -> None:
        self._last_prime = _FIRST_UNKNOWN
        self._named: dict[Hashable, int] = {}
        self._shapes: dict[SSAValue, tuple[int, ...]] = {}
        self._integers: dict[SSAValue, int] = {}
        self.nonnegative: set[int] = set()

    def unknown(self, name: Hashable = None) -> int:
        """The same code each time for one name, and a new one for None."""
        if name in self._named:
            return self._named[name]
        code = self._last_prime + 1
        while math.gcd(code, _SMALL_PRIMES) != 1 or pow(2, code - 1, code) != 1:
            code += 1
        self._last_prime = code
        if name is not None:
            self._named[name] = code
        return code

    def product(self, codes: Sequence[int]) -> int:
        code = math.prod(codes)
        overflows = is_unknown(code) and not any(map(is_unknown, codes))
        if overflows or code.bit_length() > _MAX_BITS:
            return self.unknown()
        if all(each in self.nonnegative or 0 <= each < _FIRST_UNKNOWN for each in codes):
            self.nonnegative.add(code)
        return code

    def shape(self, value: SSAValue) -> tuple[int, ...]:
        shape: Any = info_of(value).shape
        if None not in shape:
            return shape
        if value not in self._shapes:
            self.set_shape(value, shape)
        return self._shapes[value]

    def set_shape(self, value: SSAValue, codes: Sequence[int | None]) -> None:
        """The type decides which sizes are static."""
        declared = info_of(value).shape
        known = codes if len(codes) == len(declared) else declared
        shape = self._shapes[value] = tuple(
            size
            if size is not None
            else code
            if code is not None and code >= _FIRST_UNKNOWN
            else self.unknown()
            for size, code in zip(declared, known)
        )
        self.nonnegative.update(shape)

    def integer(self, value: SSAValue | int) -> int:
        if isinstance(value, int):
            return value
        if value not in self._integers:
            self._integers[value] = self.unknown()
        return self._integers[value]

    def set_integer(self, value: SSAValue, code: int) -> None:
        self._integers[value] = code

    def note_inputs(self, function: FuncOp) -> None:
        for value, each in zip(function.args, read_signature(function).inputs):
            codes = iter([self._size_named(dim.strip()) for dim in each.dims])
            if each.dims and (info := tensor_info(value.type)) is not None:
                self.set_shape(value, [next(codes) if size is None else size for size in info.shape])
            elif each.dims and value.type == INT:
                self.set_integer(value, next(codes))

    def _size_named(self, text: str) -> int:
        factor, _, name = text.partition("*")
        is_multiple = factor.strip().isdecimal() and name.strip().isidentifier()
        return int(factor) * self.unknown(name.strip()) if is_multiple else self.unknown(text)

    def computed(self, kind: str, args: Sequence[Any]) -> int | None:
        """The code of an integer op's result, if it follows from its arguments."""
        if kind == "aten.sym_size.int":
            shape = self.shape(args[0])
            return shape[args[1]] if type(args[1]) is int and -len(shape) <= args[1] < len(shape) else None
        if kind == "aten.sym_numel":
            return self.product(self.shape(args[0]))
        are_integers = all(type(each) is int or getattr(each, "type", None) == INT for each in args)
        if not kind.startswith("sym.") or not are_integers:
            return None
        codes = [self.integer(each) for each in args]
        if kind in ("sym.mul", "sym.constant"):
            return self.product(codes)
        if kind == "sym.floordiv" and codes[1] and codes[0] % codes[1] == 0:
            return codes[0] // codes[1]
        return self.unknown((kind, *(sorted(codes) if kind == "sym.add" else codes)))

    def note(self, op: AtenOp) -> bool:
        """Note the sizes of the op's results, where that needs no kernel. Returns whether it did."""
        result = op.results[0]
        if result.type == INT:
            if (code := self.computed(op.name, list(op.args.values()))) is not None:
                self.set_integer(result, code)
            return True
        if tensor_info(result.type) is None or len(op.results) > 1:
            return False
        if op.name in ("aten.view", "aten.reshape"):
            self.set_shape(result, self._view_shape(*op.args.values()))
        elif op.name == "aten.permute" and len(op.operands) == 1:
            shape = self.shape(op.operands[0])
            self.set_shape(result, [shape[dim] for dim in op.args["dims"]])
        elif op.name in ("aten.contiguous", "aten._to_copy", "aten.alias", "aten._softmax"):
            self.set_shape(result, self.shape(op.operands[0]))
        elif "pointwise" in op.schema.tags:
            shapes = [self.shape(each) for each in operands_of(op) if tensor_info(each.type) is not None]
            self.set_shape(result, _broadcast(shapes, len(info_of(result).shape)))
        else:
            return False
        return True

    def _view_shape(self, source: SSAValue, size: Sequence[Any]) -> list[int | None]:
        codes = [self.integer(each) for each in size]
        # An integer that is not known to be a size could be -1 at run time.
        if any(is_unknown(code) and code not in self.nonnegative for code in codes):
            return [None] * len(codes)
        total, given = math.prod(self.shape(source)), math.prod(code for code in codes if code != -1)
        rest = total // given if given and total % given == 0 else None
        return [rest if code == -1 else code for code in codes]


def _broadcast(shapes: Sequence[tuple[int, ...]], rank: int) -> list[int | None]:
    """Of two different unknowns either could be 1, so their broadcast is neither."""
    choices = [{shape[dim] for shape in shapes if len(shape) >= -dim} - {1} for dim in range(-rank, 0)]
    return [next(iter(each)) if len(each) == 1 else None for each in choices]
