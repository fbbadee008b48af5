"""What is known about a function. A pass asks its context, which keeps each analysis until the program changes."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

from xdsl.context import Context
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ..core.xdsl_private import nested_ops, operands_of, types_of
from ..dialects.context import ProgramContext
from ..dialects.effects import ALIASES, written_by
from ..dialects.structure import is_computing, module_of
from .aliasing import AliasClasses
from .devices import devices_of
from .layout import Layouts, value_depends_on_strides
from .memory import REBOUND, MemoryUse
from .sizes import SizeAnalysis


class Analyses:
    """Each is computed on first use, so ask for those that a rewrite needs before it starts."""

    def __init__(self, function: FuncOp) -> None:
        self.function = function

    @cached_property
    def _kinds(self) -> dict[object, Operation]:
        return {_kind(op): op for op in nested_ops(self.function)}

    def ops_where(self, holds: Callable[[Operation], bool]) -> list[Operation]:
        """For a test that needs only the op's name and constant arguments. It runs once for each distinct call."""
        kinds = {kind for kind, op in self._kinds.items() if holds(op)}
        return [op for op in nested_ops(self.function) if _kind(op) in kinds] if kinds else []

    @cached_property
    def is_plain(self) -> bool:
        """It has no regions, and no op that writes, draws or reads strides. That is quick to tell, and spares work."""
        return not any(
            op.regions or value_depends_on_strides(op) or (is_computing(op) and written_by(op))
            for op in self._kinds.values()
        )

    @cached_property
    def aliases(self) -> AliasClasses:
        return AliasClasses(self.function)

    @cached_property
    def memory(self) -> MemoryUse:
        return MemoryUse(self.function, self.aliases)

    @cached_property
    def sizes(self) -> SizeAnalysis:
        return SizeAnalysis(self.function)

    @cached_property
    def layouts(self) -> Layouts:
        """A call does not copy a written input into its declared layout, and `t_` changes a layout in place."""
        if self.is_plain or not self.aliases.has_writes:
            return Layouts(self.function, self.sizes)
        memory = self.memory
        return Layouts(
            self.function, self.sizes, lambda v: v in memory.written_inputs or memory.flags(v) & REBOUND
        )

    @cached_property
    def captured_layouts(self) -> Layouts:
        """Those of the captured call: it had the declared gaps and offsets, and the views that the frontend saw."""
        return Layouts(self.function, self.sizes, captured_devices=self.devices)

    @cached_property
    def devices(self) -> dict[SSAValue, str]:
        """The values that are not on the CPU."""
        return devices_of(module_of(self.function))


def _kind(op: Operation) -> object:
    return getattr(op, "binding", type(op))


def analyses_of(context: Context | None, function: FuncOp) -> Analyses:
    """The same object for as long as the program is the same, however and by whom it is rewritten."""
    if not isinstance(context, ProgramContext):
        return Analyses(function)
    snapshot = _snapshot(function)
    if context.analyses.get(function, (None,))[0] != snapshot:
        context.analyses[function] = snapshot, Analyses(function)
    return context.analyses[function][1]


def take_analyses(context: Context | None, function: FuncOp) -> Analyses:
    """For a pass that updates them as it rewrites: the context gives up those that it has, and keeps no new ones."""
    kept = context.analyses.pop(function, None) if isinstance(context, ProgramContext) else None
    return kept[1] if kept and kept[0] == _snapshot(function) else Analyses(function)


def _snapshot(function: FuncOp) -> list[object]:
    """All that an analysis reads; names and locations are not among it. Comparing goes by identity first."""
    parts: list[object] = [function.attributes.copy(), types_of(function.args)]
    for op in nested_ops(module_of(function)):
        parts += op, operands_of(op), op.properties.copy(), types_of(op.results), op.attributes.get(ALIASES)
    return parts
