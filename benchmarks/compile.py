"""Compile time against torch.export, and the cost of running the result.

python benchmarks/compile.py [narrow] [pretrained] [fresh] [large] [run]

narrow      nn.Module to named Core ATen text, against `torch.export.export(...).run_decompositions()`
pretrained  the same for full-width models, which are downloaded
fresh       the same as whole new processes, imports and building the model included
large       a Llama with the 405B configuration on the meta device, against the narrow one
run         a call of `to_module()` against one of `ExportedProgram.module()`: time and peak memory

Times are CPU time on one thread. Outside `fresh`, both sides have run once before; scopeir's templates are
dropped before each run, and its checks after each pass are on. Exits with 1 if a target is missed.
"""

import argparse
import itertools
import statistics
import sys
import warnings
from collections.abc import Callable
from typing import Any

from measure import cpu_seconds, process_cost

# isort: split
import models
import torch

import scopeir

Case = tuple[Any, tuple[Any, ...], dict[str, Any]]


def ours(case: Case) -> str:
    from scopeir.passes.decompose.templates import clear_templates

    clear_templates()
    return str(scopeir.from_torch(*case).run_passes("core-aten"))


def theirs(case: Case) -> Any:
    return torch.export.export(*case).run_decompositions()


def warm_seconds(compile_case: Callable[[Case], Any], case: Case, repeats: int) -> float:
    compile_case(case)
    return cpu_seconds(lambda: compile_case(case), repeats=repeats)


def compare_compile_times(cases: dict[str, Callable[[], Case]]) -> list[float]:
    print("| model | torch, s | scopeir, s | gain | torch's ops | scopeir's ops |\n|---|---|---|---|---|---|")
    gains = []
    for name, make in cases.items():
        case = make()
        program, exported = scopeir.from_torch(*case).run_passes("core-aten"), theirs(case)
        peer, own = cpu_seconds(lambda case=case: theirs(case), repeats=1), warm_seconds(ours, case, 1)
        gains.append(peer / own)
        count = sum(hasattr(node.target, "tags") for node in exported.graph.nodes)
        print(f"| {name} | {peer:.2f} | {own:.3f} | {peer / own:.1f}x | {count} | {len(program.nodes())} |")
    print(f"geometric mean: {statistics.geometric_mean(gains):.1f}x")
    return gains


def narrow() -> bool:
    gains = compare_compile_times(models.BENCHMARKED)
    return statistics.geometric_mean(gains) >= 15 and min(gains) >= 10


def pretrained_case(name: str) -> Case:
    import transformers

    transformers.logging.set_verbosity_error()
    if "resnet" in name:
        classifier = transformers.AutoModelForImageClassification.from_pretrained(name)
        return classifier.eval(), (torch.randn(1, 3, 224, 224),), {}
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return model.eval(), (torch.randint(5, 1000, (1, 128)),), {"use_cache": False}


def pretrained() -> bool:
    names = ("distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "microsoft/resnet-50")
    compare_compile_times({name: lambda name=name: pretrained_case(name) for name in names})
    return True


def fresh() -> bool:
    print("| model | imports and model alone, s | torch, s | scopeir, s | gain |\n|---|---|---|---|---|")
    for name in models.BENCHMARKED:
        base, peer, own = (
            process_cost([sys.executable, __file__, "--once", side, name], repeats=1).seconds
            for side in SIDES
        )
        print(f"| {name} | {base:.1f} | {peer:.1f} | {own:.1f} | {peer / own:.1f}x |")
    return True


def llama_405b() -> Case:
    import transformers

    sizes: dict[str, Any] = {
        "hidden_size": 16384,
        "intermediate_size": 53248,
        "num_attention_heads": 128,
        "num_key_value_heads": 8,
    }
    config = transformers.LlamaConfig(num_hidden_layers=126, vocab_size=128256, use_cache=False, **sizes)
    with torch.device("meta"):
        return transformers.LlamaForCausalLM(config).eval(), (torch.zeros(1, 128, dtype=torch.int64),), {}


def large() -> bool:
    small, huge = (warm_seconds(ours, make(), 3) for make in (models.BENCHMARKED["Llama x32"], llama_405b))
    megabytes = process_cost([sys.executable, __file__, "--once", "scopeir", "405B"], repeats=1).megabytes
    print(f"narrow Llama x32: {small:.2f} s; 405B: {huge:.2f} s, {huge / small:.1f}x as long")
    print(f"peak memory of the whole process for 405B: {megabytes:.0f} MB")
    return huge <= 5 * small and megabytes < 1500


def peak_bytes(call: Callable[[], Any]) -> int:
    """Of the tensors that the call allocates."""
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as profile:
        call()
    recorded: Any = profile.profiler
    events = [event for event in recorded.kineto_results.events() if event.name() == "[memory]"]
    return max(
        itertools.accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))
    )


def compare_calls(label: str, case: Case, program: scopeir.Program, exported: Any) -> bool:
    _, args, kwargs = case
    calls = [
        lambda module=module: module(*args, **kwargs) for module in (exported.module(), program.to_module())
    ]
    with torch.no_grad():
        rounds = [
            [cpu_seconds(lambda call=call: [call() for _ in range(3)], repeats=1) for call in calls]
            for _ in range(9)
        ]
        peer_peak, own_peak = map(peak_bytes, calls)
    peer, own = (min(column) / 3 for column in zip(*rounds))
    times = f"{peer * 1e3:.1f} | {own * 1e3:.1f} | {own / peer:.2f}"
    print(f"| {label} | {times} | {peer_peak // 1024} | {own_peak // 1024} |")
    return own <= 1.1 * peer and own_peak <= peer_peak


def run() -> bool:
    print(
        "| model | torch, ms | scopeir, ms | ratio | torch's peak, kB | scopeir's peak, kB |\n"
        + "|---" * 6
        + "|"
    )
    verdicts = []
    for name, make in models.BENCHMARKED.items():
        case = make()
        program, exported = scopeir.from_torch(*case), torch.export.export(*case)
        verdicts.append(compare_calls(name, case, program, exported))
        lowered = program.run_passes("core-aten"), exported.run_decompositions()
        verdicts.append(compare_calls(f"{name}, Core ATen", case, *lowered))
    return all(verdicts)


SIDES: dict[str, Callable[[Case], Any]] = {"nothing": lambda _: None, "torch": theirs, "scopeir": ours}
PARTS = {part.__name__: part for part in (narrow, pretrained, fresh, large, run)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help="default: all")
    parser.add_argument("--once", nargs=2, metavar=("SIDE", "MODEL"), help="compile once, as `fresh` does")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()!r}")
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    if options.once:
        side, name = options.once
        SIDES[side]({**models.BENCHMARKED, "405B": llama_405b}[name]())
        return 0
    missed = []
    for name in options.parts or PARTS:
        print(f"\n## {name}")
        missed += [] if PARTS[name]() else [name]
    print(f"\nmissed: {', '.join(missed)}" if missed else "\nevery target is met")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
