"""A small model that needs no download. `python two_blocks.py out.mlir` compares a saved program with it."""

import sys

import torch
from torch import nn

import scopeir


class ImageBlock(nn.Module):
    def __init__(self, channels_in: int, channels_out: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels_in, channels_out, 3, padding=1)
        self.relu = nn.ReLU()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.relu(self.conv(x))


class FinalBlock(nn.Module):
    def forward(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return a + b


class TwoBlocks(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.image_block1 = ImageBlock(3, 4)
        self.image_block2 = ImageBlock(4, 4)
        self.final_block = FinalBlock()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        first = self.image_block1(x)
        return self.final_block(first, self.image_block2(first))


def build() -> tuple[nn.Module, tuple[torch.Tensor]]:
    torch.manual_seed(0)
    return TwoBlocks().eval(), (torch.randn(1, 3, 8, 8),)


if __name__ == "__main__":
    model, args = build()
    torch.testing.assert_close(scopeir.load(sys.argv[1]).to_module()(*args), model(*args))
    print(f"{sys.argv[1]} equals eager PyTorch")
