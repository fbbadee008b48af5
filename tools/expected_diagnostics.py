"""`--verify-diagnostics`: compares a text's errors with its `// expected-error {{...}}` comments."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..core.errors import Diagnostic, Position, SourceText

_EXPECTATION = re.compile(
    r"expected-(error|note|warning|remark)(-re)?\s*+(?:@\s*([+-]\d{1,9}|above|below))?\s*+\{\{(.*)\}\}"
)


@dataclass
class _Expectation:
    kind: str
    line: int
    text: str
    is_pattern: bool
    written_at: Position

    def matches(self, message: str) -> bool:
        if not self.is_pattern:
            return self.text in message
        pieces = re.split(r"\{\{(.*?)\}\}", self.text)
        return (
            re.search(
                "".join(piece if index % 2 else re.escape(piece) for index, piece in enumerate(pieces)),
                message,
            )
            is not None
        )


def _expectations(source: SourceText) -> list[_Expectation]:
    lines = source.content.split("\n")
    found = {
        index: match
        for index, line in enumerate(lines)
        if "expected-" in line and "//" in line and (match := _EXPECTATION.search(line, line.index("//")))
    }
    expectations = []
    for index, match in found.items():
        target = index
        if match[3] in ("above", "below"):
            while target in found:
                target += 1 if match[3] == "below" else -1
        else:
            target += int(match[3] or 0)
        position = Position(source.name, index + source.first_line, match.start() + 1, lines[index])
        expectations.append(
            _Expectation(match[1], target + source.first_line, match[4], bool(match[2]), position)
        )
    return expectations


def mismatches(source: SourceText, produced: Sequence[Diagnostic]) -> list[Diagnostic]:
    """Each error that no comment expects, and each comment that nothing fulfils. Notes need not be expected."""
    waiting = _expectations(source)
    faults = []
    for fault in produced:
        line = fault.position.line if fault.position and fault.position.file == source.name else None
        here = [each for each in waiting if line in (each.line, None)]
        met = next((each for each in here if each.kind == "error" and each.matches(str(fault.message))), None)
        if met is None:
            faults.append(Diagnostic(f"unexpected error: {fault.message}", fault.position, fault.notes))
        notes = [each for each in here if each.kind == "note" and any(map(each.matches, fault.notes))]
        waiting = [each for each in waiting if each is not met and each not in notes]
    return faults + [
        Diagnostic(f'expected {each.kind} "{each.text}" was not produced', each.written_at)
        for each in waiting
    ]
