"""Programs of the kinds that optimisations get wrong. Each pipeline must give eager's values and sharing."""

import copy

import pytest
import torch
import torch.nn.functional as F
from eager import assert_matches_eager, assert_same
from torch import nn

import scopeir

NAN, INF = float("nan"), float("inf")
CLEANUP = "fold-views,cse,dce,fold-constants,fuse-batch-norm"
PIPELINES = (f"functionalize,{CLEANUP}", CLEANUP, "decompose,make-contiguous", "inference{decompose}")


class Net(nn.Module):
    """`forward(net, *inputs)` as a module; tensors become buffers."""

    def __init__(self, forward, **parts):
        super().__init__()
        self.body = forward
        for name, part in parts.items():
            (self.register_buffer if isinstance(part, torch.Tensor) else self.add_module)(name, part)

    def forward(self, *inputs):
        return self.body(self, *inputs)


def trained(norm):
    with torch.no_grad():
        for tensor in (norm.running_mean, norm.running_var, norm.weight, norm.bias):
            tensor.uniform_(0.5, 2.0)
    return norm


def observe(module, inputs, state):
    """Two calls. Returns labelled tensors, and the pairs that share memory, of which one is an output."""
    inputs = [tensor.clone() for tensor in inputs]
    seen, live = {}, {f"input {i}": tensor for i, tensor in enumerate(inputs)}
    torch.manual_seed(7)
    for call in (1, 2):
        with torch.no_grad():
            result = module(*inputs)
        for i, tensor in enumerate(result if isinstance(result, (tuple, list)) else [result]):
            live[f"output {i} of call {call}"] = tensor
            seen[f"output {i} of call {call}"] = tensor.clone()
    live |= {f"buffer {name}": module.state_dict()[name] for name in state}
    seen |= {f"{label}, at the end": tensor for label, tensor in live.items()}
    seen["the next random number"] = torch.rand(1)
    address = {label: tensor.untyped_storage().data_ptr() for label, tensor in live.items() if tensor.numel()}
    shared = {
        (a, b) for a in address for b in address if a < b and address[a] == address[b] and "output" in a + b
    }
    return seen, shared


def difference(expected, actual, tolerance, may_copy):
    for label, want in expected[0].items():
        got = actual[0][label]
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            return f"{label} is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
        if not torch.allclose(got, want, rtol=tolerance, atol=tolerance, equal_nan=True):
            at = int((~torch.isclose(got, want, tolerance, tolerance, equal_nan=True)).flatten().nonzero()[0])
            return f"{label} has {got.flatten()[at]:.6g} where eager has {want.flatten()[at]:.6g}"
    lost = set() if may_copy else expected[1] - actual[1]
    for verb, pairs in (("now share", actual[1] - expected[1]), ("no longer share", lost)):
        if pairs:
            return f"{' and '.join(min(pairs))} {verb} memory"
    return None


def check(model, *inputs, state=(), tolerance=1e-4, may_copy=False):
    """The capture alone and each pipeline must equal eager."""
    if not isinstance(model, nn.Module):
        model = Net(lambda _, *args, function=model: function(*args))
    model.eval()
    expected = observe(copy.deepcopy(model), inputs, state)
    problems = {}
    for pipeline in ("", *PIPELINES):
        program = scopeir.from_torch(copy.deepcopy(model), tuple(tensor.clone() for tensor in inputs))
        module = program.run_passes(pipeline).to_module()
        problem = difference(expected, observe(module, inputs, state), tolerance, may_copy)
        if problem:
            problems.setdefault(problem, []).append(pipeline.replace(CLEANUP, "cleanup") or "capture")
    assert not problems, "; ".join(f"[{' | '.join(names)}] {problem}" for problem, names in problems.items())


def test_cse_twin_outputs():
    def heads(x):
        return x.tanh(), x.tanh()[1:], x.new_zeros(3), x.new_zeros(3).unsqueeze(0), x.tanh().sum()

    check(heads, torch.randn(4))


def test_dce_unused_draw():
    def jitter(x):
        torch.randperm(5)
        F.dropout(x, 0.3, training=True)
        noise = torch.rand(4) - torch.rand(4)
        torch.randint(9, (2,))
        return x + noise

    check(jitter, torch.randn(4))


def test_fold_rebound_buffer():
    def tick(net, x):
        net.level = net.level * 0.5 + 1
        return net.level, x * net.level

    # Eager returns the buffer itself and scopeir a copy, already at capture.
    check(Net(tick, level=torch.ones(1)), torch.randn(3), state=["level"], may_copy=True)


def test_fold_times_zero():
    def silence(x):
        return x * 0 + 1, x * torch.zeros(4) + 1, x - x, (x / x).relu()

    check(silence, torch.tensor([INF, NAN, 0.0, -2.0]))


def test_bn_shared_convolution():
    def towers(net, x):
        return net.left(net.conv(x)), net.right(net.conv(x.flip(2))), net.conv(x * 2)

    norms = {side: trained(nn.BatchNorm1d(3)) for side in ("left", "right")}
    check(Net(towers, conv=nn.Conv1d(2, 3, 2), **norms), torch.randn(2, 2, 5))


def test_view_identity_permutation():
    def mix(net, x, cube):
        kept = net.norm(x.permute(0, 1) @ net.square.permute(-2, -1))
        turned = net.norm(x.t().t() @ net.square.t())
        return kept, turned, cube.permute(1, 2, 0).transpose(0, 1).permute(2, 0, 1).exp()

    net = Net(mix, square=torch.randn(3, 3), norm=trained(nn.BatchNorm1d(3)))
    check(net, torch.randn(3, 3), torch.randn(2, 2, 2))


def test_noop_cast_round_trip():
    def snap(x, n):
        return x.int().float() + 1, x.half().float() + 1, x.bool().float() + 1, n.to(torch.uint8).long() + 1

    check(snap, torch.tensor([2.6, -0.7, 9e4]), torch.tensor([-3, 300]))


def test_noop_neutral_output():
    def gains(net, x):
        return x * 1, x / 1.0, (x - 0).t(), x**1, F.pad(x, (0, 0)), x.roll(0, 0), x.repeat(1, 1), net.gain * 1

    check(Net(gains, gain=torch.rand(2)), torch.randn(2, 3), state=["gain"])


def test_noop_minus_negative_zero():
    def slope(x):
        offset = 0.0
        return torch.atan2(-x - (-offset), x - 1)

    check(slope, torch.tensor([0.0, 2.0]))


def test_noop_clone_resets_offset():
    def payload(packet):
        return packet[1:].clone().view(torch.int32) + 1

    check(payload, torch.arange(9, dtype=torch.uint8))


def test_decompose_alpha_zero():
    def products(junk, a):
        batch = junk.unsqueeze(0)
        return (
            torch.addmm(a, junk, junk, alpha=0),
            torch.addmv(a[0], junk, junk[0], alpha=0),
            torch.baddbmm(a, batch, batch, alpha=0),
            torch.addbmm(a, batch, batch, alpha=0),
        )

    check(products, torch.full((32, 32), NAN), torch.randn(32, 32))


def test_decompose_near_overflow():
    def curves(x):
        return (
            x.sinh(),
            x.cosh(),
            F.softplus(x),
            F.logsigmoid(x),
            F.mish(x),
            F.silu(x),
            x.logaddexp(x),
            F.elu(x),
        )

    check(curves, torch.tensor([89.1, -89.1, 200.0, -200.0]))


def test_decompose_conjugate_parts():
    def quadrature(x):
        return torch.fft.rfft(x).conj().imag * 2

    check(quadrature, torch.randn(6))


def test_a_write_after_a_cast_that_does_nothing():
    class Running(nn.Module):
        def __init__(self):
            super().__init__()
            self.total = torch.zeros(4)

        def forward(self, x):
            self.total.to(x.device).add_(x.sum(0))
            return x + self.total

    model, eager = Running(), Running()
    program = scopeir.from_torch(model, (torch.ones(2, 4),), dynamic_shapes={"x": {0: "n"}})
    module = program.run_passes("functionalize").to_module()
    for rows in (2, 3, 1, 0):
        assert_same(module(torch.ones(rows, 4)), eager(torch.ones(rows, 4)))
    assert not model.total.any()


@pytest.mark.parametrize("passes", [*PIPELINES, "functionalize{remove-views=true}", "make-contiguous"])
def test_an_op_that_reads_storage(passes):
    def function(x):
        return torch.ops.aten._reshape_alias(x * 1, [6], [1]) + 0

    assert_matches_eager(lambda: (function, (torch.arange(6.0).reshape(2, 3).t(),)), passes)


def test_an_input_that_a_loss_reads_is_transposed_in_place():
    def function(x):
        return F.mse_loss(x, x), x.transpose_(0, 1)

    assert_matches_eager(
        lambda: (function, (torch.arange(9.0).reshape(3, 3).clone(),)), "functionalize", calls=1
    )


@pytest.mark.parametrize("view", [lambda v: v.t(), lambda v: v[1:].t(), lambda v: v.t().unsqueeze(0)[0]])
def test_functionalize_is_linear_on_a_chain_of_written_views(view):
    def size(steps):
        def function(x):
            base = part = x.clone()
            for _ in range(steps):
                part = view(part).add_(base.sin().mean())
            return base, part

        return len(
            assert_matches_eager(lambda: (function, (torch.randn(70, 70),)), "functionalize", calls=1).nodes()
        )

    assert size(120) < 2.3 * size(60)


@pytest.mark.parametrize("passes", PIPELINES)
@pytest.mark.parametrize(
    "copied", [lambda x: x.t().contiguous(), lambda x: x.t().reshape(-1), lambda x: x[:, :2].flatten()]
)
def test_a_copy_that_is_a_view_at_size_one(copied, passes):
    def unseen(x):
        return copied(x * 2).add_(1)

    def seen(x):
        y = x * 2
        return copied(y).add_(1).sum() + y

    for function in (unseen, seen):
        program = scopeir.from_torch(function, (torch.ones(3, 4),), dynamic_shapes=({0: "n"},))
        module = program.run_passes(passes).to_module()
        for x in (torch.randn(rows, 4) for rows in (0, 1, 2, 5)):
            if function is seen and len(x) == 1 and passes != CLEANUP:
                with pytest.raises(
                    scopeir.ScopeIRError, match=r"at these sizes .*test_exactness.py:\d+\) gives a view"
                ):
                    module(x)
            else:
                assert_same(module(x), function(x))


def test_an_output_that_views_a_written_input_as_another_dtype_still_shares_it():
    program = scopeir.from_torch(lambda x: x.add_(1)[1:].view(torch.int16), (torch.ones(3),))
    x = torch.ones(3)
    program.run_passes("functionalize").to_module()(x).zero_()
    assert x.tolist() == [2, 0, 0]


def test_an_activation_in_place_on_integers_keeps_their_dtype(tmp_path):
    def case():
        return lambda x: F.hardtanh(x, inplace=True), (torch.arange(-3, 3, dtype=torch.int8),)

    assert_matches_eager(case, "functionalize,verify-shapes", folder=tmp_path)


@pytest.mark.parametrize("passes", ["functionalize", "core-aten"])
def test_batch_norm_trains_on_any_batch(passes):
    eager = nn.BatchNorm1d(2)
    program = scopeir.from_torch(eager, (torch.ones(2, 2, 3),), dynamic_shapes=({0: "n"},))
    module = program.run_passes(passes).to_module()
    for x in (torch.randn(3, 2, 3), torch.ones(0, 2, 3), torch.randn(1, 2, 3), torch.full((2, 2, 3), -INF)):
        assert_same(module(x), eager(x))
        assert_same(dict(module.state_dict()), dict(eager.state_dict()))


def test_an_output_at_the_end_of_a_long_chain_still_views_the_input():
    def function(x):
        part = x
        for _ in range(40):
            part = part.t().add_(x.sin())
        return part[0]

    x = torch.ones(3, 3)
    assert_matches_eager(lambda: (function, (torch.ones(3, 3),)), "functionalize", calls=1).to_module()(
        x
    ).zero_()
    assert not x[0].any() and x[1].all()


def test_a_batch_norm_that_trains_rounds_as_eager_does():
    eager, x = nn.BatchNorm2d(4), torch.randn(3, 4, 2, 2) + 100
    module = scopeir.from_torch(eager, (x,)).run_passes("core-aten").to_module()
    assert torch.equal(module(x), eager(x))
