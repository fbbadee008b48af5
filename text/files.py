"""A file of text with its weights: `net.mlir` and, beside it, `net.safetensors`."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import chain, count
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp, StringAttr

from ..core.diagnostics import op_error
from ..core.document import Document
from ..core.errors import file_error, warn
from ..core.files import (
    PathLike,
    flush_to_disk,
    is_special_file,
    os_error,
    refuse_folder,
    remove_abandoned_scratch,
    scratch_path,
    scratch_prefix,
    text_encoding,
    write_text,
)
from ..core.weight_file import WeightFile, write_weights
from ..core.weights import WeightStore
from ..dialects.aten.constants import quoted
from ..dialects.model.declarations import params_of
from ..dialects.model.state import required_weights
from ..dialects.structure import WEIGHTS, module_text_attribute
from ..dialects.types import tensor_info
from .printer import print_module

_WEIGHTS_ATTRIBUTE = re.compile(rf'{re.escape(WEIGHTS)}"?\s*+=\s*+("[^"\n]*+")')
_HEAD_BYTES = 4096


def open_weights(module: ModuleOp, text_path: PathLike) -> WeightStore:
    """The weights that the text names. They are read on first use, and may be missing until then."""
    reference = module_text_attribute(module, WEIGHTS)
    if reference is None:
        return WeightStore(why_empty=f"the text names no weights file in its attribute {WEIGHTS}")
    path = Path(text_path).parent / reference
    folders = (os.path.realpath(Path(text_path).parent), Path(os.path.realpath(text_path)).parent)
    # A save through a link writes beside the real text, while a download cache links each file to a blob.
    if os.path.islink(text_path) and os.path.isfile(folders[1] / reference):
        path = folders[1] / reference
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
    if is_special_file(path):
        write_text(path, print_module(module, generic))
        return
    refuse_folder(path)
    earlier_reference = _reference_in_replaced_text(path)
    if not _has_weights(document):
        write_text(path, print_module(module, generic))
        _warn_of_absent_weights(document, path, earlier_reference is not None)
        return

    text_path = Path(os.path.realpath(path))
    if text_path.suffix == ".safetensors":
        raise file_error(
            path, "that name is needed for the weights", "save the text under a name that ends in .mlir"
        )
    weights_path = _weights_path(text_path, earlier_reference)
    write_weights_to = _weights_writer(document, weights_path)

    def text_naming(weights: Path) -> str:
        module.attributes[WEIGHTS] = StringAttr(weights.name)
        return print_module(module, generic)

    before = dict(module.attributes)
    try:
        if write_weights_to is None:
            write_text(text_path, text_naming(weights_path))
        else:
            _replace_pair(text_path, weights_path, text_naming, write_weights_to)
    except BaseException as error:
        module.attributes = before
        if isinstance(error, OSError):
            raise os_error("write", path, error) from None
        raise
    remove_abandoned_scratch(text_path, weights_path)


def _reference_in_replaced_text(path: PathLike) -> str | None:
    """The weights that the text now at `path` names, as a string literal. A binary file is not replaced."""
    try:
        with open(path, "rb") as file:
            data = file.read(_HEAD_BYTES)
            encoding = text_encoding(data)
            if encoding == "utf-8" and b"\0" in data:
                raise file_error(
                    path,
                    "this is a binary file, such as a model, and the text would replace it",
                    "save the text under a name that ends in .mlir; to write a .pt2, use export",
                )
            found = _WEIGHTS_ATTRIBUTE.search((data + file.read()).decode(encoding, "replace"))
    except OSError:
        return None
    return found[1] if found else None


def _weights_path(text_path: Path, earlier_reference: str | None) -> Path:
    """`net.safetensors`, unless that exists and is not the replaced text's: a checkpoint, or another text's."""
    usual = text_path.with_suffix(".safetensors")
    stems = chain([text_path.stem, text_path.name], (f"{text_path.name}.{index}" for index in count(2)))

    def is_ours(path: Path) -> bool:
        # After a killed save, the text names a scratch file.
        spellings = (quoted(path.name), quoted(f"./{path.name}"), quoted(scratch_prefix(path))[:-1])
        return earlier_reference is not None and earlier_reference.startswith(spellings)

    candidates = (text_path.with_name(f"{stem}.safetensors") for stem in stems)
    chosen = next(path for path in candidates if is_ours(path) or not os.path.lexists(path))
    if chosen != usual and not is_ours(chosen):
        warn(f"'{usual}' exists and is not this text's, so it is kept; the weights go to '{chosen.name}'")
    return chosen


def _warn_of_absent_weights(document: Document, path: PathLike, replaced_a_pair: bool) -> None:
    reference = module_text_attribute(document.module, WEIGHTS)
    if document.weights.why_empty and (reference is not None or replaced_a_pair):
        kept = (
            "" if reference is None else f"; it still names '{reference}', and will use any file of that name"
        )
        warn(f"{path} is written without weights: {document.weights.why_empty}{kept}")


def _declared_tensors(document: Document) -> set[str]:
    return {name for name, param in params_of(document.module).items() if tensor_info(param.type)}


def _has_weights(document: Document) -> bool:
    store, declared = document.weights, _declared_tensors(document)
    return bool(declared) and (store.source is not None or not declared.isdisjoint(store))


def _weights_writer(document: Document, weights_path: Path) -> Callable[[Path], object] | None:
    """None if `weights_path` is the very file that holds them."""
    store, source = document.weights, document.weights.source
    if (
        isinstance(source, WeightFile)
        and not store.is_modified
        and _declared_tensors(document).issuperset(store)
        and source.file.is_still_at_its_path()
    ):
        required_weights(document, allow_missing=True)
        if source.file.path == os.fspath(weights_path):
            return None
        # With a hard link, a `cp` onto either file would change both programs.
        return lambda path: shutil.copyfile(source.file.path, path)
    weights = required_weights(document, allow_missing=source is None)
    return lambda path: write_weights(path, weights)


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def _replace_pair(
    text_path: Path,
    weights_path: Path,
    text_naming: Callable[[Path], str],
    write_weights_to: Callable[[Path], object],
) -> None:
    with ExitStack() as cleanup:

        def scratch(beside: Path) -> Path:
            path = scratch_path(beside)
            cleanup.callback(path.unlink, missing_ok=True)
            return path

        new_weights = scratch(weights_path)
        write_weights_to(new_weights)
        flush_to_disk(new_weights)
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
