"""Errors about an op, located in the IR's text if it was read, and otherwise in the model's source."""

from xdsl.ir import Operation

from .errors import Diagnostic, Position, ScopeIRError, SourceText
from .names import kind_of, name_of
from .provenance import origin_of


def remember_text_position(op: Operation, source: SourceText, offset: int) -> None:
    op._text_position = (source, offset)  # pyright: ignore[reportAttributeAccessIssue]


def describe_op(op: Operation) -> str:
    """Such as `aten.conv2d in layer 'block.conv' (net.py:12)`."""
    text = kind_of(op)
    if (name := name_of(op)) is not None:
        text += f" '{name}'"
    if (origin := origin_of(op)) is not None:
        text += f" in layer '{origin.scope}'" if origin.scope else " at the root"
        text += f" ({origin.source})" if origin.source else ""
    return text


def op_diagnostic(op: Operation, message: str, *notes: str) -> Diagnostic:
    origin = origin_of(op)
    read_at: tuple[SourceText, int] | None = getattr(op, "_text_position", None)
    position = None
    if read_at is not None:
        position = read_at[0].position(read_at[1])
    elif origin is not None and origin.file is not None:
        position = Position(origin.file, origin.line)
    if origin is not None or (position is None and not getattr(op, "is_structural", False)):
        notes = (f"the op is {describe_op(op)}", *notes)
    return Diagnostic(message, position, notes)


def op_error(op: Operation, message: str, *notes: str) -> ScopeIRError:
    return ScopeIRError(op_diagnostic(op, message, *notes))
