"""How each pass and tool grows with the program: python benchmarks/scale.py [--ops 10000] [STEP ...]

Prints the CPU time at ten times the size over that at the given size; linear is 10.
"""

import argparse
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from measure import cpu_seconds

import scopeir
from scopeir.passes.infrastructure.registry import own_passes

import synthetic  # isort: skip


def parameters(op_count: int) -> str:
    """Every second op reads a parameter of its own and can be folded. Only the last op has a scope."""
    data, weight = "tensor<1x16x32xf32>", "tensor<32x32xf32>"
    indices = range(op_count // 2)
    declarations = "".join(f"  model.param @w{i} : {weight}\n" for i in indices)
    body = "".join(
        f"%w{i} = model.get @w{i} : {weight}\n%n{i} = aten.neg(%w{i}) : {weight}\n"
        f"%v{i + 1} = aten.linear(%v{i}, %n{i}) : {data}\n"
        for i in indices
    )
    body += f'%last = aten.tanh(%v{len(indices)}) : {data} loc("")\n'
    function = f"func.func @forward(%v0: {data}) -> {data} {{\n{body}func.return %last : {data}\n}}"
    return f"builtin.module {{\n{declarations}{function}\n}}\n"


SHAPES = {
    "chain": synthetic.layers,
    "clashing names": synthetic.clashes,
    "one wide op": synthetic.wide,
    "parameters": parameters,
}
Step = Callable[[scopeir.Program], Any]


def with_weights(text: str, folder: Path) -> scopeir.Program:
    import torch
    from safetensors.torch import save_file

    names = [line.split()[1][1:] for line in text.splitlines() if line.startswith("  model.param")]
    save_file({name: torch.randn(32, 32) / 8 for name in names}, folder / "weights.safetensors")
    header = 'builtin.module attributes {model.weights = "weights.safetensors"} {'
    (folder / "program.mlir").write_text(text.replace("builtin.module {", header))
    return scopeir.load(folder / "program.mlir")


def pass_step(name: str) -> Step:
    def run(program: scopeir.Program) -> None:
        with suppress(scopeir.SpecViolationError):  # Reporting every op is the verifiers' worst case.
            program.run_passes(name)

    return run


def extract_first_module(program: scopeir.Program) -> None:
    scope = program.run_passes("propagate-scopes").nodes()[0].scope or ""
    scopeir.extract(program, scope.partition(".")[0])


def all_steps(folder: Path) -> dict[str, Step]:
    import torch

    args = (torch.randn(1, 16, 32),)
    return {
        "print and parse": lambda program: scopeir.parse(str(program)),
        "save": lambda program: program.save(folder / "saved.mlir"),
        **{name: pass_step(name) for name in own_passes() if name != "extract"},
        "extract": extract_first_module,
        "to_module": lambda program: program.to_module()(*args),
        "model_info": scopeir.model_info,
        "diff": lambda program: scopeir.diff(program, program.clone()),
        "compare": lambda program: scopeir.compare(program, program.clone(), args),
        "find_nonfinite": lambda program: scopeir.find_nonfinite(program, args),
        "profile": lambda program: scopeir.profile(program, args),
        **{
            f"export {to}": lambda program, to=to: scopeir.export(program, folder / "exported", to=to)
            for to in ("torch-mlir", "model-explorer", "pt2")
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*")
    parser.add_argument("--ops", type=int, default=10_000)
    parser.add_argument("--shapes", nargs="+", default=list(SHAPES), choices=list(SHAPES))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        steps = all_steps(Path(name))
        for shape in options.shapes:
            tiny, small, large = (
                with_weights(SHAPES[shape](count), Path(name))
                for count in (20, options.ops, 10 * options.ops)
            )
            for step in options.steps or steps:
                steps[step](tiny.clone())
                short, long = (
                    cpu_seconds(steps[step], program.clone, repeats=1) for program in (small, large)
                )
                print(f"{shape:15} {step:22} {short:7.2f} s {long:7.2f} s {long / short:5.1f}x", flush=True)


if __name__ == "__main__":
    main()
