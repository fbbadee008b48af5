"""Read a pickle as plain data: whatever it would import or call becomes an inert record.

`pickletools` decodes the opcodes and the small stack machine here builds the values. A subclass of
`pickle.Unpickler` would not do: it rejects what TorchScript writes for enums and byte strings, and
a hostile stream can make it allocate or hash without bound.
"""

from __future__ import annotations

import io
import pickletools
import re
from collections.abc import Callable, Sequence
from typing import IO, Any, NamedTuple

from ....core.errors import ScopeIRError
from ....core.limits import MAX_INTEGER_BITS

MAX_PICKLE_NESTING = 200
_MAX_KEY_LENGTH = 16
# Runs of one-byte integers are most of a trace's debug records, so they are taken whole.
_SMALL_INTEGERS = re.compile(rb"(?:K.)++", re.DOTALL)


class PickleError(ScopeIRError):
    """A pickle is malformed, or past a limit."""


class Global:
    """A name that the pickle asked to import."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name


class Record:
    """A call that the pickle asked for, and the state that it then gave to the result."""

    __slots__ = ("args", "name", "state")

    def __init__(self, name: str, args: tuple[Any, ...]) -> None:
        self.name = name
        self.args = args
        self.state: Any = None

    def __repr__(self) -> str:
        state = "" if self.state is None else f"(state={self.state!r})"
        return f"{self.name}{self.args!r}{state}"


# These two are spelled as torch.utils.show_pickle spells them.
PERSISTENT_ID = "pers.obj"
INVALID_TEXT = "builtin.UnicodeDecodeError"


class Extent(NamedTuple):
    """How large a value is once everything that it shares is written out."""

    size: int
    """A lower bound on the length of its `repr`."""
    depth: int


def load_inert(data: bytes) -> Any:
    """The value of a pickle, made of builtin containers, scalars, `Global` and `Record`.

    It may be cyclic, or far larger than `data`: call `measure` before walking all of it.
    """
    stream = io.BytesIO(data)
    machine = _Machine()
    read = stream.read
    try:
        while (code := read(1)) != b".":
            if code == b"K" and (run := _SMALL_INTEGERS.match(data, stream.tell() - 1)):
                machine.stack += run[0][1::2]
                stream.seek(run.end())
                continue
            if code not in _OPCODES:
                raise ValueError(f"unsupported opcode {code!r}" if code else "it ends early")
            read_argument, step = _OPCODES[code]
            step(machine, read_argument(stream) if read_argument else None)
        return machine.stack.pop()
    except (IndexError, KeyError):
        reason = "it refers to a value that is not there"
    except (ValueError, OverflowError, DeprecationWarning) as error:
        reason = str(error)[:200]
    raise PickleError(f"malformed pickle at byte {stream.tell()}: {reason}")


def measure(value: Any) -> Extent:
    """The extent of a value, in time linear in the pickle. Refuses cycles and deep nesting."""
    known: dict[int, tuple[int, int]] = {}

    def visit(container: Any, level: int) -> tuple[int, int]:
        if level > MAX_PICKLE_NESTING:
            raise PickleError(f"the pickle is cyclic, or nested more than {MAX_PICKLE_NESTING} deep")
        size = len(container.name) if type(container) is Record else 1
        depth = 0
        for part in parts(container):
            kind = type(part)
            if kind in _CONTAINERS:
                part_size, part_depth = known.get(id(part)) or visit(part, level + 1)
                size += part_size
                depth = max(depth, part_depth)
            elif kind is str or kind is bytes:
                size += len(part) + 1
            elif kind is Global:
                size += len(part.name)
            else:
                size += 1 + (part.bit_length() // 4 if kind is int else 0)
        if level + depth > MAX_PICKLE_NESTING:
            raise PickleError(f"the pickle is nested more than {MAX_PICKLE_NESTING} deep")
        known[id(container)] = (size, depth + 1)
        return size, depth + 1

    size, depth = visit([value], 0)
    return Extent(size - 1, depth)


def parts(value: Any) -> Sequence[Any]:
    """The values directly inside a value."""
    kind = type(value)
    if kind is Record:
        return (*value.args, value.state)
    if kind is dict:
        return (*value, *value.values())
    return value if kind is list or kind is tuple else ()


_CONTAINERS = frozenset({Record, dict, list, tuple})


class _Machine:
    """The pickle machine's state, with one method for each family of opcodes."""

    def __init__(self) -> None:
        self.stack: list[Any] = []
        self.below_marks: list[list[Any]] = []
        self.memo: dict[int, Any] = {}

    def ignore(self, _: Any) -> None:
        pass

    def push(self, value: Any) -> None:
        self.stack.append(value)

    def push_integer(self, value: int) -> None:
        if value.bit_length() > MAX_INTEGER_BITS:
            raise ValueError(f"an integer has more than {MAX_INTEGER_BITS} bits")
        self.stack.append(value)

    def push_text(self, encoded: bytes) -> None:
        # A custom class may keep binary state in a TorchScript string.
        try:
            self.stack.append(str(encoded, "utf-8", "surrogatepass"))
        except UnicodeDecodeError as error:
            self.stack.append(Record(INVALID_TEXT, (str(error),)))

    def mark(self, _: Any) -> None:
        self.below_marks.append(self.stack)
        self.stack = []

    def take_marked(self, _: Any = None) -> list[Any]:
        items, self.stack = self.stack, self.below_marks.pop()
        return items

    def take(self, count: int) -> list[Any]:
        if len(self.stack) < count:
            raise IndexError
        items = self.stack[-count:]
        del self.stack[-count:]
        return items

    def put(self, index: int | None) -> None:
        if index is not None and not 0 <= index < 1 << 32:
            raise ValueError("a memo index is out of range")
        self.memo[len(self.memo) if index is None else index] = self.stack[-1]

    def get(self, index: int) -> None:
        self.stack.append(self.memo[index])

    def push_global(self, name: str | None) -> None:
        module, member = self.take(2) if name is None else name.split(" ", 1)
        if type(module) is not str or type(member) is not str or len(module) + len(member) > 4096:
            raise ValueError("a global has no usable name")
        self.stack.append(Global(f"{module}.{member}"))

    def call(self, _: Any) -> None:
        function, args = self.take(2)
        if type(function) is not Global and type(function) is not Record:
            raise ValueError("it calls something that is not a global")
        # TorchScript passes an enum's value bare.
        self.stack.append(Record(function.name, args if type(args) is tuple else (args,)))

    def build(self, _: Any) -> None:
        state = self.stack.pop()
        if type(self.stack[-1]) is not Record:
            raise ValueError("it gives state to something that is not an object")
        self.stack[-1].state = state

    def contents(self, kind: type) -> Any:
        """The container to fill. An object that is filled like one keeps the items as its state."""
        target = self.stack[-1]
        if type(target) is Record:
            if target.state is None:
                target.state = kind()
            target = target.state
        if type(target) is not kind:
            raise ValueError(f"it adds items to something that is not a {kind.__name__}")
        return target

    def extend(self, items: list[Any]) -> None:
        self.contents(list).extend(items)

    def update(self, items: list[Any]) -> None:
        target = self.contents(dict)
        for key, value in zip(items[::2], items[1::2], strict=True):
            # Hashing nested tuples can take exponential time, or overflow the C stack.
            pieces: Sequence[Any] = key if type(key) is tuple and len(key) <= _MAX_KEY_LENGTH else (key,)
            for piece in pieces:
                if isinstance(piece, tuple | list | dict) or (type(piece) is int and piece.bit_length() > 64):
                    raise ValueError("a dictionary key is too complex")
            target[key] = value

    def push_dict(self, _: Any) -> None:
        items = self.take_marked()
        self.stack.append({})
        self.update(items)


_Step = Callable[[_Machine, Any], object]

_STEPS: dict[str, _Step] = {
    "PROTO FRAME": _Machine.ignore,
    "NONE BININT BININT1 BININT2 FLOAT BINFLOAT UNICODE STRING BINSTRING SHORT_BINSTRING "
    "BINBYTES SHORT_BINBYTES BINBYTES8 BYTEARRAY8 SHORT_BINUNICODE BINUNICODE8": _Machine.push,
    "INT LONG LONG1 LONG4": _Machine.push_integer,
    "BINUNICODE": _Machine.push_text,
    "NEWTRUE": lambda m, _: m.push(True),
    "NEWFALSE": lambda m, _: m.push(False),
    "EMPTY_LIST": lambda m, _: m.push([]),
    "EMPTY_DICT": lambda m, _: m.push({}),
    "EMPTY_TUPLE": lambda m, _: m.push(()),
    "EMPTY_SET": lambda m, _: m.push(Record("builtins.set", ())),
    "FROZENSET": lambda m, _: m.push(Record("builtins.frozenset", (m.take_marked(),))),
    "TUPLE1": lambda m, _: m.push(tuple(m.take(1))),
    "TUPLE2": lambda m, _: m.push(tuple(m.take(2))),
    "TUPLE3": lambda m, _: m.push(tuple(m.take(3))),
    "TUPLE": lambda m, _: m.push(tuple(m.take_marked())),
    "LIST": lambda m, _: m.push(m.take_marked()),
    "DICT": _Machine.push_dict,
    "APPEND": lambda m, _: m.extend(m.take(1)),
    "APPENDS ADDITEMS": lambda m, _: m.extend(m.take_marked()),
    "SETITEM": lambda m, _: m.update(m.take(2)),
    "SETITEMS": lambda m, _: m.update(m.take_marked()),
    "MARK": _Machine.mark,
    "POP_MARK": _Machine.take_marked,
    "POP": lambda m, _: m.take(1),
    "DUP": lambda m, _: m.push(m.stack[-1]),
    "PUT BINPUT LONG_BINPUT MEMOIZE": _Machine.put,
    "GET BINGET LONG_BINGET": _Machine.get,
    "GLOBAL STACK_GLOBAL": _Machine.push_global,
    "REDUCE NEWOBJ": _Machine.call,
    "BUILD": _Machine.build,
    "BINPERSID": lambda m, _: m.push(Record(PERSISTENT_ID, (m.stack.pop(),))),
}


def _read_line(stream: IO[bytes]) -> str:
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise ValueError("it ends early")
    return line[:-1].decode()


def _opcode_table() -> dict[bytes, tuple[Callable[[Any], Any] | None, _Step]]:
    steps = {name: step for names, step in _STEPS.items() for name in names.split()}
    readers = {op.name: op.arg.reader for op in pickletools.opcodes if op.arg}
    readers["BINUNICODE"] = readers["BINBYTES"]
    readers["BYTEARRAY8"] = readers["BINBYTES8"]
    # The stock reader takes names for ASCII, and TorchScript writes UTF-8.
    readers["GLOBAL"] = lambda stream: f"{_read_line(stream)} {_read_line(stream)}"
    return {
        op.code.encode("latin-1"): (readers.get(op.name), steps[op.name])
        for op in pickletools.opcodes
        if op.name in steps
    }


_OPCODES = _opcode_table()
