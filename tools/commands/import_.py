"""Capture a model, or convert a model file, to text with its weights.

SOURCE is `model.py:build` or `package.module:build`, where build() returns (model, args) or (model, args, kwargs);
a .pt2, TorchScript or .mge file; or the name or folder of a transformers model.
"""

from __future__ import annotations

import argparse
import os
import re
import runpy
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ...core.errors import ScopeIRError, did_you_mean, file_error
from ...core.files import protect
from ..inputs import add_input_options, load_program
from ..running import write_output

if TYPE_CHECKING:
    from ...api.program import Program


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE")
    parser.add_argument(
        "-o", "--output", help="the text to write, with its weights beside it (default: print the text)"
    )
    parser.add_argument(
        "--capture", choices=("auto", "trace", "export"), default="auto", help="the route (default: auto)"
    )
    parser.add_argument("--input-names", metavar="A,B", help="names for the tensor inputs, in order")
    parser.add_argument(
        "--gradients", action="store_true", help="the model returns a loss; add its gradients"
    )
    add_input_options(parser)


def run(options: argparse.Namespace) -> int:
    is_python = options.source.endswith(".py") or (
        ":" in options.source and not os.path.exists(options.source)
    )
    if options.gradients and not is_python:
        raise ScopeIRError(
            "--gradients needs Python that builds the model and its loss, such as model.py:build"
        )
    if not is_python and _is_transformers_model(options.source):
        from ...api.transformers import from_transformers

        program = from_transformers(options.source, options.trust)
    else:
        program = _capture(options) if is_python else load_program(options.source, options)
    if options.output in (None, "-"):
        write_output(str(program))
    else:
        program.save(options.output)
    return 0


def _is_transformers_model(source: str) -> bool:
    """A name on the Hub, such as `Qwen/Qwen2.5-0.5B`, has no file's suffix and lies in no folder here."""
    if os.path.isfile(os.path.join(source, "config.json")):
        for entry in os.scandir(source):
            if entry.name.endswith((".json", ".bin")) or re.fullmatch(
                r"model(-.*)?\.safetensors", entry.name
            ):
                protect(entry.path)
        return True
    is_name = re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", source) and not re.search(r"\.[a-z]\w*\Z", source)
    return bool(is_name) and not os.path.lexists(source.partition("/")[0])


def _capture(options: argparse.Namespace) -> Program:
    from ...api.pytorch import from_torch

    place, _, name = (
        f"{options.source}:build" if options.source.endswith(".py") else options.source
    ).rpartition(":")
    built = _build(place, name)
    if not isinstance(built, tuple | list) or len(built) not in (2, 3):
        raise file_error(
            place,
            f"{name}() must return (model, args) or (model, args, kwargs), got a {type(built).__name__}",
        )
    names = options.input_names.split(",") if options.input_names else None
    chosen = {option: getattr(options, option) for option in ("capture", "gradients", "freeze_first_call")}
    return from_torch(*built, input_names=names, **chosen)


def _build(place: str, name: str) -> Any:
    from ...frontends.pytorch.errors import model_code_error

    is_file = place.endswith(".py")
    if is_file and not os.path.isfile(place):
        raise file_error(place, "no such file")
    sys.path.insert(0, os.path.dirname(os.path.abspath(place)) if is_file else os.getcwd())
    try:
        stem = os.path.basename(place)[:-3]
        namespace = (
            runpy.run_path(protect(os.path.abspath(place)), run_name=stem)
            if is_file
            else vars(import_module(place))
        )
        if not callable(namespace.get(name)):
            raise file_error(place, f"it has no function '{name}'{did_you_mean(name, namespace)}")
        return namespace[name]()
    except ScopeIRError:
        raise
    except Exception as error:
        raise model_code_error(error, "cannot build the model") from error
