"""The layer and the source line that are running now, read off Python's stack.

Reading frames needs no hooks on the model, holds per thread, and sees `child.forward(x)` and `child.encode(x)`.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Sequence
from types import CodeType, FrameType
from typing import Any, NamedTuple

from torch import nn
from xdsl.dialects.builtin import LocationAttr

from ....core.performance import Memo
from ....core.provenance import CallLabels, enclosing_calls, is_within, make_location
from ....runtime.trees import class_name_of
from ...python_state.patches import allow_interrupt
from ...sources import user_path
from ..records.module_stacks import short_class_name
from .example_call import FunctionModule


class _ModuleCall(NamedTuple):
    module: int
    path: str
    label: str


_Entry = tuple[FrameType, tuple[_ModuleCall, ...], FrameType | None]
"""A frame; the module calls in progress there, innermost first; and the innermost frame of the user's."""


# Holding one of torch's other frames would keep alive the guards in its variables, which changes dispatch.
_LAYER_FILES = re.compile(r"torch[/\\](?:nn[/\\](?!functional)|ao[/\\])")
_WATCHED_PATHS = Memo[str, str | None](lambda file: user_path(file) or (_LAYER_FILES.search(file) and ""))
"""The path of a file of the user's, an empty one for torch's layers, and None for any other."""


_CALLS_FORWARD = ("forward", "__call__", "_call_impl", "_wrapped_call_impl")


def _is_export_wrapper(code: CodeType) -> bool:
    """make_fx compiles a lambda from a string, under the file name that `python -c` has too."""
    return code.co_filename == "<string>" and code.co_name == "<lambda>" and code.co_names == ("fn",)


def _class_name(module: nn.Module) -> str:
    if isinstance(module, FunctionModule):
        return module.function_name
    return _CLASS_NAMES[class_name_of(type(module))]


_CLASS_NAMES = Memo(short_class_name)


def scope_table(modules: Iterable[tuple[str, nn.Module]]) -> dict[str, str]:
    return {path: _class_name(module) for path, module in modules}


class StackWatcher:
    """Make it in the function that runs the model: the frames of that function and its callers are ignored."""

    def __init__(self, modules: Iterable[tuple[str, nn.Module]]) -> None:
        # Keyed by the attribute dict, which export's stand-ins for shared modules have in common with them.
        self._paths: dict[int, list[str]] = {}
        for path, module in modules:
            self._paths.setdefault(id(vars(module)), []).append(path)
        self.user_code: dict[int, CodeType] = {}
        """The functions of the user's that have run an op, by id: code is slow to hash."""
        self._labels = CallLabels()
        self._stack: list[_Entry] = [(sys._getframe(1), (), None)]
        self._frames = {self._stack[0][0]}
        self._inner_calls: dict[tuple[Any, ...], tuple[_ModuleCall, ...]] = {}
        self._entries: set[tuple[str, str]] = set()
        """Each layer that has run, after the innermost running one that holds it."""
        self._without_forward: set[str] = set()
        """The layers that were entered by another method, such as `encode`."""
        self._locations: dict[tuple[str, Any], LocationAttr] = {}

    def close(self) -> None:
        """Let go of the frames, and so of the tensors in their variables."""
        self._stack.clear()
        self._frames.clear()
        self._inner_calls.clear()

    def bypassed_layers(self) -> set[str]:
        """Those that have run, and whose inner layers or methods have also run without their `forward`."""
        skipped = {
            outer
            for held, path in self._entries
            for outer in enclosing_calls(path)[:-1]
            if len(outer) > len(held)
        }
        return (skipped & {path for _, path in self._entries}) | (self._without_forward - {""})

    def location(
        self, inner: Sequence[tuple[Any, Any]] = (), source: tuple[str | None, int] = (None, 0), skip: int = 0
    ) -> LocationAttr:
        """The current location. `inner` adds calls that have no frames, each a unique key and a module.

        The caller may `skip` frames that it knows to be scopeir's.
        """
        allow_interrupt()
        _, calls, frame = self._current(sys._getframe(1 + skip))
        for key, module in inner:
            if (known := self._inner_calls.get((calls, key))) is None:
                known = self._inner_calls[calls, key] = self._enter(module, calls)
            calls = known
        if source[0] is None and frame is not None:
            source = _WATCHED_PATHS[frame.f_code.co_filename], frame.f_lineno
        label = calls[0].label if calls else ""
        if (location := self._locations.get((label, source))) is None:
            location = self._locations[label, source] = make_location(label, *source)
        return location

    def _current(self, frame: FrameType | None) -> _Entry:
        stack, frames = self._stack, self._frames
        fresh: list[FrameType] = []
        while frame is not None and frame not in frames:
            if _WATCHED_PATHS[frame.f_code.co_filename] is not None:
                fresh.append(frame)
            frame = frame.f_back
        while stack[-1][0] is not frame and len(stack) > 1:
            frames.remove(stack.pop()[0])
        _, calls, source = stack[-1]
        for frame in reversed(fresh):
            code = frame.f_code
            if code.co_argcount and code.co_varnames[0] == "self":
                outer, calls = calls, self._enter(frame.f_locals.get("self"), calls)
                if code.co_name not in _CALLS_FORWARD and calls and calls[0] not in outer:
                    self._without_forward.add(calls[0].path)
            if _WATCHED_PATHS[code.co_filename] and not _is_export_wrapper(code):
                source = frame
                self.user_code[id(code)] = code
            frames.add(frame)
            stack.append((frame, calls, source))
        return stack[-1]

    def _enter(self, module: Any, calls: tuple[_ModuleCall, ...]) -> tuple[_ModuleCall, ...]:
        if not isinstance(module, nn.Module) or (identity := id(vars(module))) not in self._paths:
            return calls
        for call in calls:
            if call.module == identity:
                return calls if call is calls[0] else (call, *calls)
        # A shared module takes the path that lies under the nearest of its callers, or else its first.
        paths = self._paths[identity]
        path = paths[0]
        if len(paths) > 1:
            path = next((path for call in calls for path in paths if is_within(path, call.path)), path)
        self._entries.add((next((call.path for call in calls if is_within(path, call.path)), ""), path))
        return (_ModuleCall(identity, path, self._labels.enter(path, [call.label for call in calls])), *calls)
