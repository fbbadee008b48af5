import pytest
import quantized_models
import torch
import torch.ao.nn.quantized as nnq
from eager import assert_same
from torch import nn

import scopeir

pytestmark = pytest.mark.filterwarnings("ignore")
PIPELINES = ["expand-quantized,verify-shapes", "expand-quantized{arithmetic=true},core-aten"]


@pytest.mark.parametrize("passes", PIPELINES)
@pytest.mark.parametrize("case", ["per-channel", "per-tensor", "dynamic", "float16"])
def test_models_stay_within_one_step(case, passes):
    model, args = quantized_models.CASES[case]()
    program = scopeir.from_torch(model, args)
    before = {node.scope for node in program.nodes()} - {"dequant"}
    program.run_passes(passes)
    assert not [node for node in program.nodes() if node.kind.startswith("quantized.")]
    assert before <= {node.scope for node in program.nodes()}
    step = float(model.gate.scale) if case.startswith("per") else 1e-5
    assert_same(program.to_module()(*args), model(*args), rtol=0, atol=1.01 * step)


class Around(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.quant, self.layer = nnq.Quantize(0.05, 120, torch.quint8), layer

    def forward(self, x):
        return self.layer(self.quant(x))


def affine(size):
    return nn.Parameter(torch.rand(size) + 0.5), nn.Parameter(torch.randn(size))


LAYERS = {
    "tanh": lambda: nn.Tanh(),
    "hardsigmoid": lambda: nn.Hardsigmoid(),
    "pool": lambda: nn.AdaptiveAvgPool2d(2),
    "upsample": lambda: nn.Upsample(scale_factor=2, mode="bilinear"),
    "elu": lambda: nnq.ELU(0.04, 30),
    "leaky": lambda: nnq.LeakyReLU(0.04, 30, 0.1),
    "softmax": lambda: nnq.Softmax(1, 1 / 256, 0),
    "layer_norm": lambda: nnq.LayerNorm([4], *affine(4), 0.04, 128),
    "group_norm": lambda: nnq.GroupNorm(2, 4, *affine(4), 0.04, 128),
    "instance_norm": lambda: nnq.InstanceNorm2d(4, *affine(4), 0.04, 128),
    "celu": lambda: lambda q: torch.ops.quantized.celu(q, 0.04, 30, 2.0),
    "cat": lambda: lambda q: torch.ops.quantized.cat([q, q], 1, 0.1, 100),
    "clamp": lambda: lambda q: torch.ops.quantized.clamp(q, -1, 1),
    "square": lambda: lambda q: torch.ops.quantized.mul_relu(q, q, 0.1, 0),
    **{f"add {n}": lambda n=n: lambda q: torch.ops.quantized.add_scalar(q, n) for n in (1.0, 9.0, -9.0)},
    **{f"mul {n}": lambda n=n: lambda q: torch.ops.quantized.mul_scalar(q, n) for n in (3.0, -0.5)},
}


@pytest.mark.parametrize("name", LAYERS)
def test_each_layer_has_its_grid(name):
    torch.manual_seed(0)
    model, x = Around(LAYERS[name]()), torch.randn(2, 4, 4, 4)
    actual, expected = scopeir.from_torch(model, (x,)).run_passes("expand-quantized").to_module()(x), model(x)
    assert (actual.q_scale(), actual.q_zero_point()) == (
        pytest.approx(expected.q_scale()),
        expected.q_zero_point(),
    )
    assert (actual.int_repr().int() - expected.int_repr().int()).abs().max() <= 1


def test_a_kernel_that_writes_to_its_argument_is_refused():
    model = Around(lambda q: torch.ops.quantized.add.out(q, q, q.clone()))
    program = scopeir.from_torch(model, (torch.randn(2),))
    with pytest.raises(scopeir.ScopeIRError, match=r"test_expand_quantized.py:\d+: .* has no float form"):
        program.run_passes("expand-quantized")


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True)
        self.gru, self.lstm_cell, self.cell = nn.GRU(3, 4), nn.LSTMCell(3, 4), nn.RNNCell(3, 4)

    def forward(self, x):
        return self.lstm(x), self.gru(x), self.lstm_cell(x[0]), self.cell(x[0])


@pytest.mark.parametrize("dtype", [torch.qint8, torch.float16])
def test_recurrent_layers_round_their_state_at_each_step(dtype):
    torch.manual_seed(0)
    model, x = torch.ao.quantization.quantize_dynamic(Recurrent(), dtype=dtype), torch.randn(2, 5, 3)
    program = scopeir.from_torch(model, (x,)).run_passes("expand-quantized{arithmetic=true}")
    for backend in ("torch", "onnxruntime"):
        torch.testing.assert_close(scopeir.compile(program, backend)(x), model(x), rtol=0, atol=1e-4)
