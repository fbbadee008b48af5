"""Weights are values: nothing done to the model, a clone, a module or a file changes another."""

import copy
import io
import os
import shutil
import sys
import threading

import numpy as np
import pytest
import safetensors.torch
import torch
from eager import assert_same
from torch import nn

import scopeir
import scopeir.frontends.megengine.module as M
from scopeir import ScopeIRError
from scopeir.core import mapped_file

X = torch.arange(8.0).reshape(2, 4) / 3 - 1
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr("scopeir.runtime.storages._SHARED_AT_LEAST_BYTES", 1)


def net(seed=0):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 2)).eval()
    model[1].running_mean.normal_()
    return model


class Holder(nn.Module):
    def __init__(self, function, **buffers):
        super().__init__()
        self.function = function
        for name, value in buffers.items():
            self.register_buffer(name, value)

    def forward(self, x):
        return self.function(self, x)


def result(program):
    return program.to_module()(X)


def train(module):
    parameters = list(module.requires_grad_().parameters())
    for parameter in parameters:
        parameter.grad = torch.ones_like(parameter)
    torch.optim.SGD(parameters, lr=1).step()


EDITS = {
    "optimizer": train,
    "data": lambda module: [parameter.data.mul_(2) for parameter in module.parameters()],
    "numpy": lambda module: [parameter.detach().numpy().fill(3) for parameter in module.parameters()],
    "load_state_dict": lambda module: module.load_state_dict(net(1).state_dict()),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("route", ["trace", "export", "torchscript"])
def test_the_model_the_program_and_a_module_are_independent(route, edit, as_if_large):
    model, expected = net(), net()(X)
    if route == "torchscript":
        program = scopeir.from_torch(torch.jit.script(model), (X,))
    else:
        program = scopeir.from_torch(model, (X,), capture=route)
    edited, module = program.to_module(), program.to_module()
    EDITS[edit](edited)
    for tensor in program.clone().state_dict().values():
        tensor.zero_()
    assert not torch.allclose(edited(X), expected)
    assert_same(model(X), expected)
    program.run_passes("inference")
    EDITS[edit](model)
    program.save("net.mlir")
    assert_same([module(X), result(program), result(scopeir.load("net.mlir"))], [expected] * 3)


def unpickled(tensor):
    torch.save(tensor, buffer := io.BytesIO())
    return torch.load(io.BytesIO(buffer.getvalue()))


@pytest.mark.parametrize(
    "make", [torch.clone, lambda t: torch.from_numpy(t.numpy()), torch.Tensor.share_memory_, unpickled]
)
def test_memory_that_others_can_write(make, as_if_large):
    table = make(torch.ones(4))
    earlier_view = table.numpy()
    program = scopeir.from_torch(Holder(lambda m, x: x + m.table, table=table), (X,))
    earlier_view[:] = 5
    assert table[0] == 5
    program.state_dict()["table"].add_(1)
    assert_same(result(program), X + 1)


@pytest.mark.parametrize("size", [1, 1_000_000])
def test_buffers_can_grow_after_capture(size):
    model = Holder(lambda m, x: x + m.scale[0], scale=torch.ones(size), lowest=torch.ones(0))
    program = scopeir.from_torch(model, (X,))
    for owner in (model, program.to_module()):
        for buffer in (owner.scale, owner.lowest):
            buffer.resize_(size + 8).fill_(5)
    assert_same(result(program), X + 1)


def test_calling_the_model_does_not_advance_the_program():
    model = Holder(lambda m, x: x + m.calls.add_(1), calls=torch.zeros(1))
    program = scopeir.from_torch(model, (X,))
    assert_same([model(X), result(program), result(program), model(X)], [X + 1, X + 1, X + 1, X + 2])


def test_a_megengine_model_can_change_after_capture():
    model = M.Linear(4, 4)
    program = scopeir.from_megengine(model, [X.numpy()])
    before = result(program)
    model.load_state_dict({name: np.zeros_like(array) for name, array in model.state_dict().items()})
    program.state_dict()["weight"].zero_()
    assert_same(result(program), before)


def resident_megabytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20


@on_linux
def test_capturing_running_and_saving_copy_no_weights():
    model, x = nn.Linear(4096, 4096), torch.ones(1, 4096)  # 64 MB
    scopeir.from_torch(net(), (X,)).to_module()(X)
    expected, before = model(x), resident_megabytes()
    program = scopeir.from_torch(model, (x,))
    module, state = program.clone().to_module(), program.state_dict()
    program.save("net.mlir")
    loaded = scopeir.load("net.mlir")
    assert_same([module(x), model(x)], [expected] * 2)
    assert resident_megabytes() - before < 32, (state.keys(), loaded)


@on_linux
def test_weights_that_are_kept_in_buffers_are_mostly_shared():
    model = Holder(lambda m, x: x + m.w0[0], **{f"w{n}": torch.ones(2 << 20) for n in range(24)})  # 192 MB
    before = resident_megabytes()
    module = scopeir.from_torch(model, (X,)).to_module()
    assert resident_megabytes() - before < 96
    assert_same(module(X), X + 1)


@on_linux
def test_a_model_that_took_its_tensors_from_torch_load(monkeypatch):
    monkeypatch.setattr(threading, "active_count", lambda: 1)  # Other tests leave threads behind.
    model = Holder(lambda m, x: x + m.table[7, :4], table=unpickled(torch.ones(4096, 4096)))
    before = resident_megabytes()
    program = scopeir.from_torch(model, (X,))
    assert resident_megabytes() - before < 32
    model.table.add_(1)
    assert_same([result(program), model(X)], [X + 1, X + 2])


@on_linux
@pytest.mark.parametrize("is_edited_first", [False, True])
def test_a_model_that_maps_its_checkpoint(is_edited_first):
    safetensors.torch.save_file({"table": torch.ones(4096, 4096)}, "checkpoint.safetensors")
    table = safetensors.torch.load_file("checkpoint.safetensors")["table"]
    if is_edited_first:
        table[7] = 2
    before = resident_megabytes()
    program = scopeir.from_torch(Holder(lambda m, x: x + m.table[7, :4], table=table), (X,))
    assert is_edited_first or resident_megabytes() - before < 32
    table[7] = 3
    assert_same(result(program), X + 1 + is_edited_first)


WRITERS = {
    "net.pt2": lambda model, path: torch.export.save(torch.export.export(model, (X,)), path),
    "net.pt": lambda model, path: torch.jit.trace(model, (X,)).save(path),
    "net.mlir": lambda model, path: scopeir.from_torch(model, (X,)).save(path),
}


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("path", WRITERS)
def test_a_file_that_is_overwritten_in_place(path, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr(mapped_file, "_READ_AT_ONCE_BYTES", 0)
    WRITERS[path](net(), path)
    running, waiting = scopeir.load(path), scopeir.load(path)
    module = running.to_module()
    os.truncate(path.replace(".mlir", ".safetensors"), 0)
    running.save("copy.mlir")
    assert_same([module(X), result(running), result(scopeir.load("copy.mlir"))], [net()(X)] * 3)
    if is_large and path != "net.pt":
        with pytest.raises(ScopeIRError, match="overwritten"):
            result(waiting)
    else:
        assert_same(result(waiting), net()(X))


def test_edits_reach_the_program_and_its_files_through_load_state_dict():
    scopeir.from_torch(net(), (X,)).save("net.mlir")
    program, state = scopeir.load("net.mlir"), net(1).state_dict()
    earlier = program.to_module()
    program.load_state_dict(state)
    state["0.weight"].zero_()
    with open("printed.mlir", "w") as file:
        file.write(str(program))
    with pytest.raises(ScopeIRError, match="printed without them"):
        result(scopeir.load("printed.mlir"))
    program.save("net.mlir")
    assert_same([result(program), result(scopeir.load("net.mlir"))], [net(1)(X)] * 2)
    assert_same(earlier(X), net()(X))
    with pytest.raises(ScopeIRError, match="'0.bias' is missing"):
        program.load_state_dict({"0.weight": state["0.weight"]})
    assert_same(result(program), net(1)(X))


def test_a_copied_text_takes_no_other_weights_unless_told_to():
    os.mkdir("other")
    scopeir.from_torch(net(), (X,)).save("net.mlir")
    scopeir.from_torch(net(1), (X,)).save("other/net.mlir")
    shutil.copy("net.mlir", "other/net.mlir")
    with pytest.raises(ScopeIRError, match="not the weights that the text was saved with"):
        result(scopeir.load("other/net.mlir"))
    scopeir.load("other/net.mlir", weights="other/net.safetensors").save("other/net.mlir")
    assert_same(result(scopeir.load("other/net.mlir")), net(1)(X))
    assert sorted(os.listdir("other")) == ["net.mlir", "net.safetensors"]


def views(seed):
    torch.manual_seed(seed)
    cache, weight = torch.randn(3, 4), torch.randn(4)
    model = Holder(
        lambda m, x: (m.row.add_(1), x * m.cache.sum(0) * m.a * m.b * m.hidden * m.column * m.wide)[1],
        cache=cache,
        row=cache[1],
        a=weight,
        b=weight,
        column=torch.randn(4, 9)[:, 2],
        wide=torch.randn(1).expand(4),
    )
    model.register_buffer("hidden", torch.arange(4.0), persistent=False)
    return model


def test_a_checkpoint_gets_the_ties_and_views_of_the_program():
    scopeir.from_torch(views(0), (X,)).save("net.mlir")
    state = {name: tensor.contiguous().clone() for name, tensor in views(1).state_dict().items()}
    safetensors.torch.save_file({name: state[name] for name in state if name != "a"}, "new.safetensors")
    scopeir.load("net.mlir", weights="new.safetensors").save("new.mlir.txt")
    assert_same(result(scopeir.load("new.mlir.txt")), views(1)(X))
    with pytest.raises(ScopeIRError, match="'b' is tied to 'a'"):
        scopeir.load("net.mlir").load_state_dict(state | {"b": torch.zeros(4)})


def test_a_checkpoint_is_not_mixed_with_constants_that_were_folded_from_the_old_one():
    model = Holder(lambda m, x: x * m.scale.exp() + m.shift, scale=torch.ones(4), shift=torch.ones(4))
    program = scopeir.from_torch(model, (X,)).run_passes("inference")
    with pytest.raises(ScopeIRError, match="before passes that make new weights"):
        program.load_state_dict(model.state_dict())


@pytest.mark.parametrize(
    "cut",
    [
        lambda table: {"a": table[:4, 0]},
        lambda table: {"a": table[900, :4]},
        lambda table: {"a": table[900, :1].expand(4)},
        lambda table: {"a": table[0, :4], "b": table[900].view(torch.int16)},
    ],
)
def test_a_save_holds_no_bytes_outside_the_tensors(cut):
    table = torch.rand(1000, 8)
    model = Holder(lambda m, x: x + m.a, **cut(table))
    scopeir.from_torch(model, (X,)).save("net.mlir")
    with open("net.safetensors", "rb") as file:
        data = file.read()
    assert not any(table[row, 4:].numpy().tobytes() in data for row in (0, 1, 500, 901))
    assert_same(scopeir.load("net.mlir").state_dict(), dict(model.state_dict()))


def test_memory_that_the_program_reads_around_a_tensor_is_saved():
    model = Holder(lambda m, x: x + m.a.detach().as_strided((2, 4), (4, 1)), a=torch.arange(12.0)[2:4])
    scopeir.from_torch(model, (X,)).save("net.mlir")
    assert_same(result(scopeir.load("net.mlir")), model(X))


def test_saves_are_reproducible():
    for folder, model in (("a", views(0)), ("b", copy.deepcopy(views(0)))):
        os.mkdir(folder)
        scopeir.from_torch(model, (X,)).save(f"{folder}/net.mlir")
    os.mkdir("c")
    scopeir.load("a/net.mlir").save("c/net.mlir")
    for name in ("net.mlir", "net.safetensors"):
        with open(f"a/{name}", "rb") as a, open(f"b/{name}", "rb") as b, open(f"c/{name}", "rb") as c:
            assert a.read() == b.read() == c.read()
