"""Run a program on inputs from a file, or on seeded random ones."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from ...core.files import protect
from ..inputs import add_input_options, program_and_call
from ..results import add_json_option, progress_bar, show_result


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("-o", "--output", metavar="FILE", help="an .npz or .safetensors file for the outputs")
    add_input_options(parser)
    parser.add_argument("--backend", choices=("torch", "iree"), default="torch", help="default: torch")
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
        type=protect,
        metavar="FILE",
        help="fail unless the outputs equal this file's, as `compare` measures",
    )
    add_json_option(parser)


def run(options: argparse.Namespace) -> int:
    if options.backend == "iree" and (options.check_finite or options.save_values):
        options.usage_error(
            "--check-finite and --save-values need --backend torch; to look inside IREE, use `compare`"
        )
    from ...api.running import named_outputs
    from ...reports.intermediates import intermediate_values
    from ...reports.nonfinite import search_nonfinite
    from ...runtime.tensor_files import write_tensors

    program, args, kwargs = program_and_call(options.file, options)
    with progress_bar("running"):
        values = (
            intermediate_values(program, options.save_values, args, kwargs) if options.save_values else {}
        )
        if options.check_finite:
            finding, outputs = search_nonfinite(program, args, kwargs)
        else:
            finding, outputs = None, named_outputs(program, args, kwargs, options.backend)
    target = options.output or (f"{Path(options.file).stem}.values.npz" if values else None)
    if target and (values or finding is None):
        write_tensors(target, values | outputs)
    if finding is not None:
        show_result(options, finding, {"nonfinite": finding.to_dict()})
        return 1
    mismatches = _mismatches(outputs, options.expect) if options.expect else []
    summary = {name: _summary(value) for name, value in outputs.items()}
    lines = [
        f"{name}: {value if not (target or options.expect) else summary[name]}"
        for name, value in outputs.items()
    ]
    lines += [f"wrote {target}"] * bool(target) + ["no NaN or inf"] * options.check_finite
    lines += mismatches or ["the outputs are as expected"] * bool(options.expect)
    show_result(options, "\n".join(lines), {"outputs": summary, "nonfinite": None, "mismatches": mismatches})
    return int(bool(mismatches))


def _summary(value: Any) -> str:
    is_tensor = hasattr(value, "shape")
    return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}" if is_tensor else repr(value)


def _mismatches(outputs: dict[str, Any], path: str) -> list[str]:
    import torch

    from ...reports.compare.errors import error_between
    from ...runtime.tensor_files import read_tensors

    found = []
    for name, expected in read_tensors(path).items():
        if name not in outputs:
            found.append(f"the program has no output '{name}'")
        elif (error := error_between(expected, torch.as_tensor(outputs[name]))).relative > error.tolerance:
            found.append(f"'{name}' differs from what is expected, by up to {error.largest:.3g}")
    return found
