"""The cost of looking for NaNs, on pretrained distilgpt2: python benchmarks/check_finite.py"""

import tempfile
from pathlib import Path

from measure import cpu_seconds, process_cost, tool

import scopeir


def main() -> None:
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_cache=False).eval()
    for length in (16, 128):
        args = (torch.randint(0, 50_000, (1, length)),)
        program = scopeir.from_torch(model, args).run_passes("name-scopes")
        plain = cpu_seconds(lambda module=program.to_module(), args=args: module(*args), repeats=5)  # noqa: B008
        checked = cpu_seconds(
            lambda program=program, args=args: scopeir.find_nonfinite(program, args), repeats=5
        )
        print(
            f"{length} tokens, in process: run {plain:.3f} s, find_nonfinite {checked:.3f} s: {checked / plain:.2f}x"
        )
    with tempfile.TemporaryDirectory() as folder:
        program.save(Path(folder, "gpt2.mlir"))
        command = [tool("scopeir"), "run", Path(folder, "gpt2.mlir")]
        plain, checked = (process_cost([*command, *flags]).seconds for flags in ([], ["--check-finite"]))
        print(
            f"128 tokens, whole process: run {plain:.2f} s, --check-finite {checked:.2f} s: {checked / plain:.2f}x"
        )


if __name__ == "__main__":
    main()
