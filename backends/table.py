"""The one table of back ends. An entry's code loads on first use, so the commands start without torch."""

from __future__ import annotations

from collections.abc import Collection
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from ..core.document import Document
from ..core.errors import Diagnostic, ScopeIRError, did_you_mean, first_line
from ..core.files import PathLike


class Entry(NamedTuple):
    code: str
    """`module:name`, relative to this package."""
    options: tuple[str, ...] = ()
    suffix: str | None = None
    """For a target: a path that ends in this needs no `to`."""


BACKENDS = {
    "torch": Entry("..runtime.executor:build_module", ("objects",)),
    "onnxruntime": Entry(
        ".onnx.runtime:OnnxRuntimeProgram",
        ("observed", "opset", "translations", "providers", "session_options"),
    ),
    "iree": Entry(".iree.module:IreeProgram", ("observed", "flags")),
}
"""Each is called with a document, and gives something that is called like the model."""

TARGETS = {
    "onnx": Entry(".onnx.export:write_onnx", ("opset", "external_data", "translations"), ".onnx"),
    "torch-mlir": Entry(".torch_mlir.files:write_torch_mlir", ("weights", "dispatch_map")),
    "iree": Entry(".iree.module:write_vmfb", ("flags",), ".vmfb"),
    "model-explorer": Entry(".model_explorer:write_model_explorer"),
    "pt2": Entry(".pt2.writer:write_pt2", (), ".pt2"),
}
"""Each is called with a document, which it leaves as it is, and a path."""


def make_runner(backend: str, document: Document, **options: Any) -> Any:
    """For every back end but torch, a `CompiledProgram`."""
    return _code_of("backend", BACKENDS, backend, options)(document, **options)


def target_for(path: PathLike) -> str:
    return next((name for name, entry in TARGETS.items() if entry.suffix == Path(path).suffix), "torch-mlir")


def write_target(to: str, document: Document, path: PathLike, **options: Any) -> None:
    _code_of("to", TARGETS, to, options)(document, path, **options)


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        hint = did_you_mean(str(value), choices)
        raise ScopeIRError(f"'{name}' must be one of {', '.join(choices)}, got {value!r}{hint}")


def _code_of(parameter: str, table: dict[str, Entry], name: str, options: Collection[str]) -> Any:
    check_choice(parameter, name, table)
    for option in options:
        if option not in table[name].options:
            takers = " and ".join(other for other, entry in table.items() if option in entry.options)
            hint = f"; it is for {takers}" if takers else did_you_mean(option, table[name].options)
            raise ScopeIRError(f"{name} has no option '{option}'{hint}")
    module, _, attribute = table[name].code.partition(":")
    return getattr(import_module(module, __package__), attribute)


def require(module: str, extra: str) -> Any:
    """Import a module that an optional extra installs."""
    try:
        return import_module(module)
    except ImportError as error:
        message = f"this needs {module}, which cannot be imported ({first_line(error)})"
        raise ScopeIRError(
            Diagnostic(message, notes=(f"install it: pip install 'scopeir[{extra}]'",))
        ) from None
