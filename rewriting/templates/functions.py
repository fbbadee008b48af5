"""Plain PyTorch functions as ops: traced once for each distinct call, and inserted wherever they are needed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, NamedTuple

from xdsl.dialects.builtin import LocationAttr, ModuleOp
from xdsl.ir import Attribute, SSAValue

from ...analysis.devices import devices_of, functions_of
from ...core.errors import first_line
from ...core.rewriter import Cursor
from ...core.weights import Weight, WeightStore
from ...core.xdsl_private import block_ops, insert_op
from ...dialects.aten.ops import AtenOp, SchemaOp
from ...dialects.model.declarations import GetOp, ParamOp, params_of
from ...dialects.model.placement import Placement
from ...dialects.types import INT, TensorInfo, tensor_info, tensor_type
from ...runtime.torch_private import pytree
from .recorder import record_function
from .stand_ins import settings_for
from .template import Call, Symbol, Template, TraceError, template_of


class Traced(NamedTuple):
    template: Template
    operands: list[Any]
    """The SSA values and types among the arguments, in order."""


class FunctionTracer:
    """Make one for each run of a pass: it remembers each function by its identity.

    `locate` is called at each traced op. A location that it returns is used in place of the cursor's.
    """

    def __init__(
        self,
        module: ModuleOp,
        weights: WeightStore | None,
        locate: Callable[[], LocationAttr | None] | None = None,
    ) -> None:
        self._module = module
        self._weights = weights
        self._locate = locate
        self._devices = devices_of(module)
        self._traces: dict[Any, tuple[Template, list[Any], Any]] = {}
        self._constants: dict[tuple[Weight, str], str] = {}
        self._declared = {
            op.declared_class for op in block_ops(module.body.block) if isinstance(op, SchemaOp)
        }

    def trace(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Traced:
        """The ops of a call, not inserted. A type may stand for an SSA value."""
        operands, (template, _, _) = self._trace(function, args, kwargs)
        return Traced(template, operands)

    def insert(self, cursor: Cursor, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Insert the ops of a call, and return what the function does, with SSA values for tensors and sizes."""
        operands, (template, leaves, spec) = self._trace(function, args, kwargs)
        results = iter(self.insert_template(cursor, template, operands))
        return pytree.tree_unflatten([next(results) if leaf is ... else leaf for leaf in leaves], spec)

    def insert_template(
        self, cursor: Cursor, template: Template, operands: Sequence[SSAValue]
    ) -> list[SSAValue]:
        device = self._device_of(operands)
        values = [*operands, *(self._read_constant(cursor, weight, device) for weight in template.constants)]
        for op_class, binding, positions, result_types, location in template.steps:
            inputs = [values[position] for position in positions]
            op = op_class.from_binding(binding, inputs, result_types, location or cursor.location)
            values += cursor.insert(op).results
            self._declare(op_class)
            if device != "cpu":
                self._devices.update(dict.fromkeys(op.results, device))
        return [values[position] for position in template.results]

    def _device_of(self, operands: Sequence[Any]) -> str:
        return next((self._devices[value] for value in operands if value in self._devices), "cpu")

    def _trace(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        leaves, spec = pytree.tree_flatten((args, kwargs))
        operands = [leaf for leaf in leaves if isinstance(leaf, SSAValue | Attribute)]
        constants = [... if isinstance(leaf, SSAValue | Attribute) else leaf for leaf in leaves]
        numbers, device = count(), self._device_of(operands)
        seen: dict[Any, Any] = {}

        def describe(operand: Any) -> Any:
            value_type = operand.type if isinstance(operand, SSAValue) else operand
            if (info := tensor_info(value_type)) is None:
                return Symbol(next(numbers), False) if value_type == INT else value_type
            shape: Any = [Symbol(next(numbers), True) if size is None else size for size in info.shape]
            return seen.setdefault(operand, TensorInfo(tuple(shape), info.dtype))

        call = Call(None, None, tuple(map(describe, operands)), (), device, device)  # pyright: ignore
        key = function, call, spec, repr(constants)
        if key in self._traces:
            return operands, self._traces[key]

        def run(stand_ins: list[Any]) -> Any:
            remaining = iter(stand_ins)
            filled = [next(remaining) if leaf is ... else leaf for leaf in constants]
            args, kwargs = pytree.tree_unflatten(filled, spec)
            return function(*args, **kwargs)

        reason = ""
        for setting in [setting for setting in settings_for(call) if setting.device == "cpu"]:
            try:
                builder, returned = record_function(call, run, setting, self._locate)
            except Exception as error:
                reason = f"it raised {type(error).__name__}: {first_line(error)}"
                continue
            outputs, output_spec = pytree.tree_flatten(returned)
            results = [leaf for leaf in outputs if isinstance(leaf, SSAValue)]
            fixed = [... if isinstance(leaf, SSAValue) else leaf for leaf in outputs]
            self._traces[key] = template_of(builder.body, results, builder.weights), fixed, output_spec
            return operands, self._traces[key]
        raise TraceError(reason)

    def _declare(self, op_class: type[AtenOp]) -> None:
        if op_class.is_declared and op_class not in self._declared:
            self._declared.add(op_class)
            top = self._module.body.block
            insert_op(SchemaOp.declare(op_class.schema), top, top.first_op)

    def _read_constant(self, cursor: Cursor, weight: Weight, device: str) -> SSAValue:
        assert self._weights is not None
        value_type = tensor_type(weight.shape, weight.dtype)
        if (weight, device) not in self._constants:
            taken = params_of(self._module)
            names = (f"constant_{number}" for number in count(len(self._constants)))
            name = self._constants[weight, device] = next(name for name in names if name not in taken)
            self._weights[name] = weight
            declaration = ParamOp.declare(name, value_type, "constant", Placement(device=device))
            insert_op(declaration, self._module.body.block, functions_of(self._module)[0])
        return cursor.insert(GetOp.read(self._constants[weight, device], value_type)).results[0]
