"""The tracing API as a user meets it: values, state, calls and errors."""

import copy
import threading

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

import scopeir
import scopeir.frontends.megengine as mge
import scopeir.frontends.megengine.functional as F
import scopeir.frontends.megengine.module as M
from scopeir.frontends.megengine.core.tensor import dtype
from scopeir.frontends.megengine.jit import trace

X = np.float32([[1, -2, 3], [4, 5, -6]])
CUBE = np.arange(60, dtype="float32").reshape(3, 4, 5)
ROWS = np.int32([[2, 0], [1, -1]])


def assert_equal(tensor, expected):
    np.testing.assert_array_equal(tensor.numpy(), expected)
    assert tensor.shape == np.shape(expected)


def assert_indexes_like_numpy(index):
    x, expected = mge.Tensor(CUBE), CUBE.copy()
    assert_equal(x[index], CUBE[index])
    x[index] = expected[index] = -CUBE[index]
    assert_equal(x, expected)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_basic_indexing(data):
    assert_indexes_like_numpy(data.draw(basic_indices(CUBE.shape, allow_newaxis=True)))


@pytest.mark.parametrize(
    "index",
    [
        np.s_[ROWS],
        np.s_[:, ROWS, ::-2],
        np.s_[ROWS, 1:, ROWS],
        np.s_[0, :, [1, 4]],
        np.s_[None, ..., [3]],
        CUBE > 50,
    ],
)
def test_advanced_indexing(index):
    assert_indexes_like_numpy(index)


def test_assignment_through_a_mask_that_depends_on_the_input():
    def forward(x):
        x[x < 0] = 9
        return x

    module = scopeir.from_megengine(forward, [X]).to_module()
    assert module(torch.from_numpy(-X)).tolist() == [[9, 2, 9], [9, 9, 6]]


@pytest.mark.parametrize(
    ("compute", "expected"),
    [
        (lambda x: F.tile(x, (2, 1, 2)), np.tile(X, (2, 1, 2))),
        (lambda x: F.repeat(x, 2, axis=1), np.repeat(X, 2, 1)),
        (lambda x: F.roll(x, -4), np.roll(X, -4)),
        (lambda x: F.swapaxes(x, 0, -1), X.T),
        (lambda x: x @ x[0], X @ X[0]),
        (lambda x: x[0] @ x.T, X[0] @ X.T),
        (lambda x: x[0] @ x[1], X[0] @ X[1]),
        (lambda x: F.squeeze(F.reshape(x, (1, 6, 1))), X.ravel()),
        (lambda x: F.squeeze(x[:1, :1]), X[0, 0]),
        (lambda x: F.transpose(x, (1, "x", 0)), X.T[:, None]),
        (lambda x: F.where(x > 0, x > 3, x < -3), np.abs(X) > 3),
        (lambda x: F.topk(x, 2, kth_only=True)[1], [0, 0]),
        (lambda x: F.topk(x[0], 3, kth_only=True)[0], X[0, 1]),
        (
            lambda x: F.nn.interpolate(x.astype("int32")[None, None], (2, 6), mode="nearest")[0, 0],
            X.repeat(2, 1),
        ),
        (lambda x: x.sum(), X.sum()),
        (lambda x: X + x * np.float64(2), 3 * X),
        (lambda x: x.astype("int32") / 2, X / 2),
        (lambda x: F.argsort(x[1], descending=True), [1, 0, 2]),
        (lambda x: F.adaptive_max_pool2d(x.reshape(1, 1, 2, 3), (3, None))[0, 0], [[4, 5, 3]] * 3),
        (lambda x: x.astype(dtype.qint8(2)), [[1, -1, 2], [2, 3, -3]]),
        (lambda x: x.astype(dtype.quint8(2, 1)).astype("float32"), [[2, -2, 4], [4, 6, -2]]),
    ],
)
def test_values_outside_a_trace(compute, expected):
    assert_equal(compute(mge.Tensor(X)), expected)


def test_a_transposed_convolution_layer_flips_its_kernel_when_asked():
    layer, x = M.ConvTranspose2d(1, 1, (1, 2), bias=False, conv_mode="convolution"), X[None, None, :1]
    layer.weight[...] = np.float32([[[[1, 10]]]])
    assert_equal(layer(mge.Tensor(x))[0, 0, 0], np.convolve(X[0], [10, 1]))


def test_boolean_and_causal_attention_masks():
    layer, x = M.MultiHeadAttention(5, 1), mge.Tensor(CUBE / 60)
    future, padding = np.triu(np.ones((4, 4), bool), 1), np.arange(4) > np.int32([[1], [2], [3]])
    scores = [mge.Tensor(np.where(mask, -np.inf, 0)) for mask in (padding, future)]
    expected = layer(x, x, x, *scores)[0].numpy()
    assert_equal(layer(x, x, x, mge.Tensor(padding), mge.Tensor(future))[0], expected)
    assert_equal(layer(x, x, x, scores[0], is_causal=True)[0], expected)


def test_a_long_chain_needs_no_recursion():
    def forward(x):
        for _ in range(1500):
            x = -x
        return x

    assert len(scopeir.from_megengine(forward, [X]).nodes()) == 1500


def test_trace_as_a_decorator_runs_on_each_input():
    @trace(symbolic=True, capture_as_const=True)
    def scaled(x, *, factor):
        return F.relu(x) * factor

    for x in (X, -X[:1]):
        assert_equal(scaled(mge.Tensor(x), factor=mge.Tensor(2.0)), np.maximum(x, 0) * 2)


def test_keywords_and_nesting_are_kept():
    def forward(pair, *, bias):
        return {"sum": pair[0] + bias, "rest": [pair[1] * 2, None]}

    module = scopeir.from_megengine(forward, {"pair": (X, X), "bias": X[0]}).to_module()
    x = torch.from_numpy(X)
    torch.testing.assert_close(module(pair=(x, -x), bias=x[1]), {"sum": x + x[1], "rest": [-2 * x, None]})


def test_dump_to_an_open_file_keeps_the_weights(tmp_path):
    traced = trace(M.Linear(3, 2), capture_as_const=True)
    expected = traced(X).numpy()
    with open(tmp_path / "net.mlir", "wb") as file:
        traced.dump(file, optimize_for_inference=False)
    np.testing.assert_allclose(scopeir.load(tmp_path / "net.mlir").to_module()(torch.from_numpy(X)), expected)


def test_state_dict():
    net = M.Sequential(M.ConvBn2d(2, 4, 1, groups=2))
    state = net.state_dict()
    assert {key: value.shape for key, value in state.items()} == {
        **{f"0.bn.{key}": (4,) for key in ("bias", "running_mean", "running_var", "weight")},
        "0.conv.bias": (1, 4, 1, 1),
        "0.conv.weight": (2, 2, 1, 1, 1),
    }
    other = copy.deepcopy(net)
    other.load_state_dict({key: value + 1 for key, value in state.items()})
    assert_equal(other[0].bn.weight, np.full((1, 4, 1, 1), 2))
    assert_equal(net[0].bn.weight, np.ones((1, 4, 1, 1)))


def test_a_state_that_does_not_fit_loads_nothing():
    layer = M.Linear(3, 2)
    with pytest.raises(scopeir.ScopeIRError, match="missing: weight; unused: w"):
        layer.load_state_dict({"bias": np.ones(2), "w": X})
    with pytest.raises(ValueError, match=r"weight has the shape \(2, 3\), but the state has \(3, 2\)"):
        layer.load_state_dict({"bias": np.ones(2), "weight": X.T})
    assert_equal(layer.bias, [0, 0])
    with pytest.warns(scopeir.ScopeIRWarning, match="missing: weight"):
        layer.load_state_dict({"bias": np.ones(2)}, strict=False)
    assert_equal(layer.bias, [1, 1])


def test_capturing_changes_neither_the_model_nor_the_inputs():
    class Counter(M.Module):
        def __init__(self):
            super().__init__()
            self.count = mge.Tensor([1.0])

        def forward(self, x):
            self.count += 1
            x *= self.count
            return x

    net, x = Counter(), mge.Tensor(X)
    with pytest.raises(scopeir.ScopeIRError, match="forward changes 'count'"):
        scopeir.from_megengine(net, [x])
    program = scopeir.from_megengine(net, [x], freeze_first_call=True)
    assert_equal(net.count, [1])
    assert_equal(x, X)
    assert program.to_module()(torch.from_numpy(X)).tolist() == (2 * X).tolist()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x: F.svd(x), "megengine.functional.svd is not supported"),
        (lambda x: F.nn.roi_align(x), "megengine.functional.nn.roi_align is not supported"),
        (lambda x: M.LSTM(3, 3)(x), "megengine.module.LSTM is not supported"),
        (lambda x: x.permute(1, 0), "megengine.Tensor.permute is not supported"),
        (lambda x: mge.load("weights.pkl"), "megengine.load is not supported"),
        (lambda x: x if x.sum() > 0 else -x, r"test_mge_tracing.py:\d+: error: Python reads a number"),
        (lambda x: x[x > 0], "indexing with a mask"),
        (lambda x: x[: x.astype("int32")[0, 0]], "a size or bound depends on the values"),
        (lambda x: x.reshape(4, -1), r"test_mge_tracing.py:\d+: error: invalid Reshape: it cannot reshape"),
        (lambda x: x[2], "index 2 is out of range"),
        (M.BatchNorm1d(3), r"call `model.eval\(\)` first"),
        (M.Dropout(0.5), r"call `model.eval\(\)` first"),
        (lambda x: 1, "returned no tensor"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(scopeir.ScopeIRError, match=message):
        scopeir.from_megengine(model, [X])


def test_bad_arguments_of_a_dump():
    with pytest.raises(scopeir.ScopeIRError, match="call the traced function once first"):
        trace(F.relu).dump("unused.mlir")
    with pytest.raises(scopeir.ScopeIRError, match="one name for each of the 1 tensors"):
        scopeir.from_megengine(F.relu, [X], arg_names=["a", "b"])
    with pytest.raises(scopeir.ScopeIRError, match="2 inputs are called 'a'"):
        scopeir.from_megengine(F.add, [X, X], arg_names=["a", "a"])


def test_two_threads_trace_apart():
    both_inside, found = threading.Barrier(2, timeout=30), {}

    class Waiting(M.Module):
        def forward(self, x):
            both_inside.wait()
            return -x

    def work(name):
        found[name] = [node.name for node in scopeir.from_megengine(Waiting(name), [X]).nodes()]

    threads = [threading.Thread(target=work, args=(name,)) for name in "ab"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == {"a": ["a.NEGATE"], "b": ["b.NEGATE"]}
