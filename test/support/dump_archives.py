"""TorchScript archives of every flavour, and ways to damage them, for the tests of `scopeir dump`."""

import enum
import functools
import io
import warnings
import zipfile

import torch
from torch import nn


class Small(nn.Module):
    """6432 bytes of parameters."""

    def __init__(self):
        super().__init__()
        self.first = nn.Linear(16, 64)
        self.second = nn.Linear(64, 8)

    def forward(self, x):
        return self.second(self.first(x).relu())


class WithAttributes(Small):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(8)
        self.holes = [None, torch.zeros(3)]
        self.table = {"größe": 1.5, "floor": float("-inf")}
        self.place = torch.device("cpu")
        self.pair = (1, "two")
        self.sizes = [1, 2]

    def forward(self, x):
        return self.norm(self.second(self.first(x)))  # Not ASCII: größe.


class Colour(enum.Enum):
    RED = 1


class BeyondTorch(Small):
    """Attributes on which torch.utils.model_dump raises."""

    def __init__(self):
        super().__init__()
        self.colour = Colour.RED
        self.number = 1 + 2j
        self.sparse = torch.eye(2).to_sparse()
        self.narrow = torch.zeros(4, dtype=torch.float8_e4m3fn)


class AttributeAndConstant(nn.Module):
    def __init__(self):
        super().__init__()
        self.small = Small()
        self.kept = torch.ones(8)

    def forward(self, x):
        return self.small(x) * self.kept


def _quantized():
    quantization = torch.ao.quantization
    layers = nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(16, 4)
    model = nn.Sequential(quantization.QuantStub(), *layers, quantization.DeQuantStub()).eval()
    model.qconfig = quantization.default_qconfig
    model[3].qconfig = quantization.default_per_channel_qconfig
    example = torch.linspace(-1, 1, 48).reshape(1, 3, 4, 4)
    quantization.prepare(model, inplace=True)(example)
    return torch.jit.trace(quantization.convert(model), example)


def _frozen(model, *kept):
    return torch.jit.freeze(torch.jit.script(model.eval()), preserved_attrs=list(kept))


_EXTRA_FILES = {"good.json": '{"a": [1]}', "bad.json": "{", "notes.txt": "hello", "big.json": "1" * 20_000}
_BUILDERS = {
    "small": lambda: torch.jit.script(Small()),
    "twice": lambda: torch.jit.script(nn.Sequential(*[Small()] * 2)),
    "attributes": lambda: torch.jit.script(WithAttributes()),
    "traced": lambda: torch.jit.trace(WithAttributes().eval(), torch.zeros(2, 16)),
    "frozen": lambda: _frozen(Small()),
    "nested": lambda: torch.jit.script(AttributeAndConstant()),
    "partly-frozen": lambda: _frozen(AttributeAndConstant(), "kept"),
    "quantized": _quantized,
    "quantized-frozen": lambda: torch.jit.freeze(_quantized()),
    "mobile": lambda: torch.jit.script(Small()),
    "mobile-frozen": lambda: _frozen(Small()),
    "extra-files": lambda: torch.jit.script(Small()),
    "beyond-torch": lambda: torch.jit.script(BeyondTorch()),
}
FLAVOURS = list(_BUILDERS)


@functools.cache
def archive(flavour):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module = _BUILDERS[flavour]()
        if flavour.startswith("mobile"):
            return module._save_to_buffer_for_lite_interpreter()
        return module.save_to_buffer(_extra_files=_EXTRA_FILES if flavour == "extra-files" else {})


def members_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as opened:
        return {name.partition("/")[2]: opened.read(name) for name in opened.namelist()}


def packed(members, compression=zipfile.ZIP_STORED, root="archive/"):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as opened:
        for name, content in members.items():
            opened.writestr(root + name, content)
    return buffer.getvalue()
