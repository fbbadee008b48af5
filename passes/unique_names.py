from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ..core.names import name_of, set_name
from ..core.xdsl_private import nested_ops


def assign_unique_names(wanted: Mapping[Operation, str], reserved: frozenset[str] = frozenset()) -> None:
    """Name each op as wanted, with a suffix where that clashes with another's wish or a reserved name."""
    counts = Counter(wanted.values())
    taken = {*counts, *reserved}
    next_index: dict[str, int] = {}
    for op, name in wanted.items():
        if counts[name] > 1 or name in reserved:
            index = next_index.get(name, 0)
            while f"{name}[{index}]" in taken:
                index += 1
            next_index[name] = index + 1
            name = f"{name}[{index}]"
            taken.add(name)
        set_name(op, name)


@dataclass(frozen=True)
class UniqueNames(ModulePass):
    """Makes the names of ops unique.

    Every member of a clash gets `[0]`, `[1]`, ... in program order, skipping any index that would give an
    existing name. A name used once has no suffix, and an op without a name gets none.
    """

    name = "unique-names"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        assign_unique_names({each: name for each in nested_ops(op) if (name := name_of(each)) is not None})
