from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass


@dataclass(frozen=True)
class ConvertMgeToAtenPass(ModulePass):
    """Lowers the `mge` dialect to `aten`, with MegEngine's arithmetic where ATen's differs.

    Every new op keeps the location of the `mge` op that it came from. The one that gives the result keeps
    its name too, and any other is called `<that name>/<op>`. Quantized tensors become their integers, and
    their scales become constants. It needs no weights.
    """

    name = "convert-mge-to-aten"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        from .conversion import convert_mge_to_aten

        convert_mge_to_aten(op)
