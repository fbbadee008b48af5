"""Whatever a trace would bake in is refused at its source line, or goes through torch.export."""

import copy
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import reported
import torch
from eager import assert_matches_eager, assert_same
from torch import nn

import scopeir

GLOBAL = torch.arange(4.0)
ARRAY = np.zeros(4, np.float32)


class Marked(torch.Tensor):
    pass


MARKED = torch.ones(4).as_subclass(Marked)


class Around(nn.Module):
    """Calls `function(x, buffer)`."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.register_buffer("buffer", torch.ones(4))

    def forward(self, x):
        return self.function(x, self.buffer)


@torch.library.custom_op("trace_test::count", mutates_args=())
def count(x: torch.Tensor) -> int:
    return int((x > 0).sum())


count.register_fake(lambda x: 0)

READS = "reads a tensor's values"
FOLLOWED = {
    "item": lambda x, b: x * x.max().item(),
    "size": lambda x, b: torch.zeros(x.argmax()),
    "slice": lambda x, b: x[: x.argmax()],
    "constant written": lambda x, b: [made := torch.zeros(4), made[:1].copy_(x[0]), made.tolist()],
    "random": lambda x, b: x * torch.rand(()).item(),
    "tolist": lambda x, b: x * x.tolist()[0],
    "tolist of state": lambda x, b: x * b.tolist()[0],
    "tolist of a global": lambda x, b: x * GLOBAL.tolist()[0],
    "nonzero": lambda x, b: x.nonzero(),
    "where": lambda x, b: torch.where(x > 0),
    "mask": lambda x, b: x[x > 0],
    "unique": lambda x, b: x.unique(),
    "one_hot": lambda x, b: nn.functional.one_hot(x.long()),
    "repeats": lambda x, b: x.repeat_interleave(x.long()),
    "split": lambda x, b: x.tensor_split(x.long()),
    "mask, then a layer": lambda x, b: x[x > 0].reshape(-1, 1).expand(-1, 4) @ b,
    "split by tolist": lambda x, b: x.split([(n := (x > 1).sum().item()), 4 - n]),
}
REFUSED = {
    "branch": (lambda x, b: x if x.sum() > 0 else -x, "a branch on a tensor"),
    "branch on state": (lambda x, b: x if b[0] else -x, "a branch on a tensor"),
    "float": (lambda x, b: x * float(x[0]), READS),
    "index": (lambda x, b: [x, -x][x.argmin() // 4], READS),
    "contains": (lambda x, b: x * (1 in x), READS),
    "equal": (lambda x, b: x * torch.equal(x, b), READS),
    "allclose": (lambda x, b: x * torch.allclose(x, b), READS),
    "numpy": (lambda x, b: torch.from_numpy(x.numpy()), r"\.numpy\(\)"),
    "array of state": (lambda x, b: x * np.asarray(b).sum(), "numpy array"),
    "dlpack": (lambda x, b: np.from_dlpack(b), "DLPack"),
    "raw memory": (lambda x, b: torch.from_dlpack(torch.utils.dlpack.to_dlpack(x)), "data pointer"),
    "data_ptr": (lambda x, b: x * (x.data_ptr() == b.data_ptr()), "data_ptr"),
    "storage": (lambda x, b: x * b.untyped_storage()[0], "storage"),
    "str": (lambda x, b: x * ("nan" in str(x)), "printing"),
    "str of state": (lambda x, b: x * ("nan" in str(b)), "printing"),
    "format": (lambda x, b: f"{x[0]:.2f}", "formatting"),
    "list of tensors": (lambda x, b: torch.tensor([x[0], x[1]]), "list of tensors"),
    "index list": (lambda x, b: x[None][:, [x.argmax()]], "list of tensors"),
    "custom op's number": (lambda x, b: x * count(x), READS),
    "subclass": (lambda x, b: x + MARKED, "Marked"),
    "sparse": (lambda x, b: x.to_sparse(), "sparse"),
    "cond": (lambda x, b: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), "higher-order"),
    "grad": (lambda x, b: torch.func.grad(lambda y: y.sin().sum())(x), "autograd"),
    "jacobian": (lambda x, b: torch.autograd.functional.jacobian(torch.sin, x), "autograd"),
    "python random": (lambda x, b: x * random.random(), "random numbers"),
    "numpy random": (lambda x, b: x * np.random.rand(), "random numbers"),
    "wrong shapes": (lambda x, b: x + b[:3], "must match|broadcast"),
    "model error": (lambda x, b: x.missing, "AttributeError"),
}
# torch.export would give a wrong program for these, so "auto" refuses them too.
REFUSED_BY_AUTO = {
    "manual_seed": (lambda x, b: (torch.manual_seed(0), torch.rand(4))[1], "sets the random state"),
    "set state": (lambda x, b: torch.set_rng_state(torch.get_rng_state()), "sets the random state"),
    "generator": (lambda x, b: torch.rand(4, generator=torch.Generator()), "torch.Generator"),
    "array written": (lambda x, b: torch.from_numpy(ARRAY).add_(x), "shares memory with an array"),
    "state reshaped": (lambda x, b: b.unsqueeze_(0), "changes the shape"),
}


def random_states():
    return torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1:3][0].tolist()


@pytest.mark.parametrize("name", [*REFUSED, *REFUSED_BY_AUTO])
def test_refusal_names_the_line_and_changes_nothing(name):
    function, message = (REFUSED | REFUSED_BY_AUTO)[name]
    model, x = Around(function), torch.tensor([1.0, 2, 0, 3])
    torch.manual_seed(0)
    before = random_states()
    with pytest.raises(scopeir.ScopeIRError, match=message) as caught:
        scopeir.from_torch(model, (x,), capture="trace" if name in REFUSED else "auto")
    assert str(caught.value).startswith(f"test_trace_refusals.py:{function.__code__.co_firstlineno}: error:")
    assert random_states() == before
    assert_same((x, model.buffer), (torch.tensor([1.0, 2, 0, 3]), torch.ones(4)))
    assert not ARRAY.any() and not torch.compiler.is_compiling()


def test_seeding_the_generator_itself_is_refused_and_undone():
    torch.manual_seed(0)
    with pytest.raises(scopeir.ScopeIRError, match="sets the random state"):
        scopeir.from_torch(lambda: (torch.default_generator.manual_seed(7), torch.rand(2))[1])
    assert torch.initial_seed() == 0


def test_an_array_changed_after_it_became_a_tensor_is_refused():
    def function(x):
        array = np.zeros(2, np.float32)
        shared = torch.from_numpy(array)
        array += 1
        return x + shared

    with pytest.raises(scopeir.ScopeIRError, match="shares memory with an array"):
        scopeir.from_torch(function, (torch.ones(2),))


@pytest.mark.parametrize("caught", [Exception, BaseException])
def test_a_swallowed_refusal_still_counts(caught):
    def function(x):
        try:
            return x * float(x.sum())
        except caught:
            return x

    with pytest.raises(scopeir.ScopeIRError, match=r"float\(\)"):
        scopeir.from_torch(function, (torch.ones(2),), capture="trace")


def test_computing_in_another_thread_is_refused():
    def function(x):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(torch.sin, x).result()

    with pytest.raises(scopeir.ScopeIRError, match="another thread"):
        scopeir.from_torch(function, (torch.ones(2),), capture="trace")


def test_a_script_object_is_refused_before_it_changes():
    model, args, _ = reported.case_torchbind_attribute()
    with pytest.raises(scopeir.ScopeIRError, match=r"reported.py:\d+: error: 'push' is a method"):
        scopeir.from_torch(model, args, capture="trace")
    assert model.fifo.size() == 0


@pytest.mark.parametrize("name", FOLLOWED)
def test_sizes_and_numbers_that_depend_on_data_are_followed(name):
    model = Around(FOLLOWED[name])
    module = scopeir.from_torch(model, (torch.tensor([1.0, 2, 0, 3]),), capture="trace").to_module()
    for x in (torch.tensor([0.0, 1, 1, 2]), torch.zeros(4)):
        torch.manual_seed(0)
        found = module(x)
        torch.manual_seed(0)
        assert_same(found, model(x))


def test_auto_exports_instead_and_holds_for_other_inputs():
    def function(x, buffer):
        return REFUSED["cond"][0](x * buffer.add_(1), buffer)

    program = assert_matches_eager(lambda: (Around(function), (torch.randn(4),)))
    assert program.capture == "export"
    model, x = Around(function), -torch.arange(4.0) + 1
    assert_same(program.to_module()(x), copy.deepcopy(model)(x))


class Packs(nn.Module):
    def __init__(self, is_layer_first):
        super().__init__()
        self.gru, self.is_layer_first = nn.GRU(4, 4), is_layer_first

    def forward(self, x, lengths):
        pack = nn.utils.rnn.pack_padded_sequence
        return pack(self.gru(x)[0], lengths).data if self.is_layer_first else self.gru(pack(x, lengths))[1]


def test_a_layer_on_packed_sequences_is_refused_with_its_cause():
    args = torch.randn(5, 3, 4), torch.tensor([5, 3, 2])
    with pytest.raises(
        scopeir.ScopeIRError, match=r"refusals.py:\d+: error: the lengths of packed sequences"
    ):
        scopeir.from_torch(Packs(False), args)
    model, other = Packs(True), (args[0], torch.tensor([4, 1, 1]))
    assert_same(scopeir.from_torch(model, args).to_module()(*other), model(*other))
