import models
import planted_faults
import pytest
import torch
from torch import nn
from torch.nn import functional

import scopeir

INF = float("inf")


def finding(function, *args, passes=""):
    return scopeir.find_nonfinite(scopeir.from_torch(function, args).run_passes(passes), args)


@pytest.mark.parametrize("passes", ["", "decompose"])
def test_a_planted_nan_is_found(passes):
    case = models.llama()
    planted, named = planted_faults.run_trial(case, scopeir.from_torch(*case), "NaN", passes, seed=1)
    assert named == planted


@pytest.mark.parametrize("passes", ["", "decompose"])
def test_a_bad_weight_a_bad_input_and_a_bad_computation_are_told_apart(passes):
    model, x = nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Linear(2, 2)), torch.ones(1, 2)
    assert finding(model, x, passes=passes) is None
    node = finding(model, x * float("nan"), passes=passes)
    assert (node.scope, node.cause, node.culprit) == ("0", "input", "input")
    model[0].weight.data.fill_(3e38)
    node = finding(model, x, passes=passes)
    assert (node.scope, node.cause, node.culprit) == ("0", "computation", None)
    model[0].weight.data.fill_(1)
    model[2].weight.data[0, 0] = float("nan")
    node = finding(model, x, passes=passes)
    assert (node.scope, node.cause, node.culprit) == ("2", "weight", "2.weight")
    assert sorted(each.nans for each in node.inputs) == [0, 0, 1]
    assert "cause: a bad weight, '2.weight'" in str(node)


def partly_filled(x):
    out = torch.empty(1000, 3)
    for row in range(2):
        out[row] = x
    return out[:2]


HARMLESS = {
    "mask": lambda x: (
        x + torch.full((3,), -INF).triu(1) if x.dim() > 1 else x.masked_fill(x < 0, -INF)
    ).softmax(-1),
    "triangle": lambda x: (x + torch.triu(torch.ones(3, 3) * -INF, 1)).softmax(-1),
    "masked logits": lambda x: x.masked_fill(x < 0, -INF),
    "log of a mask": lambda x: (x + (x > 0).float().log()).softmax(-1),
    "fully masked row": lambda x: functional.scaled_dot_product_attention(
        *[x[None, None, None]] * 3, x[None, :1] > 9
    ),
    "guarded": lambda x: torch.where(x > 0, x.sqrt() * 2, 0),
    "softplus": lambda x: functional.softplus(x * 1000),
    "empty": partly_filled,
    "large but finite": lambda x: x.abs().clamp(max=1) * 3e38,
}


@pytest.mark.parametrize("passes", ["", "decompose", "inference"])
@pytest.mark.parametrize("name", HARMLESS)
def test_no_finding(name, passes):
    assert finding(HARMLESS[name], torch.tensor([1.0, -2.0, 3.0]), passes=passes) is None


def hidden_later(x):
    y = x.sqrt()
    return y.nan_to_num()


def in_place(x):
    y = x.clone()
    y[1:].log_()
    return y


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (hidden_later, "aten.sqrt"),
        (in_place, "aten.log_"),
        (lambda x: (x * 100).exp().tanh(), "aten.exp"),
        (lambda x: (x * 0).log() * 0, "aten.log"),
        (lambda x: (x * 0).log() + 1, "aten.log"),
        (lambda x: x + INF, "aten.add.Tensor"),
        (lambda x: (x * 1e5).half(), "aten.to.dtype"),
        (lambda x: x.masked_fill(x < 9, -INF).softmax(-1), "aten.softmax.int"),
        (lambda x: torch.cond(x.sum() > 0, torch.log, torch.sin, (x,)), "aten.log"),
    ],
)
def test_findings(function, kind):
    node = finding(function, torch.tensor([1.0, -2.0, 3.0]))
    assert (node.kind, node.cause) == (kind, "computation")
    assert node.source.startswith("test_nonfinite.py:")
    assert node.inputs[0].nans == 0


def test_values_by_name():
    model, args, _ = models.two_blocks()
    values = scopeir.intermediate_values(scopeir.from_torch(model, args), "image_block1.*", args)
    assert list(values) == ["image_block1.conv.conv2d", "image_block1.relu.relu"]
    assert torch.equal(values["image_block1.conv.conv2d"], model.image_block1.conv(*args))
    repeated = scopeir.from_torch(lambda x: x.relu_().relu_() + 1, args)
    assert list(scopeir.intermediate_values(repeated, "relu_[1]", args)) == ["relu_[1]"]


@pytest.mark.parametrize("passes", ["", "decompose"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_a_mask_of_the_lowest_float_may_round_to_minus_infinity(passes, dtype):
    def masked(x):
        return x + torch.full((3, 3), torch.finfo(dtype).min, dtype=dtype).triu(1).half()

    x = torch.full((3, 3), -50.0).half()
    assert finding(lambda x: masked(x).softmax(-1), x, passes=passes) is None
    assert finding(masked, x, passes=passes) is not None


def test_an_overflow_in_a_scatter_is_no_mask():
    x = torch.full((4,), 3e38)
    assert finding(lambda x: x.scatter_add(0, x.argsort(), x), x).kind == "aten.scatter_add"
