"""The xDSL context of a program: which ops exist, and the weights that a pass may read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin
from xdsl.ir import Dialect, Operation

from ..core.errors import ScopeIRError, first_line
from ..core.weights import WeightStore
from .aten.ops import ATEN, AtenOp, find_op_class
from .bind import BIND
from .model import MODEL

STANDARD_DIALECTS = ("arith", "cf", "linalg", "math", "memref", "scf", "tensor")
"""xDSL's dialects that text may use beside ours. Each is imported when first met."""
OWN_DIALECTS = ("aten", "bind", "builtin", "mge", "model", "sym")
PLUGIN_DIALECTS: dict[str, Dialect] = {}
_ENTRY_POINT_GROUP = "scopeir.dialects"


def register_dialect(dialect: Dialect) -> None:
    """Let `load` and `parse` read the ops, types and attributes of your xDSL dialect, in this process."""
    if not isinstance(dialect, Dialect):
        raise ScopeIRError(f"expected an xdsl.ir.Dialect, got a {type(dialect).__name__}")
    if dialect.name not in (*OWN_DIALECTS, "func", *STANDARD_DIALECTS):
        PLUGIN_DIALECTS[dialect.name] = dialect
    elif not all(op.__module__.startswith(("xdsl.", "scopeir.")) for op in dialect.operations):
        raise ScopeIRError(f"scopeir has a dialect '{dialect.name}' of its own; give yours another name")


@cache
def _entry_points() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group=_ENTRY_POINT_GROUP)}


def plugin_dialect(name: str) -> Dialect | None:
    """One that is registered, or that an installed package offers under that name."""
    if name not in (*PLUGIN_DIALECTS, *OWN_DIALECTS, "func", *STANDARD_DIALECTS) and name in _entry_points():
        entry = _entry_points()[name]
        try:
            register_dialect(entry.load())
        except Exception as error:
            raise ScopeIRError(
                f"cannot load the dialect '{name}' from {entry.value}: {first_line(error)}"
            ) from error
    return PLUGIN_DIALECTS.get(name)


def dialect_names() -> list[str]:
    return sorted({*OWN_DIALECTS, "func", *STANDARD_DIALECTS, *PLUGIN_DIALECTS, *_entry_points()})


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

    def has_plugin_for(self, name: str) -> bool:
        """Loads the plugin's dialect, if there is one, for an op, a type or an attribute of this name."""
        dialect = plugin_dialect(name.partition(".")[0])
        if dialect is not None and dialect.name not in self.registered_dialect_names:
            self.load_dialect(dialect)
        return dialect is not None

    def get_optional_op(self, name: str, *, dialect_stack: Sequence[str] = ()) -> type[Operation] | None:
        if operator := self.operator_class(name):
            return operator
        if "." in name:
            self.has_plugin_for(name)
        return super().get_optional_op(name, dialect_stack=dialect_stack)


def weights_of(context: Context) -> WeightStore:
    """The weights of the program that a pass is running on."""
    return context.weights if isinstance(context, ProgramContext) else WeightStore()
