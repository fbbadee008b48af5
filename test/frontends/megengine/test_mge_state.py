"""What a traced MegEngine model does in Python: followed, harmless, or refused."""

import io
import random

import numpy as np
import pytest
import torch

import scopeir
import scopeir.frontends.megengine as mge
import scopeir.frontends.megengine.module as M
from scopeir.frontends.megengine.jit import trace

X = np.arange(6, dtype="float32").reshape(2, 3)


class Net(M.Module):
    def __init__(self, body):
        super().__init__()
        self.body, self.step, self.table, self.kept = body, 0, None, []
        self.count = mge.Tensor([0.0])

    def forward(self, x):
        return self.body(self, x)


def late_switch(net, x):
    net.step += 1
    return x * 2 if net.step > 100 else x + 1


def late_switch_on_a_tensor(net, x):
    net.count += 1
    return x * (net.count > 100).astype("float32")


def previous_input(net, x):
    result = x if net.table is None else x + net.table
    net.table = x * 0
    return result


def unread_counters(net, x):
    net.step += 1
    net.count += 1
    return x + 1


def table_on_first_use(net, x):
    if net.table is None:
        net.table = mge.Tensor(np.ones(3, "float32"))
    return x + net.table


def logged_values(net, x):
    net.kept.append(x.numpy())
    print(x.numpy().max())
    return x + 1


REFUSED = {
    "counter": late_switch,
    "tensor counter": late_switch_on_a_tensor,
    "previous input": previous_input,
    "numpy value": lambda net, x: x / float(x.numpy().max()),
    "numpy array": lambda net, x: x + x.numpy().max(),
    "asarray": lambda net, x: x + np.asarray(x).sum(),
    "python random": lambda net, x: x + random.random(),
    "numpy random": lambda net, x: x + np.random.rand(3),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_a_program_cannot_follow_is_refused(name):
    net = Net(REFUSED[name])
    with pytest.raises(scopeir.ScopeIRError, match="freeze_first_call"):
        scopeir.from_megengine(net, [X])
    assert (net.step, net.table, net.count.item()) == (0, None, 0)
    traced = trace(net)
    first = traced(X).numpy()
    with pytest.raises(scopeir.ScopeIRError, match="freeze_first_call"):
        traced.dump(io.BytesIO())
    if "random" not in name:
        frozen = scopeir.from_megengine(Net(REFUSED[name]), [X], freeze_first_call=True)
        assert frozen.to_module()(torch.from_numpy(X)).tolist() == first.tolist()


@pytest.mark.parametrize("body", [unread_counters, table_on_first_use, logged_values])
def test_state_that_reaches_no_result_is_captured(body, tmp_path):
    net = Net(body)
    program = scopeir.from_megengine(net, [X])
    assert (net.step, net.table, net.kept) == (0, None, [])
    traced = trace(net)
    traced(X)
    traced.dump(tmp_path / "net.mlir")
    for found in (program, scopeir.load(tmp_path / "net.mlir")):
        assert found.to_module()(torch.from_numpy(X * 3)).tolist() == (X * 3 + 1).tolist()


def test_a_changed_input_list_is_refused():
    with pytest.raises(scopeir.ScopeIRError, match="changes a list or dict among its inputs"):
        scopeir.from_megengine(lambda items: items.append(items[0] * 2) or items[0] + 1, [[X]])
