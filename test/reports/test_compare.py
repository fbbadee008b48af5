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


def two_programs(function, *values, args=(torch.ones(2, 4),)):  # noqa: B008
    return [scopeir.from_torch(lambda x, value=value: function(x, value), args) for value in values], args


@pytest.mark.parametrize("fill", [-1e3, -1e4, -1e9, 1e9, torch.finfo().min, -torch.inf])
def test_a_mask_hides_no_difference(fill):
    mask = torch.tensor([True, True, True, False])
    for masked in (
        lambda x, n: (x * n).masked_fill(mask, fill),
        lambda x, n: x * n + torch.where(mask, fill, 0),
    ):
        programs, args = two_programs(masked, 1.0, 1.01)
        assert not scopeir.compare(*programs, args).outputs_match
    programs, args = two_programs(lambda x, n: x.masked_fill(mask, n), fill, -7e5)
    assert not scopeir.compare(*programs, args).outputs_match


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: (x + 1, (x.sum() * n).item()),
        lambda x, n: (x + 1, n),
        lambda x, n: x.long() * 2**60 + n,
        lambda x, n: (x.long().sum() * 2**58 + n).item(),
        lambda x, n: x * 1e-12 * n,
        lambda x, n: (x.add_(n), x * 0)[1],
    ],
    ids=["float", "constant", "large tensor", "large number", "tiny", "written input"],
)
def test_numbers_and_writes_are_compared(function):
    programs, args = two_programs(function, 1, 2)
    for reference in (programs[0], lambda x: function(x, 1)):
        assert scopeir.compare(reference, programs[0], args).outputs_match
        result = scopeir.compare(reference, programs[1], args)
        assert (result.outputs_match, result.first_divergence) == (False, "")


def test_a_write_that_one_side_lacks_is_a_difference():
    writing, reading = planted_faults.Counter(1), planted_faults.Counter(0)
    args = (torch.ones(4),)
    for reference, other in ((writing, reading), (reading, writing)):
        for subject in (reference, scopeir.from_torch(reference, args)):
            result = scopeir.compare(subject, scopeir.from_torch(other, args), args)
            assert not result.outputs_match
            assert result.mismatches[0].startswith("the state 'count' after the call differs by up to 1")
    assert writing.count.sum() == 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", ["resnet", "gpt2", "llama"])
def test_rounding_is_no_divergence_and_a_scaled_weight_is_named(name, dtype):
    model, args, kwargs = models.NARROW[name]()
    before, reference = copy.deepcopy(model.state_dict()), scopeir.from_torch(model, args, kwargs)
    layers = planted_faults.weighted_layers(model)
    for path, subject in ((None, model), (layers[len(layers) // 2], model), (layers[-2], reference)):
        candidate = planted_faults.in_precision(model, args, kwargs, dtype, path)
        assert scopeir.compare(subject, candidate, args, kwargs).first_divergence == path
    assert_same(dict(model.state_dict()), dict(before))


def test_rounding_that_adds_up_is_a_mismatch_with_a_way_out():
    class Nudge(nn.Module):
        def forward(self, x):
            return x * 1.0004  # In float16, 1 stays 1.

    model, args = nn.Sequential(*(Nudge() for _ in range(40))), (torch.ones(4),)
    half = scopeir.from_torch(model, (args[0].half(),))
    result = scopeir.compare(model, half, args)
    assert (result.first_divergence, result.outputs_match) == (None, False)
    assert "(relative error 0.016)" in str(result)
    assert "set tolerance=" in str(result)
    assert str(scopeir.compare(model, half, args, tolerance=0.02)).endswith("no divergence")
    model.append(nn.Softsign())  # It halves the error, so only values inside are past this tolerance.
    result = scopeir.compare(model, scopeir.from_torch(model, (args[0].half(),)), args, tolerance=0.01)
    assert (result.first_divergence, result.outputs_match) == (None, True)


class Conditioned(nn.Module):
    """As the blocks of a diffusion UNet, which all take the same function of the time embedding."""

    def __init__(self):
        super().__init__()
        self.norm, self.act, self.fc, self.time = nn.LayerNorm(8), nn.SiLU(), nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x, embedding):
        return x + self.fc(self.act(self.norm(x))) + self.time(self.act(embedding))


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.blocks = nn.Linear(8, 8), nn.ModuleList(Conditioned() for _ in range(3))

    def forward(self, x):
        embedding = self.embed(x)
        for block in self.blocks:
            x = block(x, embedding)
        return x


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("path", [None, "blocks.1.time", "blocks.2.fc"])
def test_ops_that_layers_share_after_cse_raise_no_alarm(path, dtype):
    torch.manual_seed(0)
    model, args = Denoiser(), (torch.randn(4, 8),)
    merged = planted_faults.in_precision(model, args, {}, dtype, path).run_passes("cse")
    assert [node.kind for node in merged.nodes()].count("aten.silu") == 4
    for reference in (model, scopeir.from_torch(model, args)):
        assert scopeir.compare(reference, merged, args).first_divergence == path


def test_work_that_moves_between_layers_is_no_divergence():
    torch.manual_seed(0)
    model, args = nn.Sequential(*(nn.Linear(8, 8, bias=False) for _ in range(4))), (torch.randn(4, 8),)
    moved = copy.deepcopy(model)
    moved[0].weight.data *= 3
    moved[1].weight.data /= 3
    assert scopeir.compare(model, scopeir.from_torch(moved, args), args).first_divergence is None
    moved[3].weight.data *= 1.01
    assert scopeir.compare(model, scopeir.from_torch(moved, args), args).first_divergence == "3"


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("spread", [0.1, 0.7])
def test_weights_that_move_between_layers_in_half_precision(dtype, spread):
    torch.manual_seed(0)
    model, args = (
        nn.Sequential(nn.LayerNorm(32), *(nn.Linear(32, 32) for _ in range(3))),
        (torch.randn(4, 32),),
    )
    model[0].weight.data.uniform_(1 - spread, 1 + spread)
    folded = copy.deepcopy(model)
    folded[1].weight.data *= folded[0].weight.data
    folded[0].weight.data.fill_(1)
    for path in (None, "2"):
        program = planted_faults.in_precision(folded, args, {}, dtype, path)
        for reference in (model, copy.deepcopy(model).to(dtype)):
            assert scopeir.compare(reference, program, args).first_divergence == path
    assert scopeir.compare(model, program, (args[0].to(dtype),)).first_divergence == "2"


def test_a_table_that_the_model_returns_is_left_as_it_was():
    table = torch.rand(8)

    class Table(nn.Module):
        def forward(self):
            return table

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = Table()

        def forward(self, x):
            return x * self.table()

    class Computed(nn.Module):
        def forward(self):
            return torch.ones(8)

    model, other, before = Net(), Net(), table.clone()
    other.table = Computed()
    assert scopeir.compare(model, scopeir.from_torch(other, (before,)), (before,)).first_divergence == "table"
    assert torch.equal(table, before)


@pytest.mark.parametrize("fill", [-100, 1000])
def test_a_small_mask_hides_no_difference_in_half_precision(fill):
    args, mask = (torch.linspace(-2, 2, 8).bfloat16(),), torch.arange(8) > 3
    program = scopeir.from_torch(lambda x: (x * 1.5).masked_fill(mask, fill), args)
    assert not scopeir.compare(lambda x: x.masked_fill(mask, fill), program, args).outputs_match


def test_a_renamed_output_is_a_difference():
    args = (torch.ones(2),)
    program = scopeir.from_torch(lambda x: {"a": x + 1, "c": x * 3}, args)
    result = scopeir.compare(lambda x: {"a": x + 1, "b": x * 3}, program, args)
    assert result.mismatches == ("the name of the output 'b' differs",)


def test_a_missing_output_is_a_difference_and_a_failing_reference_is_named():
    args = (torch.ones(2),)
    program = scopeir.from_torch(lambda x: x + 1, args)
    result = scopeir.compare(lambda x: (x + 1, x), program, args)
    assert result.mismatches == ("the number of outputs (2 and 1) differs",)
    with pytest.raises(scopeir.ScopeIRError, match="the reference model fails on these inputs"):
        scopeir.compare(nn.Linear(3, 3), program, args)


def test_the_table_is_ranked_and_cut():
    model, args, kwargs = models.llama(4)
    path = "model.layers.2.mlp.up_proj"
    result = scopeir.compare(
        model, planted_faults.in_precision(model, args, kwargs, torch.float32, path), args
    )
    lines = result.table(top=3).splitlines()
    assert lines[1].split()[:3] == [path, "adds", "3.00e-01"]
    assert lines[4].startswith(f"... and {len(result.layers) - 3} more")
    assert result.table(depth=3).splitlines()[1].split()[:3] == ["model.layers.2", "contains", "3.00e-01"]


def test_rounded_rotary_frequencies_are_only_rounding():
    model, args = models.llama(1)[0], (torch.randint(0, 100, (1, 900)),)
    half = planted_faults.in_precision(model, args, {}, torch.bfloat16)
    frequencies = model.model.rotary_emb.inv_freq.clone()
    for reference in (model, scopeir.from_torch(model, args)):
        with torch.inference_mode():
            result = scopeir.compare(reference, half, args)
        assert result.first_divergence is None
        assert next(layer for layer in result.layers if "rotary" in layer.scope).relative_error > 0.05
    assert torch.equal(model.model.rotary_emb.inv_freq, frequencies)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("backend", ["torch", "onnxruntime"])
def test_caches_dynamic_sizes_and_calls(backend):
    transformers = pytest.importorskip("transformers")
    model, (tokens,), _ = models.llama()
    model.config.use_cache = True
    cache = transformers.DynamicCache(config=model.config)
    with torch.no_grad():
        model(tokens[:, :5], past_key_values=cache)
    kwargs = {"input_ids": tokens[:, 5:8], "past_key_values": cache}
    kwargs |= {"attention_mask": torch.ones(1, 8).long(), "position_ids": torch.arange(5, 8)[None]}
    for path in (None, "model.layers.1.self_attn.k_proj"):
        other = planted_faults.harmed(model, path, "weight") if path else model
        program = scopeir.from_transformers(other).run_passes("outline{scopes=model.layers.*}")
        result = scopeir.compare(model, program, kwargs=kwargs, backend=backend)
        assert (result.first_divergence, result.outputs_match) == (path, path is None)
    assert cache.get_seq_length() == 5
    assert (
        scopeir.profile(program, kwargs=kwargs, repeats=1, backend=backend).modules["lm_head"].flops
        == 6 * 32 * 128
    )


def test_a_scaled_weight_is_named_though_a_norm_hides_it():
    torch.manual_seed(0)
    layers = nn.Linear(8, 8, bias=False), nn.LayerNorm(8, eps=1e-12), nn.Linear(8, 8)
    model, args = nn.Sequential(*layers), (torch.randn(4, 8),)
    result = scopeir.compare(model, planted_faults.in_precision(model, args, {}, torch.float32, "0"), args)
    assert (result.first_divergence, result.outputs_match) == ("0", True)
