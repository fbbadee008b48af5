"""`opt-tool --check-numerics`: runs the program after each pass, against the program that was read."""

from __future__ import annotations

import argparse

from ..api.program import Program
from ..core.document import Document
from ..core.errors import Diagnostic, ScopeIRError
from ..passes.infrastructure.manager import AfterPass
from ..reports.compare import compare
from ..reports.tables import shown_scope
from .inputs import examples_of, subject_of


def numerics_observer(document: Document, options: argparse.Namespace) -> AfterPass:
    reference = Program(document.clone())
    examples = examples_of(options)

    def check(name: str, _seconds: float) -> None:
        nonlocal reference, examples
        if name in ("extract", "lift-state"):  # These are meant to give another program.
            reference, examples = Program(document.clone()), None
            return
        # A pass may narrow the sizes that the program takes, so the inputs are made for what it gave.
        call = subject_of(Program(document), examples, options.seed).call
        result = compare(reference, Program(document), *call, tolerance=options.tolerance)
        if not result.outputs_match:
            place = result.first_divergence
            message = f"the pass '{name}' changed the result"
            message += "" if place is None else f", first in layer '{shown_scope(place)}'"
            raise ScopeIRError(
                Diagnostic(message, notes=(f"{result.mismatches[0]}; --tolerance allows more",))
            )

    return check
