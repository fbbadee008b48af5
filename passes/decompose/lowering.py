"""The walk that replaces each op by its template, and the ops of that template by theirs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ...analysis.sizes import SizeAnalysis
from ...core.diagnostics import op_error
from ...core.performance import Memo
from ...core.weights import WeightStore
from ...core.xdsl_private import erase_op, operands_of
from ...dialects.aten.binding import Binding, bind
from ...dialects.aten.ops import AtenOp
from ...dialects.aten.schema import Schema
from ...dialects.structure import functions_of
from ...dialects.types import INT, NONE, is_tensor
from ...rewriting.builder import Builder
from ...rewriting.templates.functions import FunctionTracer
from ...rewriting.templates.template import Declined, Template, TraceError
from .loops import recurrent_loop
from .rules import rule_for
from .shortcuts import OpCall
from .templates import has_decomposition, template_for, traced_template

_MAX_DEPTH = 24


class Lowering(Builder):
    """`frozen` ops stay as they are; `forced` ones are decomposed even if their kind is kept."""

    def __init__(
        self,
        module: ModuleOp,
        weights: WeightStore | None,
        is_kept: Callable[[Schema], bool],
        find_rule: Callable[[Schema], Callable[..., Any] | None] = lambda _: None,
        frozen: Collection[Operation] = (),
        forced: Collection[Operation] = (),
    ) -> None:
        super().__init__()
        self.tracer = FunctionTracer(module, weights)
        self.left_whole: dict[str, str] = {}
        """By kind, why a decomposition was not used."""
        self.sizes: dict[FuncOp, SizeAnalysis] = {}
        self._module, self._has_weights = module, weights is not None
        self._is_kept, self._find_rule = is_kept, find_rule
        self._frozen, self._forced = frozen, forced
        self._stays = Memo[type[AtenOp], bool](self._always_stays)
        self._templates = Memo[tuple[OpCall, bool], Template | None](lambda key: self._choose(*key))
        self._source: AtenOp
        """The op of the program that is being replaced."""
        self._device = self._source_device = "cpu"
        self._expanding: list[OpCall] = []
        self._integers: dict[Any, SSAValue] = {}
        """A value for each size expression, of those that are visible from the cursor."""
        self._input_dims: dict[Any, tuple[SSAValue, int]] = {}

    def run(self) -> None:
        for function in functions_of(self._module):
            self.tracer.sizes = self.sizes[function] = self._analyses[function].sizes
            shapes = {
                value: self.tracer.sizes.shape(value) for value in function.args[::-1] if is_tensor(value)
            }
            self._input_dims = {
                n: (value, dim) for value, shape in shapes.items() for dim, n in enumerate(shape)
            }
            self.lower_block(function.body.block)

    def lower_block(self, block: Block) -> None:
        outer_integers, devices = self._integers.copy(), self.tracer.devices
        for op in self.visit(block):
            if not isinstance(op, AtenOp):
                if op.regions:
                    self.lower_regions(op)
            elif (not self._stays[type(op)] or op in self._forced) and op not in self._frozen:
                operands, self._source = operands_of(op), op
                if devices and op.results:
                    self._device = devices.get(op.results[0], "cpu")
                    self._source_device = devices.get(operands[0], "cpu") if operands else self._device
                if (values := self._expand(type(op), op.binding, operands, _wanted_types(op))) is not None:
                    self.replace(op, values)
            elif _computes_size(op):
                self._integers.setdefault(self.tracer.sizes.number(op.results[0]), op.results[0])
        self._integers = outer_integers

    def lower_regions(self, op: Operation) -> None:
        for region in op.regions:
            for block in region.blocks:
                self.lower_block(block)

    def emit(
        self,
        op_type: type[AtenOp],
        binding: Binding,
        operands: Sequence[SSAValue],
        types: Sequence[Attribute],
    ) -> Sequence[SSAValue]:
        if (
            not self._stays[op_type]
            and (values := self._expand(op_type, binding, operands, types)) is not None
        ):
            return values
        if op_type.name == "aten.sym_size.int" and len(operands) == 1:
            # Read off an input, a size is the same op in every layer, and keeps no tensor alive.
            size = self.tracer.sizes.shape(operands[0])[binding.constants["dim"]]
            if size in self._input_dims:
                binding, operands = bind(op_type.schema, self._input_dims[size], {})
        results = super().emit(op_type, binding, operands, types)
        if types and types[0] is INT and _computes_size(op := self.built[-1]):
            held = self._integers.setdefault(self.tracer.sizes.number(results[0]), results[0])
            if held is not results[0]:
                erase_op(op)
                return [held]
        return results

    def _expand(
        self,
        op_type: type[AtenOp],
        binding: Binding,
        operands: Sequence[SSAValue],
        types: Sequence[Attribute],
    ) -> Sequence[SSAValue] | None:
        """Insert the decomposition and return its results, or None if the op stays whole."""
        described = self.tracer.describe(operands)
        call = OpCall(op_type, binding, described, tuple(types), self._device, self._source_device)
        # Two rules can be written in terms of each other.
        if len(self._expanding) > _MAX_DEPTH or call in self._expanding:
            return None
        template = self._template_for(call)
        self._expanding.append(call)
        try:
            if template is not None:
                return self.tracer.insert_template(self, template, operands, self._device)
            return self._loop_for(call, operands)
        finally:
            self._expanding.pop()

    def _loop_for(self, call: OpCall, operands: Sequence[SSAValue]) -> Sequence[SSAValue] | None:
        if self._is_kept(call.op_class.schema) or call.is_quantized:
            return None
        loop = recurrent_loop(self, self.tracer, call, operands)
        if loop is None:
            return None
        self.left_whole.pop(call.op_class.name, None)
        self.lower_regions(loop.op)
        return loop.results

    def _always_stays(self, op_class: type[AtenOp]) -> bool:
        """A quick answer for every call of an op."""
        schema = op_class.schema
        if self._find_rule(schema) is not None:
            return False
        # `repair_views` settles `contiguous`, once the strides are known.
        return self._is_kept(schema) or schema.kind == "aten.contiguous" or not has_decomposition(schema)

    def _template_for(self, call: OpCall) -> Template | None:
        if not self._expanding and self._source in self._forced:
            return None if isinstance(template := template_for(call), str) else template
        return self._templates[call, any(outer.op_class is call.op_class for outer in self._expanding)]

    def _choose(self, call: OpCall, is_nested: bool) -> Template | None:
        """A caller's rule comes first, unless the call stems from the decomposition of the same op."""
        schema = call.op_class.schema
        if not is_nested and (function := self._find_rule(schema)) is not None:
            try:
                return traced_template(call, function)
            except Declined:
                pass
            except TraceError as error:
                advice = "a rule takes the op's arguments, and returns its results or NotImplemented"
                raise op_error(
                    self._source, f"cannot use the rule for '{schema.kind}': {error}", advice
                ) from None
        if self._is_kept(schema) or schema.kind == "aten.contiguous":
            return None
        template = template_for(call)
        if not isinstance(template, str):
            rule = rule_for(schema)
            schemas = [step.op_class.schema for step in template.steps] if rule and rule.is_optional else []
            stuck = [
                inner.kind
                for inner in schemas
                if inner is schema or not (self._is_kept(inner) or has_decomposition(inner))
            ]
            if not stuck and (self._has_weights or not template.constants):
                return template
            template = f"its decomposition needs {stuck[0] if stuck else 'a tensor constant'}"
        self.left_whole.setdefault(schema.kind, template)
        return None


def _computes_size(op: Any) -> bool:
    return (op.schema.namespace == "sym" or op.name == "aten.sym_size.int") and op.results[0].type == INT


def _wanted_types(op: AtenOp) -> list[Attribute]:
    # What an embedding bag returns for the backward pass has other shapes in each of its kernels.
    if len(op.results) == 4 and "embedding_bag" in op.name:
        return [NONE if result.index and result.first_use is None else result.type for result in op.results]
    return [result.type for result in op.results]
