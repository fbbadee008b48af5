"""The part of an editor that reads and changes weights."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from xdsl.ir import Attribute, SSAValue

from ..analysis.manager import Analyses
from ..core.document import Document
from ..core.errors import ScopeIRError, did_you_mean, warn
from ..core.performance import Memo
from ..core.weights import WeightStore
from ..core.xdsl_private import UNKNOWN_LOCATION, users_of
from ..dialects.aten.ops import AtenOp
from ..dialects.effects import effects_of
from ..dialects.model.declarations import GetOp, ParamOp
from ..dialects.model.state import required_weights
from ..dialects.structure import module_of
from ..dialects.types import info_of, tensor_info
from .builder import Builder
from .graph import Graph, GraphNode, Value
from .state import State, retire_unread

if TYPE_CHECKING:
    import torch


class WeightEditor(Graph):
    def __init__(self, analyses: Analyses, store: WeightStore) -> None:
        super().__init__(analyses)
        self._store = store
        self._module = module_of(analyses.function)
        self._unread: set[str] = set()
        """The weights to remove at the end if nothing reads them."""
        self._lacked_data = False
        self._constants: dict[int, tuple[torch.Tensor, SSAValue]] = {}
        self._sources = Memo(self._find_source)
        self._old_types: dict[ParamOp, Attribute] = {}
        """Of the weights that have new data."""

    @cached_property
    def _state(self) -> State:
        own = self.analyses
        return State(self._module, self._store, lambda op: own if op is own.function else Analyses(op))

    def _find_source(self, value: SSAValue) -> tuple[ParamOp | None, list[tuple[AtenOp, int]]]:
        """The weight, if no call changes it, and the views that lead from it to the value, last first."""
        views: list[tuple[AtenOp, int]] = []
        while isinstance(op := value.owner, AtenOp) and len(op.operands) == 1 and not op.is_declared:
            if not (effects := effects_of(op)).aliases or not effects.is_pure:
                break
            views.append((op, op.results.index(value)))  # pyright: ignore[reportArgumentType]
            value = op.operands[0]
        is_read = isinstance(op, GetOp) and op.symbol in self._state.params
        return self._state.fixed_param(op) if is_read else None, views  # pyright: ignore[reportArgumentType]

    def _source(self, value: Value | None) -> tuple[ParamOp | None, list[tuple[AtenOp, int]]]:
        return (None, []) if value is None else self._sources[value.ssa]

    def _declared(self, name: str) -> ParamOp:
        if name not in self._state.params or tensor_info(self._state.params[name].type) is None:
            raise ScopeIRError(f"the program has no weight '{name}'{did_you_mean(name, self._state.params)}")
        return self._state.original(name)

    def weight(self, value: Value | str | None) -> torch.Tensor | None:
        """A copy of a weight, by name or as a value that reads or views it.

        None for any other value, for state that the program writes, and where the data is not at hand.
        """
        param, views = (self._declared(value), []) if isinstance(value, str) else self._source(value)
        if param is None or param.placement.device == "meta":
            return None
        if not self._state.has_weight(param):
            if not self._store.why_empty:
                required_weights(Document(self._module, self._store))
            self._lacked_data = True
            return None
        tensor = self._state.tensor(param)
        for op, index in reversed(views):
            from ..runtime.operators import run_op

            tensor = tensor if "device" in op.binding.given else run_op(op, [tensor])[index]
        return tensor

    def weight_name(self, value: Value | None) -> str | None:
        """The name of the weight that the value reads or views, if the program never writes that."""
        param, _ = self._source(value)
        return param and param.symbol

    def weight_key(self, value: Value | None) -> Hashable:
        """Equal for two values that view one weight in the same way."""
        param, views = self._source(value)
        if param is None:
            return None if value is None else value.ssa
        return (param, *[(op.binding, index) for op, index in views]) if views else param

    def weight_users(self, value: Value) -> list[GraphNode]:
        """All ops that compute with the weight that the value reads, under any of its names and through any view."""
        param, _ = self._source(value)
        pending, users = [read.results[0] for read in self._state.reads[param]] if param else [], {}
        for source in pending:
            for op in filter(self.stage.is_live, users_of([source])):
                if isinstance(op, AtenOp) and len(op.operands) == 1 and effects_of(op).aliases:
                    pending += op.results
                else:
                    users[op] = None
        return [GraphNode(op, graph=self) for op in users]

    @property
    def weight_names(self) -> dict[str, str]:
        """The kind of each weight by its name: parameter, buffer, transient or constant."""
        return {name: param.kind for name, param in self._state.params.items()}

    def add_weight(self, name: str, tensor: torch.Tensor, like: Value | None = None) -> Value:
        """A new parameter, or state of the same kind and device as `like`. A name that is taken gets a suffix."""
        model, views = self._source(like)
        if model is not None and not views:
            device = model.placement.device
        else:
            device = str(tensor.device) if like is None else like.device
        kind, location = (model.kind, model.location) if model else ("parameter", UNKNOWN_LOCATION)
        return self.wrap(self._read_new(self._state.add(name, tensor, kind, location, device)))

    def _constant(self, tensor: torch.Tensor) -> SSAValue:
        if id(tensor) not in self._constants:
            param = self._state.add("constant", tensor, "constant", UNKNOWN_LOCATION, str(tensor.device))
            self._constants[id(tensor)] = tensor, self._read_new(param)
        return self._constants[id(tensor)][1]

    def _read_new(self, param: ParamOp) -> SSAValue:
        self._unread.add(param.symbol)
        (value,) = self.stage.add(GetOp.read(param.symbol, param.type))
        if (device := param.placement.device) != "cpu":
            self.analyses.devices[value] = device
        return value

    def set_weight(self, name: str, tensor: torch.Tensor) -> None:
        """Give a weight new data of the same shape. With another dtype, its readers get a cast to the old one."""
        param = self._declared(name)
        shape = tensor_info(param.type).shape  # pyright: ignore[reportOptionalMemberAccess]
        if tuple(tensor.shape) != shape:
            raise ScopeIRError(
                f"'{name}' has the shape {list(shape)}, not {list(tensor.shape)}; "
                "for another shape, use add_weight and replace the ops that read it"
            )
        self._old_types.setdefault(param, param.type)
        self._state.replace(param, tensor)

    def remove_unread(self, names: Iterable[str]) -> None:
        """Remove those of these weights that nothing reads when the pass ends."""
        self._unread.update(names)

    def _finish_weights(self, unread: set[str]) -> bool:
        """Returns whether the data of one has changed."""
        retyped = {param for param, old in self._old_types.items() if old != param.type}
        builder = Builder()
        for op in builder.walk(self._module) if retyped else ():
            if isinstance(op, GetOp) and (param := self._state.original(op.symbol)) in retyped:
                _read_as(builder, op, param)
        retire_unread(self._module, self._store, unread | self._unread)
        if self._lacked_data:
            warn(f"a pass that needs their weights left layers as they are: {self._store.why_empty}")
        return bool(self._old_types)


def _read_as(builder: Builder, read: GetOp, param: ParamOp) -> None:
    """Read a weight that has a new dtype. A cast to that dtype goes, and other users get a cast to the old one."""
    old = read.results[0]
    new = builder.insert(GetOp.read(read.symbol, param.type)).results[0]
    for user in dict.fromkeys(users_of([old])):
        is_plain_cast = user.name == "aten._to_copy" and user.properties.keys() == {"self", "dtype"}
        if is_plain_cast and user.results[0].type == new.type:
            builder.replace(user, [new])
        else:
            builder.location = user.location
    builder.replace(read, [builder.cast(new, info_of(old).dtype) if old.first_use else new])
