"""The ops that torch's own decompositions get wrong or decline, against eager."""

import math

import pytest
import torch
from eager import assert_matches_eager, assert_same
from flop_counts import counted_by_torch
from torch import nn
from torch.export import Dim
from torch.nn import functional as F

import scopeir

CHECKED = "core-aten,verify-shapes"


def with_extremes(*shape):
    x = torch.randn(shape)
    x.view(-1)[1::7], x.view(-1)[4::11] = math.inf, math.nan
    return x


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.GRU(3, 4, 2, batch_first=True, dropout=0.5),
        lambda: nn.LSTM(3, 4, 3, bidirectional=True, dropout=0.3),
        lambda: nn.RNN(3, 4, 2, nonlinearity="relu", bias=False, dropout=0.5),
    ],
)
def test_recurrent_layers_keep_their_dropout(make):
    assert_matches_eager(lambda: (make().train(), (torch.randn(2, 3, 3),)), CHECKED)


@pytest.mark.parametrize("values", [torch.randn, with_extremes])
@pytest.mark.parametrize(
    "options", [{"scale_factor": 1.1}, {"scale_factor": 2.3}, {"size": 4, "align_corners": True}]
)
def test_linear_resizing(values, options):
    def resize(line, volume):
        return F.interpolate(line, mode="linear", **options), F.interpolate(
            volume, mode="trilinear", **options
        )

    assert_matches_eager(lambda: (resize, (values(1, 2, 5), values(1, 1, 3, 12, 5))), CHECKED)


@pytest.mark.parametrize("cells", [1, 2, (3, 5), (7, 1)])
def test_adaptive_max_pooling(cells):
    def make():
        return nn.AdaptiveMaxPool2d(cells, return_indices=True), (with_extremes(2, 4, 8).round(),)

    assert_matches_eager(make, CHECKED)


def test_unbatched_volumes_of_any_layout():
    assert_matches_eager(
        lambda: (lambda x: F.adaptive_max_pool3d(x.permute(0, 3, 1, 2), 2), (torch.randn(2, 4, 4, 4),)),
        CHECKED,
    )


@pytest.mark.parametrize("values", [torch.randn, with_extremes])
def test_margin_losses(values):
    def losses(x, labels):
        return (
            F.multilabel_margin_loss(x, labels, reduction="none"),
            F.multilabel_margin_loss(x[1], labels[1]),
            F.multi_margin_loss(x, labels[:, 0], p=2, weight=torch.arange(4.0), reduction="none"),
        )

    labels = torch.tensor([[3, 0, -1, 1], [1, -1, 0, 0], [2, 2, 0, 1]])
    assert_matches_eager(lambda: (losses, (values(3, 4), labels)), CHECKED)


@pytest.mark.parametrize("ends", [(0.5, 24.7), (3, 2**31 + 100)])
def test_evenly_spaced_integers(ends):
    def make():
        return lambda x: x + torch.linspace(*ends, 12, dtype=torch.int64), (torch.arange(12),)

    assert_matches_eager(make, CHECKED)


def test_an_embedding_bag_with_its_last_offset():
    def make():
        bag = nn.EmbeddingBag(5, 3, mode="sum", include_last_offset=True)
        return bag, (torch.tensor([1, 2, 0, 4]), torch.tensor([0, 1, 4]))

    assert_matches_eager(make, CHECKED)


def test_a_vector_times_a_batch_keeps_its_flops():
    call = torch.matmul, (torch.randn(4), torch.randn(2, 3, 4, 5))
    program = assert_matches_eager(lambda: call, CHECKED)
    flops = scopeir.model_info(program)["modules"][0]["total"]["flops"]
    assert flops == counted_by_torch(*call, {}).get_total_flops() == 240


def test_dynamic_sizes():
    class Head(nn.Module):
        def forward(self, x):
            return (
                F.interpolate(x, scale_factor=1.1, mode="linear"),
                F.adaptive_max_pool1d(x, 1),
                F.nll_loss(x, x.argmax(1), reduction="sum"),
            )

    shapes = [{0: Dim.AUTO, 2: Dim.AUTO}]
    program = scopeir.from_torch(Head(), (torch.randn(2, 3, 20),), dynamic_shapes=shapes)
    module = program.run_passes(CHECKED).to_module()
    for batch, length in ((2, 5), (3, 13), (0, 4)):
        x = torch.randn(batch, 3, length)
        assert_same(module(x), Head()(x))
