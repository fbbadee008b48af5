"""Scopes, state and calling conventions, through the export route."""

import collections
import copy
import dataclasses
import functools

import models
import pytest
import reported
import torch
from eager import assert_matches_eager, assert_same, through_files
from torch import nn

import scopeir

export = functools.partial(scopeir.from_torch, capture="export")


def scopes(program):
    return [node.scope for node in program.nodes()]


def test_names_follow_the_layers():
    program = export(*models.two_blocks()).run_passes("name-scopes")
    assert [node.name for node in program.nodes()] == [
        "image_block1.conv.conv2d",
        "image_block1.relu.relu",
        "image_block2.conv.conv2d",
        "image_block2.relu.relu",
        "final_block.add",
    ]
    assert "image_block1.conv.weight" in program.state_dict()
    assert program.nodes()[0].source == f"models.py:{models.ImageBlock.forward.__code__.co_firstlineno + 1}"
    assert program.capture == "export"


def test_inserting_a_layer_changes_few_lines():
    def lines(extra):
        layers = [(name, nn.Linear(3, 3)) for name in "abcdef"]
        model = nn.Sequential(collections.OrderedDict([*layers[:2], *extra, *layers[2:]]))
        return set(str(export(model, (torch.randn(3),)).run_passes("name-scopes")).splitlines())

    before, after = lines([]), lines([("new", nn.Tanh())])
    assert (len(before - after), len(after - before)) == (1, 3)


class Sliced(nn.Module):
    def __init__(self):
        super().__init__()
        self.list = nn.ModuleList(nn.Linear(3, 3) for _ in range(4))
        self.sequence = nn.Sequential(nn.ReLU(), nn.Tanh(), nn.Sigmoid())
        self.twin = self.sequence[0]

    def forward(self, x):
        for layer in (*self.list[1:3], *self.list[-1:], *self.list[::-2]):
            x = layer(x)
        return self.sequence[1:](x)


@pytest.mark.parametrize("route", ["live", "exported", "strict"])
def test_sliced_containers_have_true_paths(route):
    model, args = Sliced(), (torch.randn(3),)
    source = model if route == "live" else torch.export.export(model, args, strict=route == "strict")
    assert scopes(export(source, args)) == [
        *(f"list.{i}" for i in (1, 2, 3, 3, 1)),
        "sequence.1",
        "sequence.2",
    ]


def test_repeated_calls_are_told_apart():
    text = str(export(*reported.case_same_module_back_to_back()))
    assert all(f'loc("{call}"' in text for call in ("step.0", "step@1.0", "step@2.1"))


def test_any_module_name_survives(tmp_path):
    names = ["0a", "lambda", "größe", 'say"hi', "back\\slash", "a b", "x@1", "%d{}", "graph", "a,b;c"]
    model = nn.Sequential(collections.OrderedDict((name, nn.Linear(2, 2)) for name in names))
    loaded = through_files(export(model, (x := torch.randn(2),)), tmp_path)
    assert scopes(loaded) == names
    assert list(loaded.to_module().state_dict()) == list(model.state_dict())
    assert_same(loaded.to_module()(x), model(x))


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("steps", torch.zeros(1))
        self.register_buffer("scale", torch.full((3,), 2.0), persistent=False)
        self.total = torch.zeros(3)
        self.previous = torch.zeros(3)
        self.tables = [torch.ones(3), torch.arange(3.0)]
        self.log = []

    def forward(self, x):
        self.steps = self.steps + 1
        self.total.add_(x)
        before, self.previous = self.previous, x * self.steps
        self.log.append(1)
        return x * self.scale + self.total + self.tables[1] + torch.tensor([1.0, 2, 3]), before


def test_state_of_every_kind_over_repeated_calls(tmp_path):
    program = assert_matches_eager(
        lambda: (Stateful(), (torch.randn(3),)), folder=tmp_path, calls=3, capture="export"
    )
    assert list(program.state_dict()) == ["steps"]
    assert '@tables.1 {kind = "constant"}' in str(program)


def test_capture_and_runs_leave_the_model_alone():
    model, x = Stateful(), torch.randn(3)
    before = copy.deepcopy(vars(model))
    export(model, (x,)).to_module()(x)
    assert_same(
        {key: vars(model)[key] for key in ("total", "previous", "log", "_buffers")},
        {key: before[key] for key in ("total", "previous", "log", "_buffers")},
    )
    assert not model._forward_hooks


def test_read_only_weights_are_shared_and_tied_ones_stored_once(tmp_path):
    model, args, _ = reported.case_tied_weights()
    model.readout.weight = model.table.weight = nn.Parameter(torch.randn(8192, 4))  # A small one is copied.
    program = export(model, args)
    assert program.to_module().table.weight.const_data_ptr() == model.table.weight.const_data_ptr()
    module = through_files(program, tmp_path).to_module()
    assert module.readout.weight is module.table.weight


def test_a_growing_cache_is_refused():
    class Growing(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("seen", torch.zeros(1))

        def forward(self, x):
            self.seen = torch.cat([self.seen, x])
            return self.seen.sum()

    with pytest.raises(scopeir.ScopeIRError, match="'seen' and assigns it a value of another shape"):
        export(Growing(), (torch.ones(2),))


Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Result:
    value: torch.Tensor
    extra: object = None


torch.export.register_dataclass(Result)


def nested(batch, pair, factor=2, mask=None, *rest, kind="float", **more):
    total = batch["a"] * factor + batch["b"][0] - pair.left / pair.right + more["shift"]
    return {
        "result": Result(getattr(total, kind)()),
        "pair": Pair(total, None),
        "list": [total.max(0), 3, "text"],
    }


def test_nested_inputs_and_outputs_in_any_order(tmp_path):
    a, b, left, right, shift = torch.randn(5, 3)
    program = export(
        nested, ({"a": a, "b": [b]},), {"shift": shift, "pair": Pair(left, right), "kind": "half"}
    )
    module = through_files(program, tmp_path).to_module()
    expected = nested({"a": a, "b": [b]}, Pair(left, right), shift=shift, kind="half")
    assert_same(module({"b": [b], "a": a}, Pair(left, right), 2, None, kind="half", shift=shift), expected)
    kwargs = {"shift": shift, "kind": "half", "pair": Pair(left, right), "batch": {"a": a, "b": [b]}}
    assert_same(module(**kwargs), expected)
    assert_same(torch.export.export(module, (), kwargs).module()(**kwargs), expected)


def test_input_names():
    model, (x,), _ = models.two_blocks()
    program = export(model, (x,), input_names=["image"])
    assert "%image: tensor" in str(program)
    assert_same(program.to_module()(image=x), program.to_module()(x=x))
    with pytest.raises(scopeir.ScopeIRError, match="input_names has 2 names"):
        export(model, (x,), input_names=["a", "b"])


def test_one_tensor_given_twice_stays_two_inputs():
    x, y = torch.randn(2, 3)
    assert_same(export(lambda a, b: a - 2 * b, (x, x)).to_module()(x, y), x - 2 * y)


def test_graph_modules_and_functionalized_programs_keep_scopes():
    model, args, _ = models.two_blocks()
    expected = scopes(export(model, args))
    exported = torch.export.export(model, args)
    for source in (
        torch.fx.symbolic_trace(model),
        exported.module(),
        exported.run_decompositions({}),
        export(model, args).to_module(),
    ):
        program = export(source, args)
        assert scopes(program) == expected
        assert_same(program.to_module()(*args), model(*args))


def test_writes_of_a_functionalized_program_are_applied():
    model, args, _ = reported.case_batch_norm_training()
    module = scopeir.from_torch(torch.export.export(model, args).run_decompositions({})).to_module()
    for _ in range(2):
        assert_same(module(*args), model(*args))
    assert_same(dict(module.state_dict()), dict(model.state_dict()))


def test_a_method_of_a_module_can_be_captured():
    model, args, _ = reported.case_method_call_bypasses_scope()
    program = export(model.codec.encode, args)
    assert list(program.state_dict()) == ["gain"]
    assert_same(program.to_module()(*args), model.codec.encode(*args))


def test_wrong_example_inputs_are_explained():
    with pytest.raises(scopeir.ScopeIRError, match=r"do not fit the model, which takes \(x\)"):
        export(models.TwoBlocks(), ())
    with pytest.raises(scopeir.ScopeIRError, match="the input x is a object"):
        export(models.TwoBlocks(), (object(),))


def test_a_branch_on_the_size_one_is_refused_at_that_size():
    def model(x):
        y = x * round(x.shape[0] / 4) if x.shape[0] < 100 else x
        return y if x.shape[0] == 1 else y - y.mean()

    module = export(model, (torch.ones(6),), dynamic_shapes=({0: torch.export.Dim.AUTO},)).to_module()
    assert_same(module(torch.arange(10.0)), model(torch.arange(10.0)))
    with pytest.raises(scopeir.ScopeIRError, match=r"another path otherwise, at test_export_capture.py:\d+"):
        module(torch.ones(1))


def test_a_literal_inside_a_branch():
    def model(x):
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos() * torch.tensor(2.0), (x,))

    assert_matches_eager(lambda: (model, (-torch.ones(2),)), "core-aten")


def test_func_grad_is_refused_in_one_message():
    with pytest.raises(scopeir.ScopeIRError, match="gradients=True"):
        scopeir.from_torch(lambda x: torch.func.grad(lambda y: y.sin().sum())(x), (torch.ones(3),))


def test_an_export_of_vmap_is_refused_with_the_way_out():
    class RowDots(nn.Module):
        def forward(self, x):
            return torch.vmap(torch.dot)(x, x)

    model, args = RowDots(), (torch.randn(3, 4),)
    with pytest.raises(scopeir.ScopeIRError, match=r"uses vmap.*run_decompositions"):
        export(model, args)
    program = scopeir.from_torch(torch.export.export(model, args).run_decompositions({}))
    assert_same(program.to_module()(*args), model(*args))


def test_a_call_of_a_built_in_method_is_refused():
    exported = torch.export.export(nn.ReLU(), (torch.ones(2),))
    (call,) = [node for node in exported.graph.nodes if node.op == "call_function"]
    call.target = {}.get
    with pytest.raises(scopeir.ScopeIRError, match="calls 'get', which is not an operator"):
        scopeir.from_torch(exported)
