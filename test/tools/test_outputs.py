"""No command destroys a file that it reads, takes another program's weights, or leaks what it need not write."""

import os
import resource
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from eager import assert_same
from torch import nn

import scopeir
import scopeir.frontends.megengine.module as M
from scopeir import ScopeIRError
from scopeir.frontends.megengine.jit import trace
from scopeir.tools import cli, opt_tool

X = torch.ones(2, 4)
VERSION_1 = Path(__file__).parents[1] / "text/Inputs/version_1"


def net(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).eval()


@pytest.fixture(autouse=True)
def in_a_folder_with_a_program(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    scopeir.from_torch(net(), (X,)).save("net.mlir")


def run(line):
    command, *words = line.split()
    return {"scopeir": cli, "opt-tool": opt_tool}[command].main(words)


def shell(line):
    """For opt-tool without torch, which starts quickly."""
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    return subprocess.run(line, shell=True, capture_output=True, text=True, env=os.environ | {"PATH": path})


def contents():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def result(path):
    return scopeir.load(path).to_module()(X)


@pytest.mark.parametrize(
    "line",
    [
        "scopeir profile net.mlir --repeats 1 --trace net.mlir",
        "scopeir export net.mlir --to model-explorer -o net.safetensors",
        "scopeir export net.mlir --to torch-mlir -o link",
        "scopeir export net.mlir --to pt2 -o hard_link",
        "scopeir dump net.mlir -o net.safetensors",
        "scopeir import model.py -o model.py",
        "scopeir import model.py -o layers_beside.py",
        "scopeir run net.mlir --inputs x.npz -o x.npz",
        "scopeir run net.mlir --expect x.npz -o ./x.npz",
        "scopeir extract net.mlir --scope 0 -o net.mlir",
        "opt-tool --split-input-file net.mlir -o net.safetensors",
        "opt-tool --split-input-file net.mlir -o net.mlir",
        "opt-tool --split-input-file net.mlir -o x.npz",
        "opt-tool net.mlir --load-pass-plugin model.py -o model.py",
    ],
)
def test_an_output_never_replaces_an_input(line, capsys):
    Path("layers_beside.py").write_text("from torch.nn import ReLU\n")
    Path("model.py").write_text(
        "import torch, layers_beside\nbuild = lambda: (layers_beside.ReLU(), torch.ones(2))\n"
    )
    sys.modules.pop("layers_beside", None)
    np.savez("x.npz", input=X.numpy())
    os.symlink("net.mlir", "link")
    os.link("net.safetensors", "hard_link")
    before = contents()
    assert run(line) == 1
    assert "would replace" in capsys.readouterr().err
    assert contents() == before


def test_the_weights_of_the_input_are_not_replaced_through_another_text():
    shutil.copy("net.mlir", "copy.mlir")
    assert run("opt-tool copy.mlir -p fuse-batch-norm -o net.mlir") == 0
    assert_same([result("copy.mlir"), result("net.mlir")], [net()(X)] * 2)


def test_an_edit_in_place():
    assert run("opt-tool net.mlir -p fuse-batch-norm -o net.mlir") == 0
    assert_same(result("net.mlir"), net()(X))
    assert sorted(os.listdir()) == ["net.mlir", "net.safetensors"]


@pytest.mark.parametrize("passes", ["name-scopes", "fuse-batch-norm"])
def test_an_edit_in_place_loses_no_tensor_of_a_checkpoint(passes):
    safetensors.torch.save_file(net().state_dict() | {"head.weight": torch.ones(3)}, "net.safetensors")
    before = Path("net.safetensors").read_bytes()
    assert run(f"opt-tool -p {passes} net.mlir -o net.mlir") == 0
    assert Path("net.safetensors").read_bytes() == before
    assert_same(result("net.mlir"), net()(X))


def test_an_edit_in_place_loses_no_tensor_whose_declaration_was_removed():
    lines = Path("net.mlir").read_text().splitlines(keepends=True)
    Path("net.mlir").write_text("".join(line for line in lines if "num_batches_tracked" not in line))
    assert run("opt-tool -p fuse-batch-norm net.mlir -o net.mlir") == 0
    assert "1.num_batches_tracked" in safetensors.torch.load_file("net.safetensors")
    assert_same(result("net.mlir"), net()(X))


def test_a_megengine_dump_to_an_open_file_keeps_a_checkpoint():
    traced, before = trace(M.Linear(4, 4)), Path("net.safetensors").read_bytes()
    expected = traced(X.numpy()).numpy()
    with pytest.warns(scopeir.ScopeIRWarning, match="it is kept"), open("net.mlir", "wb") as file:
        traced.dump(file)
    assert Path("net.safetensors").read_bytes() == before
    assert_same(result("net.mlir"), torch.from_numpy(expected))


def test_pipes_find_their_own_weights_or_none():
    os.mkdir("old")
    scopeir.from_torch(net(1), (X,)).save("old/net.mlir")
    assert shell("opt-tool --name-scopes net.mlir | opt-tool -o a.mlir").returncode == 0
    assert_same(result("a.mlir"), net()(X))
    assert "not the weights" in shell("cat old/net.mlir | opt-tool -o b.mlir").stderr
    assert not os.path.exists("b.mlir")
    assert run("opt-tool net.mlir --weights old/net.safetensors -o b.mlir") == 0
    assert_same(result("b.mlir"), net(1)(X))


@pytest.mark.parametrize("passes", ["fuse-batch-norm", "convert-dtype{to=f64}", "quantize-weights{bits=8}"])
def test_weights_that_a_pass_makes_travel_with_printed_text(passes, capsys):
    expected = scopeir.load("net.mlir").run_passes(passes)
    assert run(f"opt-tool net.mlir -p {passes}") == 0
    printed = capsys.readouterr()
    assert printed.out.startswith(str(expected)) and not printed.err
    Path("printed.mlir").write_text(printed.out)
    os.mkdir("elsewhere")
    done = shell(
        "cat printed.mlir | opt-tool --name-scopes | opt-tool -o a.mlir; cd elsewhere;"
        "cat ../printed.mlir | opt-tool --weights ../net.safetensors -o b.mlir;"
        "cat ../printed.mlir | opt-tool -o ../net.mlir"
    )
    assert not done.stderr
    for name in ("a.mlir", "elsewhere/b.mlir", "net.mlir"):
        assert torch.equal(result(name), expected.to_module()(X))


def test_printed_text_is_refused_without_its_new_weights(capsys):
    assert run("opt-tool net.mlir -p fuse-batch-norm") == 0
    text = capsys.readouterr().out
    for damaged, message in (
        (text[: text.rindex("//")], "printed without them"),
        (text[:-9] + "12345678\n", "changed or cut"),
    ):
        Path("printed.mlir").write_text(damaged)
        with pytest.raises(ScopeIRError, match=message):
            result("printed.mlir")


def test_new_weights_do_not_replace_a_file_that_was_not_read():
    model = nn.Linear(4, 4)
    model.forward = lambda x: x @ model.weight + torch.arange(4.0).exp()
    scopeir.from_torch(model, (X,)).save("net.mlir")
    program = scopeir.parse(Path("net.mlir").read_text()).run_passes("fold-constants")
    assert "folded" in str(program)
    with pytest.warns(scopeir.ScopeIRWarning, match="without weights"):
        program.save("net.mlir")
    assert_same(result("net.mlir"), model(X))


def test_a_model_file_piped_without_its_weights_says_so(capsys):
    torch.export.save(torch.export.export(net(), (X,)), "in.pt2")
    assert run("opt-tool in.pt2") == 0
    Path("printed.mlir").write_text(capsys.readouterr().out)
    assert run("opt-tool printed.mlir -o out.mlir") == 0
    assert "without weights" in capsys.readouterr().err


def test_printed_text_keeps_its_weights_when_only_their_layout_changes(capsys):
    model, x = nn.Conv2d(2, 2, 2).to(memory_format=torch.channels_last), torch.ones(1, 2, 3, 3)
    scopeir.from_torch(model, (x,)).save("net.mlir")
    assert run("opt-tool net.mlir -p core-aten") == 0
    Path("printed.mlir").write_text(capsys.readouterr().out)
    assert_same(scopeir.load("printed.mlir").to_module()(x), model(x))


def test_pipes_of_format_version_1():
    for name in ("captured.mlir", "captured.safetensors"):
        shutil.copy(VERSION_1 / name, name)
    done = shell("opt-tool captured.mlir | opt-tool -o a.mlir; cat captured.mlir | opt-tool -o captured.mlir")
    assert_same(scopeir.load("a.mlir").state_dict(), scopeir.load(VERSION_1 / "captured.mlir").state_dict())
    assert "--weights captured.safetensors" in done.stderr
    with pytest.raises(ScopeIRError, match="needs the program's weights"):
        scopeir.load("captured.mlir").state_dict()


def test_standard_output_appends_where_the_shell_appends():
    Path("log").write_text("first\n")
    shell("opt-tool net.mlir -o /dev/stdout >> log; (echo a; opt-tool net.mlir -o /dev/stdout; echo b) > new")
    text = Path("net.mlir").read_text()
    assert (Path("log").read_text(), Path("new").read_text()) == (f"first\n{text}", f"a\n{text}b\n")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_behind_standard_output():
    done = shell("scopeir show net.mlir > /dev/full")
    assert (done.returncode, done.stderr) == (
        1,
        "<stdout>: error: cannot write the file: no space left on device\n",
    )


def test_an_input_that_the_shell_has_emptied(capsys):
    Path("net.mlir").write_text("")
    assert run("opt-tool net.mlir") == 1
    assert "the file is empty" in capsys.readouterr().err


def test_file_modes_are_kept():
    for name, mode in (("net.mlir", 0o640), ("net.safetensors", 0o600)):
        os.chmod(name, mode)
    scopeir.from_torch(net(1), (X,)).save("net.mlir")
    assert [stat.S_IMODE(os.stat(name).st_mode) for name in ("net.mlir", "net.safetensors")] == [0o640, 0o600]


@pytest.mark.parametrize(
    "line",
    [
        "opt-tool net.mlir -p fuse-batch-norm -o net.mlir",
        "scopeir run net.mlir -o out.npz",
        "scopeir run net.mlir -o out.safetensors",
        "scopeir dump net.mlir -o out.html",
        *(
            f"scopeir export net.mlir --to {to} -o out"
            for to in ("pt2", "onnx", "torch-mlir", "model-explorer")
        ),
    ],
)
def test_a_full_disk_gives_one_message_and_changes_nothing(line, capsys):
    before, limits = contents(), resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (64, limits[1]))
    try:
        status = run(line)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    (message,) = capsys.readouterr().err.splitlines()
    assert (status, message.endswith("cannot write the file: file too large")) == (1, True)
    assert contents() == before
    assert len(os.listdir()) == 2


class Cut(nn.Module):
    def __init__(self, table):
        super().__init__()
        self.register_buffer("part", table[:4, 0])
        self.inner = net()

    def forward(self, x):
        return self.inner(x) + self.part


@pytest.mark.parametrize(
    "line",
    [
        "opt-tool {} -o out/a.mlir",
        "scopeir extract {} --scope inner --with-test -o out/a.mlir",
        "scopeir profile {} --repeats 1 --trace out/a.json",
        "scopeir export {} --to torch-mlir --weights parameters -o out/a.mlir",
        *(f"scopeir dump {{}} -o out/a.{suffix}" for suffix in ("html", "json", "txt")),
        *(
            f"scopeir export {{}} --to {to} -o out/a"
            for to in ("pt2", "onnx", "torch-mlir", "model-explorer")
        ),
    ],
)
@pytest.mark.parametrize("kind", ["pt", "pt2"])
def test_outputs_hold_no_absolute_path_and_no_stray_bytes(line, kind):
    model = Cut(table := torch.rand(100, 8))
    if kind == "pt":
        torch.jit.trace(model, (X,)).save("in.pt")
    else:
        torch.export.save(torch.export.export(model, (X,)), "in.pt2")
    os.mkdir("out")
    assert run(line.format(os.path.abspath(f"in.{kind}"))) == 0
    written = b"".join(path.read_bytes() for path in Path("out").iterdir())
    folders = [os.getcwd(), *(os.path.dirname(file) for file in (__file__, scopeir.__file__, torch.__file__))]
    assert [folder for folder in folders if folder.encode() in written] == []
    row = table[50].numpy().tobytes()
    assert row not in written
    assert row.hex().upper().encode() not in written


def test_files_of_inputs_get_advice_that_fits_them(capsys):
    np.savez("wide.npz", input=np.ones((2, 4)))
    torch.save({"input": X}, "inputs.pt")
    assert run("scopeir run net.mlir --inputs wide.npz") == 0 or ".to()" not in capsys.readouterr().err
    assert run("scopeir run net.mlir --inputs inputs.pt") == 1
    assert "this is not a complete .npz" in capsys.readouterr().err
