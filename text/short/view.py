"""The short view as a string that shows in colour."""

from __future__ import annotations

import html
import os
import re
import sys
from collections.abc import Callable, Iterable
from typing import IO, Self

from ...core.document import Document
from ...core.errors import ScopeIRError, printable
from ...core.layer_globs import LayerGlobs
from ...core.performance import collector_paused
from ...core.provenance import origins
from ...dialects.functions import inlined
from ...dialects.structure import computing_ops
from .lines import Lines
from .tree import LayerTree

_TOKEN = re.compile(
    r"""(?P<removed>^-\ .*) | (?P<added>^\+\ .*) | (?P<note>\ \ \#\ .*) | (?P<text>"[^"\n]*")
    | (?P<type>\b(?:bool|[a-z]{1,5}[0-9]+[A-Z0-9]*)\[(?![0-9]+\][,)])[^\]\n]*\]) | (?P<weight>(?<!\w)@[^\s:,)]+)
    | (?P<layer>(?<==\ )[A-Z]\w*(?=\()) | (?P<op>(?<==\ )[\w.]+(?=\())""",
    re.MULTILINE | re.VERBOSE,
)
# For a terminal, and for a notebook with a light or a dark theme.
_STYLES = {
    "removed": ("31", "color:#d1453b"),
    "added": ("32", "color:#2f9e44"),
    "note": ("2", "opacity:.6"),
    "text": ("32", "color:#2f9e44"),
    "type": ("36", "color:#1890a8"),
    "weight": ("35", "color:#b05bc4"),
    "layer": ("1;33", "color:#c77d0a;font-weight:bold"),
    "op": ("1", "font-weight:bold"),
}


class ShortView(str):
    """Plain text, which has colour at Python's prompt and in a notebook."""

    tree: LayerTree

    @classmethod
    def of(cls, lines: Iterable[str], tree: LayerTree) -> Self:
        view = cls("\n".join([printable(line.replace("\n", "\\n")) for line in lines]))
        view.tree = tree
        return view

    def _styled(self, plain: Callable[[str], str], styled: Callable[[str, str], str]) -> str:
        parts, end = [], 0
        for match in _TOKEN.finditer(self):
            parts += [plain(self[end : match.start()]), styled(plain(match[0]), match.lastgroup or "")]
            end = match.end()
        return "".join([*parts, plain(self[end:])])

    def colored(self) -> str:
        """With a terminal's escape codes."""
        return self._styled(str, lambda text, kind: f"\x1b[{_STYLES[kind][0]}m{text}\x1b[0m")

    def for_stream(self, stream: IO[str]) -> str:
        """In colour if the stream is a terminal."""
        return self.colored() if stream.isatty() and not os.environ.get("NO_COLOR") else str(self)

    def __repr__(self) -> str:
        return self.for_stream(sys.stdout)

    def _repr_html_(self) -> str:
        body = self._styled(html.escape, lambda text, kind: f'<span style="{_STYLES[kind][1]}">{text}</span>')
        return f'<pre style="white-space:pre;overflow-x:auto">{body}</pre>'

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


def short_view(
    document: Document, scope: str | None = None, depth: int | None = None, sources: bool = False
) -> ShortView:
    """The layers that match the glob `scope`, or all, opened `depth` levels deep."""
    if depth is not None and (type(depth) is not int or depth < 0):
        raise ScopeIRError(f"the depth must be a whole number, 0 or more, got {depth!r}")
    with collector_paused():
        document = inlined(document) if scope else document
        tree = LayerTree(document, sources)
        if not scope:
            return ShortView.of(Lines(tree, depth).of_program(), tree)
        wanted = LayerGlobs(scope)
        found = [origins(op.location) for op in computing_ops(document.module)]
        merged = next((own[0] for own in found if any(other.scope in wanted for other in own[1:])), None)
        if lines := list(Lines(tree, depth).of_layers(wanted)):
            return ShortView.of(lines, tree)
        wanted.require_matches([*tree.classes, *(origin.scope for own in found for origin in own)])
        fate = f"; a pass merged them into '{merged.scope}'" if merged else ""
        raise ScopeIRError(f"the layer '{scope}' has no ops{fate}")
