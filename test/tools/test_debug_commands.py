import json
from pathlib import Path

import models
import numpy as np
import planted_faults
import pytest
import torch

import scopeir
from scopeir.tools import cli, opt_tool

WRONG_PASS = """
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter
from scopeir import create_op

class Wrong(ModulePass):
    name = "relu-to-abs"

    def apply(self, ctx, module):
        *_, op = (op for op in module.walk() if op.name == "aten.relu")
        Rewriter.replace_op(op, create_op("aten.abs", op.args["self"], results=op.result_types))
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model, args, _ = models.two_blocks()
    scopeir.from_torch(model, args).save("good.mlir")
    model.image_block2.conv.bias.data[0] = float("nan")
    scopeir.from_torch(model, args).save("bad.mlir")

    def run(command, status=0):
        assert cli.main(command.split()) == status
        out = capsys.readouterr().out
        return json.loads(out, parse_constant=pytest.fail) if "--json" in command else out

    return run


def test_check_finite_and_save_values(run):
    assert "no NaN or inf" in run("run good.mlir --check-finite -o y.npz")
    assert "first NaN: image_block2.conv.conv2d" in run("run bad.mlir --check-finite", 1)
    assert run("run bad.mlir --check-finite --json", 1)["nonfinite"]["culprit"] == "image_block2.conv.bias"
    run("run good.mlir --save-values *.relu")
    assert list(np.load("good.values.npz")) == ["image_block1.relu.relu", "image_block2.relu.relu", "output"]


def test_compare_and_diff(run):
    assert run("compare good.mlir good.mlir").endswith("no divergence\n")
    assert run("compare good.mlir bad.mlir --json", 1)["first_divergence"] == "image_block2.conv"
    assert run("diff good.mlir bad.mlir") == "no difference\n"
    assert run("diff good.mlir bad.mlir --weights --json", 1)["changed"] == ["image_block2.conv"]


def test_an_extracted_layer_is_a_ready_test(run):
    command = run("extract good.mlir --scope image_block2 -o layer.mlir --with-test").partition(
        "with: scopeir "
    )[2]
    assert "as expected" in run(command)
    run("extract bad.mlir --scope image_block2 -o layer.mlir")
    assert "'output' differs" in run(command, 1)


def test_profile_and_its_trace(run):
    result = run("profile good.mlir --json --trace trace.json --repeats 2")
    modules = {each["scope"]: each for each in result["modules"]}
    assert modules[""]["seconds"] == pytest.approx(sum(op["seconds"] for op in result["ops"]))
    assert modules["image_block1"]["flops"] == 2 * 4 * 8 * 8 * 27
    spans = {
        each["name"]: (each["ts"], each["ts"] + each["dur"])
        for each in json.loads(Path("trace.json").read_text())["traceEvents"]
    }
    starts, ends = zip(
        *(spans[name] for name in ("(root)", "image_block2", "image_block2.conv", "image_block2.conv.conv2d"))
    )
    assert (list(starts), list(ends)) == (sorted(starts), sorted(ends, reverse=True))
    assert spans["image_block1"][1] == spans["image_block2"][0]
    assert "image_block1.relu " not in run("profile good.mlir --depth 1")


def test_check_numerics_names_the_pass_and_the_layer(run, capsys):
    Path("wrong.py").write_text(WRONG_PASS)
    options = ["--check-numerics", "--load-pass-plugin", "wrong.py", "good.mlir"]
    assert opt_tool.main([*options, "-p", "inference,extract{scope=image_block1},dce"]) == 0
    assert opt_tool.main([*options, "-p", "functionalize,relu-to-abs,decompose"]) == 1
    assert (
        "the pass 'relu-to-abs' changed the result, first in layer 'image_block2.relu'"
        in capsys.readouterr().err
    )


def test_flops_follow_the_inputs_of_a_dynamic_program():
    sizes = ({0: torch.export.Dim("batch")},)
    program = scopeir.from_torch(torch.nn.Linear(4, 4), (torch.ones(2, 4),), dynamic_shapes=sizes)
    assert scopeir.profile(program, (torch.ones(100, 4),)).modules[""].flops == 3200


def test_a_failing_op_is_located(run, capsys):
    Path("good.mlir").write_text(Path("good.mlir").read_text().replace("padding = [1, 1]", "groups = 2"))
    assert cli.main(["run", "good.mlir"]) == 1
    assert "in layer 'image_block1.conv'" in capsys.readouterr().err


def test_outputs_never_replace_the_weights(run):
    before = Path("good.safetensors").read_bytes()
    run("run good.mlir -o good.safetensors", 1)
    assert Path("good.safetensors").read_bytes() == before


def test_expect_checks_written_state_and_casts_inputs(run):
    for step in (0, 1):
        scopeir.from_torch(planted_faults.Counter(step), (torch.ones(4),)).save(f"step{step}.mlir")
    scopeir.from_torch(planted_faults.Counter(1).half(), (torch.ones(4).half(),)).save("half.mlir")
    np.savez("x.npz", x=np.linspace(0, 1, 4))
    run("run step1.mlir --inputs x.npz -o y.npz")
    assert "as expected" in run("run half.mlir --inputs x.npz --expect y.npz")
    assert "'written.count' differs" in run("run step0.mlir --inputs x.npz --expect y.npz", 1)
    np.savez("empty.npz")
    assert "is empty" in run("run step0.mlir --expect empty.npz", 1)


def test_extract_prints_to_a_dash(run):
    assert "aten.conv2d" in run("extract good.mlir --scope image_block2 -o -")
    assert not Path("-").exists()


def test_a_terminal_sees_the_progress_of_a_run(run, monkeypatch):
    updates = []
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setattr("rich.progress.Progress.update", lambda _, task, **counts: updates.append(counts))
    run("run good.mlir")
    total = len(scopeir.load("good.mlir").nodes())
    assert len(updates) == total
    assert updates[-1]["completed"] == updates[-1]["total"] - 1  # All but the return.


def test_a_nan_in_an_input_is_no_write(run):
    scopeir.from_torch(torch.relu, (torch.ones(2),)).save("relu.mlir")
    np.savez("x.npz", np.float32([1, np.nan]))
    assert list(run("run relu.mlir --inputs x.npz --json")["outputs"]) == ["output"]


def test_expect_sees_past_masks_and_compares_numbers(run):
    mask = torch.tensor([True, False])
    for n in (1, 2):
        scopeir.from_torch(
            lambda x, n=n: ((x * n).masked_fill(mask, -1e9), (x.sum() * n).item(), x.long() * 0 + 2**60 + n),
            (torch.ones(2),),
        ).save(f"{n}.mlir")
    run("run 1.mlir -o y.npz")
    assert len(run("run 2.mlir --expect y.npz --json", 1)["mismatches"]) == 3


class Difference(torch.nn.Module):
    def forward(self, left, right, scale=None):
        return left - right


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("file", ["net.pt", "net.mlir"])
def test_inputs_are_never_bound_by_a_guess(run, file):
    x = torch.ones(2)
    torch.jit.trace(Difference(), (x, x)).save("net.pt")
    scopeir.from_torch(Difference(), (x, x)).save("net.mlir")
    five, one = np.full(2, 5, "f"), np.ones(2, "f")
    for names in (("left", "right"), ("arr_0", "arr_1")):
        np.savez("x.npz", **{names[1]: one, names[0]: five})
        run(f"run {file} --inputs x.npz -o y.npz")
        assert np.load("y.npz")["output"].tolist() == [4, 4]
    for wrong in ({"Right": one, "left": five}, {"left": five, "right": one, "scale": one}):
        np.savez("x.npz", **wrong)
        run(f"run {file} --inputs x.npz", 1)


@pytest.mark.parametrize("backend", ["onnxruntime", "iree"])
def test_other_backends_report_by_layer(run, backend):
    pytest.importorskip({"iree": "iree.compiler"}.get(backend, backend))
    run("run good.mlir -o y.npz")
    assert "as expected" in run(f"run good.mlir --backend {backend} --expect y.npz")
    ours, theirs = (
        scopeir.intermediate_values("good.mlir", "*.conv2d", backend=b) for b in ("torch", backend)
    )
    torch.testing.assert_close(theirs, ours)
    result = run(f"compare good.mlir --backend {backend} --json")
    assert result["first_divergence"] is None
    assert "image_block2.conv" in [layer["scope"] for layer in result["layers"]]
    modules = {
        item["scope"]: item for item in run(f"profile good.mlir --backend {backend} --json")["modules"]
    }
    assert modules["image_block1"]["flops"] == 2 * 4 * 8 * 8 * 27
    assert 0 < modules["image_block1"]["seconds"] < modules[""]["seconds"]


def test_check_numerics_follows_fixed_sizes_and_sees_a_lost_write(run, capsys):
    sizes = ({0: "rows"},)
    scopeir.from_torch(planted_faults.Counter(1), (torch.ones(2, 4),), dynamic_shapes=sizes).save("net.mlir")
    Path("lossy.py").write_text(
        "def forget(editor):\n"
        "    op = next(node.op for node in editor.nodes() if node.kind == 'aten.add_.Tensor')\n"
        "    op.parent.erase_op(op)\n"
    )
    options = ["--check-numerics", "--load-pass-plugin", "lossy.py", "net.mlir"]
    assert opt_tool.main([*options, "-p", "fix-sizes{rows=5},functionalize,lift-state,dce"]) == 0
    assert opt_tool.main([*options, "-p", "forget"]) == 1
    assert "the state 'count' after the call differs" in capsys.readouterr().err
