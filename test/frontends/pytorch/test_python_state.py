"""On every route, Python state that can reach a result is refused, and any other is captured."""

import argparse
import collections
import datetime
import itertools
import logging
import queue
import random
import signal
import threading
import time
import uuid
from random import uniform
from time import monotonic

import numpy as np
import pytest
import torch
import xdsl.context
from eager import assert_matches_eager, assert_same, through_files
from random_programs import Net, generate, inputs
from torch import nn

import scopeir

ROUTES = ["trace", "export"]
CALLS = 0
ARRAY = np.zeros(4, np.float32)


def model_of(forward, buffers=(), **attributes):
    model = type("Net", (nn.Module,), {"forward": forward})()
    for name, value in dict(buffers).items():
        model.register_buffer(name, value)
    vars(model).update(attributes)
    return model


def counter(self, x):
    self.state += 1
    return x * self.state


def late_branch(self, x):
    self.state += 1
    return x * 2 if self.state > 1000 else x + 1


def position(self, x):
    self.mean[self.state] = x[0]
    self.state += 1
    return self.mean * 1


def previous_input(self, x):
    before, self.state = x if self.state is None else self.state, x
    return x - before


def running_sum(self, x):
    if self.state is None:
        self.state = torch.zeros(4)
    self.state += 1
    return x + self.state


def first_call_flag(self, x):
    if "mean" not in self.state:
        self.mean.copy_(x)
        self.state.add("mean")
    return x - self.mean


def scaled_once(self, x):
    if not self.state:
        self.mean.mul_(2)
        self.state = True
    return x - self.mean


def delay_line(self, x):
    self.state.append(x)
    return self.state[-9] * 1 if len(self.state) >= 9 else x * 1


def delay_line_of_nones(self, x):
    oldest, *self.state = *self.state, x
    return x * 1 if oldest is None else oldest * 1


def random_table(self, x):
    if self.state is None:
        self.state = torch.randn(4)
    return x + self.state


def global_counter(self, x):
    global CALLS
    CALLS += 1
    return x * (CALLS // 1000)


def class_counter(self, x):
    type(self).calls = getattr(type(self), "calls", 0) + 1
    return x * type(self).calls


def swallowed(self, x):
    self.state += 1
    try:
        return x * (self.state // 1000 and 2)
    except Exception:
        return x * 0


def closure():
    state = {"sum": torch.zeros(4)}

    def forward(self, x):
        state["sum"] = state["sum"] + x
        return state["sum"]

    return forward


def array(self, x):
    self.state[0] += 1
    return x * float(self.state[0])


def shuffled(self, x):
    order = [0, 1, 2, 3]
    random.shuffle(order)
    return x[order]


def deeply_nested(self, x):
    (inner,) = self.state[0][0][0][0][0]
    inner["calls"] += 1
    return x * inner["calls"]


def formatted(self, x):
    self.state += 1
    return x * (2 if f"{self.state}" == "9" else 1)


def generator_made_on_first_use(self, x):
    self.state = self.state or random.Random(0)
    return x * (2 if self.state.random() < 0.01 else 1)


class Link:
    def __init__(self, length):
        self.calls, self.next = 0, Link(length - 1) if length else None


def library_chain(length):
    link = object.__new__(xdsl.context.Context)
    vars(link).update(calls=0, next=library_chain(length - 1) if length else None)
    return link


def end_of_a_chain(self, x):
    link = self.state
    while link.next is not None:
        link = link.next
    link.calls += 1
    return x * link.calls


class Settings(dict):
    def __init__(self):
        self.calls = 0


def counter_in_an_object(self, x):
    self.state.calls += 1
    return x * self.state.calls


STATE, DRAW = "a later call depends", "random numbers"
REFUSED = {
    "counter": (counter, lambda: 0, STATE),
    "late branch": (late_branch, lambda: 0, STATE),
    "position": (position, lambda: 0, STATE),
    "previous input": (previous_input, lambda: None, STATE),
    "running sum": (running_sum, lambda: None, STATE),
    "first-call flag": (first_call_flag, set, STATE),
    "scaled once": (scaled_once, lambda: False, STATE),
    "delay line": (delay_line, list, STATE),
    "delay line of Nones": (delay_line_of_nones, lambda: [None] * 5, STATE),
    "random table": (random_table, lambda: None, STATE),
    "global": (global_counter, lambda: None, STATE),
    "class attribute": (class_counter, lambda: None, STATE),
    "swallowed": (swallowed, lambda: 0, STATE),
    "closure": (closure(), lambda: None, STATE),
    "array": (array, lambda: np.zeros(1), STATE),
    "deeply nested": (deeply_nested, lambda: ([[[[[{"calls": 0}]]]]],), STATE),
    "deep object": (end_of_a_chain, lambda: Link(300), STATE),
    "deep in a library": (end_of_a_chain, lambda: library_chain(12), STATE),
    "namespace": (counter_in_an_object, lambda: argparse.Namespace(calls=0), STATE),
    "attribute of a dict": (counter_in_an_object, Settings, STATE),
    "keyword default": (lambda self, x, *, seen=[]: x * (seen.append(1) or len(seen)), lambda: None, STATE),
    "bytes": (array, lambda: bytearray(1), STATE),
    "generator in a tuple": (lambda self, x: x * self.state[0].random(), lambda: (random.Random(0),), DRAW),
    "uuid": (lambda self, x: x * (uuid.uuid4().int % 2**40), lambda: None, "urandom"),
    "clock": (lambda self, x: x * time.time(), lambda: None, "clock"),
    "date": (lambda self, x: x * datetime.datetime.now().year, lambda: None, "clock"),
    "queue": (lambda self, x: x * (self.state.put(1) or self.state.qsize()), queue.Queue, STATE),
    "deadline": (lambda self, x: x * (monotonic() < self.state + 3600), time.monotonic, "clock"),
    "formatted": (formatted, lambda: 0, STATE),
    "late generator": (generator_made_on_first_use, lambda: None, DRAW),
    "iterator": (lambda self, x: x * next(self.state), itertools.count, "iterator"),
    "draw": (lambda self, x: x * random.random(), lambda: None, DRAW),
    "rare draw": (lambda self, x: x * 0 if np.random.rand() < 1e-9 else x * 1, lambda: None, DRAW),
    "imported draw": (lambda self, x: x * uniform(0, 1), lambda: None, DRAW),
    "shuffle": (shuffled, lambda: None, DRAW),
    "own generator": (lambda self, x: x * self.state.random(), np.random.default_rng, DRAW),
    "new generator": (lambda self, x: x * np.random.default_rng().random(), lambda: None, DRAW),
    "new RandomState": (lambda self, x: x * np.random.RandomState().rand(), lambda: None, DRAW),
    "array of draws": (lambda self, x: x + torch.tensor(np.random.rand(4)), lambda: None, DRAW),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", REFUSED)
def test_what_reaches_a_result_is_refused(name, route):
    forward, make_state, message = REFUSED[name]
    model = model_of(forward, {"mean": torch.ones(4)}, state=make_state(), calls=0)
    type(model).calls, state, draws = 0, model.state, random.getstate()
    with pytest.raises(scopeir.ScopeIRError, match=message) as caught:
        scopeir.from_torch(model, (torch.ones(4),), capture=route)
    assert str(caught.value).startswith("test_python_state.py:") and "freeze_first_call=True" in str(
        caught.value
    )
    assert model.state is state and (CALLS, type(model).calls, random.getstate()) == (0, 0, draws)
    if isinstance(state, list | set | np.ndarray):
        assert list(state) == list(make_state())


@pytest.mark.parametrize("route", ROUTES)
def test_the_first_call_can_be_frozen(route):
    random.seed(0)
    model, x = model_of(lambda self, x: counter(self, x) * random.random(), state=2), torch.ones(4)
    module = scopeir.from_torch(model, (x,), capture=route, freeze_first_call=True).to_module()
    assert_same([module(x), module(x)], [model(x)] * 2)


def table(self, x):
    if self.state is None:
        self.state = torch.arange(4.0).cumsum(0) * self.mean
    return x + self.state.to(x.dtype) + torch.tensor([1.0, 2, 3, 4])


def table_in_a_buffer(self, x):
    if not self.state:
        self.mean.copy_(torch.arange(4.0))
        self.state = True
    return x + self.mean


def table_by_length(self, x):
    if len(x) not in self.state:
        self.state[len(x)] = torch.ones(len(x), len(x)).tril()
    return self.state[len(x)] @ x


def kept_map(self, x):
    self.state = x.softmax(0)
    return self.state * 2


def log(self, x):
    self.state.append({"shape": x.shape, "mean": x.mean(), "index": len(self.state)})
    if len(self.state) > 100:
        self.state.pop()
    return self.mean.add_(x) * nn.functional.dropout(x)


def unread_counter(self, x):
    self.state["calls"] += 1
    self.state["total"] = self.state["total"] + x.sum()
    if self.state["calls"] % 100 == 0:
        logging.info("%d calls", self.state["calls"])
    return x + 1


def layer_drop_in_eval(self, x):
    chance = random.uniform(0, 1)
    return x if self.state and chance < 0.1 else x + 1


def seeded(self, x):
    np.random.seed(3)
    return x[np.random.permutation(4).tolist()] * random.Random(1).random() + np.random.RandomState(0).rand()


def timed(self, x):
    start = time.perf_counter()
    print(datetime.datetime.now().isoformat(), isinstance(datetime.date(2020, 1, 1), datetime.date))
    x = x + 1
    self.state.append("%.3f" % (time.perf_counter() - start))
    return x


ACCEPTED = {
    "timed": (timed, list),
    "table": (table, lambda: None),
    "table in a buffer": (table_in_a_buffer, lambda: False),
    "table by length": (table_by_length, dict),
    "kept map": (kept_map, lambda: None),
    "log": (log, list),
    "bounded log": (log, lambda: collections.deque(maxlen=5)),
    "unread counter": (unread_counter, collections.Counter),
    "unused draw": (layer_drop_in_eval, lambda: False),
    "seeded draws": (seeded, lambda: None),
}


@pytest.mark.filterwarnings("error::scopeir.ScopeIRWarning")
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", ACCEPTED)
def test_what_reaches_no_result_is_captured(name, route):
    forward, make_state = ACCEPTED[name]

    def case():
        return model_of(forward, {"mean": torch.ones(4)}, state=make_state()), (torch.randn(4),)

    assert_matches_eager(case, calls=3, capture=route)


def test_a_kept_dynamic_size_may_say_when_to_make_a_table_again():
    def remade(self, x):
        if x.shape[0] > self.rows:
            self.rows, self.table = x.shape[0], torch.arange(x.shape[0])
        return x + self.table[: x.shape[0]]

    def first(self, x):
        self.rows = self.rows or x.shape[0]
        return x / self.rows

    options = {"args": (torch.ones(3),), "dynamic_shapes": ({0: "rows >= 2"},)}
    module = scopeir.from_torch(model_of(remade, rows=0), **options).to_module()
    assert_same(module(torch.zeros(5)), torch.arange(5.0))
    with pytest.raises(scopeir.ScopeIRError, match="changes 'rows'"):
        scopeir.from_torch(model_of(first, rows=0), **options)


@pytest.mark.parametrize("route", ROUTES)
def test_a_table_must_not_depend_on_the_first_calls_size(route):
    def capture(make, use):
        def forward(self, x):
            if self.table is None:
                self.table = make(x.shape[0])
            return x + use(self.table, x.shape[0])

        shapes = ({0: "rows >= 2"},)
        return scopeir.from_torch(
            model_of(forward, table=None), (torch.ones(4),), None, shapes, capture=route
        )

    module = capture(lambda rows: torch.arange(rows).cos(), lambda table, rows: table[:rows]).to_module()
    assert_same(module(torch.zeros(5)), torch.arange(5).cos())
    with pytest.raises(scopeir.ScopeIRError, match="sizes of the first call"):
        capture(lambda rows: torch.arange(rows) / rows, lambda table, rows: table[:rows])
    with pytest.raises(scopeir.ScopeIRError, match="sizes of the first call"):
        capture(torch.arange, lambda table, rows: table.sum())


@pytest.mark.parametrize("route", ROUTES)
def test_a_changed_input_container_is_refused(route):
    def step(x, state):
        state["sum"] = state["sum"] + x
        return x * 2

    state = {"sum": torch.zeros(2)}
    with pytest.raises(scopeir.ScopeIRError, match="among its inputs"):
        scopeir.from_torch(step, (torch.ones(2), state), capture=route)
    assert not state["sum"].any()


@pytest.mark.parametrize("route", ROUTES)
def test_a_container_that_is_changed_and_returned_is_updated(route, tmp_path):
    def step(x, state):
        state["sum"] = state["sum"] + x
        return x * 2, state

    program = scopeir.from_torch(step, (torch.ones(2), {"sum": torch.zeros(2)}), capture=route)
    module, state = through_files(program, tmp_path).to_module(), {"sum": torch.zeros(2)}
    assert all(module(torch.ones(2), state)[1] is state for _ in range(2))
    assert_same(state, {"sum": torch.full((2,), 2.0)})


class CountingNet(Net):
    calls = 0

    def forward(self, x0, x1, x2):
        self.calls += 1
        return super().forward(x0, x1, x2)


@pytest.mark.parametrize("seed", [2, 3, 24, 26, 40, 163, 3492])
def test_a_counter_that_nothing_reads_is_fine_in_a_model_that_writes_and_returns_its_state(seed):
    lines, outputs, *_ = generate(seed)
    counting, plain = (
        scopeir.from_torch(kind(seed, lines, outputs), tuple(inputs(seed, 0))) for kind in (CountingNet, Net)
    )
    assert [node.kind for node in counting.nodes()] == [node.kind for node in plain.nodes()]


def test_a_module_may_draw_while_it_is_imported(tmp_path, monkeypatch):
    (tmp_path / "draws_at_import.py").write_text(
        "import random\nclass Names:\n    first = range(random.Random().randint(1, 9) + random.randint(1, 9))\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert_matches_eager(
        lambda: (lambda x: x * bool(__import__("draws_at_import").Names.first), (torch.ones(2),))
    )


def aliasing(self, x):
    self.total.add_(x)
    change, self.old = self.total - self.old, self.total.detach()
    return change


def reseeding(self, x):
    torch.manual_seed(7)
    return x + torch.randn(4)


def in_float64(self, x):
    torch.set_default_dtype(torch.float64)
    try:
        return x + torch.ones(4)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (aliasing, "'old' share memory with 'total'"),
        (lambda self, x: torch.from_numpy(ARRAY).add_(x) * 1, "shares memory with an array"),
        (lambda self, x: self.total.unsqueeze_(0) * x, "changes the shape"),
        (reseeding, "sets the random state"),
        (in_float64, "default dtype"),
        (lambda self, x: x * getattr(x, "scale", 1.0), "an attribute of an input tensor"),
    ],
)
def test_other_habits_are_refused_on_both_routes(forward, message, route):
    model, x = model_of(forward, {"total": torch.zeros(4), "old": torch.zeros(4)}), torch.ones(4)
    x.scale = 3.0
    with pytest.raises(scopeir.ScopeIRError, match=message):
        scopeir.from_torch(model, (x,), capture=route)


def test_a_parameter_with_rules_of_its_own_is_refused():
    class Doubling(nn.Parameter):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            with torch._C.DisableTorchFunctionSubclass():
                result = function(*args, **(kwargs or {}))
            return result * 2 if function is nn.functional.linear else result

    layer = nn.Linear(4, 4)
    layer.weight = Doubling(layer.weight.data)
    with pytest.raises(scopeir.ScopeIRError, match="'weight' is a Doubling"):
        scopeir.from_torch(layer, (torch.ones(4),), capture="export")


def keeps_input(self, x):
    change, self.previous = x - self.previous, x
    return change


def clamps_data(self, x):
    self.previous.data.clamp_(-0.3, 0.3)
    return x * self.previous


class Versioned(nn.Linear):
    def get_extra_state(self):
        return torch.ones(1)

    def set_extra_state(self, state):
        pass


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "build",
    [
        lambda: model_of(keeps_input, {"previous": torch.zeros(4)}),
        lambda: model_of(clamps_data, {"previous": torch.ones(4)}),
        lambda: nn.Sequential(nn.utils.spectral_norm(nn.Linear(4, 4))),
        lambda: Versioned(4, 4),
    ],
)
def test_habits_that_both_routes_follow(build, route):
    assert_matches_eager(lambda: (build(), (torch.randn(4),)), calls=3, capture=route)


@pytest.mark.parametrize("route", ROUTES)
def test_distributions_check_their_arguments_when_the_program_runs(route):
    def model(x):
        return torch.distributions.Bernoulli(probs=x, validate_args=True).log_prob(x * 0 + 1)

    module = scopeir.from_torch(model, (torch.ones(2) / 2,), capture=route).to_module()
    assert_same(module(torch.ones(2) / 4), model(torch.ones(2) / 4))
    with pytest.raises((RuntimeError, scopeir.ScopeIRError), match="outside its support"):
        module(torch.full((2,), 5.0))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("has_grad", [False, True])
def test_padding_in_a_transformer_encoder_is_as_in_eager(has_grad):
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    model, x = nn.TransformerEncoder(layer, 1, nn.LayerNorm(4)).eval(), torch.randn(1, 3, 4)
    masks = [{"src_key_padding_mask": torch.tensor([row]).bool()} for row in ([0, 0, 1], [1, 0, 0])]
    with torch.set_grad_enabled(has_grad):
        module = scopeir.from_torch(model, (x,), masks[0]).to_module()
        for mask in masks:
            assert_same(module(x, **mask), model(x, **mask))


class Counting(nn.Module):
    def __init__(self, is_read):
        super().__init__()
        self.calls, self.is_read = 0, is_read

    def forward(self, x):
        self.calls += 1
        return x * 2 if self.is_read and self.calls > 100 else x + 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchscript_counters():
    x = torch.ones(2)
    assert_same(scopeir.from_torch(torch.jit.script(Counting(False)), (x,)).to_module()(x), x + 1)
    with pytest.raises(scopeir.ScopeIRError, match="changes 'calls'"):
        scopeir.from_torch(torch.jit.script(Counting(True)), (x,))


@pytest.mark.parametrize("route", ROUTES)
def test_another_thread_may_run_the_model_and_draw(route):
    results = []

    class Serving(nn.Linear):
        def forward(self, x):
            if threading.current_thread() is threading.main_thread():
                thread = threading.Thread(target=serve)
                thread.start()
                thread.join()
            return super().forward(x)

    model, x = Serving(4, 4), torch.ones(4)
    serve = (
        lambda: results.append((model(x), random.random()))
    ).__call__  # Its list is no state of the model.
    scopeir.from_torch(model, (x,), capture=route)
    assert_same(results[0][0], nn.Linear.forward(model, x))
    assert type(results[0][0]) is torch.Tensor and type(results[0][1]) is float


def test_ctrl_c_at_any_moment_leaves_torch_as_it_was():
    model, x, moments = nn.Linear(4, 4), torch.ones(4), random.Random(0)
    scopeir.from_torch(model, (x,))
    start = time.perf_counter()
    scopeir.from_torch(model, (x,))
    seconds, interrupted = time.perf_counter() - start, 0
    handlers = [
        (signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler)),
        (signal.SIGALRM, signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))),
    ]
    try:
        for _ in range(300):
            try:
                signal.setitimer(signal.ITIMER_REAL, moments.random() * seconds + 1e-5)
                scopeir.from_torch(model, (x,))
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                interrupted += 1
            assert not (torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack())
            assert torch.is_grad_enabled() and type(random.random).__name__ != "HiddenStream"
    finally:
        for number, handler in handlers:
            signal.signal(number, handler)
    assert interrupted
