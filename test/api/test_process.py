"""Compiling leaves the process as it was found, also from several threads and over many models."""

import gc
import logging
import threading
import warnings
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from eager import assert_same
from torch import nn
from xdsl.ir import Operation

import scopeir
from scopeir.core.errors import warnings_ignored


def compiled(width, capture):
    model = nn.Sequential(
        nn.Conv1d(2, width, 3), nn.BatchNorm1d(width), nn.ReLU(inplace=True), nn.Linear(6, 2)
    ).eval()
    args = (torch.randn(2, 2, 8),)
    program = scopeir.from_torch(model, args, capture=capture).run_passes("inference")
    return model, args, program


def global_state():
    return (
        gc.isenabled(),
        gc.get_threshold(),
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.is_autocast_enabled("cpu"),
        torch.get_default_dtype(),
        torch.compiler.is_compiling(),
        torch.compiler.is_exporting(),
        torch.backends.mkldnn.enabled,
        torch.backends.mha.get_fastpath_enabled(),
        logging.getLogger("torch").level,
        list(warnings.filters),
    )


@pytest.mark.parametrize("is_collecting", [True, False])
@pytest.mark.parametrize("capture", ["trace", "export"])
def test_global_state_is_left_as_found(capture, is_collecting):
    model, args, _ = compiled(3, capture)
    (gc.enable if is_collecting else gc.disable)()
    try:
        before, random_state = global_state(), torch.get_rng_state()
        scopeir.parse(str(scopeir.from_torch(model, args, capture=capture).run_passes("inference")))
        assert global_state() == before
        assert torch.equal(torch.get_rng_state(), random_state)
    finally:
        gc.enable()


@pytest.mark.parametrize("routes", [("trace",), ("trace", "export")])
def test_threads_compile_their_own_programs(routes):
    compiled(3, routes[-1])
    before = global_state()
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda index: compiled(4 + index, routes[index % len(routes)]), range(8)))
    assert global_state() == before
    for model, args, program in results:
        assert_same(program.to_module()(*args), model(*args))
        assert {scope for node in program.nodes() for scope in node.scopes} == {"0", "1", "2", "3"}


def test_silencing_warnings_affects_one_thread_and_may_overlap():
    entered, may_leave = threading.Event(), threading.Event()

    def other():
        with warnings_ignored():
            entered.set()
            may_leave.wait(60)

    with warnings.catch_warnings(record=True, action="always") as caught, ThreadPoolExecutor(1) as pool:
        before = list(warnings.filters)
        with warnings_ignored():
            done = pool.submit(other)
            entered.wait(60)
            warnings.warn("hidden", stacklevel=1)
        warnings.warn("shown", stacklevel=1)
        may_leave.set()
        done.result()
        assert warnings.filters == before
    assert [str(each.message) for each in caught] == ["shown"]


@pytest.mark.parametrize("capture", ["trace", "export"])
def test_nothing_of_a_finished_compile_stays_alive(capture):
    def live_ops():
        gc.collect()
        counts = Counter(map(type, gc.get_objects()))  # issubclass would ask every subclass of Operation.
        return sum(count for cls, count in counts.items() if Operation in cls.__mro__)

    compiled(3, capture)[2].to_module()
    before, weights = live_ops(), []
    for width in range(20, 24):
        model, args, program = compiled(width, capture)
        program.to_module()(*args)
        weights.append(weakref.ref(model[0].weight))
    del model, program
    assert live_ops() <= before
    assert [weight() for weight in weights] == [None] * 4
