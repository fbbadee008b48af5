"""Models whose weights are torchao's tensor subclasses."""

import models
import pytest
import torch
from eager import assert_same, through_files
from torch import nn

import scopeir

ao = pytest.importorskip("torchao.quantization")
CONFIGS = {
    "int8": ao.Int8WeightOnlyConfig,
    "int8 activations": ao.Int8DynamicActivationInt8WeightConfig,
    "int4": lambda: ao.IntxWeightOnlyConfig(weight_dtype=torch.int4, granularity=ao.PerGroup(16)),
    "int4 and int8": lambda: ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(16)),
    "float8": ao.Float8WeightOnlyConfig,
}


@pytest.mark.parametrize("name", CONFIGS)
def test_it_is_captured_saved_and_run(name, tmp_path):
    model, x = nn.Sequential(nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 8)).eval(), torch.randn(2, 3, 32)
    ao.quantize_(model, CONFIGS[name]())
    weight = model[0].weight
    program = through_files(scopeir.from_torch(model, (x,), capture="trace"), tmp_path)
    assert model[0].weight is weight and type(model[0]) is nn.Linear
    assert program.state_dict()["0.weight_qdata"].element_size() == 1
    assert {node.scope for node in program.nodes()} == {"0", "1", "2"}
    assert_same(program.to_module()(x), model(x))
    assert_same(program.run_passes("decompose").to_module()(x), model(x))
    assert not any(node.kind.startswith("torchao") for node in program.nodes())


@pytest.mark.parametrize("capture", ["trace", "export"])
def test_a_llama_of_dynamic_size(capture):
    model, args, _ = models.llama(1)
    ao.quantize_(model, CONFIGS["int8"]())
    sizes = {"input_ids": {1: torch.export.Dim("seq", max=64)}}
    program = scopeir.from_torch(model, args, dynamic_shapes=sizes, capture=capture).run_passes("core-aten")
    ids = torch.randint(100, (1, 5))
    assert_same(program.to_module()(ids).logits, model(ids).logits)
