import json

import pytest
import torch
from torch import nn

import scopeir
from scopeir.tools import cli


@pytest.fixture(scope="module")
def case():
    """One huge weight in each row of `1.0` makes its quantization coarse; it meets an input that is always 0."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(32, 32), nn.Sequential(nn.Linear(32, 32), nn.Tanh()), nn.Linear(32, 8))
    model[0].weight.data[0], model[0].bias.data[0] = 0, 0
    model[1][0].weight.data[:, 0] = 30
    args = (torch.randn(16, 32),)
    return scopeir.from_torch(model, args), args, model(*args).detach()


@pytest.mark.parametrize("metric", ["relative", "max", "cosine", "kl", lambda a, b: (a - b).abs().mean()])
def test_the_fragile_layer_comes_first(case, metric):
    program, args, _ = case
    before = str(program)
    result = scopeir.sensitivity(program, args, "quantize-weights", metric=metric)
    assert (result.layers[0].scope, len(result.layers)) == ("1.0", 3)
    assert result.layers[0].error > 5 * result.layers[1].error > 0
    assert (result.skip, str(program)) == (None, before)


@pytest.mark.parametrize(("budget", "count"), [(10, 0), (0.02, 1), (0, 3)])
def test_the_skip_list_meets_the_budget(case, budget, count):
    program, args, wanted = case
    result = scopeir.sensitivity(program, args, "quantize-weights", budget=budget)
    assert result.skip == tuple(layer.scope for layer in result.layers[:count])
    passes = f"quantize-weights{{skip={','.join(result.skip)}}}" if count else "quantize-weights"
    found = program.clone().run_passes(passes).to_module()(*args)
    assert float((found - wanted).norm() / wanted.norm()) == pytest.approx(result.error_with_skip, rel=1e-3)
    assert result.error_with_skip <= budget


def test_depth_and_the_passes_own_options(case):
    program, args, _ = case
    result = scopeir.sensitivity(program, args, "convert-dtype{to=bf16 skip=2}", depth=1)
    assert sorted(layer.scope for layer in result.layers) == ["0", "1"]
    with pytest.raises(scopeir.ScopeIRError, match="only and skip"):
        scopeir.sensitivity(program, args, "cse")
    with pytest.raises(scopeir.ScopeIRError, match="one number"):
        scopeir.sensitivity(program, args, "quantize-weights", metric=torch.sub)
    assert str(scopeir.sensitivity(program, args, scopeir.Replace(torch.cos, torch.sin))).endswith("no layer")
    with pytest.raises(scopeir.ScopeIRError, match="did you mean 'relative'"):
        scopeir.sensitivity(program, args, "quantize-weights", metric="relativ")


def round_weights(editor):
    for name in editor.weight_names:
        step = editor.weight(name).abs().max() / 127
        editor.set_weight(name, (editor.weight(name) / step).round() * step)


def round_in_ops(editor):
    for node in editor.nodes("aten.linear"):
        weight = node.args["weight"]
        step = weight.abs().max() / 127
        editor.replace(node, editor.again(node, weight=(weight / step).round() * step))


def rounded_linear(x, weight, bias):
    step = weight.abs().max() / 127
    return nn.functional.linear(x, (weight / step).round() * step, bias)


@pytest.mark.parametrize(
    "passes",
    [
        round_weights,
        round_in_ops,
        scopeir.Replace(lambda x, w, b: nn.functional.linear(x, w, b), rounded_linear, expect=3, skip="1.1"),
        "core-aten,quantize-weights,outline{scopes=1}",
    ],
    ids=["weights", "ops", "replace", "pipeline"],
)
def test_any_pass_that_edits_is_tried_on_each_layer_alone(case, passes):
    result = scopeir.sensitivity(*case[:2], passes, budget=0.02)
    assert (result.skip, len(result.layers)) == (("1.0",), 3)
    assert result.layers[0].error > 5 * result.layers[1].error > 0


def test_each_pass_keeps_to_its_own_layers(case):
    both = scopeir.sensitivity(*case[:2], "quantize-weights{only=2},convert-dtype{to=f16 only=1.0}", depth=1)
    alone = scopeir.sensitivity(*case[:2], "convert-dtype{to=f16 only=1.0}")
    assert {layer.scope: layer.error for layer in both.layers}["1"] == alone.error


def test_the_command(case, tmp_path, capsys):
    case[0].save(path := str(tmp_path / "net.mlir"))
    command = ["sensitivity", path, "-p", "quantize-weights", "--budget", "0.02", "--top", "1"]
    assert cli.main(command) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines] == ["layer", "1.0", "...", "all", "with"]
    assert lines[-1].startswith("with skip=1.0: ")
    cli.main([*command, "--json"])
    assert json.loads(capsys.readouterr().out)["skip"] == ["1.0"]
