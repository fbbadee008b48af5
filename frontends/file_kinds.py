"""Recognises a file by its first bytes."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..core.errors import file_error


class Format(NamedTuple):
    title: str
    start: bytes
    """A pattern for the first bytes."""
    reader: str
    """`module:function`, relative to this package. It makes a document of a file's bytes and its name."""


FORMATS = {
    "mge": Format(
        "MegEngine graph (.mge)",
        rb"MGB[CS]|mgbtest0(?!.{4}mgb000)|.{8}mgv2",
        ".megengine.reader:read_mge",
    ),
}
"""What we read besides our own text and PyTorch's zip files."""

HEAD_BYTES = 4096
READABLE = "scopeir reads its own .mlir text, .pt2 archives, TorchScript files and .mge files"
CAPTURE_THE_MODEL = (
    "build the model and load its weights; then pass it to scopeir.from_torch, "
    "or save it with torch.export.save"
)
_FROM_THE_SOURCE = (
    "start from the PyTorch model: pass it to scopeir.from_torch, or save it with torch.export.save"
)
_UNPACK = "unpack it, and load the model inside"

_FOREIGN = [
    (re.compile(pattern, re.DOTALL), what, advice)
    for pattern, what, advice in (
        (
            rb"(?:\xef\xbb\xbf)?version https://(?:git-lfs|hawser)\.github\.com/spec/",
            "a Git LFS pointer, not the file that it stands for",
            "fetch the file with `git lfs pull`",
        ),
        (
            rb".{4}\0{4}\{\s*\"",
            "a safetensors file, which holds weights only",
            "load the .mlir file beside it",
        ),
        (
            rb"\x80[\x02-\x05].{0,9}\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19",
            "a checkpoint written by torch.save as a pickle, such as a state_dict; it holds no graph",
            CAPTURE_THE_MODEL,
        ),
        (rb"\x80[\x02-\x05]", "a pickle; unpickling can run code, so scopeir never does", CAPTURE_THE_MODEL),
        # The IR version, and then any later field of a ModelProto.
        (
            rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]",
            "an ONNX model, which scopeir does not read",
            _FROM_THE_SOURCE,
        ),
        (
            rb"ML\xefR",
            "MLIR bytecode",
            "turn it into text with `mlir-opt --mlir-print-op-generic --mlir-print-debuginfo`",
        ),
        (
            rb"(?:mgbtest0.{4})?mgb000[01]",
            "a model in MegEngine's older format, which scopeir does not read",
            "to convert it, use a MegEngine that opens it: with `G = megengine.core.tensor.megbrain_graph`, write "
            "`G.dump_graph(G.load_graph(path).output_vars_list, dump_format='FBS')[0]` to a new file",
        ),
        (rb".{4}ET\d\d", "an ExecuTorch program", _FROM_THE_SOURCE),
        (rb".{4}PTMF", "a TorchScript model in the mobile flatbuffer format", "save it with torch.jit.save"),
        (rb".{4}TFL3", "a TensorFlow Lite model", READABLE),
        (rb"GGUF.\0", "a GGUF file, which holds weights only", _FROM_THE_SOURCE),
        (rb"\x89HDF", "an HDF5 file", READABLE),
        (rb"\x93NUMPY", "a NumPy array, not a model", READABLE),
        (rb"\x1f\x8b|\xfd7zXZ|\x28\xb5\x2f\xfd|BZh\d1AY|7z\xbc\xaf", "a compressed file", _UNPACK),
        (rb".{257}ustar[\0 ]", "a tar archive", _UNPACK),
        (
            rb"(?i)\s*<(?:!doctype html|html)",
            "a web page, perhaps from a failed download",
            "download the model again",
        ),
    )
]


class ScriptOptions(NamedTuple):
    """How to read TorchScript, which must be run on an example. `input_names` serves a .pt2 too."""

    args: Sequence[Any] | None = None
    kwargs: Mapping[str, Any] | None = None
    input_names: Sequence[str] | None = None
    trust: bool = False
    freeze_first_call: bool = False


def file_kind(head: bytes, name: str) -> str:
    """`text`, `zip` or a key of FORMATS. For a file that holds no program we read, an error says what it is."""
    if head.startswith(b"PK"):
        return "zip"
    for kind, known in FORMATS.items():
        if re.match(known.start, head, re.DOTALL):
            return kind
    # Text may happen to spell the magic number that a binary format has at some offset.
    is_plain = b"\0" not in head
    for pattern, what, advice in _FOREIGN:
        if pattern.match(head) and not (is_plain and pattern.pattern.startswith(b".")):
            raise file_error(name, f"this is {what}", advice)
    return "text"
