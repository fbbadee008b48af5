"""Which layers IREE fused into each dispatch.

IREE merges equal executables, and the one that is left has only its own layers' locations. So the layers are read
from the IR just before that step, and the executable that runs each dispatch from the IR just after it.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from xdsl.dialects.builtin import CallSiteLoc, FusedLoc, ModuleOp, NameLoc
from xdsl.ir import Operation

from ...core.document import Document
from ...core.errors import ScopeIRError, SourceText
from ...core.names import kind_of
from ...core.provenance import origins
from ...core.xdsl_private import nested_ops
from ...text.reader import read_module
from .compiler import DUMP_STYLE, ops_by_name, run_compiler

_MERGING_PASS = "iree-flow-deduplicate-executables"
_DUMP_FLAGS = (
    "--compile-to=flow",
    f"--mlir-print-ir-before={_MERGING_PASS}",
    f"--mlir-print-ir-after={_MERGING_PASS}",
    "--mlir-print-op-generic",
    *DUMP_STYLE,
    *("-o", os.devnull),
)
_DUMP_HEADER = re.compile(r"^// -----// IR Dump .*$", re.MULTILINE)
_END_OF_MODULE = re.compile(r"^\}\).*$", re.MULTILINE)


def map_dispatches(document: Document, text: str, flags: Sequence[str] = ()) -> list[dict[str, Any]]:
    """An entry for each dispatch, in program order. `text` is that of the prepared `document`."""
    log = run_compiler(document, text, flags, *_DUMP_FLAGS).stderr.decode("utf-8", "replace")
    # Constants are computed by compiling a module of their own, which is dumped first.
    dumps = _DUMP_HEADER.split(log)[1:][-2:]
    if len(dumps) != 2:
        raise ScopeIRError(
            f"this version of IREE has no pass {_MERGING_PASS}, so the dispatches cannot be mapped"
        )
    before, after = map(_read_dump, dumps)
    executables = {_symbol(op): op for op in before.body.block.ops if kind_of(op) == "flow.executable"}
    ours = ops_by_name(document)
    order = {name: index for index, name in enumerate(ours)}
    entries = []
    for site, merged in zip(_dispatches(before), _dispatches(after), strict=True):
        (executable, name), (_, merged_name) = _target(site), _target(merged)
        fused = [site, *nested_ops(executables[executable])]
        found = {op_name for op in fused if not _is_shared(op) for op_name in _names_in(op.location)}
        names = sorted(found & order.keys(), key=order.__getitem__)
        layers = dict.fromkeys(
            origin.scope for op_name in names for origin in origins(ours[op_name].location)
        )
        entries.append({"dispatch": name, "executable": merged_name, "layers": list(layers), "ops": names})
    return entries


def _read_dump(dump: str) -> ModuleOp:
    end = _END_OF_MODULE.search(dump)
    return read_module(
        SourceText("<IREE's flow IR>", dump[: end.end()] if end else dump), allow_unregistered=True
    )


def _symbol(op: Operation) -> str:
    return getattr(op.get_attr_or_prop("sym_name"), "data", "")


def _dispatches(module: ModuleOp) -> list[Operation]:
    return [op for op in nested_ops(module) if kind_of(op) == "flow.dispatch"]


def _target(dispatch: Operation) -> tuple[str, str]:
    """The executable and its function."""
    entry_points: Any = dispatch.get_attr_or_prop("entry_points")
    reference = entry_points.data[0]
    return reference.root_reference.data, reference.nested_references.data[-1].data


def _is_shared(op: Operation) -> bool:
    """Equal ones of these are merged across layers, and keep the location of the first."""
    return kind_of(op) in ("arith.constant", "tensor.empty", "linalg.fill") or (
        (parent := op.parent_op()) is not None and kind_of(parent) == "linalg.fill"
    )


def _names_in(location: Any) -> Iterator[str]:
    if isinstance(location, NameLoc):
        yield location.desc.data
    elif isinstance(location, CallSiteLoc):
        yield from (*_names_in(location.callee), *_names_in(location.caller))
    elif isinstance(location, FusedLoc):
        for part in location.locations.data:  # pyright: ignore[reportAttributeAccessIssue]
            yield from _names_in(part)
