"""Reads a .mge file into the `mge` dialect. It needs neither MegEngine nor torch."""

from __future__ import annotations

import re
from collections import Counter

from xdsl.dialects.builtin import ModuleOp

from ...core.document import Document
from ...core.errors import file_error, printable
from ...core.performance import collector_paused
from ...core.provenance import first_call, make_location, scope_of
from ...core.rewriter import inherit_location
from ...core.xdsl_private import insert_op
from ...dialects.model.declarations import ScopeOp
from ...dialects.model.signature import Parameter, Signature
from ...dialects.structure import computing_ops
from ...passes.propagate_scopes import propagate_scopes
from ...passes.unique_names import unique_names
from .file.decoding import load_graph
from .graph.emission import Emission, name_results
from .graph.naming import is_users_constant, split_name
from .graph.records import CONSTANT, INPUT, Operator, Var

_POSITIONAL_NAME = re.compile(r"arg_([0-9]{1,9})")


def read_mge(data: bytes, name: str) -> Document:
    """`name` is what errors call the file."""
    with collector_paused():
        operators, outputs = load_graph(data, name)
        inputs, passing = _inputs(operators, name)
        emission = Emission(inputs)
        for operator in operators:
            if operator.type == CONSTANT:
                for var in operator.results:
                    var.kind = _kind_of_state(var)
            elif operator.type != INPUT:
                _locate(operator)
        emission.emit(operators)
        signature = Signature.flat(emission.inputs, len(outputs))
        signature.parameters = [Parameter(var.name, passing=passing) for var in inputs]
        document = emission.finish(outputs, signature, "mge")
        _complete_scopes(document.module)
        unique_names(document.module)
        name_results(emission.ops)
        return document


def _inputs(operators: list[Operator], file: str) -> tuple[list[Var], str]:
    """A file does not keep the order of the arguments. Unless their names tell it, a call must name them."""
    inputs = [var for operator in operators if operator.type == INPUT for var in operator.results]
    for name, count in Counter(var.name for var in inputs).items():
        if count > 1:
            message = printable(f"{count} inputs are called {name[:200]!r}")
            raise file_error(file, message, "dump the model with distinct `arg_names`")
    positions = {var: int(match[1]) for var in inputs if (match := _POSITIONAL_NAME.fullmatch(var.name))}
    if len(positions) == len(inputs):
        return sorted(inputs, key=positions.__getitem__), "either"
    return sorted(inputs, key=lambda var: var.name), "either" if len(inputs) == 1 else "keyword"


def _kind_of_state(var: Var) -> str:
    """A file does not tell parameters from buffers, so this goes by dtype and by name."""
    if var.spec.dtype.is_float or var.spec.dtype.is_quantized:
        return "buffer" if var.name.endswith(("running_mean", "running_var")) else "parameter"
    return "buffer" if is_users_constant(var.name) else "constant"


def _complete_scopes(module: ModuleOp) -> None:
    """Give every op a scope, and list the scopes. A file does not hold the classes of its modules."""
    propagate_scopes(module)
    ops = computing_ops(module)
    for op in ops:
        inherit_location(op, make_location(""))
    block, first = module.body.block, module.body.block.first_op
    for scope in dict.fromkeys(filter(None, map(scope_of, ops))):
        insert_op(ScopeOp.declare(scope, "megengine.module.Module"), block, first)


def _locate(operator: Operator) -> None:
    """Where a dump has lost the operator's name, the name of its result often still holds the scope."""
    parts = split_name(operator.name)
    if parts is not None:
        operator.stem = parts[1]
    parts = parts or next(filter(None, (split_name(var.name) for var in operator.outputs)), None)
    if parts is not None:
        operator.location = make_location(first_call(parts[0]))
