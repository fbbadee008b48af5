"""The ONNX export against torch.onnx.export, in CPU time on one thread.

python benchmarks/onnx_export.py [export] [run] [--keep FOLDER]

export: nn.Module to a file, on narrow models, with static and with dynamic sizes, in a warm process with empty caches.
run: ONNX Runtime on both exporters' files of pretrained models, which it downloads. --keep saves the peer's files.
"""

import argparse
import logging
import statistics
import tempfile
import warnings
from pathlib import Path
from typing import Any

from measure import cpu_seconds, in_turns

PRETRAINED = {
    "microsoft/resnet-50": "AutoModelForImageClassification",
    "sentence-transformers/all-MiniLM-L6-v2": "AutoModel",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "AutoModelForCausalLM",
}


def dynamic_shapes(kwargs: dict[str, Any]) -> dict[str, Any]:
    from torch.export import Dim

    tokens = {0: Dim("batch", max=64), 1: Dim("seq", max=64)}
    return {name: {0: tokens[0]} if name == "pixel_values" else tokens for name in kwargs}


def ours(model: Any, kwargs: dict[str, Any], shapes: Any, path: Path) -> None:
    import scopeir

    scopeir.export(scopeir.from_torch(model, (), kwargs, dynamic_shapes=shapes), path)


def theirs(model: Any, kwargs: dict[str, Any], shapes: Any, path: Path) -> None:
    import torch

    torch.onnx.export(model, (), path, kwargs=kwargs, dynamic_shapes=shapes, verbose=False)


def compare_export(build: Any, is_dynamic: bool, path: Path) -> tuple[float, float]:
    from scopeir.passes.decompose.templates import clear_templates

    model, (example,), _ = build()
    kwargs = {model.main_input_name: example.repeat_interleave(2, 0)}
    shapes = dynamic_shapes(kwargs) if is_dynamic else None
    peer = cpu_seconds(lambda: theirs(model, kwargs, shapes, path), repeats=1)
    return peer, cpu_seconds(lambda _: ours(model, kwargs, shapes, path), clear_templates)


def run_export(folder: Path) -> None:
    import models

    builds = models.BENCHMARKED | {"Llama x8": lambda: models.llama(8)}
    del builds["Llama x32"]  # It only widens the gap, and costs the peer a minute.
    for is_dynamic in (False, True):
        compare_export(
            lambda: models.llama(1), is_dynamic, folder / "out.onnx"
        )  # Both import what they need.
        gains = []
        for name, build in builds.items():
            peer, own = compare_export(build, is_dynamic, folder / "out.onnx")
            gains.append(peer / own)
            print(
                f"{name:10} torch.onnx.export {peer:5.2f} s   scopeir {own:.3f} s   {gains[-1]:.0f}x",
                flush=True,
            )
        print(
            f"{'dynamic' if is_dynamic else 'static'}: {statistics.geometric_mean(gains):.0f}x\n", flush=True
        )


def runtime_seconds(path: Path, kwargs: dict[str, Any]) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, inputs = onnxruntime.InferenceSession(path, options), {k: v.numpy() for k, v in kwargs.items()}
    return lambda: cpu_seconds(lambda: session.run(None, inputs), repeats=1)


def run_pretrained(folder: Path, kept: Path) -> None:
    import torch
    import transformers

    for name, class_name in PRETRAINED.items():
        model = getattr(transformers, class_name).from_pretrained(name, dtype=torch.float32).eval()
        model.config.use_cache = False
        kwargs = {
            "input_ids": torch.randint(5, 1000, (2, 32)),
            "attention_mask": torch.ones(2, 32, dtype=torch.long),
        }
        if model.main_input_name == "pixel_values":
            kwargs = {"pixel_values": torch.randn(2, 3, 224, 224)}
        paths = kept / f"{Path(name).name}.onnx", folder / "ours.onnx"
        if not paths[0].exists():
            theirs(model, kwargs, dynamic_shapes(kwargs), paths[0])
        ours(model, kwargs, dynamic_shapes(kwargs), paths[1])
        peer, own = in_turns(*(runtime_seconds(path, kwargs) for path in paths), rounds=11)
        print(
            f"{name:40} theirs {peer * 1000:6.1f} ms   ours {own * 1000:6.1f} ms   {own / peer:.2f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["export", "run"])
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        if "export" in options.parts:
            run_export(Path(folder))
        if "run" in options.parts:
            run_pretrained(Path(folder), options.keep or Path(folder))


if __name__ == "__main__":
    main()
