"""The contracts as Python objects, for our programs and for torch's."""

from collections.abc import Iterable
from typing import Any

from xdsl.context import Context

from ..core.errors import ScopeIRError
from ..dialects.functions import inlined
from ..passes.infrastructure.contracts import SpecViolationError, enforce
from ..passes.infrastructure.registry import own_pass
from ..passes.verify_core_aten import Allowed
from .program import Program, document_of

__all__ = ["ATenDialectVerifier", "SpecViolationError", "Verifier"]


class Verifier:
    """Checks that a Program, an ExportedProgram or an fx.GraphModule has only operator calls, and no mutation.

    A graph is checked as it is: it is never run, retraced or changed.
    """

    _allow: tuple[str, ...] | None = None
    """The ops accepted beyond Core ATen; None if every operator is."""

    def __call__(self, program: Any) -> None:
        """Raises a SpecViolationError that lists every violation."""
        if isinstance(program, Program):
            is_core = self._allow is not None
            contract = (
                own_pass("verify-core-aten", allow=self._allow) if is_core else own_pass("verify-functional")
            )
            contract.apply(Context(), inlined(document_of(program)).module)
            return
        import torch

        from ..frontends.pytorch.export.fx_contracts import FxChecker

        if not isinstance(program, torch.export.ExportedProgram | torch.fx.GraphModule):
            raise ScopeIRError(
                f"a verifier takes a Program, an ExportedProgram or an fx.GraphModule, got a "
                f"{type(program).__name__}; capture a model with scopeir.from_torch first"
            )
        enforce(FxChecker(None if self._allow is None else Allowed(self._allow)).violations(program))

    def is_valid(self, program: Any) -> bool:
        try:
            self(program)
        except SpecViolationError:
            return False
        return True


class ATenDialectVerifier(Verifier):
    """Also checks for only Core ATen ops, and only the contiguous memory format.

    `allow` accepts further functional ops: one overload ("aten.softmax.int", or the torch operator itself), all
    overloads ("aten._add_relu"), or a namespace ("mylib").
    """

    def __init__(self, allow: str | Iterable[Any] = ()) -> None:
        is_single = isinstance(allow, str) or callable(allow)
        self._allow = (str(allow),) if is_single else tuple(map(str, allow))
