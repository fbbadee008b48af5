"""Tells apart the zip files that PyTorch writes, and reads those that hold a program."""

from __future__ import annotations

from ...core.archive import Archive
from ...core.document import Document
from ...core.errors import ScopeIRError
from ...core.files import PathLike
from ..file_kinds import CAPTURE_THE_MODEL, READABLE, ScriptOptions
from .pt2.reader import is_pt2, read_pt2
from .torchscript.archive import is_torchscript


def read_archive(source: PathLike | bytes, name: str, options: ScriptOptions) -> Document:
    archive = Archive(source, name)
    if is_torchscript(archive):
        from .torchscript.capture import load_script

        return load_script(archive, options)
    if not is_pt2(archive):
        raise _foreign_archive_error(archive)
    return read_pt2(archive, options.input_names)


def _foreign_archive_error(archive: Archive) -> ScopeIRError:
    """Says what an archive is that is neither a .pt2 nor TorchScript."""
    names = list(archive.members)
    if "data.pkl" in archive:
        return archive.error(
            "this is a checkpoint written by torch.save, such as a state_dict; it holds no graph",
            CAPTURE_THE_MODEL,
        )
    if ".data/extern_modules" in archive:
        return archive.error("this is a torch.package archive, which holds Python code", CAPTURE_THE_MODEL)
    if names and all(name.endswith(".npy") for name in names):
        return archive.error("this is a NumPy .npz file, which holds arrays but no model", READABLE)
    if "model.weights.h5" in archive:
        return archive.error("this is a Keras model", READABLE)
    models = [name for name in names if name.endswith((".pt2", ".pt", ".mlir", ".mge"))]
    return archive.error(
        "this is a zip archive, but neither a .pt2 nor a TorchScript file",
        f"unpack it, and load {models[0]!r}" if models else READABLE,
    )
