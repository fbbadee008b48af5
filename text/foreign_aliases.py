"""Alias definitions, such as `#loc3 = loc(...)`. MLIR prints most of them after their uses, so they are read first.

We print every alias expanded. Each one's expanded size is therefore known before anything is printed.
"""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.builtin import LocationAttr
from xdsl.parser import Parser

from ..core.limits import MAX_NESTING
from ..core.provenance import file_location, name_location

EXPANSION_ALLOWANCE = 4 << 20
EXPANSION_FACTOR = 100
"""Expanded, the aliases of a text may take the allowance and this many times the text's own length."""

STRING = r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"'
ALIAS = r"[#!][A-Za-z_][\w$-]*+(?![.<])"
_TEXT = r'[^"\\\n\v\f]*+'
_ANY_DEFINITION = re.compile(rf"{ALIAS}\s*+=", re.ASCII).search
# In these, `?` makes the closing quote optional: an unclosed string would be scanned again from each quote.
_NEXT_DEFINITION = re.compile(
    rf'(?:[^"#!/]++|{STRING}?|//[^\n]*+|(?!{ALIAS}\s*+=)[#!/])*+({ALIAS})\s*+=', re.ASCII
).match
_PLAIN_DEFINITION = re.compile(
    rf'\s*+(\#\w++) = loc\("({_TEXT})"(?::(\d{{1,9}}):(\d{{1,9}})|\((\#\w++)\))?\)', re.ASCII
).match
_USES = re.compile(ALIAS, re.ASCII).findall
_BRACKETS = re.compile(rf"{STRING}?|//[^\n]*+|->|>=|<=|([(\[{{<])|([)\]}}>])").findall


@dataclass(slots=True)
class Alias:
    value: Any
    start: int
    """Where the value's text begins."""
    size: int
    depth: int
    is_location: bool = True


class AliasTable:
    def __init__(self, parser: Parser) -> None:
        self._parser = parser
        self._content = parser.lexer.input.content
        self._limit = EXPANSION_ALLOWANCE + EXPANSION_FACTOR * len(self._content)
        self._expanded = 0
        self.aliases: dict[str, Alias] = {}
        self.run_ends: dict[int, int] = {}
        """By its start, the end of each run of definitions."""

    def read(self) -> None:
        content = self._content
        if not ("#" in content or "!" in content):
            return
        position = 0
        between: list[tuple[int, int]] = []
        while (head := self._next_definition(position)) is not None:
            start = head.start(1)
            between.append((position, start))
            position = self._read_plain_locations(start)
            if position == start:
                position = self._read_definition(head)
            self.run_ends[start] = position
        # A use takes at least two characters, so short aliases cannot pass the limit.
        if any(alias.size > 2 * EXPANSION_FACTOR for alias in self.aliases.values()):
            self._check_uses([*between, (position, len(content))])

    def _next_definition(self, position: int) -> re.Match[str] | None:
        """Strings and comments end with their line, so the slower, exact search starts on the first likely one."""
        likely = _ANY_DEFINITION(self._content, position)
        if likely is None:
            return None
        return _NEXT_DEFINITION(
            self._content, max(self._content.rfind("\n", position, likely.start()), position)
        )

    def _check_uses(self, spans: list[tuple[int, int]]) -> None:
        uses = Counter(use for span in spans for use in _USES(self._content, *span))
        sizes = {
            name: count * self.aliases[name].size for name, count in uses.items() if name in self.aliases
        }
        if sum(sizes.values()) > self._limit:
            self._refuse_expansion(self.aliases[max(sizes, key=sizes.__getitem__)].start)

    def charge(self, size: int) -> None:
        """Count text that an expansion is about to make."""
        self._expanded += size
        if self._expanded > self._limit:
            self._refuse_expansion(self._parser.pos)

    def _refuse_expansion(self, position: int) -> None:
        self._parser.raise_error(
            f"the aliases expand to more than {self._limit >> 20} MiB, the limit for a text of this length; "
            "if they are locations, print the IR without --mlir-print-debuginfo",
            position,
        )

    def _read_plain_locations(self, position: int) -> int:
        """Nearly all definitions are a file position, or a name around another alias."""
        content, aliases = self._content, self.aliases
        while (line := _PLAIN_DEFINITION(content, position)) is not None:
            name, text, row, column, child_name = line.groups()
            if name in aliases:
                break
            start, end = line.end(1) + len(" = "), line.end()
            if row is not None:
                aliases[name] = Alias(file_location(text, int(row), int(column)), start, end - start, 1)
            elif child_name is None:
                aliases[name] = Alias(name_location(text), start, end - start, 1)
            else:
                child = aliases.get(child_name)
                if child is None or child.depth >= MAX_NESTING or not child.is_location:
                    break
                location = name_location(text, child.value)
                aliases[name] = Alias(location, start, end - start + child.size, child.depth + 1)
            position = end
        return position

    def _read_definition(self, head: re.Match[str]) -> int:
        parser, name = self._parser, head[1]
        if name in self.aliases:
            parser.raise_error(f"the alias '{name}' is defined twice", head.start(1))
        parser._resume_from(head.end())
        start = parser.pos
        value = parser.parse_type() if name[0] == "!" else parser.parse_attribute()
        end = parser.pos
        parts = [self.aliases[use] for use in _USES(self._content, start, end) if use in self.aliases]
        size = end - start + sum(part.size for part in parts)
        depth = _nesting(self._content[start:end]) + max((part.depth for part in parts), default=0)
        if size > self._limit:
            self._refuse_expansion(start)
        if depth > MAX_NESTING:
            parser.raise_error(f"attributes and locations may nest at most {MAX_NESTING} deep", start)
        self.aliases[name] = Alias(value, start, size, depth, isinstance(value, LocationAttr))
        return end


def _nesting(text: str) -> int:
    """How deep an attribute's brackets nest, not counting those of `loc(...)`."""
    depth = deepest = 0
    for opens, closes in _BRACKETS(text):
        depth += bool(opens) - bool(closes)
        deepest = max(deepest, depth)
    return deepest - text.startswith("loc")
