"""The tracer gives eager's results, under the scopes and names that the export route gives."""

import dataclasses
import functools
import subprocess
import sys

import models
import numpy as np
import pytest
import reported
import torch
from eager import assert_matches_eager, assert_same
from torch import nn
from torch.nn import functional

import scopeir
from scopeir.analysis.devices import devices_of
from scopeir.dialects.effects import effects_of
from scopeir.frontends.pytorch.live.example_call import describe_call
from scopeir.frontends.pytorch.live.model_state import model_state, module_paths
from scopeir.frontends.pytorch.trace.real_recorder import RealRecorder
from scopeir.frontends.pytorch.trace.session import TraceSession
from scopeir.runtime.inference import forget_inferred, static

trace = functools.partial(scopeir.from_torch, capture="trace")
REPORTED = [name for name in vars(reported) if name.startswith("case_") and "torchbind" not in name]


def outline(program):
    return [(node.name, node.kind, node.scope, node.source) for node in program.nodes()]


def kinds(program):
    return [node.kind for node in program.nodes()]


def matches_eager(function, *shapes, **options):
    def case():
        return function, tuple(torch.randn(shape) for shape in shapes)

    return assert_matches_eager(case, capture="trace", **options)


def transformer():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    return nn.TransformerEncoder(layer, 2).eval(), (torch.randn(2, 5, 8),), {}


def recurrent():
    return nn.LSTM(4, 6, 2, batch_first=True, bidirectional=True).eval(), (torch.randn(2, 3, 4),), {}


CASES = {
    **{name: getattr(reported, name) for name in REPORTED},
    **{name: functools.partial(models.NARROW[name], 1) for name in ("gpt2", "llama")},
    "resnet": models.resnet,
    "transformer": transformer,
    "recurrent": recurrent,
}


@pytest.mark.parametrize("name", CASES)
def test_both_routes_give_the_same_names_and_eagers_results(name, tmp_path):
    program = assert_matches_eager(CASES[name], "name-scopes", folder=tmp_path)
    exported = scopeir.from_torch(*CASES[name](), capture="export").run_passes("name-scopes")
    assert (program.capture, exported.capture) == ("trace", "export")
    assert outline(program) == outline(exported)
    assert list(program.state_dict()) == list(exported.state_dict())


@pytest.mark.parametrize("route", ["trace", "export"])
def test_a_transformers_cache_comes_back(route, tmp_path):
    model, args, kwargs = models.NARROW["llama"](1)
    kwargs = kwargs | {"use_cache": True}
    program = scopeir.from_torch(model, args, kwargs, capture=route)
    program.save(tmp_path / "llama.mlir")
    actual, expected = (
        scopeir.load(tmp_path / "llama.mlir").to_module()(*args, **kwargs),
        model(*args, **kwargs),
    )
    found, wanted = (
        cache["layers"]
        if type(cache) is dict
        else [{"keys": at.keys, "values": at.values} for at in cache.layers]
        for cache in (actual.past_key_values, expected.past_key_values)
    )
    assert type(actual.past_key_values).__name__ == {"trace": "DynamicCache", "export": "dict"}[route]
    assert_same((actual.logits, found), (expected.logits, wanted))


def test_a_constant_can_be_read_through_numpy_unless_it_is_written_afterwards():
    def table(x, writes=None):
        positions = torch.arange(3.0).mul_(2)
        array = positions.numpy()
        if writes is not None:
            (positions if writes == "tensor" else array)[0] = 5
        return x * torch.tensor(np.sin(array)) + positions

    matches_eager(table, (3,))
    for writes in ("tensor", "array"):
        with pytest.raises(scopeir.ScopeIRError, match="shares memory with an array"):
            trace(table, (torch.ones(3), writes))


class Pipeline:
    def __init__(self, net):
        self.net = net

    def __call__(self, x):
        return self.net(x)


@pytest.mark.parametrize("route", ["trace", "export"])
@pytest.mark.parametrize(
    "wrap",
    [
        Pipeline,
        lambda module: Pipeline(module).__call__,
        lambda module: functools.partial(lambda net, x: net(x), module),
        lambda module: lambda x, net=module: net(x),
    ],
)
def test_a_callable_has_the_modules_that_it_holds(wrap, route):
    program = assert_matches_eager(
        lambda: (wrap(nn.Sequential(nn.Linear(3, 2))), (torch.randn(3),)), capture=route
    )
    assert [node.scope for node in program.nodes()] == ["net.0"]
    assert list(program.state_dict()) == ["net.0.weight", "net.0.bias"]


def test_methods_of_a_child_belong_to_it():
    program = trace(*reported.case_method_call_bypasses_scope())
    assert [node.scope for node in program.nodes()] == ["codec", "codec", "norm"]


def test_functions_builtins_and_inputs_that_export_refuses():
    @dataclasses.dataclass
    class Box:
        value: torch.Tensor

    def convert(box, dtype, device):
        return Box(box.value.to(device, dtype))

    x = torch.randn(3)
    program = trace(convert, (Box(x), torch.float16, torch.device("cpu")))
    assert_same(program.to_module()(Box(x), torch.float16, torch.device("cpu")).value, x.half())
    assert "<locals>.convert" in str(program)
    for route in ("trace", "export"):
        assert_same(scopeir.from_torch(torch.matmul, (x, x), capture=route).to_module()(x, x), x @ x)


@pytest.mark.parametrize("route", ["trace", "export"])
def test_a_module_that_a_function_names_is_its_child(route):
    net, args, _ = models.two_blocks()
    program = scopeir.from_torch(lambda x: net(x) + 1, args, capture=route)
    assert [node.scope for node in program.nodes()][-3:] == ["net.image_block2.relu", "net.final_block", ""]
    assert "net.image_block1.conv.weight" in program.state_dict()
    assert_same(program.to_module()(*args), net(*args) + 1)


@pytest.mark.parametrize("route", ["auto", "trace"])
def test_graph_modules_keep_their_scopes(route):
    model, args, _ = models.two_blocks()
    expected = [node.scope for node in trace(model, args).nodes()]
    exported = torch.export.export(model, args).module()
    for graph in (torch.fx.symbolic_trace(model), exported, trace(model, args).to_module()):
        program = scopeir.from_torch(graph, args, capture=route)
        assert [node.scope for node in program.nodes()] == expected
        assert 'model.scope "image_block1.relu" = "torch.nn.ReLU"' in str(program)


def literals(x):
    made = torch.tensor([1.0, 2.0, 3.0]).add_(x)
    made[0] = 5
    return made, x * torch.from_numpy(np.arange(3, dtype=np.float32)), torch.as_tensor(np.ones(3)) + x


def changes_of_geometry(x):
    y = x * 2
    same, view = y.float(), y[0]
    same.t_().unsqueeze_(0)
    out = torch.empty(0)
    torch.add(y, 1, out=out)
    moved = x.new_zeros(1)
    moved.data = out[0]
    moved.mul_(3)
    return y, view, out.sum(-1), moved, torch.arange(float(y.shape[-1]))


def checks_inside(x):
    hot = functional.one_hot(x.argmax(1), 3)
    factor = torch.linalg.cholesky(x.T @ x + torch.eye(3))
    return hot, factor, x.masked_fill(x > 0, x.mean()), torch.cov(x), x.narrow(1, x[0, :2].argmax(), 2)


def complex_views(x):
    z = torch.view_as_complex(x).conj()
    return z * z, z.imag + 1, z.resolve_conj()


def modes_and_wrappers(x):
    class Doubled(torch.autograd.Function):
        @staticmethod
        def forward(ctx, value):
            return value * 2

    with torch.inference_mode(), torch.profiler.record_function("part"):
        y = functional.linear(x, x).add_(1)
    with torch.enable_grad():
        y = torch.vmap(torch.dot)(Doubled.apply(y), y)
    return y, x.data[0], nn.Parameter(x * 2) + 1


def reads_of_constants(x):
    sizes = torch.tensor([1, 2]) * 2
    sizes[0] -= 1
    turned = (torch.tensor(1j).conj() * 1j).real
    scale = torch.arange(3).sum().item() if sizes[1] > 3 and torch.equal(sizes, sizes) else 0
    return x.split(sizes.tolist()), x[: sizes[0]] * scale, torch.zeros(sizes[1]), x * float(turned)


def questions_of_type(x):
    return x + 1 if type(x) is torch.Tensor and type(x * 2) is torch.Tensor else x


def random_ops(x):
    return (
        torch.distributions.Normal(x, x.exp()).rsample(),
        functional.dropout(x, 0.5),
        torch.randn_like(x),
        torch.multinomial(x.exp(), 1),
    )


def same_values_of_other_types(x):
    y = (x * 9).long()
    return y * 1, y * 1.0, y * True, 1 / (x * 0.0), 1 / (x * -0.0)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (literals, 3),
        (changes_of_geometry, (2, 3)),
        (checks_inside, (4, 3)),
        (complex_views, (3, 2)),
        (modes_and_wrappers, (2, 3)),
        (reads_of_constants, 5),
        (questions_of_type, 2),
        (random_ops, (4, 3)),
        (same_values_of_other_types, 3),
    ],
)
def test_unusual_code_matches_eager(function, shape, tmp_path):
    matches_eager(function, shape, folder=tmp_path)


def test_a_transformers_mask_may_change_between_calls():
    model, (x,), _ = transformer()
    causal = nn.Transformer.generate_square_subsequent_mask(5)
    module = trace(model, (x, causal)).to_module()
    for mask in (causal, causal.T.contiguous()):
        assert_same(module(x, mask), model(x, mask))


def test_composites_stay_whole():
    assert {"aten.one_hot", "aten.linalg_cholesky", "aten.cov"} <= {
        *kinds(matches_eager(checks_inside, (4, 3)))
    }


def test_scripted_and_compiled_parts_are_traced_through():
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.scripted = torch.jit.script(nn.Linear(3, 3))
            self.compiled = torch.compile(nn.Linear(3, 3), backend="eager")

        def forward(self, x):
            return self.compiled(self.scripted(x))

    model, x = Mixed(), torch.randn(3)
    program = trace(model, (x,))
    assert [node.scope for node in program.nodes()] == ["scripted", "compiled._orig_mod"]
    assert_same(program.to_module()(x), model.compiled._orig_mod(model.scripted(x)))


@torch.library.custom_op("trace_test::halves", mutates_args=())
def halves(x: torch.Tensor) -> list[torch.Tensor]:
    return [part.clone() for part in x.chunk(2)]


halves.register_fake(lambda x: [torch.empty_like(part) for part in x.chunk(2)])


def test_a_custom_op_stays_whole(tmp_path):
    assert kinds(matches_eager(lambda x: halves(x)[1], 4, folder=tmp_path)) == ["trace_test.halves"]


class Casting(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)
        self.norm = nn.LayerNorm(8)

    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16, cache_enabled=True):
            y = self.linear(x) + self.linear(x)
            mixed = torch.einsum("ij,kj->ik", x, self.norm(x))
            with torch.autocast("cpu", enabled=False):
                return y, mixed, self.linear(x)


def test_autocast_becomes_explicit_casts_also_inside_composites():
    exact = {"rtol": 0, "atol": 0}
    program = assert_matches_eager(lambda: (Casting(), (torch.randn(4, 8),)), tolerances=exact)
    assert program.capture == "trace"
    assert {"aten.to.dtype", "aten.bmm", "aten.layer_norm"} <= set(kinds(program))


def test_autocast_around_the_capture_shares_no_cached_weights():
    model, x = nn.Linear(8, 8), torch.randn(4, 8)
    with torch.autocast("cpu", torch.bfloat16):
        expected = model(x)
        program = trace(model, (x,))
        assert_same(model(x), expected)
        assert torch.is_autocast_cache_enabled()
    assert "lifted" not in str(program)
    assert_same(program.to_module()(x), expected)


def test_an_idle_contiguous_stays_only_where_its_result_is_written():
    def written(x):
        y = (x * 2).contiguous()
        y[0].add_(1)
        return y

    assert "aten.contiguous" not in kinds(matches_eager(lambda x: x.contiguous() + 1, (2, 3)))
    assert "aten.contiguous" in kinds(matches_eager(written, (2, 3)))
    assert "aten.contiguous" in kinds(matches_eager(lambda x: x.t().contiguous(), (2, 3)))


LAYOUT_SENSITIVE = {
    "conv": lambda x: functional.conv2d(x, x.new_ones(12, 12, 3, 3)),
    "depthwise": lambda x: functional.conv2d(x, x.new_ones(12, 1, 3, 3), stride=2, groups=12),
    "transposed": lambda x: functional.conv_transpose2d(x, x.new_ones(12, 9, 2, 2), stride=2),
    "batch_norm": lambda x: functional.batch_norm(x, x.new_zeros(12), x.new_ones(12)),
    "group_norm": lambda x: functional.group_norm(x, 4),
    "layer_norm": lambda x: functional.layer_norm(x, x.shape[-2:]),
    "pool": lambda x: functional.max_pool2d(x, 3, 2),
    "upsample": lambda x: functional.interpolate(x, scale_factor=2),
    "pad": lambda x: functional.pad(x, (1, 1, 1, 1), "reflect"),
    "attention": lambda x: functional.scaled_dot_product_attention(x, x, x),
    "pointwise": lambda x: x[:, :, ::2] * x[:1, :, :1] + 1,
    "cat": lambda x: torch.cat([x, x], 1),
    "softmax": lambda x: x.softmax(1),
    "sum": lambda x: x.sum(2, keepdim=True),
}


@pytest.mark.parametrize("size", ["small", "large"])
@pytest.mark.parametrize("name", LAYOUT_SENSITIVE)
def test_strides_are_the_real_kernels(name, size, monkeypatch):
    forget_inferred()
    monkeypatch.setattr(static, "_SMALL", 1 << 20 if size == "small" else 8)
    seen = []

    def observed(x):
        result = LAYOUT_SENSITIVE[name](x)
        seen.append((result.shape, [stride for stride, n in zip(result.stride(), result.shape) if n > 1]))

    for order in ((0, 1, 2, 3), (0, 2, 3, 1), (0, 2, 1, 3)):
        x = torch.empty_permuted((2, 12, 10, 16), order).normal_()
        observed(x)
        trace(observed, (x,))
        assert seen[-1] == seen[-2], order


def test_a_model_too_large_to_run_is_captured():
    def huge(x):
        wide = x.expand(2**20, 2**20) * 2
        return (wide @ wide).softmax(-1)

    assert "tensor<1048576x1048576xf32>" in str(trace(huge, (torch.ones(1),)))


def test_a_meta_model_compiles_without_weights():
    with torch.device("meta"):
        model, args, _ = models.llama(1)
    program = trace(model, args)
    assert {node.scope for node in program.nodes()} == {n.scope for n in trace(*models.llama(1)).nodes()}
    with pytest.raises(scopeir.ScopeIRError, match="meta device"):
        program.to_module()


def test_a_branch_on_the_device_follows_the_real_one():
    assert kinds(trace(lambda x: x.sin() if (x + 1).is_cpu else x.cos(), (torch.ones(1),))) == [
        "aten.add.Tensor",
        "aten.sin",
    ]


@pytest.mark.parametrize("device", ["meta", *(["cuda:0"] if torch.cuda.is_available() else [])])
def test_a_move_to_another_device_is_a_copy(device):
    program = trace(lambda x: (x.to(device), x.to(device=device, dtype=x.dtype), x.cpu()), (torch.ones(2),))
    ops = [node.op for node in program.nodes()]
    assert [devices_of(program.module).get(op.results[0]) for op in ops] == [device, device, None]
    assert [bool(effects_of(op).aliases) for op in ops] == [False, False, True]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("make_case", [models.two_blocks, transformer, recurrent])
def test_a_cuda_model_keeps_its_device(make_case):
    model, (x,), _ = make_case()
    model.cuda()
    program = trace(model, (x.cuda(),))
    devices = devices_of(program.module)
    assert {devices.get(result) for node in program.nodes() for result in node.op.results} == {"cuda:0"}
    assert_same(program.to_module()(x.cuda()), model(x.cuda()))


def test_an_ordinary_capture_imports_neither_dynamo_nor_sympy():
    code = (
        "import sys, torch, scopeir; from torch import nn;"
        "layers = nn.Conv2d(3, 64, 3), nn.BatchNorm2d(64), nn.ReLU(True), nn.MaxPool2d(2), nn.Linear(31, 9);"
        "scopeir.from_torch(nn.Sequential(*layers).eval(), (torch.ones(1, 3, 64, 64),));"
        "assert not {'torch._dynamo', 'sympy'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_callable_runs_on_real_tensors_under_the_callers_locations():
    model, x = nn.BatchNorm1d(3), torch.randn(4, 3)

    def run(x):
        quantized = torch.quantize_per_tensor(model(x.mul_(2)), 0.1, 0, torch.qint8)
        return functional.dropout(quantized.dequantize())

    before = x.clone(), torch.get_rng_state()
    location = scopeir.core.provenance.make_location("given", "script.py", 7)
    state = model_state(module_paths(model))
    session = TraceSession(describe_call(run, (x,), {}), state, lambda: location, None, RealRecorder)
    with session.recording():
        session.set_outputs(run(*session.inputs()[0]))
    program = scopeir.Program(session.finish({"given": "Script"}))
    assert {(node.scope, node.source) for node in program.nodes()} == {("given", "script.py:7")}
    assert_same((x, torch.get_rng_state()), before)
    assert model.num_batches_tracked == 0 and not model.running_mean.any()
    actual = program.to_module()(x.clone())
    torch.set_rng_state(before[1])
    assert_same(actual, run(x))


def test_a_repeated_call_gives_the_op_of_its_own_arguments():
    def forward(x, y):
        calls = [
            (x - x, x - y, y - x, x * 1, x * 1.0, x * True, x * 0.0, x * -0.0, x[:1], x[1:], x[[1]], x[1,])
        ]
        with torch.autocast("cpu"):
            calls.append(x @ y)
        return *calls, x @ y, torch.vmap(torch.sum)(x), torch.sum(x[0]), x.long() * 1, x.long() * 1.0

    assert_matches_eager(lambda: (lambda x, y: (forward(x, y), forward(y, x)), tuple(torch.randn(2, 2, 2))))
