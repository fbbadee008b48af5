import copy

import pytest
import torch
from eager import assert_same, through_files
from models import NARROW
from torch import nn

import scopeir

BEFORE_AND_AFTER = pytest.mark.parametrize("passes", ["fuse-batch-norm", "decompose,fuse-batch-norm"])


class Net(nn.Module):
    def __init__(self, function=lambda m, x: m.bn(m.layer(x)), **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            self.add_module(name, layer)
            if hasattr(layer, "running_mean"):
                for tensor in (*layer.parameters(), layer.running_mean, layer.running_var):
                    nn.init.uniform_(tensor, 0.5, 1.5) if tensor is not None else None
        self.eval()

    def forward(self, x):
        return self.function(self, x)


def fused(model, shape, passes):
    """The program after the passes, checked against eager, and how many batch norms it still has."""
    x, before = torch.randn(shape), copy.deepcopy(model.state_dict())
    program = scopeir.from_torch(model, (x,)).run_passes(passes, "verify-shapes,verify-provenance")
    for name, tensor in [*program.state_dict().items(), *model.state_dict().items()]:
        assert name not in before or torch.equal(tensor, before[name])
    module = program.to_module()
    for _ in range(2):
        with torch.no_grad():
            assert_same(module(x), model(x))
    return program, sum("batch_norm" in node.kind for node in program.nodes())


@BEFORE_AND_AFTER
@pytest.mark.parametrize(
    ("layer", "bn", "shape"),
    [
        (lambda: nn.Conv1d(4, 6, 3, padding="same"), lambda: nn.BatchNorm1d(6, affine=False), (2, 4, 7)),
        (lambda: nn.Conv2d(4, 6, 3, groups=2, bias=False), lambda: nn.BatchNorm2d(6, eps=0.1), (2, 4, 5, 5)),
        (lambda: nn.Conv3d(4, 4, 2, stride=2), lambda: nn.BatchNorm3d(4), (1, 4, 4, 4, 4)),
        (lambda: nn.ConvTranspose2d(4, 4, 3), lambda: nn.BatchNorm2d(4), (2, 4, 3, 3)),
        (lambda: nn.ConvTranspose1d(4, 6, 3, groups=2, bias=False), lambda: nn.BatchNorm1d(6), (2, 4, 3)),
        (lambda: nn.Linear(4, 4), lambda: nn.BatchNorm1d(4), (3, 4)),
        (lambda: nn.Linear(4, 6, bias=False), lambda: nn.BatchNorm1d(6), (3, 4)),
    ],
)
def test_fuses(layer, bn, shape, passes):
    program, left = fused(Net(layer=layer(), bn=bn()), shape, passes)
    assert left == 0
    assert program.nodes()[-1].scopes == ("layer", "bn")
    assert set(program.state_dict()) == {"layer.fused_weight", "layer.fused_bias", "bn.num_batches_tracked"}


def conv():
    return nn.Conv1d(4, 4, 1)


@BEFORE_AND_AFTER
@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (lambda: Net(layer=nn.Linear(4, 4), bn=nn.BatchNorm1d(4)), (2, 4, 4)),
        (lambda: Net(layer=conv(), bn=nn.BatchNorm1d(4)), (4, 4)),
        (lambda: Net(layer=conv(), bn=nn.BatchNorm1d(4)).train(), (2, 4, 4)),
        (lambda: Net(layer=conv(), bn=nn.BatchNorm1d(4, track_running_stats=False)), (2, 4, 4)),
        (lambda: Net(lambda m, x: m.bn(y := m.layer(x)) + y, layer=conv(), bn=nn.BatchNorm1d(4)), (2, 4, 4)),
        (
            lambda: Net(
                lambda m, x: (m.bn(m.layer(x)), m.bn.running_mean.add_(1))[0],
                layer=conv(),
                bn=nn.BatchNorm1d(4),
            ),
            (2, 4, 4),
        ),
        (
            lambda: Net(
                lambda m, x: m.bn(x @ m.layer.weight), layer=nn.Conv1d(4, 2, 4), bn=nn.BatchNorm1d(4)
            ),
            (2, 4, 4),
        ),
    ],
    ids=[
        "other dimension",
        "unbatched",
        "training",
        "batch statistics",
        "second reader",
        "written",
        "batched",
    ],
)
def test_leaves_alone(model, shape, passes):
    assert "fused_weight" not in str(fused(model(), shape, passes)[0])


@BEFORE_AND_AFTER
def test_shared_and_tied_weights(passes, tmp_path):
    def function(m, x):
        return m.bn(m.layer(m.bn(m.layer(x)))) + m.other(m.layer(x)) + m.other(m.bn(m.tied(x))) + m.tied(x)

    model = Net(function, layer=conv(), tied=conv(), bn=nn.BatchNorm1d(4), other=nn.BatchNorm1d(4))
    model.tied.weight = model.layer.weight
    program, left = fused(model, (2, 4, 3), passes)
    assert left == 0
    state = through_files(program, tmp_path).state_dict()
    assert {"layer.weight", "tied.weight"} <= state.keys()
    assert sum("fused_weight" in name for name in state) == 3


def test_a_channels_last_layer_keeps_its_layout():
    model = Net(
        lambda m, x: m.bn(m.layer(x)).permute(0, 2, 3, 1).view(-1),
        layer=nn.Conv2d(3, 4, 2),
        bn=nn.BatchNorm2d(4),
    )
    assert fused(model.to(memory_format=torch.channels_last), (2, 3, 4, 4), "fuse-batch-norm")[1] == 0


def test_a_written_view_of_the_result_is_no_obstacle():
    model = Net(lambda m, x: m.bn(m.layer(x)).relu_().view(-1), layer=conv(), bn=nn.BatchNorm1d(4))
    assert fused(model, (2, 4, 3), "fuse-batch-norm")[1] == 0


def test_without_weights_a_pair_stays_with_a_warning():
    pair = scopeir.from_torch(Net(layer=conv(), bn=nn.BatchNorm1d(4)), (torch.randn(2, 4, 3),))
    with pytest.warns(scopeir.ScopeIRWarning, match="left layers as they are"):
        assert str(scopeir.parse(str(pair)).run_passes("fuse-batch-norm")) == str(pair)
    alone = scopeir.from_torch(Net(layer=nn.ReLU(), bn=nn.BatchNorm1d(4)), (torch.randn(2, 4, 3),))
    assert len(scopeir.parse(str(alone)).run_passes("inference").nodes()) == 2


@pytest.mark.parametrize("name", NARROW)
@pytest.mark.parametrize("passes", ["inference", "inference{decompose},verify-core-aten"])
def test_inference_on_models(name, passes):
    model, args, kwargs = NARROW[name]()
    captured = scopeir.from_torch(model, args, kwargs)
    program = captured.clone().run_passes(passes, "verify-provenance,verify-shapes")
    assert "decompose" in passes or len(program.nodes()) < len(captured.nodes())
    assert all(node.name and "batch_norm" not in node.kind for node in program.nodes())
    with torch.no_grad():
        assert_same(program.to_module()(*args, **kwargs), model(*args, **kwargs))
