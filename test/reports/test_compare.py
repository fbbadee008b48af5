import copy
import weakref

import models
import planted_faults
import pytest
import quantized_models
import reported
import torch
from eager import assert_same
from torch import nn

import scopeir
from scopeir.runtime.interpreter import Interpreter

CASES = [name for name in vars(reported) if name.startswith("case_") and "torchbind" not in name]


@pytest.mark.parametrize("name", ["resnet", "gpt2", "llama"])
def test_unharmed_models_give_no_finding_and_planted_faults_are_named(name):
    model, args, kwargs = case = models.NARROW[name]()
    reference = scopeir.from_torch(*case)
    optimized = reference.clone().run_passes("inference")
    for first, second in ((model, optimized), (reference, optimized), (optimized, reference)):
        assert scopeir.compare(first, second, args, kwargs).first_divergence is None
    assert scopeir.find_nonfinite(optimized, args, kwargs) is None
    for seed, kind in enumerate(["weight", "pass", "quantized"]):
        planted, named = planted_faults.run_trial(case, reference, kind, "decompose" * (seed % 2), seed)
        assert named == planted


@pytest.mark.parametrize("name", CASES)
def test_writes_and_aliases_are_no_divergence_and_nothing_is_changed(name):
    model, args, kwargs = getattr(reported, name)()
    before = copy.deepcopy((dict(model.state_dict()), args))
    program = scopeir.from_torch(model, args, kwargs)
    functional = program.clone().run_passes("functionalize")
    for reference in (model, program):
        assert scopeir.compare(reference, functional, args, kwargs).first_divergence is None
    assert_same((dict(model.state_dict()), args), before)


class Block(nn.Module):
    def __init__(self, shift=0.0):
        super().__init__()
        self.first, self.drop, self.second, self.shift = (
            nn.Linear(8, 8),
            nn.Dropout(0.5),
            nn.Linear(8, 8),
            shift,
        )

    def forward(self, x):
        return self.second(self.drop(self.first(x)) + self.shift)


def blocks():
    torch.manual_seed(0)
    return nn.Sequential(Block(), Block(), Block()), (torch.randn(4, 8),)


def test_a_layer_that_adds_error_is_told_from_those_that_inherit_it():
    (model, args), (other, _) = blocks(), blocks()
    other[1].first.bias.data += 0.01
    result = scopeir.compare(model, scopeir.from_torch(other, args), args)
    statuses = {layer.scope: layer.status for layer in result.layers}
    assert (result.first_divergence, result.outputs_match) == ("1.first", False)
    assert [statuses[path] for path in ("0", "1.first", "1.second", "1", "2", "")] == [
        "same",
        "adds",
        "inherits",
        "contains",
        "inherits",
        "contains",
    ]
    layer = next(layer for layer in result.layers if layer.scope == "1.first")
    assert layer.max_error == pytest.approx(0.01, rel=1e-3)
    torch.manual_seed(0)
    wanted = model[1].first(model[0](*args)).detach().flatten()
    assert layer.cosine == pytest.approx(float(torch.cosine_similarity(wanted, wanted + 0.01, 0)))
    assert layer.sqnr == pytest.approx(20 * float((wanted.norm() / (0.01 * 32**0.5)).log10()), rel=1e-4)


def test_a_parents_own_op_is_not_blamed_on_the_next_child():
    (model, args), (other, _) = blocks(), blocks()
    other[1].shift = 0.1
    candidate = scopeir.from_torch(other, args)
    for reference in (model, scopeir.from_torch(model, args)):
        assert scopeir.compare(reference, candidate, args).first_divergence == "1"


def test_a_fault_in_a_fused_layer():
    model, args, _ = models.resnet()
    path = "resnet.encoder.stages.1.layers.0.layer.1.convolution"
    candidate = scopeir.from_torch(planted_faults.harmed(model, path, "weight"), args).run_passes("inference")
    assert scopeir.compare(model, candidate, args).first_divergence == path


@pytest.mark.filterwarnings("ignore")
def test_one_quantized_layer():
    model, args = blocks()
    quantized = torch.ao.quantization.quantize_dynamic(model.eval(), {"1.second"})
    assert scopeir.compare(model, scopeir.from_torch(quantized, args), args).first_divergence == "1.second"
    model, args = quantized_models.static()
    assert scopeir.compare(model, scopeir.from_torch(model, args), args).first_divergence is None


def test_live_values_do_not_grow_with_depth(monkeypatch):
    alive, counts, timed = weakref.WeakSet(), [], Interpreter._timed

    def counting(self, *call):
        results = timed(self, *call)
        alive.update(each.untyped_storage() for each in results if not each._is_view())
        counts.append(len(alive))
        return results

    monkeypatch.setattr(Interpreter, "_timed", counting)
    peaks = []
    for depth in (3, 30):
        model = nn.Sequential(*(Block() for _ in range(depth))).eval()
        program = scopeir.from_torch(model, (torch.randn(4, 8),))
        counts.clear()
        for reference in (model, program):
            scopeir.compare(reference, program.clone().run_passes("decompose"))
        peaks.append(max(counts))
    assert peaks[0] == peaks[1]


def test_a_transformer_encoder_with_padding():
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    model, args = (
        nn.TransformerEncoder(layer, 2).eval(),
        (torch.randn(1, 3, 4), None, torch.tensor([[False, False, True]])),
    )
    assert scopeir.compare(model, scopeir.from_torch(model, args), args).first_divergence is None


@pytest.mark.filterwarnings("ignore")
def test_other_kinds_of_reference_and_precision():
    model, args, _ = models.two_blocks()
    program = scopeir.from_torch(model, args)
    for reference in (torch.jit.trace(model, args), torch.export.export(model, args)):
        result = scopeir.compare(reference, program, args)
        assert (result.first_divergence, result.layers[0].scope) == (None, "image_block1.conv")
    half = scopeir.from_torch(model.bfloat16(), (args[0].bfloat16(),))
    assert scopeir.compare(program, half, args).first_divergence is None
    assert scopeir.compare(program, half, args, tolerance=1e-4).first_divergence == "image_block1.conv"


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(6, 6) for _ in range(4))

    def forward(self, x):
        q, k, v = (layer(x).view(2, 5, 2, 3).transpose(1, 2) for layer in (self.q, self.k, self.v))
        return self.out((q @ k.mT @ v).transpose(1, 2).reshape(2, 5, 6))


@pytest.mark.parametrize("layer", ["q", "k", "v", "out"])
def test_a_layer_is_named_though_its_views_are_merged_and_folded(layer):
    model, args = Heads(), (torch.randn(2, 5, 6),)
    harmed = copy.deepcopy(model)
    harmed.get_submodule(layer).weight.data[0] += 0.1
    result = scopeir.compare(model, scopeir.from_torch(harmed, args).run_passes("inference"), args)
    assert result.first_divergence == layer
    assert [each.scope for each in result.layers if each.status == "adds"] == [layer]


def test_permutations_that_cancel_across_a_boundary_are_no_divergence():
    class ChannelNorm(nn.LayerNorm):
        def forward(self, x):
            return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)

    model, args = nn.Sequential(ChannelNorm(4), ChannelNorm(4)), (torch.randn(2, 4, 4, 4),)
    folded = scopeir.from_torch(model, args).run_passes("fold-views")
    assert [node.kind for node in folded.nodes()].count("aten.permute") == 2
    assert scopeir.compare(model, folded, args).first_divergence is None


def test_large_integers_that_differ_by_one_diverge():
    tokens = (torch.tensor([50_000, 7]),)
    first, second = (scopeir.from_torch(lambda x, step=step: x + step, tokens) for step in (1, 2))
    assert scopeir.compare(first, second, tokens).first_divergence == ""
    assert scopeir.compare(first, second, tokens, tolerance=1e-3).first_divergence is None
