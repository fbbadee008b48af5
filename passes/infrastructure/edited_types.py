"""Text may have been edited, so its result types are checked before a pass or a run relies on them."""

from __future__ import annotations

from itertools import islice

from ...core.document import Document
from ...core.performance import collector_paused
from ...dialects.structure import functions_of

_PASSES_THAT_IGNORE_TYPES = ("name-scopes", "unique-names", "propagate-scopes", "dce", "inline", "verify-")


def check_types_for_pass(document: Document, name: str) -> None:
    """torch is imported only if a type looks wrong."""
    if document.types_checked == "none" and not name.startswith(_PASSES_THAT_IGNORE_TYPES):
        from ...analysis.declared_types import has_suspect_types

        if any(map(has_suspect_types, functions_of(document.module))):
            check_types(document)
        else:
            document.types_checked = "by rules"


def check_types(document: Document) -> None:
    if document.types_checked != "by torch":
        from ..verify_shapes import shape_violations
        from .contracts import enforce

        # The first stale type is the cause of those after it.
        # A call that torch rejects fails when it runs, with the kernel's own message.
        with collector_paused():
            enforce(islice(shape_violations(document.module, reports_rejections=False), 1))
        document.types_checked = "by torch"
