import copy
import os
import statistics
import subprocess
import sys
from pathlib import Path

import models
import pytest
import torch
from torch import nn

import scopeir
from scopeir.core.numbered import fold_names
from scopeir.text.short import short_changes
from scopeir.tools import cli


@pytest.fixture(scope="module")
def llama():
    return scopeir.from_torch(*models.llama(32))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.scale, self.literal, self.is_swapped = nn.Linear(4, 4), 2.0, 1.0, False

    def forward(self, x, mask):
        a, b = self.fc(x) * self.scale, mask * torch.tensor(self.literal)
        return b - a if self.is_swapped else a - b


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.odd_one = nn.ModuleList(Block() for _ in range(6)), None

    def forward(self, x, mask, other):
        for index, layer in enumerate(self.layers):
            x = layer(x, other if index == self.odd_one else mask)
        return x


def captured(model, **options):
    return scopeir.from_torch(model, tuple(torch.randn(3, 2, 4).unbind()), **options)


def headings(view):
    return [line.strip().partition(" = ")[0] for line in view.splitlines() if " = Block(" in line]


def test_a_deep_llama_fits_a_few_screens(llama):
    for passes in ("", "name-scopes,cse"):
        lines = llama.clone().run_passes(passes).show().splitlines()
        assert len(lines) <= 250
        assert statistics.median(map(len, lines)) < 90
    assert "layers.0 … layers.31 = LlamaDecoderLayer(previous or embed_tokens, " in llama.show()


def test_the_whole_text():
    assert captured(Stack()).show().splitlines() == [
        "Stack(x: f32[2, 4], mask: f32[2, 4], other: f32[2, 4])",
        "  layers.0 … layers.5 = Block(previous or x, mask): f32[2, 4]  # 6 layers",
        "    fc = linear(previous, @weight: f32[4, 4], bias=@bias: f32[4]): f32[2, 4]  # Linear",
        "    mul = mul(fc, 2.0): f32[2, 4]",
        "    lift_fresh_copy = lift_fresh_copy(tensor(1.0): f32[]): f32[]",
        "    detach = detach_(lift_fresh_copy): f32[]",
        "    mul_1 = mul(mask, detach): f32[2, 4]",
        "    sub = sub(mul, mul_1): f32[2, 4]",
        "  return output=layers.5",
    ]


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model.layers[3], "scale", 2.0000001),
        lambda model: setattr(model.layers[3], "literal", 3.0),
        lambda model: setattr(model.layers[3], "is_swapped", True),
        lambda model: setattr(model.layers[3], "fc", nn.Linear(4, 4, bias=False)),
        lambda model: setattr(model.layers[3].fc, "weight", model.layers[0].fc.weight),
        lambda model: setattr(model, "odd_one", 3),
        lambda model: [setattr(m, "scale", torch.tensor(2.0 + (n == 3))) for n, m in enumerate(model.layers)],
        lambda model: setattr(model.layers[3].fc, "weight", nn.Parameter(torch.randn(4, 4).t())),
    ],
    ids=["number", "tensor", "order", "argument", "tied", "input", "constant", "strides"],
)
def test_a_layer_that_differs_is_never_folded(change):
    model = Stack()
    change(model)
    assert headings(captured(model).show()) == ["layers.0 … layers.2", "layers.3", "layers.4 … layers.5"]


def test_scope_depth_and_sources(llama):
    mlp = llama.show("*.layers.3.mlp", sources=True)
    assert mlp.startswith("model.layers.3.mlp = LlamaMLP(") and "self_attn" not in mlp
    assert "modeling_llama.py:" in mlp and ".py" not in llama.show()
    assert llama.show("model.layers", depth=0).count("\n") == 0
    assert "layers.31" in llama.show(depth=2) and "self_attn" not in llama.show(depth=2)
    with pytest.raises(scopeir.ScopeIRError, match="did you mean 'model.layers.3.mlp'"):
        llama.show("model.layers.3.mpl")
    with pytest.raises(scopeir.ScopeIRError, match="depth"):
        llama.show(depth=-1)


def test_sizes_have_names_and_regions_nest():
    def function(x):
        y = torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))
        return y.reshape(x.shape[0] * 2, -1), x.nonzero()

    sizes = ({0: torch.export.Dim("batch")},)
    view = scopeir.from_torch(function, (torch.ones(4, 6),), dynamic_shapes=sizes).show()
    assert "    then:\n      sin = sin(x): f32[batch, 6]\n      yield sin\n    else:" in view
    assert "reshape(cond, [2*batch, -1]): f32[2*batch, 3]" in view
    assert "nonzero(x): i64[?, 2]" in view and "sym.mul" not in view


def test_calls_are_shown_with_their_function():
    program = captured(Stack()).run_passes("outline{scopes=layers.*}")
    assert "layers.0 … layers.5 = @Block(previous or x, " in program.show()
    assert program.show().count("linear(") == 1
    assert program.show("layers.2.fc").startswith("layers.2.fc = linear(layers.1, @weight")


def test_sizes_keep_their_names_through_calls():
    class Twice(nn.Module):
        def __init__(self):
            super().__init__()
            self.block = Block()

        def forward(self, x, y):
            return self.block(x, x).neg(), self.block(y, y).abs()

    sizes = ({0: "batch"},) * 3
    view = captured(Stack(), dynamic_shapes=sizes).run_passes("outline{scopes=layers.*}").show()
    assert "?" not in view and "sub = sub(mul, mul_1): f32[batch, 4]" in view
    program = scopeir.from_torch(
        Twice(), (torch.ones(2, 4), torch.ones(3, 4)), dynamic_shapes=({0: "a"}, {0: "b"})
    )
    view = program.run_passes("outline{scopes=block}").show()
    assert "neg(block): f32[a, 4]" in view and "abs(block@1): f32[b, 4]" in view
    assert "sub = sub(mul, mul_1): f32[?, 4]" in view


def test_backward_and_foreign_ops():
    text = """func.func @forward(%x: tensor<2xf32>) -> tensor<2xf32> {
      %a = aten.sin(%x) : tensor<2xf32> loc("act"("net.py":1:0))
      %b = aten.cos(%a) : tensor<2xf32> loc("act"("backward"("net.py":1:0)))
      %c = arith.addf %b, %a : tensor<2xf32> loc("sum")
      func.return %c : tensor<2xf32>
    }"""
    lines = scopeir.parse(text).show().splitlines()
    assert lines[1:4] == [
        "  act = sin(x): f32[2]",
        "  backward = layer(act): f32[2]",
        "    act = cos(^act): f32[2]",
    ]
    assert lines[4].startswith("  sum = arith.addf(backward, act")


def test_megengine_ops():
    view = scopeir.load(Path(__file__).parents[1] / "frontends/megengine/cases/quant_cnn.mge").show()
    assert 'pool = mge.Pooling(conv1, mode="max", window=[2, 2], stride=[2, 2]): qint8<' in view


def test_only_what_a_pass_changed(llama):
    before = llama.show()
    assert short_changes(before, llama.clone().run_passes("name-scopes").show()) == ""
    changed = scopeir.parse(str(llama).replace("aten.silu", "aten.relu"))
    lines = short_changes(before, changed.show()).splitlines()
    assert lines == [
        "model.layers.0.mlp.act_fn … model.layers.31.mlp.act_fn:",
        "- silu = silu(gate_proj): f32[1, 16, 64]",
        "+ relu = relu(gate_proj): f32[1, 16, 64]",
    ]


def test_names_fold_along_one_number():
    names = ["a.0.b.0", "a.0.b.1", "a.1.b.0", "a.1.b.1", "c.1", "c.2", "c.4", "d"]
    assert fold_names(names) == ["a.0.b.0 … a.0.b.1", "a.1.b.0 … a.1.b.1", "c.1 … c.2", "c.4", "d"]


def test_names_stay_text():
    model = nn.Sequential()
    model.add_module("<b>\x1b[2J\n", nn.ReLU())
    view = scopeir.from_torch(model, (torch.ones(2),)).show()
    assert "\x1b" not in view and len(view.splitlines()) == 3
    assert "<b>" not in view._repr_html_() and "&lt;b&gt;" in view._repr_html_()
    assert "\x1b[36mf32[2]\x1b[0m" in view.colored()
    assert repr(view) == view == copy.deepcopy(view)


def test_the_command_needs_no_torch_and_has_colour_on_a_terminal(tmp_path, capsys):
    program = captured(Stack())
    program.save(path := str(tmp_path / "net.mlir"))
    assert cli.main(["show", path]) == 0
    assert capsys.readouterr().out == program.show() + "\n"
    code = "import sys; from scopeir.tools.cli import main; sys.exit(main() or 'torch' in sys.modules)"
    reader, terminal = os.openpty()
    environment = os.environ | {"NO_COLOR": ""}
    subprocess.run([sys.executable, "-c", code, "show", path], stdout=terminal, env=environment, check=True)
    assert b"\x1b[36mf32[2, 4]" in os.read(reader, 4096)
