from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, SSAValue
from xdsl.passes import ModulePass

from ..analysis.devices import devices_of, functions_of
from ..core.dtypes import DTYPES
from ..core.errors import Diagnostic
from ..core.sizes import evaluate
from ..core.xdsl_private import block_ops, operands_of
from ..dialects.aten.ops import AtenOp
from ..dialects.model.control_flow import AutocastOp
from ..dialects.model.input_sizes import sizes_near
from ..dialects.model.signature import read_signature
from ..dialects.types import NONE, scalar_kind, tensor_info, tensor_type
from .infrastructure.contracts import enforce, violation

if TYPE_CHECKING:
    from ..runtime.meta import Autocast, MetaKernels, MetaResults

# Dynamic sizes are tried at a small and at a large value. The first of each has many divisors.
_TRIAL_SIZES = ((48, *range(2, 130)), (1680, *range(1024, 1, -1)))
_UNKNOWN = object()


class _Trial:
    """A stand-in for each value, for one choice of the dynamic sizes. What depends on data is guessed."""

    def __init__(self, function: FuncOp, devices: dict[SSAValue, str], candidates: Sequence[int]) -> None:
        from ..runtime.meta import MetaTensor

        self._tensor = MetaTensor
        self._devices = devices
        self._guess = candidates[0]
        self._values: dict[SSAValue, Any] = {}
        self.guessed: set[SSAValue] = set()
        signature = read_signature(function)
        sizes = sizes_near(signature, candidates)
        for value, each in zip(function.args, signature.inputs):
            if sizes is not None and each.dims:
                dims = iter([evaluate(size, sizes) for size in each.sizes])
                info = tensor_info(value.type)
                shape = info and [next(dims) if size is None else size for size in info.shape]
                self.define(value, shape, next(dims, None))

    def define(self, value: SSAValue, shape: Sequence[int | None] | None = None, number: Any = None) -> None:
        """The declared type wins over `shape`, so that one wrong type is reported once."""
        info = tensor_info(value.type)
        if info is None:
            kind = scalar_kind(value.type)
            if kind is not None and number is None:
                number = {"int": self._guess, "float": 1.0, "bool": True, "complex": 1j}[kind]
                self.guessed.add(value)
            self._values[value] = number if kind is not None or value.type == NONE else _UNKNOWN
            return
        sizes = info.shape
        if None in sizes and shape is not None and len(shape) == len(sizes):
            sizes = tuple(found if size is None else size for size, found in zip(sizes, shape))
        if None in sizes:
            self.guessed.add(value)
        known = tuple(self._guess if size is None else size for size in sizes)
        tensor = self._tensor(known, info.dtype, self._devices.get(value, "cpu"))
        self._values[value] = _UNKNOWN if DTYPES[info.dtype].is_quantized else tensor

    def run(self, op: AtenOp, kernels: MetaKernels, autocast: Autocast) -> MetaResults | None:
        operands = operands_of(op)
        for value in operands:
            if value not in self._values:
                self.define(value)
        stand_ins = [self._values[value] for value in operands]
        if any(each is _UNKNOWN for each in stand_ins):
            return None
        results = kernels.results(op, stand_ins, autocast)
        if self.guessed.isdisjoint(operands):
            for value, found, number in zip(op.results, results.types or (), results.numbers):
                info = tensor_info(found)
                self.define(value, info and info.shape, None if "stride" in op.name else number)
        return results


def _is_quantized(value_type: Attribute) -> bool:
    info = tensor_info(value_type)
    return info is not None and DTYPES[info.dtype].is_quantized


def _expected_type(declared: Attribute, found: Sequence[Attribute], trust: str) -> Attribute | None:
    """What the trials found, if it contradicts `declared`. `trust` is what guesses leave certain."""
    info, infos = tensor_info(declared), [each for each in map(tensor_info, found) if each is not None]
    if info is None or len(infos) != len(found):
        # A Scalar's kind can depend on its value, as that of max(1, 2.0) does.
        return None if found[0] == declared or trust != "all" else found[0]
    ranks = {len(each.shape) for each in infos}
    if len(ranks) > 1:
        return None
    shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*(each.shape for each in infos))]
    is_right = info.dtype == infos[0].dtype and ranks == {len(info.shape)}
    if is_right and trust != "rank":
        for dim, size in enumerate(info.shape):
            seen = {each.shape[dim] for each in infos} - {None} if trust == "all" else {shape[dim]} - {None}
            is_right &= size is None or seen <= {size}
    return None if is_right else tensor_type(shape, infos[0].dtype)


class _ShapeChecker:
    def __init__(self, function: FuncOp, devices: dict[SSAValue, str]) -> None:
        from ..runtime.meta import MetaKernels

        self._kernels = MetaKernels()
        self._trials = [_Trial(function, devices, candidates) for candidates in _TRIAL_SIZES]

    def violations(self, block: Block, autocast: Autocast = ()) -> Iterator[Diagnostic]:
        for op in block_ops(block):
            if isinstance(op, AtenOp):
                yield from self._check(op, autocast)
            for region in op.regions:
                for inner in region.blocks:
                    settings = (op.settings,) if isinstance(op, AutocastOp) else ()
                    yield from self.violations(inner, (*autocast, *settings))

    def _check(self, op: AtenOp, autocast: Autocast) -> Iterator[Diagnostic]:
        if not op.results or any(map(_is_quantized, op.result_types)):
            return
        outcomes = [found for trial in self._trials if (found := trial.run(op, self._kernels, autocast))]
        guessed = [
            value for value in operands_of(op) if any(value in trial.guessed for trial in self._trials)
        ]
        if outcomes and not guessed and all(each.failure for each in outcomes):
            message = f"torch rejects this call of '{op.name}': {outcomes[0].failure}"
            yield violation(op, message, "correct its operands, or the pass that made it")
        found = [each.types for each in outcomes if each.types is not None]
        if len(found) != len(self._trials):
            return
        if any(len(types) != len(op.results) for types in found):
            if not guessed:
                message = f"'{op.name}' has {len(op.results)} results, but torch gives {len(found[0])}"
                yield violation(op, message, "correct its results, or the pass that made it")
            return
        trust = (
            "rank" if any(scalar_kind(value.type) for value in guessed) else "common" if guessed else "all"
        )
        for index, (result, *types) in enumerate(zip(op.results, *found)):
            if (expected := _expected_type(result.type, types, trust)) is not None:
                which = f"result {index}" if len(op.results) > 1 else "the result"
                message = f"{which} of '{op.name}' is declared as {result.type}, but torch gives {expected}"
                yield violation(op, message, "correct the type, or the pass that made it")


def shape_violations(module: ModuleOp) -> Iterator[Diagnostic]:
    functions = functions_of(module)
    devices = devices_of(module) if len(functions) == 1 else {}
    for function in functions:
        yield from _ShapeChecker(function, devices).violations(function.body.block)


@dataclass(frozen=True)
class VerifyShapes(ModulePass):
    """Checks that each result type is what torch's meta kernel gives for the op's operands.

    Needs no weights, and runs each distinct call once. It also reports a call that the kernel rejects. A
    program with dynamic sizes is checked at two sizes within its ranges and guards, so a size that is declared
    static but varies is reported; `?` is accepted for any size. Where a size depends on data, only what does not
    depend on it is checked. It does not check strides, nor ops on objects or quantized tensors, nor ops that
    have no meta kernel in this process.
    """

    name = "verify-shapes"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        enforce(shape_violations(op))
