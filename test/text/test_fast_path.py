"""The fast paths of the reader and the printer agree with xDSL's parser and printer, on any text."""

import re
from pathlib import Path

import pytest
import synthetic
from hypothesis import given, settings
from hypothesis import strategies as st

from scopeir import ScopeIRError
from scopeir.core.errors import SourceText
from scopeir.dialects.aten.constants import constant_text, quoted
from scopeir.dialects.aten.table import table_rows, table_schema
from scopeir.text.parser import ProgramParser
from scopeir.text.printer import print_module
from scopeir.text.reader import read_module

SEEDED = settings(derandomize=True, deadline=None, max_examples=150)
SAMPLES = [
    (Path(__file__).parents[1] / "dialects" / name).read_text() for name in ("aten.mlir", "model.mlir")
]


def read(text, fast=True):
    return read_module(SourceText("text", text), allow_unregistered=True, use_fast_path=fast)


def outcome(text, fast):
    try:
        module = read(text, fast)
    except ScopeIRError as error:
        return str(error)
    return print_module(module, False, fast), print_module(module, True, fast)


names = st.text(st.characters(codec="utf-8"), max_size=6) | st.sampled_from(
    ["a.b", "0", "%x", "a@1", "loc(", "//"]
)
numbers = st.integers(-(2**63), 2**63 - 1) | st.floats() | st.booleans() | st.complex_numbers()
types = st.sampled_from(["tensor<2x3xf32>", "tensor<?x0xbf16>", "tensor<i1>", "tensor<1xcomplex<f64>>"])
locations = st.one_of(
    st.just(""),
    names.map(lambda name: f" loc({quoted(name)})"),
    st.tuples(names, names).map(lambda pair: f" loc({quoted(pair[0])}({quoted(pair[1])}:7:0))"),
    st.tuples(names, names).map(lambda pair: f" loc(fused[{quoted(pair[0])}, {quoted(pair[1])}:1:2])"),
)
CONSTANTS = {
    "int": st.integers(-9, 9).map(str) | st.just("%n"),
    "float": st.floats().map(constant_text),
    "bool": st.sampled_from(["true", "false"]),
    "Scalar": numbers.map(constant_text) | st.just("%n"),
    "str": names.map(quoted),
    "ScalarType": st.sampled_from(["f16", "i1", "complex<f32>", "!aten.qint8"]),
    "Device": st.just('"cuda:0"'),
    "Layout": st.just('"strided"'),
    "MemoryFormat": st.just('"channels_last"'),
    "Tensor": st.sampled_from(["%x", "%y"]),
}
SCHEMAS = [
    schema
    for schema in map(table_schema, table_rows())
    if all(each.base in CONSTANTS or each.is_optional for each in schema.arguments)
    and all(each.base == "Tensor" for each in schema.results)
]


@st.composite
def op_lines(draw, index):
    schema = draw(st.sampled_from(SCHEMAS))
    arguments = []
    for argument in draw(st.permutations(schema.arguments)):
        item = CONSTANTS.get(argument.base, st.just("none"))
        if argument.is_list:
            item = st.lists(item | st.just("none") if argument.has_holes else item, max_size=3)
            item = item.map(lambda items: f"[{', '.join(items)}]")
        arguments.append(
            f"{argument.name} = {draw(item | st.just('none') if argument.is_optional else item)}"
        )
    results = ", ".join(f"%r{index}.{each}" for each in range(len(schema.results)))
    name = draw(st.just("") | names.map(lambda name: f" {{model.name = {quoted(name)}}}"))
    call = f"{schema.kind}({', '.join(arguments)}){name}"
    if results:
        call = f"{results} = {call} : {', '.join(draw(types) for _ in schema.results)}"
    return f"  {call}{draw(locations)}\n"


@st.composite
def programs(draw):
    body = "".join(draw(op_lines(index)) for index in range(draw(st.integers(1, 4))))
    return f"func.func @forward(%x: tensor<2xf32>, %y: tensor<?xi64>, %n: i64) {{\n{body}  func.return\n}}\n"


@SEEDED
@given(programs())
def test_any_call_reads_and_prints_alike_and_is_a_fixed_point(text):
    custom, generic = outcome(text, fast=True)
    assert (custom, generic) == outcome(text, fast=False)
    assert outcome(custom, fast=True) == (custom, generic)
    assert outcome(generic, fast=True) == outcome(generic, fast=False) == (custom, generic)


@st.composite
def damaged(draw):
    text = print_module(read(draw(st.sampled_from([*SAMPLES, synthetic.layers(20)]))), draw(st.booleans()))
    tokens = re.findall(r"\w+|\s+|.", text)
    for _ in range(draw(st.integers(1, 2))):
        at = draw(st.integers(0, len(tokens) - 1))
        tokens[at] = draw(
            st.sampled_from(["", "\n", " // (x)\n", tokens[at] * 2, *'"%#,:(){}\\', "loc", "0"])
        )
    return "".join(tokens)


@SEEDED
@given(damaged())
def test_damaged_text_gives_the_same_program_or_the_same_error(text):
    assert outcome(text, fast=True) == outcome(text, fast=False)


@pytest.mark.parametrize("generic", [False, True])
def test_printed_calls_take_the_fast_path(generic, monkeypatch):
    text = print_module(read(synthetic.layers(50)), generic)
    slow = []
    parse_operation = ProgramParser.parse_operation
    monkeypatch.setattr(
        ProgramParser, "parse_operation", lambda self: slow.append(parse_operation(self)) or slow[-1]
    )
    read(text)
    assert not [op.name for op in slow if op.name.startswith("aten.")]
