"""A file of text with its weights: `net.mlir` and, beside it, `net.safetensors`."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp, StringAttr

from ..core.diagnostics import op_error
from ..core.document import Document
from ..core.errors import file_error, warn
from ..core.files import PathLike, flush_to_disk, is_special_file, os_error, scratch_path, write_text
from ..core.weight_file import WeightFile, write_weights
from ..core.weights import WeightStore
from ..dialects.model.declarations import params_of
from ..dialects.model.state import required_weights
from ..dialects.structure import WEIGHTS, module_text_attribute
from ..dialects.types import tensor_info
from .printer import print_module


def open_weights(module: ModuleOp, text_path: PathLike) -> WeightStore:
    """The weights that the text names. They are read on first use, and may be missing until then."""
    reference = module_text_attribute(module, WEIGHTS)
    if reference is None:
        return WeightStore(why_empty=f"the text names no weights file in its attribute {WEIGHTS}")
    path = Path(text_path).parent / reference
    # A download cache links both files to one folder of blobs, so the text's real folder counts too.
    folders = (os.path.realpath(Path(text_path).parent), Path(os.path.realpath(text_path)).parent)
    if "\0" in reference or not any(Path(os.path.realpath(path)).is_relative_to(each) for each in folders):
        raise op_error(
            module,
            f"the weights {reference!r} lie outside the folder of the text",
            f"move them beside it, and set {WEIGHTS} to the file's name",
        )
    if not os.path.isfile(path):
        return WeightStore(why_empty=f"the weights file '{path}' is missing; keep it beside the text")
    try:
        return WeightStore(WeightFile(path))
    except OSError as error:
        return WeightStore(why_empty=f"the weights file '{path}' cannot be read: {error.strerror}")


def save_document(document: Document, path: PathLike, generic: bool = False) -> None:
    """Write the text, and the weights beside it. At every moment the path holds a whole, consistent pair."""
    module = document.module
    write_weights_to = None if is_special_file(path) else _weights_writer(document)
    if write_weights_to is None:
        if WEIGHTS in module.attributes and document.weights.why_empty and not is_special_file(path):
            warn(f"{path} is written without weights: {document.weights.why_empty}")
        write_text(path, print_module(module, generic))
        return

    text_path = Path(os.path.realpath(path))
    weights_path = text_path.with_suffix(".safetensors")
    if weights_path == text_path:
        raise file_error(
            path, "that name is needed for the weights", "save the text under a name that ends in .mlir"
        )

    def text_naming(weights: Path) -> str:
        module.attributes[WEIGHTS] = StringAttr(weights.name)
        return print_module(module, generic)

    before = dict(module.attributes)
    try:
        _replace_pair(text_path, weights_path, text_naming, write_weights_to)
    except BaseException as error:
        module.attributes = before
        if isinstance(error, OSError):
            raise os_error("write", path, error) from None
        raise


def _weights_writer(document: Document) -> Callable[[Path], None] | None:
    store = document.weights
    declared = {name for name, param in params_of(document.module).items() if tensor_info(param.type)}
    if declared.isdisjoint(store) and not (declared and store.source):
        return None
    source = store.source
    is_whole_file = isinstance(source, WeightFile) and not store.is_modified and declared.issuperset(store)
    if is_whole_file and isinstance(source, WeightFile) and source.file.is_still_at_its_path():
        return lambda path: _link_or_copy(Path(source.file.path), path)
    weights = required_weights(document, allow_missing=source is None)
    return lambda path: write_weights(path, weights)


def _link_or_copy(source: Path, target: Path) -> None:
    """A hard link costs nothing, and is safe because a save replaces files and never writes into them."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def _replace_pair(
    text_path: Path,
    weights_path: Path,
    text_naming: Callable[[Path], str],
    write_weights_to: Callable[[Path], None],
) -> None:
    with ExitStack() as cleanup:

        def scratch(beside: Path) -> Path:
            path = scratch_path(beside)
            cleanup.callback(path.unlink, missing_ok=True)
            return path

        new_weights = scratch(weights_path)
        write_weights_to(new_weights)
        if new_weights.stat().st_nlink == 1:
            flush_to_disk(new_weights)
        if weights_path.exists() and os.path.samefile(new_weights, weights_path):
            write_text(text_path, text_naming(weights_path))
            return
        if not (text_path.exists() and weights_path.exists()):
            text = text_naming(weights_path)
            if not weights_path.exists():
                cleanup.push(lambda failure, *_: weights_path.unlink(missing_ok=True) if failure else None)
            os.replace(new_weights, weights_path)
            write_text(text_path, text)
            return

        # Two renames are not atomic. So the new text first names the new weights where they lie; a process
        # that is killed from then on leaves the new pair, and one that fails puts the earlier pair back.
        old_text, old_weights, second_name = scratch(text_path), scratch(weights_path), scratch(weights_path)
        _link_or_copy(text_path, old_text)
        _link_or_copy(weights_path, old_weights)
        _link_or_copy(new_weights, second_name)
        try:
            write_text(text_path, text_naming(new_weights))
            os.replace(second_name, weights_path)
            write_text(text_path, text_naming(weights_path))
        except BaseException:
            with suppress(OSError):
                os.rename(old_weights, weights_path)
                os.rename(old_text, text_path)
            raise
