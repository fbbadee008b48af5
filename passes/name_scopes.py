from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ..core.names import assign_unique_names, generated_name, is_generated, name_of
from ..core.xdsl_private import nested_ops
from ..dialects.structure import is_computing
from .propagate_scopes import propagate_scopes


def name_scopes(module: ModuleOp) -> None:
    """Names every op `<scope>.<op>`, uniquely.

    Runs `propagate-scopes`, names each op after its scope and its kind without dialect and overload (just
    `<op>` at the root), and adds suffixes as `unique-names` does. A name of that form is made anew on every
    run, so the pass is idempotent and can follow any other. Any other name is the user's and is kept. It
    works on the ops of any dialect, unregistered ones too.
    """
    propagate_scopes(module)
    given: dict[Operation, str] = {}
    generated: dict[Operation, str] = {}
    for op in nested_ops(module):
        name = name_of(op)
        if is_computing(op):
            wanted = generated_name(op)
            if name is None or is_generated(name, wanted):
                generated[op] = wanted
                continue
        if name is not None:
            given[op] = name
    assign_unique_names(given)
    assign_unique_names(generated, reserved=frozenset(filter(None, map(name_of, given))))
