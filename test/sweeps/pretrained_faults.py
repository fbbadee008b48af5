"""Blame in pretrained models, in three precisions against float32: none if healthy, else the scaled layer.

python test/sweeps/pretrained_faults.py [--trials 2] [--tokens 24] [MODEL ...]
Downloads the models from huggingface.co. "unet" is a small diffusers UNet, compared after cse.
For GPT-2, `sensitivity` must also find that only lm_head needs float32.
"""

import argparse
import random
import sys
from pathlib import Path

import torch
import transformers

import scopeir

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
import planted_faults

TEXT = (
    "The committee met on Tuesday to discuss the budget, and after three hours it had agreed on nothing but the "
    "date of the next meeting. Outside, the rain had stopped, and the children were already back in the park. "
)
MODELS = {
    "openai-community/gpt2": "AutoModelForCausalLM",
    "sentence-transformers/all-MiniLM-L6-v2": "AutoModel",
    "microsoft/resnet-50": "AutoModelForImageClassification",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "AutoModelForCausalLM",
    "unet": None,
}


def unet():
    import diffusers

    blocks = {
        "down_block_types": ("DownBlock2D", "AttnDownBlock2D"),
        "up_block_types": ("AttnUpBlock2D", "UpBlock2D"),
    }
    model = diffusers.UNet2DModel(sample_size=8, block_out_channels=(32, 32), layers_per_block=1, **blocks)
    return model.eval(), (torch.randn(1, 3, 8, 8), torch.tensor([10])), {}


def build(name, tokens):
    if MODELS.get(name, "") is None:
        return unet()
    kind = MODELS.get(name, "AutoModel")
    model = getattr(transformers, kind).from_pretrained(name, dtype=torch.float32).eval()
    if model.main_input_name == "pixel_values":
        smooth = torch.nn.functional.interpolate(torch.randn(1, 3, 12, 12), size=64, mode="bicubic")
        return model, (smooth,), {}
    ids = transformers.AutoTokenizer.from_pretrained(name)(TEXT * 20, return_tensors="pt").input_ids[
        :, :tokens
    ]
    return model, (ids,), {"use_cache": False} if "Causal" in kind else {}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--trials", type=int, default=2, help="faults for each model and precision")
    parser.add_argument("--tokens", type=int, default=24)
    options, results = parser.parse_args(), []
    for name in options.models:
        torch.manual_seed(0)
        model, args, kwargs = build(name, options.tokens)
        chance = random.Random(0)
        for dtype in (torch.float32, torch.float16, torch.bfloat16):
            for planted in (None, *chance.sample(planted_faults.weighted_layers(model), options.trials)):
                program = planted_faults.in_precision(model, args, kwargs, dtype, planted)
                result = scopeir.compare(model, program.run_passes("cse" * (name == "unet")), args, kwargs)
                results.append(result.first_divergence == planted)
                worst = max(result.layers, key=lambda layer: layer.added_error)
                verdict = "ok" if results[-1] else f"WRONG: named {result.first_divergence!r}"
                print(
                    f"{name} {dtype} {planted}: {verdict}; {worst.call!r} adds {worst.added_error:.2g}",
                    flush=True,
                )
        if name.endswith("gpt2"):
            program = scopeir.from_torch(model, args, kwargs)
            ranking = scopeir.sensitivity(
                program, args, "convert-dtype{to=bf16}", kwargs, metric="kl", budget=3e-3
            )
            results.append(ranking.skip == ("lm_head",))
            print(ranking.table(3))
    print(f"{sum(results)} of {len(results)} right")
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
