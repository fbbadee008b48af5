"""`fix-sizes`, executed against eager."""

import models
import pytest
import torch
from eager import assert_same, through_files
from torch import nn

import scopeir


def is_static(program):
    return "?" not in str(program) and not any("sym" in node.kind for node in program.nodes())


@pytest.mark.parametrize(
    "passes", ["fix-sizes{batch=1 seq=5},core-aten", "core-aten,fix-sizes{batch=1 seq=5}"]
)
def test_a_decoder_becomes_static(passes, tmp_path):
    model, _, kwargs = models.llama(1)
    shapes = {"input_ids": {0: "batch", 1: "seq"}, **dict.fromkeys(kwargs)}
    program = scopeir.from_torch(model, (torch.randint(9, (2, 7)),), kwargs, dynamic_shapes=shapes)
    program = through_files(program.run_passes(passes, "verify-shapes,verify-provenance"), tmp_path)
    assert is_static(program)
    ids = torch.randint(9, (1, 5))
    assert_same(program.to_module()(ids, **kwargs).logits, model(ids, **kwargs).logits)


def test_the_other_sizes_stay_dynamic():
    def join(past, new, mask):
        return torch.cat([past, new], 1) * mask, past.shape[1] + 1, new[new > 0]

    shapes = [{0: "batch", 1: "past"}, {0: "batch", 1: "seq"}, {0: "batch", 1: "past + seq"}]
    program = scopeir.from_torch(join, tuple(torch.randn(2, n) for n in (3, 4, 7)), dynamic_shapes=shapes)
    module = program.run_passes("fix-sizes{past=2},verify-shapes").to_module()
    assert 'model.dims = ["batch", "seq + 2"]' in str(program)
    args = [torch.randn(3, n) for n in (2, 6, 8)]
    assert_same(module(*args), join(*args))
    with pytest.raises(scopeir.ScopeIRError, match="past"):
        module(*(torch.randn(3, n) for n in (3, 6, 9)))


def test_a_loop():
    model = nn.GRU(3, 4)
    program = scopeir.from_torch(model, (torch.randn(5, 2, 3),), dynamic_shapes=[{0: "time", 1: "batch"}])
    assert is_static(program.run_passes("core-aten,fix-sizes{time=4 batch=3},verify-shapes"))
    x = torch.randn(4, 3, 3)
    assert_same(program.to_module()(x), model(x))


@torch.library.custom_op("fix_sizes_test::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return torch.cat([x, x])


twice.register_fake(lambda x: x.new_empty(2 * x.shape[0]))


def test_a_custom_op():
    program = scopeir.from_torch(lambda x: twice(x) + 1, (torch.ones(3),), dynamic_shapes=[{0: "n"}])
    assert is_static(program.run_passes("fix-sizes{n=4}"))
    assert_same(program.to_module()(torch.ones(4)), torch.full((8,), 2.0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("{lenght=4}", "no size 'lenght'; did you mean 'length'"),
        ("", "needs sizes.*its dynamic sizes are length"),
        ("{length=99}", "must be from . to 64, got 99"),
        ("{length=many}", "integer"),
    ],
)
def test_a_refusal_changes_nothing(options, message):
    program = scopeir.from_torch(torch.relu, (torch.ones(3),), dynamic_shapes=[{0: "1 <= length <= 64"}])
    before = str(program)
    with pytest.raises(scopeir.ScopeIRError, match=message):
        program.run_passes(f"fix-sizes{options}")
    assert str(program) == before
