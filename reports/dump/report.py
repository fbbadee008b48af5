"""`model_info`: the report as a dict. docs/dump.md gives its schema."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, cast

from ...core.archive import Archive
from ...core.errors import ScopeIRError
from ...core.files import BUFFER, path_or_bytes, read_bytes
from ...core.performance import collector_paused
from ...core.weight_file import WeightFile
from ...core.weights import WeightStore
from ...frontends.file_kinds import FORMATS, HEAD_BYTES, file_kind
from ...frontends.pytorch.torchscript.archive import TorchScriptArchive, is_torchscript
from .members import archive_contents
from .model_object import archive_keys, torchscript_keys
from .module_tree import module_rows, tensor_memory
from .torchscript_tree import torchscript_tree

if TYPE_CHECKING:
    from ...api.program import Program

SCHEMA_VERSION = 1


def model_info(
    source: str | os.PathLike[str] | bytes | IO[bytes] | Program,
    *,
    title: str | None = None,
    sizes: Mapping[str, int] | None = None,
) -> dict[str, Any]:
    """What is in a model, as the dict that `scopeir dump --style=json` prints.

    `source` is a TorchScript, .pt2, .mge or IR file (its path, its bytes or a binary file object), or a
    Program; nothing in it is run. Costs are for the example's sizes, or for `sizes`, such as `{"batch": 8}`.
    """
    with collector_paused():
        if isinstance(source, str | os.PathLike):
            default_title = Path(source).name
            found = _describe_file(path_or_bytes(source), os.fspath(source), sizes)
        elif isinstance(source, bytes | bytearray | memoryview) or hasattr(source, "read"):
            default_title = "buffer"
            file = path_or_bytes(cast("bytes | IO[bytes]", source))
            found = _describe_file(file, str(file) if isinstance(file, Path) else BUFFER, sizes)
        else:
            default_title, found = "program", _describe_program(source, sizes)
    title = title or default_title
    info = {
        "schema_version": SCHEMA_VERSION,
        "format": None,
        "title": title,
        "file_size": None,
        "size_by_kind": {},
        "members": [],
        "tensor_memory": {},
        "modules": [],
        "sizes": {},
        "graph": None,
        "code": {},
        "extra_files": [],
        "warnings": [],
        **found,
    }
    info["model"] = {"title": title, "file_size": info["file_size"], **found.get("model", {})}
    return info


def _describe_program(program: object, sizes: Mapping[str, int] | None) -> dict[str, Any]:
    from ...api.program import Program, document_of
    from .program_report import describe_program

    if not isinstance(program, Program):
        raise ScopeIRError(
            f"model_info takes a path, bytes, a binary file or a Program, got a {type(program).__name__}; "
            "for a model, pass it scopeir.from_torch(model, args)"
        )
    return {"format": "program", **describe_program(document_of(program), sizes)}


def _describe_file(file: Path | bytes, name: str, sizes: Mapping[str, int] | None) -> dict[str, Any]:
    head, size = read_bytes(file, HEAD_BYTES), len(file) if isinstance(file, bytes) else file.stat().st_size
    kind = file_kind(head, name)
    if kind != "zip":
        found = {
            "format": "mlir" if kind == "text" else kind,
            "file_size": size,
            "size_by_kind": {"graph": size},
        }
        return _with_graph(found, file, name, sizes)
    archive = Archive(file, name)
    found = {"file_size": size, "model": archive_keys(archive), **archive_contents(archive)}
    if not is_torchscript(archive):
        return _with_graph({"format": "pt2", **found}, file, name, sizes)
    if sizes:
        raise ScopeIRError(
            "TorchScript has no dynamic sizes to set; `scopeir import` it at the sizes you want"
        )
    script = TorchScriptArchive(archive)
    root = torchscript_tree(script)
    return found | {
        "format": "torchscript",
        "model": found["model"] | torchscript_keys(script),
        "tensor_memory": tensor_memory(root),
        "modules": module_rows(root, is_torchscript=True),
        "code": {member: script.code(member) for member in script.code_files},
    }


def _with_graph(
    found: dict[str, Any], file: Path | bytes, name: str, sizes: Mapping[str, int] | None
) -> dict[str, Any]:
    # Imported here: xDSL takes longer to import than most TorchScript archives take to read.
    from ...frontends.loading import load_document
    from .program_report import describe_program

    document = load_document(file, name)
    if found["format"] == "mlir" and name == BUFFER:
        document.weights = WeightStore()  # A buffer lies in no folder, so no weights lie beside it.
    found = found | describe_program(document, sizes)
    if found["format"] in FORMATS:
        weights = min(sum(found["tensor_memory"].values()), found["file_size"])
        found["size_by_kind"] = {"weights": weights, "graph": found["file_size"] - weights}
    elif found["format"] == "mlir" and isinstance(document.weights.source, WeightFile):
        found["size_by_kind"] = {"weights": document.weights.source.file.size, **found["size_by_kind"]}
    return found
