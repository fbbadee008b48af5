"""Builds IR from an exported graph: higher-order operators become regions, and every op gets a scope."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import LocationAttr, ModuleOp
from xdsl.ir import Attribute, Block, OpResult, SSAValue

from ....core.errors import ScopeIRError
from ....core.provenance import first_call, is_within, make_location, origin_of, origins
from ....core.xdsl_private import UNKNOWN_LOCATION
from ....dialects.aten.constants import to_attribute
from ....dialects.aten.ops import op_class
from ....dialects.bind import CallOp
from ....dialects.builder import ProgramBuilder
from ....dialects.effects import needs_observation, record_aliasing
from ....dialects.model.control_flow import AutocastOp, CondOp, MapOp, RegionOp, ScanOp, WhileLoopOp, YieldOp
from ....dialects.model.declarations import GetOp
from ....dialects.structure import computing_ops
from ....dialects.types import BOOL, COMPLEX, ELEMENT_TYPES, FLOAT, INT, NONE
from ....passes.propagate_scopes import propagate_scopes
from ..errors import located_error
from .graph import Graph, GraphCall, GraphValue, UnknownOp
from .wrappers import IDENTITY

_SCALAR_TYPES: dict[type, Attribute] = {bool: BOOL, int: INT, float: FLOAT, complex: COMPLEX}
_SCALARS_BY_NAME = {"bool": BOOL, "int": INT, "SymInt": INT, "float": FLOAT}
# Export adds this check beside each `to`. Types already say as much, and it would fail on other strides.
_DROPPED = ("aten._assert_tensor_metadata",)


class StateRead(str):
    """Stands for a parameter, by name, until an op uses it."""


def scope_remaining_ops(module: ModuleOp) -> None:
    """Export adds size computations and checks of its own; they belong to the layers that they serve."""
    if any(origin_of(op) is None for op in computing_ops(module)):
        propagate_scopes(module)
        for op in computing_ops(module):
            if origin_of(op) is None:
                op.location = make_location("")


class GraphImporter:
    def __init__(self, builder: ProgramBuilder) -> None:
        self.builder = builder
        self._values: dict[GraphValue, Any] = {}
        self._inlined: set[Graph] = set()
        self._enclosing: LocationAttr | None = None
        self._is_in_autocast = False

    def inline(self, graph: Graph, inputs: Sequence[Any]) -> list[Any]:
        """Add the graph's ops. Inputs and outputs are SSA values, StateReads or constants."""
        if graph in self._inlined:  # A file could make the program grow exponentially.
            raise ScopeIRError("a graph is passed on as a value; export the model again")
        self._inlined.add(graph)
        self._values.update(zip(graph.inputs, inputs, strict=True))
        for call in graph.calls:
            try:
                self._add(call)
            except ScopeIRError as error:
                raise located_error(call.location, error) from None
        return self.resolve(graph.outputs)

    def resolve(self, argument: Any) -> Any:
        kind = type(argument)
        if kind is GraphValue:
            argument = self._values[argument]
            return self.builder.read(str(argument)) if type(argument) is StateRead else argument
        return [self.resolve(item) for item in argument] if kind is list else argument

    def _as_value(self, value: Any) -> SSAValue:
        """A constant becomes an op, where only a value can stand."""
        if isinstance(value, SSAValue):
            return value
        if type(value) not in _SCALAR_TYPES:
            raise ScopeIRError(f"control flow can pass tensors and numbers, not {value!r}")
        constant = self.builder.call(op_class("sym.constant"), [value], {}, [_SCALAR_TYPES[type(value)]])
        return constant.results[0]

    def _add(self, call: GraphCall) -> None:
        if isinstance(call.target, UnknownOp):
            raise ScopeIRError(f"unknown op '{call.target.kind}'; import the library that registers it first")
        if not isinstance(call.target, str) and call.target.name in _DROPPED:
            return
        args = self.resolve(call.args)
        kwargs = {name: self.resolve(value) for name, value in call.kwargs.items()}
        self.builder.location = call.location or self._location_in_body([*args, *kwargs.values()])
        types = [result.type for result in call.results]
        if isinstance(call.target, str):
            results = self._higher_order(call.target, args, kwargs, types)
        else:
            if types == [NONE] and call.target.is_declared:  # Export records no value for a plain number.
                types = [_SCALARS_BY_NAME.get(result.spelling, NONE) for result in call.target.schema.results]
            if call.target.name == "sym.round" and args[1:] == [None]:  # Python's `ndigits`.
                args = args[:1]
            op = self.builder.call(call.target, args, kwargs, types)
            if call.aliases is not None and needs_observation(op):
                record_aliasing(op, call.aliases)
            results = op.results
        self._values.update(zip(call.results, results, strict=True))
        if call.target == "call_torchbind":
            self._check_baked_numbers(call, f"the method '{args[1]}'")
        elif not isinstance(call.target, str) and call.target.is_declared and call.takes_object:
            self._check_baked_numbers(call, f"'{call.target.name}'")

    def _check_baked_numbers(self, call: GraphCall, callee: str) -> None:
        """Export has put the number that it saw in place of every use, so a run must get the same one."""
        for result in call.results:
            if result.example is not None:
                same = self.builder.call(
                    op_class("sym.eq"), [self._values[result], result.example], {}, [BOOL]
                )
                message = (
                    f"{callee} returned {result.example} at capture, which is fixed in the program, but now returns "
                    "another number; capture again in this state, or have it return a tensor"
                )
                self.builder.call(op_class("aten._assert_scalar"), [same.results[0], message], {}, [])

    def _location_in_body(self, args: Sequence[Any]) -> LocationAttr:
        """Export records no modules in control flow, but an op on a layer's weight is that layer's."""
        around = next(iter(origins(self._enclosing or UNKNOWN_LOCATION)), None)
        if self._enclosing is None or around is None:
            return UNKNOWN_LOCATION
        reads = [value.op for value in args if isinstance(value, OpResult) and isinstance(value.op, GetOp)]
        params = [self.builder.params[op.symbol] for op in reads]
        owners = {param.symbol.rpartition(".")[0] for param in params if param.kind != "constant"}
        if len(owners) != 1 or not is_within(owner := owners.pop(), around.scope) or owner == around.scope:
            return self._enclosing
        self.builder.scopes.setdefault(owner, "torch.nn.Module")
        return make_location(around.call + first_call(owner[len(around.scope) :]), around.file, around.line)

    def _higher_order(
        self, name: str, args: list[Any], kwargs: dict[str, Any], types: list[Attribute]
    ) -> Sequence[Any]:
        match name, *args:
            case "call_torchbind", receiver, method, *operands:
                if kwargs:
                    raise ScopeIRError(
                        f"the method '{method}' is called with keywords, whose order is not recorded; "
                        "pass its arguments by position, or the model itself to scopeir.from_torch"
                    )
                return self.builder.insert(CallOp.from_call(receiver, method, operands, types)).results
            case "while_loop", test, body, carried, outer:
                return self._control_flow(WhileLoopOp, carried, types, [test, body], outer)
            case "hints_wrapper" | "strict_mode", body, inputs, *_:
                return self.inline(body, inputs)
            case _ if kwargs:  # Only those above have keywords that are known to mean nothing.
                pass
            case "cond", predicate, if_true, if_false, outer:
                return self._control_flow(CondOp, [predicate], types, [if_true, if_false], outer)
            case "scan", body, carried, stacked, outer:
                count = to_attribute(len(carried))
                return self._control_flow(ScanOp, [*carried, *stacked], types, [body], outer, carried=count)
            case "map_impl", body, stacked, outer:
                return self._control_flow(MapOp, stacked, types, [body], outer)
            case "wrap_with_autocast", device_type, dtype, enabled, _, body, *outer if (
                enabled or self._is_in_autocast
            ):
                was_inside, self._is_in_autocast = self._is_in_autocast, True
                settings = {
                    "device_type": to_attribute(device_type),
                    "dtype": ELEMENT_TYPES[dtype or ("bfloat16" if device_type == "cpu" else "float16")],
                    "enabled": to_attribute(bool(enabled)),
                }
                results = self._control_flow(AutocastOp, [], types, [body], outer, **settings)
                self._is_in_autocast = was_inside
                return results
            case "wrap_with_autocast", _, _, _, _, body, *outer:
                return self.inline(body, outer)[: len(types)]
            # A program is the forward computation, which does not depend on the grad mode.
            case "wrap_with_set_grad_enabled", _, body, *outer:
                return self.inline(body, outer)[: len(types)]
            case "invoke_subgraph", body, _, *inputs:
                return self.inline(body, inputs)
            case _ if name == IDENTITY:
                return args
        raise ScopeIRError(
            f"the higher-order operator '{name}' is not supported; "
            "write that part with plain ops, torch.cond, while_loop, scan or map"
        )

    def _control_flow(
        self,
        op_class: type[RegionOp],
        operands: Sequence[Any],
        types: Sequence[Attribute],
        graphs: Sequence[Graph],
        outer: Sequence[Any],
        **properties: Attribute,
    ) -> Sequence[SSAValue]:
        """Each graph takes its own arguments, and then the `outer` values."""
        blocks = [
            Block(arg_types=[value.type for value in graph.inputs[: len(graph.inputs) - len(outer)]])
            for graph in graphs
        ]
        saved, self._enclosing = self._enclosing, self.builder.location
        for graph, block in zip(graphs, blocks):
            with self.builder.inside(block):
                outputs = self.inline(graph, [*block.args, *outer])
                self.builder.location = self._enclosing
                self.builder.insert(YieldOp.of([self._as_value(value) for value in outputs]))
        self._enclosing = saved
        values = [self._as_value(operand) for operand in operands]
        return self.builder.insert(op_class.around(values, types, blocks, **properties)).results
