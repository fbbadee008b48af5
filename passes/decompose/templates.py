"""Makes the template of a call, and keeps it for every later program in the process."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.ir import SSAValue

from ...analysis.layout import reads_storage
from ...core.errors import first_line
from ...core.performance import Memo
from ...core.xdsl_private import block_ops
from ...dialects.aten.schema import Schema
from ...dialects.builder import ProgramBuilder
from ...dialects.effects import effects_of
from ...dialects.model.control_flow import yielded
from ...dialects.model.signature import Input, Signature, read_signature
from ...dialects.structure import entry_function
from ...rewriting.templates.recorder import record
from ...rewriting.templates.stand_ins import Setting, settings_for
from ...rewriting.templates.template import MAX_STEPS, Call, Declined, Template, TraceError, template_of
from ..functionalize import functionalize
from .own_rules import RECURRENT
from .result_sizes import Formula, result_sizes
from .rules import rule_for
from .shortcuts import SHORTCUTS

_CAPACITY = 4096


def has_decomposition(schema: Schema) -> bool:
    return schema.kind in SHORTCUTS or rule_for(schema) is not None


def traced_template(call: Call, function: Callable[..., Any], settings: Sequence[Setting] = ()) -> Template:
    """Raises TraceError if no way of tracing gives the call's results."""
    reason = ""
    for setting in settings or settings_for(call):
        try:
            return _without_writes(*record(call, function, setting))
        except Declined:
            raise
        except TraceError as error:
            reason = str(error)
        except Exception as error:
            reason = f"its decomposition raised {type(error).__name__}: {first_line(error)}"
    raise TraceError(reason)


def _without_writes(builder: ProgramBuilder, results: Sequence[SSAValue]) -> Template:
    if not any(effects_of(op).writes for op in block_ops(builder.body)):
        return template_of(builder.body, results, builder.weights)
    inputs = [Input(f"operand{index}", value.type) for index, value in enumerate(builder.inputs)]
    document = builder.finish(results, Signature.flat(inputs, len(results)), "trace")
    functionalize(document.module)
    function = entry_function(document.module)
    if read_signature(function).writes:
        raise TraceError("its decomposition writes to an operand")
    return template_of(function.body.block, yielded(function.body.block), document.weights)


def _make_template(call: Call) -> Template | str:
    schema = call.op_class.schema
    if (shortcut := SHORTCUTS.get(schema.kind)) is not None:
        builder = call.new_builder()
        if (results := shortcut(call, builder, call.binding.arguments(builder.inputs))) is not None:
            return template_of(builder.body, results, builder.weights)
    rule = rule_for(schema)
    op = call.op_in(call.new_builder())
    if rule is None or reads_storage(op):
        return "it has no decomposition"
    if call.is_quantized:
        return "torch's decompositions do not hold for quantized tensors"
    if call.device != "cpu" and "dropout" not in schema.name and effects_of(op).is_random:
        return "its kernel on this device draws other random numbers than its decomposition"
    if schema.namespace == "aten" and schema.name in RECURRENT:
        # Taking the sequence apart is one op to the recorder, however long it is.
        length = call.operands[0].shape[call.binding.constants.get("batch_first") is True :][:1]
        if length and type(length[0]) is int and length[0] > MAX_STEPS:
            return f"its decomposition has more than {MAX_STEPS} ops"
    try:
        return traced_template(call, rule.function)
    except TraceError as error:
        return str(error)


_TEMPLATES = Memo(_make_template, _CAPACITY)
_FORMULAS = Memo(result_sizes, _CAPACITY)


def template_for(call: Call) -> Template | str:
    """The call's template, or why it has none. A library may define its op anew, so only ATen's are kept."""
    return _make_template(call) if call.op_class.is_declared else _TEMPLATES[call]


def formulas_for(call: Call) -> list[list[Formula | None]] | None:
    return result_sizes(call) if call.op_class.is_declared else _FORMULAS[call]


def clear_templates() -> None:
    _TEMPLATES.clear()
    _FORMULAS.clear()
