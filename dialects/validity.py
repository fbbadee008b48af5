"""Checks that a module is well formed. It runs after reading and after every pass, so it must be fast.

It checks each op against its definition, that values are defined before their use, that symbols are unique
and defined, that blocks end in terminators, and the signature. xDSL's `verify()` misses the first uses,
costs ten times as much, and prints the whole module into each error.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from xdsl.dialects.builtin import FunctionType, IntegerAttr, ModuleOp, StringAttr, UnregisteredOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import IsolatedFromAbove, IsTerminator, NoTerminator
from xdsl.utils.exceptions import DiagnosticException, VerifyException

from ..core.diagnostics import op_diagnostic
from ..core.errors import Diagnostic, ScopeIRError, did_you_mean
from ..core.limits import MAX_NESTING
from ..core.names import NAME, kind_of
from ..core.xdsl_private import block_ops, insert_op, operands_of, types_of
from .aten.ops import AtenOp, SchemaOp
from .model.attributes import check_attributes, check_not_arguments
from .model.declarations import GetOp, ParamOp, ScopeOp
from .model.signature import read_signature
from .structure import FORMAT_VERSION, VERSION, callee_of, functions_by_name, is_function
from .syntax import PlainOp

if TYPE_CHECKING:
    from xdsl.dialects.func import FuncOp

_MAX_REPORTED = 20
_DECLARATIONS = (ParamOp, ScopeOp, SchemaOp)


def check_module(module: ModuleOp) -> None:
    """Raises a ScopeIRError with the faults. Declares the schema of any custom op that a pass brought in."""
    checker = _Checker()
    checker.check_op(module, set(), 0)
    if checker.faults:
        raise ScopeIRError(checker.faults[:_MAX_REPORTED])
    for op_class in checker.undeclared:
        insert_op(SchemaOp.declare(op_class.schema), module.body.block, module.body.block.first_op)


def check_version(module: ModuleOp) -> None:
    version = module.attributes.get(VERSION)
    if version is not None and not (
        isinstance(version, IntegerAttr) and 1 <= version.value.data <= FORMAT_VERSION
    ):
        raise newer_format(str(version.value.data if isinstance(version, IntegerAttr) else version))


def newer_format(version: str) -> ScopeIRError:
    return ScopeIRError(
        f"the text has format version {version[:20]}, and this scopeir reads up to {FORMAT_VERSION}; upgrade scopeir"
    )


class _Checker:
    def __init__(self) -> None:
        self.faults: list[Diagnostic] = []
        self.undeclared: dict[type[AtenOp], None] = {}
        self._declared: set[type[AtenOp]] = set()
        self._params: dict[str, ParamOp] = {}
        self._functions: dict[str, FuncOp] = {}
        self._valid_attributes: set[tuple[object, ...]] = set()
        self._valid_calls: set[tuple[object, ...]] = set()

    def _fault(self, op: Operation, error: Exception) -> None:
        if len(self.faults) < _MAX_REPORTED:
            if isinstance(error, ScopeIRError):
                first = error.diagnostics[0]
                self.faults.append(op_diagnostic(op, first.message, *first.notes))
            else:
                notes = [f"its schema is {op.schema.text}"] if isinstance(op, AtenOp) else []
                self.faults.append(op_diagnostic(op, str(error)[:1000], *notes))

    def _check_block(self, block: Block, visible: set[int], depth: int) -> None:
        """`visible` has the values' ids, since xDSL hashes a value in Python."""
        defined: list[SSAValue] = list(block.args)
        visible.update(map(id, defined))
        for op in block_ops(block):
            operands = operands_of(op)
            if not visible.issuperset(map(id, operands)):
                index = next(index for index, operand in enumerate(operands) if id(operand) not in visible)
                self._fault(
                    op, VerifyException(f"operand {index} of '{kind_of(op)}' is used before its definition")
                )
            elif type(op).__base__ is UnregisteredOp and not op.regions:
                pass  # It has no definition to be checked against.
            elif isinstance(op, AtenOp) and not op.regions:
                self._check_call(op, operands)
            else:
                self.check_op(op, visible, depth)
            if op.attributes:
                self._check_attributes(op)
            visible.update(map(id, op.results))
            defined.extend(op.results)
        visible.difference_update(map(id, defined))

    def _check_attributes(self, op: Operation) -> None:
        try:
            if type(op.attributes.get(NAME, _A_NAME)) is not StringAttr:
                raise VerifyException(f"'{NAME}' must be a string")
            if (key := (type(op), *op.attributes)) in self._valid_attributes:
                return
            if isinstance(op, AtenOp):
                advice = (
                    "write an argument inside the parentheses, as name = value (in generic form, in <{...}>)"
                )
                check_not_arguments(op.attributes, op.schema.by_name, advice)
            elif isinstance(op, PlainOp):
                check_not_arguments(op.attributes, op.property_names, "in generic form, write it in <{...}>")
            if not (
                isinstance(op, ModuleOp) or is_function(op) or (op.regions and isinstance(op, UnregisteredOp))
            ):
                check_attributes(op.attributes, "an op")
                self._valid_attributes.add(key)
        except VerifyException as error:
            self._fault(op, error)

    def _check_call(self, op: AtenOp, operands: tuple[SSAValue, ...]) -> None:
        try:
            key = (op.binding, len(operands), *map(id, types_of((*operands, *op.results))))
            if key not in self._valid_calls:
                op.verify_()
                self._valid_calls.add(key)
                if op.is_declared and type(op) not in self._declared:
                    self.undeclared[type(op)] = None
        except (VerifyException, ScopeIRError) as error:
            self._fault(op, error)

    def check_op(self, op: Operation, visible: set[int], depth: int) -> None:
        try:
            if isinstance(op, GetOp):
                self._check_read(op)
                return
            if isinstance(op, _DECLARATIONS):
                if not isinstance(op.parent_op(), ModuleOp):
                    raise VerifyException(
                        f"'{op.name}' belongs at the top of the module, outside any function"
                    )
                op.verify_()
                return
            if depth > MAX_NESTING:
                raise VerifyException(f"regions nest more than {MAX_NESTING} deep")
            if isinstance(op, ModuleOp) or is_function(op):
                _check_container(op)
            elif (callee := callee_of(op)) is not None and not (op.regions or op.successors):
                _check_function_call(op, callee, self._functions.get(callee))  # xDSL's searches the module.
            else:
                op.verify_()
            if op.regions:
                self._check_regions(op, visible, depth)
        except (DiagnosticException, ScopeIRError, ValueError) as error:
            self._fault(op, error)

    def _check_read(self, op: GetOp) -> None:
        param = self._params.get(op.symbol)
        # Comparing with every name is slow, so only the first fault gets a hint.
        if param is None and not self.faults:
            hint = did_you_mean(op.symbol, self._params)
            raise VerifyException(f"undefined symbol @{op.symbol}: no model.param declares it{hint}")
        op.verify_against(param)

    def _check_regions(self, op: Operation, visible: set[int], depth: int) -> None:
        is_registered = not isinstance(op, UnregisteredOp)
        if is_registered and op.has_trait(IsolatedFromAbove):
            visible = set()
        outer = self._params, self._functions
        if isinstance(op, ModuleOp):
            self._params, self._functions = self._check_symbols(op), functions_by_name(op)
        for region in op.regions:
            blocks = list(region.blocks)
            # Between blocks, dominance decides; that is left to the tools that own such IR.
            shared = [] if len(blocks) == 1 else [value for block in blocks for value in _value_ids(block)]
            visible.update(shared)
            for block in blocks:
                self._check_block(block, visible, depth + 1)
                visible.update(_value_ids(block) if shared else ())
                last = block.last_op
                if (
                    is_registered
                    and not op.has_trait(NoTerminator)
                    and not (last and last.has_trait(IsTerminator))
                ):
                    example = ", such as func.return" if is_function(op) else ""
                    raise VerifyException(f"the body of '{op.name}' must end in a terminator{example}")
            visible.difference_update(shared)
        if is_function(op) and len(op.body.blocks) == 1:
            for target in read_signature(op).writes:
                if isinstance(target, str) and target not in self._params:
                    raise VerifyException(f"undefined symbol @{target} in 'model.writes'")
        self._params, self._functions = outer

    def _check_symbols(self, module: ModuleOp) -> dict[str, ParamOp]:
        params: dict[str, ParamOp] = {}
        symbols: dict[str, Operation] = {}
        for op in block_ops(module.body.block):
            name = op.properties.get("sym_name")
            if type(name) is StringAttr and symbols.setdefault(name.data, op) is not op:
                self._fault(op, VerifyException(f"redefinition of the symbol @{name.data}"))
            elif type(op) is ParamOp:
                params[op.symbol] = op
            elif type(op) is SchemaOp:
                self._declared.add(op.declared_class)
        for param in params.values():
            if (target := param.tied_to) is not None:
                original = params.get(target)
                if original is None:
                    self._fault(
                        param, VerifyException(f"undefined symbol @{target}: no model.param declares it")
                    )
                elif original.tied_to is not None or original.type != param.type:
                    self._fault(
                        param, VerifyException(f"@{target} must have this type, and not be tied itself")
                    )
        return params


_A_NAME = StringAttr("")


def _check_container(op: ModuleOp | FuncOp) -> None:
    """What xDSL checks on these two, without its own walks over all that they hold."""
    if op.operands or op.results or op.successors or len(op.regions) != 1:
        raise VerifyException(f"'{op.name}' has one region, and no operands or results")
    if isinstance(op, ModuleOp):
        if len(op.body.blocks) != 1 or op.body.block.args:
            raise VerifyException("a module has one block, without arguments")
        check_version(op)
        check_attributes(op.attributes, "the module")
        return
    definition = op.get_irdl_definition().properties
    for name in {*op.properties, "sym_name", "function_type"}:
        if name in definition and not (
            name in op.properties and definition[name].constr.verifies(op.properties[name])
        ):
            raise VerifyException(f"the property '{name}' of 'func.func' is missing or malformed")
    check_attributes(op.attributes, "a function")
    for entries, place in ((op.arg_attrs, "an argument"), (op.res_attrs, "a result")):
        check_attributes({name: None for entry in entries or () for name in entry.data}, place)
    if op.body.blocks and op.function_type.inputs.data != tuple(op.body.blocks[0].arg_types):
        raise VerifyException("the arguments of the function do not have the types of its signature")


def _check_function_call(op: Operation, name: str, callee: FuncOp | None) -> None:
    if callee is None:
        raise VerifyException(f"undefined symbol @{name}: no func.func defines it")
    called = FunctionType.from_lists(op.operand_types, op.result_types)
    if called != (declared := callee.properties.get("function_type")):
        raise VerifyException(f"@{name} has the type {declared}, but is called as {called}")


def _value_ids(block: Block) -> list[int]:
    return [*map(id, block.args), *(id(result) for op in block_ops(block) for result in op.results)]
