"""Compile time with dynamic sizes and with a cache, and the time for a generated token.

python benchmarks/dynamic.py [sizes] [cache] [token]

sizes  nn.Module to Core ATen text, against `torch.export.export(...).run_decompositions()`
cache  `from_transformers` to Core ATen text, against transformers' `DynamoExporter.export_for_generation`
token  one token with the cache, against the model itself

Times are CPU time on one thread. Each side has compiled a one-layer model before. scopeir's templates and inferred
results are dropped before each run; its checks and its traces at sizes 0 and 1 count. Exits with 1 if a target is
missed.
"""

import argparse
import statistics
import sys
import warnings
from collections.abc import Callable
from typing import Any

from measure import cpu_seconds, in_turns

# isort: split
import models
import torch

import scopeir
from scopeir.passes.decompose.templates import clear_templates


def core_aten_text(capture: Callable[[], scopeir.Program]) -> str:
    clear_templates()
    return str(capture().run_passes("core-aten"))


def gain(name: str, theirs: Callable[[], Any], capture: Callable[[], scopeir.Program]) -> float:
    core_aten_text(capture)
    peer = cpu_seconds(theirs, repeats=1)
    own = statistics.median(cpu_seconds(lambda: core_aten_text(capture), repeats=1) for _ in range(3))
    print(f"| {name} | {peer:.2f} | {own:.3f} | {peer / own:.1f}x |", flush=True)
    return peer / own


def dynamic_case(make: Callable[[], Any]) -> tuple[Any, tuple[Any, ...], dict[str, Any], Any]:
    model, (example,), _ = make()
    if model.config.model_type == "gpt2":  # torch cannot decompose its dynamic attention otherwise.
        model.set_attn_implementation("eager")
    dims = dict.fromkeys(range(1 if example.is_floating_point() else 2), torch.export.Dim.DYNAMIC)
    return model, (torch.cat([example, example]),), {}, (dims,)


def sizes() -> bool:
    def export(case: Any) -> Any:
        return torch.export.export(*case[:3], dynamic_shapes=case[3]).run_decompositions()

    export(dynamic_case(lambda: models.llama(1)))
    print("| model | torch, s | scopeir, s | gain |\n|---|---|---|---|")
    cases = {name: dynamic_case(make) for name, make in models.BENCHMARKED.items()}
    gains = [
        gain(name, lambda case=case: export(case), lambda case=case: scopeir.from_torch(*case))
        for name, case in cases.items()
    ]
    print(f"geometric mean: {statistics.geometric_mean(gains):.1f}x")
    return statistics.geometric_mean(gains) >= 15 and min(gains) >= 10


def decoder(layers: int) -> Any:
    model = models.llama(layers)[0]
    model.config.use_cache = model.generation_config.use_cache = True
    return model


def cache() -> bool:
    from transformers.exporters import DynamoConfig, DynamoExporter

    def export(model: Any) -> Any:
        ids = torch.randint(3, 100, (2, 8))
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        return DynamoExporter().export_for_generation(
            model, inputs, DynamoConfig(dynamic=True), multi_token_decode=True
        )

    export(decoder(1))
    model = decoder(32)
    print("| model | transformers, s | scopeir, s | gain |\n|---|---|---|---|")
    return gain("Llama x32", lambda: export(model), lambda: scopeir.from_transformers(model)) >= 20


@torch.no_grad()
def token() -> bool:
    def seconds(run: Any) -> float:
        ids = torch.ones(1, 32, dtype=torch.int64)
        cache = run(input_ids=ids, position_ids=torch.arange(32)[None]).past_key_values

        def ten_tokens() -> None:
            for at in range(32, 42):
                mask = torch.ones(1, at + 1, dtype=torch.int64)
                run(
                    input_ids=ids[:, :1],
                    attention_mask=mask,
                    position_ids=torch.tensor([[at]]),
                    past_key_values=cache,
                )

        return cpu_seconds(ten_tokens, repeats=1) / 10

    model = decoder(32)
    program = scopeir.from_transformers(model)
    sides = {"eager": model, "as captured": program.to_module()}
    sides["Core ATen"] = program.run_passes("core-aten").to_module()
    times = in_turns(*(lambda run=run: seconds(run) for run in sides.values()), rounds=5)
    print("| Llama x32 | ms | ratio |\n|---|---|---|")
    for name, time in zip(sides, times):
        print(f"| {name} | {time * 1e3:.1f} | {time / times[0]:.2f} |")
    return max(times[1:]) <= 1.1 * times[0]


PARTS = {part.__name__: part for part in (sizes, cache, token)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help="default: all")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()!r}")
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    missed = [name for name in options.parts or PARTS if not PARTS[name]()]
    print(f"\nmissed: {', '.join(missed)}" if missed else "\nevery target is met")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
