"""Builds a program's module. Every frontend goes through here."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Region, SSAValue

from ..core.document import Document
from ..core.rewriter import Cursor
from ..core.weights import Weight, WeightStore
from ..core.xdsl_private import insert_op
from .aten.binding import bind
from .aten.constants import to_attribute
from .aten.ops import AtenOp, SchemaOp
from .model.declarations import GetOp, ParamOp, ScopeOp
from .model.placement import CONTIGUOUS, Placement
from .model.signature import Signature, write_signature
from .structure import CAPTURE, ENTRY, FORMAT_VERSION, VERSION


class ProgramBuilder(Cursor):
    """Set `location`, then `call` or `insert` ops; `inside(block)` builds a region."""

    def __init__(self, input_types: Sequence[Attribute]) -> None:
        self.body = Block(arg_types=input_types)
        super().__init__(self.body)
        self.weights = WeightStore()
        self.scopes: dict[str, str] = {}
        """The scope table: each module's class by its path."""
        self.params: dict[str, ParamOp] = {}
        self._reads: dict[str, SSAValue] = {}
        self._declared: dict[type[AtenOp], None] = {}

    @property
    def inputs(self) -> tuple[SSAValue, ...]:
        return self.body.args

    def declare_param(
        self,
        name: str,
        value_type: Attribute,
        weight: Weight | None,
        kind: str = "parameter",
        placement: Placement = CONTIGUOUS,
        tied_to: str | None = None,
    ) -> None:
        self.params[name] = ParamOp.declare(name, value_type, kind, placement, tied_to)
        if weight is not None:
            self.weights[name] = weight

    def unused_param_name(self, wanted: str) -> str:
        name, count = wanted, 0
        while name in self.params or name == ENTRY:
            count += 1
            name = f"{wanted}_{count}"
        return name

    def read(self, name: str) -> SSAValue:
        """A parameter's value. It is read once, outside any region, just before its first use."""
        name = self.params[name].tied_to or name
        value = self._reads.get(name)
        if value is None:
            op = GetOp.read(name, self.params[name].type)
            insert_op(op, self.body)
            value = self._reads[name] = op.results[0]
        return value

    def call(
        self,
        op_class: type[AtenOp],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        result_types: Sequence[Attribute],
    ) -> AtenOp:
        op = op_class.from_binding(*bind(op_class.schema, args, kwargs), result_types, self.location)
        insert_op(op, self.block, self.before)
        if op_class.is_declared:
            self._declared[op_class] = None
        return op

    def finish(self, results: Sequence[SSAValue], signature: Signature, route: str) -> Document:
        insert_op(ReturnOp(*results), self.body)
        function = FuncOp(ENTRY, ((), ()), Region(self.body))
        write_signature(function, signature)
        top = Block()
        for op in (
            *(SchemaOp.declare(op_class.schema) for op_class in self._declared),
            *(ScopeOp.declare(path, class_name) for path, class_name in self.scopes.items()),
            *self.params.values(),
            function,
        ):
            insert_op(op, top)
        attributes = {VERSION: to_attribute(FORMAT_VERSION), CAPTURE: to_attribute(route)}
        return Document(ModuleOp(Region(top), attributes), self.weights)
