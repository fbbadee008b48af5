import copy

import models
import pytest
import torch
from eager import assert_same, through_files
from torch import nn

import scopeir
from scopeir import ReplaceModule


def swapped(model, modules):
    model = copy.deepcopy(model)
    for path, module in modules.items():
        model.set_submodule(path, copy.deepcopy(module))
    return model


def assert_like(program, model, args, folder):
    program = through_files(program.run_passes("verify-shapes,verify-provenance"), folder)
    module = program.to_module()
    for _ in range(2):
        with torch.no_grad():
            assert_same(module(*args), model(*args))
    assert_same(dict(sorted(module.state_dict().items())), dict(sorted(model.state_dict().items())))


def mlp():
    return nn.Sequential(nn.Linear(32, 8), nn.ReLU(inplace=True), nn.Linear(8, 32))


@pytest.mark.parametrize("first", ["", "decompose", "outline{scopes=model.layers.*}"])
@pytest.mark.parametrize("sizes", [None, {"input_ids": {0: "batch", 1: "seq"}}])
def test_each_layer_gets_its_own_module(first, sizes, tmp_path):
    model, _, _ = models.llama()
    new = {f"model.layers.{index}.mlp": mlp() for index in range(2)}
    program = scopeir.from_torch(model, (torch.randint(100, (2, 7)),), dynamic_shapes=sizes)
    program.run_passes(first, ReplaceModule("*.layers.*.mlp", lambda path: new[path]))
    inner = [node.scope for node in program.nodes() if ".1.mlp" in node.scope]
    assert inner == [f"model.layers.1.mlp.{index}" for index in range(3)]
    assert '"model.layers.1.mlp.1" = "torch.nn.ReLU"' in str(program) and "gate_proj" not in str(program)
    assert_like(program, swapped(model, new), (torch.randint(100, (3, 5) if sizes else (2, 7)),), tmp_path)


def test_one_module_is_shared_and_may_keep_state(tmp_path):
    model, args = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)), (torch.randn(3, 4),)
    norm = nn.BatchNorm1d(4)
    program = scopeir.from_torch(model, args).run_passes(ReplaceModule("?", norm))
    assert not norm.num_batches_tracked
    assert_like(program, nn.Sequential(norm, norm), args, tmp_path)


@pytest.mark.parametrize("function", [torch.tanh, lambda x: x * 2, lambda x: x, nn.Identity()])
def test_a_function_in_place_of_a_layer_that_is_called_twice(function):
    act = nn.ReLU(inplace=True)
    model, x = nn.Sequential(nn.Linear(4, 4), act, nn.Linear(4, 4), act), torch.randn(3, 4)
    program = scopeir.from_torch(model, (x,)).run_passes(ReplaceModule("1", function))
    assert_same(program.to_module()(x), function(model[2](function(model[0](x)))))


@pytest.mark.parametrize(
    ("path", "new"), [("lm_head", nn.Linear(32, 128)), ("transformer.wte", nn.Embedding(128, 32))]
)
def test_a_tied_weight_stays_for_its_other_layer(path, new, tmp_path):
    model, args, _ = models.gpt2(1)
    program = scopeir.from_torch(model, args).run_passes(ReplaceModule(path, new))
    assert_like(program, swapped(model, {path: new}), args, tmp_path)


def test_later_draws_see_the_new_strides_as_in_eager():
    model, x = nn.Sequential(nn.Conv1d(4, 4, 1), nn.Dropout()), torch.randn(2, 4, 5)
    program = scopeir.from_torch(model, (x,)).run_passes(ReplaceModule("0", lambda x: x.mT.contiguous().mT))
    results = []
    for function in (program.to_module(), lambda x: model[1](x.mT.contiguous().mT)):
        torch.manual_seed(0)
        results.append(function(x))
    assert_same(*results)


def test_literals_go_and_come_with_their_layers(tmp_path):
    class Shift(nn.Module):
        def __init__(self, by):
            super().__init__()
            self.by = by

        def forward(self, x):
            return x + torch.tensor([self.by, 0.0])

    model, args = nn.Sequential(Shift(1.0), Shift(2.0), Shift(4.0)), (torch.zeros(2),)
    program = scopeir.from_torch(model, args).run_passes(ReplaceModule("[02]", Shift(8.0)))
    assert_like(program, nn.Sequential(Shift(8.0), Shift(2.0), Shift(8.0)), args, tmp_path)


class Pair(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, first, second, factor=1):
        return self.function(first, second, factor)


class Pairs(nn.Module):
    def __init__(self):
        super().__init__()
        self.a = Pair(lambda x, y, factor: (y.float() * factor, (x + y).sin()))
        self.b = Pair(lambda x, y, factor: y.mul_(2).exp() * x)

    def forward(self, x):
        early = x.cos()
        p, q = self.a(x.sin(), early.contiguous(), 3)
        return self.b(second=p, first=q) + p


@pytest.mark.parametrize("first", ["", "decompose", "decompose,cse,fold-views"])
def test_like_tensors_keep_their_places(first):
    model, x = Pairs(), torch.randn(3)
    new = {"a": Pair(lambda x, y, n: (x - n * y, x / y)), "b": Pair(lambda x, y, n: x - y)}
    program = scopeir.from_torch(model, (x,)).run_passes(first).clone()
    program.run_passes(ReplaceModule("a", new["a"]), ReplaceModule("b", lambda u, v: u - v))
    assert_same(program.to_module()(x), swapped(model, new)(x))


@pytest.mark.parametrize(
    ("layer", "first", "use_cache"),
    [("", "", True), (".self_attn", "decompose", True), (".self_attn", "outline{scopes=*.layers.*}", False)],
)
def test_attention_and_decoder_layers(layer, first, use_cache, tmp_path):
    model, args, _ = models.llama()
    model.config.use_cache = use_cache
    model.set_attn_implementation("eager")
    donor = type(model)(model.config).eval()
    program = scopeir.from_torch(model, args)
    program.run_passes(first, ReplaceModule(f"*.layers.?{layer}", donor.get_submodule))
    paths = [f"model.layers.{index}{layer}" for index in range(2)]
    expected = swapped(model, {path: donor.get_submodule(path) for path in paths})(*args)
    found = program.run_passes("verify-shapes").to_module()(*args)
    assert_same(found.logits, expected.logits)
    if use_cache:
        assert_same(found.past_key_values.layers[1].keys, expected.past_key_values.layers[1].keys)


def test_attention_of_a_decoder_with_its_past():
    model, (ids,), _ = models.llama()
    attention = type(model)(model.config).eval().model.layers[1].self_attn
    program = scopeir.from_transformers(model).run_passes(ReplaceModule("*.1.self_attn", attention))
    options = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True, "use_cache": True}
    expected = swapped(model, {"model.layers.1.self_attn": attention}).generate(ids, **options)
    assert_same(program.to_module().generate(ids, **options).logits, expected.logits)
    with pytest.raises(scopeir.ScopeIRError, match=r"uses the argument '(cache|past_key_values)\.layers'"):
        program.run_passes(ReplaceModule("*.0.self_attn", attention))


def test_a_layer_is_dropped():
    model, args, _ = models.llama()
    program = scopeir.from_torch(model, args).run_passes(ReplaceModule("*.layers.1", nn.Identity()))
    del model.model.layers[1]
    assert_same(program.to_module()(*args), model(*args))


def test_in_a_loaded_program_the_order_of_like_tensors_is_never_guessed(tmp_path):
    model, args, _ = models.two_blocks()
    program = through_files(scopeir.from_torch(model, args), tmp_path)
    with pytest.raises(scopeir.ScopeIRError, match=r"(?s)inputs=.*input 1 is .* 'image_block2.relu'"):
        program.run_passes(ReplaceModule("final_block", lambda a, b: a - b))
    program.run_passes(ReplaceModule("final_block", lambda a, b: a - b, inputs=(1, 0)))
    first = model.image_block1(*args)
    assert_same(program.to_module()(*args), model.image_block2(first) - first)


@pytest.mark.parametrize(
    ("passes", "message"),
    [
        ([ReplaceModule("layers.*.mlp", mlp())], r"did you mean '\*.layers.\*.mlp'"),
        (
            [ReplaceModule("*.mlp", nn.Linear(32, 3))],
            "gives tensor<1x16x3xf32> in place of tensor<1x16x32xf32>",
        ),
        ([ReplaceModule("*.mlp", nn.Linear(3, 3))], "cannot replace 'model.layers.0.mlp'"),
        ([ReplaceModule("*.mlp", {})], "no new module for 'model.layers.0.mlp'"),
        (["fuse-linear", ReplaceModule("*.up_proj", nn.Linear(32, 64))], "merged from several layers"),
    ],
)
def test_an_error_changes_nothing(passes, message):
    program = scopeir.from_torch(*models.llama(1))
    before = str(program), list(program.state_dict())
    with pytest.raises(scopeir.ScopeIRError, match=message):
        program.run_passes(passes)
    assert (str(program), list(program.state_dict())) == before


class Caller(nn.Module):
    def __init__(self, function, layer):
        super().__init__()
        self.function, self.layer = function, layer

    def forward(self, x):
        return self.function(self.layer, x)


def hooked(module):
    module.register_forward_hook(lambda _, args, result: result * 2)
    return module


@pytest.mark.parametrize(
    ("function", "old", "new"),
    [
        (lambda f, x: f(x.sin()) + x, Caller(lambda _, x: torch.ones(3), None), hooked(nn.ReLU())),
        (lambda f, x: (y := f(x.sin())) * y.cos(), nn.ReLU(inplace=True), nn.Tanh()),
        (
            lambda f, x: f(x),
            nn.Tanh(),
            Caller(lambda _, x: torch.cond(x[0] > 0, torch.sin, torch.cos, (x * 2,)), None),
        ),
    ],
    ids=["unread argument", "in place", "regions"],
)
def test_unusual_layers(function, old, new):
    model, x = Caller(function, old), torch.randn(3)
    program = scopeir.from_torch(model, (x,)).run_passes(ReplaceModule("layer", new))
    assert_same(program.to_module()(x), function(new, x))


@pytest.mark.parametrize(
    ("function", "old", "new", "message"),
    [
        (lambda f, x: f(x) + x.cos(), nn.Dropout().eval(), torch.tanh, "also reach otherwise"),
        (
            lambda f, x: torch.sub(*f(x, -x)),
            Pair(lambda x, y, _: (x * y, y)),
            lambda x, y: (x, y * 2),
            "also reach",
        ),
        (
            lambda f, x: torch.sub(*f(x, x)),
            Pair(lambda x, y, _: (x * y,) * 2),
            lambda x, y: (x, y * 2),
            "also reach",
        ),
        (lambda f, x: f(y := x.sin()) + y, nn.ReLU(True), torch.tanh, "also reach otherwise"),
        (lambda f, x: (f(y := x.sin()), y * 2)[1], nn.ReLU(True), torch.tanh, "also reach otherwise"),
        (lambda f, x: f[0](f(x)), nn.Sequential(nn.Sigmoid()), torch.tanh, "inside 'layer' directly"),
        (lambda f, x: f(x.sin()), nn.Identity(), torch.tanh, "'layer' computes nothing"),
    ],
)
def test_a_tensor_with_two_names_is_never_guessed(function, old, new, message):
    program = scopeir.from_torch(Caller(function, old), (torch.randn(3),))
    with pytest.raises(scopeir.ScopeIRError, match=message):
        program.run_passes(ReplaceModule("layer", new))


@pytest.mark.parametrize(
    ("first", "old"),
    [
        ("fold-views", lambda x, y, _: (x[:], y.cos())),
        ("cse", lambda x, y, _: (y.cos(), y.cos())),
    ],
)
def test_results_that_a_pass_has_merged_are_never_guessed(first, old):
    program = scopeir.from_torch(Caller(lambda f, x: torch.sub(*f(x, -x)), Pair(old)), (torch.randn(3),))
    with pytest.raises(scopeir.ScopeIRError, match="also reach otherwise"):
        program.run_passes(first, ReplaceModule("layer", lambda x, y: (x * 3, y * 2)))


def test_a_functionalized_write_is_not_taken_for_an_unused_result():
    old = Pair(lambda x, y, _: (x.add_(y) * 2, y + 1))
    program = scopeir.from_torch(Caller(lambda f, x: f(x, -x)[1], old), (torch.randn(3),))
    with pytest.raises(scopeir.ScopeIRError, match="cannot replace 'layer'"):
        program.run_passes("functionalize", ReplaceModule("layer", lambda x, y: (x * 3, y * 2)))


def test_a_new_module_must_take_every_size_that_the_program_does():
    def shortened(x):
        return x * 2 if x.shape[0] > 2 else x

    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
    program = scopeir.from_torch(model, (torch.randn(5, 4),), dynamic_shapes=({0: "batch"},))
    with pytest.raises(scopeir.ScopeIRError, match="which the program does not promise"):
        program.run_passes(ReplaceModule("1", shortened))


def test_an_input_that_only_gives_a_size_is_no_argument():
    model = nn.Sequential(nn.ReLU(), Caller(lambda _, x: x.view(x.shape[0], 4) * 2, None))
    program = scopeir.from_torch(model, (torch.randn(5, 4),), dynamic_shapes=({0: "batch"},))
    x = torch.randn(3, 4)
    assert_same(program.run_passes(ReplaceModule("1", nn.Tanh())).to_module()(x), x.relu().tanh())


def test_a_later_op_keeps_a_size_that_the_old_layer_read_first():
    class Flat(nn.Module):
        def forward(self, x):
            return x.reshape(x.shape[0], 2, 2).flip(1).reshape(x.shape[0], 4)

    model = nn.Sequential(Flat(), Flat())
    program = scopeir.from_torch(model, (torch.randn(5, 4),), dynamic_shapes=({0: "batch"},))
    x = torch.randn(3, 4)
    assert_same(program.run_passes(ReplaceModule("0", torch.tanh)).to_module()(x), model[1](x.tanh()))


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.act = nn.Linear(4, 4), nn.ReLU(inplace=True)

    def encode(self, x):
        x = self.fc(x)
        batch, width = x.shape
        x = self.act(x)
        return x.view(batch, width)

    def forward(self, x):
        return self.encode(x) + 5


class Encodes(nn.Module):
    def __init__(self):
        super().__init__()
        self.vae = Autoencoder()

    def forward(self, x):
        return self.vae.encode(x)


def test_a_layer_that_is_entered_by_another_method_is_refused_but_not_its_inner_layers():
    model, x = Encodes(), torch.randn(3, 4)
    program = scopeir.from_torch(model, (x,))
    with pytest.raises(scopeir.ScopeIRError, match="other methods than its forward"):
        program.run_passes(scopeir.ReplaceModule("vae", Autoencoder()))
    model.vae.act = nn.GELU()
    program.run_passes(scopeir.ReplaceModule("vae.act", model.vae.act))
    torch.testing.assert_close(program.to_module()(x), model(x))
