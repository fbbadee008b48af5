import models
import pytest
import reported
import torch
from eager import assert_same, through_files
from torch import nn

import scopeir


@pytest.mark.parametrize("passes", ["name-scopes", "core-aten"])
def test_a_decoder_layer(passes, tmp_path):
    model, args, _ = models.llama(3)
    program, seen = scopeir.from_torch(model, args).run_passes(passes), []
    before = str(program)
    model.model.layers[1].register_forward_hook(lambda module, args, output: seen.extend([args[0], output]))
    model(*args)
    part, inputs, outputs = scopeir.extract_test(program, "model.layers.1", args)
    assert str(program) == before
    assert list(inputs)[:3] == ["layers_0_output", "rotary_emb_output_0", "rotary_emb_output_1"]
    assert_same([inputs["layers_0_output"], outputs["output"]], seen)
    loaded = through_files(part, tmp_path).run_passes("verify-provenance")
    assert list(loaded.state_dict()) == [
        name for name in model.state_dict() if name.startswith("model.layers.1.")
    ]
    assert_same(loaded.to_module()(**inputs), seen[1])
    kept = [node for node in program.nodes() if node.scope.startswith("model.layers.1")]
    assert [(n.scope, n.source, n.name) for n in loaded.nodes()] == [
        (n.scope, n.source, n.name) for n in kept
    ]


def test_a_repeated_module_takes_a_call_index():
    model, (x,), _ = reported.case_same_module_back_to_back()
    program = scopeir.from_torch(model, (x,))
    part, inputs, _ = scopeir.extract_test(program, "step", (x,), call=2)
    assert len(part.nodes()) == 2
    assert_same(list(inputs.values()), [model.step(model.step(x))])
    with pytest.raises(scopeir.ScopeIRError, match="called 3 times, so call must be from 0 to 2"):
        scopeir.extract(program, "step", 3)


def test_a_tied_weight_goes_under_the_modules_own_name(tmp_path):
    model, args, _ = reported.case_tied_weights()
    part = through_files(scopeir.from_torch(model, args).run_passes("extract{scope=readout}"), tmp_path)
    assert list(part.state_dict()) == ["readout.weight"]
    assert_same(part.to_module()(x := torch.randn(1, 3, 4)), model.readout(x))


@pytest.mark.parametrize("passes", ["", "functionalize"])
def test_a_module_with_state_keeps_writing_it(passes):
    model, x = nn.Sequential(nn.Tanh(), nn.BatchNorm1d(3)), torch.randn(4, 3)
    module = scopeir.extract(scopeir.from_torch(model, (x,)).run_passes(passes), "1").to_module()
    assert_same(module(x), model[1](x))
    assert_same(dict(module.state_dict()), dict(model.state_dict()))


def test_an_input_keeps_the_layout_that_a_view_needs():
    class Flatten(nn.Module):
        def forward(self, x):
            return x.T.view(-1)

    class Transpose(nn.Module):
        def forward(self, x):
            return x.T

    part = scopeir.extract(
        scopeir.from_torch(nn.Sequential(Transpose(), Flatten()), (torch.randn(2, 3),)), "1"
    )
    assert_same(part.to_module()(x := torch.randn(3, 2)), x.T.reshape(-1))


@pytest.mark.parametrize(
    ("scope", "hint"), [("image_blok1", "'image_block1'"), ("conv", "'image_block1.conv' or")]
)
def test_an_unknown_scope_suggests_near_ones(scope, hint):
    with pytest.raises(scopeir.ScopeIRError, match=f"did you mean {hint}"):
        scopeir.extract(scopeir.from_torch(*models.two_blocks()), scope)


def test_ops_shared_with_other_layers_are_no_outputs():
    model, args, _ = models.llama(3)
    program = scopeir.from_torch(model, args).run_passes("decompose,cse")
    assert list(scopeir.extract_test(program, "model.layers.1", args)[2]) == ["output"]


def test_a_module_that_only_writes_its_input_returns_it():
    class ClearFirst(nn.Module):
        def forward(self, x):
            x[0].zero_()
            return x

    program = scopeir.from_torch(nn.Sequential(nn.Tanh(), ClearFirst(), nn.ReLU()), (torch.ones(2),))
    assert_same(scopeir.extract(program, "1").to_module()(torch.ones(2)), torch.tensor([0.0, 1.0]))


def test_a_layer_does_not_take_the_programs_input_for_its_size():
    model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.LocalResponseNorm(2))
    program = scopeir.from_torch(model, (torch.randn(2, 3, 4, 4),), dynamic_shapes=({0: "batch"},))
    x = torch.randn(5, 4, 4, 4)
    torch.testing.assert_close(scopeir.extract(program, "1").to_module()(x), model[1](x))
