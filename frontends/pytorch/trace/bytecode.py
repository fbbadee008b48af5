"""What the bytecode of the model shows about the value that it is computing."""

from __future__ import annotations

import dis
import re
import sys
from bisect import bisect_left, bisect_right
from collections import Counter
from itertools import pairwise
from types import CodeType, FrameType
from typing import Any, Literal

from ....core.performance import Memo
from ...sources import user_path

Place = tuple[CodeType, int]
"""An instruction, by its offset."""

_OWN_PACKAGE = __name__.partition(".")[0]
_OWN_MODULES = tuple(f"{_OWN_PACKAGE}.{folder}." for folder in ("frontends", "rewriting", "runtime"))
_ALWAYS_JUMPS = ("JUMP_FORWARD", "JUMP_BACKWARD")
_DROPS = ("POP_TOP", "RAISE_VARARGS", "BEFORE_WITH")
_TESTS = ("COMPARE_OP", "CONTAINS_OP", "BINARY_SUBSCR", "GET_ITER", "UNPACK_SEQUENCE", "END_FOR")
_DESCRIPTIONS = ("shape", "size", "dim", "ndim", "numel", "dtype", "device")
"""What these tell of a tensor does not depend on its values."""
_RETURNS = ("RETURN_VALUE", "YIELD_VALUE")


def place_of(frame: FrameType) -> Place:
    return frame.f_code, frame.f_lasti


def outcome_that_goes_on() -> bool | None:
    """If Python is testing a condition, and one outcome can only end in `raise`: the other one."""
    frame = _asking_frame(only="__bool__")
    return frame and _OUTCOMES[place_of(frame)]


def is_text_used() -> bool:
    """False if it ends in `raise`, or in a call whose result is dropped, as in `print`, a log line or a check."""
    frame = _asking_frame()
    if frame is None or user_path(frame.f_code.co_filename) is None:
        return False  # torch and logging make only messages.
    while frame is not None and not _is_ours(frame):
        fate = _FATES[place_of(frame)] if user_path(frame.f_code.co_filename) else "returned"
        if fate != "returned":
            return fate == "used"
        frame = frame.f_back
    return True


def is_percent_formatting() -> bool:
    """`"%d" % size` asks for the plain number."""
    frame = _asking_frame()
    return frame is not None and frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2] == _PERCENT


def is_read_again(caller: FrameType, argument: Any) -> bool:
    """Whether a variable holds this argument of the running call, and the caller reads it elsewhere too."""
    names = _READ_TWICE[place_of(caller)]
    return bool(names) and any(value is argument and name in names for name, value in caller.f_locals.items())


def is_type_asked() -> bool:
    """Whether the caller goes on to compare `type()` of the running call's result with a type of numbers."""
    frame = _asking_frame()
    return frame is not None and _ASKS_TYPE[place_of(frame)]


def _is_ours(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").startswith(_OWN_MODULES)


def _asking_frame(only: str | None = None) -> FrameType | None:
    """The innermost one outside scopeir and the methods of torch's symbols, or `only` one of those."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and (
        _is_ours(frame)
        or (frame.f_globals.get("__name__") == "torch" and only in (None, frame.f_code.co_name))
    ):
        frame = frame.f_back
    return frame


def _outcome(place: Place) -> bool | None:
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


def _has_identity_test(place: Place) -> bool:
    """Whether the code goes on to ask `is True` or `is False` of the instruction's result."""
    code, offset = place
    if bool not in map(type, code.co_consts):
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


def _asks_type(place: Place) -> bool:
    code, offset = place
    if "type" not in code.co_names or {"int", "float", "bool"}.isdisjoint(code.co_names):
        return False
    instructions = [item for item in dis.get_instructions(code) if item.opname != "PRECALL"]
    starts = {_start(item) for item in instructions if item.opname == "LOAD_GLOBAL" and item.argval == "type"}
    rest = [item for item in instructions if item.offset >= offset]
    variable = rest[1].argval if rest[1].opname.startswith(("STORE_FAST", "STORE_DEREF")) else None
    variable = variable[0] if type(variable) is tuple else variable
    return any(
        (value is rest[0] or (variable and _loads(value, variable)))
        and call.opname == "CALL"
        and _start(call) in starts
        and _FATES[code, call.offset] != "dropped"
        for value, call in pairwise(rest)
    )


def _start(item: dis.Instruction) -> Any:
    """A call starts in the source where its callee does."""
    return item.positions and (item.positions.lineno, item.positions.col_offset)


def _fate(place: Place) -> Literal["dropped", "returned", "used"]:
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


def _read_twice(place: Place) -> set[str]:
    """The variables that the code reads more than once between the assignments around this offset."""
    code, offset = place
    reads, assigned_later = Counter[str](), set()
    instructions = list(dis.get_instructions(code))
    for previous, instruction, following in zip(instructions, instructions[1:], instructions[2:]):
        if instruction.opname.startswith(("LOAD_FAST", "LOAD_DEREF", "STORE_FAST", "STORE_DEREF")):
            names = instruction.argval if type(instruction.argval) is tuple else (instruction.argval,)
            # Python 3.13 has instructions for two variables, such as STORE_FAST_LOAD_FAST.
            for name, action in zip(names, re.findall("LOAD|STORE", instruction.opname)):
                if action == "LOAD":
                    is_attribute = name == names[-1] and following.opname in ("LOAD_ATTR", "LOAD_METHOD")
                    is_description = is_attribute and following.argval in _DESCRIPTIONS
                    reads[name] += name not in assigned_later and not is_description
                elif instruction.offset > offset:
                    assigned_later.add(name)
                else:
                    reads[name] = int(previous.opname == "COPY")  # `:=` also passes the value on.
    return {name for name, count in reads.items() if count > 1}


is_tested_by_identity = Memo(_has_identity_test).__getitem__
_OUTCOMES, _FATES, _READ_TWICE = Memo(_outcome), Memo(_fate), Memo(_read_twice)
_ASKS_TYPE = Memo(_asks_type)
_PERCENT = next(
    bytes([item.opcode, item.arg or 0])
    for item in dis.get_instructions(lambda a, b: a % b)
    if item.opname == "BINARY_OP"
)
