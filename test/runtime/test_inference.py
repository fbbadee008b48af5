import pytest
import torch

import scopeir

VIEWS = {
    "diagonal": lambda x: x.diagonal(),
    "a step that equals the example's row": lambda x: x[:, ::4],
    "windows": lambda x: x.unfold(1, 2, 4),
    "constant strides": lambda x: x.as_strided([2, 2], [4, 1]),
    "split": lambda x: x.t().split(2)[0],
}


@pytest.mark.parametrize("view", VIEWS)
def test_the_strides_of_a_view_hold_at_other_sizes(view):
    def forward(x):
        y = VIEWS[view](x * 2)
        return x + sum(stride * 100**dim for dim, stride in enumerate(y.stride()))

    model, x = torch.nn.Module(), torch.randn(5, 3)
    model.forward = forward
    program = scopeir.from_torch(
        model, (torch.randn(6, 4),), dynamic_shapes=({0: "n", 1: "m"},), capture="trace"
    )
    torch.testing.assert_close(program.to_module()(x), forward(x))
