"""The errors of the tracing API. Each is also the builtin error that MegEngine would raise."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from ....core.errors import Diagnostic, ScopeIRError, did_you_mean


class UnsupportedName(ScopeIRError, AttributeError):
    """Also an AttributeError, so that `hasattr` and `from ... import` behave."""


def unsupported(path: str, name: str, known: list[str]) -> UnsupportedName:
    message = f"{path}.{name} is not supported by scopeir's tracing API{did_you_mean(name, known)}"
    note = "write it with the functions that docs/megengine.md lists"
    return UnsupportedName(Diagnostic(message, notes=(note,)))


def refuse_missing(namespace: Mapping[str, Any]) -> Callable[[str], NoReturn]:
    """A module's `__getattr__`, which names the missing function as the model's source does."""
    path = "megengine" + namespace["__name__"].partition(".frontends.megengine")[2]

    def __getattr__(name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        raise unsupported(path, name, [known for known in namespace if not known.startswith("_")])

    return __getattr__
