"""Passes that are plain functions."""

import functools

import pytest
import torch
import torch.nn.functional as F
from eager import assert_same, through_files
from torch import nn

import scopeir
from scopeir.tools import opt_tool


def net():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 2)), torch.randn(3, 4)


def edited(model, x, *passes, **options):
    return scopeir.from_torch(model, (x,), **options).run_passes(*passes, "verify-shapes,verify-provenance")


def test_queries():
    def look(editor):
        first, second = editor.nodes("aten.linear")
        (relu,) = editor.nodes(only="1")
        assert editor.nodes("aten.linear", skip="0") == [second]
        assert relu.operands[0] is first.result and relu.args["self"].producer == first
        assert relu.result.users == [second] and editor.inputs[0].producer is None
        assert editor.outputs[0] is second.result
        rows, columns = relu.result.shape
        assert (str(2 * rows), columns, relu.result.dtype) == ("2*n", 6, torch.float32)
        assert editor.weight_name(second.args["bias"]) == "2.bias" and editor.weight(relu.result) is None
        assert editor.match(F.relu, relu.result).args["input"] is first.result
        assert [match.scope for match in editor.find(lambda x, w, b: F.linear(x, w, b).relu())] == [""]
        seen.append(editor)

    seen = []
    edited(*net(), look, dynamic_shapes={"input": {0: "n"}})
    assert seen


def test_pytorch_on_values_builds_ops_with_the_origin_of_what_they_replace():
    def halves(editor):
        for node in editor.nodes("aten.relu"):
            x = node.args["self"]
            rows = x.shape[0]
            flat = (1 - x[: rows + 1, ...].T.contiguous()).view(3 * rows, 2)
            x.sin()
            editor.replace(node, torch.cat([F.elu(flat.view(6, rows)).T * torch.arange(6)]))

    model, x = net()
    program = edited(model, x, halves, dynamic_shapes={"input": {0: "n"}})
    assert {node.scope for node in program.nodes()[1:-1]} == {"1"}
    assert "aten.sin" not in str(program)
    x = torch.randn(5, 4)
    assert_same(program.to_module()(x), model[2](F.elu(1 - model[0](x)) * torch.arange(6)))


def test_a_value_can_be_wrapped():
    def clip(editor, limit=1.0):
        for value in (*editor.inputs, *(node.result for node in editor.nodes("aten.linear"))):
            editor.replace(value, value.clamp(-limit, limit))

    model, x = net()
    program = edited(model, x, functools.partial(clip, limit=0.1))
    clipped = functools.partial(torch.clamp, min=-0.1, max=0.1)
    assert_same(program.to_module()(x), clipped(model[2](clipped(model[0](clipped(x))).relu())))
    assert [node.scope for node in program.nodes() if node.kind == "aten.clamp"] == ["0", "0", "2"]


def test_a_shared_op_is_placed_before_its_first_user_and_keeps_every_origin():
    class Heads(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b = nn.Linear(4, 2, bias=False), nn.Linear(4, 2, bias=False)

        def forward(self, x):
            return self.a(x).exp() * self.b(x)

    def merge(editor):
        nodes = editor.nodes("aten.linear")
        both = F.linear(editor.inputs[0], torch.cat([node.args["weight"] for node in nodes]))
        for index in (1, 0):
            editor.replace(nodes[index], both[:, 2 * index : 2 * index + 2])

    model, x = Heads(), torch.randn(3, 4)
    program = edited(model, x, merge)
    assert_same(program.to_module()(x), model(x))
    assert [set(node.scopes) for node in program.nodes() if node.kind == "aten.linear"] == [{"a", "b"}]


def test_weights_change_in_the_program_alone(tmp_path):
    def change(editor):
        _, second = editor.nodes("aten.linear")
        editor.set_weight("0.weight", editor.weight("0.weight").mul_(2).double())
        editor.weight("0.bias").zero_()
        bias = editor.add_weight("2.shift", torch.ones(2))
        editor.add_weight("unused", torch.ones(2))
        editor.replace(second, editor.again(second, bias=bias))

    model, x = net()
    program = through_files(edited(model, x, change), tmp_path)
    assert_same(model.state_dict(), net()[0].state_dict())
    assert set(program.state_dict()) == {"0.weight", "0.bias", "2.weight", "2.shift"}
    hidden = F.linear(x, 2 * model[0].weight, model[0].bias).relu()
    assert_same(program.to_module()(x), F.linear(hidden, model[2].weight) + 1)


def test_whether_an_op_may_move():
    def function(x):
        y, z = x.exp(), x.cos()
        a, b = y.sin(), z.tanh()
        y[0].add_(1)
        return a, b, torch.rand(2), torch.randn(2), y.neg()

    def ask(editor):
        node = {node.kind.split(".")[1]: node for node in editor.nodes()}
        moves = ["tanh neg", "sin neg", "tanh sin", "sin cos", "neg sin", "rand neg", "exp tanh", "sin exp"]
        answers.extend(editor.can_move(*map(node.get, move.split())) for move in moves)

    answers = []
    edited(function, torch.randn(2), ask)
    assert answers == [True, False, True, True, False, False, False, False]


def test_effects_are_inserted_and_erased():
    def guard(editor):
        (node,) = editor.nodes("aten.relu")
        torch._assert_async(node.args["self"].isfinite().all(), "not finite")
        editor.insert(before=node)

    def unguard(editor):
        editor.erase(*editor.nodes("aten._assert_async"))

    model, x = net()
    program = edited(model, x, guard)
    with pytest.raises(Exception, match="not finite"):
        program.to_module()(x / 0)
    assert len(program.run_passes(unguard).nodes()) == 3


def relu(editor):
    return editor.nodes("aten.relu")[0]


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (
            lambda e: e.replace(relu(e), relu(e).operands[0].half()),
            r"gives float16\[3, 6\] in place of float32",
        ),
        (lambda e: e.replace(relu(e), 1.0), "gives a float"),
        (lambda e: [e.replace(node, node.operands[0]) for node in [relu(e)] * 2], "replaced already"),
        (lambda e: e.erase(relu(e)), "'aten.linear' reads it"),
        (lambda e: relu(e).result @ relu(e).result, "cannot build"),
        (lambda e: bool(relu(e).result > 0), "no data"),
        (lambda e: e.nodes("aten.rellu"), "did you mean 'aten.relu'"),
        (lambda e: e.weight("0.wieght"), "did you mean '0.weight'"),
        (lambda e: e.set_weight("0.bias", torch.ones(1)), r"has the shape \[6\]"),
        (lambda e: (e.set_weight("0.bias", torch.ones(6)), 1 / 0), r"test_editor.py:\d+.*ZeroDivisionError"),
    ],
)
def test_an_error_changes_nothing(action, message):
    model, x = net()
    program = scopeir.from_torch(model, (x,))
    before = str(program)
    with pytest.raises(scopeir.ScopeIRError, match=message):
        program.run_passes(action)
    assert str(program) == before
    assert_same(program.to_module()(x), model(x))


def test_a_plugin_offers_its_functions_and_rules_but_not_its_helpers(tmp_path, capsys):
    (tmp_path / "rules.py").write_text(
        "import scopeir, torch\n"
        "to_tanh = scopeir.Replace(torch.relu, torch.tanh)\n"
        "def helper(editor, node): pass\n"
        "def scale(editor, factor: float):\n"
        "    editor.replace(editor.outputs[0], editor.outputs[0] * factor)\n"
    )
    model, x = net()
    scopeir.from_torch(model, (x,)).save(tmp_path / "in.mlir")
    options = [str(tmp_path / "in.mlir"), "--load-pass-plugin", str(tmp_path / "rules.py")]
    assert opt_tool.main([*options, "-p", "to-tanh,scale{factor=3}", "-o", str(tmp_path / "out.mlir")]) == 0
    assert_same(scopeir.load(tmp_path / "out.mlir").to_module()(x), 3 * model[2](model[0](x).tanh()))
    assert opt_tool.main([*options, "-p", "helper"]) == 1
    assert "unknown pass 'helper'" in capsys.readouterr().err
