"""`functionalize` against torch's `run_decompositions({})`, and against itself at ten times the size.

Times are CPU time on one thread, without capture on either side. Ours goes through `run_passes`, so it includes
the checks after the pass. Exits with 1 if a target is missed.
"""

import sys
import warnings
from collections.abc import Callable
from typing import Any

from measure import cpu_seconds

# isort: split
import models
import torch
from torch import nn

import scopeir

MIN_SPEEDUP = 50
MAX_GROWTH = 15
Case = tuple[Any, tuple[Any, ...], dict[str, Any]]


class Writes(nn.Module):
    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count
        self.register_buffer("table", torch.zeros(count, 4))

    def case(self) -> Case:
        return self, (torch.randn(4, 4),), {}


class Chain(Writes):
    """Each step takes views of one tensor and writes through them."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = x.clone()
        for step in range(self.count):
            y.t()[step % 4, 1:].add_(1)
        return y


class Nested(Writes):
    """Each write goes through a view of the previous view."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        view = y = x.clone()
        for _ in range(self.count):
            view = view.t().add_(1)
        return y


class LiveViews(Writes):
    """Every row of a buffer is taken first, then written, and read at the end."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        rows = self.get_buffer("table").unbind()
        for row in rows:
            row.add_(x[0])
        return torch.stack(rows)


def ours(case: Case) -> float:
    program = scopeir.from_torch(*case)
    return cpu_seconds(lambda copy: copy.run_passes("functionalize"), program.clone, repeats=5)


def torchs(case: Case) -> float:
    exported = torch.export.export(*case)
    return cpu_seconds(lambda: exported.run_decompositions({}), repeats=2)


def main() -> int:
    warnings.simplefilter("ignore")
    is_met = True
    cases: dict[str, Callable[[], Case]] = {**models.BENCHMARKED, "300 writes to views": Chain(300).case}
    for name, make_case in cases.items():
        own, peer = ours(make_case()), torchs(make_case())
        print(
            f"{name:22} {own * 1000:8.1f} ms, torch {peer * 1000:8.0f} ms: {peer / own:6.0f}x faster",
            flush=True,
        )
        is_met &= peer / own >= MIN_SPEEDUP
    for model in (Chain, Nested, LiveViews):
        small, large = ours(model(500).case()), ours(model(5000).case())
        print(
            f"{model.__name__:10} 500 writes {small * 1000:6.1f} ms, 5000 {large * 1000:6.0f} ms: {large / small:.1f}x"
        )
        is_met &= large / small <= MAX_GROWTH
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
