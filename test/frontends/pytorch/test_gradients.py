"""`gradients=True` equals autograd, and names each backward op after its forward op."""

import pytest
import torch
from eager import through_files
from gradients import assert_matches_autograd
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import scopeir
from scopeir.api.program import document_of
from scopeir.core.provenance import origin_of
from scopeir.dialects.structure import computing_ops


class Net(nn.Module):
    """`body(self, x)` gives what is squared and summed."""

    def __init__(self, body):
        super().__init__()
        self.body = body
        self.first, self.second, self.unused = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 4)
        self.block = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.4), nn.Tanh())
        self.a, self.b = nn.Parameter(torch.randn(4)), nn.Parameter(torch.randn(4))
        self.cube = nn.Parameter(torch.arange(32.0).view(2, 4, 4).cos())
        self.register_buffer("average", torch.zeros(4))

    def forward(self, x):
        return self.body(self, x).square().sum()


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x.sign()

    @staticmethod
    def backward(context, gradient):
        return -gradient * context.saved_tensors[0].cos()


def without_grad(self, x):
    with torch.no_grad():
        target = self.second(x)
        self.average.lerp_(target.mean(0), 0.5)
    return self.first(x) - target + self.average


def hooked(self, x):
    y = self.first(x)
    y.register_hook(lambda gradient: gradient.clamp(-0.1, 0.1))
    return self.second(y)


def in_place(self, x):
    y = self.first(x).relu_()
    z = y * 1
    z[:, 1:3].mul_(self.a[:2])
    z.t()[0] = self.b[0]
    return z.add_(y)


def penalty(self, x):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(self.first(x).tanh().sum(), x, create_graph=True)[0]


def in_autocast(self, x):
    with torch.autocast("cpu"):
        return self.second(self.first(x).relu()).float()


def layer_drop(self, x):
    return x if torch.rand([]) < 0.0 else self.first(x)


def sizes_as_settings(self, x):
    y, rows = self.first(x)[None, None], x.shape[0]
    attended = functional.scaled_dot_product_attention(y, y, y, scale=1 / rows)
    return functional.avg_pool2d(attended, (rows, 2)) + functional.huber_loss(
        y, x[None, None], delta=1 / rows
    )


BODIES = {
    "plain": lambda self, x: self.second(self.first(x).relu()),
    "no_grad": without_grad,
    "detach": lambda self, x: self.first(x) * self.second(x).detach(),
    "function": lambda self, x: self.second(Reversed.apply(self.first(x))),
    "hook": hooked,
    "in place": in_place,
    "dropout and batch norm": lambda self, x: self.block(x),
    "checkpoint": lambda self, x: functional.dropout(
        checkpoint(self.block, self.first(x), use_reentrant=False)
    ),
    "reentrant checkpoint": lambda self, x: checkpoint(self.block, self.block(x), use_reentrant=True),
    "shared gradient": lambda self, x: (self.a + self.b) * x.sum(),
    "gradient penalty": penalty,
    "autocast": in_autocast,
    "mask": lambda self, x: (y := self.first(x))[y > 0],
    "resize": lambda self, x: functional.interpolate(self.first(x).t()[None], scale_factor=2, mode="linear"),
    "layer drop": layer_drop,
    "pool": lambda self, x: functional.max_pool1d(self.first(x).t(), 3, 2, 1),
    "bilinear": lambda self, x: functional.bilinear(x[None], x[None], self.cube),
    "repeat": lambda self, x: self.a.repeat(x.shape[0], 2) * self.first(x).repeat((1, 2)),
    "tile": lambda self, x: torch.tile(self.cube, (x.shape[0], 1)).sin().sum() * self.first(x).tile(2),
    "average of all": lambda self, x: functional.avg_pool1d(self.first(x).t(), x.shape[0]),
    "area": lambda self, x: functional.adaptive_avg_pool1d(self.first(x).t(), x.shape[0] + 2).sin(),
    "take along": lambda self, x: torch.take_along_dim(self.first(x), x.argsort(1), dim=1) * x,
    "reflection": lambda self, x: (
        functional.pad(self.first(x)[None], (3, -1, 0, 0), "reflect").cumsum(2).sin()
    ),
    "cdist": lambda self, x: torch.cdist(self.first(x), self.a[None]),
    "stft": lambda self, x: torch.stft(
        self.first(x).repeat(1, 3), 6, 2, 4, self.a, normalized=True, return_complex=True
    ).abs(),
    "instance norm": lambda self, x: functional.instance_norm(
        self.first(x).view(-1, 2, 2).repeat(1, 2, 1).cumsum(2), weight=self.a, bias=self.b
    ).sin(),
    "affine grid": lambda self, x: functional.affine_grid(
        self.first(x)[:, None, :3].expand(-1, 2, 3), [x.shape[0], 1, 2, 3], False
    ),
    "istft": lambda self, x: torch.istft(
        torch.complex(self.first(x), x)[:, None].expand(-1, 3, 4), 4, window=self.a
    ),
    "sizes in arguments that take plain numbers": sizes_as_settings,
}


def calls(*rows):
    return [(torch.randn(count, 4, generator=torch.Generator().manual_seed(count)),) for count in rows]


@pytest.mark.parametrize("name", BODIES)
def test_gradients_are_autograds(name, tmp_path):
    assert_matches_autograd(lambda: Net(BODIES[name]), calls(3, 3), then=lambda p: through_files(p, tmp_path))


@pytest.mark.parametrize("name", BODIES)
def test_dynamic_sizes_through_core_aten(name):
    rows = (3, 5) if "checkpoint" in name or "batch norm" in name else (3, 5, 1)
    loose = {"rtol": 0.02, "atol": 0.02} if name == "autocast" else {"rtol": 1e-4, "atol": 1e-4}
    passes = "" if name == "mask" else "verify-shapes,core-aten"
    assert_matches_autograd(
        lambda: Net(BODIES[name]), calls(*rows), passes, tolerances=loose, dynamic_shapes=({0: "batch"},)
    )


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            lambda self, x: self.first(x).sum(0).outer(self.a).rot90(4 * x.shape[0]),
            r"gradient of torch needs 4\*batch as a plain",
        ),
        (
            lambda self, x: torch.stft(
                self.first(x), 4, window=self.a, center=False, return_complex=True, align_to_window=True
            ).abs(),
            "fixes.*'batch'",
        ),
    ],
)
def test_a_gradient_that_needs_static_sizes_is_refused(body, message):
    with pytest.raises(scopeir.ScopeIRError, match=rf"test_gradients.py:\d+: .*{message}"):
        scopeir.from_torch(Net(body), calls(3)[0], gradients=True, dynamic_shapes=({0: "batch"},))


def test_an_lstm_with_a_dynamic_batch():
    def build():
        model = Net(lambda self, x: self.lstm(torch.stack([x, -x], 1))[0])
        model.lstm = nn.LSTM(4, 2, 2, batch_first=True, dropout=0.5, bidirectional=True)
        return model

    assert_matches_autograd(build, calls(3, 2), dynamic_shapes=({0: "batch"},))


def test_tied_frozen_and_hooked_parameters():
    def build():
        model = Net(BODIES["plain"])
        model.second.weight = model.first.weight
        model.first.bias.requires_grad_(False)
        model.second.bias.register_hook(lambda gradient: gradient * 3)
        model.second.register_full_backward_hook(lambda module, inputs, outputs: (inputs[0] * 2,))
        return model

    module = assert_matches_autograd(build, calls(3)).to_module()
    assert list(module(*calls(3)[0])[1]) == ["first.weight", "second.bias"]


@pytest.mark.parametrize("layer", [nn.Embedding, nn.EmbeddingBag])
def test_a_sparse_gradient_comes_dense(layer):
    model, ids = Net(lambda self, ids: self.table(ids)), torch.tensor([[1, 3, 1]])
    model.table = layer(5, 2, sparse=True)
    _, gradients = scopeir.from_torch(model, (ids,), gradients=True).to_module()(ids)
    model(ids).backward()
    torch.testing.assert_close(gradients["table.weight"], model.table.weight.grad.to_dense())


def test_gradients_share_no_memory():
    program = scopeir.from_torch(Net(lambda self, x: (self.a + self.b).sum()), calls(3)[0], gradients=True)
    gradients = program.to_module()(*calls(3)[0])[1]
    assert gradients["a"].zero_().sum() == 0 and gradients["b"].all()


def test_the_model_is_left_alone():
    model, (x,) = Net(BODIES["reentrant checkpoint"]), calls(3)[0]
    model.block[0].bias.grad = before = torch.ones(4)
    versions = [tensor._version for tensor in model.buffers()]
    scopeir.from_torch(model, (x,), gradients=True)
    assert model.block[0].bias.grad is before and before.eq(1).all() and model.block[0].weight.grad is None
    assert [tensor._version for tensor in model.buffers()] == versions and not model.block[
        1
    ].running_mean.any()
    model(x).backward()
    assert model.block[0].weight.grad is not None


@pytest.mark.parametrize("passes", ["", "core-aten,cse,dce,name-scopes"])
@pytest.mark.parametrize("name", ["plain", "function", "in place", "checkpoint", "reentrant checkpoint"])
def test_backward_ops_have_the_layer_and_line_of_a_forward_op(name, passes, tmp_path):
    program = scopeir.from_torch(Net(BODIES[name]), calls(3)[0], gradients=True)
    forward = {
        origin[:1] + origin[2:4] for origin in map(origin_of, ops_of(program)) if not origin.is_backward
    }
    found = [origin_of(op) for op in ops_of(through_files(program.run_passes(passes), tmp_path))]
    backward = {origin[:1] + origin[2:4] for origin in found if origin.is_backward}
    assert {scope for scope, _, _ in backward} >= {scope for scope, _, _ in forward}
    assert all(file == "test_gradients.py" for _, file, _ in backward)
    assert backward <= forward or "checkpoint" in name


def ops_of(program):
    return computing_ops(document_of(program).module)


def test_each_layer_has_its_own_backward_ops():
    program = scopeir.from_torch(Net(BODIES["dropout and batch norm"]), calls(3)[0], gradients=True)
    scopes = {op.name: origin_of(op).scope for op in ops_of(program) if origin_of(op).is_backward}
    assert [scopes[f"aten.{name}"] for name in ("mm", "native_batch_norm_backward", "tanh_backward")] == [
        "block.0",
        "block.1",
        "block.3",
    ]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda self, x: self.average.add_(self.first(x)[0]), r"test_gradients.py:\d+: .*detach\(\) it"),
        (lambda self, x: self.first.requires_grad_(False)(x), r"test_gradients.py:\d+: .*requires_grad"),
        (lambda self, x: self.first(x) if x.sum() > 0 else x, r"(?s)test_gradients.py:\d+: .*torch.compile"),
        (lambda self, x: x, "no parameter that requires"),
    ],
)
def test_refusals(body, message):
    model = Net(body)
    with pytest.raises(scopeir.ScopeIRError, match=message):
        scopeir.from_torch(model, calls(3)[0], gradients=True)
    assert model.first.weight.requires_grad and not model.average.requires_grad


def test_the_output_must_be_a_loss():
    with pytest.raises(scopeir.ScopeIRError, match=r"loss of one element.*\[3, 4\]"):
        scopeir.from_torch(nn.Linear(4, 4), calls(3)[0], gradients=True)
