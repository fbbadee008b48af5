import io
import json
import re
from pathlib import Path

import megengine_cases
import models
import pytest
import torch
from dump_archives import Small, archive
from torch import nn

import scopeir
from scopeir.core.mapped_file import FileStorage
from scopeir.reports.dump.terminal import print_text
from scopeir.tools.cli import main

MGE = megengine_cases.FOLDER / "quant_cnn.mge"


class Tied(nn.Module):
    """6432 bytes, and a buffer of 40 of which another buffer is a view."""

    def __init__(self):
        super().__init__()
        self.left, self.right = Small(), Small()
        for layer in ("first", "second"):
            for name in ("weight", "bias"):
                setattr(getattr(self.right, layer), name, self.left.get_parameter(f"{layer}.{name}"))
        self.register_buffer("whole", torch.ones(10))
        self.register_buffer("part", self.whole[2:])

    def forward(self, x):
        return self.left(x) + self.right(x) * self.part + self.whole.sum()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dump")
    exported = torch.export.export(Tied(), (torch.ones(2, 16),))
    torch.export.save(exported, folder / "tied.pt2", extra_files={"bad.json": "{", "good.json": "[1]"})
    scopeir.from_torch(exported).run_passes("name-scopes").save(folder / "tied.mlir")
    (folder / "small.pt").write_bytes(archive("small"))
    return folder


@pytest.mark.parametrize("form", ["path", "bytes", "file", "program"])
@pytest.mark.parametrize("name", ["tied.pt2", "tied.mlir"])
def test_tied_weights_count_once_and_none_is_read(folder, name, form, monkeypatch):
    monkeypatch.delattr(FileStorage, "fetch")
    path = folder / name
    with path.open("rb") as file:
        source = {"path": path, "bytes": path.read_bytes(), "file": file, "program": scopeir.load(path)}[form]
        info = scopeir.model_info(source)
    assert info["format"] == ("program" if form == "program" else path.suffix[1:])
    assert info["tensor_memory"] == {"cpu": 6432 + 40}
    totals = {module["path"]: module["total"] for module in info["modules"]}
    assert [totals[path]["parameters"] for path in ("", "left", "right")] == [1608] * 3
    assert totals[""]["flops"] == 2 * totals["right"]["flops"] == 2 * 2 * 2 * (16 * 64 + 64 * 8)
    assert totals["left"]["op_counts"] == {"aten.linear": 2, "aten.relu": 1}
    assert info["warnings"] == []
    assert json.loads(json.dumps(info)) == info


def test_a_pt2_lists_its_members_and_extra_files(folder):
    info = scopeir.model_info(folder / "tied.pt2")
    assert sum(info["size_by_kind"].values()) == info["file_size"]
    assert info["size_by_kind"]["weights"] >= 6432
    assert sorted(info["model"]["extra_files_jsons"].values(), key=str) == ["INVALID JSON", [1]]


def test_each_op_has_its_line_of_the_text(folder):
    lines = [line.strip() for line in (folder / "tied.mlir").read_text().splitlines() if " = aten." in line]
    ops = scopeir.model_info(folder / "tied.mlir")["graph"]["ops"]
    assert [op["ir"] for op in ops] == lines
    assert (ops[1]["name"], ops[1]["producers"], ops[1]["results"]) == (
        "left.relu",
        [0],
        ["tensor<2x64xf32>"],
    )
    assert re.fullmatch(r".*dump_archives\.py:\d+", ops[1]["source"])


@pytest.mark.parametrize("weights", [None, b"not weights"])
def test_text_with_missing_or_damaged_weights_is_still_reported(folder, tmp_path, weights):
    (tmp_path / "tied.mlir").write_bytes((folder / "tied.mlir").read_bytes())
    if weights:
        (tmp_path / "tied.safetensors").write_bytes(weights)
    info = scopeir.model_info(tmp_path / "tied.mlir")
    assert info["tensor_memory"] == {"cpu": 6432 + 40}
    assert "tied.safetensors" in info["warnings"][0]
    assert str(tmp_path) not in json.dumps(info)


def test_a_megengine_graph_keeps_its_own_ops_and_has_flops():
    info = scopeir.model_info(MGE)
    convolution = next(op for op in info["graph"]["ops"] if op["kind"] == "mge.ConvBias")
    assert convolution["results"][0].startswith("tensor<2x8x8x8x")
    assert convolution["flops"] == 2 * (2 * 8 * 8 * 8) * (3 * 3 * 3)
    assert (info["format"], info["graph"]["ops_without_cost_rule"]) == ("mge", {})


def test_tied_tensors_name_each_other(folder):
    info = scopeir.model_info(folder / "tied.mlir")
    ties = {(m["path"], t["name"]): t["tied_to"] for m in info["modules"] for t in m["tensors"]}
    assert (ties["left.first", "bias"], ties["right.first", "bias"]) == (
        "right.first.bias",
        "left.first.bias",
    )
    assert ties["", "part"] == "whole"


def test_reporting_leaves_a_program_as_it_was():
    program = scopeir.load(MGE)
    before = str(program)
    scopeir.model_info(program)
    assert str(program) == before


def test_a_scope_of_any_depth_is_reported():
    path = ".".join(["a"] * 20_000)
    text = f'func.func @forward() {{\n%a = aten.ones([1]) : tensor<1xf32> loc("{path}")\nfunc.return\n}}'
    modules = scopeir.model_info(scopeir.parse(text))["modules"]
    assert modules[-1]["path"] == path and len(modules) < 100


def test_the_manual_names_every_key(folder):
    manual = (Path(__file__).parents[2] / "docs" / "dump.md").read_text()
    info, script = scopeir.model_info(folder / "tied.pt2"), scopeir.model_info(folder / "small.pt")
    root = info["modules"][0]
    objects = [info, script["model"], root, root["total"], root["tensors"][0], info["members"][0]]
    objects += [info["graph"], info["graph"]["ops"][0], info["extra_files"][0]]
    assert [key for each in objects for key in each if f"`{key}`" not in manual] == []
    assert list(info) == list(script)


def test_what_is_no_source():
    with pytest.raises(scopeir.ScopeIRError, match="from_torch"):
        scopeir.model_info(Small())
    checkpoint = io.BytesIO()
    torch.save(Small().state_dict(), checkpoint)
    with pytest.raises(scopeir.ScopeIRError, match="torch.save"):
        scopeir.model_info(checkpoint)


def test_text_is_plain_when_piped_and_depth_cuts_it(folder, capsys):
    assert main(["dump", str(folder / "tied.mlir"), "--title", "My \x1b[2Jnet"]) == 0
    whole = capsys.readouterr().out
    assert "\x1b" not in whole and whole.startswith("My ")
    assert re.search(r"│  ├─ first  Linear +1.09 K +4.25 KiB +1 +4.10 K", whole)
    main(["dump", str(folder / "tied.mlir"), "--depth", "1"])
    cut = capsys.readouterr().out
    assert "─ left  Small" in cut and "first" not in cut


def test_text_on_a_terminal_is_styled_and_fits(capsys, monkeypatch):
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "90"}.items():
        monkeypatch.setenv(name, value)
    print_text(scopeir.model_info(scopeir.from_torch(*models.resnet((3, 3)))), None)
    styled = capsys.readouterr().out
    lines = re.sub(r"\x1b\[[0-9;]*m", "", styled).splitlines()
    assert "\x1b[" in styled and "--depth shows more" in lines[-1]
    assert {len(line) for line in lines if "─ " in line} == {90}


def test_the_style_follows_the_option_then_the_suffix(folder, tmp_path, capsys):
    model = str(folder / "small.pt")
    main(["dump", model, "--style=json"])
    assert json.loads(capsys.readouterr().out) == scopeir.model_info(model)
    for arguments, start in (
        (["a.html"], "<!DOCTYPE"),
        (["a.json"], "{"),
        (["a.json", "--style=text"], "small.pt"),
    ):
        assert main(["dump", model, "-o", str(tmp_path / arguments[0]), *arguments[1:]]) == 0
        assert (tmp_path / arguments[0]).read_text().lstrip().startswith(start)


def test_bad_input_gets_one_message_and_loses_nothing(folder, tmp_path, capsys):
    model, cut, output = folder / "small.pt", tmp_path / "cut.pt", tmp_path / "out.txt"
    cut.write_bytes(archive("small")[:-50])
    output.write_text("earlier")
    cases = {
        "truncated or corrupt": [cut, "-o", output],
        "cannot read the file": [tmp_path / "missing", "-o", output],
        "would replace this file": [model, "-o", model],
    }
    for message, arguments in cases.items():
        assert main(["dump", *map(str, arguments)]) == 1
        assert message in capsys.readouterr().err
    assert (output.read_text(), model.read_bytes()) == ("earlier", archive("small"))
    for usage in (["--depth", "-1"], ["--depth", "1", "--style", "json"]):
        with pytest.raises(SystemExit, match="2"):
            main(["dump", str(model), *usage])
