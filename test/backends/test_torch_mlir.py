"""The text of the export, and what torch-mlir-opt makes of it. Nothing here compiles with IREE."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import handoff_cases
import models
import pytest
import safetensors.torch
import torch
from handoff_tools import TO_LINALG, linalg_ops_without_our_name, op_names, run_tool
from torch import nn

import scopeir
from scopeir.backends.torch_mlir import legalizer, support
from scopeir.dialects.aten.table import table_schema
from scopeir.tools.cli import main


def exported(program, folder, **options):
    scopeir.export(program, folder / "out.mlir", **options)
    return (folder / "out.mlir").read_text()


def stateful():
    return scopeir.from_torch(*handoff_cases.stateful())


def test_each_op_has_its_name_around_its_source_line(tmp_path):
    program = scopeir.from_torch(*models.two_blocks())
    before = str(program)
    text = exported(program, tmp_path)
    assert str(program) == before
    assert "func.func @main(" in text
    for node in program.run_passes("name-scopes").nodes():
        file, line = node.source.rsplit(":", 1)
        assert text.count(f'loc("{node.name}"("{file}":{line}:0))') == 1


@pytest.mark.parametrize("name", ["resnet", "llama"])
def test_every_linalg_op_has_one_of_our_names(name, tmp_path):
    exported(scopeir.from_torch(*models.NARROW[name]()), tmp_path)
    names = op_names(tmp_path / "out.mlir")
    assert len(set(names)) == len(names)
    count, unnamed = linalg_ops_without_our_name(tmp_path / "out.mlir")
    assert count > 50
    assert unnamed == []


def test_weights_keep_their_names_and_are_stored_once(tmp_path):
    program = stateful()
    blobs = dict(re.findall(r'^ +(\S+): "0x.{8}(\w*)"', exported(program, tmp_path), re.MULTILINE))
    assert set(blobs) == {
        "layers.0.weight",
        "layers.0.bias",
        "layers.2.bias",
        "scale",
        "mask",
        "order",
        "total",
    }
    assert (
        bytes.fromhex(blobs["layers.0.weight"]) == program.state_dict()["layers.2.weight"].numpy().tobytes()
    )
    assert bytes.fromhex(blobs["scale"]) == torch.tensor([1.0, 3, 5, 7]).numpy().tobytes()


def test_parameters_are_entries_of_the_file_beside_the_text(tmp_path):
    program = stateful()
    text = exported(program, tmp_path, weights="parameters")
    tensors = safetensors.torch.load_file(tmp_path / "out.safetensors")
    assert "dense_resource" not in text
    assert set(re.findall(r'named<"model"::"(.*?)">', text)) == set(tensors)
    assert "layers.2.weight" not in tensors
    assert tensors["scale"].tolist() == [1, 3, 5, 7]


def test_the_programs_own_weights_are_never_overwritten(tmp_path):
    model = nn.Linear(2, 2)
    model.weight, model.bias = map(nn.Parameter, ((table := torch.randn(2, 2)), table[1]))
    scopeir.from_torch(model, (torch.ones(2),)).save(tmp_path / "net.mlir")
    saved = (tmp_path / "net.safetensors").read_bytes()
    with pytest.raises(scopeir.ScopeIRError, match="would overwrite the program's own weights"):
        scopeir.export(scopeir.load(tmp_path / "net.mlir"), tmp_path / "net.txt", weights="parameters")
    assert (tmp_path / "net.safetensors").read_bytes() == saved
    assert not (tmp_path / "net.txt").exists()


def test_only_an_earlier_exports_weights_are_replaced(tmp_path, capsys):
    program = stateful()
    for _ in range(2):
        exported(program, tmp_path, weights="parameters")
    program.save(tmp_path / "net.mlir")
    saved = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(scopeir.ScopeIRError, match="in the way"):
        scopeir.export(program, tmp_path / "net.mlir", weights="parameters")
    assert (
        main(["export", str(tmp_path / "net.mlir"), "--to", "torch-mlir", "-o", str(tmp_path / "net.mlir")])
        == 1
    )
    assert "which the command also reads" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == saved


def test_an_interrupted_export_leaves_no_old_text_beside_new_weights(tmp_path, monkeypatch):
    def replace(source, target, real=os.replace):
        if Path(target).suffix == ".mlir":
            raise KeyboardInterrupt
        real(source, target)

    exported(stateful(), tmp_path, weights="parameters")
    monkeypatch.setattr(os, "replace", replace)
    with pytest.raises(KeyboardInterrupt):
        exported(stateful(), tmp_path, weights="parameters")
    assert not (tmp_path / "out.mlir").exists()


def test_unsupported_ops_are_listed_by_layer_and_nothing_is_written(tmp_path):
    program = scopeir.parse("""
        aten.schema "my::op(Tensor x) -> Tensor"
        func.func @forward(%x: tensor<4xf32> {model.strides = array<i64: 2>}) -> (tensor<4xf32>, tensor<2xf32>) {
          %a = aten.lgamma(%x) : tensor<4xf32> loc("stem"("net.py":3:0))
          %b = my.op(%a) : tensor<4xf32> loc("head"("net.py":4:0))
          %c = aten.as_strided(%x, [2], [2], storage_offset = 1) : tensor<2xf32> loc("head"("net.py":5:0))
          func.return %b, %c : tensor<4xf32>, tensor<2xf32>
        }""")
    with pytest.raises(scopeir.ScopeIRError) as caught:
        exported(program, tmp_path)
    assert len(caught.value.diagnostics) == 1
    assert "layer 'stem': aten.lgamma (net.py:3)" in str(caught.value)
    assert "layer 'head': my.op (net.py:4), aten.as_strided on a tensor whose strides" in str(caught.value)
    assert list(tmp_path.iterdir()) == []


REWRITTEN = {
    "numbers for tensors": lambda x: (x + 1, 2 / x, torch.div(x, 2, rounding_mode="floor"), x // 2),
    "lists of results": lambda x: (*x.chunk(2), *x.split([1, 3], 1), *x.unbind(1)),
    "softmax with a dtype": lambda x: x.log_softmax(-1, torch.float64),
    "roll": lambda x: x.roll(1, 1),
    "eye": lambda x: torch.eye(2, 4) + x,
    "empty": lambda x: (x.repeat(0, 2), torch.cat([x, x.new_zeros(0), x.long()])),
    "pooling without a batch": lambda x: nn.functional.max_pool2d(x[None], 2),
    "scatter": lambda x: x.scatter_reduce(-1, x.argmax(1, True), x, "amax"),
    "infinity": lambda x: x.masked_fill(x > 0, float("-inf")).clamp(max=float("inf")),
    "erfc": torch.erfc,
}


@pytest.mark.parametrize("name", REWRITTEN)
def test_what_torch_mlir_lacks_is_rewritten(name, tmp_path):
    exported(scopeir.from_torch(REWRITTEN[name], (torch.randn(2, 4),)), tmp_path)
    assert "torch." not in run_tool("torch-mlir-opt", tmp_path / "out.mlir", TO_LINALG)


def test_a_mask_is_not_passed_off_as_positions(tmp_path):
    with pytest.raises(scopeir.ScopeIRError, match="aten.index.Tensor with a boolean mask"):
        exported(scopeir.from_torch(lambda x: x[x > 0], (torch.randn(4),)), tmp_path)


def test_a_loop_that_is_known_to_start_keeps_its_condition(tmp_path):
    program = scopeir.parse("""
        func.func @forward(%x: tensor<4xf32>) -> tensor<4xf32> {
          %zero = sym.constant(0) : i64
          %n, %y = model.while_loop(%zero, %x) : i64, tensor<4xf32> {
          ^bb0(%i: i64, %v: tensor<4xf32>):
            %more = sym.lt(%i, 3) : i1
            model.yield %more
          } do {
          ^bb0(%i: i64, %v: tensor<4xf32>):
            %next = sym.add(%i, 1) : i64
            %twice = aten.mul.Tensor(%v, 2) : tensor<4xf32>
            model.yield %next, %twice
          }
          func.return %y : tensor<4xf32>
        }""")
    exported(program, tmp_path)
    assert "scf.while" in run_tool("torch-mlir-opt", tmp_path / "out.mlir", TO_LINALG)


def test_the_command_needs_neither_torch_mlir_nor_iree(tmp_path):
    scopeir.from_torch(*models.two_blocks()).save(tmp_path / "net.mlir")
    script = (
        "import sys; sys.modules.update(iree=None, torch_mlir=None); from scopeir.tools.cli import main;"
        "command = 'export net.mlir --to torch-mlir -o'.split();"
        "print(main([*command, 'out.mlir']), main([*command, 'other.mlir', '--dispatch-map', 'map.json']))"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["0", "1"]
    assert "pip install 'scopeir[iree]'" in done.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"net.mlir", "net.safetensors", "out.mlir"}


def test_bad_requests_are_refused(tmp_path):
    program = scopeir.from_torch(*models.two_blocks())
    with pytest.raises(scopeir.ScopeIRError, match="did you mean 'torch-mlir'"):
        scopeir.export(program, tmp_path / "out", "torch_mlir")
    with pytest.raises(scopeir.ScopeIRError, match="takes a Program"):
        scopeir.export(nn.ReLU(), tmp_path / "out")
    with pytest.raises(scopeir.ScopeIRError, match="needs the program's weights"):
        scopeir.export(scopeir.parse(str(program)), tmp_path / "out")
    with pytest.raises(scopeir.ScopeIRError, match="cannot write"):
        scopeir.export(program, tmp_path / "missing" / "out")
    with pytest.raises(SystemExit, match="2"):
        main(["export", "net.mlir", "--to", "pt2", "-o", "out.pt2", "--weights", "parameters"])


def test_the_table_is_what_its_generator_writes():
    path = Path(__file__).parents[2] / "scripts" / "generate_torch_mlir_table.py"
    spec = importlib.util.spec_from_file_location("generator", path)
    generator = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(generator)
    assert support.registered_kinds() <= set(generator.registered_ops())


def test_the_lists_name_real_ops():
    assert support.registered_kinds() >= support._LOWERED_WHOLE | support._PARTLY_LOWERED
    named = {*legalizer.RULES, *support._BETTER_DECOMPOSED, *support._BETTER_REFUSED}
    assert [kind for kind in named if not table_schema(kind)] == []
