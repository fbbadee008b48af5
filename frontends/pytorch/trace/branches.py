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
_OWN_MODULES = (f"{_OWN_PACKAGE}.frontends.", f"{_OWN_PACKAGE}.runtime.")
_ALWAYS_JUMPS = ("JUMP_FORWARD", "JUMP_BACKWARD")


def outcome_that_goes_on() -> bool | None:
    """If Python is testing a condition, and one outcome can only end in `raise`: the other one."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and _passes_the_question_on(frame):
        frame = frame.f_back
    return None if frame is None else _OUTCOMES[frame.f_code, frame.f_lasti]


def type_test_in(code: CodeType) -> Position | None:
    """A line that mentions `int` and asks for a type, with `type`, `__class__` or `case int()`."""
    if "int" not in code.co_names:
        return None
    asks, mentions = set(), set()
    for item in dis.get_instructions(code):
        line = (item.positions and item.positions.lineno) or code.co_firstlineno
        step = item.opname, item.argval
        if item.opname == "MATCH_CLASS" or step in (("LOAD_GLOBAL", "type"), ("LOAD_ATTR", "__class__")):
            asks.add(line)
        elif step == ("LOAD_GLOBAL", "int"):
            mentions.add(line)
    both = asks & mentions
    return Position(user_path(code.co_filename) or "", min(both)) if both else None


def is_tested_by_identity(frame: FrameType) -> bool:
    """Whether the frame goes on to ask `is True` or `is False` of what it is computing."""
    return _IDENTITY_TESTS[frame.f_code, frame.f_lasti]


def _has_identity_test(place: tuple[CodeType, int]) -> bool:
    code, offset = place
    if user_path(code.co_filename) is None or bool not in map(type, code.co_consts):
        return False
    instructions = list(dis.get_instructions(code))
    tested = [
        value
        for value, constant, test in zip(instructions, instructions[1:], instructions[2:])
        if test.opname == "IS_OP" and type(constant.argval) is bool
    ]
    following = next(item for item in instructions if item.offset > offset)
    variable = following.argval if following.opname == "STORE_FAST" else None
    return any(value.offset == offset or (variable and value.argval == variable) for value in tested)


def is_ours(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").startswith(_OWN_MODULES)


def _passes_the_question_on(frame: FrameType) -> bool:
    return is_ours(frame) or (frame.f_globals.get("__name__"), frame.f_code.co_name) == ("torch", "__bool__")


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
_IDENTITY_TESTS = Memo(_has_identity_test)
