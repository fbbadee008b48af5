"""How the gradient grows and shrinks on its way back through the layers."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable

import torch
from xdsl.ir import Operation, SSAValue

from ..api.program import Program, aten_document
from ..core.errors import ScopeIRError
from ..core.provenance import enclosing_calls, is_backward, origin_of, scope_of_call
from ..core.xdsl_private import block_ops, operands_of
from ..dialects.effects import effects_of
from ..dialects.model.control_flow import yielded
from .nonfinite import find_nonfinite
from .runs import Subject, finished_ops
from .subjects import Arguments, Keywords, ProgramLike, as_program
from .tables import TOP, Report, shown_scope, table


@dataclasses.dataclass(frozen=True)
class LayerGradient:
    """Norms of the gradients of one call of a module. None where it has no such gradient."""

    scope: str
    call: str
    output_norm: float | None
    """With respect to its outputs: what its backward pass is given."""
    input_norm: float | None
    """With respect to its inputs: what it passes on."""
    parameter_norm: float | None

    @property
    def gain(self) -> float | None:
        return (
            self.input_norm / self.output_norm if self.output_norm and self.input_norm is not None else None
        )


@dataclasses.dataclass(frozen=True)
class GradientFlow(Report):
    """The result of `gradient_flow`. `str()` gives a table."""

    layers: tuple[LayerGradient, ...]
    """In the order in which their backward passes end."""
    first_nonfinite: str | None
    """If a parameter's gradient has a NaN or an infinity: the layer in which that began."""
    vanishes_at: str | None
    explodes_at: str | None

    def table(self, depth: int | None = None, top: int = TOP) -> str:
        """The `top` layers that change the gradient's norm most."""

        def change(layer: LayerGradient) -> float:
            gain = 1.0 if layer.gain is None else layer.gain
            return abs(math.log(gain)) if 0 < gain < math.inf else math.inf

        shown = [layer for layer in self.layers if depth is None or len(enclosing_calls(layer.call)) <= depth]
        rows = [
            [
                shown_scope(layer.call),
                *("" if n is None else f"{n:.3g}" for n in (*dataclasses.astuple(layer)[2:], layer.gain)),
            ]
            for layer in sorted(shown, key=change, reverse=True)
        ]
        findings = {
            "first NaN or inf": self.first_nonfinite,
            "vanishes": self.vanishes_at,
            "explodes": self.explodes_at,
        }
        lines = [f"{what} in {shown_scope(scope)}" for what, scope in findings.items() if scope is not None]
        header = ("module", "at outputs", "at inputs", "of parameters", "gain")
        return "\n".join([table(header, rows, top=top), *(lines or ["no gradient vanishes or explodes"])])


@torch.no_grad()
def gradient_flow(
    program: ProgramLike, args: Arguments = None, kwargs: Keywords = None, *, factor: float = 1e4
) -> GradientFlow:
    """Gradient norms by layer, for a program captured with `gradients=True`.

    The gradient vanishes or explodes in the first layer after which its norm is `factor` times smaller or larger
    than where it entered the model's layers.
    """
    if not factor > 1:
        raise ScopeIRError(f"the factor must be more than 1, got {factor}")
    subject = Subject(aten_document(as_program(program, args, kwargs)), args, kwargs)
    run, block, outputs = subject.run(), subject.function.body.block, subject.signature.outputs
    ops = list(filter(is_backward, block_ops(block)))
    if not ops:
        raise ScopeIRError(
            "the program computes no gradients; capture it with from_torch(..., gradients=True)"
        )
    names = [str(name) for name in outputs.items[-1].keys or ()]
    of_parameters = dict(zip(names, yielded(block)[outputs.leaf_count - len(names) :]))
    flowing = _flowing_gradients(ops, set(of_parameters.values()))
    norms: dict[SSAValue, float] = {}
    for op in filter(is_backward, finished_ops(run)):
        for value in op.results:
            if torch.is_tensor(tensor := run.values[value]) and tensor.is_floating_point():
                norms[value] = float(torch.linalg.vector_norm(tensor.to_dense(), dtype=torch.float64))

    def norm_of(values: Iterable[SSAValue]) -> float | None:
        found = [norms[value] for value in values if value in norms]
        return math.hypot(*found) if found else None

    entering, leaving, owned = _by_call(ops, flowing, of_parameters)
    layers = []
    for call in entering:
        groups = entering[call], leaving[call], owned.get(scope_of_call(call), ())
        layers.append(LayerGradient(scope_of_call(call), call, *map(norm_of, groups)))
    # NaN inside a layer may be masked out again, so only a gradient that is returned raises the question.
    is_finite = math.isfinite(norm_of(of_parameters.values()) or 0.0)
    nonfinite = None if is_finite else find_nonfinite(Program(subject.document), args, kwargs)
    return GradientFlow(tuple(layers), nonfinite and nonfinite.scope, *_findings(layers, factor))


def _calls_of(op: Operation) -> list[str]:
    origin = origin_of(op)
    return enclosing_calls(origin.call) if origin else []


def _flowing_gradients(ops: list[Operation], of_parameters: set[SSAValue]) -> set[SSAValue]:
    """The gradients of activations: all that stems from the loss's, but for those of parameters and their parts."""
    derived: set[SSAValue] = set(ops[0].results)
    for op in ops:
        if not derived.isdisjoint(operands_of(op)):
            derived.update(op.results)
    gathering: set[Operation] = set()
    for op in reversed(ops):
        for value in op.results:
            users = [use.operation for use in value.uses if use.operation.name != "func.return"]
            if (users or value in of_parameters) and gathering.issuperset(users):
                derived.discard(value)
        if derived.isdisjoint(op.results) and (
            _accumulates(op) or effects_of(op).aliases or "copy" in op.name
        ):
            gathering.add(op)
    return derived


def _accumulates(op: Operation) -> bool:
    return op.name in ("aten.add.Tensor", "aten.add_.Tensor")


def _by_call(
    ops: list[Operation], flowing: set[SSAValue], of_parameters: dict[str, SSAValue]
) -> tuple[dict[str, set[SSAValue]], dict[str, set[SSAValue]], dict[str, set[SSAValue]]]:
    entering: dict[str, set[SSAValue]] = {}
    leaving: dict[str, set[SSAValue]] = {}
    made_in: dict[SSAValue, list[str]] = {}
    for op in ops:
        calls, gradients = _calls_of(op), flowing.intersection(operands_of(op))
        for value in gradients if _accumulates(op) else ():
            # Autograd sums a residual's gradients in whichever layer ends last, but the sum is the outer layer's.
            calls = [call for call in calls if call in made_in[value] or value in entering.get(call, ())]
        made_in.update(dict.fromkeys(op.results, calls))
        for call in reversed(calls):
            entering[call] = entering.pop(call, set())  # It ends after those before it.
            leaving.setdefault(call, set())
        for value in gradients:
            for call in set(calls).difference(made_in[value]):
                entering[call].add(value)
            for call in set(made_in[value]).difference(calls):
                leaving[call].add(value)
    owned: dict[str, set[SSAValue]] = {}
    for name, value in of_parameters.items():
        for scope in enclosing_calls(name)[:-1]:
            owned.setdefault(scope, set()).add(value)
    return entering, leaving, owned


def _findings(layers: list[LayerGradient], factor: float) -> list[str | None]:
    start = next((layer.output_norm for layer in layers if layer.output_norm and layer.gain is not None), 0.0)
    passed = [(layer.scope, layer.input_norm) for layer in layers if layer.input_norm is not None]
    # A small gradient in a side branch, such as that of the queries, does no harm to the layers before it.
    alive = [index for index, (_, norm) in enumerate(passed) if not norm < start / factor]
    vanished = (scope for scope, _ in passed[max(alive, default=-1) + 1 :])
    exploded = (scope for scope, norm in passed if norm > start * factor)
    return [next(scopes, None) for scopes in (vanished, exploded)]
