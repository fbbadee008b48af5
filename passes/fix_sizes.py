from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, SSAValue

from ..analysis.manager import Analyses, take_analyses
from ..core.diagnostics import op_error
from ..core.errors import ScopeIRError
from ..core.limits import MAX_SIZE
from ..core.sizes import Expr, names_in
from ..core.xdsl_private import block_ops, insert_op, operands_of, set_operands, set_type
from ..dialects.aten.binding import bind
from ..dialects.aten.ops import AtenOp
from ..dialects.model.control_flow import CondOp, yielded
from ..dialects.model.signature import read_signature, write_signature
from ..dialects.structure import entry_function
from ..dialects.types import info_of, scalar_kind, tensor_info
from ..rewriting.builder import Builder, type_for
from ..rewriting.fixed_sizes import with_fixed_sizes
from .dce import eliminate_dead_code


def fix_sizes(module: ModuleOp, context: Context, *, sizes: Mapping[str, int] | None = None) -> None:
    """Makes the named dynamic sizes static, as in `fix-sizes{batch=1 seq=128}`; the others stay dynamic.

    The values must meet the program's ranges and guards. Types become static, arithmetic on sizes is folded, and a
    `cond` on them is replaced by its branch.
    """
    function = entry_function(module)
    signature = with_fixed_sizes(read_signature(function), sizes or {})
    for value, item in zip(function.args, signature.inputs):
        set_type(value, item.type)
    write_signature(function, signature)
    write_known_sizes(function, context)


def write_known_sizes(function: FuncOp, context: Context) -> None:
    _Specializer(take_analyses(context, function)).rewrite(function.body.block)
    eliminate_dead_code(function)
    function.update_function_type()


class _Specializer(Builder):
    """Writes each size and number that is now known into the ops."""

    def __init__(self, analyses: Analyses) -> None:
        super().__init__(analyses)
        self._sizes, self._devices = analyses.sizes, analyses.devices
        self._body = analyses.function.body.block

    def rewrite(self, block: Block) -> None:
        for value in block.args if block is not self._body else ():  # Inputs go by the signature.
            self._refine_type(value, block.parent_op())
        for op in self.visit(block):
            if isinstance(op, CondOp) and type(taken := self._known(op.operands[0])) is bool:
                self._inline(op, op.blocks[0 if taken else 1])
                continue
            if isinstance(op, AtenOp) and not self._fold(op):
                continue
            for region in op.regions:
                for inner in region.blocks:
                    self.rewrite(inner)
            for value in op.results:
                self._refine_type(value, op)

    def _inline(self, op: CondOp, branch: Block) -> None:
        self.rewrite(branch)
        for inner in block_ops(branch)[:-1]:
            inner.detach()
            insert_op(inner, self.block, op)
        self.replace(op, yielded(branch))

    def _known(self, value: SSAValue) -> Any:
        """The constant that a value is, or else the value."""
        if scalar_kind(value.type) is None:
            return value
        number = self._sizes.facts.simplify(self._sizes.number(value))
        return value if number is None or type(number) is Expr else number

    def _fold(self, op: AtenOp) -> bool:
        """Returns whether the op is still there."""
        operands = list(map(self._known, operands_of(op)))
        if op.name == "aten._assert_scalar" and operands and operands[0] is True:
            self.erase(op)
            return False
        if op.name == "aten._assert_scalar" and operands and operands[0] is False and op.parent is self._body:
            raise op_error(op, f"with these sizes, a check of the model fails: {op.args['assert_msg']}")
        is_size = op.schema.namespace == "sym" or op.stem in ("sym_size", "sym_numel")
        if is_size and (number := self._known(op.results[0])) is not op.results[0]:
            self.replace(op, [self.call("sym.constant", number, result=op.results[0].type)])
            return False
        if not all(isinstance(operand, SSAValue) for operand in operands):
            # An argument that takes no constant keeps its `sym.constant`.
            with contextlib.suppress(ScopeIRError):
                binding, remaining = bind(op.schema, (), op.binding.arguments(operands))
                op.properties = binding.properties.copy()
                set_operands(op, remaining)
        self._ask_torch(op)
        return True

    def _ask_torch(self, op: AtenOp) -> None:
        """For an op that no shape rule covers, such as a custom one."""
        infos = [tensor_info(value.type) for value in operands_of(op)]
        shapes = [self._sizes.shape(value) for value in op.results if tensor_info(value.type)]
        if not any(map(names_in, (size for shape in shapes for size in shape))):
            return
        if all(info is not None and None not in info.shape for info in infos):
            from ..runtime.inference import KernelCall, TensorMeta, TensorResult, infer

            places = [self._devices.get(value, "cpu") for value in operands_of(op)]
            operands = [TensorMeta.contiguous(*info, place) for info, place in zip(infos, places) if info]
            with contextlib.suppress(Exception):
                for value, found in zip(op.results, infer(KernelCall.of(op, operands)).results):
                    if type(found) is TensorResult and found.geometry.is_static:
                        self._sizes.define(value, found.geometry.shape)

    def _refine_type(self, value: SSAValue, op: Any) -> None:
        if (info := tensor_info(value.type)) is None or None not in info.shape:
            return
        shape = list(map(self._sizes.facts.simplify, self._sizes.shape(value)))
        if not any(type(size) is int and not 0 <= size <= MAX_SIZE for size in shape):
            set_type(value, type_for(shape, info_of(value).dtype))
        elif op.parent is self._body:
            raise op_error(op, f"with these sizes, '{op.name}' would give a tensor of the shape {shape}")
