"""An editor's reads and changes of weights."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from xdsl.ir import Operation, SSAValue

from ..analysis.manager import Analyses
from ..core.document import Document
from ..core.errors import ScopeIRError, did_you_mean, warn
from ..core.performance import Memo
from ..core.weights import WeightStore
from ..core.xdsl_private import UNKNOWN_LOCATION, nested_ops, users_of
from ..dialects.aten.ops import AtenOp
from ..dialects.effects import effects_of
from ..dialects.model.declarations import GetOp, ParamOp
from ..dialects.model.state import required_weights
from ..dialects.structure import module_of
from ..dialects.types import info_of, tensor_info
from .builder import Builder
from .staging import Stage
from .state import State, retire_unread

if TYPE_CHECKING:
    import torch


class WeightEdits:
    def __init__(self, stage: Stage, store: WeightStore) -> None:
        self._stage = stage
        self._store = store
        self._module = module_of(stage.analyses.function)
        self.unread: set[str] = set()
        """The weights to remove at the end if nothing reads them."""
        self._lacked_data = False
        self._constants: dict[int, tuple[torch.Tensor, SSAValue]] = {}
        self._sources = Memo(self._find_source)
        self._retyped: dict[str, Any] = {}

    @cached_property
    def state(self) -> State:
        own = self._stage.analyses
        return State(
            self._module,
            self._store,
            lambda function: own if function is own.function else Analyses(function),
        )

    def _find_source(self, value: SSAValue) -> tuple[ParamOp, list[tuple[AtenOp, int]]] | None:
        """The weight that no call changes, and the views that lead from it to the value, last first."""
        views: list[tuple[AtenOp, int]] = []
        while isinstance(op := value.owner, AtenOp) and len(op.operands) == 1 and not op.is_declared:
            if not (effects := effects_of(op)).aliases or not effects.is_pure:
                return None
            views.append((op, op.results.index(value)))  # pyright: ignore[reportArgumentType]
            value = op.operands[0]
        state = self.state
        if isinstance(op, GetOp) and op.symbol in state.params:
            return (state.original(op.symbol), views) if state.is_fixed(op, self._stage.analyses) else None
        return None

    def name(self, value: SSAValue) -> str | None:
        found = self._sources[value]
        return found and found[0].symbol

    def key(self, value: SSAValue) -> Hashable:
        if (found := self._sources[value]) is None:
            return value
        param, views = found
        return (param, *[(op.binding, index) for op, index in views]) if views else param

    @cached_property
    def _reads(self) -> dict[ParamOp, list[SSAValue]]:
        reads = defaultdict(list)
        for op in nested_ops(self._module):
            if isinstance(op, GetOp):
                reads[self.state.original(op.symbol)].append(op.results[0])
        return reads

    def users(self, value: SSAValue) -> list[Operation]:
        found = self._sources[value]
        pending, users = list(self._reads[found[0]]) if found else [], {}
        for value in pending:
            for op in filter(self._stage.is_live, users_of([value])):
                if isinstance(op, AtenOp) and len(op.operands) == 1 and effects_of(op).aliases:
                    pending += op.results
                else:
                    users[op] = None
        return list(users)

    def _declared(self, name: str) -> ParamOp:
        if name not in self.state.params or tensor_info(self.state.params[name].type) is None:
            raise ScopeIRError(f"the program has no weight '{name}'{did_you_mean(name, self.state.params)}")
        return self.state.original(name)

    def tensor(self, value: SSAValue | str) -> torch.Tensor | None:
        found = (self._declared(value), []) if isinstance(value, str) else self._sources[value]
        if found is None or ("device" in found[0].properties and found[0].placement.device == "meta"):
            return None
        param, views = found
        if not self.state.has_weight(param):
            if not self._store.why_empty:
                required_weights(Document(self._module, self._store))
            self._lacked_data = True
            return None
        tensor = self.state.tensor(param)
        for op, index in reversed(views):
            from ..runtime.operators import run_op

            tensor = tensor if "device" in op.binding.given else run_op(op, [tensor])[index]
        return tensor

    def add(
        self, name: str, tensor: torch.Tensor, like: SSAValue | None, kind: str = "parameter"
    ) -> SSAValue:
        location, device = UNKNOWN_LOCATION, str(tensor.device)
        if like is not None and (found := self._sources[like]) is not None:
            kind, location, device = found[0].kind, found[0].location, found[0].placement.device
        if like is not None and (self._sources[like] is None or not isinstance(like.owner, GetOp)):
            device = self._stage.analyses.devices.get(like, "cpu")
        param = self.state.add(name, _compact(tensor), kind, location, device)
        self.unread.add(param.symbol)
        value = self._stage.insert(GetOp.read(param.symbol, param.type)).results[0]
        if device != "cpu":
            self._stage.analyses.devices[value] = device
        return value

    def constant(self, tensor: torch.Tensor) -> SSAValue:
        if id(tensor) not in self._constants:
            self._constants[id(tensor)] = tensor, self.add("constant", tensor, None, "constant")
        return self._constants[id(tensor)][1]

    def set(self, name: str, tensor: torch.Tensor) -> None:
        param = self._declared(name)
        shape = tensor_info(param.type).shape  # pyright: ignore[reportOptionalMemberAccess]
        if tuple(tensor.shape) != shape:
            raise ScopeIRError(
                f"'{name}' has the shape {list(shape)}, not {list(tensor.shape)}; "
                "for another shape, use add_weight and replace the ops that read it"
            )
        self._retyped.setdefault(param.symbol, param.type)
        self.state.replace(param, tensor)

    @property
    def has_edits(self) -> bool:
        return bool(self._retyped)

    def finish(self, unread: set[str]) -> None:
        retyped = {name for name, old in self._retyped.items() if old != self.state.params[name].type}
        builder = Builder()
        for op in builder.walk(self._module) if retyped else ():
            if isinstance(op, GetOp) and (param := self.state.original(op.symbol)).symbol in retyped:
                _read_as(builder, op, param)
        retire_unread(self._module, self._store, unread | self.unread)
        if self._lacked_data:
            warn(f"a pass that needs their weights left layers as they are: {self._store.why_empty}")


def _compact(tensor: torch.Tensor) -> torch.Tensor:
    """Without the rest of a storage that it only views."""
    tensor = tensor.detach()
    return tensor if tensor.untyped_storage().nbytes() == tensor.nbytes else tensor.clone()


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
