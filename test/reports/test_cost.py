import megengine_cases
import models
import pytest
import torch
import torch.nn.functional as F
from dump_archives import archive
from flop_counts import counted_by_torch
from torch import nn

import scopeir


def total(program):
    return scopeir.model_info(program)["modules"][0]["total"]


def ones(*shapes):
    return tuple(torch.ones(shape) for shape in shapes)


@pytest.mark.parametrize("name", models.NARROW)
def test_flops_of_every_module_equal_torchs_before_and_after_decompose(name):
    model, args, kwargs = models.NARROW[name]()
    counts = counted_by_torch(model, args, kwargs).get_flop_counts()
    root = type(model).__name__
    expected = {key[len(root) + 1 :]: sum(ops.values()) for key, ops in counts.items() if key != "Global"}
    program = scopeir.from_torch(model, args, kwargs)
    for _ in range(2):
        info = scopeir.model_info(program)
        found = {module["path"]: module["total"]["flops"] for module in info["modules"]}
        assert {path: found[path] for path in expected} == expected
        assert info["graph"]["ops_without_cost_rule"] == {}
        assert info["modules"][0]["total"]["parameters"] == sum(p.numel() for p in model.parameters())
        program.run_passes("decompose")


CALLS = {
    "broadcast matmul": (lambda a, b: a @ b, ones((2, 1, 3, 4), (5, 4, 6))),
    "vector times matrix": (lambda a, b: a @ b, ones((4,), (4, 6))),
    "matrix times vector": (lambda a, b: a @ b, ones((3, 4), (4,))),
    "baddbmm": (lambda *x: torch.baddbmm(*x), ones((1,), (2, 3, 4), (2, 4, 5))),
    "einsum": (lambda a, b: torch.einsum("...qd,...kd->...qk", a, b), ones((2, 3, 4), (2, 5, 4))),
    "einsum of three": (lambda *x: torch.einsum("ij,jk,kl", *x), ones((2, 3), (3, 4), (4, 5))),
    "outer einsum": (lambda a, b: torch.einsum("i,j->ij", a, b), ones((3,), (4,))),
    "tensordot": (torch.tensordot, ones((2, 3, 4), (3, 4, 5))),
    "grouped": (nn.Conv2d(4, 6, 3, stride=2, groups=2), ones((2, 4, 9, 9))),
    "unbatched": (nn.Conv1d(4, 6, 3, padding="same"), ones((4, 9))),
    "transposed": (nn.ConvTranspose3d(4, 6, 2, stride=2, groups=2), ones((1, 4, 3, 3, 3))),
    "grouped queries": (
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True),
        ones((2, 4, 5, 8), (2, 2, 7, 8), (2, 2, 7, 6)),
    ),
    "lstm": (nn.LSTM(4, 5, num_layers=2, bidirectional=True), ones((3, 2, 4))),
    "gru": (nn.GRU(4, 5, batch_first=True), ones((3, 2, 4))),
    "encoder layer": (nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(), ones((2, 5, 8))),
}


@pytest.mark.parametrize("case", CALLS)
def test_flops_of_a_call_equal_torchs(case):
    function, args = CALLS[case]
    found = total(scopeir.from_torch(function, args))
    assert found["flops"] == counted_by_torch(function, args).get_total_flops()
    assert found["flops"] + found["other_flops"] > 0
    assert not found["ops_without_cost_rule"]


def test_an_op_without_a_rule_is_listed():
    info = scopeir.model_info(scopeir.from_torch(lambda x: torch.linalg.inv(x).relu(), (torch.eye(3),)))
    assert info["graph"]["ops_without_cost_rule"] == {"aten.linalg_inv": 1}
    assert [(op["flops"], op["other_flops"]) for op in info["graph"]["ops"]] == [(None, None), (0, 9)]


@pytest.mark.parametrize("passes", ["", "decompose"])
def test_dynamic_sizes_cost_what_the_example_does_or_the_sizes_given(passes, tmp_path):
    model, (image,), _ = models.resnet()
    dims = ({2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC},)
    scopeir.from_torch(model, (image,), dynamic_shapes=dims).run_passes(passes).save(
        path := tmp_path / "net.mlir"
    )
    height, width = scopeir.model_info(path)["sizes"]
    for sizes, example in ((None, image), ({height: 97, width: 130}, torch.ones(1, 3, 97, 130))):
        info = scopeir.model_info(path, sizes=sizes)
        assert list(info["sizes"].values()) == list(example.shape[2:])
        assert info["modules"][0]["total"]["flops"] == counted_by_torch(model, (example,)).get_total_flops()
    marked = {module["path"]: module["total"]["size_dependent"] for module in info["modules"]}
    assert "flops" in marked[""] and "flops" not in marked["classifier"]
    with pytest.raises(scopeir.ScopeIRError, match="no size 'depth'"):
        scopeir.model_info(path, sizes={"depth": 3})


def test_calls_cost_what_their_functions_do():
    program = scopeir.from_torch(*models.llama())
    assert total(program.clone().run_passes("outline{scopes=model.layers.*}")) == total(program)


def ops_of(text):
    info = scopeir.model_info(scopeir.parse(text))
    return info, [(op["activation_bytes"], op["live_bytes"]) for op in info["graph"]["ops"]]


def test_views_and_in_place_results_share_memory_and_dead_values_free_it():
    info, memory = ops_of("""
        model.param @w : tensor<100xf32>
        func.func @forward(%x: tensor<100xf32>) -> tensor<f32> {
          %w = model.get @w : tensor<100xf32>
          %t = aten.view(%w, [100]) : tensor<100xf32>
          %a = aten.mul.Tensor(%x, %t) : tensor<100xf32> loc("one")
          %v = aten.view(%a, [10, 10]) : tensor<10x10xf32> loc("one")
          %i = aten.relu_(%v) : tensor<10x10xf32> loc("one")
          %b = aten.exp(%i) : tensor<10x10xf32> loc("two.inner")
          %s = aten.sum(%b) : tensor<f32> loc("two")
          func.return %s : tensor<f32>
        }""")
    assert memory == [(0, 400), (400, 800), (0, 800), (0, 800), (400, 1200), (4, 804)]
    figures = {m["path"]: (m["own"]["peak_bytes"], m["total"]["peak_bytes"]) for m in info["modules"]}
    assert figures == {"": (400, 1200), "one": (800, 800), "two": (804, 1200), "two.inner": (1200, 1200)}


def test_a_map_counts_every_row_and_keeps_outer_values_alive():
    info, memory = ops_of("""
        func.func @forward(%x: tensor<5x2x2xf32>) -> tensor<5x2x2xf32> {
          %m = aten.ones([2, 2]) : tensor<2x2xf32>
          %y = model.map(%x) : tensor<5x2x2xf32> {
          ^bb0(%row: tensor<2x2xf32>):
            %p = aten.mm(%row, %m) : tensor<2x2xf32>
            %q = aten.relu(%p) : tensor<2x2xf32>
            model.yield %q
          }
          func.return %y : tensor<5x2x2xf32>
        }""")
    assert info["modules"][0]["total"]["flops"] == 5 * 16
    assert memory == [(16, 96), (80, 176), (80, 192), (80, 208)]
    assert info["graph"]["ops"][1]["ir"].endswith("{...}")


def test_quantized_layers_cost_what_their_float_forms_do(tmp_path):
    (tmp_path / "quantized.pt").write_bytes(archive("quantized"))
    args = ones((1, 3, 4, 4))
    found = total(scopeir.load(tmp_path / "quantized.pt", args))
    floats = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(16, 4))
    assert found["flops"] == counted_by_torch(floats, args).get_total_flops()
    assert not found["ops_without_cost_rule"]


@pytest.mark.parametrize("name", megengine_cases.NAMES)
def test_the_totals_of_a_megengine_file_are_its_models(name):
    case = megengine_cases.Case(name)
    found, model = total(case.file), case.build()[0]
    feeds = {name: torch.from_numpy(array) for name, array in zip(case.input_names, case.inputs)}
    assert (
        found["flops"] == counted_by_torch(scopeir.load(case.file).to_module(), (), feeds).get_total_flops()
    )
    is_folded = name in (
        "fused",
        "resnet_optimized",
        "checked",
        "defaults_v1",
    )  # By MegEngine, as it dumped them.
    if hasattr(model, "parameters") and not is_folded:
        assert found["parameters"] == sum(parameter.size for parameter in model.parameters())


@pytest.mark.parametrize("options", ["", "{bits=4 group-size=16}"])
def test_quantizing_changes_neither_parameters_nor_flops(options):
    program = scopeir.from_torch(*models.llama(1))
    before, after = total(program), total(program.run_passes(f"quantize-weights{options}"))
    assert (after["parameters"], after["flops"]) == (before["parameters"], before["flops"])


def test_a_file_without_an_example_is_costed_at_everyday_sizes():
    text = """func.func @forward(%x: tensor<?x?x4xf32> {model.dims = ["batch", "seq"]},
        %w: tensor<4x4xf32>) -> tensor<?x?x4xf32> {
      %y = aten.matmul(%x, %w) : tensor<?x?x4xf32> loc("fc")
      func.return %y : tensor<?x?x4xf32>
    }"""
    info = scopeir.model_info(scopeir.parse(text))
    assert (info["sizes"], info["modules"][0]["total"]["flops"]) == ({"batch": 1, "seq": 224}, 224 * 32)
    assert "--size" in info["warnings"][0]
