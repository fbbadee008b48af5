"""Writes the files of an export: the text, and for IREE parameters the weights beside it."""

from __future__ import annotations

import json
import os
from contextlib import ExitStack
from pathlib import Path

from ...core.document import Document
from ...core.errors import file_error
from ...core.files import PathLike, atomic_output, is_special_file
from ...core.strides import dense_strides, is_contiguous
from ...core.weight_file import WeightFile, write_weights
from ...core.weights import MemoryStorage, Weight, WeightSource
from ..iree.dispatch_map import map_dispatches
from ..table import check_choice
from ..values import dense_bytes, stateless_copy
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
    source = document.weights.source
    document, state = stateless_copy(document)
    prepare(document)
    text = TorchModuleText(document, state, weights == "parameters")
    with ExitStack() as outputs:
        if dispatch_map is not None:
            # IREE fuses differently when it knows the weights' values, so it gets them in the form that is exported.
            pieces = TorchModuleText(document, state, weights == "parameters", with_sources=False).pieces()
            content = json.dumps(map_dispatches(document, "".join(pieces)), indent=2) + "\n"
            outputs.enter_context(atomic_output(dispatch_map)).write_text(content)
        with outputs.enter_context(atomic_output(path)).open("wb") as file:
            for piece in text.pieces():
                file.write(piece.encode("utf-8", "backslashreplace"))
        if text.table.as_parameters and text.table.used:
            weights_path = _weights_path(path)
            if not _is_in_place(text.table, weights_path, source):
                if weights_path.exists() and not _reads_parameters(path):
                    raise file_error(
                        weights_path,
                        "this file is in the way of the export's weights, and belongs to no earlier export",
                        "export under another name, or remove it",
                    )
                write_weights(outputs.enter_context(atomic_output(weights_path)), _stored(text.table))


def _weights_path(path: PathLike) -> Path:
    if is_special_file(path) or Path(path).suffix == ".safetensors":
        raise file_error(path, "the weights cannot go beside this path", "name a file that ends in .mlir")
    return Path(path).with_suffix(".safetensors")


def _reads_parameters(path: PathLike) -> bool:
    """Whether the file is an earlier export of this kind, which starts with its parameters."""
    try:
        with open(path, "rb") as file:
            head = file.read(4096)
    except OSError:
        return False
    return head.startswith(b"module {\n  util.global private ")


def _fills_its_storage(weight: Weight) -> bool:
    return weight.size == weight.storage.size and is_contiguous(weight.shape, weight.strides)


def _is_in_place(table: WeightTable, path: Path, source: WeightSource | None) -> bool:
    """Whether `path` is the program's own file. That is never replaced, so it must already serve IREE."""
    if not (isinstance(source, WeightFile) and source.file.is_at(path)):
        return False
    from safetensors import safe_open

    with safe_open(path, "numpy") as file:
        entries, saved = set(file.keys()), source.weights()
    if any(name not in entries or saved.get(name) != weight for name, weight in table.used.items()):
        raise file_error(
            path,
            "the export needs other tensors than this file has, and would overwrite the program's own weights",
            "export under another name",
        )
    return True


def _stored(table: WeightTable) -> dict[str, Weight]:
    """Every weight, so that the file is the program's whole state. IREE reads no views, so those are copied."""
    stored: dict[str, Weight] = {}
    for name, weight in table.weights.items():
        if table.stored_names[name] == name:
            is_whole = _fills_its_storage(weight)
            # A storage of its own keeps each name an entry, even where two weights view one memory.
            storage = MemoryStorage(weight.storage.read() if is_whole else dense_bytes(weight))
            stored[name] = Weight(storage, weight.dtype, weight.shape, dense_strides(weight.shape))
    return stored | {name: stored[first] for name, first in table.stored_names.items()}
