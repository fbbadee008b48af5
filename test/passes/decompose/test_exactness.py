"""Where another formula would give more than other rounding, the op is lowered exactly or stays whole."""

import math

import pytest
import torch
from eager import assert_matches_eager, assert_same, through_files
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


def lowered(function, args, shapes=None, passes=CHECKED):
    return scopeir.from_torch(function, args, dynamic_shapes=shapes).run_passes(passes).to_module()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_product_times_zero_has_nans_where_the_kernel_has(dtype):
    def products(junk, a):
        batch = junk.unsqueeze(0)
        return torch.addmv(a[0], junk, junk[0], alpha=0), *(
            add(a, batch, batch, alpha=0) for add in (torch.baddbmm, torch.addbmm)
        )

    cases = [(torch.full((n, n), math.nan, dtype=dtype), torch.randn(n, n, dtype=dtype)) for n in (7, 8, 32)]
    dynamic = lowered(products, cases[0], [{0: "n", 1: "n"}] * 2)
    for args in cases:
        assert_same([dynamic(*args), lowered(products, args)(*args)], [products(*args)] * 2)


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


@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_with_a_nan_query(is_causal):
    def attend(query, key):
        return F.scaled_dot_product_attention(query, key, key, is_causal=is_causal)

    cases = [tuple(torch.randn(2, 1, 2, length, 4)) for length in (3, 1, 8, 17)]
    dynamic = lowered(attend, cases[0], [{2: "seq"}] * 2)
    for args in cases:
        args[0][0, 0, 0, 0] = math.nan
        assert_same([dynamic(*args), lowered(attend, args)(*args)], [attend(*args)] * 2)


@pytest.mark.parametrize("shapes", [None, [{2: "seq"}]])
def test_short_attention_can_be_fused_again(shapes):
    def attend(x):
        return F.scaled_dot_product_attention(x, x.sin(), x.cos())

    case = attend, (torch.randn(1, 2, 3, 4),)
    program = assert_matches_eager(lambda: case, "decompose,fuse-attention", dynamic_shapes=shapes)
    assert "aten.scaled_dot_product_attention" in [node.kind for node in program.nodes()]


@pytest.mark.parametrize(
    ("rank", "dtype", "layout"),
    [
        (1, torch.float32, torch.contiguous_format),
        (1, torch.float64, torch.contiguous_format),
        (2, torch.uint8, torch.contiguous_format),
        (2, torch.float32, torch.channels_last),
        (3, torch.float32, torch.channels_last_3d),
    ],
)
def test_nearest_exact_takes_the_pixel_that_eager_takes(rank, dtype, layout):
    def resize(x, like):
        return F.interpolate(x, [3] * (rank - 1) + [like.shape[0]], mode="nearest-exact")

    def case(before, after):
        x = torch.arange(before).to(dtype).expand(2, 4, *[2] * (rank - 1), before)
        return x.contiguous(memory_format=layout), torch.empty(after)

    dynamic = lowered(resize, case(5, 9), [{rank + 1: "before"}, {0: "after"}])
    for before, after in (
        (2, 41),
        (2, 47),
        (8, 164),
        (6, 4),
        (1, 3),
        (3, 1),
        *((2, n) for n in range(121, 200, 2)),
    ):
        assert_same(dynamic(*case(before, after)), resize(*case(before, after)))
    assert_same(lowered(resize, case(8, 164))(*case(8, 164)), resize(*case(8, 164)))


def test_the_mean_of_var_mean_survives_only_a_last_infinity():
    def statistics(x):
        return torch.var_mean(x, 1), torch.var_mean(x), torch.std_mean(x[:1].T, (1, 0), keepdim=True)

    x = torch.tensor([[1, 2, math.inf], [1, -math.inf, 2], [1, 2, 3], [1, math.inf, math.inf]])
    assert_matches_eager(lambda: (statistics, (x,)), CHECKED)


def test_a_complex_output_has_exactly_its_parts(tmp_path):
    numbers = torch.tensor([0.0, -0.0, 1.5, -3e38, math.inf, -math.inf, math.nan])
    parts = tuple(torch.cartesian_prod(numbers, numbers).T.contiguous())
    program = scopeir.from_torch(lambda a, b: torch.complex(a, b), parts).run_passes(CHECKED)
    found = torch.view_as_real(through_files(program, tmp_path).to_module()(*parts))
    assert repr(found.T.tolist()) == repr([part.tolist() for part in parts])


def test_only_core_aten_lowers_what_needs_a_check():
    def read(x, z):
        return x.view(torch.int32) + 0, z.imag + 0

    x, z = torch.tensor([math.nan]), torch.tensor([complex(math.inf, 2)])
    assert_same(lowered(read, (x, z), passes="decompose")(x, z), read(x, z))
    for args in ((x, torch.ones_like(z)), (torch.ones_like(x), z)):
        with pytest.raises(RuntimeError, match=r"Core ATen cannot read.*keep="):
            lowered(read, args)(*args)


def test_resizing_keeps_the_sign_of_zero():
    def resize(x):
        return F.interpolate(x, 5, mode="linear").reciprocal()

    assert_matches_eager(lambda: (resize, (torch.full((1, 1, 3), -0.0),)), CHECKED)


def test_an_integer_range_to_a_fraction():
    def count(x):
        return torch.ones(torch.arange(x.shape[0] / 2, dtype=torch.int64).shape)

    module = lowered(count, (torch.ones(4),), [{0: "n"}])
    for n in (0, 1, 5):
        assert_same(module(torch.ones(n)), count(torch.ones(n)))


def test_a_reshape_after_a_product_that_casts_an_expanded_operand():
    def function(mask, x):
        return (mask.expand(4, 3) * x.T).T.reshape(-1) + 1

    assert_matches_eager(lambda: (function, (torch.rand(3) > 0.5, torch.randn(3, 4))), CHECKED)


def test_the_indices_of_a_triangle_of_dynamic_size():
    def pairs(x):
        return (
            torch.triu_indices(x.shape[0], x.shape[0], 1),
            torch.tril_indices(x.shape[0], 3),
            torch.tril_indices(2, 3),
        )

    module = lowered(pairs, (torch.ones(4),), [{0: "n"}])
    for n in (0, 1, 5):
        assert_same(module(torch.ones(n)), pairs(torch.ones(n)))


def test_a_norm_of_no_rows():
    assert_matches_eager(lambda: (lambda x: x.norm(math.inf, dim=-1), (torch.ones(2, 0, 4),)), CHECKED)


def test_unique_floats():
    def unique(x):
        values, inverse, counts = x.unique(return_inverse=True, return_counts=True)
        return values.reciprocal(), inverse, counts

    module = lowered(unique, (torch.randn(5),), [{0: "n"}])
    for count in (0, 1, 7, 40, 3000, 50_000):
        x = torch.tensor([0.0, -0.0, 1, math.nan, 2])[torch.arange(count) ** 2 % 11 % 5]
        assert_same(module(x), unique(x))


def test_a_running_mean_that_becomes_infinite():
    assert_matches_eager(
        lambda: (nn.BatchNorm1d(2), (torch.tensor([[math.inf, 1], [2, 3]]),)), CHECKED, calls=1
    )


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


@pytest.mark.parametrize("tracks", [False, True])
def test_a_norm_of_a_batch_that_may_be_empty_gives_eagers_zeros(tracks):
    model, x = nn.BatchNorm1d(3, affine=False, track_running_stats=tracks), torch.full((4, 3), -0.0)
    assert_same(lowered(model, (x,), [{0: "0 <= batch <= 8"}])(x).reciprocal(), model(x).reciprocal())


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


def test_cosine_similarity_of_all_pairs_at_dynamic_sizes():
    def all_pairs(a, b):
        return F.cosine_similarity(a[:, None], b[None], dim=-1)

    module = lowered(all_pairs, (torch.randn(4, 3), torch.randn(5, 3)), [{0: "n"}, {0: "m"}])
    for n, m in ((1, 1), (3, 1), (0, 2), (6, 6)):
        args = torch.randn(n, 3), torch.randn(m, 3)
        assert_same(module(*args), all_pairs(*args))
