import builtins
import collections
import contextlib
import copy
import dataclasses
import functools
import logging
import math
import numbers
import subprocess
import sys

import pytest
import torch
from eager import assert_same
from torch import nn
from torch.export import Dim
from torch.nn import functional

import scopeir


def module_of(function, size=5, spec="n", passes="", **options):
    program = scopeir.from_torch(function, (torch.randn(size, 4),), dynamic_shapes=[{0: spec}], **options)
    assert program.capture == options.get("capture", "trace")
    return program.run_passes(passes).to_module()


def assert_right_at(function, module, sizes):
    for size in sizes:
        x = torch.randn(size, 4)
        assert_same(module(x), function(x), rtol=1e-4, atol=1e-5)


RIGHT = {
    "len": lambda x: x.reshape(len(x), 2, 2),
    "isinstance": lambda x: x * 2 if isinstance(x.shape[0], int) else x,
    "its class": lambda x: x * 2 if len(x).__class__ is int and isinstance(len(x), numbers.Integral) else x,
    "the type of a static size": lambda x: -x if type(x.shape[1]) is int else x,
    "a path for symbols": lambda x: x + x if isinstance(len(x), torch.SymInt) else x * 2,
    "a comparison as a number": lambda x: x * (len(x) > 2),
    "a comparison that is dropped": lambda x: (len(x) == 5, x + 1)[1],
    "min and max": lambda x: x[: min(len(x), 3)] * max([len(x), 2]),
    "sqrt": lambda x: x * math.sqrt(x.shape[0]) + math.pow(len(x), 2),
    "log2": lambda x: x.new_ones(2 ** math.ceil(math.log2(len(x) + 1))),
    "divmod": lambda x: x[: sum(divmod(len(x), 3))],
    "a copied shape": lambda x: x.new_ones(copy.deepcopy(x.shape)),
    "tensor of sizes": lambda x: x.sum() + torch.tensor([[len(x), 2]]) + x.new_tensor(len(x)),
    "sizes as outputs": lambda x: (tuple(x.shape), len(x) // 2, x),
    "a plain int argument": lambda x: torch.linspace(0, 1, len(x))[:, None] * x,
    "a tail": lambda x: x[-2:] + x[:2],
    "the same either way": lambda x: x * 2 if len(x) > 1 else x[:1] * 2,
    "empty or not": lambda x: x.sum(0) + (len(x) if x.numel() else 0),
    "a sum over sizes": lambda x: x * torch.arange(len(x)).sum().item(),
    "squeezed output": lambda x: x.sum(1, keepdim=True).squeeze().sigmoid(),
    "strides": lambda x: (y := x * 1).as_strided((len(x), 2), y.stride()),
    "written slice": lambda x: (y := x.clone(), y[1:].mul_(2), y[:, :2].copy_(x[:, 2:]))[0],
    "reshaped in place": lambda x: (x + 1).t_().unsqueeze_(0),
    "causal if long": lambda x: functional.scaled_dot_product_attention(x, x, x, is_causal=len(x) > 1),
    "indexed by a tensor": lambda x: x.t()[x.sum(0).argmax()],
    "indexed by a size": lambda x: (
        (y := torch.cat([x, x.new_ones(1, 4)]))[None, ..., len(x), [0, 2]] + y[[len(x)], :2]
    ),
    "assigned by a size": lambda x: (y := torch.cat([x, x.new_ones(1, 4)]), y.__setitem__(len(x) // 2, 7))[0],
    "skipped at one": lambda x: (
        ((x.exp() + torch.arange(len(x))[:, None] + 1).sin() if len(x) != 1 else x.exp()) * 2
    ),
    "a threshold": lambda x: (x.contiguous() if len(x) >= 7 else x) + 1,
    "squeezed input": lambda x: x.squeeze(),
    "a mask": lambda x: x[x[:, 0] > 0].sum(0),
    "where": lambda x: x[torch.where(x > 0)],
    "no rule for it": lambda x: torch.kron(x, x[:1, :2]).sum(1),
}


@pytest.mark.parametrize("example", [1, 5])
@pytest.mark.parametrize("name", RIGHT)
def test_right_at_every_size(name, example):
    assert_right_at(RIGHT[name], module_of(RIGHT[name], example), (0, 1, 2, 3, 8))


OTHER_PATH = {
    "at one": (lambda x: x * 2 if len(x) == 1 else x + 1, (0, 2), 1),
    "at zero": (lambda x: x.sum(0) if len(x) else torch.ones(4), (1, 2), 0),
    "when long": (lambda x: x[::2] if len(x) > 6 else x, (0, 6), 7),
    "is True": (lambda x: -x if (len(x) > 6) is True else x, (0, 6), 7),
    "when even": (lambda x: x if len(x) % 2 else -x, (1, 7), 4),
    "a size after squeeze": (lambda x: x.squeeze() / x.squeeze().shape[0], (2, 3), 1),
    "a dimension after squeeze": (lambda x: x.squeeze().softmax(0), (2, 3), 1),
    "a short table": (lambda x: x + torch.ones(6, 4)[: len(x)], (0, 1, 6), 7),
    "a tensor of sizes": (lambda x: x if torch.arange(len(x)).sum() < 20 else -x, (0, 6), 7),
}


@pytest.mark.parametrize("name", OTHER_PATH)
def test_a_size_at_which_the_code_differs_is_refused_with_its_line(name):
    function, accepted, refused = OTHER_PATH[name]
    module = module_of(function)
    assert_right_at(function, module, accepted)
    line = f"test_dynamic_sizes.py:{function.__code__.co_firstlineno}"
    with pytest.raises((scopeir.ScopeIRError, RuntimeError), match=line):
        module(torch.ones(refused, 4))


FIXED = {
    "int": lambda x: x * int(x.shape[0]),
    "loop": lambda x: sum(row for row in x),
    "broadcast": lambda x: x + torch.ones(5, 4),
    "split": lambda x: x.split(1)[-1],
    "view": lambda x: x.view(20),
}


@pytest.mark.parametrize("name", FIXED)
def test_a_size_is_not_fixed_without_a_word(name):
    line = FIXED[name].__code__.co_firstlineno
    with pytest.raises(
        scopeir.ScopeIRError, match=f"py:{line}: error: this line fixes the dynamic size 'n' to 5"
    ):
        module_of(FIXED[name])
    assert builtins.len.__class__ is type(abs)


@pytest.mark.parametrize("name", ["at one", "a size after squeeze"])
def test_a_program_accepts_its_example_of_size_one(name):
    function = OTHER_PATH[name][0]
    line = f"test_dynamic_sizes.py:{function.__code__.co_firstlineno}"
    with pytest.warns(scopeir.ScopeIRWarning, match=f"{line}: this line takes another path for the example"):
        module = module_of(function, 1, passes="core-aten")
    assert_right_at(function, module, (1,))
    with pytest.raises(scopeir.ScopeIRError, match=line):
        module(torch.ones(2, 4))


def test_a_message_may_show_a_size():
    def describe(x):
        return ", ".join(str(size) for size in x.shape)

    def talkative(x):
        message = f"{len(x):4d} rows of {describe(x)}"
        print(message, "%d" % len(x), f"{x.sum().item():.2f}")  # noqa: UP031
        logging.getLogger(__name__).warning("%d rows of %s", len(x), x.shape)
        torch._assert(x.dim() == 2, message)
        assert x.shape[1] == 4, message
        return x[x[:, 0] > 0] * torch.tensor(len(x))

    assert_right_at(talkative, module_of(talkative), (0, 1, 12))


USES_TEXT = {
    "length": lambda x: x * len(str(x.shape)),
    "comparison": lambda x: x * 2 if f"{len(x)}" == "7" else x,
    "key": lambda x: x * {"7": 2}.get(f"{len(x):d}", 1),
    "joined": lambda x: x * len("".join(str(size) for size in x.shape)),
    "output": lambda x: (x, f"{len(x)} rows"),
}


@pytest.mark.parametrize("name", USES_TEXT)
def test_computing_with_the_text_of_a_size_is_refused(name):
    line = USES_TEXT[name].__code__.co_firstlineno
    with pytest.raises(scopeir.ScopeIRError, match=f"py:{line}: error: this line computes with the text"):
        module_of(USES_TEXT[name])


def test_text_that_only_looks_like_a_message_is_refused():
    def scaled(x):
        y = x + 1
        y.mul_(str(len(x)).isdigit())
        return y

    with pytest.raises(scopeir.ScopeIRError, match="computes with the text of the size"):
        module_of(scaled)
    with pytest.raises(scopeir.ScopeIRError, match="computing with the text of a number"):
        module_of(lambda x: x * len(f"{x.sum().item()}"))


def test_auto_becomes_static_where_it_must():
    model, spec = nn.Sequential(nn.Conv1d(3, 2, 2), nn.LayerNorm(4)), [[Dim.AUTO] * 3]
    assert "%input: tensor<?x3x5xf32>" in str(
        scopeir.from_torch(model, (torch.ones(2, 3, 5),), dynamic_shapes=spec)
    )
    with pytest.warns(scopeir.ScopeIRWarning, match=r"test_dynamic_sizes.py:\d+: this line fixes"):
        module_of(FIXED["int"], spec=Dim.AUTO)


def test_a_check_on_data_runs_with_the_program():
    def checked(x):
        assert x.max().item() < 100
        if not (x > -100).all():
            raise ValueError("too small")
        return x + 1

    module = module_of(checked, passes="core-aten")
    assert_right_at(checked, module, (1, 3))
    for value in (200.0, -200.0):
        with pytest.raises((scopeir.ScopeIRError, RuntimeError), match=r"test_dynamic_sizes.py:\d+"):
            module(torch.full((2, 4), value))


def test_a_copy_that_is_a_view_at_size_one():
    def written(x):
        y = x * 1
        y.t().contiguous().add_(1)
        return y

    module = module_of(written, passes="core-aten")
    assert_right_at(written, module, (2, 3))
    with contextlib.suppress(scopeir.ScopeIRError):
        assert_right_at(written, module, (1,))


def test_a_tail_keeps_its_dynamic_size_through_core_aten():
    module = module_of(lambda x: torch.rand_like(x[-2:]), passes="core-aten")
    assert [len(module(torch.ones(size, 4))) for size in (0, 1, 5)] == [0, 1, 2]


def test_a_write_through_a_cast_that_does_nothing_reaches_the_state():
    def build():
        total = torch.zeros(4)
        return lambda x: x + total.to(x.device).add_(x.sum(0))

    assert_right_at(build(), module_of(build(), passes="core-aten"), (2, 3, 2))


def is_plain(number):
    return type(number) == type(1)  # noqa: E721, UP003


def is_hashable(number):
    try:
        return bool({number})
    except TypeError:
        return False


def test_the_type_of_an_item_is_refused_unless_it_only_goes_into_a_message():
    def through_a_variable(x):
        total = x.sum().item()
        return x * 2 if type(total) in (int, float) else x

    def harmless(x):
        total = x.sum()
        total = total if type(total) is float else total.item()
        print(type(total))
        return x * total

    for function in (through_a_variable, lambda x: x * 2 if type(x.sum().item()) is float else x):
        with pytest.raises(scopeir.ScopeIRError, match="use isinstance"):
            module_of(function)
    torch.testing.assert_close(module_of(harmless)(torch.ones(3, 4)), harmless(torch.ones(3, 4)))


def doubled(x):
    return x + x if isinstance(len(x), torch.SymInt) else x * 2


TELLS_A_SYMBOL = {
    "beside a path for symbols": lambda x: doubled(x) * (2 if is_plain(len(x)) else 3),
    "type": lambda x: x * 2 if type(x.shape[0]) is int else x + 1,
    "in a helper": lambda x: x * 2 if is_plain(x.shape[0]) else x * 3,
    "an attribute": lambda x: x * 2 if hasattr(x.shape[0], "real") else x,
    "a hash": lambda x: (x + 1, x - 1)[is_hashable(len(x))],
    "in an output": lambda x: (x + 1, is_plain(len(x))),
    "in a write": lambda x: (y := x + 1, y.__setitem__(..., is_plain(len(x))))[0],
    "in a write to a list": lambda x: (y := x + 1, torch._foreach_add_([y], int(is_plain(len(x)))))[0],
}


@pytest.mark.parametrize("example", [1, 5])
@pytest.mark.parametrize("name", TELLS_A_SYMBOL)
def test_code_that_tells_a_size_from_an_int_is_refused(name, example):
    line = TELLS_A_SYMBOL[name].__code__.co_firstlineno
    with pytest.raises(scopeir.ScopeIRError, match=f"py:{line}: error: .* another path for a dynamic size"):
        module_of(TELLS_A_SYMBOL[name], example)


def test_a_test_for_true_in_another_function_is_a_branch():
    def negated(x, flag):
        return -x if flag is True else x

    def forward(x):
        return negated(x, len(x) > 6)

    for example, accepted, refused in ((5, (0, 6), 7), (8, (7, 9), 6)):
        module = module_of(forward, example)
        assert_right_at(forward, module, accepted)
        with pytest.raises(scopeir.ScopeIRError, match=f"py:{forward.__code__.co_firstlineno + 1}"):
            module(torch.ones(refused, 4))
    with pytest.raises(scopeir.ScopeIRError, match="`is True` or `is False` reads a tensor's values"):
        scopeir.from_torch(lambda x: negated(x, x.sum().item() > 0), (torch.ones(2),))


def test_a_cache_that_the_first_trace_fills_is_no_other_path():
    table = functools.cache(lambda: torch.arange(4.0).exp())
    assert_right_at(lambda x: x * table(), module_of(lambda x: x * table()), (1, 3))


def test_a_size_is_read_before_its_tensor_changes_shape():
    def turned(x):
        return x.t_() * x.shape[1]

    module, x = module_of(turned), torch.randn(3, 4)
    assert_same(module(x.clone()), turned(x.clone()))


def test_a_dimension_that_is_one_in_the_example_keeps_its_layout():
    def written(x):
        return (x[1:].t() * 2).reshape(-1).add_(1)

    assert_right_at(written, module_of(written, size=2, passes="core-aten"), (2, 5))


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("keys", torch.zeros(16, 4))

    def forward(self, x, start):
        length = x.shape[0]
        self.keys[start : start + length] = x
        keys = self.keys[: start + length]
        scores = x @ keys.t()
        if length > 1:
            mask = torch.full((length, length), -math.inf).triu(1)
            scores = scores + torch.hstack([torch.zeros(length, start), mask])
        return scores.softmax(-1) @ keys


def test_a_decoder_that_masks_only_a_prompt_and_takes_its_position():
    model, sizes = Decoder(), {"x": {0: "seq >= 1"}, "start": "start"}
    module = (
        scopeir.from_torch(model, (torch.randn(1, 4), 0), None, sizes).run_passes("core-aten").to_module()
    )
    for length, start in ((4, 0), (1, 4), (2, 5), (1, 0)):
        x = torch.randn(length, 4)
        assert_same(module(x, start), model(x, start))


def test_the_number_of_parts_is_the_examples():
    def last(x):
        return x.split(2)[-1] * 2

    assert_right_at(last, module_of(last, size=3), (3, 4))


def test_a_pooling_window_may_be_a_size():
    def pooled(x):
        return functional.avg_pool2d(x[None], x.shape)

    assert_right_at(pooled, module_of(pooled, passes="core-aten"), (1, 7))


@dataclasses.dataclass
class Pair:
    a: torch.Tensor
    b: torch.Tensor


class Features(dict):
    __getattr__ = dict.__getitem__


def collection(x, y):
    shapes = torch.export.ShapesCollection()
    shapes[x] = shapes[y] = {0: Dim("n")}
    return shapes


N = {0: "n"}
SPECS = {
    "dataclass": (lambda p: p.a + p.b, lambda x, y: (Pair(x, y),), {"p": {"a": N, "b": N}}),
    "one for all": (lambda p: p.a + p.b, lambda x, y: (Pair(x, y),), {"p": N}),
    "dict subclass": (lambda f: f.a + f.b, lambda x, y: (Features(a=x, b=y),), [{"a": N, "b": N}]),
    "user dict": (lambda f: f["a"] + f.data["b"], lambda x, y: (collections.UserDict(a=x, b=y),), [N]),
    "nested varargs": (lambda *xs: xs[0] + xs[1], lambda x, y: (x, y), ((N, N),)),
    "flat varargs": (lambda *xs: xs[0] + xs[1], lambda x, y: (x, y), (N, ["n", None])),
    "integer": (lambda x, k: x[:k] * k, lambda x, y: (x, len(x) - 1), {"x": N, "k": Dim.DYNAMIC}),
    "two names": (lambda x, y: x + y, lambda x, y: (x, y), ({0: Dim.DYNAMIC}, {-2: "m"})),
    "collection": (lambda x, y: x + y, lambda x, y: (x, y), collection),
}


@pytest.mark.parametrize("name", SPECS)
def test_forms_of_dynamic_shapes(name):
    function, make, spec = SPECS[name]
    args = make(torch.randn(3, 2), torch.randn(3, 2))
    program = scopeir.from_torch(function, args, dynamic_shapes=spec(*args) if callable(spec) else spec)
    args = make(torch.randn(6, 2), torch.randn(6, 2))
    assert_same(scopeir.parse(str(program)).to_module()(*args), function(*args))


def test_names_work_through_export_too():
    sizes = {"x": {0: "n <= 9"}}
    program = scopeir.from_torch(
        lambda x, y: x + y, (torch.ones(3), torch.ones(1)), None, sizes, capture="export"
    )
    assert_same(program.to_module()(torch.ones(9), torch.ones(1)), torch.full((9,), 2.0))
    program = scopeir.from_torch(
        lambda *xs: xs[0] + xs[1], (torch.ones(3), torch.ones(3)), None, [N, N], capture="export"
    )
    assert_same(program.to_module()(torch.ones(9), torch.ones(9)), torch.full((9,), 2.0))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"xs": N}, "did you mean 'x'"),
        ([N], "an entry or None for each of the inputs"),
        ({"x": {2: "n"}}, "which has 2 dimensions"),
        ({"x": {0: "n"}, "y": {0: "n"}}, "with n = 3, but the example has 4"),
        ({"x": {0: "a + b"}}, "no input tells the size 'a'"),
        ({"x": {0: "n >= 8"}}, "at least 8, but the example has 3"),
        ({"x": {0: 1.5}}, "needs a name"),
        ("batch", "must be a dict or a tuple"),
    ],
)
def test_a_wrong_dynamic_shapes_is_explained(spec, message):
    with pytest.raises(scopeir.ScopeIRError, match=message):
        scopeir.from_torch(lambda x, y: x, (torch.ones(3, 2), torch.ones(4, 2)), dynamic_shapes=spec)


def test_the_true_example_is_recorded():
    program = scopeir.from_torch(nn.ReLU(), (torch.ones(1, 7),), dynamic_shapes=[["batch", "seq"]])
    assert "model.examples = {batch = 1 : i64, seq = 7 : i64}" in str(program)


@torch.library.custom_op("dynamic_test::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return torch.cat([x, x])


twice.register_fake(lambda x: x.new_empty(2 * x.shape[0], x.shape[1]))


def test_a_custom_op_keeps_its_static_sizes():
    program = scopeir.from_torch(lambda x: twice(x), (torch.ones(3, 4),), dynamic_shapes=[N])
    assert "-> tensor<?x4xf32>" in str(program)
    assert_right_at(twice, program.to_module(), (1, 6))


@torch.library.custom_op("dynamic_test::positive", mutates_args=())
def positive(x: torch.Tensor) -> torch.Tensor:
    return x[x > 0]


@positive.register_fake
def _(x):
    torch._check((count := torch.library.get_ctx().new_dynamic_size()) <= x.numel())
    return x.new_empty(count)


def test_a_custom_op_may_compare_its_own_symbols():
    program = scopeir.from_torch(lambda x: positive(x) * 2, (torch.randn(3, 4),), dynamic_shapes=[N])
    assert_right_at(lambda x: x[x > 0] * 2, program.to_module(), (1, 6))


def test_an_automatic_size_of_one_that_takes_another_path_is_fixed():
    x, auto = torch.randn(3, 1, 4), torch.export.Dim.AUTO
    with pytest.warns(scopeir.ScopeIRWarning, match="fixes the size 'b_1' to 1"):
        program = scopeir.from_torch(lambda b: b.squeeze() + 1, (x,), dynamic_shapes=({0: auto, 1: auto},))
    for b in (x, torch.randn(5, 1, 4)):
        assert torch.equal(program.to_module()(b), b.squeeze() + 1)


def test_the_greater_of_a_size_and_a_float_keeps_its_type():
    def scale(x):
        return x.long() * max(len(x), 2.5)

    module = module_of(scale)
    assert_right_at(scale, module, (3, 9))
    with pytest.raises(scopeir.ScopeIRError, match=r"test_dynamic_sizes.py:\d+"):
        module(torch.ones(2, 4))


def test_dynamo_may_be_first_imported_during_a_trace():
    """It keeps tables of the builtins, and one of its imports asks for `os.urandom`."""
    code = """if True:
        import sys, torch, scopeir

        def forward(x):
            assert "torch._dynamo" in sys.modules or __import__("torch._dynamo")
            return x * len(x)

        assert "torch._dynamo" not in sys.modules
        module = scopeir.from_torch(forward, (torch.ones(3),), dynamic_shapes=[{0: "n"}]).to_module()
        assert module(torch.ones(2)).tolist() == [2, 2]
        compiled = torch.compile(lambda x: x * min(len(x), 5), backend="eager", fullgraph=True)
        assert compiled(torch.ones(2)).tolist() == [2, 2]
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_squeezed_result_of_an_embedding_bag_takes_a_batch_of_one():
    table = torch.nn.EmbeddingBag(4, 1)

    def score(ids):
        return table(ids).squeeze()

    ids = torch.tensor([[1, 3], [0, 2]])
    module = scopeir.from_torch(score, (ids,), dynamic_shapes=[{0: "batch"}]).to_module()
    torch.testing.assert_close(module(ids[:1]), score(ids[:1]))


def test_a_top_k_whose_count_is_a_size_takes_a_length_of_one():
    def best(x):
        x = x.contiguous() if x.shape[1] > 1 else x
        return x.topk(min(x.shape[1], 8), dim=-1)

    module = scopeir.from_torch(best, (torch.randn(2, 5),), dynamic_shapes=[{1: "seq"}]).to_module()
    for length in (1, 3):
        x = torch.randn(2, length)
        torch.testing.assert_close(tuple(module(x)), tuple(best(x)))
