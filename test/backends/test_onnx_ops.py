"""Translations on the values, dtypes and sizes at which ONNX or ONNX Runtime part from eager."""

from math import inf, nan

import dynamic_cases
import onnx_cases
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from onnx_checks import assert_onnx_matches, checked_runner
from torch import nn
from torch.export import Dim

import scopeir
from scopeir.backends.onnx import kernels, ops
from scopeir.dialects.aten.table import table_schema
from scopeir.passes.decompose.rules import OWN_RULES

SPECIAL = torch.tensor([nan, inf, -inf, 0.0, -0.0, 1.0, -1.0, 0.1, -2.5, 7.0, 1e-9, 3e4])
REFUSED = ("case_python_position_a", "case_split_fixed_size_pieces")  # At capture, and by a guard.
EXACT = {"rtol": 0, "atol": 0}
RELATIVE = {"rtol": 1e-5, "atol": 1e-12}


def assert_each_matches(functions, *args, **options):
    def model(*tensors):
        return {name: function(*tensors) for name, function in functions.items()}

    runner, expected = (
        checked_runner(scopeir.from_torch(model, args), opset=options.pop("opset", 20)),
        model(*args),
    )
    torch.testing.assert_close(runner(*args), expected, equal_nan=True, **options)


def named(names, namespace=torch):
    return {name: getattr(namespace, name) for name in names.split()}


@pytest.mark.parametrize("name", [name for name in vars(onnx_cases) if name.startswith("case_")])
def test_faults_of_other_exporters(name):
    assert_onnx_matches(*getattr(onnx_cases, name)())


def test_the_tables_name_real_ops_and_real_kernels():
    kinds = (*ops.TRANSLATIONS, *OWN_RULES)
    assert [kind for kind in kinds if kind.startswith("aten") and not table_schema(kind)] == []
    found = set()
    for kernel in onnxruntime.capi.onnxruntime_pybind11_state.get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider" and kernel.version_range[1] >= 20:
            found |= {(kernel.op_name, text) for texts in kernel.type_constraints.values() for text in texts}
    spelled = {"float32": "float", "float64": "double", "float16": "float"}
    for op_type, dtypes in kernels.KERNELS.items():
        if op_type not in (
            "HardSwish",
            "Mish",
            "GroupNormalization",
            "Relu",
        ):  # The first three are functions.
            assert {(op_type, f"tensor({spelled.get(dtype, dtype)})") for dtype in dtypes} <= found


def test_functions_of_special_values():
    functions = named(
        "sign trunc round log1p expm1 log2 log10 rsqrt relu isinf isfinite erfc erfinv i0 angle"
    )
    functions |= named("lgamma digamma nan_to_num frac") | named("ndtri erfcx i1 i0e i1e", torch.special)
    functions |= {
        "root": lambda x: x**0.5,
        "floor": lambda x: x.clamp(min=0),
        "bounds": lambda x: x.clamp(2, 1),
    }
    x = torch.cat([SPECIAL, torch.tensor([0.3, 0.999, -0.7, 20.5, -7.25])])
    del functions["i0"], functions["i1"]  # torch gives NaN at infinity.
    assert_each_matches(functions, x, **RELATIVE)


def test_binary_functions_of_special_values():
    functions = named("maximum minimum fmax atan2 hypot fmod remainder floor_divide pow")
    functions["copysign"] = lambda x, y: x.copysign(y.nan_to_num(1))
    functions["trunc"] = lambda x, y: x.div(y, rounding_mode="trunc")
    assert_each_matches(functions, *torch.meshgrid(SPECIAL, SPECIAL, indexing="ij"), **RELATIVE)


def test_extremes_and_orders_keep_nan():
    x = torch.tensor([[1.0, nan, 2, 0], [3, 1, 2, nan], [nan, 1, 2, 0], [-inf] * 4, [4, inf, -inf, 4]])
    functions = {
        name: lambda x, name=name: getattr(x, name)(1)
        for name in ("amax", "amin", "argmax", "argmin", "logsumexp")
    }
    functions |= {"max": lambda x: tuple(x.max(1)), "all": lambda x: (x.min(), x.argmax())}
    functions["sort"] = lambda x: (*x.sort(stable=True, dim=1), *x.sort(stable=True, dim=1, descending=True))
    functions["top"] = lambda x: (
        x.topk(1)[0],
        x.topk(1, largest=False)[0],
        x.median(1)[0],
        x.nanmedian(1)[0],
    )
    functions["pool"] = lambda x: (F.max_pool1d(x, 2), F.max_pool2d(x[None].relu(), 2, 1))
    functions["softmax"] = lambda x: (x.log_softmax(1), x.double().log_softmax(1))
    functions["scatter"] = lambda x: x.scatter_reduce(0, torch.ones(5, 4).long(), x, "amax")
    assert_each_matches(functions, x)


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int32, torch.int64])
def test_integers_are_exact_at_their_limits(dtype):
    limits = torch.iinfo(dtype)
    values = torch.tensor([limits.min + 1, limits.max, limits.max // 3, 1, 2, 3, 7, -3, -1]).to(dtype)
    functions = named("add sub mul floor_divide remainder fmod maximum lt bitwise_xor")
    functions |= named("bitwise_left_shift bitwise_right_shift")
    functions["powers"] = lambda x, y: (x**3, x ** (y % 5))
    functions["sums"] = lambda x, y: (x.sum(0), (x // 16).sum(0), x.cumsum(0), x.amax(0), x.argmin(0), x @ y)
    functions["others"] = lambda x, y: (
        x.abs(),
        -x,
        x.sign(),
        x.relu(),
        x.clamp(2, 5),
        x.sort(0)[0],
        x.triu(),
    )
    assert_each_matches(functions, *torch.meshgrid(values, values, indexing="ij"), **EXACT)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_floats(dtype):
    torch.manual_seed(0)
    layers = [nn.Linear(8, 8), nn.LayerNorm(8), nn.GELU("tanh"), nn.RMSNorm(8), nn.SiLU(), nn.Softmax(-1)]
    model, tolerance = nn.Sequential(*layers).to(dtype), torch.finfo(dtype).eps * 8
    assert_onnx_matches(
        model, [(torch.randn(3, 8, dtype=dtype),)], tolerances={"rtol": tolerance, "atol": tolerance}
    )
    scalars = {
        "large": lambda x: x * 1e5,
        "small": lambda x: x / 1e-9 * 1e-9,
        "sum": lambda x: x.expand(4000).sum(),
    }
    assert_each_matches(scalars, torch.tensor([1e-5], dtype=dtype))


@pytest.mark.parametrize("opset", [18, 23])
def test_attention_with_hidden_rows(opset):
    torch.manual_seed(0)
    attend, lowest = F.scaled_dot_product_attention, torch.finfo(torch.float32).min
    functions = {
        "bool": lambda q, k, keep: attend(q, k, k, keep, enable_gqa=True),
        "lowest": lambda q, k, keep: attend(q, k, k, ~keep * lowest, enable_gqa=True),
        "infinite": lambda q, k, keep: attend(q, k, k, torch.where(keep, 0.5, -inf), enable_gqa=True),
        "one row": lambda q, k, keep: attend(q, q, q, keep[:, :, 1:2, :3], scale=0.3),
        "causal": lambda q, k, keep: attend(q, k, k, is_causal=True, enable_gqa=True),
    }
    keep = torch.rand(2, 1, 3, 5) > 0.4
    keep[0, 0, 1] = False
    assert_each_matches(functions, torch.randn(2, 4, 3, 8), torch.randn(2, 2, 5, 8), keep, opset=opset)


def test_sizes_of_zero_and_one():
    torch.manual_seed(0)
    weight = torch.randn(4, 3)

    def model(x):
        sums = x.mean(0), x.sum(0), x.var(0), x.any(0), x.softmax(0), x.cumsum(0), x.T @ x
        layers = F.linear(x, weight), F.layer_norm(x, [3]), F.group_norm(x[..., None], 1), x.argmax(1)
        moves = (
            x.flatten(),
            x.reshape(-1, 1, 3),
            x.flip(0),
            x.sort(0)[0],
            x[x[:, 0] > 0],
            x.diagonal(),
            x.repeat(2, 1),
        )
        return sums, layers, moves

    with pytest.warns(UserWarning, match="degrees of freedom"):
        assert_onnx_matches(model, [(torch.randn(n, 3),) for n in (4, 0, 1)], ({0: Dim("n", min=0)},))


@pytest.mark.parametrize("index", [-1, 3])
@pytest.mark.parametrize("read", [lambda x, i: F.embedding(i, x), lambda x, i: x[0].gather(0, i)])
def test_an_index_that_eager_refuses_fails(read, index):
    x = torch.randn(3, 3)
    runner = checked_runner(scopeir.from_torch(read, (x, torch.tensor([0]))))
    with pytest.raises(scopeir.ScopeIRError, match="test_onnx_ops.py.*ONNX Runtime failed"):
        runner(x, torch.tensor([index]))


def test_writes_through_indices():
    def model(x, rows, mask):
        y, z = x.clone(), x.clone()
        y[rows, :, rows.flip(0)] = x[:2, :, 0]
        y[mask] = x[mask] * 2
        z[:, 1::2] = 5
        z[-1, -3:-1] -= 1
        return y, z, x.index_put((rows * 0 - 1,), x[:2], accumulate=True), x[:, rows, rows], x[rows, :, rows]

    assert_onnx_matches(model, [(torch.randn(3, 4, 3), torch.tensor([-1, 1]), torch.rand(3, 4) > 0.5)])


@pytest.mark.parametrize("opset", [18, 20])
def test_complex_numbers_and_spectra(opset):
    def model(x, z):
        spectrum = torch.stft(x, 12, 4, window=torch.hann_window(12), return_complex=True)
        return (
            spectrum.abs(),
            torch.fft.irfft2(torch.fft.rfft2(x) * z, x.shape),
            (z * z).reshape(-1).conj() + 1,
        )

    assert_onnx_matches(model, [(torch.randn(3, 30), torch.randn(3, 16, dtype=torch.complex64))], opset=opset)


def test_linear_algebra_and_its_errors():
    def model(a):
        return a.inverse(), a.det(), torch.linalg.solve(a, a[..., 0]), torch.linalg.cholesky(a @ a.mT)

    torch.manual_seed(0)
    runner = assert_onnx_matches(model, [(torch.randn(2, 4, 4),)])
    with pytest.raises(scopeir.ScopeIRError, match="singular"):
        runner(torch.ones(2, 4, 4))


@pytest.mark.parametrize("opset", [20, 23])
def test_random_ops_have_eagers_distributions(opset):
    def model(x):
        draws = torch.randn_like(x), torch.randn_like(x), torch.rand(x.shape), F.dropout(x, 0.25)
        return (
            *draws,
            torch.randint(2, 6, x.shape),
            torch.multinomial(torch.tensor([1.0, 0, 3]), len(x), True),
        )

    x = torch.ones(20_000)
    runner = checked_runner(scopeir.from_torch(model, (x,)), opset=opset)
    first = runner(x)
    for ours, again, theirs in zip(first, runner(x), model(x)):
        assert not torch.equal(ours, again)
        torch.testing.assert_close(*(torch.std_mean(t.float()) for t in (ours, theirs)), rtol=0, atol=0.06)
    assert abs((first[0] * first[1]).mean()) < 0.05


@pytest.mark.parametrize(
    "name", [name for name in vars(dynamic_cases) if name.startswith("case_") and name not in REFUSED]
)
def test_dynamic_sizes(name):
    assert_onnx_matches(*getattr(dynamic_cases, name)())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_convolutions_without_a_kernel(dtype):
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(2, 4, (3, 2), 2, 1, 2, groups=2), nn.ConvTranspose2d(4, 6, 3, 2, 1, 2, 2, dilation=3)
    )
    calls = [(torch.randn(n, 2, 7, n + 4, dtype=dtype),) for n in (2, 3)]
    assert_onnx_matches(model.to(dtype), calls, ({0: "batch", 3: "width"},))


def test_quantizing_ops():
    import torch.ao.quantization.fx._decomposed

    decomposed, scales, zeros = (
        torch.ops.quantized_decomposed,
        torch.tensor([0.1, 0.02, 0.3]),
        torch.tensor([0, 3, -2]),
    )
    grid, by_channel = (0.01, 3, -100, 100, torch.int8), (scales, zeros, 0, -8, 7, torch.int8)
    functions = {
        "fake": lambda x: torch.fake_quantize_per_tensor_affine(x, *grid[:4]),
        "fake channels": lambda x: torch.fake_quantize_per_channel_affine(x, scales, zeros.int(), 0, -8, 7),
        "tensor": lambda x: decomposed.dequantize_per_tensor(decomposed.quantize_per_tensor(x, *grid), *grid),
        "channels": lambda x: decomposed.dequantize_per_channel(
            decomposed.quantize_per_channel(x, *by_channel), *by_channel
        ),
    }
    assert_each_matches(functions, torch.linspace(-2, 2, 300).view(3, 100))


def test_pooling_over_a_whole_dynamic_size():
    def model(x):
        return F.avg_pool2d(x, x.shape[2:]), F.max_pool2d(x, x.shape[2:]), F.max_pool1d(x[0], x.shape[3])

    assert_onnx_matches(model, [(torch.randn(1, 2, n, n + 1),) for n in (3, 5)], ({2: "height", 3: "width"},))


def test_polynomials_and_polygamma():
    functions = named(
        "hermite_polynomial_h laguerre_polynomial_l shifted_chebyshev_polynomial_w", torch.special
    )
    functions["polygamma"] = lambda x, _: [torch.polygamma(n, x) for n in (0, 1, 3)]
    assert_each_matches(
        functions, torch.tensor([-2.3, 0.4, 1.7]), torch.tensor([[-1.0], [0], [1], [5]]), **RELATIVE
    )


def test_padding_beside_what_the_runtime_fuses_it_with():
    functions = {
        "transposed": lambda x: F.pad(x.transpose(1, 2), (0, 1, 2, -1)).permute(2, 3, 0, 1),
        "largest": lambda x: F.max_pool2d(F.pad(-x.abs(), (1, 1, 1, 1)), 2),
        "rectified": lambda x: F.max_pool2d(F.pad(x.relu(), (2, 2, 0, 3)), 2),
        "average": lambda x: F.avg_pool2d(F.pad(x, (1, 1, 1, 1)), 3, 2, 1, count_include_pad=False),
        "wide": lambda x: (F.avg_pool2d(F.pad(x, (0, 1, 2, 1)), 3), F.avg_pool2d(F.pad(x, (3, 3, 3, 3)), 2)),
    }
    for name, function in functions.items():
        assert_each_matches({name: function}, torch.randn(2, 3, 4, 5))


def test_a_nan_is_neither_hidden_nor_spread():
    torch.manual_seed(0)
    x = torch.randn(2, 4, 4)
    x[1, 0, 1] = nan
    functions = {
        "inverse": lambda x: torch.linalg.inv_ex(x)[0],
        "determinant": lambda x: (x.det(), *x.slogdet()),
        "distances": lambda x: F.pdist(x[1], 0),
        "resized": lambda x: F.interpolate(x[None], (4, 7), mode="bilinear"),
    }
    assert_each_matches(functions, x)


def test_roundings_that_the_runtime_does_otherwise():
    torch.manual_seed(0)
    far = torch.randn(2, 4, 16, 16) + 300
    assert_each_matches({"norm": lambda x: F.group_norm(x, 2)}, far, opset=21, rtol=0, atol=1e-4)
    large = torch.tensor([61439, 61440, -65000, 1e6, nan])
    assert_each_matches({"float8": lambda x: x.to(torch.float8_e5m2).float()}, large)
    assert_each_matches({"overflow": lambda x: (x.half() * 2).isinf()}, large / 1.5)
    tails = torch.linspace(-30, 5, 50)
    assert_each_matches({"logarithm": lambda x: (x.sigmoid() + 1e-12).log()}, tails, **RELATIVE)
    wide = torch.cat([SPECIAL, tails / 5]).double()
    assert_each_matches({"erf": torch.erf, "gelu": lambda x: F.gelu(x[3:])}, wide, rtol=1e-12, atol=1e-14)
    halves = torch.randn(2, 2000).mul(9).half()
    assert_each_matches({"quotient": lambda a, b: a.div(b, rounding_mode="trunc")}, *halves, **EXACT)


def test_rarer_indexing():
    functions = {
        "masked": lambda x, rows: x.masked_scatter(x > 0, x.flip(0)),
        "nonzero": lambda x, rows: ((x > 0).nonzero(), x[0, 0].nonzero()),
        "reduced": lambda x, rows: [
            x.index_reduce(0, rows, x, how, include_self=False) for how in ("mean", "amin")
        ],
        "bags": lambda x, rows: [
            F.embedding_bag(rows, x, rows[1:3], mode=mode) for mode in ("sum", "mean", "max")
        ],
        "no dimensions": lambda x, rows: (x[0, 0].cumsum(0), x[0, 0].sort(), x[0, 0].gather(0, rows[1])),
        "product": lambda x, rows: (x.prod(1), (rows + 2).prod()),
        "steps": lambda x, rows: torch.arange(0.5, 2, 0.3) + x[0],
    }
    torch.manual_seed(0)
    assert_each_matches(functions, torch.randn(4, 5), torch.tensor([3, 0, 3, 1]))


def test_rarer_layers():
    def grid(x):
        return x[:, :2].permute(0, 2, 3, 1).tanh()

    functions = {
        "einsum": lambda x: torch.einsum("bchw,bdhw->bcd", x, x),
        "scaled": lambda x: torch.addmm(x[0, 0], x[0, 1], x[0, 2], beta=0.5, alpha=2),
        "instance": F.instance_norm,
        "shuffled": lambda x: F.pixel_shuffle(x, 2),
        "resized": lambda x: [F.interpolate(x, scale_factor=2, mode=mode) for mode in ("nearest", "bicubic")],
        "sampled": lambda x: F.grid_sample(x, grid(x), align_corners=False),
        "pooled": lambda x: (F.adaptive_avg_pool2d(x, 3), F.avg_pool2d(x, 2, divisor_override=3)),
    }
    torch.manual_seed(0)
    assert_each_matches(functions, torch.randn(2, 4, 6, 6), rtol=1e-5, atol=1e-5)


def test_rarer_fallbacks():
    functions = {
        "orders": lambda x: (x.kthvalue(2), x.median(), x.logcumsumexp(1)),
        "factors": lambda x: (
            torch.cholesky_solve(x, x.tril()),
            torch.cholesky_inverse(x.triu(), upper=True),
        ),
        "distances": lambda x: torch.cdist(x, x.T, 3),
        "zeta": lambda x: torch.special.zeta(torch.full_like(x, inf), x.clamp(max=1)),
    }
    torch.manual_seed(0)
    assert_each_matches(functions, torch.rand(3, 3) + torch.eye(3))


def test_convolutions_whose_settings_depend_on_sizes():
    down, up = nn.Conv2d(2, 2, 3, 2, 1), nn.ConvTranspose2d(2, 3, 3, 2, 1)

    def model(x):
        batch, _, height, width = x.shape
        own_filters = down.weight.repeat(batch, 1, 1, 1) * x.mean((2, 3)).view(-1, 1, 1, 1)
        return (
            up(down(x), output_size=x.shape),
            F.conv2d(x, down.weight, down.bias, 2, (height % 2, width % 3)),
            F.conv2d(x.reshape(1, -1, height, width), own_filters, groups=batch),
        )

    calls = [(torch.randn(*sizes),) for sizes in ((2, 2, 6, 5), (3, 2, 7, 4), (1, 2, 4, 6))]
    assert_onnx_matches(model, calls, [{0: "batch", 2: "height", 3: "width"}])


def test_a_spectrum_written_into_complex_zeros():
    def model(x):
        modes = torch.full((x.shape[0], 5), 1 - 2j) + torch.zeros(x.shape[0], 5, dtype=torch.cfloat)
        modes[:, :2] = torch.fft.rfft(x)[:, :2]
        return torch.fft.irfft(modes), torch.ones_like(modes, dtype=torch.float64)

    assert_onnx_matches(model, [(torch.randn(rows, 8),) for rows in (2, 3)], [{0: "batch"}])


def test_an_lstm_with_projections_over_a_dynamic_length():
    model = nn.Sequential(nn.LSTM(3, 4, 2, bidirectional=True, proj_size=2)).eval()
    assert_onnx_matches(model, [(torch.randn(length, 2, 3),) for length in (4, 1, 7)], [{0: "length"}])


def test_sizes_as_a_divisor_and_as_a_factor():
    def model(x):
        factor = x.shape[2] // 2
        return F.avg_pool2d(x, 2, divisor_override=x.shape[2]), F.interpolate(x, scale_factor=(factor, 2))

    assert_onnx_matches(model, [(torch.randn(1, 2, height, 4),) for height in (6, 9, 2)], [{2: "height"}])
