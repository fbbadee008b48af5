"""Runs a program until a value is not finite, and tells a fault from a mask."""

from __future__ import annotations

import math
from typing import Any, Literal, NamedTuple

import torch
from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue

from ...core.provenance import is_backward, origin_of, origins
from ...core.xdsl_private import operands_of
from ...dialects.aten import traits
from ...dialects.aten.ops import AtenOp
from ...dialects.effects import effects_of
from ...dialects.model.control_flow import RegionOp, yielded
from ...dialects.model.declarations import GetOp, params_of
from ..runs import TorchRun

# An infinite constant in one of these is how a mask is written.
_FILLS = {
    *("full", "full_like", "new_full", "fill", "fill_diagonal", "masked_fill", "index_fill", "where"),
    *("scalar_tensor", "pad", "constant_pad_nd", "scatter"),
}
# With the lowest float for a mask, these may round it to -inf.
_ADDS_OR_CASTS = {"add", "sub", "addmm", "baddbmm", "copy", *traits.CASTS}
_SELECTS = ("where", "masked_fill")
_FLIPS_SIGN = ("neg", "abs", "sub", "rsub", "mul", "div")


class Suspect(NamedTuple):
    op: Operation
    step: int
    cause: Literal["computation", "weight", "input"] = "computation"
    culprit: str | None = None
    is_mask: bool = False
    """It is meant to be infinite, even in an output."""
    is_guarded: bool = False


def _is_finite(value: Any) -> bool:
    if not isinstance(value, torch.Tensor):
        return not isinstance(value, float) or math.isfinite(value)
    if not (value.is_floating_point() or value.is_complex()) or value.is_meta:
        return True
    # A sum is one pass without a new tensor. It may overflow, so a failure is checked exactly.
    value = as_real(value)
    return math.isfinite(value.sum(dtype=torch.promote_types(value.dtype, torch.float32))) or bool(
        value.isfinite().all()
    )


def as_real(value: Any) -> torch.Tensor:
    tensor = torch.as_tensor(value)
    if tensor.is_complex():
        return torch.view_as_real(tensor.resolve_conj())
    if tensor.is_quantized:
        return tensor.dequantize()
    return tensor.float() if tensor.element_size() == 1 else tensor


def _faults(values: list[Any]) -> set[str]:
    tests = {"nan": torch.isnan, "+inf": torch.isposinf, "-inf": torch.isneginf}
    return {
        name
        for value in values
        if not _is_finite(value)
        for name, test in tests.items()
        if test(as_real(value)).any()
    }


class NonfiniteSearch:
    def __init__(self, run: TorchRun) -> None:
        self._run = run
        self._params = params_of(run.subject.document.module)
        self._tolerated: dict[SSAValue, Suspect] = {}
        """For each group of values that share memory and are not finite, where that began."""

    def first_suspect(self) -> Suspect | None:
        values, group = self._run.values, self._run.aliases.representative
        bad_sources: list[tuple[SSAValue, Any]] = []
        for step, (op, has_run) in enumerate(self._run.steps()):
            effects = effects_of(op)
            if isinstance(op, RegionOp) or (effects.aliases and not effects.writes and not _may_copy(op)):
                continue
            operands = operands_of(op)
            if not has_run:  # The op may overwrite the evidence.
                written = [operands[index] for index in effects.writes]
                bad_sources = [
                    (operand, values[operand].clone())
                    for operand in written
                    if not _is_finite(values[operand])
                ]
                continue
            if isinstance(op, AtenOp) and op.schema.aten_name in traits.UNINITIALIZED:
                if not effects.writes:
                    values[op.results[0]].zero_()
                continue
            made = [*op.results, *(operands[index] for index in effects.writes)]
            if not (faults := _faults([values[operand] for operand in made])):
                continue
            read = [
                (operand, values[operand])
                for index, operand in enumerate(operands)
                if index not in effects.writes
            ]
            suspect, is_finding = self._judge(
                op, step, faults, [*bad_sources, *(pair for pair in read if not _is_finite(pair[1]))]
            )
            if is_finding:
                return suspect
            self._tolerated.update(dict.fromkeys(map(group, made), suspect))
        returned = zip(yielded(self._run.function.body.block), self._run.outputs)
        harmful = [self._tolerated.get(group(value)) for value, output in returned if not _is_finite(output)]
        faults = [suspect for suspect in harmful if suspect and not suspect.is_mask]
        return min(faults, key=lambda suspect: suspect.step, default=None)

    def _judge(
        self, op: Operation, step: int, faults: set[str], bad: list[tuple[SSAValue, Any]]
    ) -> tuple[Suspect, bool]:
        """Whom to blame for a result that is not finite, and whether to stop there."""
        name = op.schema.name.removesuffix("_") if isinstance(op, AtenOp) else ""
        earlier = []
        for value, content in bad:
            if (known := self._tolerated.get(self._run.aliases.representative(value))) is not None:
                earlier.append(known)
            elif (source := self._source_of(value)) is not None:
                cause, culprit, kind = source
                suspect = Suspect(op, step, cause, culprit, is_mask=kind in ("constant", "transient"))
                allowed = {"+inf", "-inf"} if kind == "constant" else {"-inf"}
                if kind == "parameter" or _faults([content]) - allowed:
                    return suspect, True
                earlier.append(suspect)
        first = min(earlier, key=lambda suspect: (suspect.is_mask, suspect.step), default=None)
        if first is not None and is_backward(op) and not is_backward(first.op) and "nan" in faults:
            # The forward pass discarded or masked it, so it is the gradient that first goes wrong.
            is_guarded = _is_discarded_on_its_line(op)
            return Suspect(op, step, is_guarded=is_guarded), not is_guarded
        if first is not None and first.is_guarded:
            return first, name in _SELECTS
        inherited = _faults([content for _, content in bad])
        if "nan" not in faults:
            if name in _FILLS and not bad:
                return Suspect(op, step, is_mask=True), False
            if faults == {"-inf"} and isinstance(op, AtenOp) and -math.inf in op.binding.given.values():
                return first or Suspect(op, step), False
            if first is not None and (faults <= inherited or name in _FILLS or name.startswith(_FLIPS_SIGN)):
                return first, False
            if name in ("log", "log2", "log10") and faults == {"-inf"}:
                return Suspect(op, step), False
            if name in _ADDS_OR_CASTS and faults == {"-inf"} and self._reads_lowest_float(op):
                return Suspect(op, step), False
        if _is_discarded_on_its_line(op):
            return Suspect(op, step, is_guarded=True), False
        is_own_fault = first is None or first.is_mask or "softmax" in name or "attention" in name
        return (Suspect(op, step) if first is None or is_own_fault else first), True

    def _reads_lowest_float(self, op: Operation) -> bool:
        tensors = [item for item in map(self._run.values.get, operands_of(op)) if torch.is_tensor(item)]
        return any(
            tensor.is_floating_point() and (tensor == torch.finfo(tensor.dtype).min).any()
            for tensor in tensors
        )

    def _source_of(self, value: SSAValue) -> tuple[Literal["weight", "input"], str, str] | None:
        """The weight or the input of which a value is a view: which of the two, its name and its kind."""
        while isinstance(value, OpResult) and not isinstance(value.op, GetOp):
            operand = dict(effects_of(value.op).aliases).get(value.index)
            if operand is None:
                return None
            value = value.op.operands[operand]
        if isinstance(value, OpResult) and isinstance(value.op, GetOp):
            param = self._params[value.op.symbol]
            # A pass that folds a mask into a weight leaves the ops' locations on it.
            return "weight", param.symbol, "transient" if origin_of(param) else param.kind
        if isinstance(value, BlockArgument) and value.block is self._run.function.body.block:
            return "input", self._run.signature.inputs[value.index].name, "input"
        return None


def _may_copy(op: Operation) -> bool:
    return not effects_of(op).is_alias_certain or op.name.startswith("aten.view.dtype")


def _is_discarded_on_its_line(op: Operation) -> bool:
    """As in `where(x > 0, log(x), 0)`, and inside the decompositions of softmax, elu and softplus."""
    waiting, seen = [op], set()
    while waiting:
        users = {use.operation for result in waiting.pop().results for use in result.uses} - seen
        users = {user for user in users if is_backward(user) == is_backward(op)}
        seen |= users
        for user in users:
            if not isinstance(user, AtenOp) or origin_of(op) not in (None, *origins(user.location)):
                return False
            if not (user.schema.name.startswith(_SELECTS) or user.schema.name.endswith("_like")):
                if not traits.is_elementwise(user.schema) or not user.results[0].first_use:
                    return False
                waiting.append(user)
    return bool(seen)
