"""Edited text means what it says, or gets a located error."""

import math
import subprocess
import sys

import pytest
import torch

import scopeir
from scopeir import ScopeIRError

T = "tensor<2x4xf32>"
X = torch.arange(8.0).reshape(2, 4) - 3


def text(*lines, argument=T, result=T):
    return "\n".join(
        [f"func.func @forward(%x: {argument}) -> {result} {{", *lines, f"func.return %y : {result}", "}"]
    )


STALE = {
    "slice": text(f"%a = aten.slice.Tensor(%x, 1, 0, 2) : {T}", f"%y = aten.relu(%a) : {T}"),
    "cast": text(f"%a = aten.to.dtype(%x, f16) : {T}", f"%y = aten.relu(%a) : {T}"),
    "dtype": text("%a = aten.relu(%x) : tensor<2x4xf16>", f"%y = aten.to.dtype(%a, f32) : {T}"),
    "comparison": text(f"%a = aten.gt.Scalar(%x, 0) : {T}", f"%y = aten.to.dtype(%a, f32) : {T}"),
    "integers": text("%a = aten.relu(%x) : tensor<2x4xi64>", f"%y = aten.to.dtype(%a, f32) : {T}"),
    "indices": text(f"%a = aten.argsort(%x) : {T}", f"%y = aten.to.dtype(%a, f32) : {T}"),
    "too large to fold": text(
        "%a = aten.ones([100000, 100000]) : tensor<4xf32>", f"%y = aten.mul.Tensor(%x, %a) : {T}"
    ),
    "rank": text("%a = aten.t(%x) : tensor<4x2x1xf32>", f"%y = aten.relu(%x) : {T}"),
    "in place": text("%a = aten.relu_(%x) : tensor<5xf32>", f"%y = aten.relu(%x) : {T}"),
    "dynamic": text(f"%y = aten.relu(%x) : {T}", argument='tensor<?x4xf32> {model.dims = ["n"]}'),
}


@pytest.mark.parametrize(
    "use", ["fold-views", "fold-constants", "functionalize", "cse", "name-scopes,core-aten", "run"]
)
@pytest.mark.parametrize("edit", STALE)
def test_a_stale_type_is_found_before_it_is_relied_on(edit, use):
    program = scopeir.parse(STALE[edit]).run_passes("name-scopes")
    with pytest.raises(ScopeIRError, match=r"<string>:2:1: error: .* is declared as"):
        program.to_module() if use == "run" else program.run_passes(use)


def test_a_quantized_result_that_torch_export_declares_as_float_is_no_edit():
    quantized = f"%q = aten.quantize_per_tensor(%x, 0.5, 8, !aten.quint8) : {T}"
    program = scopeir.parse(text(quantized, f"%y = aten.dequantize.self(%q) : {T}"))
    assert torch.equal(program.to_module()(X), X)


def test_a_type_is_checked_without_running_a_slow_kernel():
    image, pooled = "tensor<1x1x4000x4000xf32>", "tensor<1x1x2001x2001xf32>"
    line = f"%y = aten.max_pool2d(%x, [2000, 2000], [1, 1]) : {pooled}"
    assert scopeir.parse(text(line, argument=image, result=pooled)).run_passes("verify-shapes").nodes()


def test_results_are_counted_before_torch_makes_them():
    source = text(
        "%a = aten.tensor_split.sections(%x, 100000) : tensor<1x4xf32>", f"%y = aten.relu(%x) : {T}"
    )
    with pytest.raises(ScopeIRError, match="has 1 results, but torch gives 100000"):
        scopeir.parse(source).run_passes("cse")


def test_sound_text_is_checked_without_torch(tmp_path):
    from models import two_blocks

    scopeir.from_torch(*two_blocks()[:2]).save(tmp_path / "a.mlir")
    code = (
        "import sys, scopeir; scopeir.load(sys.argv[1]).run_passes('cse'); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "a.mlir"], check=True)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            text(f"%y = aten.leaky_relu(%x) {{negative_slope = 0.5}} : {T}"),
            ":2:1: .*'negative_slope' has no effect",
        ),
        (text(f"%y = aten.leaky_relu(%x) {{negativ_slope = 0.5}} : {T}"), "did you mean 'negative_slope'"),
        (text(f'%y = aten.relu(%x) {{model.nme = "a"}} : {T}'), "did you mean 'model.name'"),
        (text(f"%y = aten.relu(%x) {{aten.alias = true}} : {T}"), "did you mean 'aten.aliases'"),
        (text(f"%y = aten.relu(%x) : {T}", argument=f'{T} {{model.dim = ["n"]}}'), "on an argument; did you"),
        ('func.func @forward() attributes {model.guard = ["n > 1"]} { func.return }', "'model.guards'"),
        ('func.func @forward() attributes {model.dims = ["n"]} { func.return }', "belongs on an argument"),
        ('builtin.module attributes {model.weight = "a"} {}', "'model.weights'"),
        ("model.param @w {dim_ordr = array<i64: 1, 0>} : tensor<2x2xf32>", "'dim_order'"),
        ("builtin.module attributes {model.version = 99, model.novel} {}", "upgrade scopeir"),
        (text("# a comment"), "a comment starts with //"),
    ],
)
def test_what_would_be_ignored_is_an_error(source, message):
    with pytest.raises(ScopeIRError, match=message):
        scopeir.parse(source)


def test_attributes_of_the_user_are_kept():
    program = scopeir.parse(text(f"%y = aten.squeeze.dim(%x, 0) {{acme.dim = 1, tag}} : {T}"))
    assert "{acme.dim = 1 : i64, tag}" in str(program)


@pytest.mark.parametrize(
    ("literal", "value"),
    [
        ("0xFF800000 : f32", -math.inf),
        ("0x3FC00000 : f32", 1.5),
        ("0x7C00 : f16", math.inf),
        ("0xBF80 : bf16", -1),
        ("0x3FF0000000000000 : f64", 1),
        ("-2.5e+00 : f16", -2.5),
        ("2 : i32", 2),
    ],
)
def test_constants_as_mlir_prints_them(literal, value):
    custom = text(f"%y = aten.add.Tensor(%x, {literal}) : {T}")
    generic = text(f'%y = "aten.add.Tensor"(%x) <{{self = #aten.operand, other = {literal}}}> : ({T}) -> {T}')
    for source in (custom, generic, str(scopeir.parse(generic))):
        assert torch.equal(scopeir.parse(source).to_module()(X), X + value)


@pytest.mark.parametrize("splat", ["dense<1> : tensor<33554432xi8>", "dense<0xfc00> : tensor<4096x4096xf16>"])
def test_a_large_splat_is_not_taken_apart(splat, monkeypatch):
    from xdsl.dialects.builtin import DenseIntOrFPElementsAttr as Dense

    from_list, get_values = Dense.from_list, Dense.get_values
    monkeypatch.setattr(
        Dense, "from_list", lambda type, data: from_list(type, data) if len(data) == 1 else 1 / 0
    )
    monkeypatch.setattr(Dense, "get_values", lambda self: get_values(self) if len(self) == 1 else 1 / 0)
    assert splat in str(scopeir.parse(f"%c = arith.constant {splat}"))


def test_a_size_expression_that_is_too_deep_names_the_limit():
    with pytest.raises(ScopeIRError, match="64"):
        scopeir.parse(
            text(argument='tensor<?xf32> {model.dims = ["n' + "+1" * 66 + '"]}').replace("%y : " + T, "")
        )


def nested(x, depth):
    return x if depth == 0 else {"a": nested(x, depth - 1)}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.view([1] * 63 + [8]),
        lambda x: x.view([1] * 64 + [8]),
        *(lambda x, depth=depth: nested(x + 1, depth) for depth in (5, 28, 29, 30, 31, 32, 33, 70)),
    ],
)
def test_what_is_saved_can_be_loaded(function, tmp_path):
    try:
        scopeir.from_torch(lambda x: function(x), (X,)).save(tmp_path / "a.mlir")
    except ScopeIRError as error:
        assert any(word in str(error) for word in ("dimensions", "deep"))
        assert not list(tmp_path.iterdir())
    else:
        torch.testing.assert_close(scopeir.load(tmp_path / "a.mlir").to_module()(X), function(X))
