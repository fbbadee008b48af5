"""The ONNX file: names, weights, state, control flow, checks and refusals."""

import json
import sys
from pathlib import Path
from unittest import mock

import handoff_cases
import models
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from eager import assert_same
from onnx_checks import TOLERANCES, assert_onnx_matches, checked_runner, exported
from torch import nn
from torch.export import Dim

import scopeir
from scopeir.backends.onnx import files
from scopeir.backends.onnx.ops import TRANSLATIONS
from scopeir.tools.cli import main


def metadata(proto):
    return {entry.key: entry.value for entry in proto.metadata_props}


def op_types(model):
    return [node.op_type for node in model.graph.node]


def sizes_of(info):
    return [dim.dim_param or dim.dim_value for dim in info.type.tensor_type.shape.dim]


def session(folder):
    return onnxruntime.InferenceSession(folder / "net.onnx")


def test_each_node_has_its_ops_name_scope_and_line(tmp_path):
    program = scopeir.from_torch(*models.two_blocks())
    before = str(program)
    nodes = exported(program, tmp_path).graph.node
    assert str(program) == before
    assert [(node.name, metadata(node)) for node in nodes] == [
        (node.name, {"scope": node.scope, "source": node.source})
        for node in program.run_passes("name-scopes").nodes()
    ]


def test_names_are_unique_and_survive_a_new_layer(tmp_path):
    names = []
    for layers in (1, 2):
        nodes = exported(scopeir.from_torch(*models.llama(layers)), tmp_path).graph.node
        assert all(node.name.startswith(metadata(node)["scope"]) for node in nodes)
        names.append({node.name for node in nodes})
        assert len(names[-1]) == len(nodes)
    assert names[0] < names[1]
    first = (tmp_path / "net.onnx").read_bytes()
    scopeir.export(scopeir.from_torch(*models.llama(2)), tmp_path / "net.onnx")
    assert (tmp_path / "net.onnx").read_bytes() == first


@pytest.mark.parametrize("external_data", [None, True])
def test_weights_keep_their_names_and_values_and_are_stored_once(external_data, tmp_path):
    model, args, _ = models.gpt2(1)
    graph = exported(scopeir.from_torch(model, args), tmp_path, external_data=external_data).graph
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    assert "lm_head.weight" not in stored
    for name, weight in model.named_parameters():
        np.testing.assert_array_equal(stored[name], weight.detach())
    assert (tmp_path / "net.onnx.data").exists() == bool(external_data)
    (logits,) = session(tmp_path).run(["logits"], {"input_ids": args[0].numpy()})
    assert_same(torch.from_numpy(logits), model(*args).logits, **TOLERANCES)


def test_a_model_past_the_limit_gets_external_data(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 10_000)
    program = scopeir.from_torch(nn.Linear(64, 64), (torch.ones(1, 64),))
    with pytest.raises(scopeir.ScopeIRError, match="cannot hold 2 GB"):
        scopeir.export(program, tmp_path / "net.onnx", external_data=False)
    assert list(tmp_path.iterdir()) == []
    for _ in range(2):
        exported(program, tmp_path)
    assert (tmp_path / "net.onnx").stat().st_size < 2000 < (tmp_path / "net.onnx.data").stat().st_size


@pytest.mark.parametrize("opset", range(18, 24))
@torch.no_grad()
def test_composites_stay_whole_where_the_opset_has_them(opset, tmp_path):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.norms = nn.Sequential(nn.GroupNorm(2, 4), nn.RMSNorm(8), nn.LayerNorm(8), nn.GELU())
            self.lstm = nn.LSTM(8, 3, 2, bidirectional=True, batch_first=True)

        def forward(self, x):
            x = self.norms(x)
            return self.lstm(nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)[0])

    model, x = Net().eval(), torch.randn(2, 4, 3, 8)
    assert_onnx_matches(model, [(x,)], opset=opset)
    found = op_types(exported(scopeir.from_torch(model, (x,)), tmp_path, opset=opset))
    since = {"LayerNormalization": 18, "LSTM": 18, "Gelu": 20, "GroupNormalization": 21}
    since |= {"Attention": 23, "RMSNormalization": 23}
    assert {name for name in since if name in found} == {name for name in since if since[name] <= opset}


@pytest.mark.parametrize("name", ["llama", "bert", "resnet"])
@torch.no_grad()
def test_narrow_models_match_eager(name):
    model, args, kwargs = models.NARROW[name]()
    runner = checked_runner(scopeir.from_torch(model, args, kwargs))
    assert_same(runner(*args, **kwargs), model(*args, **kwargs), **TOLERANCES)


@pytest.mark.parametrize("case", [handoff_cases.sizes, handoff_cases.branching, handoff_cases.odd])
def test_numbers_control_flow_and_odd_names(case):
    model, (first, *rest) = case()
    assert_onnx_matches(model, [(first, *rest), (-first, *rest)], getattr(case, "dynamic_shapes", None))


def test_control_flow_becomes_if_and_loop(tmp_path):
    found = op_types(exported(scopeir.from_torch(*handoff_cases.branching()), tmp_path))
    assert (found.count("If"), found.count("Loop")) == (1, 2)


def test_a_loop_may_change_the_sizes_that_it_carries():
    program = scopeir.parse("""
        func.func @forward(%x: tensor<?xf32> {model.dims = ["n"]}) -> tensor<?xf32> {
          %y = model.while_loop(%x) : tensor<?xf32> {
          ^bb0(%a: tensor<?xf32>):
            %m = aten.mean(%a) : tensor<f32>
            %c = aten.gt.Scalar(%m, 0.2) : tensor<i1>
            model.yield %c
          } do {
          ^bb0(%b: tensor<?xf32>):
            %z = aten.zeros_like(%b) : tensor<?xf32>
            %j = aten.cat([%b, %z]) : tensor<?xf32>
            model.yield %j
          }
          func.return %y : tensor<?xf32>
        }""")
    for x in (torch.ones(3), torch.zeros(2)):
        assert_same(checked_runner(program)(x), program.to_module()(x))


@torch.no_grad()
def test_written_state_is_an_input_and_an_output(tmp_path):
    model, (x,) = handoff_cases.stateful()
    program = scopeir.from_torch(model, (x,), dynamic_shapes=handoff_cases.stateful.dynamic_shapes)
    proto = exported(program, tmp_path)
    assert {info.name: sizes_of(info) for info in proto.graph.input} == {"x": ["batch", 4], "total": [4]}
    assert {info.name: sizes_of(info) for info in proto.graph.output} == {
        "y": ["batch", 4],
        "mean": [4],
        "x.new": ["batch", 4],
        "total.new": [4],
    }
    assert json.loads(metadata(proto)["writes"]) == {"x.new": "x", "total.new": "total"}
    runner, total = scopeir.compile(program, "onnxruntime"), model.total.numpy().copy()
    for batch in (3, 5):
        x = torch.randn(batch, 4)
        (total,) = session(tmp_path).run(["total.new"], {"x": x.numpy(), "total": total})
        assert_same(runner(x.clone()), model(x), **TOLERANCES)
        assert_same(torch.from_numpy(total), model.total, **TOLERANCES)
    assert_same(runner.state_dict(), dict(model.state_dict()), **TOLERANCES)


class Overlapping(nn.Module):
    def __init__(self, written, read):
        super().__init__()
        whole = torch.arange(6.0).view(2, 3)
        views = {"whole": whole, "row": whole[0], "last": whole[1], "column": whole[:, 1]}
        for name, view in views.items():
            self.register_buffer(name, view)
        self.names = written, read

    def forward(self, x):
        written, read = (getattr(self, name) for name in self.names)
        before = read * 1
        written.add_(x)
        return before


@pytest.mark.parametrize("names", [("whole", "row"), ("row", "whole"), ("row", "column"), ("row", "last")])
def test_state_that_is_written_through_another_tensor_comes_out_too(names, tmp_path):
    model, x = Overlapping(*names), torch.ones(())
    assert_onnx_matches(Overlapping(*names), [(x,), (x,)])
    program = scopeir.from_torch(model, (x,))
    scopeir.export(program, tmp_path / "net.mlir", to="torch-mlir")
    exported(program, tmp_path)
    runtime = session(tmp_path)
    inputs = {"x": x.numpy()} | {name: tensor.clone().numpy() for name, tensor in model.state_dict().items()}
    for _ in range(3):
        output, *written = runtime.run(None, {item.name: inputs[item.name] for item in runtime.get_inputs()})
        inputs |= {
            item.name.removesuffix(".new"): new for item, new in zip(runtime.get_outputs()[1:], written)
        }
        assert output.tolist() == model(x).tolist()


def test_state_under_a_written_input_is_refused_in_a_file(tmp_path):
    model = Overlapping("whole", "row")
    program = scopeir.from_torch(lambda x: x.add_(1) + model.whole, (model.row,))
    with pytest.raises(scopeir.ScopeIRError, match="shares memory with an input"):
        scopeir.export(program, tmp_path / "net.onnx")


def test_the_file_fails_on_sizes_and_values_that_the_program_refuses(tmp_path):
    def model(x, y):
        torch._assert_async(y[0] > 0, "y must start above 0")
        return x[::2] + y

    n = Dim("n", min=2, max=4)
    exported(
        scopeir.from_torch(model, (torch.ones(6), torch.ones(3)), dynamic_shapes=({0: 2 * n}, {0: n})),
        tmp_path,
    )
    runtime = session(tmp_path)
    assert runtime.run(None, {"x": np.ones(8, "f"), "y": np.ones(4, "f")})[0].tolist() == [2] * 4
    for x, y, message in [
        (10, [1] * 5, "n <= 4"),
        (5, [1] * 3, r"to be 2\*n"),
        (6, [0] * 3, "must start above"),
    ]:
        with pytest.raises(Exception, match=message):
            runtime.run(None, {"x": np.ones(x, "f"), "y": np.array(y, "f")})


def test_outputs_that_are_inputs_weights_or_each_other(tmp_path):
    weight = torch.randn(2)

    def model(x):
        y = x + 1
        return {"x": x, "weight": weight, "y": y, "again": y, "count": x.sum().item()}

    assert_onnx_matches(model, [(torch.ones(2),)])
    outputs = exported(scopeir.from_torch(model, (torch.ones(2),)), tmp_path).graph.output
    assert [info.name for info in outputs] == ["x_1", "weight", "y", "again", "count"]


CUSTOM = """
    aten.schema "my::gate(Tensor x, float slope=1.) -> Tensor"
    func.func @forward(%x: tensor<2xf64>) -> tensor<2xf64> {
      %a = my.gate(%x, slope = 0.5) : tensor<2xf64> loc("stem"("net.py":3:0))
      %b = aten.acos(%a) : tensor<2xf64> loc("head"("net.py":4:0))
      %c = my.gate(%b) : tensor<2xf64> loc("tail"("net.py":3:0))
      func.return %c : tensor<2xf64>
    }"""


def test_all_refusals_come_at_once_and_nothing_is_written(tmp_path):
    with pytest.raises(scopeir.ScopeIRError) as caught:
        scopeir.export(scopeir.parse(CUSTOM), tmp_path / "net.onnx")
    for part in (
        "'my.gate'",
        "'stem' (net.py:3)",
        "also in 'tail'",
        "no Acos for float64",
        "'head' (net.py:4)",
    ):
        assert part in str(caught.value)
    assert list(tmp_path.iterdir()) == []


def test_users_translate_their_own_ops(tmp_path):
    program, x = scopeir.parse(CUSTOM), torch.tensor([0.2, -0.4], dtype=torch.float64)
    translations = {
        "my.gate": lambda onnx, x, slope: onnx.Tanh(x) * slope,
        torch.ops.aten.acos: lambda _, x: -x,
    }
    assert_same(checked_runner(program, translations=translations)(x), (-x.tanh() / 2).tanh())
    translations["my.gate"] = lambda onnx, x, slope: onnx.node("Gate", x, domain="my.company", slope=slope)
    proto = exported(program, tmp_path, translations=translations)
    assert (proto.graph.node[0].name, proto.opset_import[1].domain) == ("stem.gate", "my.company")
    translations["my.gate"] = lambda onnx, x: x
    with pytest.raises(scopeir.ScopeIRError, match="translation of 'my.gate' failed: TypeError"):
        exported(program, tmp_path, translations=translations)


def test_the_command_exports_text_and_megengine_files(tmp_path):
    (tmp_path / "net.mlir").write_text(CUSTOM)
    (tmp_path / "gates.py").write_text(
        "TRANSLATIONS = {'my.gate': lambda _, x, slope: x * slope, 'acos': lambda _, x: x}"
    )
    output = ["-o", str(tmp_path / "net.onnx")]
    assert (
        main(["export", str(tmp_path / "net.mlir"), *output, "--translations", str(tmp_path / "gates.py")])
        == 0
    )
    assert op_types(onnx.load(tmp_path / "net.onnx")) == ["Mul", "Mul"]
    source = Path(__file__).parent.parent / "frontends/megengine/cases/resnet.mge"
    assert main(["export", str(source), "--to", "onnx", "--opset", "18", *output]) == 0
    assert "Conv" in op_types(onnx.load(tmp_path / "net.onnx"))


def test_bad_requests_name_the_way_out(tmp_path, monkeypatch):
    program = scopeir.from_torch(torch.relu, (torch.ones(2),))
    with pytest.raises(scopeir.ScopeIRError, match="from 18 to 23"):
        scopeir.export(program, tmp_path / "net.onnx", opset=17)
    with pytest.raises(scopeir.ScopeIRError, match="no option 'flags'; it is for iree"):
        scopeir.export(program, tmp_path / "net.onnx", flags=["-O3"])
    with pytest.raises(scopeir.ScopeIRError, match="did you mean 'onnxruntime'"):
        scopeir.compile(program, "onnx-runtime")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(scopeir.ScopeIRError, match=r"pip install 'scopeir\[onnx\]'"):
        scopeir.compile(program, "onnxruntime")


def test_the_runtimes_times_fall_on_layers():
    model, args, _ = models.two_blocks()
    times = scopeir.compile(scopeir.from_torch(model, args), "onnxruntime").time_nodes(args, 2)
    convolutions = [time.origin.scope for time in times if "Conv" in time.kind]
    assert convolutions == ["image_block1.conv", "image_block2.conv"]


@torch.no_grad()
def test_a_cache_has_the_names_that_onnx_runtimes_users_know(tmp_path):
    model, (ids,), _ = models.llama(2)
    program = scopeir.from_transformers(model)
    graph = exported(program, tmp_path).graph
    entries = ["0.key", "0.value", "1.key", "1.value"]
    assert {info.name: sizes_of(info) for info in graph.input} == {
        "input_ids": ["batch", "seq"],
        "attention_mask": ["batch", "past + seq"],
        "position_ids": ["batch", "seq"],
        **{f"past_key_values.{entry}": ["batch", 2, "past", 8] for entry in entries},
    }
    assert [info.name for info in graph.output] == ["logits", *(f"present.{entry}" for entry in entries)]
    options = {"max_new_tokens": 5, "do_sample": False}
    assert_same(checked_runner(program).generate(ids, **options), model.generate(ids, **options))


@pytest.mark.parametrize(("bits", "share"), [(8, 0.3), (4, 0.2)])
def test_quantized_weights_stay_small(bits, share, tmp_path):
    model, ids = nn.Sequential(nn.Embedding(256, 256), nn.Linear(256, 256)), torch.tensor([[1, 200]])
    program = scopeir.from_torch(model, (ids,)).run_passes(f"quantize-weights{{bits={bits}}}")
    exported(program, tmp_path)
    assert (tmp_path / "net.onnx").stat().st_size < share * 2 * 256 * 256 * 4
    assert_same(checked_runner(program)(ids), program.to_module()(ids), **TOLERANCES)


@torch.no_grad()
def test_functions_and_spelled_out_norms(tmp_path):
    model, args, _ = models.llama(2)
    program = scopeir.from_torch(model, args).run_passes("outline{scopes=model.layers.*}")
    nodes = exported(program, tmp_path, opset=23).graph.node
    assert [node.name for node in nodes if node.op_type == "RMSNormalization"][2:] == [
        "model.layers.1.input_layernorm.rms_norm",
        "model.layers.1.post_attention_layernorm.rms_norm",
        "model.norm.rms_norm",
    ]
    assert_same(checked_runner(program, opset=23)(*args), model(*args), **TOLERANCES)


def test_a_program_of_gradients():
    torch.manual_seed(0)
    layers = [nn.Embedding(5, 9), nn.Conv2d(2, 4, 3, 2, 1, groups=2), nn.GroupNorm(2, 4), nn.BatchNorm2d(4)]
    layers += [
        nn.ConvTranspose2d(4, 2, 3, 2, 1, 1, dilation=2),
        nn.GELU(),
        nn.AvgPool2d(3, 2, 1, ceil_mode=True),
    ]
    layers += [nn.MaxPool2d(2, 1), nn.AdaptiveAvgPool2d((3, 4)), nn.LayerNorm(4), nn.Linear(4, 2)]
    model, x = nn.Sequential(*layers), torch.randint(5, (2, 2, 8))
    model.register_forward_hook(lambda _, args, output: output.pow(3).sum())
    program = scopeir.from_torch(model, (x,), gradients=True)
    assert_same(checked_runner(program)(x), program.to_module()(x), **TOLERANCES)


def test_a_gradient_is_refused_and_not_lost():
    x = torch.ones(2, requires_grad=True)
    y = scopeir.compile(scopeir.from_torch(torch.relu, (x,)), "onnxruntime")(x)
    with pytest.raises(scopeir.ScopeIRError, match="autograd cannot go through"):
        (y + x).sum().backward()


def test_values_of_layers_come_from_the_runtime():
    model, args, _ = models.two_blocks()
    program = scopeir.from_torch(model, args)
    found, expected = (
        scopeir.intermediate_values(program, "*.conv.*", args, backend=b) for b in ("onnxruntime", "torch")
    )
    assert len(found) == 2
    assert_same(found, expected, **TOLERANCES)


def test_a_nan_that_only_the_runtime_makes_is_found():
    model, x = nn.Sequential(nn.Linear(2, 2), nn.ReLU(inplace=True), nn.Softplus()), torch.ones(1, 2)
    program = scopeir.from_torch(model, (x,))
    assert scopeir.find_nonfinite(program, (x,), backend="onnxruntime") is None
    with mock.patch.dict(TRANSLATIONS, {"aten.softplus": lambda onnx, x, *_: onnx.Sqrt(-x - 1)}):
        assert scopeir.find_nonfinite(program, (x,), backend="onnxruntime").name == "2.softplus"


def test_a_translation_comes_before_a_built_in_rule(tmp_path):
    program = scopeir.from_torch(lambda x: x.erfc(), (torch.ones(2),))
    model = exported(program, tmp_path, translations={"aten.erfc": lambda onnx, x: 1 - onnx.Erf(x)})
    assert [node.op_type for node in model.graph.node] == ["Erf", "Sub"]
