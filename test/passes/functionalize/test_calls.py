"""What a call of a functionalized program does to the caller's memory."""

import pytest
import reported
import torch
from eager import assert_matches_eager, assert_same
from torch import nn

import scopeir


def module_of(model, *args, passes="functionalize", **options):
    return scopeir.from_torch(model, args, **options).run_passes(passes).to_module()


def bump(a, b):
    a.add_(1)
    return b * 2


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.zeros(2, 2))
        self.total = torch.zeros(2, 2)

    def forward(self, x):
        before = self.count.clone()
        self.count[0] += x
        self.total += self.count
        return before, self.count, self.total.t()[1]


def test_outputs_that_are_state_stay_so_over_calls():
    model, x = Counter(), torch.tensor([1.0, 2.0])
    module = module_of(Counter(), x)
    found, expected = [module(x), module(x)], [model(x), model(x)]
    assert_same(found, expected)
    assert found[0][1] is module.count


def test_a_written_input_is_returned_itself():
    x = torch.ones(3)
    assert module_of(torch.relu_, -x)(x) is x


def test_write_backs_do_not_clobber_each_other_or_an_output():
    swap = scopeir.parse("""
    func.func @forward(%a: tensor<2xf32>, %b: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>, tensor<2xf32>)
        attributes {model.writes = [0, 1]} {
      func.return %a, %b, %a : tensor<2xf32>, tensor<2xf32>, tensor<2xf32>
    }""").to_module()
    a, b = torch.zeros(2), torch.ones(2)
    assert [each.tolist() for each in (swap(a, b), a, b)] == [[0, 0], [1, 1], [0, 0]]


@pytest.mark.parametrize("overlap", [lambda x: (x[:3], x[:3]), lambda x: (x[:3], x[2:5])])
def test_new_overlap_is_refused_before_anything_is_written(overlap):
    x = torch.zeros(6)
    with pytest.raises(scopeir.ScopeIRError, match="'b' shares memory with the input 'a'"):
        module_of(bump, torch.ones(3), torch.ones(3))(*overlap(x))
    assert not x.any()


def test_overlap_goes_by_address():
    array = torch.zeros(3).numpy()
    with pytest.raises(scopeir.ScopeIRError, match="shares memory"):
        module_of(bump, torch.ones(3), torch.ones(3))(torch.from_numpy(array), torch.from_numpy(array))


def test_an_input_that_is_written_state_is_refused():
    module = module_of(Counter(), torch.ones(2))
    with pytest.raises(scopeir.ScopeIRError, match="'x' shares memory with 'count'"):
        module(module.count[1])


@pytest.mark.parametrize("parts", [lambda x: (x[:3], x[3:]), lambda x: (x[::2], x[1::2])])
def test_disjoint_parts_of_one_storage_are_fine(parts):
    x, y = torch.arange(6.0), torch.arange(6.0)
    assert_same(module_of(bump, torch.ones(3), torch.ones(3))(*parts(x)), bump(*parts(y)))
    assert_same(x, y)


@pytest.mark.parametrize("capture", ["trace", "export"])
def test_one_tensor_as_two_inputs(capture):
    assert_matches_eager(lambda: (bump, (torch.ones(3),) * 2), "functionalize", capture=capture)


def test_captured_overlap_must_recur():
    x, y = torch.arange(9.0), torch.arange(9.0)
    module = module_of(bump, x[:3], x[1:4])
    assert_same(module(x[4:7], x[5:8]), bump(y[4:7], y[5:8]))
    for args in ((x[:3], x[2:5]), (x[:3], y[1:4])):
        with pytest.raises(scopeir.ScopeIRError, match="overlapping in the same way"):
            module(*args)


def test_an_expanded_input_is_filled():
    assert_matches_eager(
        lambda: (lambda x: x[0, 1:].zero_() + x[1, :1], (torch.randn(3).expand(2, 3),)), "functionalize"
    )


@pytest.mark.parametrize("passes", ["", "functionalize"])
def test_another_layout_is_refused_only_where_it_matters(passes):
    x, y = torch.ones(3, 2).t(), torch.ones(3, 2).t()
    assert_same(
        module_of(bump, torch.ones(2, 3), torch.ones(1), passes=passes)(x, torch.ones(1)),
        bump(y, torch.ones(1)),
    )
    assert_same(x, y)
    for capture in ("trace", "export"):
        for function in (lambda x: x.contiguous().add_(1), lambda x: x.reshape(-1).add_(1)):
            with pytest.raises(scopeir.ScopeIRError, match="depends on the strides"):
                module_of(function, torch.ones(2, 3), passes=passes, capture=capture)(x)


@pytest.mark.parametrize("capture", ["trace", "export"])
@pytest.mark.parametrize("passes", ["functionalize", "functionalize{remove-views=true}", "core-aten"])
def test_an_input_that_changes_shape(capture, passes, tmp_path):
    def function(x):
        before = x.view(2, 3)
        x.t_()[1].add_(1)
        return before, x

    assert_matches_eager(
        lambda: (function, (torch.randn(2, 3),)), passes, calls=1, folder=tmp_path, capture=capture
    )


def test_the_module_exports_again():
    model, x = Counter(), torch.tensor([1.0, 2.0])
    exported = torch.export.export(module_of(Counter(), x), (x,)).module()
    for _ in range(2):
        assert_same(exported(x), model(x))


def test_objects():
    def case(forward):
        model, args, _ = reported.case_torchbind_attribute()
        type(model).forward = forward
        return model, args

    def write_then_push(self, h):
        self.fifo.push(h.exp().add_(1))
        return self.fifo.pop() * h.mul_(2)

    def push_then_write(self, h):
        held = h.exp()
        self.fifo.push(held)
        held.add_(1)
        return self.fifo.pop()

    model, args = case(write_then_push)
    program = scopeir.from_torch(model, args).run_passes("functionalize")
    assert_same(program.to_module()(args[0].clone()), model(*args))
    model.fifo.push(args[0])
    with pytest.raises(scopeir.ScopeIRError, match="'fifo' holds memory of the input 'h'"):
        program.to_module(objects={"fifo": model.fifo})(*args)
    with pytest.raises(scopeir.ScopeIRError, match="an object may hold"):
        scopeir.from_torch(*case(push_then_write)).run_passes("functionalize")
