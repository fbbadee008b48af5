from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..dialects.functions import inline_calls


@dataclass(frozen=True)
class Inline(ModulePass):
    """Replaces each `func.call` by the ops of its function, and removes the functions that were called.

    It undoes `outline` and `Partition`. Each op gets its full scope back. A recursive function is refused.
    """

    name = "inline"
    sees_calls = True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        inline_calls(op)
