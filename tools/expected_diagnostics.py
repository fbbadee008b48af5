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


def mismatches(
    source: SourceText, produced: Sequence[Diagnostic], only_expected: bool = False
) -> list[Diagnostic]:
    """Each error that no comment expects, and each comment that nothing fulfils. Notes need not be expected."""
    waiting = _expectations(source)
    faults = []
    for fault in produced:
        line = fault.position.line if fault.position and fault.position.file == source.name else None
        here = [wanted for wanted in waiting if line in (wanted.line, None)]
        met = next(
            (wanted for wanted in here if wanted.kind == "error" and wanted.matches(str(fault.message))), None
        )
        if met is None and not only_expected:
            faults.append(Diagnostic(f"unexpected error: {fault.message}", fault.position, fault.notes))
        notes = [wanted for wanted in here if wanted.kind == "note" and any(map(wanted.matches, fault.notes))]
        waiting = [wanted for wanted in waiting if wanted is not met and wanted not in notes]
    return faults + [
        Diagnostic(f'expected {wanted.kind} "{wanted.text}" was not produced', wanted.written_at)
        for wanted in waiting
    ]
