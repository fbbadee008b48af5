"""What the tracer says when a trace would not be the model."""

from __future__ import annotations

import dataclasses

from ....core.errors import ScopeIRError
from ..errors import TRY_COMPILE


class UntraceableError(ScopeIRError):
    """A trace would be wrong or impossible, but torch.export may do better."""

    def without_export(self, *advice: str) -> ScopeIRError:
        """For where that route is closed."""
        (fault,) = self.diagnostics
        notes = tuple(note for note in fault.notes if note != TRY_EXPORT)
        return ScopeIRError(dataclasses.replace(fault, notes=notes + advice))


def reads_values(how: str) -> str:
    return (
        f"{how} reads a tensor's values into Python, so a trace would hold for the example input only; "
        f"compute with tensors instead (torch.where, torch.cond), {TRY_COMPILE}"
    )


def higher_order(what: str) -> str:
    return f"{what} is a higher-order operator, such as torch.cond, whose bodies a trace would not keep"


USES_AUTOGRAD = (
    "forward uses autograd, which a trace records only with gradients=True, and without torch.func"
)
PACKS_SEQUENCES = (
    "the lengths of packed sequences decide how a recurrent layer runs, which a program cannot follow; "
    f"run the layer on the padded batch and mask its output, {TRY_COMPILE}"
)
FAILS_ON_INPUTS = "fails on these inputs"
TRY_EXPORT = 'capture="auto" or "export" goes through torch.export instead'
RESHAPES_STATE = (
    "forward changes the shape or type of a tensor that outlives it, so later calls would differ from the first; "
    "use a new tensor instead"
)
WRITES_SHARED_ARRAY = "a tensor shares memory with an array, and forward writes one of them; clone() it"
