"""`Partition` against fx's CapabilityBasedPartitioner on a narrow Llama x32 in Core ATen, and at ten times the size.

Everything but softmax and asserts is supported. Both sides find the parts and outline them. Exits with 1 if a
target is missed.
"""

import argparse
import sys
import warnings

from measure import cpu_seconds

# isort: split
import models
import torch
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner
from torch.fx.passes.operator_support import create_op_support

import scopeir

MIN_SPEEDUP = 30
MAX_GROWTH = 15


def is_supported(name: str) -> bool:
    return "softmax" not in name and "assert" not in name


def ours(layers: int) -> tuple[float, int]:
    program = scopeir.from_torch(*models.llama(layers)).run_passes("core-aten")
    partition = scopeir.Partition(lambda node: is_supported(node.kind))
    return cpu_seconds(lambda copy: copy.run_passes(partition), program.clone), len(partition.parts)


def theirs(layers: int) -> tuple[float, int]:
    module = torch.export.export(*models.llama(layers)).run_decompositions().graph_module
    support = create_op_support(lambda _, node: node.op == "call_function" and is_supported(str(node.target)))
    partitioner = CapabilityBasedPartitioner(module, support, allows_single_node_partition=True)
    return cpu_seconds(partitioner.partition_and_fuse, repeats=1), len(list(module.children()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=32)
    layers = parser.parse_args().layers
    warnings.simplefilter("ignore")
    (small, parts), (large, _), (peer, peer_parts) = ours(layers), ours(10 * layers), theirs(layers)
    print(
        f"Partition: {small:.2f} s, {parts} parts; fx: {peer:.1f} s, {peer_parts} parts; {peer / small:.0f}x"
    )
    print(f"at ten times the layers: {large:.2f} s, {large / small:.1f} times as long")
    return int(peer < MIN_SPEEDUP * small or large > MAX_GROWTH * small)


if __name__ == "__main__":
    sys.exit(main())
