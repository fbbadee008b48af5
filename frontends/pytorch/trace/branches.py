"""What the bytecode shows of a test in the model: whether it is a check, such as an `assert`, or asks for a type."""

from __future__ import annotations

import dis
import sys
from bisect import bisect_left
from types import CodeType, FrameType

from ....core.errors import Position
from ....core.performance import Memo
from ...sources import user_path

_OWN_PACKAGE = __name__.partition(".")[0]
_ALWAYS_JUMPS = ("JUMP_FORWARD", "JUMP_BACKWARD")


def outcome_that_goes_on() -> bool | None:
    """If Python is testing a condition, and one outcome can only end in `raise`: the other one."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and _passes_the_question_on(frame):
        frame = frame.f_back
    return None if frame is None else _OUTCOMES[frame.f_code, frame.f_lasti]


def type_test_in(code: CodeType) -> Position | None:
    """A line that mentions both `type` and `int`."""
    lines: dict[str, set[int]] = {"type": set(), "int": set()}
    for item in dis.get_instructions(code):
        if item.opname == "LOAD_GLOBAL" and item.argval in lines and item.positions:
            lines[item.argval].add(item.positions.lineno or code.co_firstlineno)
    both = lines["type"] & lines["int"]
    return Position(user_path(code.co_filename) or "", min(both)) if both else None


def _passes_the_question_on(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__", "")
    is_ours = module.startswith((f"{_OWN_PACKAGE}.frontends.", f"{_OWN_PACKAGE}.runtime."))
    return is_ours or (module == "torch" and frame.f_code.co_name == "__bool__")


def _outcome(place: tuple[CodeType, int]) -> bool | None:
    code, offset = place
    instructions = [
        item for item in dis.get_instructions(code) if item.opname not in ("TO_BOOL", "EXTENDED_ARG")
    ]

    def at(offset: int) -> int:
        return bisect_left(instructions, offset, key=lambda item: item.offset)

    def raises(start: int) -> bool:
        pending, seen = [start], set()
        while pending:
            item = instructions[index := pending.pop()]
            if item.opname.startswith(("RETURN", "YIELD")):
                return False
            if index not in seen and item.opname not in ("RAISE_VARARGS", "RERAISE"):
                seen.add(index)
                pending += [at(item.argval)] if item.opcode in dis.hasjrel else []
                pending += [] if item.opname.startswith(_ALWAYS_JUMPS) else [index + 1]
        return True

    test = instructions[at(offset)]
    if not (test.opname.startswith("POP_JUMP") and test.opname.endswith(("TRUE", "FALSE"))):
        return None
    jump_raises, rest_raises = raises(at(test.argval)), raises(at(offset) + 1)
    return None if jump_raises == rest_raises else test.opname.endswith("TRUE") == rest_raises


_OUTCOMES = Memo(_outcome)
