"""The Python pass API."""

import dataclasses
import gc
import runpy
from pathlib import Path

import models
import pytest
from eager import assert_matches_eager
from xdsl.dialects.builtin import UnknownLoc
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import RewritePattern
from xdsl.rewriter import Rewriter
from xdsl.transforms.dead_code_elimination import DeadCodeElimination

import scopeir
from scopeir import create_op
from scopeir.passes.infrastructure.pipeline import parse_pipeline
from scopeir.passes.infrastructure.registry import PLUGIN_PASSES

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "split_conv_bias.py"))
TEXT = """func.func @forward(%x: tensor<2xf32>) -> tensor<2xf32> {
  %unused = aten.neg(%x) : tensor<2xf32> loc("dead")
  %written = aten.add_.Tensor(%x, 1) : tensor<2xf32> loc("write")
  %y = aten.relu(%x) {model.name = "logits"} : tensor<2xf32> loc("act"("net.py":3:0))
  func.return %y : tensor<2xf32>
}"""


def pass_doing(action):
    class Custom(ModulePass):
        name = "custom"

        def apply(self, ctx, module):
            action(next(op for op in module.walk() if op.name == "aten.relu"))

    return Custom()


def tanh_of(op):
    return create_op("aten.tanh", op.args["self"], results=op.result_types)


@pytest.mark.parametrize("passes", ["propagate-scopes", "unique-names", "name-scopes"])
def test_naming_passes_keep_the_result(passes):
    assert len(assert_matches_eager(models.two_blocks, passes).nodes()) == 5


@pytest.mark.parametrize("user_pass", [EXAMPLE["SplitConvBias"](), EXAMPLE["SplitBias"]()])
def test_the_example_keeps_scopes_and_is_renamed(user_pass):
    program = assert_matches_eager(models.two_blocks, ["name-scopes", user_pass, "name-scopes"])
    nodes = program.nodes()[:3]
    assert [node.name for node in nodes] == [f"image_block1.conv.{op}" for op in ("conv2d", "view", "add")]
    assert len({node.source for node in nodes}) == 1


class ReluToTanh(RewritePattern):
    def match_and_rewrite(self, op, rewriter):
        if op.name == "aten.relu":
            rewriter.replace_all_uses_with(op.results[0], rewriter.insert(tanh_of(op)).results[0])
            rewriter.erase(op)


@pytest.mark.parametrize(
    ("step", "name"),
    [(ReluToTanh, "act.tanh"), (pass_doing(lambda op: Rewriter.replace_op(op, tanh_of(op))), "logits")],
)
def test_new_ops_inherit_provenance(step, name):
    node = scopeir.parse(TEXT).run_passes(step, "name-scopes").nodes()[-1]
    assert (node.kind, node.scope, node.source, node.name) == ("aten.tanh", "act", "net.py:3", name)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda op: setattr(op, "location", UnknownLoc()), "the pass 'custom' broke provenance"),
        (lambda op: op.parent.insert_op_before(tanh_of(op), op), "the pass 'custom' broke provenance"),
        (lambda op: op.detach(), "the pass 'custom' left invalid IR: operand 0 of 'func.return'"),
        (lambda op: op.properties.clear(), "the pass 'custom' left invalid IR: 'aten.relu' is missing"),
        (lambda op: op.nothing, "the pass 'custom' failed: AttributeError"),
    ],
)
def test_a_faulty_pass_is_named_and_the_program_restored(action, message):
    program = scopeir.parse(TEXT)
    before, nodes = str(program), program.nodes()
    with pytest.raises(scopeir.ScopeIRError, match=message):
        program.run_passes("functionalize,dce,name-scopes", pass_doing(action))
    assert str(program) == before
    assert program.nodes() == nodes
    assert str(program.run_passes("decompose")) == str(scopeir.parse(TEXT).run_passes("decompose"))
    assert gc.isenabled()


def test_a_stock_xdsl_pass_respects_effects():
    program = scopeir.parse(TEXT).run_passes(DeadCodeElimination())
    assert [node.kind for node in program.nodes()] == ["aten.add_.Tensor", "aten.relu"]
    program.module.verify()


def test_third_party_passes_register_through_an_entry_point(tmp_path, monkeypatch):
    info = tmp_path / "plugin-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[scopeir.passes]\nsplit-conv-bias = split_conv_bias:SplitConvBias\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    assert len(scopeir.from_torch(*models.two_blocks()).run_passes("split-conv-bias").nodes()) == 9


@dataclasses.dataclass(frozen=True)
class Options(ModulePass):
    name = "options"

    keep_ops: tuple[str, ...] = ()
    limit: int | None = None
    fast: bool = False
    scope: str = ""

    def apply(self, ctx, op):
        pass


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "options{keep-ops=aten.linear,aten.add.Tensor fast}",
            Options(("aten.linear", "aten.add.Tensor"), fast=True),
        ),
        ("options{ limit=3, keep_ops=a, fast=false }", Options(("a",), 3)),
        ('options{scope="a {b}, \\"c\\""}', Options(scope='a {b}, "c"')),
        ("options{scope=layers.3}", Options(scope="layers.3")),
    ],
)
def test_options(text, expected, monkeypatch):
    monkeypatch.setitem(PLUGIN_PASSES, "options", Options)
    assert parse_pipeline(text) == [expected]


def test_a_wrong_option_value_is_explained(monkeypatch):
    monkeypatch.setitem(PLUGIN_PASSES, "options", Options)
    with pytest.raises(scopeir.ScopeIRError, match="the option 'limit' of 'options' takes an integer"):
        parse_pipeline("options{limit=many}")


def test_a_class_that_needs_arguments_is_refused():
    class Scaling(RewritePattern):
        def __init__(self, factor):
            self.factor = factor

        def match_and_rewrite(self, op, rewriter):
            pass

    with pytest.raises(scopeir.ScopeIRError, match=r"'factor'.*Scaling\(\.\.\.\)"):
        scopeir.parse("").run_passes(Scaling)
