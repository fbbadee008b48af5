"""`scopeir dump`: against torch's tool on TorchScript, on 2 GiB files, and the page of a large graph.

    python benchmarks/dump.py [peer] [large] [page]

`large` needs 2.2 GB of free space in the temporary folder; `page` needs chromium on PATH.
"""

import shutil
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

from measure import process_cost, tool

# isort: split
import models
import torch
from playwright.sync_api import sync_playwright
from torch import nn

import scopeir


def dump_command(path: Path, style: str) -> list[str | Path]:
    return [tool("scopeir"), "dump", path, f"--style={style}"]


def peer(folder: Path) -> None:
    print("TorchScript, whole process: torch.utils.model_dump, scopeir dump, ratio")
    resnet, images, _ = models.BENCHMARKED["ResNet-50"]()
    resnet.config.return_dict = False
    layer = nn.TransformerEncoderLayer(32, 4, 64)
    modules = {
        "ResNet-50, traced": torch.jit.trace(resnet, images, check_trace=False),
        "12 encoder layers, scripted": torch.jit.script(nn.TransformerEncoder(layer, 12)),
    }
    for name, module in modules.items():
        path = folder / "model.pt"
        torch.jit.save(module, path)
        for style in ("json", "html"):
            command = [sys.executable, "-W", "ignore", "-m", "torch.utils.model_dump", "--style", style, path]
            theirs, ours = process_cost(command).seconds, process_cost(dump_command(path, style)).seconds
            print(f"  {name}, {style}: {theirs:.2f} s, {ours:.2f} s, {theirs / ours:.1f}x")


def large(folder: Path) -> None:
    print("Eight Linear layers, 8 wide and 8192 wide (2 GiB): time, ratio, peak memory")
    writers: dict[str, Callable[[nn.Module, tuple[torch.Tensor], Path], object]] = {
        "pt": lambda model, _, path: torch.jit.save(torch.jit.script(model), path),
        "pt2": lambda model, args, path: torch.export.save(torch.export.export(model, args), path),
        "mlir": lambda model, args, path: scopeir.from_torch(torch.export.export(model, args)).save(path),
    }
    for suffix, write in writers.items():
        costs = []
        for width in (8, 8192):
            model = nn.Sequential(*(nn.utils.skip_init(nn.Linear, width, width) for _ in range(8)))
            path = folder / f"model.{suffix}"
            write(model, (torch.ones(1, width),), path)
            costs.append(process_cost(dump_command(path, "json")))
            for written in folder.iterdir():
                written.unlink()
        small, big = costs
        ratio = big.seconds / small.seconds
        print(
            f"  .{suffix}: {small.seconds:.2f} s, {big.seconds:.2f} s, {ratio:.2f}x, {big.megabytes:.0f} MB"
        )


def write_chain(path: Path, ops: int) -> None:
    """Layers of four ops and one weight, in blocks of 25."""
    row = "tensor<1x64xf32>"
    declarations, body = [], []
    for layer in range(ops // 4):
        scope = f"blocks.b{layer // 25}.layer{layer % 25}"
        end = f': {row} loc("{scope}"("net.py":{layer % 25 + 10}:0))'
        declarations += [
            f'model.scope "{scope}" = "net.Layer"',
            f"model.param @{scope}.w : tensor<64x64xf32>",
        ]
        body += [
            f"%w{layer} = model.get @{scope}.w : tensor<64x64xf32>",
            f"%a{layer} = aten.linear(%x{layer}, %w{layer}) {end}",
            f"%b{layer} = aten.relu(%a{layer}) {end}",
            f"%c{layer} = aten.mul.Tensor(%b{layer}, 0.5) {end}",
            f"%x{layer + 1} = aten.add.Tensor(%c{layer}, %x{layer}) {end}",
        ]
    function = [
        f"func.func @forward(%x0: {row}) -> {row} {{",
        *body,
        f"func.return %x{ops // 4} : {row}",
        "}",
    ]
    path.write_text("\n".join(declarations + function))


def page(folder: Path) -> None:
    print("HTML report: writing it (CPU time, peak memory), and opening it (wall time to the first frame)")
    text, html = folder / "chain.mlir", folder / "chain.html"
    with sync_playwright() as playwright:
        quiet = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        for ops in (10_000, 50_000, 100_000):
            write_chain(text, ops)
            cost = process_cost([*dump_command(text, "html"), "-o", html], repeats=1)
            seconds, renderer_seconds = [], []
            for _ in range(3):
                tab = browser.new_page()
                session = tab.context.new_cdp_session(tab)
                session.send("Performance.enable")
                start = time.perf_counter()
                tab.goto(html.as_uri())
                tab.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
                seconds.append(time.perf_counter() - start)
                metrics = session.send("Performance.getMetrics")["metrics"]
                renderer_seconds += [metric["value"] for metric in metrics if metric["name"] == "ProcessTime"]
                assert tab.locator("tr.op").count()
                tab.close()
            print(
                f"  {ops:,} ops: {cost.seconds:.1f} s, {cost.megabytes:.0f} MB; "
                f"{html.stat().st_size / 1e6:.1f} MB page opens in {min(seconds):.2f} s "
                f"({min(renderer_seconds):.2f} s of the renderer's CPU time)"
            )


def main() -> None:
    warnings.simplefilter("ignore")
    parts = {"peer": peer, "large": large, "page": page}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
