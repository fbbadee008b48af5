"""Pretrained models through capture, opt-tool and the executor, against eager.

python test/sweeps/pretrained.py [--routes trace export] [--pipelines name-scopes inference] [MODEL ...]
Downloads the models from huggingface.co.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import scopeir


def tokens():
    return {
        "input_ids": torch.randint(5, 1000, (1, 16)),
        "attention_mask": torch.tensor([[1] * 13 + [0] * 3]),
    }


def image():
    return {"pixel_values": torch.randn(1, 3, 224, 224)}


def decoder():
    return {"decoder_input_ids": torch.randint(5, 1000, (1, 6)), "use_cache": False}


MODELS = {
    "microsoft/resnet-50": ("AutoModelForImageClassification", image),
    "distilbert/distilgpt2": ("AutoModelForCausalLM", lambda: tokens() | {"use_cache": False}),
    "sentence-transformers/all-MiniLM-L6-v2": ("AutoModel", tokens),
    "facebook/dinov2-small": ("AutoModel", image),
    "google-t5/t5-small": ("AutoModelForSeq2SeqLM", lambda: tokens() | decoder()),
    "openai/whisper-tiny": (
        "AutoModelForSpeechSeq2Seq",
        lambda: {"input_features": torch.randn(1, 80, 3000)} | decoder(),
    ),
    "HuggingFaceTB/SmolLM2-135M-Instruct": ("AutoModelForCausalLM", lambda: tokens() | {"use_cache": False}),
}


def run_noting_modules(model, kwargs):
    """Eager's result, and the modules in which an op ran, found with hooks and not as scopeir finds them."""
    stack, busy = [model], set()

    class Noting(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            busy.add(stack[-1])
            return op(*args, **(kwargs or {}))

    hooks = [
        module.register_forward_pre_hook(lambda module, _: stack.append(module)) for module in model.modules()
    ]
    hooks += [module.register_forward_hook(lambda *_: stack.__delitem__(-1)) for module in model.modules()]
    with torch.no_grad(), Noting():
        result = model(**kwargs)
    for hook in hooks:
        hook.remove()
    return result, busy


def misattributed(program, model, busy):
    """Modules that ran ops and have none, and ops that use a layer's weight outside that layer's parent."""
    modules = dict(model.named_modules(remove_duplicate=False))
    faults = [
        f"{node.kind} has the scope {node.scope!r}" for node in program.nodes() if node.scope not in modules
    ]
    attributed = {modules.get(node.scope) for node in program.nodes()}
    faults += [f"{path} has no op" for path, module in model.named_modules() if module in busy - attributed]
    parameters = dict(model.named_parameters(remove_duplicate=False))
    for node in program.nodes():
        reads = [
            value.owner.symbol
            for value in node.op.operands
            if getattr(value.owner, "name", "") == "model.get"
        ]
        owned = {id(each) for each in modules.get(node.scope, model).parameters()}
        faults += [
            f"{node.name} reads {name}"
            for name in reads
            if name in parameters and id(parameters[name]) not in owned
        ]
    return faults


def relative_error(actual, expected):
    pairs = zip(tree_leaves(actual), tree_leaves(expected), strict=True)
    return max(float((a - b).abs().max() / b.abs().max()) for a, b in pairs)


def check(name, routes, pipelines, folder):
    loader, make_inputs = MODELS[name]
    model = getattr(transformers, loader).from_pretrained(name, dtype=torch.float32).eval()
    torch.manual_seed(0)
    examples, kwargs = make_inputs(), make_inputs()
    expected, busy = run_noting_modules(model, kwargs)
    passed = True
    for route in routes:
        program = scopeir.from_torch(model, (), examples, capture=route)
        program.save(folder / "in.mlir")
        faults = misattributed(program, model, busy)
        for pipeline in pipelines:
            opt_tool = Path(sys.executable).with_name("opt-tool")
            subprocess.run(
                [opt_tool, f"--pass={pipeline}", folder / "in.mlir", "-o", folder / "out.mlir"], check=True
            )
            loaded = scopeir.load(folder / "out.mlir").run_passes("verify-provenance")
            actual = loaded.to_module()(**kwargs)
            error, nodes = relative_error(actual, expected), loaded.nodes()
            is_named = len({node.name for node in nodes} - {None}) == len(nodes)
            is_good = error <= 1e-4 and is_named and not faults and type(actual) is type(expected)
            passed &= is_good
            print(
                f"{'ok  ' if is_good else 'FAIL'} {name} {route} {pipeline}: {len(nodes)} ops, error {error:.1e}",
                *faults[:5],
                sep="\n     ",
                flush=True,
            )
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--routes", nargs="+", default=["trace", "export"])
    parser.add_argument("--pipelines", nargs="+", default=["name-scopes", "core-aten", "inference"])
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as folder:
        passed = [check(name, options.routes, options.pipelines, Path(folder)) for name in options.models]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
