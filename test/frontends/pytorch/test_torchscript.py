import contextlib
import copy
import zipfile
from typing import Any, NamedTuple, Optional

import models
import numpy as np
import pytest
import torch
from eager import assert_same, through_files
from safetensors.torch import save_file
from torch import nn

import scopeir
from scopeir.tools import cli, opt_tool
from scopeir.tools.cli import main

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning"
)
SCOPES = ["image_block1.conv", "image_block1.relu", "image_block2.conv", "image_block2.relu", "final_block"]
MAKERS = {
    "traced": lambda model, args: torch.jit.trace(model, args, check_trace=False),
    "scripted": lambda model, args: torch.jit.script(model),
}


def scopes(program):
    return [node.scope for node in program.nodes()]


@pytest.mark.parametrize("place", ["memory", "file", "frozen"])
@pytest.mark.parametrize("how", MAKERS)
def test_paths_names_and_results(how, place, tmp_path):
    model, args, _ = models.two_blocks()
    script = MAKERS[how](model, args)
    script = torch.jit.freeze(script) if place == "frozen" else script
    graph = str(script.graph)
    if place == "file":
        script.save(tmp_path / "net.pt")
        program = scopeir.load(tmp_path / "net.pt", args=args, input_names=["model_input"])
    else:
        program = scopeir.from_torch(script, args, input_names=["model_input"])
    assert scopes(program) == SCOPES
    # Freezing a scripted module inlines torch's layers, and keeps only their own lines.
    with_source = program.nodes()[-1:] if (how, place) == ("scripted", "frozen") else program.nodes()
    assert all(node.source.startswith("models.py:") for node in with_source)
    assert "@image_block2.conv.weight" in str(program)
    assert place == "frozen" or list(program.state_dict()) == list(model.state_dict())
    assert_same(through_files(program, tmp_path).to_module()(model_input=args[0] + 1), model(args[0] + 1))
    assert str(script.graph) == graph


def test_a_frozen_file_says_once_that_it_lost_its_paths(tmp_path):
    model, args, _ = models.two_blocks()
    torch.jit.freeze(torch.jit.script(model)).save(tmp_path / "net.pt")
    with pytest.warns(scopeir.ScopeIRWarning, match="lost its module paths") as caught:
        program = scopeir.load(tmp_path / "net.pt", args=args)
    assert sum(each.category is scopeir.ScopeIRWarning for each in caught) == 1
    assert_same(program.to_module()(*args), model(*args))


def test_examples_on_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model, args, _ = models.two_blocks()
    torch.jit.trace(model, args).save("traced.pt")
    torch.jit.script(model).save("scripted.pt")
    np.savez("x.npz", image=np.zeros((1, 3, 5, 5), "f4"))
    assert opt_tool.main(["--pass=name-scopes", "traced.pt"]) == 0
    assert "%x: tensor<1x3x8x8xf32>" in capsys.readouterr().out
    assert cli.main(["import", "scripted.pt", "--input", "model_input:1x3x64x64:f32"]) == 0
    assert "%model_input: tensor<1x3x64x64xf32>" in capsys.readouterr().out
    assert opt_tool.main(["scripted.pt", "--inputs", "x.npz"]) == 0
    assert "%image: tensor<1x3x5x5xf32>" in capsys.readouterr().out
    assert cli.main(["import", "scripted.pt"]) == 1
    assert "--input x:1x3x64x64:f32" in capsys.readouterr().err


class Pair(NamedTuple):
    low: torch.Tensor
    count: int


class Busy(nn.Module):
    def __init__(self):
        super().__init__()
        self.stages = nn.ModuleList(
            nn.Sequential(nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2), nn.Dropout(0.0)) for _ in range(2)
        )
        self.up, self.pool = nn.Upsample(scale_factor=2, mode="bilinear"), nn.AdaptiveAvgPool2d(2)
        self.register_buffer("steps", torch.zeros(1))
        self.offsets = [torch.ones(1), torch.zeros(1)]
        self.last = torch.zeros(1)

    def forward(self, x, mask: Optional[torch.Tensor] = None, repeats: int = 2):  # noqa: UP045
        parts = []
        for stage in self.stages:
            parts.append(self.pool(self.up(stage(x))))
        y = torch.cat(parts[::-1], 1) / x.size(1) ** 0.5
        for index in range(repeats):
            y = y + self.offsets[index] if y.dim() == 4 and index % 2 == 0 else y * 2
        if mask is not None:
            y = y * mask
        with torch.no_grad():
            self.steps = self.steps + 1
        y, self.last = y + self.last, y.mean().reshape(1)
        table = {"y": y.view(y.size(0), -1).to(torch.float64), "steps": self.steps * 1}
        return table, Pair(y[0, :1], len(parts))


def test_scripted_control_flow_is_evaluated_away_and_state_is_kept(tmp_path):
    script, args = torch.jit.script(Busy()), (torch.randn(3, 2, 4, 4),)
    before = copy.deepcopy(dict(script.state_dict()))
    program = scopeir.from_torch(script, args)
    assert_same(dict(script.state_dict()), before)
    assert {"stages.0.0", "stages.1.1", "up", "pool"} <= set(scopes(program))
    module = through_files(program, tmp_path).to_module()
    for _ in range(2):
        (table, pair), (expected_table, expected_pair) = module(*args), script(*args)
        assert_same((table, pair.low, pair.count), (expected_table, expected_pair.low, expected_pair.count))
    assert_same(dict(module.state_dict()), dict(script.state_dict()))


@pytest.mark.parametrize("name", ["gpt2", "bert", "resnet"])
def test_traced_transformers(name, tmp_path):
    class First(nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def forward(self, x):
            return self.inner(x)[0]

    inner, args, _ = models.NARROW[name]()
    model = First(inner)
    torch.jit.trace(model, args, check_trace=False).save(tmp_path / "net.pt")
    program = scopeir.load(tmp_path / "net.pt").run_passes("name-scopes,verify-provenance,verify-shapes")
    assert_same(program.to_module()(args[0].flip(-1)), model(args[0].flip(-1)))
    assert {path for path, module in model.named_modules() if isinstance(module, nn.Linear)} <= set(
        scopes(program)
    )


@pytest.mark.parametrize("how", MAKERS)
def test_torch_layers(how):
    class Layers(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn, self.encoder = nn.LSTM(4, 4), nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)

        def forward(self, x):
            return self.encoder(self.rnn(x)[0]) * (x.long() * 2.5 // 2)

    model, args = Layers().eval(), (torch.randn(2, 3, 4),)
    script = MAKERS[how](model, args)
    assert_same(scopeir.from_torch(script, args).run_passes("core-aten").to_module()(*args), script(*args))


def literals(x):
    return (
        x[:, [0, 2]] * torch.tensor([1.0, 2.0]) + torch.tensor(x.shape) + torch.tensor([3], dtype=torch.half)
    )


def test_tensors_from_lists():
    x = torch.randn(2, 3)
    assert_same(scopeir.from_torch(torch.jit.script(literals), (x,)).to_module()(x), literals(x))


def branch_on_data(x):
    if x.sum() > 0:
        return x
    return -x


def loop_on_data(x):
    while x.norm() > 1:
        x = x / 2
    return x


def count_from_data(x):
    for _ in range(int(x[0])):
        x = x + 1
    return x


def list_from_data(x):
    return x * torch.jit.annotate(list[float], x.tolist())[0]


@pytest.mark.parametrize("function", [branch_on_data, loop_on_data, count_from_data, list_from_data])
def test_data_is_never_baked_in(function):
    with pytest.raises(
        scopeir.ScopeIRError, match=f"test_torchscript.py:{function.__code__.co_firstlineno + 1}: error"
    ):
        scopeir.from_torch(torch.jit.script(function), (torch.ones(3),))


def test_a_trace_may_compute_sizes_in_tensors():
    def cropped(x):
        return x[:, : torch.min(torch.tensor((x.shape[0], x.shape[1])))] + torch.tensor([1, 2])

    x = torch.randn(2, 3)
    assert_same(scopeir.from_torch(torch.jit.trace(cropped, x), (x,)).to_module()(x), cropped(x))


def test_a_file_whose_code_touches_files_is_not_loaded(tmp_path):
    class Saving(nn.Module):
        def forward(self, x):
            torch.save(x, "copy.pt")
            return x

    torch.jit.script(Saving()).save(tmp_path / "net.pt")
    with pytest.raises(scopeir.ScopeIRError, match="reads or writes files"):
        scopeir.load(tmp_path / "net.pt", args=(torch.ones(1),))


class Announcing(nn.Module):
    def forward(self, x):
        return x + 1

    @torch.jit.export
    def __getstate__(self):
        return 0, self.training

    @torch.jit.export
    def __setstate__(self, state: tuple[int, bool]):
        print("it ran")
        self.training = state[1]


def test_code_that_prints_runs_only_when_trusted(tmp_path, capfd):
    torch.jit.script(Announcing()).save(path := tmp_path / "net.pt")
    with pytest.raises(scopeir.ScopeIRError, match=r"(?s)prints.*trust=True"):
        scopeir.load(path, args=(torch.ones(1),))
    assert main(["import", str(path), "--input", "x:1:f32"]) == 1
    assert "it ran" not in capfd.readouterr().out
    assert main(["import", str(path), "--input", "x:1:f32", "--trust"]) == 0
    assert scopeir.load(path, args=(torch.ones(1),), trust=True).to_module()(torch.ones(1)) == 2


@pytest.mark.parametrize(
    ("statement", "action"),
    [
        ('_0 = (state).save("copy")', "writes files"),
        ('_0 = getattr(state, "save")', "writes files"),
        ('ops.prim.Print("a")', "prints"),
        ("_0 = ops.library.action()", "custom op 'library.action'"),
        ("_0 = ops", "not written as"),
        ("_0 = '\"'; print(1)", "not written as"),
        ("_0 = __torch__.torch.classes.library.Object()", "C\\+\\+ class"),
        ("while True: pass", "runs a loop"),
        ('_0 = "print, ops.a.b and torch.save in a message"', None),
    ],
)
def test_other_spellings_of_such_code_are_found(statement, action, tmp_path):
    torch.jit.script(Announcing()).save(tmp_path / "net.pt")
    with zipfile.ZipFile(tmp_path / "net.pt") as source, zipfile.ZipFile(tmp_path / "new.pt", "w") as edited:
        for name in source.namelist():
            edited.writestr(
                name,
                source.read(name).replace(b'print("it ran")', statement.encode())
                if name.endswith(".py")
                else source.read(name),
            )
    with pytest.raises(scopeir.ScopeIRError, match=action) if action else contextlib.nullcontext():
        scopeir.load(tmp_path / "new.pt", args=(torch.ones(1),))


def test_inputs_are_never_bound_by_a_guess(tmp_path, capsys):
    class Difference(nn.Module):
        def forward(self, left, right):
            return left - right

    torch.jit.script(Difference()).save(path := tmp_path / "net.pt")
    save_file({"left": torch.ones(1), "Right": torch.ones(1)}, inputs := tmp_path / "inputs.safetensors")
    assert main(["run", str(path), "--inputs", str(inputs)]) == 1
    assert "takes (left, right)" in capsys.readouterr().err
    with pytest.raises(scopeir.ScopeIRError, match="use its names"):
        scopeir.load(path, args=(torch.ones(1),) * 2, input_names=["Right", "left"])


def test_a_size_that_a_trace_advances_in_place_keeps_its_earlier_values():
    def bands(x):
        end = x.size(0)
        first = torch.arange(8) < end
        end += x.size(1)
        return first, torch.arange(8) < end

    x = torch.ones(3, 4)
    assert_same(scopeir.from_torch(MAKERS["traced"](bands, x), (x,)).to_module()(x), bands(x))


def test_a_scripted_scalar_tensor_is_new_on_each_call():
    def total(x):
        loss = torch.tensor(0.0)
        loss += x.sum()
        return loss, torch.tensor(1), torch.tensor(True)

    x = torch.ones(3)
    module = scopeir.from_torch(torch.jit.script(total), (x,)).to_module()
    assert_same([module(x), module(x)], [total(x)] * 2)


def test_a_scripted_transformer_takes_any_mask():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8), 1, enable_nested_tensor=False).eval()
    x, causal = torch.randn(3, 1, 4), nn.Transformer.generate_square_subsequent_mask(3)
    module = scopeir.from_torch(torch.jit.script(model), (x, causal)).to_module()
    for mask in (causal, causal.T):
        assert_same(module(x, mask), model(x, mask))


def test_attributes_that_start_as_one_tensor_cannot_part():
    class Parting(nn.Module):
        def __init__(self):
            super().__init__()
            self.pair = (torch.zeros(2),) * 2

        def forward(self, x):
            self.pair = (self.pair[0] + x, self.pair[1] - x)
            return self.pair[0]

    with pytest.raises(scopeir.ScopeIRError, match=r"shares memory with 'pair\.0'"):
        scopeir.from_torch(torch.jit.script(Parting()), (torch.ones(2),))


def test_an_example_of_the_wrong_shape_is_blamed():
    with pytest.raises(scopeir.ScopeIRError, match=r"(?s)'aten.linear' fails .*check the shapes and dtypes"):
        scopeir.from_torch(torch.jit.script(nn.Linear(3, 2)), (torch.ones(2, 4),))


def test_a_grouped_product_in_float32():
    def experts(x, weights, ends):
        return nn.functional.grouped_mm(x, weights, offs=ends)

    args = torch.randn(6, 8), torch.randn(2, 8, 4), torch.tensor([2, 6], dtype=torch.int32)
    assert_same(scopeir.from_torch(MAKERS["traced"](experts, args), args).to_module()(*args), experts(*args))


def kind_of(value: Any) -> int:
    if isinstance(value, list[int]):
        return 1
    if isinstance(value, tuple[int, torch.Tensor]):
        return 2
    if isinstance(value, dict[str, int]):
        return 3
    if isinstance(value, bool):
        return 4
    return 5 if isinstance(value, (int, float)) else 6


def test_branches_on_types():
    def model(x: torch.Tensor):
        kinds = [kind_of([x.size(0)]), kind_of((1, x)), kind_of({"a": 1}), kind_of(True), kind_of(2.5)]
        return x + torch.tensor(kinds) + kind_of([x]) * len(f"{x.size(0)} rows")

    x = torch.randn(5)
    assert_same(scopeir.from_torch(torch.jit.script(model), (x,)).to_module()(x), x + torch.arange(37, 42))
