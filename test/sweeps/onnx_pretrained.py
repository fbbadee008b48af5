"""Pretrained models through ONNX and ONNX Runtime, with dynamic sizes, against eager. Downloads the models.

python test/sweeps/onnx_pretrained.py [--opset N]
"""

import argparse
import sys
from pathlib import Path

import torch
import transformers

import scopeir

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
from onnx_checks import checked_runner


def check_outputs(model, inputs, opset):
    runner = checked_runner(scopeir.from_transformers(model), opset=opset)
    found, expected = runner(**inputs)[0], model(**inputs)[0]
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    print(f"{model.name_or_path}: within {(found - expected).abs().max():.1e} of eager", flush=True)
    return runner


def check_tokens(name, opset):
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    prompts = tokenizer(["The capital of France is", "Once"], padding=True, return_tensors="pt")
    options = {**prompts, "max_new_tokens": 16, "do_sample": False}
    tokens = checked_runner(scopeir.from_transformers(model), opset=opset).generate(**options)
    assert torch.equal(tokens, model.generate(**options))
    print(
        f"{name}: eager's tokens, with its cache: {tokenizer.batch_decode(tokens, skip_special_tokens=True)}"
    )


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--opset", type=int, default=20)
    opset = parser.parse_args().opset
    torch.manual_seed(0)
    resnet = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    image = torch.randn(3, 3, 224, 224)
    runner = check_outputs(resnet, {"pixel_values": image}, opset)
    image[0, 0, 100, 100] = torch.nan
    assert runner(pixel_values=image).logits.isnan().all(1).tolist() == [True, False, False]
    name = "sentence-transformers/all-MiniLM-L6-v2"
    sentences = transformers.AutoTokenizer.from_pretrained(name)(
        ["A short one.", "And a somewhat longer sentence than that."], padding=True, return_tensors="pt"
    )
    check_outputs(transformers.AutoModel.from_pretrained(name), sentences, opset)
    check_tokens("HuggingFaceTB/SmolLM2-135M-Instruct", opset)


if __name__ == "__main__":
    main()
