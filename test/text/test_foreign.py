"""What torch-mlir-opt and iree-opt print is read, and prints again as the same IR."""

import re

import models
import pytest
from handoff_tools import FOR_CPU, READABLE, TO_LINALG, run_tool

import scopeir
from scopeir.core.errors import SourceText
from scopeir.text.printer import print_module
from scopeir.text.reader import read_module


def parse(text):
    return scopeir.parse(text, allow_unregistered=True)


def as_mlir_sees_it(text, tool="iree-opt"):
    """We print no unknown location, so the tool gives such an op its place in the text."""
    options = ("--allow-unregistered-dialect", "--mlir-print-local-scope", *READABLE)
    return re.sub(r'loc\("<stdin>":\d+:\d+\)', "loc(unknown)", run_tool(tool, *options, text=text))


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    path = tmp_path_factory.mktemp("foreign") / "net.mlir"
    scopeir.export(scopeir.from_torch(*models.two_blocks()), path)
    return path


@pytest.mark.parametrize("stage", ["torch", "linalg", "flow", "stream"])
def test_real_output_survives(stage, exported):
    tool = "torch-mlir-opt" if stage in ("torch", "linalg") else "iree-opt"
    text = exported.read_text()
    if tool == "iree-opt":
        text = run_tool("iree-compile", exported, *FOR_CPU, f"--compile-to={stage}", "--mlir-print-debuginfo")
    text = run_tool(tool, *READABLE, *([TO_LINALG] if stage == "linalg" else []), text=text)
    program = parse(text)
    assert as_mlir_sees_it(str(program), tool) == as_mlir_sees_it(text, tool)
    assert str(program) == print_module(read_module(SourceText("", text), True, False), use_fast_path=False)
    assert "image_block2.conv.conv2d" in {node.scope for node in program.nodes()}
    run_tool(tool, text=str(program.run_passes("name-scopes")))


ATTRIBUTES = [
    "dense<[0xFF800000, 0x7FC00001, 1.5]> : tensor<3xf32>",
    "dense<0> : tensor<1000000x1000000xi64>",
    'dense<"0x0000803F"> : tensor<1xf32>',
    "dense<[(1.0, -2.0)]> : tensor<1xcomplex<f32>>",
    "dense<[true, false]> : tensor<2xi1>",
    'dense<["a>b"]> : tensor<1x!my.string>',
    "sparse<[[0]], [1]> : tensor<4xi32>",
    "distinct[0]<42 : i32>",
    "0x7FC00001 : f32",
    "0xFF80 : bf16",
    "1.5 : f8E5M2",
    "affine_set<(d0)[s0] : (d0 - s0 >= 0)>",
    "affine_map<(d0, d1) -> (d0 floordiv 2, d1 mod 3)>",
    "memref<4xf32, affine_map<(d0) -> (d0 * 2)>, #my.space<a>>",
    '#my.typed<"a"::"b"> : tensor<4xf32>',
    '#my<"opaque">',
    "tensor<4x!element, #inner>",
]


def test_attributes_mean_the_same_afterwards():
    ops = [f'"my.op"() {{value = {attribute}}} : () -> ()' for attribute in ATTRIBUTES]
    text = "\n".join(["#inner = #my.inner<1>", "!element = f16", *ops])
    assert as_mlir_sees_it(str(parse(text))) == as_mlir_sees_it(text)


def test_aliases_inside_an_unknown_attribute_are_expanded():
    text = '#a = #my.inner<1>\n!t = f16\n"my.op"() {value = #my.holder<[#a, "#a"], (!t) -> i32>} : () -> ()'
    assert '#my.holder<[#my.inner<1>, "#a"], (f16) -> i32>' in str(parse(text))


def test_locations():
    text = """
        #file = loc("net.py":7:0 to 9:4)
        "my.a"() : () -> () loc(#later)
        "my.b"() : () -> () loc(fused<"why">["x"("net.py":1:2 to :5), callsite("y" at "net.py":3)])
        "my.c"() : () -> () loc(fused<{pass = #my.name<cse>}>[#file]) // #later = loc("comment")
        #later = loc("block.conv"(#file))
    """
    program = parse(text)
    assert [node.scopes for node in program.nodes()] == [("block.conv",), ("x", "y"), ("",)]
    assert program.nodes()[0].source == "net.py:7"
    assert as_mlir_sees_it(str(program)) == as_mlir_sees_it(text)


RESOURCES = """
"my.op"() {a = dense_resource<w> : tensor<1xf32>, b = dense_resource<"0.w"> : tensor<1xf32>} : () -> ()
%c = arith.constant dense_resource<w> : tensor<1xf32>
{-# dialect_resources: { builtin: { w: "0x040000000000803F", "0.w": "0x0400000000000040" } } #-}
"""


def test_resources_survive_any_number_of_parses():
    text = RESOURCES
    for _ in range(3):
        text = str(parse(text).clone().run_passes("propagate-scopes"))
    assert text.count("dense_resource<w>") == 2
    seen = run_tool("iree-opt", "--allow-unregistered-dialect", text=text)
    assert 'w: "0x040000000000803F"' in seen
    assert '"0.w": "0x0400000000000040"' in seen


def test_xdsls_own_ops_get_its_attributes():
    program = parse("#one = dense<[0xFF800000, 1.0]> : tensor<2xf32>\n%c = arith.constant #one")
    assert program.module.body.block.first_op.value.get_values() == (float("-inf"), 1.0)


def doubling(first, form, count):
    lines = [f"#a{index + 1} = " + form.replace("@", f"#a{index}") for index in range(count)]
    return "\n".join([f"#a0 = {first}", *lines, f'"my.op"() {{value = #a{count}}} : () -> ()'])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (doubling('loc("x")', "loc(callsite(@ at @))", 40), "aliases expand to more than"),
        (doubling("1", "[@, @]", 40), "aliases expand to more than"),
        (doubling("1", "#my.pair<@, @>", 40), "aliases expand to more than"),
        (doubling('loc("x")', 'loc("y"(@))', 1000), "nest at most"),
        (
            f'#a = loc("{"x" * 50_000}")\n' + '"my.op"() : () -> () loc(#a)\n' * 5000,
            "aliases expand to more than",
        ),
        ('#a = loc("x"(#a))', "'#a' is not defined"),
        ('"my.op"() : () -> () loc(#gone)', "'#gone' is not defined"),
        ('#a = loc("x")\n#a = loc("y")', "defined twice"),
        ('"my.op"() {a = #my.attr<[1} : () -> ()', "never closed"),
        ('"my.op"() {a = dense<zebra> : tensor<1xf32>} : () -> ()', "expected numbers"),
        ("%c = arith.constant dense<0> : tensor<1000000x1000000xi64>", "repeat one value"),
        ('"my.op"() : () -> ()\n"' + '\\"' * 200_000 + "\n#a = 1", "string"),
        (RESOURCES[:-20], "is the file complete"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_text_is_refused(text, message):
    with pytest.raises(scopeir.ScopeIRError, match=message) as caught:
        parse(text)
    assert caught.value.diagnostics[0].position.line > 0


def test_a_value_used_in_an_earlier_block_keeps_one_name():
    program = parse("""
        "t.f"() ({
          "t.br"()[^made] : () -> ()
        ^used:
          "t.ret"(%1) : (i32) -> ()
        ^made:
          %1 = "t.make"() : () -> i32
          "t.br"()[^used] : () -> ()
        }) : () -> ()
    """)
    text = str(program)
    assert re.findall(r"%\w+", text) == ["%make", "%make"]
    assert str(parse(text)) == text
