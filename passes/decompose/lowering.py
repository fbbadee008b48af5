"""The walk that replaces each op by its template, and the ops of that template by theirs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ...analysis.manager import take_analyses
from ...analysis.sizes import SizeAnalysis
from ...core.diagnostics import op_error
from ...core.performance import Memo
from ...core.weights import WeightStore
from ...core.xdsl_private import erase_op, operands_of, types_of
from ...dialects.aten.ops import AtenOp, create_op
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
        uses_fallbacks: bool = False,
        context: Context | None = None,
    ) -> None:
        super().__init__()
        self.tracer = FunctionTracer(module, weights)
        self.left_whole: dict[str, str] = {}
        """By kind, why a decomposition was not used."""
        self.sizes: dict[FuncOp, SizeAnalysis] = {}
        self._module, self._has_weights = module, weights is not None
        self._is_kept, self._find_rule = is_kept, find_rule
        self._frozen, self._forced, self._uses_fallbacks = frozen, forced, uses_fallbacks
        self._analyses = Memo(partial(take_analyses, context))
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
                self._source = op
                if devices and op.results:
                    self._device = devices.get(op.results[0], "cpu")
                    self._source_device = devices.get(op.operands[0], "cpu") if op.operands else self._device
                if (values := self._expand(op)) is not None:
                    self.replace(op, values)
            elif _computes_size(op):
                self._integers.setdefault(self.tracer.sizes.number(op.results[0]), op.results[0])
        self._integers = outer_integers

    def lower_regions(self, op: Operation) -> None:
        for region in op.regions:
            for block in region.blocks:
                self.lower_block(block)

    def add(self, op: Operation) -> Sequence[SSAValue]:
        values = None if not isinstance(op, AtenOp) or self._stays[type(op)] else self._expand(op)
        if values is None:
            return self._size_of(op) if _computes_size(op) else super().add(op)
        erase_op(op)
        return values

    def _size_of(self, op: Any) -> Sequence[SSAValue]:
        """Each size is computed once. Read off an input, it is the same in every layer, and keeps no tensor alive."""
        if op.name == "aten.sym_size.int" and len(op.operands) == 1:
            size = self.tracer.sizes.shape(op.operands[0])[op.binding.constants["dim"]]
            if size in self._input_dims:
                erase_op(op)
                op = create_op(op.name, *self._input_dims[size], results=[INT])
        (result,) = super().add(op)
        if (held := self._integers.setdefault(self.tracer.sizes.number(result), result)) is not result:
            erase_op(op)
        return [held]

    def _expand(self, op: AtenOp) -> Sequence[SSAValue] | None:
        """Insert the decomposition and return its results, or None if the op stays whole."""
        operands = operands_of(op)
        described = self.tracer.describe(operands)
        call = OpCall(type(op), op.binding, described, _wanted_types(op), self._device, self._source_device)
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
        if call.is_quantized or (self._is_kept(call.op_class.schema) and self._source not in self._forced):
            return None
        loop = recurrent_loop(self, self.tracer, call, operands)
        if loop is None:
            return None
        self.left_whole.pop(call.op_class.name, None)
        self.lower_regions(loop.op)
        return loop.results

    def _always_stays(self, op_class: type[AtenOp]) -> bool:
        """A quick answer for every call of an op."""
        return self._find_rule(op_class.schema) is None and not self._has_builtin(op_class.schema)

    def _has_builtin(self, schema: Schema) -> bool:
        """`repair_layouts` settles `contiguous`, once the strides are known."""
        is_left = self._is_kept(schema) or schema.kind == "aten.contiguous"
        return not is_left and has_decomposition(schema, self._uses_fallbacks)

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
        if not self._has_builtin(schema):
            return None
        template = template_for(call)
        if not isinstance(template, str):
            rule = rule_for(schema)
            schemas = [step.op_class.schema for step in template.steps] if rule and rule.is_optional else []
            stuck = [
                inner.kind
                for inner in schemas
                if inner is schema
                or not (self._is_kept(inner) or has_decomposition(inner, self._uses_fallbacks))
            ]
            if not stuck and (self._has_weights or not template.constants):
                return template
            template = f"its decomposition needs {stuck[0] if stuck else 'a tensor constant'}"
        self.left_whole.setdefault(schema.kind, template)
        return None


def _computes_size(op: Operation) -> bool:
    return op.name.startswith(("sym.", "aten.sym_size.int")) and op.results[0].type == INT


def _wanted_types(op: AtenOp) -> tuple[Attribute, ...]:
    # What an embedding bag returns for the backward pass has other shapes in each of its kernels.
    if len(op.results) == 4 and "embedding_bag" in op.name and op.parent is not None:
        return tuple(NONE if value.index and value.first_use is None else value.type for value in op.results)
    return tuple(types_of(op.results))
