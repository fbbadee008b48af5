"""Writes the files of an export: the text, and for IREE parameters the weights beside it."""

from __future__ import annotations

import json
import os
from contextlib import ExitStack, suppress
from pathlib import Path

from ...core.document import Document
from ...core.errors import file_error
from ...core.files import PathLike, atomic_output, check_output, is_special_file
from ...core.strides import dense_strides
from ...core.weight_file import write_weights
from ...core.weights import MemoryStorage, Weight
from ..iree.dispatch_map import map_dispatches
from ..table import check_choice
from ..values import dense_bytes, graph_and_weights, stateless_copy
from .module_text import TorchModuleText
from .preparation import prepare
from .weights import WeightTable


def write_torch_mlir(
    document: Document, path: PathLike, weights: str = "embedded", dispatch_map: PathLike | None = None
) -> None:
    """Nothing is replaced until everything is written."""
    check_choice("weights", weights, ("embedded", "parameters"))
    if dispatch_map is not None and os.path.realpath(dispatch_map) == os.path.realpath(path):
        raise file_error(path, "the text and the dispatch map need two different files")
    document, state = stateless_copy(document)
    prepare(document)
    text = TorchModuleText(document, state, weights == "parameters")
    with ExitStack() as outputs:
        if dispatch_map is not None:
            # IREE fuses differently when it knows the weights' values, so it gets them in the form that is exported.
            pieces = TorchModuleText(document, state, weights == "parameters", with_sources=False).pieces()
            content = json.dumps(map_dispatches(document, "".join(pieces)), indent=2) + "\n"
            outputs.enter_context(atomic_output(dispatch_map)).write_text(content)
        has_parameters = text.table.as_parameters and text.table.used
        with graph_and_weights(path, _weights_path(path) if has_parameters else None) as (file, *beside):
            file.writelines(piece.encode("utf-8", "backslashreplace") for piece in text.pieces())
            if beside:
                write_weights(beside[0], _stored(text.table))


def _weights_path(path: PathLike) -> Path:
    """It may replace only the weights of an earlier export, whose text starts with its parameters."""
    check_output(path)
    weights_path = Path(path).with_suffix(".safetensors")
    if weights_path == Path(path):
        raise file_error(path, "the weights cannot go beside this path", "name a file that ends in .mlir")
    if weights_path.exists() and not is_special_file(path) and not _is_export_with_parameters(path):
        message = (
            "this file is in the way: the export would overwrite the program's own weights, or other ones"
        )
        raise file_error(weights_path, message, "export under another name")
    return weights_path


def _is_export_with_parameters(path: PathLike) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(4096).startswith(b"module {\n  util.global private ")
    return False


def _stored(table: WeightTable) -> dict[str, Weight]:
    """Every weight, so that the file is the program's whole state. IREE reads no views, so those are copied."""
    stored: dict[str, Weight] = {}
    for name, weight in table.weights.items():
        if table.stored_names[name] == name:
            # A storage of its own keeps each name an entry, even where two weights view one memory.
            storage = MemoryStorage(dense_bytes(weight))
            stored[name] = Weight(storage, weight.dtype, weight.shape, dense_strides(weight.shape))
    return stored | {name: stored[first] for name, first in table.stored_names.items()}
