"""fuse-linear, fuse-rms-norm, fuse-attention, quantize-weights, convert-dtype and remove-unused-weights."""

import ast
import copy
from pathlib import Path

import models
import pytest
import torch
import torch.nn.functional as F
from eager import assert_same, through_files
from rewrite_programs import random_function
from torch import nn
from torch.utils._pytree import tree_leaves

import scopeir

BEFORE_AND_AFTER = pytest.mark.parametrize("first", ["", "decompose"])
FUSIONS = ("batch_norm", "linear", "rms_norm", "attention")
CHECKS = "verify-shapes,verify-provenance"


class Net(nn.Module):
    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, *args):
        return self.function(self, *args)


def case(name, attention="sdpa"):
    model, args, kwargs = models.NARROW[name]()
    if name != "resnet":
        model.set_attn_implementation(attention)
    return model, args, kwargs


def compiled(model, args, kwargs, *passes, **options):
    before = copy.deepcopy(model.state_dict()) if isinstance(model, nn.Module) else {}
    program = scopeir.from_torch(model, args, kwargs, **options).run_passes(*passes, CHECKS)
    assert all(torch.equal(model.state_dict()[name], tensor) for name, tensor in before.items())
    return program


def exact(model, args, *passes, kwargs=None):
    program = compiled(model, args, kwargs or {}, *passes)
    with torch.no_grad():
        assert_same(program.to_module()(*args, **kwargs or {}), model(*args, **kwargs or {}))
    return program


def error(program, model, args, kwargs):
    with torch.no_grad():
        found, wanted = (tree_leaves(run(*args, **kwargs))[0] for run in (program.to_module(), model))
    assert found.dtype == wanted.dtype
    return float((found.float() - wanted.float()).norm() / wanted.float().norm())


def count(program, word):
    return sum(word in node.kind for node in program.nodes())


def stored_bytes(program):
    return sum(tensor.nbytes for tensor in program.state_dict().values())


@pytest.mark.parametrize(
    "name",
    [*(f"fuse_{kind}" for kind in FUSIONS), "quantize_weights", "convert_dtype", "remove_unused_weights"],
)
def test_they_use_public_names_alone(name):
    tree = ast.parse((Path(scopeir.__file__).parent / "passes" / f"{name}.py").read_text())
    ours = [
        alias.name
        for item in ast.walk(tree)
        if isinstance(item, ast.ImportFrom) and item.level
        for alias in item.names
    ]
    assert ours and set(ours) <= set(scopeir.__all__)


@BEFORE_AND_AFTER
def test_fuse_linear_keeps_every_layer_and_no_old_weight(first, tmp_path):
    model, args, _ = case("llama")
    program = exact(model, args, first, "fuse-linear", *(["verify-core-aten"] if first else []))
    layer = "model.layers.1.self_attn"
    merged = next(
        node for node in program.nodes() if node.scope == f"{layer}.q_proj" and len(node.scopes) > 1
    )
    assert merged.scopes == tuple(f"{layer}.{name}_proj" for name in "qkv")
    assert (f"{layer}.k_proj",) in [node.scopes for node in program.nodes()]
    state = through_files(program, tmp_path).state_dict()
    assert f"{layer}.q_proj_k_proj_v_proj.weight" in state and f"{layer}.q_proj.weight" not in state
    assert stored_bytes(program) == sum(tensor.nbytes for tensor in model.state_dict().values())


@BEFORE_AND_AFTER
@pytest.mark.parametrize(
    ("function", "products"),
    [
        (lambda m, x: (m.a(x).view(-1), m.b(x), m.c(x).add_(1)), 1),
        (lambda m, x: (m.a(y := m.a(x) + m.b(x)), m.b(y)), 2),
        (lambda m, x: (m.a(x), m.b(x), m.b(x.exp())), 3),
        (lambda m, x: (m.a(y := x.exp()), m.b(y.add_(1)), m.c(y)), 2),
        (lambda m, x: (m.a(y := x.exp()), y[0].add_(1), m.b(y)), 2),
    ],
    ids=["strides and biases", "called twice", "called apart", "written", "written through a view"],
)
def test_fuse_linear(function, products, first):
    model = Net(function, a=nn.Linear(4, 4), b=nn.Linear(4, 4, bias=False), c=nn.Linear(4, 2))
    program = exact(model, (torch.randn(2, 3, 4),), first, "fuse-linear")
    assert count(program, "linear") + count(program, "mm") == products


@BEFORE_AND_AFTER
@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: x / torch.sqrt(torch.mean(x * x, dim=1, keepdim=True) + 1e-3) * w,
        lambda x, w: (1 + w) * (torch.rsqrt(1e-3 + x.square().mean(-1, True)) * x),
        lambda x, w: (h := x * (x.pow(2).mean(-1, keepdim=True) + 1e-3) ** -0.5) * w + h,
        lambda x, w: F.rms_norm(x, [4], w, 1e-3),
    ],
)
def test_fuse_rms_norm(function, first):
    program = exact(function, (torch.randn(3, 4), torch.randn(4)), first, "fuse-rms-norm")
    assert (count(program, "rms_norm"), count(program, "mean")) == (1, 0)


def test_a_norm_that_only_lends_its_dtype_is_not_the_result():
    def function(x, y):
        return y.type_as(x * (x.pow(2).mean(-1, True) + 1e-3).rsqrt())

    exact(function, (torch.randn(3, 4), torch.randn(3, 4).double()), "fuse-rms-norm")


def test_a_norm_over_another_dimension_of_the_same_size_stays():
    program = exact(
        lambda x: x * (x.pow(2).mean(0, True) + 1e-3).rsqrt(), (torch.randn(4, 4),), "fuse-rms-norm"
    )
    assert not count(program, "rms_norm")


@BEFORE_AND_AFTER
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("name", ["llama", "gpt2", "bert"])
def test_fuse_attention_in_models(name, attention, first):
    model, args, kwargs = case(name, attention)
    program = exact(model, args, first, "fuse-attention", kwargs=kwargs)
    assert (count(program, "dot_product"), count(program, "softmax"), count(program, "mean")) == (
        2,
        0,
        5 * (name == "llama"),
    )


@BEFORE_AND_AFTER
@pytest.mark.parametrize(
    ("weights", "is_fused"),
    [
        (lambda s, m: (s / 2).masked_fill(m, -1e9).softmax(-1), True),
        (lambda s, m: torch.where(m, s * 30, torch.tensor(-1e4)).softmax(3), True),
        (lambda s, m: (m.float() + s).softmax(-1), True),
        (lambda s, m: s.masked_fill(m, -torch.inf).softmax(-1), True),
        (lambda s, m: (s + (~m).float().log()).softmax(-1), True),
        (lambda s, m: (s + m * -3e38 + m * -3e38).softmax(-1), True),
        (lambda s, m: (s.masked_fill(m.T, -1e4) + m * -1e30).softmax(-1), False),
        (lambda s, m: s.div_(torch.tensor(3.0).sqrt()).masked_fill_(m, -1e9).add_(m).softmax(-1), True),
        (lambda s, m: ((s + m) * 2).softmax(-1), False),
        (lambda s, m: s.masked_fill(m, -1).softmax(-1), False),
        (lambda s, m: s.softmax(-2), False),
    ],
)
def test_fuse_attention(weights, is_fused, first):
    mask = torch.tensor([[True] * 3, [True, False, False], [False] * 3])
    args = (*torch.randn(3, 2, 2, 3, 3), mask)
    args = tuple(item.clone() for item in args)
    program = exact(lambda q, k, v, m: weights(q @ k.mT, m) @ v, args, first, "fuse-attention")
    assert count(program, "dot_product") == is_fused


@pytest.mark.parametrize(
    ("function", "is_fused"),
    [
        (lambda q, k, v: torch.baddbmm(q[0, :, :3], q, k.mT, alpha=0.5).softmax(-1) @ v, True),
        (lambda q, k, v: (q @ k[:1].mT).softmax(-1) @ v[0], True),
        (
            lambda q, k, v: torch.einsum(
                "n a b, n b c -> n a c", torch.einsum("nac,nbc->nab", q, k).softmax(-1), v
            ),
            True,
        ),
        (lambda q, k, v: torch.einsum("nac,nbc->nba", q, k).softmax(-1) @ v, False),
        (lambda q, k, v: ((s := q @ k.mT)[0], s.mul_(2).softmax(-1) @ v), False),
    ],
)
def test_other_spellings_of_attention(function, is_fused):
    program = exact(function, tuple(torch.randn(2, 3, 4) for _ in range(3)), "fuse-attention")
    assert (count(program, "dot_product"), count(program, "softmax")) == (is_fused, not is_fused)


@pytest.mark.parametrize("number", [torch.inf, -torch.inf, torch.nan])
@pytest.mark.parametrize("fill", [None, -1e9, -torch.inf])
def test_fused_attention_neither_hides_a_bad_query_nor_reads_a_padded_key(fill, number):
    def attend(q, k, v, is_padding):
        scores = q @ k.mT
        return (scores if fill is None else scores.masked_fill(is_padding, fill)).softmax(-1) @ v

    q, k, v = (torch.rand(1, 2, 3, 4) for _ in range(3))
    q[0, 0, 1, 2] = number
    k[0, 0, 0, 2] = -1 if fill == -1e9 else 1  # Or only the padding would have a score above -inf.
    k[0, 1, 2, 0] = 1 if fill is None else number
    assert count(
        exact(attend, (q, k, v, torch.tensor([False, False, True])), "fuse-attention"), "dot_product"
    )


def test_attention_whose_weights_are_returned_stays():
    args = tuple(torch.randn(2, 3, 4) for _ in range(3))
    assert not count(
        exact(lambda q, k, v: ((w := (q @ k.mT).softmax(-1)) @ v, w), args, "fuse-attention"), "dot"
    )


@BEFORE_AND_AFTER
def test_all_on_a_half_precision_llama_of_dynamic_size(first):
    model, _, _ = case("llama", "eager")
    model, sizes = model.bfloat16(), {"input_ids": {0: "batch", 1: "seq"}}
    passes = "fuse-rms-norm,fuse-attention,fuse-linear,quantize-weights"
    program = compiled(model, (torch.randint(100, (2, 7)),), {}, first, passes, dynamic_shapes=sizes)
    assert (count(program, "rms_norm"), count(program, "dot_product"), count(program, "mean")) == (5, 2, 0)
    assert error(program, model, (torch.randint(100, (3, 5)),), {}) < 0.03


@BEFORE_AND_AFTER
@pytest.mark.parametrize(
    ("options", "limit", "share"), [("", 0.02, 0.4), ("bits=4 group-size=16", 0.25, 0.3)]
)
@pytest.mark.parametrize("name", ["llama", "gpt2", "resnet"])
def test_quantize_weights(name, options, limit, share, first, tmp_path):
    model, args, kwargs = case(name)
    whole = compiled(model, args, kwargs, first)
    program = whole.clone().run_passes(
        f"quantize-weights{{{options}}}", CHECKS, "verify-core-aten" if first else ""
    )
    program = through_files(program.run_passes("fold-constants{max-growth=0}"), tmp_path)
    assert 1e-4 < error(program, model, args, kwargs) < limit
    assert stored_bytes(program) < (share + 0.25 * (name == "resnet")) * stored_bytes(whole)


def test_stacked_experts_are_quantized():
    model = Net(lambda m, x: torch.bmm(x, m.experts.mT), experts=nn.Parameter(torch.randn(3, 5, 32)))
    program = compiled(model, args := (torch.randn(3, 2, 32),), {}, "quantize-weights")
    assert set(program.state_dict()) == {"experts_int8", "experts_scale"}
    assert error(program, model, args, {}) < 0.02


def test_a_skipped_layer_keeps_the_weight_that_it_shares():
    state = compiled(*case("gpt2"), "quantize-weights{skip=lm_head,*.0.mlp}").state_dict()
    assert {"lm_head.weight", "transformer.wte.weight", "transformer.h.0.mlp.c_fc.weight"} <= state.keys()
    assert "transformer.wte.weight_int8" not in state and "transformer.h.1.mlp.c_fc.weight_int8" in state
    with pytest.raises(scopeir.ScopeIRError, match=r"no layer matches 'mlp'; did you mean '\*\.mlp'"):
        compiled(*case("gpt2"), "quantize-weights{skip=mlp}")


@pytest.mark.parametrize("bits", [4, 8])
def test_weights_on_the_grid_are_exact(bits):
    model = nn.Linear(32, 3)
    top = 127 if bits == 8 else 15
    model.weight.data = torch.randint(top, (3, 32)).index_fill(1, torch.tensor(5), top) * torch.tensor(
        [[0.5], [-2], [0]]
    )
    exact(model, (torch.randn(2, 32),), f"quantize-weights{{bits={bits}}}")


@BEFORE_AND_AFTER
@pytest.mark.parametrize(("to", "limit"), [("f16", 0.004), ("bf16", 0.03)])
@pytest.mark.parametrize(
    ("name", "attention"), [("llama", "eager"), ("gpt2", "sdpa"), ("bert", "eager"), ("resnet", "")]
)
def test_convert_dtype(name, attention, to, limit, first):
    model, args, kwargs = case(name, attention)
    program = compiled(
        model, args, kwargs, first, f"convert-dtype{{to={to}}}", "verify-core-aten" if first else ""
    )
    assert 1e-5 < error(program, model, args, kwargs) < limit
    state = program.state_dict()
    assert state.keys() == model.state_dict().keys()
    assert {state[name].element_size() for name, _ in model.named_parameters()} == {2}


def test_convert_dtype_by_layer():
    state = compiled(*case("llama"), "convert-dtype{to=f16 only=*.layers.1 skip=*norm}").state_dict()
    halved = {name for name, tensor in state.items() if tensor.dtype == torch.float16}
    assert halved == {name for name in state if "layers.1" in name and "norm" not in name}


@pytest.mark.parametrize("to", ["f16", "bf16"])
def test_masks_stay_finite(to):
    lowest = torch.finfo(torch.float32).min

    def function(m, x, hidden, added):
        scores = m.fc(x) - 40
        masks = (hidden * lowest, added, m.stored, torch.zeros(4).masked_fill(hidden, lowest))
        return torch.cat(
            [scores.masked_fill(hidden, lowest).softmax(-1), *((scores + mask).softmax(-1) for mask in masks)]
        )

    model = Net(function, fc=nn.Linear(4, 4), stored=nn.Buffer(torch.full([4], lowest)))
    args = torch.randn(2, 4), torch.ones(4, dtype=torch.bool), torch.full([4], lowest)
    assert compiled(model, args, {}, f"convert-dtype{{to={to}}}").to_module()(*args).isfinite().all()


def test_convert_dtype_keeps_writes_and_large_squares():
    def function(m, x):
        y = m.fc(x) * 1000
        y[0].mul_(2)
        m.total.add_(y.sum())
        return y * y.pow(2).mean(-1, keepdim=True).rsqrt()

    model, args = Net(function, fc=nn.Linear(4, 4), total=nn.Buffer(torch.zeros(()))), (torch.randn(2, 4),)
    program = compiled(model, args, {}, "convert-dtype{to=f16}")
    assert 0 < error(program, model, args, {}) < 0.005
    assert program.state_dict()["total"].dtype == torch.float32


def test_convert_dtype_keeps_statistics_and_weights_that_would_overflow():
    def function(m, x):
        y = m.fc(x).relu() * 0
        return m.bn(x + y / (y.square().sum() + 1e-12).sqrt() + 1000)

    model, args = Net(function, fc=nn.Linear(4, 4), bn=nn.BatchNorm1d(4)).eval(), (torch.randn(2, 4),)
    model.bn.running_var.fill_(1e6)
    assert error(compiled(model, args, {}, "convert-dtype{to=f16}"), model, args, {}) < 0.002


@BEFORE_AND_AFTER
@pytest.mark.parametrize(
    "function",
    [
        lambda m, y: y * 1e5,
        lambda m, y: y.clamp(min=-(10**9)),
        lambda m, y: F.pad(y, (0, 1), value=-(10**9)).softmax(-1),
        lambda m, y: y + (z := y * 0) / (z + 1e-9),
        lambda m, y: y + (z := y * 0) / (z + m.eps),
        lambda m, y: y + F.normalize(y * 0),
    ],
)
def test_convert_dtype_with_numbers_that_the_dtype_cannot_hold(function, first):
    eps, args = nn.Buffer(torch.tensor(1e-12)), (torch.randn(2, 4),)
    model = Net(lambda m, x: function(m, m.fc(x)), fc=nn.Linear(4, 4), eps=eps)
    assert 0 < error(compiled(model, args, {}, first, "convert-dtype{to=f16}"), model, args, {}) < 0.002


def test_convert_dtype_keeps_the_default_epsilon_of_a_norm():
    model = Net(lambda m, x: m.norm(x * 1e-4), norm=nn.RMSNorm(4))
    exact(model, (torch.randn(2, 4),), "convert-dtype{to=f64}")


def test_convert_dtype_widens_a_table_that_is_made_in_the_default_dtype():
    model, args = Net(lambda m, x: m.fc(torch.arange(4.0).sin()) + x, fc=nn.Linear(4, 4)), (torch.randn(4),)
    assert error(compiled(model, args, {}, "convert-dtype{to=f64}"), model, args, {}) < 1e-6


@BEFORE_AND_AFTER
@pytest.mark.parametrize(
    ("passes", "dtype"),
    [
        ("convert-dtype{to=f16}", torch.float16),
        ("convert-dtype{to=f64}", torch.float64),
        ("quantize-weights", torch.int8),
    ],
)
def test_the_table_of_an_embedding_bag_is_converted(first, passes, dtype):
    model = Net(lambda m, ids: m.table(ids), table=nn.EmbeddingBag(6, 8, mode="sum"))
    args = (torch.tensor([[1, 3, 1], [0, 5, 2]]),)
    program = compiled(model, args, {}, first).run_passes(passes, CHECKS)
    assert [tensor.dtype for tensor in program.state_dict().values() if tensor.numel() == 48] == [dtype]
    assert error(program, model, args, {}) < 0.02


def test_convert_dtype_widens_every_op():
    model, args, _ = case("llama")
    program = compiled(model.bfloat16(), args, {}, "convert-dtype{to=f32}")
    assert {tensor.dtype for tensor in program.state_dict().values()} == {torch.float32}
    assert_same(program.to_module()(*args).logits, model.float()(*args).logits.bfloat16())


@pytest.mark.parametrize(("to", "tolerance"), [("f64", 1e-5), ("f16", 0.02)])
def test_convert_dtype_on_random_programs_with_writes(to, tolerance):
    for seed in range(10):
        function, results = random_function(seed), []
        program = compiled(function, (torch.ones(3, 3), torch.ones(3, 3)), {}, f"convert-dtype{{to={to}}}")
        for run in (program.to_module(), function):
            torch.manual_seed(seed)
            args = torch.randn(3, 3), torch.randn(3, 3)
            results.append((run(*args), args))
        assert_same(*results, atol=tolerance, rtol=tolerance)


def test_remove_unused_weights():
    model = Net(
        lambda m, x: (m.calls.add_(1), m.a(x))[1],
        a=nn.Linear(2, 2),
        b=nn.Linear(2, 2),
        calls=nn.Buffer(torch.zeros(1)),
    )
    program = exact(model, (torch.randn(2),), "functionalize,remove-unused-weights")
    assert set(program.state_dict()) == {"a.weight", "a.bias", "calls"}
