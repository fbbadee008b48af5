from collections.abc import Iterator

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ..core.diagnostics import describe_op
from ..core.errors import Diagnostic
from ..core.names import kind_of, name_of
from ..core.provenance import origins
from ..core.xdsl_private import nested_ops
from ..dialects.aten.constants import quoted
from ..dialects.model.declarations import scopes_of
from ..dialects.structure import is_computing
from .infrastructure.contracts import enforce, violation


def verify_provenance(module: ModuleOp) -> None:
    """Checks that every op has a scope that the scope table knows, and that names are unique.

    Every origin of a merged op is checked. The root needs no entry in the table, and an op needs no name.
    """
    enforce(_violations(module))


def _violations(module: ModuleOp) -> Iterator[Diagnostic]:
    known = {"", *scopes_of(module)}
    named: dict[str, Operation] = {}
    for op in nested_ops(module):
        if is_computing(op):
            scopes = dict.fromkeys(origin.scope for origin in origins(op.location))
            if not scopes:
                yield violation(op, f"'{kind_of(op)}' has no scope", "run the pass 'propagate-scopes'")
            for scope in scopes:
                if scope not in known:
                    remedy = f'correct the location, or declare it: model.scope {quoted(scope)} = "its class"'
                    yield violation(op, f"the scope '{scope}' is not in the scope table", remedy)
        if (name := name_of(op)) is not None and (first := named.setdefault(name, op)) is not op:
            message = f"the name '{name}' is not unique: {describe_op(first)} has it too"
            yield violation(op, message, "run the pass 'unique-names'")
