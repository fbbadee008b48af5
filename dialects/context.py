"""The xDSL context of a program: which ops exist, and the weights that a pass may read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin
from xdsl.ir import Dialect, Operation

from ..core.weights import WeightStore
from .aten.ops import ATEN, AtenOp, find_op_class
from .bind import BIND
from .model import MODEL

STANDARD_DIALECTS = ("arith", "cf", "linalg", "math", "memref", "scf", "tensor")
"""xDSL's dialects that text may use beside ours. Each is imported when first met."""


def _standard_dialect(name: str) -> Callable[[], Dialect]:
    from xdsl.dialects import get_all_dialects

    return lambda: get_all_dialects()[name]()


class ProgramContext(Context):
    def __init__(self, weights: WeightStore | None = None, allow_unregistered: bool = False) -> None:
        super().__init__(allow_unregistered)
        self.weights = WeightStore() if weights is None else weights
        self.declared_ops: dict[str, type[AtenOp]] = {}
        self.analyses: dict[Operation, Any] = {}
        """By function; see analysis/manager.py."""
        for dialect in (Builtin, ATEN, MODEL, BIND):
            self.load_dialect(dialect)
        self.register_dialect("mge", lambda: import_module(".mge", __package__).MGE)
        for name in ("func", *STANDARD_DIALECTS):
            self.register_dialect(name, _standard_dialect(name))

    def clone(self) -> ProgramContext:
        copy = ProgramContext(self.weights.copy(), self.allow_unregistered)
        copy.declared_ops = self.declared_ops.copy()
        return copy

    def operator_class(self, name: str) -> type[AtenOp] | None:
        return self.declared_ops.get(name.removesuffix(".default")) or find_op_class(name)

    def get_optional_op(self, name: str, *, dialect_stack: Sequence[str] = ()) -> type[Operation] | None:
        return self.operator_class(name) or super().get_optional_op(name, dialect_stack=dialect_stack)


def weights_of(context: Context) -> WeightStore:
    """The weights of the program that a pass is running on."""
    return context.weights if isinstance(context, ProgramContext) else WeightStore()
