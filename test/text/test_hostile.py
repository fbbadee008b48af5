"""Small files that ask for much time or memory, or for more than computing on tensors."""

import io
import json
import os
import sys
import warnings

import pytest
import synthetic

import scopeir
from scopeir import ScopeIRError
from scopeir.core.errors import did_you_mean
from scopeir.core.sizes import evaluate, parse_size
from scopeir.text import fast_path
from scopeir.tools.cli import main as scopeir_main
from scopeir.tools.opt_tool import main as opt_tool

T = "tensor<2xf32>"


def function(body, before=""):
    return f"{before}\nfunc.func @forward(%x: {T}) -> {T} {{\n{body}\nfunc.return %x : {T}\n}}\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("builtin.module attributes {a = 1 : i99999999999} {}", "at most 4096 bits"),
        ('model.scope "a" = "b" loc("f":0x' + "F" * 5000 + ":0)", "at most 2048 characters"),
        ("model.param @w : tensor<" + "1x" * 500_000 + "f32>", "at most 64 dimensions"),
        (function(f"%y:99999999999 = aten.relu(%x) : {T}"), "99999999999"),
        ('aten.schema "my::op(Tensor x, ScalarType t=onnx) -> Tensor"', "cannot read the schema"),
        ("aten.schema \"my::op(Tensor x, Layout t='hub') -> Tensor\"", "cannot read the schema"),
    ],
    ids=["type", "number", "shape", "results", "default", "quoted default"],
)
def test_text_is_refused(text, message):
    with pytest.raises(ScopeIRError, match=message):
        scopeir.parse(text)


@pytest.mark.parametrize(
    "text", ["round(1, -99999999999)", "9**9**9", "1or n", "'\\d'", "n # x", "n.real", "1.or 2"]
)
def test_size_expressions_are_refused_quietly(text):
    with warnings.catch_warnings(record=True, action="always") as caught, pytest.raises(ScopeIRError):
        evaluate(parse_size(text), {"n": 1})
    assert not caught


def test_ordinary_size_expressions():
    assert (
        evaluate(parse_size("round(größe/2., 1) + .5e1 + 1e-05*0 + (not s0 >= 2)"), {"größe": 3, "s0": 1})
        == 7.5
    )


def test_a_text_on_one_line_is_not_matched_again_for_each_op(monkeypatch):
    starts, pattern = [], fast_path._LINE

    class Counting:
        def match(self, content, position):
            starts.append(position)
            return pattern.match(content, position)

    monkeypatch.setattr(fast_path, "_LINE", Counting())
    assert len(scopeir.parse(synthetic.clashes(50).replace("\n", " ")).nodes()) == 50
    assert len(starts) == 1


def test_errors_hold_only_a_part_of_a_long_line():
    text = synthetic.clashes(50).replace("\n", " ").replace("tanh(%v30)", "tanh(%nothing)")
    with pytest.raises(ScopeIRError) as caught:
        scopeir.parse(text)
    position = caught.value.diagnostics[0].position
    line, caret = position.excerpt()
    assert len(position.line_text) < 500
    assert line[len(caret) - 1 :].startswith("%nothing")


def test_a_long_name_is_not_printed_at_each_use():
    uses = ", ".join(["%y"] * 1000)
    body = f'%y = aten.relu(%x) : {T} loc("{"a" * 100_000}")\n%z = aten.cat([{uses}]) : tensor<2000xf32>'
    assert len(str(scopeir.parse(function(body)))) < 1_000_000


def test_suggestions_among_many_names():
    names = [f"layers.{index}.fc.weight" for index in range(5000)]
    assert did_you_mean("layers.4321.fc.wieght", names).startswith("; did you mean 'layers.4321.fc.weight'")


@pytest.mark.parametrize("offsets", [[0, 4096], [8, 0]])
def test_weights_that_overlap_are_refused(tmp_path, offsets):
    header = json.dumps(
        {name: {"dtype": "U8", "shape": [0], "data_offsets": offsets} for name in "ab"}
    ).encode()
    (tmp_path / "w").write_bytes(len(header).to_bytes(8, "little") + header + bytes(4096))
    (tmp_path / "a.mlir").write_text(
        'builtin.module attributes {model.weights = "w"} { model.param @a : tensor<0xui8> }'
    )
    with pytest.raises(ScopeIRError, match="overlap"):
        scopeir.load(tmp_path / "a.mlir").save(tmp_path / "b.mlir")


def test_pipes_are_not_waited_for(tmp_path, capsys):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "a.mlir").write_text(
        f'builtin.module attributes {{model.weights = "pipe"}} {{ model.param @a : {T} }}'
    )
    with pytest.raises(ScopeIRError, match="needs the program's weights"):
        scopeir.load(tmp_path / "a.mlir").state_dict()
    assert scopeir_main(["run", str(tmp_path / "a.mlir"), "--inputs", str(tmp_path / "pipe")]) == 1
    assert "a pipe or a device" in capsys.readouterr().err


def test_a_terminal_gets_no_control_characters(tmp_path, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stdout", Terminal())
    monkeypatch.setattr(sys, "stderr", sys.stdout)
    path = tmp_path / "a.mlir"
    path.write_text(
        f'builtin.module attributes {{a = #x.y<\x1b[2J>, model.weights = "\\1B[2J"}} {{ model.param @a : {T} }}'
    )
    for extra in ([], ["-o", str(tmp_path / "b.mlir")], ["-p", "dce", "--print-ir-after-all"]):
        assert opt_tool([str(path), "--allow-unregistered-dialect", *extra]) == 0
    assert "warning" in sys.stdout.getvalue()
    assert "\x1b" not in sys.stdout.getvalue()
    with pytest.raises(ScopeIRError) as caught:
        scopeir.parse(function(f'%w = model.get @"\\1B[2J" : {T}'))
    assert "\x1b" not in str(caught.value)


@pytest.mark.parametrize(
    ("schema", "call"),
    [
        ("", f'%y = aten.from_file("missing", size = 2) : {T}'),
        (
            "export::access_subclass_inner_tensor(Tensor src, str attr) -> Tensor",
            f'%y = export.access_subclass_inner_tensor(%x, "T") : {T}',
        ),
        ("mkldnn::data_ptr(Tensor x) -> int", "%y = mkldnn.data_ptr(%x) : i64"),
        ("streams::synchronize_stream(int index) -> ()", "streams.synchronize_stream(0)"),
        ("aten::save(Tensor item, str filename) -> ()", 'aten.save(%x, "saved")'),
    ],
)
def test_ops_that_reach_outside_are_never_run(schema, call):
    program = scopeir.parse(function(call, f'aten.schema "{schema}"' if schema else ""))
    with pytest.raises(ScopeIRError, match=r"never run|not registered"):
        program.to_module()


@pytest.mark.parametrize(
    "step", ["sym.mul(%n{0}, %n{0})", "sym.lshift(%n{0}, 99999999999)", "sym.pow(%n{0}, %n{0})"]
)
def test_sizes_cannot_grow_without_bound(step):
    steps = "\n".join(f"%n{index + 1} = {step.format(index)} : i64" for index in range(60))
    body = f"%n0 = sym.constant(3) : i64\n{steps}\n%y = aten.add.Tensor(%x, %n60) : {T}"
    program = scopeir.parse(function(body)).run_passes("fold-constants")
    assert len(program.nodes()) == 62
    with pytest.raises(ScopeIRError, match="too large for a size"):
        program.run_passes("verify-shapes")


def test_a_file_cannot_ask_for_a_huge_random_input(tmp_path, capsys):
    (tmp_path / "a.mlir").write_text(function("").replace(T, "tensor<1000000x1000000xf32>"))
    assert scopeir_main(["run", str(tmp_path / "a.mlir")]) == 1
    assert "a random input may have at most" in capsys.readouterr().err
