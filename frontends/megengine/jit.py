"""`trace`, which records a function so that it can be dumped as scopeir's IR."""

from __future__ import annotations

import functools
import io
import os
from collections.abc import Callable, Sequence
from typing import IO, Any

from ...core.document import Document
from ...core.errors import ScopeIRError, warn
from ...core.files import PathLike
from ...text.printer import print_module
from ...text.saving import save_document, save_weights_beside
from ..python_state.snapshot import Snapshot
from .tensor import Tensor
from .tracing.capture import Capture, capture, to_document
from .tracing.later_calls import checked_capture, state_roots
from .tracing.recording import Recording, active_recording
from .tracing.unsupported import refuse_missing

__all__ = ["trace"]


class trace:
    """Wraps a function or a module. Each call runs it and records it; `dump` saves the latest record.

    `symbolic`, `capture_as_const` and MegEngine's other options are accepted and change nothing: shapes are
    always plain integers, and whatever is not an argument is always a constant.
    """

    def __new__(cls, function: Callable[..., Any] | None = None, *args: Any, **options: Any) -> Any:
        return functools.partial(cls, **options) if function is None else super().__new__(cls)

    def __init__(
        self,
        function: Callable[..., Any] | None = None,
        symbolic: bool = False,
        capture_as_const: bool = False,
        **options: Any,
    ) -> None:
        if not callable(function):
            raise ScopeIRError(f"trace needs a function or a Module, not a {type(function).__name__}")
        self.__wrapped__ = function
        self._latest: Capture | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if active_recording() is not None:
            return self.__wrapped__(*args, **kwargs)
        snapshot = Snapshot(state_roots(self.__wrapped__), Tensor)
        self._latest, self._call = capture(self.__wrapped__, args, kwargs, Recording()), (args, kwargs)
        self._latest.changed = [place.name for place in snapshot.changes()]
        self._latest.changed += [tensor._full_name for tensor in self._latest.recording.overwritten]
        return self._latest.result

    def dump(
        self,
        file: PathLike | IO[Any],
        *,
        arg_names: str | Sequence[str | None] | None = None,
        output_names: str | Sequence[str] | None = None,
        keep_var_name: int = 1,
        keep_opr_name: bool = False,
        freeze_first_call: bool = False,
        **options: Any,
    ) -> None:
        """Write the program in the `mge` dialect to a path or an open file, and its weights beside it.

        The function is called again, to refuse it if the record holds for one call only. MegEngine's other
        options concern its own format and optimizer. They are accepted and change nothing.
        """
        if self._latest is None:
            raise ScopeIRError("there is nothing to dump yet; call the traced function once first")
        if options.get("append"):
            raise ScopeIRError("`append=True` is not supported; dump each program to a file of its own")
        if not freeze_first_call:
            checked_capture(
                self.__wrapped__, *self._call, False, self._latest if self._latest.changed else None
            )
        document = to_document(self._latest, arg_names, output_names, keep_opr_name, bool(keep_var_name))
        if isinstance(file, str | os.PathLike):
            save_document(document, file)
        else:
            _write_to_stream(document, file)


def _write_to_stream(document: Document, stream: IO[Any]) -> None:
    path = getattr(stream, "name", None)
    if document.weights and isinstance(path, str) and os.path.isfile(path):
        save_weights_beside(document, path)
    elif document.weights:
        warn("the weights were not written, since the stream is not a file; dump to a path to keep them")
    text = print_module(document.module)
    stream.write(text if isinstance(stream, io.TextIOBase) else text.encode())


__getattr__ = refuse_missing(globals())
