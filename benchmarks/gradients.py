"""`gradients=True` against torch's joint forward and backward graph, in CPU time, both warm.

python benchmarks/gradients.py
"""

import contextlib
import statistics

from measure import cpu_seconds

# isort: split
import models
import torch
from torch._functorch.aot_autograd import aot_export_joint_with_descriptors

import scopeir
from scopeir.runtime.inference import forget_inferred


class WithLoss(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model.train()

    def forward(self, *args: torch.Tensor) -> torch.Tensor:
        return self.model(*args)[0].square().mean()


def compare(name: str) -> float:
    model, args, *_ = models.BENCHMARKED[name]()
    model = WithLoss(model)

    def joint() -> None:
        """Export gives the nodes their layers, and the flags that keep transformers from branching on data."""
        exported = torch.export.export(model, args).module()
        with contextlib.ExitStack() as stack:
            aot_export_joint_with_descriptors(stack, exported, args)

    def capture(_: None = None) -> scopeir.Program:
        return scopeir.from_torch(model, args, gradients=True)

    ops = len(capture().nodes())
    ours, theirs = cpu_seconds(capture, forget_inferred), cpu_seconds(joint, repeats=1)
    print(f"{name:12} {ops:6} ops {ours * 1e3:7.0f} ms   torch {theirs * 1e3:7.0f} ms {theirs / ours:6.1f}x")
    return theirs / ours


if __name__ == "__main__":
    print(f"geometric mean {statistics.geometric_mean(list(map(compare, models.BENCHMARKED))):.1f}x")
