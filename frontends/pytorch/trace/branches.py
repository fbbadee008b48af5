"""Tells a check, such as an `assert`, from a true branch, by the bytecode that is running."""

from __future__ import annotations

import dis
import sys
from types import CodeType, FrameType

from ....core.performance import Memo

_OWN_PACKAGE = __name__.partition(".")[0]
_ALWAYS_JUMPS = ("JUMP_FORWARD", "JUMP_BACKWARD")


def outcome_that_goes_on() -> bool | None:
    """If Python is testing a condition, and one outcome leads straight to `raise`: the other one."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and _passes_the_question_on(frame):
        frame = frame.f_back
    return None if frame is None else _OUTCOMES[frame.f_code, frame.f_lasti]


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
        return next(index for index, item in enumerate(instructions) if item.offset >= offset)

    def raises(index: int) -> bool:
        for _ in instructions:
            item = instructions[index]
            if item.opname in _ALWAYS_JUMPS:
                index = at(item.argval)
            elif item.opcode in dis.hasjrel or item.opname.startswith(
                ("RETURN", "YIELD", "RAISE", "RERAISE")
            ):
                return item.opname == "RAISE_VARARGS"
            else:
                index += 1
        return False

    test = instructions[at(offset)]
    if not (test.opname.startswith("POP_JUMP") and test.opname.endswith(("TRUE", "FALSE"))):
        return None
    jump_raises, rest_raises = raises(at(test.argval)), raises(at(offset) + 1)
    return None if jump_raises == rest_raises else test.opname.endswith("TRUE") == rest_raises


_OUTCOMES = Memo(_outcome)
