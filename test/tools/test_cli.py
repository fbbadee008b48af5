import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from scopeir.tools.cli import main

MODEL = """
import torch

class Net(torch.nn.Module):
    def forward(self, x, *, shift):
        return {"sum": x + shift, "low": x.bfloat16()}

def build():
    return Net(), (torch.ones(2),), {"shift": torch.ones(2)}

def broken():
    return 1 / 0
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("net.py").write_text(MODEL)


def test_import_then_run():
    assert main(["import", "net.py:build", "-o", "net.mlir"]) == 0
    np.savez("x.npz", shift=np.float32([10, 20]), x=np.float32([1, 2]))
    assert main(["run", "net.mlir", "--inputs", "x.npz", "-o", "y.npz"]) == 0
    assert {name: array.tolist() for name, array in np.load("y.npz").items()} == {
        "sum": [11, 22],
        "low": [1, 2],
    }
    assert main(["run", "net.mlir", "-o", "y.safetensors"]) == 0
    assert load_file("y.safetensors")["low"].dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.ones(2, "f4"), "shfit": np.ones(2, "f4")}, "the input 'shift' is missing"),
        ({"x": np.ones(3, "f4"), "shift": np.ones(2, "f4")}, "the input 'x' must have shape [2], got [3]"),
        ({"x": np.ones(2, "i8"), "shift": np.ones(2, "f4")}, "must have dtype float32, got int64"),
        ({"x": np.array([{}]), "shift": np.ones(2, "f4")}, "x.npz: error: this is not a complete .npz"),
    ],
)
def test_wrong_inputs_are_explained(arrays, message, capsys):
    main(["import", "net.py", "-o", "net.mlir"])
    np.savez("x.npz", **arrays)
    assert main(["run", "net.mlir", "--inputs", "x.npz"]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("net.py:biuld", "it has no function 'biuld'; did you mean 'build'"),
        ("net.py:broken", "net.py:12: error: cannot build the model: ZeroDivisionError"),
        ("gone.py:build", "gone.py: error: no such file"),
        ("gone.pt2", "gone.pt2: error: cannot read the file"),
    ],
)
def test_wrong_sources_are_explained(source, message, capsys):
    assert main(["import", source]) == 1
    assert message in capsys.readouterr().err
