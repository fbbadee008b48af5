"""Writes a text with its weights: `net.mlir` and, beside it, `net.safetensors`.

The weights are written as `net.safetensors.ID`, then the text is replaced, and then they are renamed. A reader
tries that name first, so at every moment the path holds a whole pair.
"""

from __future__ import annotations

import json
import os
import re
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp, StringAttr

from ..core.document import Document
from ..core.errors import ScopeIRError, SourceText, file_error, warn
from ..core.files import (
    PathLike,
    atomic_output,
    check_output,
    decode_text,
    is_special_file,
    os_error,
    protection_of,
    unprotect,
    write_text,
)
from ..core.mapped_file import MappedFile
from ..core.weight_file import WeightFile, weights_id, write_weights
from ..core.weights import WeightSource
from ..dialects.aten.constants import quoted, to_attribute
from ..dialects.model.declarations import params_of
from ..dialects.model.state import trimmed_weights
from ..dialects.structure import CAPTURE, FORMAT_VERSION, VERSION, WEIGHTS, WEIGHTS_ID, module_text_attribute
from ..dialects.types import tensor_info
from .linked_weights import UNSAVED, pending_path, piped_text
from .printer import print_module
from .reader import read_module

_HEAD_BYTES = 4096


class _ExistingText(NamedTuple):
    """The text that a save is about to replace."""

    content: str

    @staticmethod
    def at(path: PathLike) -> _ExistingText:
        with suppress(OSError, ScopeIRError), open(path, "rb") as file:
            return _ExistingText(decode_text(file.read(), ""))
        return _ExistingText("")

    def attribute(self, name: str) -> str | None:
        found = re.search(rf'{re.escape(name)}"?\s*+=\s*+"([^"\n]*+)"', self.content)
        return found and found[1]

    def names(self, weights_path: Path) -> bool:
        return f'"{(self.attribute(WEIGHTS) or "").removeprefix("./")}"' == quoted(weights_path.name)

    def ties(self, weights_path: Path, file_id: str | None) -> bool:
        return self.names(weights_path) and file_id is not None and self.attribute(WEIGHTS_ID) == file_id

    def owns(self, weights_path: Path) -> bool:
        """Whether the file holds nothing but this text's tensors."""
        if self.names(weights_path) and not protection_of(weights_path):
            with suppress(OSError, ScopeIRError):
                file, wanted_id = WeightFile(MappedFile(weights_path)), self.attribute(WEIGHTS_ID)
                unprotect(weights_path)
                is_unedited = self.content.count("model.param") >= len(file.weights())
                if is_unedited and self.ties(weights_path, file.stored_id):
                    return True  # Without parsing the text.
                declared = params_of(read_module(SourceText("", self.content), allow_unregistered=True))
                return declared.keys() >= file.weights().keys() and wanted_id in (None, file.id)
        return False


def check_text_output(path: PathLike) -> None:
    check_output(path)
    if os.path.isfile(path) and not is_special_file(path):
        with suppress(OSError), open(path, "rb") as file:
            head = file.read(_HEAD_BYTES)
            if "\0" in head.decode(json.detect_encoding(head), "replace"):
                raise file_error(
                    path,
                    "this is a binary file, such as a model, and the text would replace it",
                    "save the text under a name that ends in .mlir; to write a .pt2, use export",
                )


def save_document(document: Document, path: PathLike, generic: bool = False) -> None:
    """Write the text, and the weights beside it."""
    check_text_output(path)
    module, store = document.module, document.weights
    if is_special_file(path):
        write_text(path, piped_text(document, generic))
        return
    text_path, existing = Path(os.path.realpath(path)), _ExistingText.at(path)
    declared = _declared_tensors(module)
    is_file_missing = store.why_empty is not None and WEIGHTS in module.attributes
    before = dict(module.attributes)
    try:
        if not declared or (store.source is None and (is_file_missing or declared.isdisjoint(store))):
            _save_text_alone(document, path, existing, generic)
        elif text_path.suffix == ".safetensors":
            raise file_error(path, "that name is needed for the weights", "end the text's name in .mlir")
        else:
            _save_pair(document, text_path, existing, generic)
            store.unsaved.clear()
    except BaseException as error:
        module.attributes = before
        if isinstance(error, OSError):
            raise os_error("write", path, error) from None
        raise


def _declared_tensors(module: ModuleOp) -> set[str]:
    return {name for name, param in params_of(module).items() if tensor_info(param.type)}


def _save_text_alone(document: Document, path: PathLike, existing: _ExistingText, generic: bool) -> None:
    reference, why_empty = module_text_attribute(document.module, WEIGHTS), document.weights.why_empty
    if reference is not None and os.path.lexists(Path(os.path.realpath(path)).parent / reference):
        document.module.attributes.setdefault(WEIGHTS_ID, StringAttr(UNSAVED))
    write_text(path, piped_text(document, generic))
    is_captured = CAPTURE in document.module.attributes and _declared_tensors(document.module)
    if why_empty and (reference or existing.attribute(WEIGHTS) or is_captured):
        warn(f"{path} is written without weights: {why_empty}")


def _save_pair(document: Document, text_path: Path, existing: _ExistingText, generic: bool) -> None:
    weights_path, file_id, pending = _stage_weights(document, text_path, existing)
    try:
        write_text(text_path, print_module(document.module, generic))
    finally:  # Ctrl-C may come just after the text was replaced.
        if pending and _ExistingText.at(text_path).ties(weights_path, file_id):
            os.replace(pending, weights_path)
        elif pending:
            pending.unlink()


def save_weights_beside(document: Document, text_path: PathLike) -> None:
    """For a text that the caller writes to an open file."""
    weights_path, _, pending = _stage_weights(document, Path(text_path), _ExistingText(""))
    os.replace(pending or weights_path, weights_path)


def _stage_weights(
    document: Document, text_path: Path, existing: _ExistingText
) -> tuple[Path, str, Path | None]:
    """Tie the text to its weights. Gives their path, their id, and where they wait unless they are there already."""
    store = document.weights
    # A file may lack tensors, as the program did that was saved in it; but a pass must not lose one.
    source = store.source if store.source is not None and store.source.weights() == dict(store) else None
    weights = trimmed_weights(document, allow_missing=source is store.source)
    if absent := sorted(_declared_tensors(document.module) - weights.keys()):
        warn(
            f"{text_path.name} cannot be run: it lacks the values of {len(absent)} tensors, such as '{absent[0]}'"
        )
    weights_path, is_in_place = _weights_path(text_path, existing, source)
    same = source if isinstance(source, WeightFile) and (is_in_place or source.weights() == weights) else None
    file_id = same.id if same else weights_id(weights)
    tie = {VERSION: FORMAT_VERSION, WEIGHTS: weights_path.name, WEIGHTS_ID: file_id}
    document.module.attributes |= {name: to_attribute(value) for name, value in tie.items()}
    if is_in_place:
        return weights_path, file_id, None
    pending = pending_path(weights_path, file_id)
    with atomic_output(pending, shown_as=weights_path) as scratch:
        if same and same.stored_id and same.file.is_at(same.name):
            shutil.copyfile(same.name, scratch)  # Twice as fast.
        else:
            with open(scratch, "wb") as file:
                write_weights(file, weights, file_id)
        if weights_path.exists():
            shutil.copymode(weights_path, scratch)
    return weights_path, file_id, pending


def _weights_path(text_path: Path, existing: _ExistingText, source: WeightSource | None) -> tuple[Path, bool]:
    """`net.safetensors`, unless that is a checkpoint or another text's; and whether it is the file `source`."""
    usual = path = text_path.with_suffix(".safetensors")
    for attempt in count(1):
        if existing.names(path):
            with suppress(FileNotFoundError):  # Finish a save that was killed.
                os.rename(pending_path(path, existing.attribute(WEIGHTS_ID)), path)
        if isinstance(source, WeightFile) and existing.names(path) and source.file.is_at(path):
            return path, True
        if not os.path.lexists(path) or existing.owns(path):
            break
        path = Path(f"{text_path}{f'.{attempt}' * (attempt > 1)}.safetensors")
    if path != usual and not existing.names(path):
        warn(f"'{usual}' does not belong to this text alone, so it is kept; the weights go to '{path.name}'")
    return path, False
