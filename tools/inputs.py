"""The one way in which the commands take a program and its inputs."""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..core.dtypes import DTYPES
from ..core.errors import ScopeIRError

if TYPE_CHECKING:
    from ..api.program import Program
    from ..frontends.file_kinds import ScriptOptions

_SHAPE = re.compile(r"(?:(?P<name>.+):)?(?P<sizes>(?:\d{1,12}x)*\d{1,12}|):(?P<dtype>[\w<>]+)")
_DTYPE_SPELLINGS = {
    spelling: dtype.name for dtype in DTYPES.values() for spelling in (dtype.name, dtype.mlir)
}


def add_input_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--inputs", metavar="FILE", help="an .npz or .safetensors file with the inputs, by name"
    )
    parser.add_argument(
        "--input",
        dest="shapes",
        action="append",
        default=[],
        metavar="NAME:1x3x64x64:f32",
        help="a seeded random input of this shape; may be repeated",
    )
    parser.add_argument("--seed", type=int, default=0, help="for random inputs (default: 0)")
    add_script_options(parser)


def add_script_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trust", action="store_true", help="run code that comes with the model")
    parser.add_argument(
        "--freeze-first-call",
        action="store_true",
        help="capture the first call, although later ones would differ",
    )


class Examples(dict[str, Any]):
    """The tensors that --inputs and --input give, by name."""

    is_from_file = False

    def as_call(self) -> tuple[tuple[Any, ...], dict[str, Any] | None, list[str] | None]:
        """Args, kwargs and input names for TorchScript. The order of a file's entries means nothing."""
        unnamed = [f"arr_{index}" for index in range(len(self))]
        if self.keys() == set(unnamed):
            return tuple(self[name] for name in unnamed), None, None
        if self.is_from_file and len(self) > 1:
            return (), dict(self), None
        return tuple(self.values()), None, list(self)


def example_inputs(path: str | None, shapes: Sequence[str], seed: int = 0) -> Examples | None:
    """None if neither option is given."""
    if path is None and not shapes:
        return None
    import torch

    from ..runtime.inputs import random_tensor
    from ..runtime.tensor_files import read_tensors

    tensors = Examples({} if path is None else read_tensors(path))
    tensors.is_from_file = path is not None
    generator = torch.Generator().manual_seed(seed)
    for text in shapes:
        match = _SHAPE.fullmatch(text) or _SHAPE.fullmatch(f"{text}:f32")
        if match is None or match["dtype"] not in _DTYPE_SPELLINGS:
            raise ScopeIRError(
                f"cannot read --input {text!r}; write NAME:SHAPE:DTYPE, such as image:1x3x64x64:f32"
            )
        shape = [int(size) for size in match["sizes"].split("x") if size]
        tensors[match["name"] or f"arr_{len(tensors)}"] = random_tensor(
            shape, _DTYPE_SPELLINGS[match["dtype"]], generator
        )
    return tensors


def examples_of(options: argparse.Namespace) -> Examples | None:
    """Read once, since the file may be a pipe."""
    if not hasattr(options, "examples"):
        options.examples = example_inputs(options.inputs, options.shapes, getattr(options, "seed", 0))
    return options.examples


def script_options(options: argparse.Namespace) -> ScriptOptions:
    """TorchScript is run on the examples, and takes their names."""
    from ..frontends.file_kinds import ScriptOptions

    call = (None, None, None) if (examples := examples_of(options)) is None else examples.as_call()
    return ScriptOptions(*call, options.trust, options.freeze_first_call)


def load_program(path: str, options: argparse.Namespace) -> Program:
    """Any file that we read."""
    from ..api.loading import load

    return load("/dev/stdin" if path == "-" else path, **script_options(options)._asdict())


def program_and_call(
    path: str, options: argparse.Namespace
) -> tuple[Program, tuple[Any, ...], dict[str, Any]]:
    """The program, and args and kwargs for its module: from the input options, else random from its signature."""
    from ..api.program import aten_document
    from ..dialects.model.signature import read_signature
    from ..dialects.structure import entry_function
    from ..reports.runs import Subject
    from ..runtime.inputs import call_with, inputs_by_name, random_inputs

    examples = examples_of(options)
    program = load_program(path, options)
    document = aten_document(program)
    signature = read_signature(entry_function(document.module))
    flat = random_inputs(signature, options.seed) if examples is None else inputs_by_name(signature, examples)
    return program, *Subject(document, *call_with(signature, flat)).in_precision().call
