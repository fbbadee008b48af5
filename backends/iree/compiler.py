"""Runs iree-compile, and reports its errors against our layers."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Sequence

from xdsl.ir import Operation

from ...core.diagnostics import op_diagnostic
from ...core.document import Document
from ...core.errors import Diagnostic, ScopeIRError
from ...core.names import name_of
from ...dialects.structure import computing_ops
from ..table import require

CPU_FLAGS = (
    "--iree-input-type=torch",
    "--iree-input-demote-f64-to-f32=false",
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
)
_MAX_REPORTED = 10
_ERROR = re.compile(r"^(?:[^\n]*?: )?error: (loc\(.*?\)): (.*)$|^(?:[^\n]*?: )?error: (.*)$", re.MULTILINE)
DUMP_STYLE = (
    "--mlir-print-debuginfo",
    "--mlir-print-local-scope",
    "--mlir-elide-elementsattrs-if-larger=16",
)
_LEFT_OVER = re.compile(r"^ +(?:%\S+(?: %\S+)* = )?(torch\.aten\.[\w.]+) .* (loc\(.*\))$", re.MULTILINE)
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)")


def ops_by_name(document: Document) -> dict[str, Operation]:
    return {name: op for op in computing_ops(document.module) if (name := name_of(op)) is not None}


def run_compiler(
    document: Document, code: str, flags: Sequence[str], *more_flags: str
) -> subprocess.CompletedProcess[bytes]:
    """`code` is the text of the prepared `document`, without sources: IREE would show those in place of names."""
    tool = require("iree.compiler.tools.binaries", "iree").find_tool("iree-compile")
    flags = [flags] if isinstance(flags, str) else flags
    command = [tool, "-", *CPU_FLAGS, "--mlir-print-op-on-diagnostic=false", *flags, *more_flags]
    source = code.encode("utf-8", "backslashreplace")
    done = subprocess.run(command, input=source, capture_output=True)
    if not done.returncode:
        return done
    log = done.stderr.decode("utf-8", "replace")
    faults = [(location, message or unlocated) for location, message, unlocated in _ERROR.findall(log)]
    if faults and "failed to legalize" in faults[0][1] and "explicitly marked illegal" not in faults[0][1]:
        # An op without a lowering is passed over, and the blame falls on whatever comes first, often a constant.
        command += [*DUMP_STYLE, "--mlir-print-ir-after-failure"]
        dump = subprocess.run(command, input=source, capture_output=True).stderr
        left = _LEFT_OVER.findall(dump.decode("utf-8", "replace"))
        faults = [(location, f"it has no lowering for {kind}") for kind, location in left] or faults
    raise _compile_error(faults or [("", log)], done.returncode, ops_by_name(document))


def _unquoted(literal: str) -> str:
    def unescape(escape: re.Match[bytes]) -> bytes:
        return bytes.fromhex(escape[1].decode()) if len(escape[1]) == 2 else escape[1]

    return _ESCAPE.sub(unescape, literal[1:-1].encode()).decode("utf-8", "replace")


def _compile_error(faults: list[tuple[str, str]], status: int, ops: dict[str, Operation]) -> ScopeIRError:
    """From the location and the message of each of IREE's errors."""
    located: dict[Operation, Diagnostic] = {}
    advice = "write this layer with other ops, or run the program without IREE"
    for location, message in faults:
        name = next((name for name in map(_unquoted, _STRING.findall(location)) if name in ops), None)
        if name is not None and ops[name] not in located:
            text = f"IREE cannot compile '{name}': {message[:500]}"
            located[ops[name]] = op_diagnostic(ops[name], text, advice)
    if located:
        return ScopeIRError(list(located.values())[:_MAX_REPORTED])
    gist = faults[0][1].strip().partition("\n")[0][:500] or "it printed nothing"
    what = f"crashed with signal {-status}" if status < 0 else "failed"
    advice = "it names no layer; to find the one at fault, cut out parts with scopeir extract"
    return ScopeIRError(Diagnostic(f"iree-compile {what}: {gist}", notes=(advice,)))
