"""Reading a .pt2 archive, against torch.export.load; and reading grows linearly.

python benchmarks/pt2.py
"""

import copy
import sys
import tempfile
from pathlib import Path

from measure import cpu_seconds, in_turns, process_seconds, tool

# isort: split
import models
import torch
from pt2_files import MODEL, members_of, packed, saved

import scopeir


def chain(count: int) -> bytes:
    """An archive with `count` calls, each in a module of its own. torch.export would take minutes."""
    members = members_of(saved(torch.export.export(torch.nn.Tanh(), (torch.ones(2),))))
    graph = members[MODEL]["graph_module"]["graph"]
    (template,), previous = graph["nodes"], graph["inputs"][0]
    graph["nodes"] = []
    for index in range(count):
        node, value = copy.deepcopy(template), {"as_tensor": {"name": f"v{index}"}}
        node["inputs"][0]["arg"], node["outputs"] = previous, [value]
        node["metadata"]["nn_module_stack"] += f";L__self__{index},{index},torch.nn.Tanh"
        graph["tensor_values"][f"v{index}"] = graph["tensor_values"]["input"]
        graph["nodes"].append(node)
        previous = value
    graph["outputs"] = [previous]
    return packed(members)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.pt2"
        path.write_bytes(saved(torch.export.export(*models.gpt2(12))))
        ours, theirs = in_turns(
            lambda: cpu_seconds(lambda: scopeir.load(path), repeats=1),
            lambda: cpu_seconds(lambda: torch.export.load(path), repeats=1),
            rounds=11,
        )
        print(f"GPT-2 x12, {len(scopeir.load(path).nodes())} ops")
        print(f"  in process     {ours:6.3f} s, torch.export.load {theirs:6.3f} s: {theirs / ours:.0f}x")
        script = "import sys, torch, transformers.modeling_outputs; torch.export.load(sys.argv[1])"
        ours, theirs = in_turns(
            process_seconds([tool("opt-tool"), "--pass=name-scopes", path]),
            process_seconds([sys.executable, "-c", script, path]),
            rounds=3,
        )
        print(f"  whole process  {ours:6.3f} s, torch.export.load {theirs:6.3f} s: {theirs / ours:.0f}x")
        for count in (10_000, 100_000):
            path.write_bytes(chain(count))
            seconds = cpu_seconds(lambda: scopeir.load(path), repeats=1)
            print(f"{count:,} ops: {seconds:.2f} s, {seconds / count * 1e6:.0f} us an op")


if __name__ == "__main__":
    main()
