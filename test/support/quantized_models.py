"""Eager-mode quantized models. Each builder returns (model, args)."""

import torch
import torch.ao.quantization as quantization
from torch import nn
from torch.ao.nn.quantized import FloatFunctional


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.quant, self.dequant = quantization.QuantStub(), quantization.DeQuantStub()
        self.conv, self.relu = nn.Conv2d(2, 4, 3, padding=1), nn.ReLU()
        self.up, self.norm, self.cap = (
            nn.ConvTranspose2d(4, 4, 2, stride=2),
            nn.BatchNorm2d(4),
            nn.ReLU6(inplace=True),
        )
        self.skip, self.join = FloatFunctional(), FloatFunctional()
        self.line = nn.Conv1d(8, 3, 3, stride=2)
        self.fc, self.act = nn.Linear(9, 5), nn.ReLU()
        self.gate = nn.Hardswish()

    def forward(self, x):
        x = self.relu(self.conv(self.quant(x)))
        y = nn.functional.max_pool2d(self.cap(self.norm(self.up(x))), 2)
        x = self.join.cat([self.skip.add(x, y), torch.sigmoid(x)], 1)
        x = self.line(nn.functional.avg_pool2d(x, (1, 2)).flatten(2))
        return self.dequant(self.gate(self.act(self.fc(x.flatten(1)))))


def static(per_channel=True):
    torch.manual_seed(0)
    model, args = Cnn().eval(), (torch.randn(2, 2, 4, 4),)
    quantization.fuse_modules(model, [["conv", "relu"], ["fc", "act"]], inplace=True)
    model.qconfig = quantization.get_default_qconfig("x86") if per_channel else quantization.default_qconfig
    model.up.qconfig = quantization.default_qconfig
    quantization.prepare(model, inplace=True)(torch.randn(16, 2, 4, 4))
    model = quantization.convert(model)
    # As converted, the quantized batch norm cannot run when scripted.
    model.norm.scale, model.norm.zero_point = model.norm.scale[0], model.norm.zero_point[0]
    return model, args


def dynamic(dtype=torch.qint8):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3)).eval()
    return quantization.quantize_dynamic(model, dtype=dtype), (torch.randn(4, 6),)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.rnn = nn.Embedding(10, 4), nn.LSTM(4, 3, num_layers=2)

    def forward(self, ids):
        return self.rnn(self.table(ids))[0]


def recurrent():
    torch.manual_seed(0)
    settings = {
        "table": quantization.float_qparams_weight_only_qconfig,
        "rnn": quantization.default_dynamic_qconfig,
    }
    return quantization.quantize_dynamic(Tagger().eval(), settings), (torch.tensor([[1, 2], [3, 9]]),)


CASES = {
    "per-channel": static,
    "per-tensor": lambda: static(per_channel=False),
    "dynamic": dynamic,
    "float16": lambda: dynamic(torch.float16),
    "recurrent": recurrent,
}
