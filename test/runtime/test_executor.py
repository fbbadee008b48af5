import copy
import io
import subprocess
import sys

import models
import pytest
import torch
from eager import assert_matches_eager, assert_same

import scopeir
from scopeir import ScopeIRError
from scopeir.runtime.quick_calls import BINDINGS


@torch.library.custom_op("executor_test::split_scale", mutates_args=())
def split_scale(x: torch.Tensor, factor: float = 2.0, bias: torch.Tensor | None = None) -> list[torch.Tensor]:
    return [x * factor, x + (0 if bias is None else bias)]


split_scale.register_fake(lambda x, factor=2.0, bias=None: [torch.empty_like(x), torch.empty_like(x)])


@pytest.fixture(scope="module")
def module():
    return scopeir.from_torch(
        lambda x, scale=2, *, pair: x * scale + pair[0], (torch.ones(2, 3),), {"pair": [torch.ones(3)]}
    ).to_module()


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((torch.ones(3, 3),), {}, r"'x' must have shape \[2, 3\], got \[3, 3\]"),
        ((torch.ones(2, 3).double(),), {}, "'x' must have dtype float32, got float64"),
        ((1.0,), {}, "'x' must be a torch.Tensor, got a float"),
        ((), {}, "the input 'x' is missing"),
        ((torch.ones(2, 3), 2.0), {}, "'scale' was 2 at capture and is fixed in the program, got 2.0"),
        ((torch.ones(2, 3),), {"scal": 2}, "no input 'scal'; did you mean 'scale'"),
        ((torch.ones(2, 3),), {"pair": []}, "'pair' must be a list with 1 items"),
        ((torch.ones(2, 3), 2, 3), {}, "got 3 positional inputs"),
    ],
)
def test_calls_are_checked(module, args, kwargs, message):
    with pytest.raises(ScopeIRError, match=message):
        module(*args, **({"pair": [torch.ones(3)]} | kwargs))


def test_a_custom_op_travels_with_its_schema(tmp_path):
    program = assert_matches_eager(
        lambda: (lambda x: split_scale(x, bias=x), (torch.randn(3),)), "name-scopes", folder=tmp_path
    )
    assert [(node.kind, node.name) for node in program.nodes()] == [
        ("executor_test.split_scale", "split_scale")
    ]
    with pytest.raises(ScopeIRError, match="not registered with torch in this process; import the library"):
        scopeir.parse(str(program).replace("executor_test", "elsewhere")).to_module()


def test_the_module_is_an_ordinary_one():
    model, args, _ = models.two_blocks()
    module = scopeir.from_torch(copy.deepcopy(model), args).to_module()
    assert isinstance(module.graph_module, torch.fx.GraphModule)
    assert "aten.conv2d" in module.code
    duplicate = copy.deepcopy(module)
    torch.nn.init.zeros_(model.image_block2.conv.weight)
    duplicate.load_state_dict(model.state_dict(), assign=True)
    assert_same(duplicate(*args), model(*args))
    assert not torch.equal(module(*args), model(*args))

    batch = scopeir.from_torch(
        model, (torch.randn(2, 3, 8, 8),), dynamic_shapes=({0: torch.export.Dim("n")},)
    ).to_module()
    exported = torch.export.export(
        batch, (torch.randn(2, 3, 8, 8),), dynamic_shapes={"x": {0: torch.export.Dim("n")}}
    )
    torch.export.save(exported, io.BytesIO())
    assert_same(exported.module()(x := torch.randn(5, 3, 8, 8)), model(x))
    assert_same(torch.export.export(duplicate, args, strict=True).module()(*args), model(*args))


def test_an_output_class_comes_back_as_a_dict_where_it_is_not_registered(tmp_path):
    model, args, _ = models.gpt2(1)
    program = scopeir.from_torch(model, args)
    assert type(program.to_module()(*args)) is type(model(*args))
    program.save(tmp_path / "gpt2.mlir")
    code = (
        "import sys, torch, scopeir;"
        "out = scopeir.load('gpt2.mlir').to_module()(input_ids=torch.zeros(1, 16, dtype=torch.long));"
        "assert type(out) is dict and list(out) == ['logits'] and 'transformers' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path)


@pytest.mark.parametrize(
    ("declaration", "call"),
    [
        ("", 'aten.from_file("secret.bin", size = 1) : tensor<1xf32>'),
        (
            'aten.schema "aten::save(t item, str filename) -> Tensor"',
            'aten.save(1, "out.bin") : tensor<1xf32>',
        ),
        ('aten.schema "load_library::x(str path) -> Tensor"', 'load_library.x("lib.so") : tensor<1xf32>'),
    ],
)
def test_ops_that_reach_outside_the_program_are_never_run(declaration, call):
    text = f"{declaration}\nfunc.func @forward() {{\n  %0 = {call}\n  func.return\n}}"
    with pytest.raises(ScopeIRError, match="never run|not registered"):
        scopeir.parse(text).to_module()


@pytest.mark.parametrize("number", [complex(0, float("nan")), complex(float("inf"), 1), complex(-0.0, -0.0)])
def test_complex_constants_are_exact(number):
    def fill(x):
        return torch.view_as_real(torch.full_like(x, number))

    x = torch.ones(2, dtype=torch.complex64)
    module = scopeir.from_torch(fill, (x,)).to_module()
    assert_same(module(x), fill(x))
    assert torch.equal(module(x).signbit(), fill(x).signbit())


def test_a_loop_that_never_runs_gives_copies_in_the_interpreter_too():
    def function(x, n):
        _, y = torch.while_loop(lambda i, y: i < 0, lambda i, y: (i + 1, y + 1), (n, x))
        y.add_(10)
        return x * 1

    program = scopeir.from_torch(function, (torch.ones(3), torch.tensor(0))).run_passes("name-scopes")
    stepped = scopeir.intermediate_values(program, "mul", (torch.ones(3), torch.tensor(0)))["mul"]
    assert stepped.tolist() == program.to_module()(torch.ones(3), torch.tensor(0)).tolist() == [1, 1, 1]


@pytest.mark.parametrize("passes", ["", "core-aten"])
def test_a_module_stays_in_the_mode_of_its_ops(passes):
    def module_of(model):
        return scopeir.from_torch(model, (torch.ones(2, 3),)).run_passes(passes).to_module()

    with pytest.raises(scopeir.ScopeIRError, match=r"stays in training mode.*call model.eval\(\)"):
        module_of(torch.nn.Dropout(0.5)).train().eval()
    with pytest.raises(scopeir.ScopeIRError, match="stays in eval mode"):
        module_of(torch.nn.BatchNorm1d(3).eval()).eval().train()
    assert not module_of(torch.nn.Linear(3, 3)).train().eval().training
    assert not module_of(lambda x: torch.nn.functional.dropout(x, training=True)).eval().training


def test_torch_compile_follows_output_classes_and_dynamic_sizes():
    model, (ids,), _ = models.gpt2(1)
    program = scopeir.from_torch(model, (ids,), dynamic_shapes=({1: "seq"},))
    module = torch.compile(program.to_module(), fullgraph=True, backend="eager")
    torch.testing.assert_close(module(ids[:, :5]).logits, model(ids[:, :5]).logits)


def test_each_quick_binding_equals_the_overload_that_it_stands_for():
    x, aten = torch.ones(2, 2), torch.ops.aten
    extra = {
        "pow": [2],
        "mean": [[0]],
        "transpose": [0, 1],
        "select": [0, 1],
        "unsqueeze": [0],
        "sym_size": [0],
        "eq": [1],
        "any": [0, True],
        "_softmax": [0, False],
        "full_like": [3],
    }
    whole = {"cat": [[x, x]], "bmm": [x[None], x[None]], "where": [x > 0, x, -x]}
    whole |= {"full": [[], 2], "scalar_tensor": [2]}
    extra |= dict.fromkeys(("permute",), ([1, 0],)) | dict.fromkeys(("reshape", "view", "expand"), ([2, 2],))
    extra |= dict.fromkeys(("add", "sub", "mul", "div", "mm", "linear"), (x,)) | {"addmm": (x, x)}
    for name, binding in BINDINGS.items():
        packet, _, overload = name.partition(".")
        args = whole.get(packet, [x, *extra.get(packet, ())])
        target = getattr(getattr(aten, packet), overload or "default")
        assert_same(binding(*args), target(*args))
