"""Errors of a capture, located at the user's own source line."""

import traceback

from xdsl.dialects.builtin import LocationAttr

from ...core.errors import Diagnostic, Position, ScopeIRError, first_line
from ...core.provenance import origins
from ...core.xdsl_private import UNKNOWN_LOCATION
from ..sources import user_path

TRY_COMPILE = 'or keep the Python and use torch.compile(model, backend="scopeir")'


def located_error(location: LocationAttr | None, error: ScopeIRError | str) -> ScopeIRError:
    """The error, at the user's source line and with the layer."""
    fault = error.diagnostics[0] if isinstance(error, ScopeIRError) else Diagnostic(error)
    origin = next(iter(origins(location or UNKNOWN_LOCATION)), None)
    if origin is None or fault.position is not None:
        return ScopeIRError(fault)
    position = None if origin.file is None else Position(origin.file, origin.line)
    layer = (f"in layer '{origin.scope}'",) if origin.scope else ()
    return ScopeIRError(Diagnostic(fault.message, position, (*layer, *fault.notes)))


def model_code_error(error: Exception, lead: str) -> ScopeIRError:
    """One message for a failure while the model ran, at the innermost line of the user's."""
    position = None
    for frame, line in traceback.walk_tb(error.__traceback__):
        is_generated = frame.f_code.co_filename == "<string>" and "__name__" not in frame.f_globals
        if not is_generated and (path := user_path(frame.f_code.co_filename)) is not None:
            position = Position(path, line)
    notes: tuple[str, ...] = ()
    if "data-dependent" in str(error)[:300] or "DataDependent" in type(error).__name__:
        notes = (
            f"Python code depends on a tensor's values here; use torch.cond or torch.where, {TRY_COMPILE}",
        )
    elif "Constraints violated" in str(error):
        lines = str(error).partition("The error above occurred")[0].splitlines()[1:12]
        notes = tuple(line.strip(" -") for line in lines if line.strip() and "TORCH" not in line)
    return ScopeIRError(Diagnostic(f"{lead}: {type(error).__name__}: {first_line(error)}", position, notes))
