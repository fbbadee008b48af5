"""A file of text with its weights: `net.mlir` and, beside it, `net.safetensors`.

The text holds the file's name and the id of its weights, and takes no file with another id. A save writes the
weights as `net.safetensors.ID`, replaces the text, and then renames them. A reader tries that name first, so at
every moment the path holds a whole pair.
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

from ..core.diagnostics import op_error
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
from ..core.weight_file import WeightFile, weights_id, write_weights
from ..core.weights import WeightSource, WeightStore
from ..dialects.aten.constants import quoted, to_attribute
from ..dialects.model.declarations import params_of
from ..dialects.model.state import swap_weights, trimmed_weights
from ..dialects.structure import FORMAT_VERSION, VERSION, WEIGHTS, WEIGHTS_ID, module_text_attribute
from ..dialects.types import tensor_info
from .printer import print_module
from .reader import read_module

_UNSAVED = "unsaved"
"""The id of weights that no file holds."""
_HEAD_BYTES = 4096


def open_weights(module: ModuleOp, text_path: PathLike | None) -> WeightStore:
    """The weights that the text names. They are read on first use, and may be missing until then.

    Piped text has no path. Its weights are looked for in the current folder, and must be proved by their id.
    """
    reference, wanted_id = (module_text_attribute(module, name) for name in (WEIGHTS, WEIGHTS_ID))
    if reference is None:
        return WeightStore(why_empty=f"the text names no weights file in its attribute {WEIGHTS}")
    if wanted_id == _UNSAVED:
        advice = "write both with save() or -o, or name them with opt-tool --weights or load(weights=...)"
        return WeightStore(why_empty=f"the text was printed without them; {advice}")
    path = _place_of(module, reference, text_path or "piped")
    if wanted_id is None and text_path is None:
        advice = f"name the text's file in the command, or pass --weights {reference}"
        return WeightStore(why_empty=f"piped text without {WEIGHTS_ID} cannot tell its own weights; {advice}")
    pending = _pending_path(path, wanted_id)
    path = pending if os.path.isfile(pending) and not os.path.islink(pending) else path
    if not os.path.isfile(path):
        return WeightStore(why_empty=f"the weights file '{path}' is missing; keep it beside the text")
    try:
        return WeightStore(WeightFile(path, wanted_id, params_of(module).keys()))
    except OSError as error:
        return WeightStore(why_empty=f"the weights file '{path}' cannot be read: {error.strerror}")


def _place_of(module: ModuleOp, reference: str, text_path: PathLike) -> Path:
    path = Path(text_path).parent / reference
    folders = (os.path.realpath(Path(text_path).parent), Path(os.path.realpath(text_path)).parent)
    # A save through a link writes beside the real text, while a download cache links each file to a blob.
    if os.path.islink(text_path) and os.path.isfile(folders[1] / reference):
        path = folders[1] / reference
    if "\0" in reference or not any(map(Path(os.path.realpath(path)).is_relative_to, folders)):
        raise op_error(
            module,
            f"the weights {reference!r} lie outside the folder of the text",
            f"move them beside it, and set {WEIGHTS} to the file's name",
        )
    return path


def _pending_path(path: Path, file_id: str | None) -> Path:
    return Path(f"{path}.{file_id}") if file_id and file_id.isalnum() else path


def use_checkpoint(document: Document, path: PathLike) -> None:
    """Take the weights from this file, whichever the text was saved with."""
    try:
        checkpoint = WeightFile(path)
    except OSError as error:
        raise os_error("read", path, error) from None
    swap_weights(document, WeightStore(checkpoint))
    document.module.attributes[WEIGHTS] = StringAttr(os.path.basename(path))
    document.module.attributes.pop(WEIGHTS_ID, None)
    tie_to_source(document)


def tie_to_source(document: Document) -> None:
    """Give text without an id that of the file it was read with, before it leaves that file's side."""
    source, attributes = document.weights.source, document.module.attributes
    if isinstance(source, WeightFile) and WEIGHTS_ID not in attributes:
        with suppress(ScopeIRError):  # Whatever needs the weights will report a damaged file.
            attributes[WEIGHTS_ID] = StringAttr(source.id)


def document_text(document: Document, generic: bool = False) -> str:
    """The text alone. Once a weight has new values, it no longer takes the file with the old ones."""
    if document.weights.has_replaced and WEIGHTS in document.module.attributes:
        document.module.attributes[WEIGHTS_ID] = StringAttr(_UNSAVED)
    return print_module(document.module, generic)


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
        """Whether the file was saved with this text, or holds nothing but the text's tensors."""
        if self.names(weights_path) and not protection_of(weights_path):
            with suppress(OSError, ScopeIRError):
                file, wanted_id = WeightFile(weights_path), self.attribute(WEIGHTS_ID)
                unprotect(weights_path)
                if self.ties(weights_path, file.stored_id):
                    return True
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
        tie_to_source(document)
        write_text(path, document_text(document, generic))
        return
    text_path, existing = Path(os.path.realpath(path)), _ExistingText.at(path)
    declared = _declared_tensors(module)
    before = dict(module.attributes)
    try:
        if not declared or (store.source is None and declared.isdisjoint(store)):
            _save_text_alone(document, path, existing, generic)
        elif text_path.suffix == ".safetensors":
            raise file_error(path, "that name is needed for the weights", "end the text's name in .mlir")
        else:
            _save_pair(document, text_path, existing, generic)
            store.mark_saved()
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
        document.module.attributes.setdefault(WEIGHTS_ID, StringAttr(_UNSAVED))
    write_text(path, document_text(document, generic))
    if why_empty and (reference or existing.attribute(WEIGHTS)):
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
    if isinstance(source, WeightFile) and (is_in_place or source.weights() == weights):
        file_id = source.id  # It need not be hashed again.
    else:
        file_id = weights_id(weights)
    tie = {VERSION: FORMAT_VERSION, WEIGHTS: weights_path.name, WEIGHTS_ID: file_id}
    document.module.attributes |= {name: to_attribute(value) for name, value in tie.items()}
    if is_in_place:
        return weights_path, file_id, None
    pending = _pending_path(weights_path, file_id)
    with atomic_output(pending, shown_as=weights_path) as scratch:
        write_weights(scratch, weights, file_id)
        if weights_path.exists():
            shutil.copymode(weights_path, scratch)
    return weights_path, file_id, pending


def _weights_path(text_path: Path, existing: _ExistingText, source: WeightSource | None) -> tuple[Path, bool]:
    """`net.safetensors`, unless that is a checkpoint or another text's; and whether it is the file `source`."""
    usual = path = text_path.with_suffix(".safetensors")
    for attempt in count(1):
        if existing.names(path):
            with suppress(FileNotFoundError):  # Finish a save that was killed.
                os.rename(_pending_path(path, existing.attribute(WEIGHTS_ID)), path)
        if isinstance(source, WeightFile) and existing.names(path) and source.file.is_at(path):
            return path, True
        if not os.path.lexists(path) or existing.owns(path):
            break
        path = Path(f"{text_path}{f'.{attempt}' * (attempt > 1)}.safetensors")
    if path != usual and not existing.names(path):
        warn(f"'{usual}' is not this text's alone, so it is kept; the weights go to '{path.name}'")
    return path, False
