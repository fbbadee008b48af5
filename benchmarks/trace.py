"""The direct tracer against torch.export, in CPU time, both warm.

python benchmarks/trace.py [narrow] [pretrained] [meta]      (pretrained downloads from huggingface.co)
"""

import argparse
import statistics
import sys
from pathlib import Path
from typing import Any

from measure import cpu_seconds, process_cost

# isort: split
import models
import torch
import transformers

import scopeir

Case = tuple[torch.nn.Module, tuple[Any, ...], dict[str, Any]]
LLAMA_405B = {
    "hidden_size": 16384,
    "intermediate_size": 53248,
    "num_attention_heads": 128,
    "num_key_value_heads": 8,
    "num_hidden_layers": 126,
    "vocab_size": 128256,
    "use_cache": False,
}


def trace(case: Case) -> scopeir.Program:
    return scopeir.from_torch(*case, capture="trace")


def compare(name: str, case: Case) -> float:
    def export() -> None:
        with torch.no_grad():
            torch.export.export(*case)

    ops = len(trace(case).nodes())
    ours, theirs = cpu_seconds(lambda: trace(case), repeats=5), cpu_seconds(export, repeats=2)
    print(f"{name:40} {ops:6} ops {ours * 1e3:7.0f} ms   export {theirs * 1e3:7.0f} ms {theirs / ours:6.1f}x")
    return theirs / ours


def narrow() -> None:
    ratios = [compare(name, make_case()) for name, make_case in models.BENCHMARKED.items()]
    print(f"geometric mean {statistics.geometric_mean(ratios):.1f}x")


def pretrained() -> None:
    sys.path.append(str(Path(__file__).parent.parent / "test" / "sweeps"))
    from pretrained import MODELS

    for name, (loader, make_inputs) in MODELS.items():
        compare(name, (getattr(transformers, loader).from_pretrained(name).eval(), (), make_inputs()))


def largest_llama() -> Case:
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**LLAMA_405B)).eval()
        return model, (torch.zeros(1, 2048, dtype=torch.long),), {}


def meta() -> None:
    small, large = models.llama(32), largest_llama()
    ops = len(trace(large).nodes())
    base, ours = (cpu_seconds(lambda case=case: trace(case), repeats=5) for case in (small, large))
    peak = process_cost([sys.executable, __file__, "once"], repeats=1).megabytes
    print(f"Llama 405B, meta device: {ops} ops, {ours * 1e3:.0f} ms, {ours / base:.1f}x the narrow Llama x32")
    print(f"peak memory of a process that builds and captures it: {peak:.0f} MB")


PARTS = {"narrow": narrow, "pretrained": pretrained, "meta": meta, "once": lambda: trace(largest_llama())}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["narrow", "pretrained", "meta"])
    transformers.logging.disable_progress_bar()
    for part in parser.parse_args().parts:
        PARTS[part]()
