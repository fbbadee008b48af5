"""Runs the examples of the README and of docs/, each page in order in an empty folder.

- A ```python block runs in the page's one namespace.
- In a ```console block each `$ command` runs. The lines under it must appear in its output, in order, with `...`
  for any text. It must succeed, unless it ends in `# exits with N`.
- A ```mlir block that has a function must parse.
- A block after `<!-- file: NAME -->` is written to that file instead of being run.
"""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import pytest
import torchbind_classes

import scopeir

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:^<!-- file: (\S+) -->\n)?^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PRETRAINED = "distilbert/distilgpt2"
LINK = re.compile(r"\]\((?!https?:|#)([^)#]+)")


def run_console(block):
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
        command, *expected = step.replace("\\\n", " ").splitlines()
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(command, shell=True, text=True, env=os.environ | {"PATH": path}, **streams)
        status = re.search(r"# exits with (\d)$", command)
        assert done.returncode == int(status[1] if status else 0), f"{command}\n{done.stdout}"
        output, position = " ".join(done.stdout.split()), 0
        for piece in (" ".join(piece.split()) for line in expected for piece in line.split("...")):
            position = output.find(piece, position)
            assert position >= 0, f"{command} does not print {piece!r}:\n{done.stdout}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    if "init_torchbind_implementations" in page.read_text():
        torchbind_classes.skip_if_missing()
    if f"import {PRETRAINED}" in page.read_text():
        try:
            huggingface_hub.hf_hub_download(PRETRAINED, "model.safetensors")
        except OSError as error:
            pytest.skip(f"cannot download {PRETRAINED}: {error}")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    namespace = {"__name__": "example"}
    for file, language, block in BLOCK.findall(page.read_text()):
        if file:
            (tmp_path / file).write_text(block)
        elif language == "python":
            exec(compile(block, "example.py", "exec"), namespace)
        elif language == "console":
            run_console(block)
        elif language == "mlir" and "func.func" in block:
            assert scopeir.parse(block, allow_unregistered=True).nodes()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = BLOCK.sub("", page.read_text())
    assert [link for link in LINK.findall(text) if not (page.parent / link).exists()] == []


def test_the_reference_is_what_its_generator_writes():
    for page, text in runpy.run_path(str(ROOT / "scripts" / "generate_reference.py"))["pages"]().items():
        assert page.read_text() == text, "run scripts/generate_reference.py"
