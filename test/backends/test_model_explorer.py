"""The graph JSON. test/sweeps/model_explorer.py opens it in the real viewer."""

import json

import megengine_cases
import models
import torch
from torch import nn

import scopeir


def graph_of(program, folder):
    scopeir.export(program, folder / "net.json", "model-explorer")
    (graph,) = json.loads((folder / "net.json").read_text())["graphs"]
    nodes = {node["id"]: node for node in graph["nodes"]}
    assert len(nodes) == len(graph["nodes"])
    for edge in (edge for node in graph["nodes"] for edge in node["incomingEdges"]):
        outputs = nodes[edge["sourceNodeId"]]["outputsMetadata"]
        assert edge["sourceNodeOutputId"] in [output["id"] for output in outputs]
    return nodes, graph["groupNodeAttributes"]


def attributes(node):
    return {each["key"]: each["value"] for each in node["attrs"]}


def sources(node):
    return [edge["sourceNodeId"] for edge in node["incomingEdges"]]


def test_scopes_are_layers_and_ops_show_shapes_costs_and_sources(tmp_path):
    program = scopeir.from_torch(*models.two_blocks())
    before = str(program)
    nodes, layers = graph_of(program, tmp_path)
    assert str(program) == before
    conv = nodes["image_block1.conv.conv2d"]
    assert conv["namespace"] == "image_block1/conv"
    assert sources(conv) == ["input:x", "weight:image_block1.conv.weight", "weight:image_block1.conv.bias"]
    shown = attributes(conv)
    assert (shown["shape"], shown["FLOPs"], shown["arg padding"]) == (
        "float32[1, 4, 8, 8]",
        "13.8 K",
        "[1, 1]",
    )
    assert shown["source"] == program.nodes()[0].source
    assert layers["image_block1/conv"]["class"].endswith("Conv2d")
    assert (layers["image_block1"]["FLOPs"], layers[""]["ops"]) == ("13.8 K", "5")
    assert sources(nodes["output:output"]) == ["final_block.add"]


def test_each_call_is_a_layer_and_a_slash_does_not_nest(tmp_path):
    class Twice(nn.Module):
        def __init__(self):
            super().__init__()
            self.add_module("a/b", nn.Linear(2, 2))

        def forward(self, x):
            return getattr(self, "a/b")(getattr(self, "a/b")(x))

    nodes, _ = graph_of(scopeir.from_torch(Twice(), (torch.ones(2),)), tmp_path)
    namespaces = [node["namespace"] for node in nodes.values() if node["label"] == "linear"]
    assert len(set(namespaces)) == 2
    assert "/" not in "".join(namespaces)


def test_the_ops_of_regions_are_connected(tmp_path):
    program = scopeir.parse("""
        func.func @forward(%p: i1, %x: tensor<?xf32>) -> tensor<?xf32> {
          %y = model.cond(%p) : tensor<?xf32> {
            %a = aten.relu(%x) : tensor<?xf32>
            model.yield %a
          } else {
            model.yield %x
          }
          func.return %y : tensor<?xf32>
        }""")
    nodes, _ = graph_of(program, tmp_path)
    assert sources(nodes["cond"]) == ["input:p", "relu", "input:x"]
    assert attributes(nodes["relu"])["shape"] == "float32[?]"


def test_a_megengine_file_keeps_its_own_ops(tmp_path):
    nodes, layers = graph_of(scopeir.load(megengine_cases.FOLDER / "resnet.mge"), tmp_path)
    assert any(attributes(node).get("op", "").startswith("mge.") for node in nodes.values())
    assert layers[""]["FLOPs"] != "0"
