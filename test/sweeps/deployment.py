"""The deployment passes on pretrained models, which it downloads: python test/sweeps/deployment.py [smollm|minilm]"""

import statistics
import sys
import time

import torch
import transformers

import scopeir

PIPELINE = "fuse-rms-norm,fuse-linear,quantize-weights{bits=8}"
TEXT = "The compiler keeps the name of each layer, so that an engineer can tell where the error comes from."
LARGEST_ERROR = 0.08


def megabytes(program):
    storages = {name: weight.storage for name, weight in program._document.weights.items()}
    return sum(storage.size for storage in set(storages.values())) / 1e6


def smollm():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, use_cache=False
    ).eval()
    args = (transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids,)
    captured, expected = scopeir.from_torch(model, args), model(*args).logits
    print(f"captured: {megabytes(captured):.0f} MB")
    for passes in (
        "fuse-rms-norm,fuse-linear",
        "convert-dtype{to=f16}",
        "quantize-weights{bits=4 skip=lm_head}",
        PIPELINE,
    ):
        program = captured.clone().run_passes(passes)
        logits = program.to_module()(*args).logits
        error = float((logits - expected).norm() / expected.norm())
        agreement = float((logits.argmax(-1) == expected.argmax(-1)).float().mean())
        print(
            f"{passes}: {megabytes(program):.0f} MB, relative error {error:.2g}, same token {agreement:.0%}"
        )
    assert sum(node.kind == "aten.rms_norm" for node in program.nodes()) == 61
    assert error < LARGEST_ERROR
    print(scopeir.compare(model, program, args))


def minilm():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = transformers.AutoModel.from_pretrained(name).eval()
    kwargs = dict(
        transformers.AutoTokenizer.from_pretrained(name)([TEXT * 5, TEXT], return_tensors="pt", padding=True)
    )
    program = scopeir.from_torch(model, (), kwargs)
    sides = {"eager": model}
    for passes in ("", "inference", "inference{decompose}"):
        sides[passes or "captured"] = program.clone().run_passes(passes).to_module()
    times = {side: [] for side in sides}
    for _ in range(9):
        for side, module in sides.items():
            start = time.process_time()
            module(**kwargs)
            times[side].append(time.process_time() - start)
    print(", ".join(f"{side} {1000 * statistics.median(seconds):.1f} ms" for side, seconds in times.items()))


if __name__ == "__main__":
    with torch.no_grad():
        for chosen in sys.argv[1:] or ["smollm", "minilm"]:
            {"smollm": smollm, "minilm": minilm}[chosen]()
