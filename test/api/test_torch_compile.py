"""`torch.compile(model, backend="scopeir")`, and gradients through `to_module()`."""

import copy

import pytest
import torch
from eager import assert_same
from torch import nn
from torch.utils.checkpoint import checkpoint

import scopeir

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch.manual_seed(0)
    torch.compiler.reset()


class Halving(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.sign()

    @staticmethod
    def backward(context, gradient):
        return gradient / 2


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.up, self.down = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        x = self.inner(x)
        return self.up(x) if x.sum() > 0 else self.down(x)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.3))
        self.gates = nn.ModuleList([Gate(), Gate()])

    def forward(self, x):
        x = self.stem(x)
        with torch.no_grad():
            shift = x.mean()
        x = self.gates[1](self.gates[0](x + Halving.apply(x) * shift))
        return x.view(x.shape[0] * 2, 2)


def saved_scopes(folder, pattern="*.mlir"):
    return {node.scope for path in folder.glob(pattern) for node in scopeir.load(path).nodes()}


def test_graph_breaks_sizes_and_changing_weights(tmp_path):
    model = Net().eval()
    compiled = torch.compile(
        model, backend="scopeir", options={"passes": "core-aten", "save_to": tmp_path / "out"}
    )
    with torch.no_grad():
        for rows in (3, 5, 6):
            for x in torch.randn(3, rows, 4) * 9:
                assert_same(compiled(x), model(x), rtol=1e-4, atol=1e-4)
            model.stem[0].weight.mul_(1.1)
    assert {"stem.0", "stem.1", "gates.0.inner", "gates.0"} <= saved_scopes(tmp_path / "out")
    assert {scope.rpartition(".")[2] for scope in saved_scopes(tmp_path / "out")} >= {"up", "down"}
    texts = "".join(path.read_text() for path in (tmp_path / "out").glob("*.mlir"))
    assert "stem.0.weight" in texts and "tensor<?x4xf32>" in texts and "aten.linear" not in texts


def test_training_gives_autograds_gradients(tmp_path):
    model = Net()
    twin = copy.deepcopy(model)
    compiled = torch.compile(twin, backend="scopeir", options={"save_to": tmp_path})
    for rows in (3, 5, 4):
        x = torch.randn(rows, 4)
        for run in (model, compiled):
            torch.manual_seed(rows)
            run(x).square().mean().backward()
        assert_same(*([each.grad for each in net.parameters()] for net in (twin, model)))
        assert_same(twin.state_dict(), model.state_dict())
    assert {"stem.0", "stem.1", "gates.0.inner"} <= saved_scopes(tmp_path, "*_backward.mlir")
    assert all('"backward"' in path.read_text() for path in tmp_path.glob("*_backward.mlir"))


def test_training_with_a_checkpoint_that_draws_and_a_float_that_changes():
    def forward(x, scale):
        return checkpoint(lambda x: nn.functional.dropout(x.sin()), x, use_reentrant=False).sum() * scale

    x = torch.randn(16, requires_grad=True)
    compiled = torch.compile(forward, backend="scopeir", options={"passes": "core-aten"})
    for scale in (1.5, 2.5):
        gradients = []
        for run in (compiled, forward):
            torch.manual_seed(0)
            gradients += torch.autograd.grad(run(x, scale), x)
        assert_same(*gradients)


def test_a_write_back_loses_no_gradient():
    module = scopeir.from_torch(torch.sin_, (torch.ones(2),)).run_passes("functionalize").to_module()
    with pytest.raises(scopeir.ScopeIRError, match="autograd cannot go through"):
        module(torch.ones(2, requires_grad=True) * 1)


def test_a_wrong_option_is_named():
    with pytest.raises(Exception, match="no option 'pass'; did you mean 'passes'"):
        torch.compile(nn.ReLU(), backend="scopeir", options={"pass": "cse"})(torch.ones(1))


class Layers(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body, self.first, self.second = body, nn.Linear(4, 4), nn.Linear(4, 4)
        self.register_buffer("scale", torch.rand(4))

    def forward(self, x):
        return self.second(self.body(self, self.first(x))).square().sum()


def table_without_grad(self, x):
    with torch.no_grad():
        table = (self.scale * torch.arange(x.shape[-1])).cos()
    return x * table


def hook_if_needed(self, x):
    if x.requires_grad:
        x.register_hook(lambda gradient: gradient * 2)
    return x


def mode_off(self, x):
    with torch.set_grad_enabled(False):
        return x * 2


def hooked_layer():
    model = Layers(lambda self, x: x)
    model.second.register_full_backward_hook(lambda module, inputs, outputs: (inputs[0] * 2,))
    return model


def hooked_weight():
    model = Layers(lambda self, x: x)
    model.first.weight.register_hook(lambda gradient: gradient * 2)
    return model


@pytest.mark.parametrize(
    ("body", "passes"),
    [
        (lambda self, x: x.relu_(), "name-scopes,functionalize,cse,dce"),
        (lambda self, x: x * x.detach() + x.data, "name-scopes"),
        (table_without_grad, ""),
    ],
)
def test_autograd_goes_through_a_module_that_lost_no_rule(body, passes):
    model, x = Layers(body), torch.randn(3, 4, requires_grad=True)
    module = scopeir.from_torch(model, (x,)).run_passes(passes).to_module().requires_grad_()
    assert_same(*(torch.autograd.grad(net(x), [x, *net.parameters()]) for net in (module, model)))


halving = Halving.apply


@pytest.mark.parametrize(
    ("build", "passes"),
    [
        (lambda: Layers(lambda self, x: halving(x) + x), ""),
        (lambda: Layers(lambda self, x: x * torch.no_grad()(torch.sin)(x)), ""),
        (lambda: Layers(lambda self, x: x * 1 if torch.is_grad_enabled() else x.detach()), ""),
        (lambda: Layers(hook_if_needed), ""),
        (lambda: Layers(mode_off), ""),
        (hooked_layer, ""),
        (hooked_weight, ""),
        (lambda: Layers(lambda self, x: x * x.detach()), "functionalize"),
        (lambda: Layers(lambda self, x: x), "core-aten"),
    ],
)
def test_no_gradient_goes_through_any_other_unnoticed(build, passes):
    model, x = build(), torch.randn(3, 4)
    module = scopeir.from_torch(model, (x,)).run_passes(passes).to_module().requires_grad_()
    assert_same(result := module(x), model(x))
    with pytest.raises(scopeir.ScopeIRError, match="gradients=True"):
        result.backward()
    with pytest.raises(scopeir.ScopeIRError, match="autograd cannot go through"):
        scopeir.from_torch(module, (x,), gradients=True)
