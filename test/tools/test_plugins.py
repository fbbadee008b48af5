"""The user's own dialects, operators and passes, in both commands and from Python."""

import re
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import scopeir
from scopeir import ScopeIRError
from scopeir.dialects import context
from scopeir.tools import cli, opt_tool

INPUTS = Path(__file__).parent / "Inputs"
DIALECT = f"--load-dialect-plugin={INPUTS / 'npu.py'}"
TEXT = """func.func @forward(%x: tensor<2xf32>) -> tensor<2xf32> {
  %tile = "npu.load"(%x) <{unit = #npu.unit<"a">, scale = 0.5 : f16, table = dense<[1.0, 0xFF800000]> : tensor<2xf32>}>
      : (tensor<2xf32>) -> !npu.tile<8 : i64> loc("load")
  %dead = npu.activate "relu" %x : tensor<2xf32> -> tensor<2xf32> loc("idle")
  %y = npu.activate "relu" %x : tensor<2xf32> -> tensor<2xf32> loc("act")
  func.return %y : tensor<2xf32>
}
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("npu.mlir").write_text(TEXT)
    scopeir.from_torch(nn.Sequential(nn.Linear(2, 2), nn.ReLU()), (torch.ones(2),)).save("net.mlir")

    def run(command, *argv, status=0):
        found = {"opt-tool": opt_tool, "scopeir": cli}[command].main([*argv])
        out, err = capsys.readouterr()
        assert found == status, err
        return err if status else out

    yield run
    context.PLUGIN_DIALECTS.clear()


def test_a_pass_makes_ops_that_every_command_reads(run):
    plugin = f"--load-pass-plugin={INPUTS / 'to_npu.py'}"
    run("opt-tool", plugin, DIALECT, "--to-npu", "--name-scopes", "net.mlir", "-o", "out.mlir")
    saved = Path("out.mlir").read_text()
    assert 'npu.activate "relu" %' in saved
    assert 'model.name = "1.activate"' in saved
    assert run("opt-tool", DIALECT, "out.mlir", "--verify-roundtrip") == saved
    assert "npu.activate" in run("scopeir", "dump", "out.mlir", "--style=json", DIALECT)
    assert "npu.activate" in run("scopeir", DIALECT, "show", "out.mlir")
    assert "'npu.activate'" in run("scopeir", "run", "out.mlir", DIALECT, status=1)
    assert "--load-dialect-plugin" in run("opt-tool", "out.mlir", status=1)


@pytest.mark.parametrize("flags", [[], ["--allow-unregistered-dialect"]])
def test_types_attributes_and_effects(run, flags):
    out = run("opt-tool", DIALECT, *flags, "npu.mlir", "--dce", "--name-scopes", "--verify-roundtrip")
    assert ("!npu.tile<8 : i64>" in out, '#npu.unit<"a">' in out, "idle" in out) == (True, True, False)
    assert "npu.load" in run("opt-tool", DIALECT, "npu.mlir", "--print-short")
    assert "npu.load" in run("scopeir", "dump", DIALECT, "npu.mlir", "--style=html")
    assert ",npu," in run("opt-tool", DIALECT, "--show-dialects")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            '%y = npu.activate "relu"',
            '%y = npu.activate "gelu"',
            "npu.mlir:5:3: error: the NPU only has relu",
        ),
        ("!npu.tile<8 : i64>", "i64", "npu.mlir:2:3: error: "),
        ("npu.load", "npu.laod", "did you mean 'npu.load'"),
    ],
)
def test_its_ops_are_verified(run, old, new, message):
    Path("npu.mlir").write_text(TEXT.replace(old, new))
    assert message in run("opt-tool", DIALECT, "--allow-unregistered-dialect", "npu.mlir", status=1)


def test_from_python_and_from_an_entry_point(run):
    sys.path.insert(0, str(INPUTS))
    import npu

    with pytest.raises(ScopeIRError, match="register_dialect"):
        scopeir.parse(TEXT.replace("!npu.tile<8 : i64>", "i64"))
    scopeir.register_dialect(npu.NPU)
    text = str(scopeir.parse(TEXT).clone())
    context.PLUGIN_DIALECTS.clear()
    Path("acme-1.dist-info").mkdir()
    Path("acme-1.dist-info/METADATA").write_text("Name: acme\nVersion: 1\n")
    Path("acme-1.dist-info/entry_points.txt").write_text("[scopeir.dialects]\nnpu = npu:NPU\n")
    sys.path.insert(0, str(Path.cwd()))
    context._entry_points.cache_clear()
    try:
        assert str(scopeir.load("npu.mlir")) == text
    finally:
        context._entry_points.cache_clear()


LIBRARY = """
import torch

@torch.library.custom_op("plugin_test::triple", mutates_args=())
def triple(x: torch.Tensor) -> torch.Tensor:
    return x * 3

triple.register_fake(torch.empty_like)
"""


def test_both_commands_import_an_operator_library(run):
    Path("triple_library.py").write_text(LIBRARY)
    Path("a.mlir").write_text(
        'aten.schema "plugin_test::triple(Tensor x) -> Tensor"\n'
        "func.func @forward() -> tensor<2xf32> {\n  %x = aten.ones([2]) : tensor<2xf32>\n"
        "  %y = plugin_test.triple(%x) : tensor<2xf32>\n  func.return %y : tensor<2xf32>\n}"
    )
    assert "--import" in run("scopeir", "run", "a.mlir", status=1)
    assert "3., 3." in run("scopeir", "run", "a.mlir", "--import", "triple_library")
    run("opt-tool", "a.mlir", "--import", "triple_library.py", "--verify-shapes")


def test_a_plugin_that_fails_is_located(run):
    Path("broken.py").write_text("\n1 / 0\n")
    message = run("opt-tool", "--load-pass-plugin", "broken.py", "net.mlir", status=1)
    assert message.startswith("broken.py:2: error: cannot load the plugin: ZeroDivisionError")
    assert "no such file" in run("scopeir", "show", "--import", "absent.py", "net.mlir", status=1)


FUNCTIONS = """
import torch
import scopeir

def scale_relus(editor, factor: int = 1, skip=()):
    for node in editor.nodes("aten.relu", skip=skip):
        editor.replace(node, node.operands[0].clamp(min=0) * factor)

to_sine = scopeir.Replace(lambda x: x.relu(), lambda x: x.sin())
"""


def test_functions_and_rewrites_in_a_plugin_are_passes(run):
    Path("my_passes.py").write_text(FUNCTIONS)
    command = ("opt-tool", "--load-pass-plugin", "my_passes.py", "net.mlir")
    assert re.search(r"scale-relus.*\n +options: factor, skip", run(*command, "--list-passes"))
    assert re.search(r"aten.mul.Tensor\(%\S+, 3\)", run(*command, "--scale-relus=factor=3"))
    assert "aten.relu" in run(*command, "-p", "scale_relus{skip={0,1}}")
    assert "aten.sin" in run(*command, "-p", "to-sine", "--print-ir-after-all")
