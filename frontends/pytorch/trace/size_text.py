"""What the bytecode shows of text that is made from a size: whether it is only a message, or the model uses it."""

from __future__ import annotations

import dis
import sys
from bisect import bisect_left, bisect_right
from types import CodeType, FrameType
from typing import Literal

from ....core.errors import Position
from ....core.performance import Memo
from ...sources import user_path
from .branches import is_ours

_Fate = Literal["dropped", "returned", "used"]
_DROPS = ("POP_TOP", "RAISE_VARARGS", "BEFORE_WITH")
_TESTS = ("COMPARE_OP", "CONTAINS_OP", "BINARY_SUBSCR", "GET_ITER", "UNPACK_SEQUENCE", "END_FOR")
_RETURNS = ("RETURN_VALUE", "YIELD_VALUE")


def is_text_used() -> bool:
    """False if it ends in `raise`, or in a call whose result is dropped, as in `print`, a log line or a check."""
    if text_position() is None:
        return False  # torch and logging make only messages.
    frame = _asking_frame()
    while frame is not None and not is_ours(frame):
        fate = _FATES[frame.f_code, frame.f_lasti] if user_path(frame.f_code.co_filename) else "returned"
        if fate != "returned":
            return fate == "used"
        frame = frame.f_back
    return True


def is_percent_formatting() -> bool:
    """`"%d" % size` asks for the plain number."""
    frame = _asking_frame()
    return frame is not None and frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2] == _PERCENT


def text_position() -> Position | None:
    """None unless the model's own code asks for the text."""
    frame = _asking_frame()
    path = frame and user_path(frame.f_code.co_filename)
    return Position(path, frame.f_lineno) if frame and path else None


def _asking_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and (is_ours(frame) or frame.f_globals.get("__name__") == "torch"):
        frame = frame.f_back
    return frame


def _fate(place: tuple[CodeType, int]) -> _Fate:
    """Of the value that the instruction leaves on the stack, and of all that is computed from it."""
    code, offset = place
    instructions = list(dis.get_instructions(code))
    offsets = [item.offset for item in instructions]
    pending, variables, fate = [bisect_right(offsets, offset)], set(), "dropped"
    while pending:
        end = _consumer(instructions, offsets, pending.pop())
        if end.opname in _RETURNS:
            fate = "returned"
        elif end.opname in ("STORE_FAST", "STORE_DEREF", "STORE_ATTR"):
            if end.argval not in variables:
                variables.add(end.argval)
                pending += [index + 1 for index, item in enumerate(instructions) if _loads(item, end.argval)]
        elif end.opname not in _DROPS:
            return "used"
    return fate


def _loads(item: dis.Instruction, name: str) -> bool:
    names = item.argval if type(item.argval) is tuple else (item.argval,)
    return "LOAD" in item.opname and item.opname != "LOAD_CONST" and name in names


def _consumer(instructions: list[dis.Instruction], offsets: list[int], index: int) -> dis.Instruction:
    """The first instruction from `index` on that takes the top of the stack and gives nothing made of it."""
    above = 0
    while True:
        item = instructions[index]
        above += dis.stack_effect(item.opcode, item.arg, jump=False)
        if item.opname in (*_RETURNS, "RAISE_VARARGS", "BEFORE_WITH") or index + 1 == len(instructions):
            return item
        if above <= 0 and item.opname in _TESTS:
            return item
        if above < 0 and item.opname.startswith(("POP_", "STORE_", "JUMP_IF")):
            return item
        above = max(above, 0)
        index = bisect_left(offsets, item.argval) if item.opname == "JUMP_FORWARD" else index + 1


_FATES = Memo(_fate)
_PERCENT = next(
    bytes([item.opcode, item.arg or 0])
    for item in dis.get_instructions(lambda a, b: a % b)
    if item.opname == "BINARY_OP"
)
