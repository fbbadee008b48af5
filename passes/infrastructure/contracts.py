"""What the `verify-` passes share: their error, and how a violation reads."""

from collections.abc import Iterable

from xdsl.ir import Operation

from ...core.diagnostics import op_diagnostic
from ...core.errors import Diagnostic, ScopeIRError


class SpecViolationError(ScopeIRError):
    """A program breaks a contract. `diagnostics` has one entry for each violation."""


def violation(op: Operation, message: str, remedy: str) -> Diagnostic:
    return op_diagnostic(op, message, f"to fix it, {remedy}")


def enforce(violations: Iterable[Diagnostic | None]) -> None:
    if found := [diagnostic for diagnostic in violations if diagnostic is not None]:
        raise SpecViolationError(found)
