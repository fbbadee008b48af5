"""Choosing layers by glob, the same way in every pass and command."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterable

from .errors import ScopeIRError, did_you_mean
from .performance import Memo
from .provenance import enclosing_calls


def _compiled(glob: str) -> re.Pattern[str]:
    spellings = {glob, glob.removeprefix("*.")}
    return re.compile("|".join([re.escape(glob) + r"\Z", *map(fnmatch.translate, spellings)]))


class LayerGlobs:
    """Shell globs over module paths. One that matches a layer also covers the layers inside it.

    `*` spans dots, a leading `*.` may stand for nothing, and a path always matches itself.
    """

    def __init__(self, globs: str | Iterable[str]) -> None:
        self._patterns = {glob: _compiled(glob) for glob in ([globs] if isinstance(globs, str) else globs)}
        self._outermost = Memo[str, "str | None"](self._find)

    def __bool__(self) -> bool:
        return bool(self._patterns)

    def _find(self, scope: str) -> str | None:
        patterns = self._patterns.values()
        paths = (*enclosing_calls(scope), "")
        return next((path for path in paths if any(pattern.match(path) for pattern in patterns)), None)

    def layer_of(self, scope: str | None) -> str | None:
        """The outermost matching layer that is `scope` or holds it; the root only if no other does."""
        return None if scope is None else self._outermost[scope]

    def __contains__(self, scope: str | None) -> bool:
        return self.layer_of(scope) is not None

    def require_matches(self, scopes: Iterable[str]) -> None:
        """Refuse a glob that matches none of these layers, nor one around them: it is a typo."""
        paths = dict.fromkeys(
            path for scope in dict.fromkeys(scopes) for path in (*enclosing_calls(scope), "")
        )
        for glob, pattern in self._patterns.items():
            if not any(map(pattern.match, paths)):
                inner = _compiled(f"*.{glob}")
                hint = (
                    f"; did you mean '*.{glob}'?"
                    if any(map(inner.match, paths))
                    else did_you_mean(glob, paths)
                )
                raise ScopeIRError(f"no layer matches '{glob[:200]}'{hint}")
