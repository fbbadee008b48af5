"""Models through `scopeir export --to torch-mlir`, torch-mlir-opt, iree-compile and iree-run-module, against eager.

python test/sweeps/handoff.py [--weights parameters] [MODEL ...]

Each must match to 1e-4, and every linalg op that torch-mlir-opt makes of it must carry one of our names. The
pretrained models are downloaded from huggingface.co.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

import scopeir
from scopeir.tools.cli import main as scopeir_command

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
import megengine_cases
import models
from handoff_tools import linalg_ops_without_our_name, run_with_iree_tools


def _from_module(model, args, kwargs, folder):
    """Like the functions below, returns a file that scopeir reads, its flat inputs and the expected outputs."""
    scopeir.from_torch(model, args, kwargs).save(folder / "model.mlir")
    inputs = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    outputs = [leaf for leaf in tree_leaves(model(*args, **kwargs)) if isinstance(leaf, torch.Tensor)]
    return folder / "model.mlir", inputs, outputs


def _pretrained(name, folder):
    import transformers
    from pretrained import MODELS

    auto_class, make_inputs = MODELS[name]
    torch.manual_seed(0)
    model = getattr(transformers, auto_class).from_pretrained(name).eval()
    return _from_module(model, (), make_inputs(), folder)


def _megengine(folder):
    case = megengine_cases.Case("resnet")
    return case.file, case.inputs, case.outputs


def _torchscript(folder):
    model, args, _ = models.two_blocks()
    torch.jit.trace(model, args).save(folder / "model.pt")
    return folder / "model.pt", list(args), [model(*args)]


CASES = {
    **{
        name: lambda folder, build=build: _from_module(*build(), folder)
        for name, build in models.NARROW.items()
    },
    "megengine": _megengine,
    "torchscript": _torchscript,
    **{
        name: lambda folder, name=name: _pretrained(name, folder)
        for name in ("microsoft/resnet-50", "distilbert/distilgpt2")
    },
}


def check(name, weights, folder):
    with torch.no_grad():
        source, inputs, expected = CASES[name](folder)
    path, run_options = folder / "torch.mlir", []
    status = scopeir_command(
        ["export", str(source), "--to", "torch-mlir", "--weights", weights, "-o", str(path)]
    )
    assert status == 0, "the export failed"
    report = ""
    if weights == "embedded":
        count, unnamed = linalg_ops_without_our_name(path)
        assert count and not unnamed, f"{len(unnamed)} of {count} linalg ops have no name of ours"
        report = f"; all {count} linalg ops are named"
    else:
        run_options = [f"--parameters=model={path.with_suffix('.safetensors')}"]
    found = run_with_iree_tools(path, inputs, len(expected), *run_options)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)
    error = max(np.abs(ours - np.asarray(theirs)).max() for ours, theirs in zip(found, expected))
    size = max(np.abs(ours).max() for ours in found)
    return f"largest error {error:.1e} on values up to {size:.3g}{report}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(CASES))
    parser.add_argument("--weights", choices=("embedded", "parameters"), default="embedded")
    options = parser.parse_args()
    failures = 0
    for name in options.models or CASES:
        with tempfile.TemporaryDirectory() as folder:
            try:
                print(f"ok    {name}: {check(name, options.weights, Path(folder))}", flush=True)
            except (AssertionError, scopeir.ScopeIRError) as error:
                failures += 1
                print(f"FAIL  {name}: {error}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
