"""A block of the IR as a torch.fx graph. No text from the program becomes an identifier in generated code."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.node import map_aggregate
from xdsl.ir import Block, Operation, SSAValue

from ..core.diagnostics import op_error
from ..core.names import kind_of
from ..core.provenance import enclosing_calls, origin_of, scope_of_call
from ..core.xdsl_private import block_ops, nested_ops, operands_of
from ..dialects.aten.ops import AtenOp
from ..dialects.bind import CallOp
from ..dialects.functions import ExternalCall
from ..dialects.model.control_flow import AutocastOp, RegionOp, yielded
from ..dialects.model.declarations import GetOp
from ..dialects.structure import callee_of, used_from_outside
from . import control_flow
from .operators import torch_call
from .values import TORCH_DTYPES, flat_results


def graph_module(block: Block, outer: Sequence[SSAValue], scopes: Mapping[str, str]) -> fx.GraphModule:
    """A module that takes the block's arguments and then `outer`, and returns a tuple of what it yields.

    `outer` must hold the result of every `model.get` in the block and its regions.
    """
    return _GraphBuilder(scopes).build(block, outer)


def python_call(
    op: Operation, operands: Sequence[Any]
) -> tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]:
    """The function, args and kwargs that run any op without regions."""
    if isinstance(op, AtenOp):
        target, args, kwargs = torch_call(op, operands)
        return control_flow.run_assert if op.name == "aten._assert_scalar" else target, args, kwargs
    if isinstance(op, CallOp) and not op.stem.startswith("__"):
        return control_flow.call_method, (operands[0], op.stem, *op.arguments(operands)), {}
    if isinstance(op, ExternalCall):
        return _plain_function(op.target), tuple(operands), {}
    if (name := callee_of(op)) is not None:
        raise op_error(op, f"cannot run @{name}, which has no body here")
    raise op_error(op, f"cannot run '{kind_of(op)}'; lower it to the aten dialect first")


def _plain_function(target: Callable[..., Any]) -> Callable[..., Any]:
    """fx can call only what has a name."""

    def external_call(*args: Any) -> Any:
        return target(*args)

    return external_call


def outer_values(op: Operation) -> list[SSAValue]:
    """The values that the op's regions take from outside, reads of state among them."""
    inner = nested_ops(op)
    own = {value for region in op.regions for block in region.blocks for value in block.args}
    reads = [read.results[0] for read in inner if isinstance(read, GetOp)]
    return [value for value in used_from_outside(inner) if value not in own] + reads


class _GraphBuilder:
    def __init__(self, scopes: Mapping[str, str]) -> None:
        self._scopes = scopes
        self._graph = fx.Graph()
        self._root = torch.nn.Module()
        self._nodes: dict[SSAValue, Any] = {}
        self._metas: dict[int, dict[str, Any]] = {}
        self._body_count = 0

    def build(self, block: Block, outer: Sequence[SSAValue]) -> fx.GraphModule:
        for index, value in enumerate((*block.args, *outer)):
            self._nodes[value] = self._graph.placeholder(f"value_{index}")
        for op in block_ops(block)[:-1]:
            if not isinstance(op, GetOp):
                self._add(op)
        self._graph.output(tuple(self._nodes[value] for value in yielded(block)))
        return fx.GraphModule(self._root, self._graph)

    def _add(self, op: Operation) -> None:
        operands = [self._nodes[value] for value in operands_of(op)]
        kwargs: dict[str, Any] = {}
        if isinstance(op, RegionOp):
            (target, args), lists = self._region_call(op, operands), [True]
        else:
            target, args, kwargs = python_call(op, operands)
            lists = (
                [result.is_list for result in op.schema.results] if isinstance(op, AtenOp) else [True, True]
            )
        is_single, is_nested = lists == [False], len(lists) > 1 and any(lists)

        meta = self._meta(op)
        node = self._call(target, args, kwargs, meta)
        if is_single:
            self._nodes[op.results[0]] = node
            return
        if is_nested:
            node = self._call(flat_results, (node,), {}, meta)
        for index, result in enumerate(op.results):
            if result.first_use is not None:
                self._nodes[result] = self._call(operator.getitem, (node, index), {}, meta)

    def _call(
        self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any], meta: dict[str, Any]
    ) -> fx.Node:
        node = self._graph.call_function(target, *map_aggregate((args, kwargs), self._exact))
        node.meta.update(meta)
        return node

    def _exact(self, value: Any) -> Any:
        """fx writes a constant's repr into code, which for a complex one can be `nanj`, or lose a zero's sign."""
        return (
            self._graph.call_function(complex, (value.real, value.imag)) if type(value) is complex else value
        )

    def _region_call(self, op: RegionOp, operands: list[Any]) -> tuple[Any, tuple[Any, ...]]:
        captured = outer_values(op)
        outer = [self._nodes[value] for value in captured]
        bodies = []
        for block in op.blocks:
            self._body_count += 1
            self._root.add_module(f"body_{self._body_count}", graph_module(block, captured, self._scopes))
            bodies.append(self._graph.get_attr(f"body_{self._body_count}"))
        if not isinstance(op, AutocastOp):
            return control_flow.run_regions, (op.name, operands, getattr(op, "carried", 0), bodies, outer)
        device_type, dtype, enabled = op.settings
        return control_flow.run_autocast, (device_type, TORCH_DTYPES[dtype], enabled, *bodies, outer)

    def _meta(self, op: Operation) -> dict[str, Any]:
        if id(op.location) not in self._metas:
            self._metas[id(op.location)] = torch_provenance(op, self._scopes)
        return self._metas[id(op.location)]


def torch_provenance(op: Operation, scopes: Mapping[str, str]) -> dict[str, Any]:
    """The op's provenance in torch's terms, as a node's `meta` has it."""
    if (origin := origin_of(op)) is None:
        return {}
    paths = [(call, scope_of_call(call)) for call in ("", *enclosing_calls(origin.call))]
    stack = {f"L__self__{call}": (path, scopes.get(path, "torch.nn.Module")) for call, path in paths}
    meta: dict[str, Any] = {"nn_module_stack": stack}
    if origin.file is not None and origin.file.isprintable() and '"' not in origin.file:
        meta["stack_trace"] = f'  File "{origin.file}", line {origin.line}, in forward\n    \n'
    return meta
