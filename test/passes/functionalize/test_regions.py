"""Writes inside control flow. torch.export admits few of these, so most are text, run before and after the pass."""

import re

import pytest
import torch
from eager import assert_matches_eager, assert_same

import scopeir
from scopeir.dialects.effects import effects_of


def program_of(body):
    """`M` and `R` stand for a matrix and a row. The inputs are %x and %y, and `%p` says if x sums above 0."""
    text = f"""
    func.func @forward(%x: M, %y: M) -> M {{
      %sum = aten.sum(%x) : tensor<f32>
      %p = aten.gt.Scalar(%sum, 0) : tensor<i1>
      %zero = aten.scalar_tensor(0) : tensor<f32>
      %row = aten.select.int(%x, 0, 1) : R
      {body}
    }}"""
    return scopeir.parse(re.sub(r"\bR\b", "tensor<3xf32>", re.sub(r"\bM\b", "tensor<2x3xf32>", text)))


def loop(operand, body):
    """Three rounds that carry `operand` as %c; the body defines %next."""
    return f"""
      %count, %last = model.while_loop(%zero, {operand}) : tensor<f32>, M {{
      ^bb0(%j: tensor<f32>, %unused: M):
        %go = aten.lt.Scalar(%j, 3) : tensor<i1>
        model.yield %go
      }} do {{
      ^bb0(%i: tensor<f32>, %c: M):
        %i1 = aten.add.Tensor(%i, 1) : tensor<f32>
        {body}
        model.yield %i1, %next
      }}"""


def cond(if_true, if_false):
    return f"%r = model.cond(%p) : M {{\n{if_true}\n}} else {{\n{if_false}\n}}\n"


ADD_TO_ROW = "%w = aten.add_.Tensor(%row, 1) : R\n"
PROGRAMS = {
    "one branch writes a view from outside": cond(
        ADD_TO_ROW + "%a = aten.neg(%x) : M\n model.yield %a",
        "%b = aten.mul.Tensor(%y, %row) : M\n model.yield %b",
    )
    + "%out = aten.add.Tensor(%r, %row) : M\n func.return %out : M",
    "a write before, and both branches yield what they wrote": ADD_TO_ROW
    + cond("%a = aten.neg_(%x) : M\n model.yield %a", "%b = aten.mul_.Tensor(%x, %y) : M\n model.yield %b")
    + "%c = aten.mul_.Tensor(%r, 2) : M\n func.return %x : M",
    "a loop writes a view from outside": loop("%y", ADD_TO_ROW + "%next = aten.mul.Tensor(%c, %x) : M")
    + "\n func.return %last : M",
    "a loop writes what it carries": loop("%y", "%next = aten.add_.Tensor(%c, %row) : M")
    + "\n func.return %y : M",
    "a loop's result is written": "%start = aten.neg(%y) : M"
    + loop("%start", "%next = aten.add.Tensor(%c, %row) : M")
    + "\n %out = aten.relu_(%last) : M\n func.return %out : M",
    "a branch in a loop": loop(
        "%y",
        cond(ADD_TO_ROW + "%a = aten.neg(%c) : M\n model.yield %a", "%b = aten.abs(%c) : M\n model.yield %b")
        + "%next = aten.add.Tensor(%r, %x) : M",
    )
    + "\n func.return %last : M",
    "a map writes its rows and a view from outside": """
      %out = model.map(%y) : M {
      ^bb0(%each: R):
        %a = aten.add_.Tensor(%row, %each) : R
        %b = aten.neg_(%each) : R
        %c = aten.mul.Tensor(%a, %b) : R
        model.yield %c
      }
      func.return %out : M""",
    "autocast yields a view of what it wrote": """
      %r = model.autocast() attributes {device_type = "cpu", dtype = bf16, enabled = true} : R {
        %a = aten.select.int(%x, 0, 0) : R
        %b = aten.neg_(%a) : R
        model.yield %b
      }
      %c = aten.add_.Tensor(%r, %row) : R
      func.return %x : M""",
}


@pytest.mark.parametrize("passes", ["functionalize", "functionalize{remove-views=true}"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_regions(name, passes):
    before, after = program_of(PROGRAMS[name]), program_of(PROGRAMS[name]).run_passes(passes)
    assert not any(effects_of(node.op).writes for node in after.nodes())
    for sign in (1, -1):
        args = (torch.rand(2, 3) * sign, torch.randn(2, 3))
        copies = tuple(each.clone() for each in args)
        assert_same(scopeir.parse(str(after)).to_module()(*args), before.to_module()(*copies))
        assert_same(args, copies)


REFUSED = {
    "cannot tell whether this write reaches": cond("model.yield %x", "model.yield %y")
    + "%a = aten.neg_(%r) : M\n func.return %a : M",
    "reaches by another name": loop("%x", ADD_TO_ROW + "%next = aten.neg(%c) : M")
    + "\n func.return %last : M",
    "a tensor that is used later": loop("%y", "%a = aten.neg_(%c) : M\n %next = aten.abs(%a) : M")
    + "\n func.return %last : M",
    "changes the shape of a tensor from outside": cond(
        "%a = aten.unsqueeze_(%row, 0) : tensor<1x3xf32>\n model.yield %y", "model.yield %y"
    )
    + "func.return %r : M",
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(message):
    with pytest.raises(scopeir.ScopeIRError, match=message):
        program_of(REFUSED[message]).run_passes("functionalize")


def test_a_captured_branch_with_writes_of_its_own():
    def branch(x):
        y = x * 2
        y[0].relu_()
        return y

    def function(x):
        x[1].neg_()
        return torch.cond(x.sum() > 0, branch, torch.cos, (x,)).add_(x)

    assert_matches_eager(lambda: (function, (torch.tensor([[-1.0, 2.0], [3.0, 4.0]]),)), "functionalize")
