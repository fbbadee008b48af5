from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block

from ..analysis.manager import Analyses, take_analyses
from ..core.dtypes import DTYPES
from ..core.errors import Diagnostic, ScopeIRError, first_line
from ..core.sizes import names_in, substitute
from ..core.xdsl_private import block_ops, operands_of
from ..dialects.aten.ops import AtenOp
from ..dialects.model.control_flow import AutocastOp
from ..dialects.model.input_sizes import example_sizes, sizes_near
from ..dialects.model.signature import read_signature
from ..dialects.structure import functions_of
from ..dialects.types import NONE, scalar_kind, tensor_info
from .infrastructure.contracts import enforce, violation

if TYPE_CHECKING:
    from ..runtime.inference import Autocast

_OTHER_SIZES = (range(2, 130), range(1024, 1, -1))
"""Where to look for a call that shows a size to vary."""


def _is_checkable(value_type: Attribute) -> bool:
    if (info := tensor_info(value_type)) is None:
        return value_type == NONE or scalar_kind(value_type) is not None
    return not DTYPES[info.dtype].is_quantized


def _has_device(kind: str) -> bool:
    """torch turns autocast off for a device that the machine lacks."""
    import torch

    return kind in ("cpu", str(torch.accelerator.current_accelerator(check_available=True)))


def _wrong_count(op: AtenOp, count: int) -> Diagnostic:
    message = f"'{op.name}' has {len(op.results)} results, but torch gives {count}"
    return violation(op, message, "correct its results, or the pass that made it")


class _ShapeChecker:
    def __init__(self, analyses: Analyses, reports_rejections: bool) -> None:
        from ..runtime.symbolic import SizeContext

        signature = read_signature(analyses.function)
        self._devices = analyses.devices
        self._reports_rejections = reports_rejections
        self._sizes = analyses.sizes
        self._examples = example_sizes(signature)
        self._context = SizeContext(self._sizes.facts, self._examples)
        self._accepted = [
            self._examples,
            *filter(None, (sizes_near(signature, near) for near in _OTHER_SIZES)),
        ]

    def violations(
        self, block: Block, autocast: Autocast = (), always_runs: bool = True
    ) -> Iterator[Diagnostic]:
        for op in block_ops(block):
            if (
                isinstance(op, AtenOp)
                and op.results
                and all(map(_is_checkable, (*op.operand_types, *op.result_types)))
            ):
                yield from self._check(op, autocast, always_runs)
            for inner in (block for region in op.regions for block in region.blocks):
                if not isinstance(op, AutocastOp):
                    yield from self.violations(inner, autocast, always_runs=False)
                elif _has_device(op.settings[0]):
                    yield from self.violations(inner, (*autocast, op.settings), always_runs)

    def _check(self, op: AtenOp, autocast: Autocast, always_runs: bool) -> Iterator[Diagnostic]:
        from ..runtime.inference import KernelCall, TensorMeta, TensorResult, infer

        operands = [
            TensorMeta.contiguous(self._sizes.shape(value), info.dtype, self._devices.get(value, "cpu"))
            if (info := tensor_info(value.type))
            else self._sizes.number(value)
            for value in operands_of(op)
        ]
        if (count := self._sizes.result_count(op)) > len(op.results):  # torch would make them all.
            yield _wrong_count(op, count)
            return
        try:
            if op.schema.namespace == "sym":  # Python's integers do not overflow, but ours have a limit.
                self._sizes.facts.compute(op.stem, *op.binding.arguments(operands).values())
            outcome = infer(KernelCall.of(op, operands), self._context, autocast)
        except ScopeIRError:
            return
        except Exception as error:
            names = names_in(
                *(n for item in operands for n in (item.shape if type(item) is TensorMeta else [item]))
            )
            # A size that depends on data was guessed, and a region may not run at the example's sizes.
            if self._reports_rejections and (not names or (always_runs and names <= self._examples.keys())):
                message = f"torch rejects this call of '{op.name}': {first_line(error)}"
                yield violation(op, message, "correct its operands, or the pass that made it")
            return
        if not all(map(_is_checkable, outcome.types)):  # torch.export declares quantized tensors as floats.
            return
        if len(outcome.results) != len(op.results):
            yield _wrong_count(op, len(outcome.results))
            return
        for index, (value, found, found_type) in enumerate(zip(op.results, outcome.results, outcome.types)):
            shape = found.geometry.shape if type(found) is TensorResult else ()
            # What an embedding bag returns for the backward pass depends on its operands' strides.
            if not self._fits(value.type, found_type, () if index and "embedding_bag" in op.stem else shape):
                which = f"result {index}" if len(op.results) > 1 else "the result"
                message = f"{which} of '{op.name}' is declared as {value.type}, but torch gives {found_type}"
                yield violation(op, message, "correct the type, or the pass that made it")

    def _fits(self, declared: Attribute, found: Attribute, shape: tuple[Any, ...]) -> bool:
        info, found_info = tensor_info(declared), tensor_info(found)
        if info is None or found_info is None:
            # A Scalar's kind can depend on its value, as that of max(1, 2.0) does.
            return declared == found or bool(scalar_kind(declared) and scalar_kind(found))
        is_alike = info.dtype == found_info.dtype and len(info.shape) == len(found_info.shape)
        return is_alike and not any(
            size is not None and self._differs(size, true) for size, true in zip(info.shape, shape)
        )

    def _differs(self, declared: int, size: Any) -> bool:
        """Whether the program accepts a call in which the two differ."""
        try:
            values = [substitute(size, sizes) for sizes in self._accepted]
        except ArithmeticError:
            return False
        return any(type(value) is int and value != declared for value in values)


def shape_violations(
    module: ModuleOp, reports_rejections: bool = True, context: Context | None = None
) -> Iterator[Diagnostic]:
    for function in functions_of(module):
        checker = _ShapeChecker(take_analyses(context, function), reports_rejections)
        yield from checker.violations(function.body.block)


def verify_shapes(module: ModuleOp, context: Context | None = None) -> None:
    """Checks that each result type is what torch gives for the op's operands, and that torch accepts the call.

    It reports a size that is declared static but varies with the inputs; `?` is accepted for any size. It needs no
    weights. Strides, sizes that depend on data, and ops on objects or quantized tensors are not checked.
    """
    enforce(shape_violations(module, context=context))
