"""The walk that replaces each op by its template, and the ops of that template by theirs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ...analysis.devices import devices_of, functions_of
from ...core.performance import Memo
from ...core.rewriter import Sweep
from ...core.weights import Weight, WeightStore
from ...core.xdsl_private import insert_op, operands_of
from ...dialects.aten.binding import Binding
from ...dialects.aten.ops import AtenOp
from ...dialects.model.declarations import GetOp, ParamOp, params_of
from ...dialects.model.placement import Placement
from ...dialects.types import INT, NONE, TensorInfo, tensor_info, tensor_type
from ...rewriting.templates.template import Call, Symbol, Template
from .sizes import Sizes, is_unknown
from .templates import formulas_for

_MAX_DEPTH = 24


def _wanted_types(op: AtenOp) -> list[Attribute]:
    # What an embedding bag returns for the backward pass has other shapes in each of its kernels.
    if len(op.results) == 4 and "embedding_bag" in op.name:
        return [NONE if each.index and each.first_use is None else each.type for each in op.results]
    return [each.type for each in op.results]


class Stamper(ABC):
    def __init__(self, module: ModuleOp, weights: WeightStore | None) -> None:
        self.sizes = Sizes()
        self._module = module
        self._weights = weights
        self._stays = Memo[type[AtenOp], bool](self._always_stays)
        self._sweep = Sweep()
        self._devices = devices_of(module)
        self._device = self._source_device = "cpu"
        self._source: AtenOp
        """The op of the program that is being replaced."""
        self._expanding: list[Call] = []
        self._open_blocks: list[Block] = []
        self._integers: dict[int, SSAValue] = {}
        """A value that holds each integer, by its code."""
        self._constants: dict[Weight, str] = {}
        self._frozen: set[Operation] = set()
        self._forced: set[Operation] = set()

    @abstractmethod
    def _always_stays(self, op_class: type[AtenOp]) -> bool:
        """A quick answer for every call of an op."""

    @abstractmethod
    def _template_for(self, call: Call) -> Template | None: ...

    def _lower_regions(self, op: Operation) -> None:
        for region in op.regions:
            for block in region.blocks:
                self._lower_block(block)

    def run(self) -> None:
        for function in functions_of(self._module):
            self.sizes.note_inputs(function)
            self._lower_block(function.body.block)

    def _lower_block(self, block: Block) -> None:
        self._open_blocks.append(block)
        sweep, stays, devices = self._sweep, self._stays, self._devices
        for op in sweep.visit(block):
            if not isinstance(op, AtenOp):
                if op.regions:
                    self._lower_regions(op)
                continue
            values = None
            if (not stays[type(op)] or op in self._forced) and op not in self._frozen:
                operands = operands_of(op)
                self._source = op
                if devices and op.results:
                    self._device = devices.get(op.results[0], "cpu")
                    self._source_device = devices.get(operands[0], "cpu") if operands else self._device
                values = self._expand(type(op), op.binding, operands, _wanted_types(op))
            if values is None:
                self._note_sizes(op)
                continue
            if devices:
                devices.update({new: devices[old] for old, new in zip(op.results, values) if old in devices})
            sweep.replace(op, values)
        self._open_blocks.pop()

    def _expand(
        self,
        op_class: type[AtenOp],
        binding: Binding,
        operands: Sequence[SSAValue],
        types: Sequence[Attribute],
    ) -> list[SSAValue] | None:
        """Emit the decomposition and return its results, or None if the op stays whole."""
        expanding = self._expanding
        call = self._describe(op_class, binding, operands, types, {})
        # Two rules can be written in terms of each other.
        if len(expanding) > _MAX_DEPTH or call in expanding:
            return None
        template = self._template_for(call)
        if template is None:
            return None
        values = [*operands, *map(self._read_constant, template.constants)]
        expanding.append(call)
        for step_class, step_binding, positions, result_types, _ in template.steps:
            step = step_class, step_binding, [values[position] for position in positions], result_types
            results = None if self._stays[step_class] else self._expand(*step)
            values += self._emit(*step) if results is None else results
        expanding.pop()
        return [values[position] for position in template.results]

    def _describe(
        self,
        op_class: type[AtenOp],
        binding: Binding,
        operands: Sequence[SSAValue],
        types: Sequence[Attribute],
        symbols: dict[int, Symbol],
    ) -> Call:
        described: list[Any] = []
        for operand in operands:
            info = tensor_info(operand.type)
            if info is None:
                is_integer = operand.type == INT
                described.append(
                    self._symbol(self.sizes.integer(operand), symbols) if is_integer else operand.type
                )
            elif None in info.shape:
                codes = self.sizes.shape(operand)
                shape: Any = tuple(
                    [self._symbol(code, symbols) if is_unknown(code) else code for code in codes]
                )
                described.append(TensorInfo(shape, info.dtype))
            else:
                described.append(info)
        results = tuple([tensor_info(each) or each for each in types])
        return Call(op_class, binding, tuple(described), results, self._device, self._source_device)

    def _symbol(self, code: int, symbols: dict[int, Symbol]) -> Symbol:
        if code not in symbols:
            symbols[code] = Symbol(len(symbols), code in self.sizes.nonnegative)
        return symbols[code]

    def _emit(
        self,
        op_class: type[AtenOp],
        binding: Binding,
        operands: Sequence[SSAValue],
        types: Sequence[Attribute],
    ) -> Sequence[SSAValue]:
        if types and types[0] is INT:
            code = self.sizes.computed(op_class.name, list(binding.arguments(operands).values()))
            held = self._integers.get(code)  # pyright: ignore[reportArgumentType]
            if held is not None and held.owner.parent in self._open_blocks:
                return [held]
        sweep = self._sweep
        op = op_class.from_binding(binding, operands, types, sweep.location)
        insert_op(op, sweep.block, sweep.before)
        self._note_sizes(op)
        return op.results

    def _note_sizes(self, op: AtenOp) -> None:
        for result in op.results:
            info = tensor_info(result.type)
            if None in info.shape if info is not None else result.type == INT:
                break
        else:
            return
        sizes = self.sizes
        if sizes.note(op):
            if op.results[0].type == INT:
                self._integers[sizes.integer(op.results[0])] = op.results[0]
            return
        symbols: dict[int, Symbol] = {}
        call = self._describe(type(op), op.binding, operands_of(op), op.result_types, symbols)
        codes = {symbol: code for code, symbol in symbols.items()}
        for result, formulas in zip(op.results, formulas_for(call) or ()):
            if tensor_info(result.type) is not None:
                sizes.set_shape(result, [each and self._code_of(each, codes) for each in formulas])

    def _code_of(self, formula: Any, codes: Mapping[Symbol, int]) -> int:
        terms = [codes[symbol] for symbol in formula.symbols]
        if formula.text is None:
            return self.sizes.product([formula.factor, *terms])
        return self.sizes.unknown((formula.text, *terms))

    def _read_constant(self, weight: Weight) -> SSAValue:
        assert self._weights is not None
        value_type = tensor_type(weight.shape, weight.dtype)
        if weight not in self._constants:
            taken = params_of(self._module)
            names = (f"decomposed_constant_{count}" for count in range(len(self._constants), 2**62))
            name = self._constants[weight] = next(each for each in names if each not in taken)
            self._weights[name] = weight
            declaration = ParamOp.declare(name, value_type, "constant", Placement(device=self._device))
            insert_op(declaration, self._module.body.block, self._open_blocks[0].parent_op())
        return self._sweep.insert(GetOp.read(self._constants[weight], value_type)).results[0]
