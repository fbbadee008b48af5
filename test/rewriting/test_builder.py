import pytest
import torch

import scopeir
from scopeir.rewriting.builder import Builder

SQUARE = """
func.func @forward(%x: tensor<2x6xf32>) -> tensor<2x6xf32> {
  %y = aten.square(%x) : tensor<2x6xf32> loc("norm"("net.py":7:0))
  func.return %y : tensor<2x6xf32>
}"""


def test_types_are_inferred_and_the_location_is_inherited():
    program, builder = scopeir.parse(SQUARE), Builder()
    for op in builder.walk(program.module):
        if op.name == "aten.square":
            builder.replace(op, [builder.call("aten.mul.Tensor", op.operands[0], op.operands[0])])
    (node,) = program.run_passes("verify-shapes").nodes()
    assert (node.kind, node.scope, node.source) == ("aten.mul.Tensor", "norm", "net.py:7")


def test_the_helpers_give_the_types_that_torch_does():
    program, builder = scopeir.parse(SQUARE), Builder()
    (node,) = program.nodes()
    builder.move_to(node.op)
    x = node.op.operands[0]
    columns = builder.permute(builder.reshape(x, [-1, 4]), [1, 0])
    part = builder.slice(builder.call("aten.cat", [columns, columns], 1), -1, 1, 9, 2)
    row = builder.expand(builder.select(builder.cast(part, "float64"), 0, 1), [2, 3])
    builder.pointwise("aten.lt.Tensor", builder.contiguous_copy(row), builder.arange(3), dtype="bool")
    builder.full([2], 1.5, "float16")
    assert len(program.run_passes("verify-shapes").nodes()) == 12
    builder.drop_unused()
    assert [node.kind for node in program.nodes()] == ["aten.square"]


@pytest.mark.parametrize("width", [2, 100])
def test_users_read_the_new_value_at_once(width):
    lines = "\n".join(f"%y{n} = aten.alias(%x) : tensor<1xf32>" for n in range(width))
    program = scopeir.parse(f"""
    func.func @forward(%x: tensor<1xf32>) -> tensor<{width}xf32> {{
      {lines}
      %z = aten.cat([{", ".join(f"%y{n}" for n in range(width))}]) : tensor<{width}xf32>
      func.return %z : tensor<{width}xf32>
    }}""")
    *aliases, cat = (node.op for node in program.nodes())
    x, builder = aliases[0].operands[0], Builder()
    for index, op in enumerate(aliases):
        builder.replace(op, [x])
        assert cat.operands[index] is x
    assert sorted(use.index for use in x.uses) == list(range(width))
    assert str(program.clone()) == str(program)
    program.module.verify()


def test_a_size_expression_is_an_argument():
    program = scopeir.parse("""
    func.func @forward(%x: tensor<?x6xf32> {model.dims = ["n"]}) -> tensor<?x6xf32> {
      %y = aten.neg(%x) : tensor<?x6xf32> loc("a")
      func.return %y : tensor<?x6xf32>
    }""")
    (node,), builder = program.nodes(), Builder()
    builder.move_to(node.op)
    rows, _ = builder.analyses.sizes.shape(x := node.op.operands[0])
    pairs = builder.call("aten.view", x, [2 * rows, 3])
    assert builder.analyses.sizes.shape(pairs) == (2 * rows, 3)
    builder.replace(node.op, [builder.reshape(builder.call("aten.flip", pairs, [0]), [rows, 6])])
    x = torch.randn(5, 6)
    assert torch.equal(program.run_passes("verify-shapes").to_module()(x), x.view(10, 3).flip(0).view(5, 6))
