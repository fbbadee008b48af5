"""Plain PyTorch functions as ops: traced once for each distinct call, and inserted wherever they are needed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import torch
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ...analysis.devices import devices_of
from ...analysis.sizes import SizeAnalysis
from ...core.rewriter import Cursor
from ...core.sizes import Expr
from ...core.weights import Weight, WeightStore
from ...core.xdsl_private import block_ops, insert_op
from ...dialects.aten.ops import AtenOp, SchemaOp
from ...dialects.aten.size_values import NUMBER_TYPES
from ...dialects.model.declarations import GetOp, ParamOp, params_of
from ...dialects.model.placement import Placement
from ...dialects.model.signature import read_signature
from ...dialects.structure import functions_of
from ...dialects.types import TensorInfo, scalar_kind, tensor_info, tensor_type
from ...runtime.torch_private import pytree
from ..builder import Builder
from .recorder import Setting, TemplateRecorder, record
from .template import Operands, Template, TraceError, template_of


class _Trace(NamedTuple):
    template: Template
    outputs: list[Any]
    output_spec: Any


class FunctionTracer:
    """Make one for each run of a pass: it remembers each function by its identity.

    `on_op` is called at each traced op.
    An argument may be a size expression of `sizes`; a Builder computes it where the ops are inserted.
    """

    def __init__(
        self,
        module: ModuleOp,
        weights: WeightStore | None,
        on_op: Callable[[], None] = lambda: None,
        sizes: SizeAnalysis | None = None,
    ) -> None:
        if sizes is not None:
            self.sizes = sizes
        self._module = module
        self._weights = weights
        self._on_op = on_op
        self.devices = devices_of(module)
        self._described: dict[Any, Operands] = {}
        self._traces: dict[Any, tuple[_Trace, Any]] = {}
        self._constants: dict[tuple[Weight, str], str] = {}
        self._declared = {
            op.declared_class for op in block_ops(module.body.block) if isinstance(op, SchemaOp)
        }

    @cached_property
    def sizes(self) -> SizeAnalysis:
        """Of the module's first function, unless another is given."""
        return SizeAnalysis(next(iter(functions_of(self._module)), None))

    @cached_property
    def _examples(self) -> dict[str, int]:
        return {
            name: n
            for function in functions_of(self._module)
            for name, n in read_signature(function).examples.items()
        }

    def insert(self, cursor: Cursor, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Insert the ops of a call, and return what the function does, with SSA values for tensors and sizes."""
        operands, (template, outputs, spec) = self._trace(function, args, kwargs)
        if isinstance(cursor, Builder):
            given = [operand for operand in operands if isinstance(operand, SSAValue)]
            operands = [cursor.number(operand, given) for operand in operands]
        return _fill(outputs, self.insert_template(cursor, template, operands), spec)

    def insert_template(
        self, cursor: Cursor, template: Template, operands: Sequence[SSAValue], device: str | None = None
    ) -> list[SSAValue]:
        device = device or self._device_of(operands)
        values = [*operands, *(self._read_constant(cursor, weight, device) for weight in template.constants)]
        for op_class, binding, positions, types in template.steps:
            inputs = [values[position] for position in positions]
            if op_class.is_declared:
                self._declare(op_class)
            values += cursor.add(op_class.from_binding(binding, inputs, types, cursor.location))
        if device != "cpu":
            self.devices.update(dict.fromkeys(values[len(operands) :], device))
        return [values[position] for position in template.results]

    def describe(self, operands: Sequence[Any]) -> Operands:
        """All that a trace may know of these values and size expressions."""
        types = [
            NUMBER_TYPES[operand.kind] if type(operand) is Expr else operand.type for operand in operands
        ]
        infos = tuple(map(tensor_info, types))
        if all(info is not None and None not in info.shape for info in infos):
            return Operands(infos)
        sizes, items = self.sizes, []
        for operand, value_type, info in zip(operands, types, infos):
            if info is not None:
                items.append(TensorInfo(sizes.shape(operand), info.dtype))
            else:
                items.append(sizes.number(operand) if scalar_kind(value_type) in NUMBER_TYPES else value_type)
        key = sizes, infos, *items, *map(type, items)
        if key not in self._described:
            self._described[key] = Operands.renamed(items, types, sizes.facts, self._examples)
        return self._described[key]

    def _device_of(self, operands: Sequence[Any]) -> str:
        devices = self.devices
        return next((devices[value] for value in operands if value in devices), "cpu") if devices else "cpu"

    def _trace(self, function: Callable[..., Any], args: Any, kwargs: Any) -> tuple[list[Any], _Trace]:
        leaves, spec = pytree.tree_flatten((args, kwargs))
        operands, constants = _split(leaves)
        described, device = self.describe(operands), self._device_of(operands)

        def run(recorder: TemplateRecorder) -> _Trace:
            args, kwargs = _fill(constants, recorder.stand_ins, spec)
            with recorder:
                returned = function(*args, **kwargs)
            outputs, output_spec = pytree.tree_flatten(returned)
            results, fixed = _split(list(map(recorder.value_of, outputs)))
            return _Trace(
                template_of(recorder.builder.body, results, recorder.builder.weights), fixed, output_spec
            )

        # A repr tells 1 from 1.0 and 0.0 from -0.0, but only its identity tells one tensor from another.
        exact = [id(leaf) if isinstance(leaf, torch.Tensor) else repr(leaf) for leaf in constants]
        key = function, described, device, spec, *exact
        if key not in self._traces:
            shown = ("cpu",) if device == "cpu" else ("meta", "cpu")
            settings = [Setting(device, name, on_op=self._on_op, keeps_idle_ops=True) for name in shown]
            self._traces[key] = record(described, run, settings), constants
        return operands, self._traces[key][0]

    def _declare(self, op_class: type[AtenOp]) -> None:
        if op_class not in self._declared:
            self._declared.add(op_class)
            top = self._module.body.block
            insert_op(SchemaOp.declare(op_class.schema), top, top.first_op)

    def _read_constant(self, cursor: Cursor, weight: Weight, device: str) -> SSAValue:
        if self._weights is None:
            raise TraceError("it has a tensor constant, and the program has no weights to hold it")
        value_type = tensor_type(weight.shape, weight.dtype)
        if (weight, device) not in self._constants:
            taken = params_of(self._module)
            names = (f"constant_{number}" for number in count(len(self._constants)))
            name = self._constants[weight, device] = next(name for name in names if name not in taken)
            self._weights[name] = weight
            declaration = ParamOp.declare(name, value_type, "constant", Placement(device=device))
            insert_op(declaration, self._module.body.block, functions_of(self._module)[0])
        return cursor.insert(GetOp.read(self._constants[weight, device], value_type)).results[0]


_HOLE = object()


def _split(leaves: list[Any]) -> tuple[list[Any], list[Any]]:
    """The values and size expressions; and the other leaves, with holes where those were."""
    values = [leaf for leaf in leaves if isinstance(leaf, SSAValue | Expr)]
    return values, [_HOLE if isinstance(leaf, SSAValue | Expr) else leaf for leaf in leaves]


def _fill(leaves: list[Any], values: Sequence[Any], spec: Any) -> Any:
    remaining = iter(values)
    return pytree.tree_unflatten([next(remaining) if leaf is _HOLE else leaf for leaf in leaves], spec)
