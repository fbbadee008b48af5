"""Generates text with pretrained decoders through from_transformers, core-aten, save and load, as the models do.

python test/sweeps/generation.py [MODEL ...]
"""

import sys
import tempfile
from pathlib import Path

import torch
import transformers

import scopeir

MODELS = ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct")
PROMPTS = ["The capital of France is", "Once"]


def generates_alike(name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    with tempfile.TemporaryDirectory() as folder:
        scopeir.from_transformers(model).run_passes("core-aten").save(Path(folder) / "model.mlir")
        module = scopeir.load(Path(folder) / "model.mlir").to_module()
        inputs = tokenizer(PROMPTS, return_tensors="pt", padding=True)
        options = {"max_new_tokens": 16, "do_sample": False, "pad_token_id": tokenizer.pad_token_id}
        found, expected = (generator.generate(**inputs, **options) for generator in (module, model))
    is_same = found.equal(expected)
    print(name, "same" if is_same else "DIFFERENT", tokenizer.batch_decode(found, skip_special_tokens=True))
    return is_same


if __name__ == "__main__":
    sys.exit(sum(not generates_alike(name) for name in sys.argv[1:] or MODELS))
