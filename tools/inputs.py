"""The one way in which the commands take a program and its inputs."""

from __future__ import annotations

import argparse
import re
from typing import TYPE_CHECKING, Any

from ..core.dtypes import DTYPES
from ..core.errors import ScopeIRError
from ..frontends.file_kinds import ScriptOptions

if TYPE_CHECKING:
    from ..api.program import Program
    from ..reports.runs import Subject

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
    parser.add_argument("--trust", action="store_true", help="run code that comes with the model")
    parser.add_argument(
        "--freeze-first-call",
        action="store_true",
        help="capture the first call, although later ones would differ",
    )


def examples_of(options: argparse.Namespace) -> dict[str, Any] | None:
    """The tensors that --inputs and --input give, by name. They are read once, since the file may be a pipe."""
    if not hasattr(options, "examples"):
        options.examples = _read_examples(options) if options.inputs is not None or options.shapes else None
    return options.examples


def _read_examples(options: argparse.Namespace) -> dict[str, Any]:
    import torch

    from ..runtime.inputs import random_tensor
    from ..runtime.tensor_files import read_tensors

    tensors = {} if options.inputs is None else dict(read_tensors(options.inputs))
    generator = torch.Generator().manual_seed(options.seed)
    for text in options.shapes:
        match = _SHAPE.fullmatch(text) or _SHAPE.fullmatch(f"{text}:f32")
        if match is None or (dtype := _DTYPE_SPELLINGS.get(match["dtype"])) is None:
            raise ScopeIRError(
                f"cannot read --input {text!r}; write NAME:SHAPE:DTYPE, such as image:1x3x64x64:f32"
            )
        shape = [int(size) for size in match["sizes"].split("x") if size]
        tensors[match["name"] or f"arr_{len(tensors)}"] = random_tensor(shape, dtype, generator)
    return tensors


def script_options(options: argparse.Namespace) -> ScriptOptions:
    """TorchScript is run on the examples, and takes their names. The order of a file's entries means nothing."""
    script = ScriptOptions(trust=options.trust, freeze_first_call=options.freeze_first_call)
    if (examples := examples_of(options)) is None:
        return script
    unnamed = [f"arr_{index}" for index in range(len(examples))]
    if examples.keys() == set(unnamed):
        return script._replace(args=tuple(examples[name] for name in unnamed))
    if options.inputs is not None and len(examples) > 1:
        return script._replace(args=(), kwargs=examples)
    return script._replace(args=tuple(examples.values()), input_names=list(examples))


def load_program(path: str, options: argparse.Namespace) -> Program:
    """Any file that we read."""
    from ..api.loading import load

    return load("/dev/stdin" if path == "-" else path, **script_options(options)._asdict())


def subject_of(program: Program, examples: dict[str, Any] | None, seed: int) -> Subject:
    """The program with a call on the examples, or else on random inputs."""
    from ..api.program import aten_document
    from ..dialects.model.signature import read_signature
    from ..dialects.structure import entry_function
    from ..reports.runs import Subject
    from ..runtime.inputs import call_with, inputs_by_name, random_inputs

    document = aten_document(program)
    signature = read_signature(entry_function(document.module))
    flat = random_inputs(signature, seed) if examples is None else inputs_by_name(signature, examples)
    return Subject(document, *call_with(signature, flat))


def program_and_call(
    path: str, options: argparse.Namespace
) -> tuple[Program, tuple[Any, ...], dict[str, Any]]:
    """The program, and args and kwargs for its module."""
    program = load_program(path, options)
    return program, *subject_of(program, examples_of(options), options.seed).in_precision().call
