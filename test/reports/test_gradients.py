"""The debugging tools on programs with gradients."""

import copy

import models
import pytest
import torch
from flop_counts import counted_by_torch
from torch import nn

import scopeir
from scopeir.tools import cli


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.fc, self.act = nn.LayerNorm(8), nn.Linear(8, 8), nn.Tanh()

    def forward(self, x):
        return x + self.act(self.fc(self.norm(x)))


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Loss(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.net = nn.Sequential(*layers)

    def forward(self, x):
        return self.net(x).sum()


def step_of(*layers):
    model, args = Loss(*layers), (torch.randn(4, 8, generator=torch.Generator().manual_seed(0)),)
    return model, args, scopeir.from_torch(model, args, gradients=True)


def test_norms_equal_autograds():
    model, args, step = step_of(nn.Linear(8, 8), Residual(), Residual(), nn.Linear(8, 2))
    wanted = {}
    for path, module in list(model.named_modules())[3:]:
        module.register_full_backward_hook(
            lambda _, inputs, outputs, path=path: wanted.update({path: (outputs[0].norm(), inputs[0].norm())})
        )
    model(*args).backward()
    flow = scopeir.gradient_flow(step, args)
    found = {layer.scope: layer for layer in flow.layers}
    for path, norms in wanted.items():
        assert (found[path].output_norm, found[path].input_norm) == pytest.approx(
            tuple(map(float, norms)), rel=1e-5
        ), path
    gradients = torch.cat([parameter.grad.flatten() for parameter in model.net[1].parameters()])
    assert found["net.1"].parameter_norm == pytest.approx(float(gradients.norm()), rel=1e-5)
    assert (flow.first_nonfinite, flow.vanishes_at, flow.explodes_at) == (None, None, None)


@pytest.mark.parametrize(("scale", "verdict"), [(1e-7, "vanishes in net.2"), (1e7, "explodes in net.2")])
def test_where_gradients_vanish_or_explode(scale, verdict, tmp_path, capsys):
    _, _, step = step_of(nn.Linear(8, 8), nn.Linear(8, 8), Apply(lambda x: x * scale), nn.Linear(8, 8))
    step.save(path := str(tmp_path / "step.mlir"))
    assert cli.main(["gradients", path, "--depth", "2"]) == 1
    lines = capsys.readouterr().out.splitlines()
    assert (lines[1].split()[0], lines[-1]) == ("net.2", verdict)


@pytest.mark.parametrize(
    "function",
    [lambda x: (x * 0).sqrt(), lambda x: torch.where(x > 0, x.sqrt(), 0)],
    ids=["sqrt of 0", "where"],
)
def test_the_layer_whose_gradient_first_goes_nan(function):
    model, args, step = step_of(nn.Linear(8, 8), Apply(function), nn.Linear(8, 8))
    assert model(*args).isfinite()
    node = scopeir.find_nonfinite(step, args)
    assert (node.scope, node.is_backward) == ("net.1", True)
    assert "net.1, in its backward pass" in str(node)
    assert scopeir.gradient_flow(step, args).first_nonfinite == "net.1"


def test_cost_and_memory_of_each_backward_pass():
    model, args, step = step_of(
        nn.Linear(8, 512), nn.ReLU(), nn.Linear(512, 512), nn.Tanh(), nn.Linear(512, 2)
    )
    totals = {module["path"]: module["total"] for module in scopeir.model_info(step)["modules"]}
    counter = counted_by_torch(torch.enable_grad()(lambda x: model(x).backward()), args)
    assert totals[""]["flops"] == counter.get_total_flops()
    assert totals["net.2"]["backward_flops"] == 2 * (2 * 4 * 512 * 512)
    held = [totals[f"net.{index}"]["saved_bytes"] for index in range(5)]
    assert held == [4 * 8 * 4, 4 * 512 * 4, 0, 4 * 512 * 4, 0]
    result = scopeir.profile(step, args, repeats=1)
    assert [result.modules[f"net.{index}"].saved_bytes for index in range(5)] == held
    assert result.modules["net.2"].backward_seconds == pytest.approx(
        sum(op.seconds for op in result.ops if op.scope == "net.2" and op.is_backward)
    )
    assert 0 < result.modules["net.2"].backward_seconds < result.modules["net.2"].seconds
    assert "backward ms  held for it" in str(result)


def test_compare_checks_gradients_and_blames_a_backward_pass():
    class Doubled(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.clone())
        backward = staticmethod(lambda context, gradient: gradient * 2)

    model, args, step = step_of(nn.Linear(8, 8), Apply(torch.clone), Residual())
    wrong = copy.deepcopy(model)
    wrong.net[1].function = Doubled.apply
    wrong = scopeir.from_torch(wrong, args, gradients=True)
    for reference in (model, step):
        assert scopeir.compare(reference, step.clone().run_passes("core-aten"), args).outputs_match
        assert not scopeir.compare(reference, wrong, args).outputs_match
    assert scopeir.compare(step, wrong, args).first_divergence in ("net.1", "net.0")
    assert all(parameter.grad is None for parameter in model.parameters())


def test_a_healthy_language_model_raises_no_alarm():
    model, (tokens,), _ = models.llama(8)
    kwargs = {"labels": tokens}
    step = scopeir.from_torch(model, (tokens,), kwargs, gradients=True)
    assert str(scopeir.gradient_flow(step, (tokens,), kwargs)).endswith("no gradient vanishes or explodes")
    assert scopeir.find_nonfinite(step, (tokens,), kwargs) is None
    assert (
        scopeir.compare(step, step.clone().run_passes("decompose"), (tokens,), kwargs).first_divergence
        is None
    )
    assert scopeir.model_info(step)["graph"]["ops_without_cost_rule"] == {}
    assert "layers.7 … layers." in step.show()


def test_a_wrong_backward_pass_is_named_against_the_eager_model():
    class Scaled(nn.Module):
        def __init__(self, factor):
            super().__init__()
            self.factor = factor

        def forward(self, x):
            return x.detach() + (x - x.detach()) * self.factor

    class Loss(nn.Module):
        def forward(self, x):
            return x.square().sum()

    first, last, args = nn.Linear(4, 4), nn.Linear(4, 4), (torch.randn(3, 4),)
    right, wrong = (nn.Sequential(first, Scaled(factor), last, Loss()) for factor in (1.0, 2.0))
    result = scopeir.compare(right, scopeir.from_torch(wrong, args, gradients=True), args)
    assert (result.first_divergence, result.outputs_match) == ("1", False)
