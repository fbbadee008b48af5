"""Which files are the user's, and how their paths are written, the same on every machine."""

import os
import re
import sys
import sysconfig
from pathlib import Path
from types import FrameType

from ..core.errors import Position
from ..core.performance import Memo

_PACKAGE = Path(__file__).parent.parent
_OWN_FOLDERS = tuple(
    f"{(_PACKAGE / name).as_posix()}/"
    for name in (
        "analysis",
        "api",
        "backends",
        "core",
        "dialects",
        "frontends",
        "passes",
        "reports",
        "rewriting",
        "runtime",
        "text",
        "tools",
    )
)
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).as_posix() + "/"
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/(.*)")
_TORCH_CHECKOUT = re.compile(
    r"(?:^|/)torch/(?:nn|fx|ao|jit|utils|export|amp|autograd|_\w+|functional|overrides)[/.]"
)
_GENERATED = ("<eval_with_key>", "<frozen ", "<lambda>", "<torch")
_FRAME = re.compile(r'File "([^"\n]*)", line (\d{1,9})')


def user_path(file: str) -> str | None:
    """An installed file's path within its package, else its bare name; None if it is torch's, Python's or ours."""
    return _USER_PATHS[file]


def _user_path(file: str) -> str | None:
    file = file.replace("\\", "/")
    if file.startswith((*_GENERATED, *_OWN_FOLDERS)):
        return None
    if installed := _INSTALLED.fullmatch(file):
        return None if installed[1].startswith(("torch/", "scopeir/", "typing_extensions")) else installed[1]
    if file.startswith(_STANDARD_LIBRARY) or _TORCH_CHECKOUT.search(file):
        return None
    if not (file.startswith("/") or file[1:3] == ":/"):
        return file if not file.startswith(".") else os.path.basename(file)
    return os.path.basename(file)


_USER_PATHS = Memo(_user_path)


def is_project_file(file: str) -> bool:
    """The user's, and not part of an installed library."""
    return user_path(file) is not None and "-packages" not in file


def user_caller() -> FrameType | None:
    """The innermost running frame of the user's."""
    frame = sys._getframe()
    while frame is not None and user_path(frame.f_code.co_filename) is None:
        frame = frame.f_back
    return frame


def position_of(frame: FrameType | None) -> Position | None:
    return frame and Position(user_path(frame.f_code.co_filename) or "", frame.f_lineno)


def user_frame(stack_trace: str | None) -> tuple[str | None, int]:
    """The file and line of the innermost frame of the user's in a formatted stack trace."""
    for file, line in reversed(_FRAME.findall(stack_trace or "")):
        if (path := user_path(file)) is not None:
            return path, int(line)
    return None, 0
