"""Where another formula would give more than other rounding, the op is lowered exactly or stays whole."""

import math

import pytest
import torch
from eager import assert_matches_eager, assert_same
from torch import nn
from torch.nn import functional as F

import scopeir

CHECKED = "core-aten,verify-shapes"
aten = torch.ops.aten


def test_bilinear_in_half_precision():
    def make():
        model, x = nn.Bilinear(2, 2, 1).half().requires_grad_(False), torch.full((1, 2), 300.0).half()
        model.weight.fill_(0.001)
        return model, (x, x.clone())

    assert_matches_eager(make, CHECKED)


def test_curves_near_overflow():
    def curves(x):
        return x.sinh(), F.softplus(x), F.logsigmoid(x), F.mish(x), F.silu(x), x.logaddexp(x), F.elu(x)

    assert_matches_eager(lambda: (curves, (torch.tensor([89.1, -89.1, 200.0, -200.0]),)), CHECKED)


@pytest.mark.parametrize("dropout", [F.dropout, F.dropout2d, F.alpha_dropout])
def test_a_dropout_of_everything_draws_nothing(dropout):
    def function(x):
        return dropout(x, 1.0, True) + torch.rand(4)

    assert_matches_eager(lambda: (function, (torch.randn(1, 2, 3, 4),)), CHECKED)


@pytest.mark.parametrize("size", [2, 32])
def test_a_product_times_zero_stays_whole(size):
    def products(junk, a):
        batch = junk.unsqueeze(0)
        return torch.addmv(a[0], junk, junk[0], alpha=0), *(
            add(a, batch, batch, alpha=0) for add in (torch.baddbmm, torch.addbmm)
        )

    arguments = torch.full((size, size), math.nan), torch.randn(size, size)
    program = assert_matches_eager(lambda: (products, arguments), "decompose")
    assert {"aten.addmv", "aten.baddbmm", "aten.addbmm"} <= {node.kind for node in program.nodes()}


@pytest.mark.parametrize("passes", [CHECKED, "decompose{keep=aten.real,aten.imag,aten.conj}"])
def test_lazy_conjugation(passes):
    def parts(x, z):
        return torch.fft.rfft(x).conj().imag * 2, z.mH.imag + 0, torch.view_as_real(z.conj().resolve_conj())

    assert_matches_eager(lambda: (parts, (torch.randn(6), torch.randn(2, 3, dtype=torch.complex64))), passes)


def test_zeros_keep_their_signs():
    def signs(x):
        z = torch.complex(x, x.flip(0))
        results = -x - (-0.0), F.hardswish(x), x.cumprod(0), x.sort(stable=True)[0], z.conj().imag, x.frac()
        return [torch.atan2(result, x.new_tensor(-1.0)) for result in results]

    assert_matches_eager(lambda: (signs, (torch.tensor([0.0, -0.0, -4.0, 0.0]),)), CHECKED)


def test_causal_attention_ignores_a_later_key_that_is_not_finite():
    def make():
        query, key, value = torch.randn(3, 1, 2, 9, 4)
        key[..., 5, 0], key[..., 7, 1] = math.inf, math.nan
        return lambda *args: F.scaled_dot_product_attention(*args, is_causal=True), (query, key, value)

    assert_matches_eager(make, CHECKED)


def test_nearest_exact_stays_whole_where_rounding_would_choose_the_pixel():
    kept = []
    for before, after in ((2, 41), (2, 47), (4, 41), (8, 82), (5, 9), (6, 4), (2, 161), (2, 183), (2, 197)):
        x = torch.arange(float(before)).view(1, 1, -1)
        case = lambda x, after=after: F.interpolate(x, after, mode="nearest-exact"), (x,)
        program = assert_matches_eager(lambda case=case: case, "decompose", calls=1)
        kept.append(any("nearest" in node.kind for node in program.nodes()))
    assert any(kept) and not all(kept)


def test_a_reshape_that_is_given_its_strides():
    def function(x):
        return aten._reshape_alias(F.silu(x), [6], [1]) + 0

    assert_matches_eager(lambda: (function, (torch.arange(6.0).view(2, 3).T,)), CHECKED)


def test_a_draw_like_a_slice_of_dynamic_length():
    def function(x):
        return torch.rand_like(x[-2:])

    module = (
        scopeir.from_torch(function, (torch.ones(3, 4),), dynamic_shapes=[{0: "n"}])
        .run_passes(CHECKED)
        .to_module()
    )
    assert [module(torch.ones(rows, 4)).shape[0] for rows in (5, 1)] == [2, 1]


@pytest.mark.parametrize("make", [lambda: nn.BatchNorm1d(3), lambda: nn.InstanceNorm1d(3)])
def test_norms_that_measure_an_empty_batch(make):
    model = make().train()
    shapes = [{0: "0 <= batch <= 8"}]
    module = (
        scopeir.from_torch(model, (torch.randn(2, 3, 4),), dynamic_shapes=shapes)
        .run_passes(CHECKED)
        .to_module()
    )
    for batch in (3, 0, 1):
        x = torch.randn(batch, 3, 4)
        assert_same(module(x), model(x))
        assert_same(dict(module.state_dict()), dict(model.state_dict()))


@pytest.mark.parametrize("soft", [False, True])
def test_label_smoothing_over_dynamic_sizes(soft):
    def loss(x):
        return F.cross_entropy(x, x.sigmoid() if soft else (x > 0).sum(1) // 2, label_smoothing=0.2)

    shapes = [{0: "0 <= rows <= 8", 1: "0 <= classes <= 8"}]
    module = (
        scopeir.from_torch(loss, (torch.randn(2, 3),), dynamic_shapes=shapes).run_passes(CHECKED).to_module()
    )
    for sizes in ((4, 5), (1, 1), (0, 3), *([(2, 0)] if soft else [])):
        x = torch.randn(sizes)
        assert_same(module(x), loss(x))
