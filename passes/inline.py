from xdsl.dialects.builtin import ModuleOp

from ..dialects.functions import inline_calls


def inline(module: ModuleOp) -> None:
    """Replaces each `func.call` by the ops of its function, and removes the functions that were called.

    It undoes `outline` and `Partition`. Each op gets its full scope back. A recursive function is refused.
    """
    inline_calls(module)
