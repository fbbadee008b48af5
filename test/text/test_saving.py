"""A save replaces only its own pair of files, wherever it is aimed and whenever it is killed."""

import os
import subprocess
import sys
import warnings
import zipfile

import numpy as np
import pytest
import safetensors.numpy

import scopeir
from scopeir import ScopeIRError, ScopeIRWarning
from scopeir.api.program import document_of
from scopeir.core.weights import Weight
from scopeir.dialects.model.state import required_weights


def program(size):
    made = scopeir.parse(f"model.param @w : tensor<{size}xf32>")
    document_of(made).weights["w"] = Weight.from_numpy(np.full(size, size, np.float32))
    return made


def size_in(path):
    values = required_weights(document_of(scopeir.load(path)))["w"].to_numpy()
    assert (values == len(values)).all()
    return len(values)


@pytest.fixture(autouse=True)
def in_a_folder_with_a_pair(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program(3).save("net.mlir")


def test_writing_into_one_text_s_weights_leaves_the_other_s():
    scopeir.load("net.mlir").save("out.mlir")
    os.truncate("out.safetensors", 0)
    assert size_in("net.mlir") == 3


def test_a_save_in_place_leaves_unchanged_weights_alone():
    before = os.stat("net.safetensors")
    scopeir.load("net.mlir").save("net.mlir")
    assert os.path.samestat(before, os.stat("net.safetensors"))
    assert size_in("net.mlir") == 3


def test_a_checkpoint_of_the_same_name_is_kept():
    safetensors.numpy.save_file({"other": np.ones(2)}, "model.safetensors")
    with pytest.warns(ScopeIRWarning, match="the weights go to 'model.mlir.safetensors'"):
        program(4).save("model.mlir")
    with warnings.catch_warnings(action="error"):
        program(5).save("model.mlir")
    assert size_in("model.mlir") == 5
    assert list(safetensors.numpy.load_file("model.safetensors")) == ["other"]
    assert len(os.listdir()) == 5


@pytest.mark.filterwarnings("ignore::scopeir.ScopeIRWarning")
def test_the_weights_of_another_text_are_kept():
    scopeir.load("net.mlir").save("net.txt")
    program(4).save("net.txt")
    os.rename("net.mlir", "old.mlir")
    program(5).save("net.mlir")
    assert [size_in(name) for name in ("old.mlir", "net.txt", "net.mlir")] == [3, 4, 5]


def test_a_model_file_is_not_replaced_by_text():
    with zipfile.ZipFile("net.pt2", "w") as archive:
        archive.writestr("net/version", "1")
    with pytest.raises(ScopeIRError, match="would replace it"):
        program(4).save("net.pt2")
    assert zipfile.is_zipfile("net.pt2")
    assert size_in("net.mlir") == 3


@pytest.mark.parametrize(
    ("path", "message"),
    [("net", "directory"), ("new/", "directory"), ("", "directory"), ("no/a.mlir", "no such")],
)
def test_a_path_that_names_no_file(path, message):
    os.mkdir("net")
    with pytest.raises(ScopeIRError, match=message):
        program(4).save(path)
    assert sorted(os.listdir()) == ["net", "net.mlir", "net.safetensors"]
    assert size_in("net.mlir") == 3


def test_a_linked_text_saves_and_loads():
    os.mkdir("links")
    os.symlink("../net.mlir", "links/best.mlir")
    assert size_in("links/best.mlir") == 3
    program(4).save("links/best.mlir")
    assert (size_in("links/best.mlir"), size_in("net.mlir"), os.listdir("links")) == (4, 4, ["best.mlir"])


def test_a_download_cache_loads():
    os.mkdir("blobs")
    for index, name in enumerate(["net.mlir", "net.safetensors"]):
        os.rename(name, f"blobs/{index}")
        os.symlink(f"blobs/{index}", name)
    assert size_in("net.mlir") == 3


def test_text_without_weights_over_a_pair_warns_and_keeps_them():
    with pytest.warns(ScopeIRWarning, match="without weights"):
        scopeir.parse(str(scopeir.load("net.mlir"))).save("net.mlir")
    assert size_in("net.mlir") == 3
    with pytest.warns(ScopeIRWarning, match="without weights"):
        scopeir.parse(str(program(4))).save("net.mlir")
    assert len(safetensors.numpy.load_file("net.safetensors")["w"]) == 3


def test_damaged_weights_are_not_passed_on():
    os.truncate("net.safetensors", os.path.getsize("net.safetensors") - 4)
    with pytest.raises(ScopeIRError, match="'w' is cut off"):
        scopeir.load("net.mlir").save("copy.mlir")
    safetensors.numpy.save_file({"w": np.ones(9, np.float32)}, "net.safetensors")
    with pytest.raises(ScopeIRError, match="not the weights that the text was saved with"):
        scopeir.load("net.mlir").save("copy.mlir")


@pytest.mark.skipif(sys.platform != "linux", reason="the system does not tell a descriptor's path")
def test_redirected_input_takes_the_weights_beside_it():
    os.mkdir("other")
    program(4).save("other/net.mlir")
    with open("other/net.mlir") as text:
        command = "from scopeir.tools.opt_tool import script; script()"
        subprocess.run([sys.executable, "-c", command, "-o", "out.mlir"], stdin=text, check=True)
    assert size_in("out.mlir") == 4


KILLED_SAVE = """
import os, signal, sys, scopeir
steps = iter(range(int(sys.argv[1])))
def kill_at_a_step(event, _):
    if event == "os.rename" and next(steps, None) is None:
        os.kill(os.getpid(), signal.SIGKILL)
program = scopeir.load("new.mlir")
sys.addaudithook(kill_at_a_step)
program.save("net.mlir")
"""


@pytest.mark.parametrize(("step", "size"), [(0, 3), (1, 3), (2, 3), (3, 4)])
def test_a_killed_save_leaves_a_pair_that_can_be_saved_over(step, size):
    program(4).save("new.mlir")
    assert subprocess.run([sys.executable, "-c", KILLED_SAVE, str(step)]).returncode == -9
    assert size_in("net.mlir") == size
    with warnings.catch_warnings(action="error"):
        program(5).save("net.mlir")
    assert size_in("net.mlir") == 5
