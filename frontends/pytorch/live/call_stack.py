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
from ....core.provenance import CallLabels, is_within, make_location
from ....runtime.trees import class_name_of
from ...python_state.patches import allow_interrupt
from ...sources import user_path
from ..records.module_stacks import short_class_name
from .example_call import FunctionModule


class _ModuleCall(NamedTuple):
    module: int
    path: str
    label: str


class _Entry(NamedTuple):
    frame: FrameType
    calls: tuple[_ModuleCall, ...]
    """The module calls in progress, innermost first."""
    source: FrameType | None
    """The innermost frame of the user's, up to here."""


# Holding one of torch's other frames would keep alive the guards in its variables, which changes dispatch.
_LAYER_FILES = re.compile(r"torch[/\\](?:nn[/\\](?!functional)|ao[/\\])")
_IS_WATCHED = Memo[str, bool](
    lambda file: user_path(file) is not None or _LAYER_FILES.search(file) is not None
)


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
        self._stack = [_Entry(sys._getframe(1), (), None)]
        self._depths = {self._stack[0].frame: 0}
        self._inner_calls: dict[tuple[Any, ...], tuple[_ModuleCall, ...]] = {}
        self._locations: dict[tuple[str, str | None, int], LocationAttr] = {}

    def close(self) -> None:
        """Let go of the frames, and so of the tensors in their variables."""
        self._stack.clear()
        self._depths.clear()
        self._inner_calls.clear()

    def location(
        self, inner: Sequence[tuple[Any, Any]] = (), source: tuple[str | None, int] = (None, 0)
    ) -> LocationAttr:
        """The current location. `inner` adds calls that have no frames, each a unique key and a module."""
        allow_interrupt()
        entry = self._current(sys._getframe(1))
        calls = entry.calls
        for key, module in inner:
            if (known := self._inner_calls.get((calls, key))) is None:
                known = self._inner_calls[calls, key] = self._enter(module, calls)
            calls = known
        if source[0] is None and entry.source is not None:
            source = user_path(entry.source.f_code.co_filename), entry.source.f_lineno
        key = (calls[0].label if calls else "", *source)
        location = self._locations.get(key)
        if location is None:
            location = self._locations[key] = make_location(*key)
        return location

    def _current(self, frame: FrameType | None) -> _Entry:
        stack, depths = self._stack, self._depths
        fresh: list[FrameType] = []
        while frame is not None and frame not in depths:
            if _IS_WATCHED[frame.f_code.co_filename]:
                fresh.append(frame)
            frame = frame.f_back
        depth = 0 if frame is None else depths[frame]
        while len(stack) > depth + 1:
            del depths[stack.pop().frame]
        _, calls, source = stack[-1]
        for frame in reversed(fresh):
            code = frame.f_code
            if code.co_argcount and code.co_varnames[0] == "self":
                calls = self._enter(frame.f_locals.get("self"), calls)
            if user_path(code.co_filename) is not None and not _is_export_wrapper(code):
                source = frame
                self.user_code[id(code)] = code
            depths[frame] = len(stack)
            stack.append(_Entry(frame, calls, source))
        return stack[-1]

    def _enter(self, module: Any, calls: tuple[_ModuleCall, ...]) -> tuple[_ModuleCall, ...]:
        if not isinstance(module, nn.Module) or (identity := id(vars(module))) not in self._paths:
            return calls
        for call in calls:
            if call.module == identity:
                return calls if call is calls[0] else (call, *calls)
        # A shared module takes the path that lies under the nearest of its callers, or else its first.
        paths = self._paths[identity]
        path = next((path for call in calls for path in paths if is_within(path, call.path)), paths[0])
        return (_ModuleCall(identity, path, self._labels.enter(path, [call.label for call in calls])), *calls)
