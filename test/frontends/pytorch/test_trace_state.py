"""A trace follows the state that a model writes, and leaves everything as it found it."""

import collections
import contextlib
import copy
import dataclasses
import functools
import gc
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import models
import pytest
import torch
from eager import assert_matches_eager, assert_same
from torch import nn

import scopeir

trace = functools.partial(scopeir.from_torch, capture="trace")


class Writing(nn.Module):
    def __init__(self, fails=False):
        super().__init__()
        self.fails = fails
        self.norm = nn.BatchNorm1d(3)
        self.gain = nn.Parameter(torch.ones(3))
        self.register_buffer("steps", torch.zeros(1))
        self.total = torch.zeros(3)
        self.cache = types.SimpleNamespace(previous=torch.zeros(2, 3))

    def forward(self, x):
        self.steps = self.steps + 1
        self.gain.data = self.gain.data * 0.5
        self.gain.requires_grad_(False)
        self.total.add_(x.mul_(2)[0])
        before, self.cache.previous = self.cache.previous, x * self.steps
        y = nn.functional.dropout(self.norm(x)) * self.gain + self.total
        if self.fails:
            self.norm.eval().register_forward_hook(print)
            raise ValueError("broken")
        return y, before


def test_state_of_every_kind_over_repeated_calls(tmp_path):
    assert_matches_eager(lambda: (Writing(), (torch.randn(2, 3),)), folder=tmp_path, calls=3, capture="trace")


def settings():
    return (
        torch.compiler.is_compiling(),
        torch.compiler.is_exporting(),
        torch.is_grad_enabled(),
        torch.is_autocast_cache_enabled(),
        torch._C._len_torch_dispatch_stack(),
        torch._C._len_torch_function_stack(),
        str(torch._C._dispatch_tls_local_exclude_set()),
        torch.random.default_generator,
        vars(torch.ScriptMethod)["__call__"],
        gc.isenabled(),
    )


@pytest.mark.parametrize("fails", [False, True])
def test_nothing_is_changed_afterwards(fails):
    model, x = Writing(fails), torch.randn(2, 3)

    def tensors():
        return [*model.parameters(), *model.buffers(), model.total, model.cache.previous, x]

    def picture():
        return [(id(each), each.tolist(), each._version, each.requires_grad) for each in tensors()]

    before = picture(), torch.get_rng_state().tolist(), settings()
    if fails:
        with pytest.raises(scopeir.ScopeIRError, match=r"test_trace_state.py:\d+: error: .*broken"):
            trace(model, (x,))
    else:
        trace(model, (x,)).to_module()
    assert (picture(), torch.get_rng_state().tolist(), settings()) == before
    assert model.norm.training and not model.norm._forward_hooks


@pytest.mark.parametrize("route", ["trace", "export"])
def test_a_closures_tensor_is_copied_and_written_in_the_program_only(route):
    total = torch.zeros(2)
    module = scopeir.from_torch(lambda x: total.add_(1) * x, (torch.ones(2),), capture=route).to_module()
    assert [module(torch.ones(2)).tolist() for _ in range(2)] == [[1, 1], [2, 2]]
    assert not total.any()


@pytest.mark.parametrize("wrap", [nn.utils.spectral_norm, nn.utils.parametrizations.weight_norm])
def test_weights_computed_on_each_call(wrap):
    assert_matches_eager(lambda: (wrap(nn.Linear(3, 3)), (torch.randn(3),)), calls=3, capture="trace")


def test_assignments_that_a_program_cannot_repeat_are_refused():
    class Growing(nn.Module):
        def forward(self, x):
            self.seen = torch.cat([self.seen, x])
            return self.seen.sum()

    class Untying(nn.Module):
        def forward(self, x):
            self.seen = self.seen + self.twin
            return x

    for model, message in ((Growing(), "another shape"), (Untying(), "shares memory with 'twin'")):
        model.seen = model.twin = torch.ones(1)
        with pytest.raises(scopeir.ScopeIRError, match=message):
            scopeir.from_torch(model, (torch.ones(2),))


class Streaming(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.LSTMCell(3, 3)
        self.hidden = (torch.zeros(2, 3), torch.zeros(2, 3))
        self.frames = collections.deque([torch.zeros(2, 3), torch.ones(2, 3)], maxlen=2)
        self.totals = {"seen": types.SimpleNamespace(sum=torch.zeros(2, 3))}

    def forward(self, x):
        self.hidden = self.cell(x + self.frames[0], self.hidden)
        self.frames.append(x * 2)
        self.totals = {"seen": types.SimpleNamespace(sum=self.totals["seen"].sum + x)}
        return self.hidden[0] + self.totals["seen"].sum


@pytest.mark.filterwarnings("error::scopeir.ScopeIRWarning")
@pytest.mark.parametrize("route", ["trace", "export"])
def test_state_in_a_container_that_is_replaced(route):
    assert_matches_eager(lambda: (Streaming(), (torch.randn(2, 3),)), calls=4, capture=route)
    model = Streaming()
    hidden = model.hidden
    scopeir.from_torch(model, (torch.ones(2, 3),), capture=route)
    assert model.hidden is hidden and not hidden[0].any()
    model.hidden = (hidden[0], hidden[0])
    with pytest.raises(scopeir.ScopeIRError, match=r"'hidden\.1', which until then shares memory"):
        scopeir.from_torch(model, (torch.ones(2, 3),), capture=route)


@pytest.mark.parametrize("route", ["trace", "export"])
def test_state_in_slots_is_followed_and_left_alone(route):
    @dataclasses.dataclass(slots=True)
    class Totals:
        sum: torch.Tensor

    class Summing(nn.Module):
        def forward(self, x):
            self.totals.sum = self.totals.sum + x
            return self.totals.sum * 2

    model, x = Summing(), torch.ones(2)
    model.totals = Totals(start := torch.zeros(2))
    module = scopeir.from_torch(model, (x,), capture=route).to_module()
    assert model.totals.sum is start and not start.any()
    for _ in range(2):
        assert_same(module(x), model(x))


@pytest.mark.parametrize("slots", [False, True])
def test_an_object_with_a_long_and_a_short_path_is_restored(slots):
    @dataclasses.dataclass(slots=slots)
    class Log:
        calls: list

    class Logging(nn.Module):
        def forward(self, x):
            self.near.calls.append(None)
            return x + 1

    model, log = Logging(), Log(["start"])
    model.far, model.near = [[[log]]], log
    trace(model, (torch.ones(2),))
    assert log.calls == ["start"]


@pytest.mark.parametrize("is_refused", [False, True])
def test_tensors_left_in_outside_caches_hold_their_real_values(is_refused):
    @functools.cache
    def mask(size):
        made = torch.ones(size, size)
        made[0].zero_()
        return made

    seen = []
    model, x = nn.BatchNorm1d(2), torch.randn(2, 2)
    expected = copy.deepcopy(model)(x)
    model.register_forward_hook(lambda module, args, output: seen.append(output))

    def function(x):
        y = model(x) * mask(2)
        return y.numpy() if is_refused else y

    with (
        pytest.raises(scopeir.ScopeIRError, match=r"\.numpy\(\)") if is_refused else contextlib.nullcontext()
    ):
        trace(function, (x,))
    assert type(mask(2)) is torch.Tensor
    assert_same((mask(2), seen), (torch.tensor([[0.0, 0], [1, 1]]), [expected]))
    assert not model.running_mean.any()


def test_a_capture_keeps_nothing_alive():
    model, args, _ = models.two_blocks()
    references = [weakref.ref(each) for each in (model, *args, model.image_block1.conv.weight)]
    trace(model, args)
    del model, args
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_two_threads_trace_at_once_while_a_third_runs_eagerly():
    meeting = threading.Barrier(3, timeout=60)

    class Meeting(nn.Module):
        def forward(self, x):
            meeting.wait()
            return x.sin()

    cases = [(nn.Sequential(nn.Linear(n, n), Meeting(), nn.Linear(n, 1)), torch.randn(n)) for n in (2, 3)]
    before = settings()
    with ThreadPoolExecutor(3) as pool:
        captures = [pool.submit(trace, model, (x,)) for model, x in cases]
        eager = pool.submit(cases[0][0], cases[0][1])
    assert settings() == before
    assert_same(captures[0].result().to_module()(cases[0][1]), eager.result())
    for capture, (model, x) in zip(captures, cases):
        assert [node.scope for node in capture.result().nodes()] == ["0", "1", "2"]
        assert_same(capture.result().to_module()(x), model[2](model[0](x).sin()))


def test_traces_and_exports_in_several_threads_do_not_disturb_each_other():
    model, args, _ = models.two_blocks()
    cases = [(copy.deepcopy(model), route) for route in ("export", "trace", "trace") * 2]
    before = settings()
    with ThreadPoolExecutor(3) as pool:
        programs = list(pool.map(lambda case: scopeir.from_torch(case[0], args, capture=case[1]), cases))
    assert settings() == before
    for program in programs:
        assert_same(program.to_module()(*args), model(*args))
