"""Run a program on inputs from a file, or on seeded random ones."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from ...backends.table import BACKENDS
from ...reports.progress import progress_bar
from ..inputs import add_input_options, program_and_call
from ..results import add_json_option, show_result


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="an .npz or .safetensors file for the outputs, and what was written",
    )
    add_input_options(parser)
    parser.add_argument("--backend", choices=BACKENDS, default="torch", help="default: torch")
    parser.add_argument(
        "--check-finite", action="store_true", help="fail at the first op that gives a NaN or an infinity"
    )
    parser.add_argument(
        "--save-values",
        metavar="GLOB",
        help="also write the values of the ops whose names match (without -o, to NAME.values.npz)",
    )
    parser.add_argument(
        "--expect",
        metavar="FILE",
        help="fail unless the outputs equal this file's, as `compare` measures",
    )
    parser.add_argument("--tolerance", type=float, help="for --expect, as in `compare`")
    add_json_option(parser)


def run(options: argparse.Namespace) -> int:
    from ...api.program import aten_document
    from ...reports.compare.expected import mismatches_with, written_name
    from ...reports.intermediates import intermediate_values
    from ...reports.nonfinite import find_nonfinite
    from ...reports.runs import Subject, results_of
    from ...runtime.tensor_files import read_tensors, write_tensors

    program, args, kwargs = program_and_call(options.file, options)
    expected = read_tensors(options.expect) if options.expect else None
    with progress_bar("running"):
        values = (
            intermediate_values(program, options.save_values, args, kwargs, backend=options.backend)
            if options.save_values
            else {}
        )
        target = options.output or (f"{Path(options.file).stem}.values.npz" if values else None)
        if options.check_finite and (
            finding := find_nonfinite(program, args, kwargs, backend=options.backend)
        ):
            if target and values:
                write_tensors(target, values)
            show_result(options, finding, {"nonfinite": finding.to_dict()})
            return 1
        call = Subject(aten_document(program), args, kwargs).run(options.backend)
        outputs, memory, written = results_of(call)
    results = {name: item.content for name, item in outputs.items() if not isinstance(item.content, str)}
    results |= {written_name(call, key): memory[key] for key in sorted(written, key=str)}
    if target:
        write_tensors(target, values | results)
    summary = {name: _summary(value) for name, value in results.items()}
    lines = [
        f"{name}: {summary[name] if target or options.expect else value}" for name, value in results.items()
    ]
    lines += [f"wrote {target}"] * bool(target) + ["no NaN or inf"] * options.check_finite
    mismatches = []
    if expected is not None:
        mismatches = mismatches_with(call, expected, options.tolerance)
        lines += [
            f"'{name}' is not in {options.expect}, and was not checked"
            for name in results
            if name not in expected
        ]
        lines += mismatches or ["the outputs are as expected"]
    show_result(options, "\n".join(lines), {"outputs": summary, "nonfinite": None, "mismatches": mismatches})
    return int(bool(mismatches))


def _summary(value: Any) -> str:
    is_tensor = hasattr(value, "shape")
    return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}" if is_tensor else repr(value)
