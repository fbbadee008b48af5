"""Ops that torch leaves whole, built from Core ATen ops, against eager: at static sizes, and then at dynamic ones."""

import math

import pytest
import torch
from eager import assert_matches_eager, assert_same
from tiny_models import inputs_for, tiny
from torch import nn
from torch.export import Dim
from torch.nn import functional as F

import scopeir

CHECKED = "core-aten,verify-shapes"
ROWS = (5, 9, 2, 1, 0)


def values(rows, columns=4):
    """With ties and both zeros."""
    return (torch.randn(rows, columns) * 2).round() / 2


def extremes(rows):
    x = values(rows)
    x.view(-1)[2::9], x.view(-1)[5::11], x.view(-1)[7::13] = math.inf, math.nan, -math.inf
    return x


def counts(rows):
    return torch.randint(0, 4, (rows,))


def images(rows):
    return torch.randn(1, 2, rows + 2, 2 * rows + 1)


def experts(x):
    chosen = (x[:, 0] * 3).long().remainder(3).sort()
    offsets = torch.histc(chosen.values.float(), 3, 0, 2).cumsum(0, dtype=torch.int32)
    weights = torch.arange(96.0).view(3, 8, 4).sin().mT
    return torch._grouped_mm(x[chosen.indices], weights, offsets)


def rotary(x):
    turn = torch.polar(torch.ones_like(x[:, :2]), x[:, 2:])
    return torch.view_as_real(torch.view_as_complex(x.unflatten(1, (2, 2))) * turn.conj()).flatten(1)


def complex_arithmetic(x):
    z, w = torch.complex(x[:, :2], x[:, 2:]), torch.complex(x[:, 2:].exp(), x[:, :2])
    mixed = torch.cat([z / w, (z - 2j * w).exp(), z.T.sum(1)[None].expand_as(z) + x[:, :1]], 1)
    return mixed, z.abs(), z.angle(), (z @ w.mH).imag


def spectra(x):
    spectrum = torch.fft.rfft(x, dim=0)
    return (
        torch.fft.fftn(x).real,
        spectrum.conj().imag,
        torch.fft.irfft(spectrum * spectrum.conj(), 6, dim=0),
        torch.fft.ifft(torch.complex(x, -x.cos()), norm="ortho").abs(),
    )


def bit_casts(x):
    wide = x.nan_to_num(1e-42, math.inf, -math.inf) * 1.2345
    bits = wide.view(torch.int32)
    narrow = wide.half().view(torch.uint8), wide.bfloat16().view(torch.int16), bits.view(torch.int64)
    return (
        bits,
        (bits ^ 12345).view(torch.float32),
        *narrow,
        narrow[0].view(torch.float16),
        bits >> 7,
        bits << 9,
    )


def resized(mode, **options):
    return lambda x: F.interpolate(x, mode=mode, **options)


CASES = {
    "experts": (experts, values),
    "histc": (lambda x: (torch.histc(x, 5, -1, 1.5), torch.histc(x, 7, -0.3, 0.9)), extremes),
    "bincount": (torch.bincount, counts),
    "weighted bincount": (lambda n: n.bincount(n * 0.5, minlength=3), lambda rows: counts(rows + 1)),
    "repeat_interleave": (lambda n: (n * 2).repeat_interleave(n), counts),
    "unique": (lambda n: (*n.unique(True, True, True), *n.unique_consecutive(True, True)), counts),
    "cumprod": (lambda x: (x.cumprod(0), (x > 0).cumprod(1)), extremes),
    "cummax": (lambda x: (*x.cummax(0), *x.cummin(1)), extremes),
    "stable sort": (
        lambda x: (*x.sort(dim=0, stable=True), x.argsort(stable=True, descending=True)),
        extremes,
    ),
    "search": (
        lambda x: (torch.searchsorted(x[:, 0].sort()[0], x), torch.bucketize(x, x[:, 1], right=True)),
        extremes,
    ),
    "isin": (lambda x: torch.isin(x, x[:, 0]), extremes),
    "logsumexp": (lambda x: (x.logsumexp(0), x.logsumexp((0, 1), True)), extremes),
    "one_hot": (lambda n: F.one_hot(F.pad(n, (0, 1))), counts),
    "tensor_split": (lambda x: x.tensor_split(3), values),
    "triangular system": (
        lambda x: [
            torch.linalg.solve_triangular(torch.arange(2.0, 18).view(4, 4), x, upper=upper, left=False)
            for upper in (True, False)
        ],
        values,
    ),
    "rms norm": (lambda x: F.rms_norm(x.unsqueeze(1).expand(-1, 3, -1), [4], torch.arange(4.0)), values),
    "distances": (lambda x: torch.cdist(x, x.cos()), values),
    "ramps": (
        lambda x: (
            torch.linspace(-1, 2, x.shape[0]),
            torch.hann_window(x.shape[0]),
            torch.hamming_window(x.shape[0], False),
        ),
        values,
    ),
    "rotary": (rotary, values),
    "complex arithmetic": (complex_arithmetic, values),
    "complex input": (
        lambda z: (torch.view_as_real(z * 2), 1 / z.imag),
        lambda rows: torch.complex(values(rows), values(rows)),
    ),
    "spectra": (spectra, lambda rows: values(rows + 2)),
    "stft": (
        lambda x: torch.stft(x, 8, window=torch.hann_window(8), return_complex=True).abs(),
        lambda n: torch.randn(n + 9),
    ),
    "istft": (
        lambda z: [
            torch.istft(z, 8, 2, width, torch.hamming_window(width), length=n)
            for width, n in ((6, None), (8, 5), (8, 12))
        ],
        lambda n: torch.randn(2, 5, n + 2, dtype=torch.cfloat),
    ),
    "pooling over the whole length": (
        lambda x: (
            F.max_pool1d(x[0, 0], x.shape[3]),
            *F.max_pool1d(x[0], x.shape[3] // 2 + 1, return_indices=True),
        ),
        images,
    ),
    "embedding with max_norm": (lambda n: F.embedding(n, torch.arange(8.0).view(4, 2), max_norm=4), counts),
    "bit casts": (bit_casts, extremes),
    "circular padding": (lambda x: F.pad(x, (1, 1, -1, 1), "circular"), images),
    "adaptive max pooling": (lambda x: F.adaptive_max_pool2d(x.round(), (2, 3), True), images),
    "antialiased bilinear": (resized("bilinear", size=(3, 5), antialias=True), images),
    "antialiased bicubic": (resized("bicubic", size=(4, 3), antialias=True, align_corners=True), images),
    "antialiased by a factor": (resized("bilinear", scale_factor=1.2, antialias=True), images),
    "nearest-exact": (resized("nearest-exact", scale_factor=3), images),
    "bicubic to one row": (
        lambda x: F.interpolate(x, (x.shape[2] - 1, 3), mode="bicubic", align_corners=True),
        images,
    ),
    "affine grid": (lambda x: F.affine_grid(x[:, :, 0, :1].expand(1, 2, 3), x.shape, False), images),
}


@pytest.mark.parametrize("name", CASES)
def test_static(name):
    function, make = CASES[name]
    assert_matches_eager(lambda: (function, (make(6),)), CHECKED, calls=1)


@pytest.mark.parametrize("name", CASES)
def test_dynamic(name):
    function, make = CASES[name]
    torch.manual_seed(0)
    example, other = make(5), make(6)
    dims = {
        dim: Dim(f"n{dim}", min=0, max=64) for dim, n in enumerate(example.shape) if n != other.shape[dim]
    }
    module = scopeir.from_torch(function, (example,), dynamic_shapes=[dims]).run_passes(CHECKED).to_module()
    for rows in ROWS:
        x = make(rows)
        assert_same(module(x), function(x))


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True, proj_size=2),
        lambda: nn.GRU(3, 4, 2, bias=False),
        lambda: nn.RNN(3, 4, nonlinearity="relu"),
    ],
)
def test_a_recurrent_layer_over_a_dynamic_length_becomes_a_loop(make):
    model = nn.Sequential(make()).eval()
    shapes = [{0: Dim("first", min=1), 1: Dim("second", min=1)}]
    program = scopeir.from_torch(model, (torch.randn(2, 5, 3),), dynamic_shapes=shapes).run_passes(CHECKED)
    assert {node.scope for node in program.nodes() if node.kind == "model.scan"} == {"0"}
    for sizes in ((2, 5), (4, 3), (1, 1)):
        x = torch.randn(*sizes, 3)
        assert_same(program.to_module()(x), model(x))


@pytest.mark.parametrize("shapes", [((8, 12), (12, 4)), ((3, 8, 4), (4, 12))])
def test_the_other_grouped_products(shapes):
    offsets = torch.tensor([4, 4, 12], dtype=torch.int32)
    assert_matches_eager(lambda: (torch._grouped_mm, (*map(torch.randn, shapes), offsets)), CHECKED)


def test_an_empty_attention_whose_rank_would_change_is_refused_when_it_comes():
    query, key = torch.randn(4, 3, 8), torch.randn(2, 4, 6, 8)
    attend = lambda query, key: F.scaled_dot_product_attention(query, key, key)  # noqa: E731
    program = scopeir.from_torch(attend, (query, key), dynamic_shapes=[{1: "n"}, None])
    module = program.run_passes(CHECKED).to_module()
    assert_same(module(query, key), attend(query, key))
    with pytest.raises(RuntimeError, match="cannot broadcast the query of an empty attention"):
        module(query[:, :0], key)


def test_alpha_dropout_draws_in_the_order_of_memory():
    assert_matches_eager(lambda: (lambda x: F.alpha_dropout(x.T, 0.3, True), (values(5),)), CHECKED)


def test_the_bits_of_a_nan_are_refused_when_it_comes():
    module = (
        scopeir.from_torch(lambda x: x.view(torch.int32) + 1, (torch.ones(2),))
        .run_passes(CHECKED)
        .to_module()
    )
    with pytest.raises(RuntimeError, match="cannot read the bits of a NaN"):
        module(torch.tensor([1.0, math.nan]))


def test_a_write_through_as_strided():
    def bump(x):
        y = x.T * 1
        y.as_strided((2, 2), (1, 4), 1).mul_(-3)
        return y

    assert_matches_eager(lambda: (bump, (values(3),)), CHECKED)


@pytest.mark.parametrize("model_type", ["mixtral", "llama4_text", "fnet", "qwen3_next"])
def test_architectures_with_experts_complex_numbers_or_triangular_systems(model_type):
    model = tiny(model_type)
    assert_matches_eager(lambda: (model, (), inputs_for(model, 2, 7)), CHECKED, calls=1)
