import copy

import models
import planted_faults
import pytest
import torch
from torch import nn

import scopeir


@pytest.fixture(scope="module")
def llama():
    model, args, _ = models.llama(4)
    return model, args, scopeir.from_torch(model, args)


def summary(difference):
    return difference.added, difference.removed, difference.changed


def test_names_and_moved_source_lines_are_no_change(llama):
    program = llama[2]
    moved = scopeir.parse(str(program.clone().run_passes("name-scopes")).replace('.py":', '.py":1'))
    assert not scopeir.diff(program, moved)
    assert str(scopeir.diff(program, moved)) == "no difference"


def test_an_inserted_layer_is_reported_alone(llama):
    model, args, program = llama
    longer = copy.deepcopy(model)
    longer.model.layers.insert(1, models.llama(7)[0].model.layers[6])
    longer.config.num_hidden_layers += 1
    other = scopeir.from_torch(longer, args)
    difference = scopeir.diff(program, other, weights=True)
    assert summary(difference) == (["model.layers.1"], [], [])
    assert difference.renumbered == {
        f"model.layers.{index}": f"model.layers.{index + 1}" for index in (1, 2, 3)
    }
    assert summary(scopeir.diff(other, program)) == ([], ["model.layers.1"], [])
    assert summary(scopeir.diff(program, scopeir.from_torch(*models.llama(5)))) == (
        ["model.layers.4"],
        [],
        [],
    )


def test_a_module_inserted_by_name(llama):
    model, args, program = llama
    adapted = copy.deepcopy(model)
    mlp = adapted.model.layers[2].mlp
    mlp.adapter = nn.Sequential(nn.Linear(32, 32), nn.Tanh())
    mlp.register_forward_hook(lambda module, args, output: module.adapter(output))
    assert summary(scopeir.diff(program, scopeir.from_torch(adapted, args))) == (
        ["model.layers.2.mlp.adapter"],
        [],
        [],
    )


def test_arguments_and_weights(llama):
    model, args, program = llama
    other = copy.deepcopy(model)
    other.model.layers[1].input_layernorm.variance_epsilon = 0.1
    other.model.layers[3].mlp.up_proj.weight.data[5, 5] += 1
    changed = scopeir.from_torch(other, args)
    assert summary(scopeir.diff(program, changed)) == ([], [], ["model.layers.1.input_layernorm"])
    difference = scopeir.diff(program, changed, weights=True)
    assert difference.changed == ["model.layers.1.input_layernorm", "model.layers.3.mlp.up_proj"]
    assert "+ aten.add.Tensor(%2, 0.1)" in str(difference)


@pytest.mark.parametrize("other", [lambda a, b: b - a, lambda a, b: (a - b).double(), lambda a, b: a - a])
def test_wiring_and_dtypes(other):
    args = tuple(torch.randn(2, 3))
    assert scopeir.diff(
        scopeir.from_torch(lambda a, b: a - b, args), scopeir.from_torch(other, args)
    ).changed == [""]


class Wired(nn.Module):
    def __init__(self, wiring):
        super().__init__()
        self.a, self.b, self.wiring = nn.Linear(3, 3), nn.Linear(3, 3), wiring

    def forward(self, x):
        return self.wiring(self.a, self.b, x)


@pytest.mark.parametrize(
    "pair",
    [
        (lambda a, b, x: b(a(x)), lambda a, b, x: a(b(x))),
        (lambda a, b, x: b(a(x)) + x, lambda a, b, x: b(h := a(x)) + h),
        (lambda a, b, x: a(x) - b(x), lambda a, b, x: b(x) - a(x)),
        (lambda a, b, x: (a(x), b(x)), lambda a, b, x: (a(x), b(x))[::-1]),
        (lambda a, b, x: x @ a.weight, lambda a, b, x: x @ b.weight),
    ],
)
def test_wiring_between_children(pair):
    programs = [scopeir.from_torch(Wired(wiring), (torch.ones(3),)) for wiring in pair]
    assert summary(scopeir.diff(*programs)) == ([], [], [""])


def test_a_layer_put_in_front():
    layers, args = [nn.Linear(3, 3), nn.ReLU(), nn.Linear(3, 3)], (torch.ones(3),)
    programs = [scopeir.from_torch(nn.Sequential(*front, *layers), args) for front in ([], [nn.Tanh()])]
    assert summary(scopeir.diff(*programs)) == (["0"], [], [])


def test_a_new_first_layer_is_placed_after_ops_were_merged(llama):
    model, args, program = llama
    longer = copy.deepcopy(model)
    longer.model.layers.insert(0, models.llama(7)[0].model.layers[6])
    longer.config.num_hidden_layers += 1
    optimized = (each.run_passes("inference") for each in (program.clone(), scopeir.from_torch(longer, args)))
    assert scopeir.diff(*optimized).added == ["model.layers.0"]


def test_one_change_in_many_layers_is_told_once_and_dtypes_can_be_ignored(llama):
    model, args, program = llama
    half = scopeir.from_torch(copy.deepcopy(model).bfloat16(), args)
    difference = scopeir.diff(program, half)
    text = difference.table(top=0)
    assert text.count("changed  model.layers.0.mlp.up_proj … model.layers.3.mlp.up_proj\n") == 1
    assert "model.layers.1." not in text
    assert difference.table(depth=3).startswith("changed  model.layers.0 … model.layers.3\n")
    assert len(difference.table(top=2).splitlines()) < 15
    for other in (half, program.clone().run_passes("convert-dtype{to=f16}")):
        assert str(scopeir.diff(program, other, weights=True, ignore_dtypes=True)) == "no difference"
    scaled = planted_faults.in_precision(model, args, {}, torch.bfloat16, "lm_head")
    assert scopeir.diff(program, scaled, weights=True, ignore_dtypes=True).changed == ["lm_head"]


def test_calls_are_no_change(llama):
    assert not scopeir.diff(llama[2], llama[2].clone().run_passes("outline{scopes=model.layers.*}"))
