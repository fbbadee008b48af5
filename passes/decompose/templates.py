"""Makes the template of a call, and keeps it for every later program in the process."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from xdsl.ir import Attribute, OpResult, SSAValue

from ...analysis.layout import reads_storage
from ...core.performance import Memo
from ...core.xdsl_private import block_ops, set_type
from ...dialects.aten.ops import AtenOp, op_class
from ...dialects.aten.schema import Schema
from ...dialects.builder import ProgramBuilder
from ...dialects.effects import effects_of
from ...dialects.model.control_flow import types_agree, yielded
from ...dialects.model.signature import Input, Signature, read_signature
from ...dialects.structure import entry_function
from ...dialects.types import BOOL, NONE, tensor_info
from ...rewriting.templates.recorder import Setting, TemplateRecorder, record
from ...rewriting.templates.template import Declined, Template, TraceError, template_of
from ...runtime.inference import forget_inferred
from ...runtime.operators import torch_arguments
from ...runtime.torch_private import pytree
from ...runtime.values import flat_results, type_of
from ..functionalize import functionalize
from .rules import NEEDLESS_SPECIAL_CASES, rule_for
from .rules.table import FALLBACKS
from .shortcuts import SHORTCUTS, OpCall

_CAPACITY = 4096
_SHOWN_DEVICES = ("meta", "cpu")


def has_decomposition(schema: Schema, uses_fallbacks: bool) -> bool:
    if schema.kind in FALLBACKS:
        return uses_fallbacks
    return schema.kind in SHORTCUTS or rule_for(schema) is not None


def traced_template(call: OpCall, rule: Callable[..., Any], settings: Sequence[Setting] = ()) -> Template:
    """Raises TraceError if no way of tracing gives the call's results."""

    def run(recorder: TemplateRecorder) -> Template:
        arguments = torch_arguments(call.binding, recorder.stand_ins)
        args, kwargs = pytree.tree_map_only(torch.device, lambda _: recorder.device, arguments)
        with recorder:
            returned = rule(*args, **kwargs)
            if returned is NotImplemented:
                raise Declined("it does not apply to these arguments")
            results = flat_results(returned) if call.op_class.schema.results else []
            if not effects_of(call.op).aliases:
                # A view in place of a copy would see what is written back to an input or a buffer after the call.
                results = [item.clone() if recorder.is_view_of_operand(item) else item for item in results]
        if len(results) != len(call.result_types):
            raise TraceError(f"it gives {len(results)} results, not {len(call.result_types)}")
        values = [_as_type(recorder, *pair) for pair in zip(results, call.result_types)]
        return _without_writes(recorder.builder, values)

    return record(call.operands, run, settings or [Setting(call.device, shown) for shown in _SHOWN_DEVICES])


def _as_type(recorder: TemplateRecorder, result: Any, wanted: Attribute) -> SSAValue:
    value = recorder.value_of(result)
    if value is None and wanted == NONE:  # Such as a gradient that was not asked for; nothing reads it.
        return recorder.emit("sym.constant", BOOL, False)
    if not isinstance(value, SSAValue):
        if type_of(value) != wanted:
            raise TraceError(f"it gives {value!r}, not a {wanted}")
        return recorder.emit("sym.constant", wanted, value)
    if wanted in (value.type, NONE):
        return value
    if not types_agree(value.type, wanted):
        raise TraceError(f"it gives a {value.type}, not a {wanted}")
    # The program knows more or less about the sizes than this one call shows.
    if not isinstance(value, OpResult) or not isinstance(value.op, AtenOp) or effects_of(value.op).writes:
        return recorder.emit("aten.alias", wanted, value)
    set_type(value, wanted)
    return value


def _without_writes(builder: ProgramBuilder, results: Sequence[SSAValue]) -> Template:
    if not any(effects_of(op).writes for op in block_ops(builder.body)):
        return template_of(builder.body, results, builder.weights)
    inputs = [Input(f"operand{index}", value.type) for index, value in enumerate(builder.inputs)]
    document = builder.finish(results, Signature.flat(inputs, len(results)), "trace")
    functionalize(document.module)
    function = entry_function(document.module)
    if read_signature(function).writes:
        raise TraceError("it writes to an operand")
    return template_of(function.body.block, yielded(function.body.block), document.weights)


def _make_template(call: OpCall) -> Template | str:
    schema = call.op_class.schema
    if (shortcut := SHORTCUTS.get(schema.kind)) is not None:
        builder = ProgramBuilder(call.operands.types)
        if (results := shortcut(call, builder, call.binding.arguments(builder.inputs))) is not None:
            return template_of(builder.body, results, builder.weights)
    rule = rule_for(schema)
    if rule is None or reads_storage(call.op):
        return "it has no decomposition"
    if call.is_quantized:
        return "torch's decompositions do not hold for quantized tensors"
    if call.device != "cpu" and "dropout" not in schema.name and effects_of(call.op).is_random:
        return "its kernel on this device draws other random numbers than its decomposition"
    reasons = []
    settings = [
        Setting(call.device, shown, skips_special_cases=schema.name in NEEDLESS_SPECIAL_CASES)
        for shown in _SHOWN_DEVICES
    ]
    for function in rule.functions:
        if "call" in getattr(function, "__annotations__", ()):
            function = partial(function, call=call)
        try:
            return traced_template(call, function, settings)
        except TraceError as error:
            reasons.append(str(error))
    return _without_elements(call) or f"its decomposition cannot be used: {reasons[0]}"


def _without_elements(call: OpCall) -> Template | None:
    """For a call whose results are all empty. Many of torch's rules reject those, although the kernels do not."""
    if not (effects := effects_of(call.op)).is_pure or effects.aliases:
        return None
    builder, results = ProgramBuilder(call.operands.types), []
    for wanted in call.result_types:
        if (info := tensor_info(wanted)) is None or None in info.shape or 0 not in info.shape:
            return None
        options = {"dtype": info.dtype, "device": call.device}
        results += builder.call(op_class("aten.full"), [list(info.shape), 0], options, [wanted]).results
    return template_of(builder.body, results, builder.weights)


_TEMPLATES = Memo(_make_template, _CAPACITY)


def template_for(call: OpCall) -> Template | str:
    """The call's template, or why it has none. A library may define its op anew, so only ATen's are kept."""
    return _make_template(call) if call.op_class.is_declared else _TEMPLATES[call]


def clear_templates() -> None:
    """For benchmarks and tests."""
    _TEMPLATES.clear()
    forget_inferred()
