"""How a text finds its weights, and no others.

The text holds the name of their file and their id, and takes no file with another id. Weights that a pass has made
are in no file until the text is saved. On standard output they follow the text, in a comment.
"""

from __future__ import annotations

import io
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp, StringAttr

from ..core.diagnostics import op_error
from ..core.document import Document
from ..core.errors import ScopeIRError, SourceText, file_error, warn
from ..core.files import PathLike, os_error
from ..core.limits import MAX_TEXT_BYTES
from ..core.mapped_file import MappedFile
from ..core.weight_file import WeightFile, weights_id, write_weights
from ..core.weights import Weight, WeightStore
from ..dialects.model.declarations import params_of
from ..dialects.model.state import swap_weights, trimmed_weights
from ..dialects.structure import WEIGHTS, WEIGHTS_ID, module_text_attribute
from .printer import print_module
from .reader import read_module

UNSAVED = "unsaved"
"""The id of weights that no file holds."""
_NEW_WEIGHTS = "\n// model.new_weights "
"""Then come the id of the file with the other weights, and a safetensors file in hexadecimal."""


def read_document(source: SourceText, text_path: PathLike | None, allow_unregistered: bool) -> Document:
    """Piped text has no path. Its weights are looked for in the current folder, and must be proved by their id."""
    text, _, comment = source.content.partition(_NEW_WEIGHTS)
    file_id, _, digits = comment.partition(":")
    digits, _, rest = digits.partition("\n")
    module = read_module(
        replace(source, content=f"{text}\n\n{rest}") if comment else source, allow_unregistered
    )
    if file_id and module_text_attribute(module, WEIGHTS_ID) == UNSAVED:
        module.attributes[WEIGHTS_ID] = StringAttr(file_id)
    store = _open_weights(module, text_path)
    if comment:
        store.unsaved = _new_weights(digits, source.name)
    return Document(module, store, "none")


def _new_weights(digits: str, name: str) -> dict[str, Weight]:
    with suppress(ValueError, ScopeIRError):
        file = WeightFile(MappedFile(name, bytes.fromhex(digits)))
        if weights_id(file.weights()) == file.stored_id:  # An edit of the text may have hit them too.
            return dict(file.weights())
    advice = "to edit such a text, save it with -o first"
    raise file_error(name, "the weights in the comment after the program have been changed or cut", advice)


def _open_weights(module: ModuleOp, text_path: PathLike | None) -> WeightStore:
    """The weights that the text names. They are read on first use, and may be missing until then."""
    reference, wanted_id = (module_text_attribute(module, name) for name in (WEIGHTS, WEIGHTS_ID))
    if reference is None:
        return WeightStore(why_empty=f"the text names no weights file in its attribute {WEIGHTS}")
    if wanted_id == UNSAVED:
        advice = "write both with save() or -o, or name them with opt-tool --weights or load(weights=...)"
        return WeightStore(why_empty=f"the text was printed without them; {advice}")
    path = _place_of(module, reference, text_path or "piped")
    if wanted_id is None and text_path is None:
        advice = f"name the text's file in the command, or pass --weights {reference}"
        return WeightStore(why_empty=f"piped text without {WEIGHTS_ID} cannot tell its own weights; {advice}")
    pending = pending_path(path, wanted_id)
    path = pending if os.path.isfile(pending) and not os.path.islink(pending) else path
    if not os.path.isfile(path):
        return WeightStore(why_empty=f"the weights file '{path}' is missing; keep it beside the text")
    try:
        return WeightStore(WeightFile(MappedFile(path), wanted_id, params_of(module).keys()))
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


def pending_path(path: Path, file_id: str | None) -> Path:
    return Path(f"{path}.{file_id}") if file_id and file_id.isalnum() else path


def look_beside(document: Document, path: PathLike) -> None:
    """Piped text may also have its weights in the folder that it goes to."""
    with suppress(ScopeIRError):
        store = _open_weights(document.module, path)
        file_id = module_text_attribute(document.module, WEIGHTS_ID)
        if isinstance(store.source, WeightFile) and store.source.stored_id == file_id is not None:
            store.unsaved = document.weights.unsaved
            document.weights = store


def use_checkpoint(document: Document, path: PathLike) -> None:
    """Take the weights from this file, whichever the text was saved with."""
    try:
        checkpoint = WeightFile(MappedFile(path))
    except OSError as error:
        raise os_error("read", path, error) from None
    store = WeightStore(checkpoint)
    if checkpoint.id == module_text_attribute(document.module, WEIGHTS_ID):  # Its own, in another place.
        store.unsaved = document.weights.unsaved
    swap_weights(document, store)
    document.module.attributes[WEIGHTS] = StringAttr(os.path.basename(path))
    document.module.attributes[WEIGHTS_ID] = StringAttr(checkpoint.id)


def document_text(document: Document, generic: bool = False) -> str:
    """The text alone. Once there are new weights, it no longer takes the file with the old ones."""
    module, attributes = document.module, document.module.attributes
    if document.weights.unsaved and WEIGHTS in attributes:
        module.attributes = attributes | {WEIGHTS_ID: StringAttr(UNSAVED)}
    try:
        return print_module(module, generic)
    finally:
        module.attributes = attributes


def piped_text(document: Document, generic: bool = False, max_digits: int = MAX_TEXT_BYTES) -> str:
    """The text for another command: with the id of its file, and with the weights that passes have made."""
    store, module = document.weights, document.module
    if isinstance(store.source, WeightFile) and WEIGHTS_ID not in module.attributes:
        with suppress(ScopeIRError):  # Whatever needs the weights will report a damaged file.
            module.attributes[WEIGHTS_ID] = StringAttr(store.source.id)
    text = document_text(document, generic)
    was_text = isinstance(store.source, WeightFile) or store.why_empty
    weights = _unsaved_weights(document) if was_text and store.unsaved else {}
    digits = 2 * sum(storage.size for storage in {weight.storage for weight in weights.values()})
    if not weights or digits > max_digits:
        return text
    if len(text) + digits > MAX_TEXT_BYTES // 2:
        warn("the new weights are too large to print, so this text cannot be run; write both with -o")
        return text
    write_weights(file := io.BytesIO(), weights, weights_id(weights))
    file_id = module_text_attribute(module, WEIGHTS_ID) or ""
    return f"{text.rstrip()}{_NEW_WEIGHTS}{file_id * file_id.isalnum()}:{file.getbuffer().hex().upper()}\n"


def _unsaved_weights(document: Document) -> dict[str, Weight]:
    """With those that share their memory."""
    store = document.weights
    storages = {weight.storage for weight in store.unsaved.values()}
    weights = trimmed_weights(document, allow_missing=True)
    return {name: weights[name] for name in weights if name in store and store[name].storage in storages}
