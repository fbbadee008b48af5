"""The wheel holds every source and data file, and works outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
FOLDERS = (
    "analysis",
    "api",
    "backends",
    "core",
    "dialects",
    "frontends",
    "passes",
    "reports",
    "rewriting",
    "runtime",
    "text",
    "tools",
)


def test_the_wheel_is_complete_and_runs_the_main_job(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("__init__.py", "py.typed"):
        shutil.copy(ROOT / name, source)
    expected = {
        f"scopeir/{path.relative_to(source).as_posix()}" for path in source.rglob("*") if path.is_file()
    }
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True)

    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if name.startswith("scopeir/")} == expected
        wheel.extractall(site)
    job = f"""
import runpy, torch, scopeir
from scopeir.tools.opt_tool import main
assert scopeir.__file__.startswith({str(site)!r})
model, args = runpy.run_path({str(ROOT / "examples" / "two_blocks.py")!r})["build"]()
scopeir.from_torch(model, args).save("in.mlir")
assert main(["--pass=name-scopes", "in.mlir", "-o", "out.mlir"]) == 0
torch.testing.assert_close(scopeir.load("out.mlir").to_module()(*args), model(*args))
"""
    subprocess.run(
        [sys.executable, "-c", job], check=True, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}
    )
