"""A TorchScript module, function or file as a program."""

from __future__ import annotations

import inspect
import io
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ....core.archive import Archive
from ....core.document import Document
from ....core.errors import Diagnostic, ScopeIRError, first_line, warn, warnings_ignored
from ....core.performance import collector_paused
from ...file_kinds import ScriptOptions
from ...python_state.patches import interrupts_deferred
from ..live.example_call import describe_call
from ..live.model_state import module_paths
from ..live.quantized import QuantizedRecorder
from ..live.watched import WatchedModel
from ..records.module_stacks import short_class_name
from ..trace.recorder import Recorder
from ..trace.refusal import FAILS_ON_INPUTS, UntraceableError
from ..trace.session import TraceSession
from .attributes import Attributes, ModuleRef
from .code_check import refuse_untrusted_code
from .interpreter import ScriptInterpreter
from .provenance import FrozenPaths, class_name
from .stored_inputs import stored_inputs
from .torch_private import (
    all_nodes,
    as_loaded,
    has_hooks,
    is_frozen,
    script_method,
    script_type_name,
    traced_inputs,
)

_QUANTIZING = ("quantized::", "aten::quantize", "aten::dequantize")
_NEEDS_EXAMPLE = (
    "TorchScript is read by running it on an example, and this module holds none; pass args=(...), "
    "or on the command line --inputs FILE.npz or --input {}:1x3x64x64:f32"
)


def load_script(archive: Archive, options: ScriptOptions) -> Document:
    """`torch.jit.load` runs code from the file."""
    if not options.trust:
        refuse_untrusted_code(archive)
    args, kwargs, source = options.args, dict(options.kwargs or {}), archive.source
    args = (args,) if isinstance(args, torch.Tensor) else tuple(args or ())
    args = args if args or kwargs else stored_inputs(archive)
    try:
        with (
            warnings_ignored(),
            torch.set_grad_enabled(torch.is_grad_enabled()),
            io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file,
        ):
            module = torch.jit.load(file, map_location=None if torch.cuda.is_available() else "cpu")
    except Exception as error:
        advice = "if it uses custom ops or classes, load their library first; else save the module again"
        raise archive.error(f"torch cannot load this TorchScript file: {first_line(error)}", advice) from None
    return capture_script(module, args, kwargs, options.input_names, options.freeze_first_call)


def capture_script(
    script: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    input_names: Sequence[str] | None,
    freeze_first_call: bool = False,
) -> Document:
    is_module = isinstance(script, torch.jit.ScriptModule)
    modules = module_paths(as_loaded(script)) if is_module else []
    entry = script_method(script, "forward") if is_module else script
    if entry is None:
        raise ScopeIRError(
            "the TorchScript module has no forward method; wrap the method that you want in one"
        )
    if is_module and has_hooks(script):
        raise ScopeIRError(
            "the TorchScript module has forward hooks; remove them, or capture the Python model"
        )
    signature = _python_signature(entry.schema.arguments[is_module:])
    required = [
        name for name, parameter in signature.parameters.items() if parameter.default is parameter.empty
    ]
    if required and not args and not kwargs:
        args = (is_module and traced_inputs(script)) or ()
        if not args:
            raise ScopeIRError(_NEEDS_EXAMPLE.format(required[0]))
    args, input_names = _in_parameter_order(signature, args, input_names)

    types = {path: script_type_name(module) for path, module in modules}  # pyright: ignore[reportArgumentType]
    frozen = FrozenPaths() if is_module and is_frozen(script) else None
    attributes = Attributes(modules)
    interpreter = ScriptInterpreter(attributes, set(types.values()), frozen)
    inlined = entry.inlined_graph
    is_quantized = any(node.kind().startswith(_QUANTIZING) for node in all_nodes(inlined))

    def forward(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        values = bound.args + tuple(bound.kwargs.values())
        if is_module:
            return interpreter.call_method(ModuleRef(modules[0][1], ""), "forward", values)
        return interpreter.call_function(entry.graph, values)

    forward.__signature__ = signature  # pyright: ignore[reportFunctionMemberAccess]
    call = describe_call(forward, args, kwargs)
    watched = WatchedModel(forward, call, [], attributes.state, freeze_first_call, [("", attributes.values)])

    def trace() -> Document:
        recorder_class = QuantizedRecorder if is_quantized else Recorder
        session = TraceSession(call, attributes.state, interpreter.location, input_names, recorder_class)
        attributes.recorder = session.recorder
        try:
            inputs = session.inputs()
            with session.recording():
                session.set_outputs(watched.run(*inputs, session))
        except UntraceableError as error:
            raise ScopeIRError([_with_own_advice(fault) for fault in error.diagnostics]) from None
        finally:
            session.recorder.close()
        scopes = {path: short_class_name(class_name(name)) for path, name in types.items()}
        return session.finish(
            (frozen.classes if frozen else {}) | (scopes or {"": entry.name}), "torchscript"
        )

    with interrupts_deferred(), collector_paused():
        document = watched.checked(trace, trace)
    if frozen is not None and not any(frozen.classes):
        warn(
            "saving this frozen module lost its module paths, so all ops are at the root; save it unfrozen to keep them"
        )
    return document


def _with_own_advice(fault: Diagnostic) -> Diagnostic:
    """The tracer's is to export, which takes no TorchScript."""
    advice = (
        "check the shapes and dtypes of the example inputs"
        if FAILS_ON_INPUTS in fault.message
        else "in TorchScript, only shapes and constants may decide; capture the Python model, using torch.cond"
    )
    return Diagnostic(fault.message, fault.position, (*fault.notes[:-1], advice))


def _python_signature(arguments: Sequence[Any]) -> inspect.Signature:
    kind = inspect.Parameter
    return inspect.Signature(
        [
            kind(
                argument.name if argument.name.isidentifier() else f"input_{index}",
                kind.KEYWORD_ONLY if argument.kwarg_only else kind.POSITIONAL_OR_KEYWORD,
                default=argument.default_value if argument.has_default_value() else kind.empty,
            )
            for index, argument in enumerate(arguments)
        ]
    )


def _in_parameter_order(
    signature: inspect.Signature, args: Sequence[Any], names: Sequence[str] | None
) -> tuple[Sequence[Any], Sequence[str] | None]:
    """Examples from a file come in any order. If they bear the parameters' names, those decide."""
    wanted = list(signature.parameters)[: len(args)]
    if names is None or sorted(names) != sorted(wanted) or len(names) != len(args):
        for position, name in enumerate(names or ()):
            if name in wanted and wanted.index(name) != position:
                raise ScopeIRError(
                    f"the inputs are named {list(names or ())}, but the model takes {wanted}; use its names"
                )
        return args, names
    by_name = dict(zip(names, args))
    return [by_name[name] for name in wanted], None
