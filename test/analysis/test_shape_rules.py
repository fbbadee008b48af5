import pytest
import torch
import torch.nn.functional as F
from shape_checks import check_shape_rules

import scopeir

CALLS = {
    "views": lambda x: (
        x.flatten(1),
        x.view(-1),
        x.unflatten(1, (-1, 1)),
        x.movedim(0, -1),
        x.mT,
        x[:1].squeeze(),
    ),
    "slices": lambda x: (
        x[1:],
        x[:, -3:],
        x[..., 1:-1:2],
        x[..., -4:3],
        x[:, :100],
        x.diagonal(1, 2, 3),
        x[0],
    ),
    "splits": lambda x: (x.chunk(3, 2), x.split(2, 3), x.tensor_split(2, 3), x.unbind(1), x.unfold(3, 2, 3)),
    "joins": lambda x: (
        torch.cat([x, x], 2),
        torch.stack([x, x], -1),
        x.repeat(2, 1, 1, 1, 3),
        F.pad(x, (1, 2)),
    ),
    "indices": lambda x: (x[:, x[0, 0].long() * 0, :, x[0, 0, 0].long() * 0], x.gather(1, x.long() * 0)),
    "reductions": lambda x: (
        x.sum(),
        x.mean((1, -1), True),
        x.max(2),
        x.topk(1),
        x.diff(),
        torch.var_mean(x, 0),
    ),
    "products": lambda x: (
        x @ x.mT,
        torch.einsum("a...c,a...d->cd...", x, x),
        x[0, 0] @ x[0, 0, 0],
        x + x[0, 0],
    ),
    "windows": lambda x: (
        F.conv2d(x, x[..., :3, :2].clone(), stride=2, padding=1),
        F.conv_transpose2d(x, x.transpose(0, 1)[..., :2, :2].clone(), stride=3, output_padding=1),
        F.max_pool2d(x, 2, 3, 1, ceil_mode=True),
        F.unfold(x, 2, dilation=2),
    ),
    "resizes": lambda x: (
        F.interpolate(x, scale_factor=1.5),
        F.interpolate(x, scale_factor=0.7, mode="bilinear"),
    ),
    "attention": lambda x: F.scaled_dot_product_attention(x, x[..., :2, :], x[..., :2, :3]),
    "spectra": lambda x: torch.fft.irfft(torch.fft.rfft2(x)),
}


@pytest.mark.parametrize("name", CALLS)
def test_rules_agree_with_the_kernels(name):
    program = scopeir.from_torch(CALLS[name], (torch.randn(3, 4, 5, 6),))
    for seed in range(3):
        checked = check_shape_rules(program, seed)
        assert checked and all(checked.values()), checked
