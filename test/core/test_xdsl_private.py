"""The fast primitives give what xDSL's own give."""

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, NameLoc, StringAttr, TensorType, f32, i1
from xdsl.dialects.test import TestOp as AnyOp
from xdsl.ir import Block, Region

from scopeir import tensor_type
from scopeir.core import xdsl_private
from scopeir.core.provenance import make_location


def uses(value):
    return sorted((use.operation.name, use.index) for use in value.uses)


def test_new_op_has_the_fields_of_create():
    a, b = Block(arg_types=[f32, f32]).args
    fast, slow = (
        xdsl_private.new_op(AnyOp, [a, a], [i1], {}, {}),
        AnyOp.create(operands=[b, b], result_types=[i1]),
    )
    assert uses(a) == uses(b)
    for ours, theirs in ((fast, slow), (fast.results[0], slow.results[0])):
        assert {name: type(getattr(ours, name)) for name in vars(theirs)} == {
            k: type(v) for k, v in vars(theirs).items()
        }
    xdsl_private.set_operands(fast, [b])
    assert (uses(a), len(uses(b))) == ([], 3)


def test_insert_walk_clone_and_erase():
    inner = Block(arg_types=[f32])
    root = AnyOp.create(regions=[Region(inner)])
    first, second, third = (
        AnyOp.create(operands=inner.args, regions=[Region(Block([AnyOp.create()]))]) for _ in range(3)
    )
    xdsl_private.insert_op(third, inner)
    xdsl_private.insert_op(first, inner, third)
    xdsl_private.insert_op(second, inner, third)
    assert (
        list(inner.ops)
        == xdsl_private.block_ops(inner)
        == list(reversed(inner.ops))[::-1]
        == [first, second, third]
    )
    assert xdsl_private.nested_ops(root) == list(root.walk())[1:]
    assert xdsl_private.clone_op(root, {}).is_structurally_equivalent(root)
    xdsl_private.erase_op(second)
    assert (list(inner.ops), len(uses(inner.args[0]))) == ([first, third], 2)


def test_unchecked_attributes_equal_checked_ones():
    location = NameLoc(StringAttr("a"), FileLineColLoc(StringAttr("f.py"), IntAttr(1), IntAttr(0)))
    for ours, theirs in (
        (make_location("a", "f.py", 1), location),
        (tensor_type([2], "float32"), TensorType(f32, [2])),
    ):
        assert (ours, hash(ours)) == (theirs, hash(theirs))
