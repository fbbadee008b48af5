import random

import models
import pytest
import torch
from eager import assert_same, through_files
from hypothesis import given, settings
from pass_orders import random_partition
from torch import nn
from view_programs import check_against_eager, view_programs
from xdsl.passes import ModulePass

import scopeir
from scopeir.core.provenance import make_location
from scopeir.dialects.structure import computing_ops

LAYERS = "outline{scopes=model.layers.*}"


@pytest.fixture(scope="module")
def llama():
    model, (ids,), _ = models.llama(3)
    program = scopeir.from_torch(model, (ids.repeat(2, 1),), dynamic_shapes=({0: "batch", 1: "seq"},))
    return model.requires_grad_(False), ids, program.run_passes("name-scopes")


def origins(program):
    return [(node.kind, node.scope, node.source) for node in program.nodes() if node.kind != "func.call"]


def counts(program):
    return str(program).count("func.func private"), str(program).count("func.call")


def test_equal_layers_share_a_function_and_keep_their_names(llama, tmp_path):
    model, ids, flat = llama
    program = through_files(flat.clone().run_passes("outline{scopes=model.layers.*,*.mlp}"), tmp_path)
    assert counts(program) == (2, 4)
    assert origins(program) == origins(flat)
    assert "model.layers.2.mlp.up_proj.linear" in [node.name for node in program.nodes()]
    assert_same(program.to_module()(ids).logits, model(ids).logits)
    assert str(program.clone().run_passes(LAYERS)) == str(program)
    assert str(program.run_passes("inline")).splitlines()[1:] == str(flat).splitlines()[1:]


@pytest.mark.parametrize(
    "passes", ["core-aten,verify-shapes,verify-provenance", "fuse-linear,fuse-rms-norm,dce"]
)
def test_passes_keep_the_functions(llama, passes):
    model, ids, flat = llama
    program = flat.clone().run_passes(LAYERS, passes)
    assert counts(program) == (1, 3)
    assert sorted(origins(program)) == sorted(origins(flat.clone().run_passes(passes)))
    assert_same(program.to_module()(ids).logits, model(ids).logits)


def test_a_layer_that_a_pass_treats_differently_gets_its_own_function(llama):
    program = llama[2].clone().run_passes(LAYERS, "quantize-weights{bits=8 skip=model.layers.1}")
    assert counts(program) == (2, 3)


def test_reports_and_exports_see_through_calls(llama, tmp_path):
    model, ids, flat = llama
    program = flat.clone().run_passes(LAYERS)
    totals = [scopeir.model_info(version)["modules"][0]["total"] for version in (program, flat)]
    assert totals[0] == totals[1] and totals[0]["flops"] > 0
    name = "model.layers.2.mlp.up_proj.linear"
    assert_same(*(scopeir.intermediate_values(version, name, (ids,)) for version in (program, flat)))
    scopeir.Verifier()(program)
    scopeir.export(program, tmp_path / "net.pt2", to="pt2")
    assert_same(scopeir.load(tmp_path / "net.pt2").to_module()(ids).logits, model(ids).logits)


def test_a_partition_names_its_splits_and_its_parts_run_elsewhere(llama, tmp_path):
    model, ids, flat = llama
    partition = scopeir.Partition(lambda node: node.kind != "aten._softmax")
    program = flat.clone().run_passes("core-aten", partition)
    assert partition.parts == ["part_0", "part_1", "part_2", "part_3"]
    assert [split.node.scope for split in partition.splits] == [
        f"model.layers.{n}.self_attn" for n in range(3)
    ]
    assert str(partition.splits[1]).startswith("@part_1 and @part_2 are split by aten._softmax")
    part = through_files(scopeir.extract(program, "@part_1"), tmp_path)
    assert {name.split(".")[2] for name in part.state_dict()} == {"0", "1"}
    calls = []

    def counted(*args, runner=part.to_module()):  # noqa: B008
        calls.append(args)
        return runner(*args)

    assert_same(program.to_module(functions={"part_1": counted})(ids).logits, model(ids).logits)
    assert len(calls) == 1


def test_a_pipeline_stage_keeps_its_sizes_and_exports(llama, tmp_path):
    _, ids, flat = llama
    stage, inputs, outputs = scopeir.extract_test(flat, "model.layers.[12]", (ids,))
    assert 'model.dims = ["batch", "seq"]' in str(stage) and len(outputs) == 1
    scopeir.export(stage, tmp_path / "stage.pt2", to="pt2")
    assert_same(torch.export.load(tmp_path / "stage.pt2").module()(*inputs.values()), outputs["output"])


def test_a_stage_has_the_ops_between_its_layers():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b, self.c = (nn.Linear(3, 3) for _ in range(3))

        def forward(self, x):
            return self.c(self.b(self.a(x.sin()).relu()).tanh())

    model, x = Net(), torch.randn(2, 3)
    assert_same(
        scopeir.extract(scopeir.from_torch(model, (x,)), ["a", "b"]).to_module()(x),
        model.b(model.a(x).relu()),
    )


def test_branches_that_do_not_depend_on_an_unsupported_op_join_one_part():
    partition = scopeir.Partition(lambda node: node.kind != "aten.sin")
    scopeir.from_torch(lambda x: ((x + 1).sin(), x * 2, x.sin() * 3), (torch.ones(2),)).run_passes(partition)
    assert (partition.parts, partition.splits) == (["part_0"], [])


def test_a_read_stays_before_a_write():
    def function(x):
        y = x * 2
        before = y.sin()
        y.add_(1)
        return before + y

    partition, x = scopeir.Partition(lambda node: node.kind != "aten.sin"), torch.ones(2)
    assert_same(scopeir.from_torch(function, (x,)).run_passes(partition).to_module()(x), function(x))
    assert [split.node.kind for split in partition.splits] == ["aten.sin"]


class RandomLayers(ModulePass):
    name = "random-layers"

    def apply(self, ctx, op):
        rng = random.Random(0)
        for inner in computing_ops(op):
            inner.location = make_location(f"layers.{rng.choice([0, 0, 0, 1, 2])}")


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(view_programs())
@pytest.mark.parametrize("later", ["", "functionalize,cse,fold-views"])
def test_random_programs_with_writes_and_aliases(later, program):
    check_against_eager(program, [RandomLayers(), "outline{scopes=layers.*}", later])
    check_against_eager(program, [random_partition(len(repr(program))), later])


def test_a_small_file_cannot_inline_to_billions_of_ops():
    def function(name, callee):
        call = f"func.call @{callee}(%x) : (tensor<f32>) -> tensor<f32>"
        body = f"%a = {call}\n%b = {call}" if callee else "%b = aten.neg(%x) : tensor<f32>"
        return f"func.func @{name}(%x: tensor<f32>) -> tensor<f32> {{\n{body}\nfunc.return %b : tensor<f32>\n}}\n"

    text = function("forward", "f1") + "".join(
        function(f"f{n}", n < 40 and f"f{n + 1}") for n in range(1, 41)
    )
    with pytest.raises(scopeir.ScopeIRError, match="2,000,000 ops"):
        scopeir.parse(text).to_module()


def test_a_layers_forward_and_backward_ops_are_functions_of_their_own():
    model, x = nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 1), nn.Flatten(0)), torch.ones(1, 2)
    flat = scopeir.from_torch(model, (x,), gradients=True)
    program = flat.clone().run_passes("outline{scopes=1}")
    assert counts(program) == (2, 2)
    assert_same(program.to_module()(x), flat.to_module()(x))


def _function(name, line, result="a"):
    body = f"{line}\nfunc.return %{result} : tensor<2xf32>"
    return f"func.func {name}(%x: tensor<2xf32>) -> tensor<2xf32> {{\n{body}\n}}\n"


_CALL_F = "%a = func.call @f(%x) : (tensor<2xf32>) -> tensor<2xf32>"


def test_a_public_entry_calls_an_empty_function_beside_an_unused_one():
    text = _function("@main", _CALL_F) + _function("private @f", "", "x") + _function("private @g", "", "x")
    module = scopeir.parse(text).run_passes("core-aten").to_module()
    assert module(torch.ones(2)).tolist() == [1, 1]


@pytest.mark.parametrize("use", [scopeir.model_info, scopeir.Program.to_module])
def test_a_lone_function_that_calls_itself_is_refused(use):
    with pytest.raises(scopeir.ScopeIRError, match="@f calls itself"):
        use(scopeir.parse(_function("@f", _CALL_F)))


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Sequential(nn.Linear(4, 3), nn.Flatten(0))

    def forward(self, x):
        return self.inner(x.flatten(0, 1))


def test_a_part_names_a_size_whose_factors_it_cannot_see():
    model, sizes = Tokens(), ({0: "batch", 1: "seq"},)
    part = scopeir.extract(scopeir.from_torch(model, (torch.randn(2, 3, 4),), dynamic_shapes=sizes), "inner")
    assert '["batch_seq"]' in str(part)
    x = torch.randn(7, 4)
    assert_same(part.to_module()(x), model.inner(x))
    assert "?" not in str(part.run_passes("fix-sizes{batch_seq=7}"))


def test_a_function_that_is_called_twice_cannot_run_elsewhere():
    model = nn.Sequential(*(nn.Sequential(nn.Linear(4, 4), nn.Tanh()) for _ in range(2)))
    program = scopeir.from_torch(model, (torch.randn(2, 4),)).run_passes("outline{scopes=*}")
    with pytest.raises(scopeir.ScopeIRError, match="@Sequential is called more than once"):
        program.to_module(functions={"Sequential": torch.tanh})
