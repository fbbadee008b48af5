"""Seeded random models: lines of Python over three inputs, two buffers and some layers, and passes to run on them."""

import random
import re

import torch
import torch.nn.functional as F
from torch import nn


def _forms(text):
    return [form.strip() for form in text.strip().replace("\n", "|").split("|")]


FLOATS = ["float32"] * 5 + ["float64", "float16", "bfloat16"]
DTYPES = FLOATS + ["int64", "int64", "int32", "uint8", "int8", "bool"]
SHAPES = [
    (2, 4, 3, 3),
    (2, 4, 3, 3),
    (1, 4, 3, 3),
    (2, 4, 1, 1),
    (3, 3),
    (4, 4),
    (2, 4),
    (2, 4, 3),
    (3,),
    (4,),
    (),
    (1,),
    (0, 4),
    (2, 0, 3),
    (4, 1, 1),
    (3, 1),
]
SCALARS = [
    "0",
    "1",
    "1",
    "1.0",
    "0.0",
    "-0.0",
    "-1",
    "2",
    "0.5",
    "-2.5",
    "True",
    "False",
    "3",
    "inf",
    "-inf",
    "nan",
]
PASSES = [
    "cse",
    "dce",
    "fold-constants",
    "fold-views",
    "fuse-batch-norm",
    "make-contiguous",
    "functionalize",
] * 2 + [
    "functionalize{remove-views=true}",
    "decompose",
    "decompose",
    "inference",
    "inference{decompose=false}",
    "core-aten",
    "name-scopes",
    "inline-autocast",
    "verify-shapes",
    "TEXT",
    "TEXT",
    "TEXT",
]
FUNCTION_PASSES = ["outline{scopes=*}", "inline", "PARTITION", "PARTITION"]
# A, B, C: tensors; S, Z: scalars; D, E: dimensions; I: a small index; T: a dtype; P: a permutation.
PURE = _forms("""
    A + B | A - B | A * B | A / B | A + S | A - S | A * S | A / S | S - A | S / A | A ** S | S ** A | A // B
    A // S | A % S | A % B | -A | A.abs() | A.relu() | A.sigmoid() | A.tanh() | A.sign() | A.sqrt() | A.rsqrt()
    A.reciprocal() | A.square() | A.round() | A.trunc() | A.frac() | A > B | A == S | A != B | A <= S | ~A
    A & B | A ^ B | torch.add(A, B, alpha=S) | torch.sub(A, S, alpha=Z)
    torch.div(A, S, rounding_mode='trunc') | torch.div(A, B, rounding_mode='floor') | torch.fmod(A, S)
    torch.maximum(A, B) | torch.fmin(A, B) | torch.where(A > 0, B, C) | torch.where(A > 0, B, S)
    torch.where(A > 0, S, Z) | A.clamp(S, Z) | A.clamp(min=S) | A.clamp(B, C) | A.masked_fill(B > 0, S)
    A.nan_to_num() | A.nan_to_num(S, Z) | torch.lerp(A, B, S) | torch.addcmul(A, B, C, value=S)
    torch.addcdiv(A, B, C) | torch.copysign(A, B) | torch.copysign(A, S) | torch.logaddexp(A, B)
    torch.xlogy(A, B) | torch.heaviside(A, B) | A.isfinite() | A.signbit() | torch.isclose(A, B)
    torch.logical_and(A, B) | torch.isin(A, B) | F.gelu(A) | F.silu(A) | F.elu(A) | F.mish(A) | F.softplus(A)
    F.hardswish(A) | F.hardsigmoid(A) | F.hardtanh(A) | F.relu6(A) | F.leaky_relu(A, S) | F.logsigmoid(A)
    F.softshrink(A) | F.hardshrink(A) | F.threshold(A, S, Z) | F.glu(A, D) | F.normalize(A, dim=D)
    A.softmax(D) | A.log_softmax(D) | A.logsumexp(D) | A.sum() | A.sum(D) | A.sum(D, keepdim=True, dtype=T)
    A.nansum(D) | A.mean(D) | A.mean() | A.prod(D) | A.amax(D) | A.max(D)[0] | A.min() | A.aminmax(dim=D)[0]
    A.any(D) | A.all() | A.all(D) | A.var(D) | A.std(D, correction=0) | A.norm(dim=D) | A.norm(p=S, dim=D)
    A.cumsum(D) | A.count_nonzero(D) | A.sort(dim=D, stable=True)[1] | A.argmax(D) | A.topk(1, D)[0] | A @ B
    torch.addmm(A, B, C, beta=S, alpha=Z) | torch.baddbmm(A, B, C, beta=S) | torch.addmv(A, B, C, beta=S)
    F.linear(A, B) | F.linear(A, B, C) | torch.outer(A, B) | torch.cat([A, B], D) | torch.cat([A], D)
    torch.cat([A, B, A], D) | torch.stack([A, B], D) | A.flip(D) | A.roll(I, D) | A.tril(I) | A.triu()
    A.repeat(1, 1, 1, 1) | A.repeat(2, 1) | A.repeat_interleave(2, D) | A.diff(dim=D) | F.pad(A, (0, 0))
    F.pad(A, (1, -1), value=S) | F.pad(A, (1, 1), mode='reflect') | F.pad(A, (1, 0, 0, 1), mode='circular')
    A[[0, 0]] | A[..., [-1, 0]] | A.index_select(D, torch.tensor([0])) | torch.diag_embed(A) | A.trace()
    A.index_add(D, torch.tensor([0]), B.narrow(D, 0, 1), alpha=S) | A.index_fill(D, torch.tensor([0]), S)
    A.gather(D, (B > 0).long()) | A.scatter_add(D, (B > 0).long(), C) | torch.zeros_like(A)
    torch.full_like(A, S) | torch.ones_like(A, dtype=T) | A.new_full((3,), S) | torch.full((4,), S)
    torch.tensor(S) | torch.tensor([S, Z, S]) | torch.arange(3) | torch.eye(3) | torch.zeros(2, 4, 3, 3)
    torch.linspace(0, 1, 4, dtype=T) | F.max_pool2d(A, 2, 1) | F.avg_pool2d(A, 2, 1, 1)
    F.adaptive_avg_pool2d(A, 1) | F.adaptive_avg_pool2d(A, 2) | F.interpolate(A, scale_factor=2)
    F.interpolate(A, size=(3, 3), mode='bilinear') | F.pixel_shuffle(A, 2) | F.layer_norm(A, A.shape[-1:])
    F.group_norm(A, 2) | F.rms_norm(A, A.shape[-1:]) | F.scaled_dot_product_attention(A, A, B)
    F.mse_loss(A, B) | F.smooth_l1_loss(A, B) | F.cosine_similarity(A, B, D) | torch.rand_like(A)
    torch.randn(3) | F.dropout(A, 0.5, True) | F.dropout(A, 0.0, True) | F.dropout(A, 1.0, True)
""")
VIEWS = _forms("""
    A.transpose(D, E) | A.permute(P) | A.t() | A.mT | A.flatten() | A.flatten(1) | A.reshape(-1) | A.view(-1)
    A.reshape(A.shape) | A.reshape(2, -1) | A.view_as(B) | A.reshape_as(B) | A.unsqueeze(D) | A.squeeze()
    A.squeeze(D) | A[I] | A[:] | A[I:] | A[..., :I] | A[..., ::2] | A[:, I] | A.narrow(D, 0, 1)
    A.chunk(2, D)[I] | A.unbind(D)[I] | A.split(1, D)[I] | A.expand_as(B) | A.expand(2, *A.shape)
    A.diagonal(I, D, E) | A.unfold(D, 2, 2) | A.unfold(D, 2, 1) | A.movedim(D, E) | A.detach() | A.contiguous()
    A.contiguous() | A.clone() | A.clone() | A * 1 | A / 1 | A - 0 | A - -0.0 | A ** 1 | A.to(T) | A.float()
    A.float() | A.type_as(B) | A.to(T, copy=True) | A.contiguous(memory_format=torch.channels_last)
    A.to(memory_format=torch.channels_last) | A.clone(memory_format=torch.contiguous_format)
    F.dropout(A, 0.5, False) | torch.broadcast_tensors(A, B)[0] | torch.einsum('...i->i...', A)
    torch.atleast_2d(A)
""")
WRITES = _forms("""
    A.add_(B) | A.add_(S) | A.mul_(S) | A.mul_(B) | A.sub_(B, alpha=S) | A.div_(S) | A.relu_() | A.neg_()
    A.zero_() | A.fill_(S) | A.copy_(B) | A.copy_(B) | A.clamp_(S, Z) | A.masked_fill_(B > 0, S)
    A.__setitem__(I, S) | A.__setitem__((..., I), B) | A.__setitem__(A > 0, S) | A.__setitem__([0], B)
    A.tril_() | A.cumsum_(D) | A.pow_(S) | A.eq_(B) | A.addcmul_(B, C) | A.t_() | A.unsqueeze_(D)
    A.squeeze_() | A.transpose_(D, E) | A.fill_diagonal_(S) | A.index_fill_(D, torch.tensor([0]), S)
    F.hardtanh(A, inplace=True) | F.silu(A, inplace=True) | A.uniform_() | A.nan_to_num_() | A.lerp_(B, S)
    A.remainder_(S) | A.logical_not_() | A.floor_divide_(B)
""")
LAYERS = _forms("""
    m.bn(m.conv(A)) | m.bn(m.conv(A)) | m.bn2(m.conv(A)) | m.bn(m.tied(A)) | m.bn(m.deconv(A))
    m.bn2(m.deconv(A)) | m.conv(A) | m.bn(A) | m.bn2(A) | m.bn1(m.fc(A)) | m.bn1(m.conv1(A)) | m.fc(A)
    m.bn1(A) | m.bn1(A @ m.fc.weight) | m.bn1(torch.addmm(m.fc.bias, A, m.fc.weight.t()))
    m.bn(F.conv2d(A, m.conv.weight * 2, groups=m.conv.groups)) | m.bn(m.conv(A).relu_())
    m.bn(m.conv(A)).add_(1) | m.inorm(m.conv(A)) | m.fc.weight | m.fc.bias | m.bn.running_mean | m.conv.weight
    autocast(m.fc, A) | autocast(lambda a: m.bn(m.conv(a)), A) | autocast(torch.matmul, A, B)
""")


def autocast(function, *args):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        return function(*args)


GLOBALS = {"torch": torch, "F": F, "inf": float("inf"), "nan": float("nan"), "autocast": autocast}


def tensor(rng, values_seed, special=True):
    """`rng` decides the type and the layout, `values_seed` the values."""
    shape, dtype = rng.choice(SHAPES), getattr(torch, rng.choice(DTYPES))
    generator = torch.Generator().manual_seed(values_seed)
    value = torch.randint(-8, 9, shape, generator=generator)
    value = (
        (value / 4).to(dtype)
        if dtype.is_floating_point
        else value > 0
        if dtype == torch.bool
        else value.to(dtype)
    )
    if rng.random() < 0.3 and special and dtype.is_floating_point and value.numel():
        for special_value in (float("nan"), float("inf"), -float("inf"), -0.0):
            value.view(-1)[int(torch.randint(value.numel(), (), generator=generator))] = special_value
    if rng.random() < 0.35:
        value = (
            value.contiguous(memory_format=torch.channels_last)
            if len(shape) == 4
            else value.mT.contiguous().mT
            if len(shape) > 1
            else value
        )
    return value


def inputs(seed, call, batch=None):
    rng = random.Random(seed * 7 + 1)
    first = (
        torch.randint(
            -8,
            9,
            rng.choice([(2, 4, 3, 3), (2, 4, 3, 3), (2, 4), (4, 4), (2, 4, 3)]),
            generator=torch.Generator().manual_seed(seed + call),
        )
        / 4
    )
    if batch is not None:
        first = first[torch.arange(batch) % len(first)]
    if first.dim() == 4 and rng.random() < 0.4:
        first = first.contiguous(memory_format=torch.channels_last)
    return [first, tensor(rng, seed + call + 1), tensor(rng, seed + call + 2)]


class Net(nn.Module):
    def __init__(self, seed, lines=(), outputs=()):
        super().__init__()
        rng = random.Random(seed * 7 + 2)
        torch.manual_seed(seed)
        groups, bias = rng.choice([1, 2, 4]), rng.random() < 0.5
        self.conv = nn.Conv2d(
            4,
            4,
            rng.choice([1, 3]),
            padding=rng.choice([1, "same"]),
            groups=groups,
            bias=bias,
            padding_mode=rng.choice(["zeros", "zeros", "reflect"]),
        )
        self.tied = nn.Conv2d(4, 4, self.conv.kernel_size, padding="same", groups=groups)
        self.tied.weight = self.conv.weight
        self.deconv = nn.ConvTranspose2d(4, 4, 1, groups=rng.choice([1, 2, 4]), bias=bias)
        self.conv1, self.fc = nn.Conv1d(4, 4, 1, bias=not bias), nn.Linear(4, 4)
        self.bn, self.bn1 = nn.BatchNorm2d(4), nn.BatchNorm1d(4, affine=rng.random() < 0.7)
        self.bn2 = nn.BatchNorm2d(
            4, affine=rng.random() < 0.5, eps=0.1, track_running_stats=rng.random() < 0.8
        )
        self.inorm = nn.InstanceNorm2d(4, affine=True, track_running_stats=True)
        for norm in (self.bn, self.bn1, self.bn2, self.inorm):
            for name, value in [*norm.named_parameters(), *norm.named_buffers()]:
                if value.is_floating_point():
                    value.data.uniform_(*((0.5, 2) if "var" in name else (-1, 1)))
        if rng.random() < 0.3:
            self.to(memory_format=torch.channels_last)
        self.register_buffer("b0", tensor(rng, seed + 10))
        self.register_buffer("b1", tensor(rng, seed + 11))
        self.requires_grad_(False).eval()
        self.bn2.train(rng.random() < 0.3)
        self.code = compile(
            "\n".join([*lines, f"result = ({''.join(f'{name}, ' for name in outputs)})"]),
            "generated.py",
            "exec",
        )

    def forward(self, x0, x1, x2):
        names = dict(GLOBALS, m=self, x0=x0, x1=x1, x2=x2, b0=self.b0, b1=self.b1)
        exec(self.code, names)
        return names["result"]


def generate(seed, deterministic=False):
    rng = random.Random(seed)
    net = Net(seed)
    names = dict(GLOBALS, m=net, b0=net.b0, b1=net.b1, **dict(zip(("x0", "x1", "x2"), inputs(seed, 0))))
    pool, lines = ["b0", "b1", "x2", "x1", "x0"], []
    weights = rng.choice([(5, 3, 1, 2), (2, 5, 3, 1), (8, 1, 0, 0), (2, 3, 1, 5)])
    wanted = rng.randint(4, 16)
    for _ in range(200):
        if len(lines) == wanted:
            break
        (group,) = rng.choices((PURE, VIEWS, WRITES, LAYERS), weights)
        template = rng.choice(group)
        if deterministic and re.search("rand|uniform|0.5, True|autocast", template):
            continue
        pick = {key: rng.choice(pool[-3:] if rng.random() < 0.5 else pool) for key in "ABC"}
        rank = max(names[pick["A"]].dim(), 1)
        pick |= {
            "S": f"({rng.choice(SCALARS)})",
            "Z": f"({rng.choice(SCALARS)})",
            "D": rng.randrange(-rank, rank),
            "E": rng.randrange(rank),
            "I": rng.choice([0, 0, 1, -1]),
            "T": f"torch.{rng.choice(DTYPES)}",
            "P": rng.sample(range(rank), rank),
        }
        expression = re.sub(r"\b[ABCSZDEITP]\b", lambda found, pick=pick: str(pick[found[0]]), template)
        if lines and rng.random() < 0.12:  # Something for cse, or a near miss.
            expression = rng.choice(lines).partition(" = ")[2]
            if rng.random() < 0.4:
                expression = re.sub(
                    r"\((-?[\d.]+|True|False)\)",
                    lambda _: f"({rng.choice(SCALARS[:6] + ['True'])})",
                    expression,
                    count=1,
                )
        elif group is WRITES and any(  # Eager's result is undefined where operands overlap.
            key in template
            and names[pick[key]].untyped_storage().data_ptr() == names[pick["A"]].untyped_storage().data_ptr()
            for key in "BC"
        ):
            continue
        try:
            value = eval(expression, names)
        except Exception:
            continue
        name = f"v{len(lines)}"
        lines.append(f"{name} = {expression}")
        if isinstance(value, torch.Tensor) and value.numel() < 2000 and value.dim() < 6:
            names[name] = value
            pool.append(name)
    outputs = [name for name in pool[5:] if rng.random() < 0.4 or name == pool[-1]] or ["x0"]
    passes = [rng.choice(PASSES) for _ in range(rng.randint(1, 6))]
    capture = rng.choice(["auto"] * 7 + ["export"])
    for _ in range(rng.choice([0, 0, 0, 1, 2])):
        passes.insert(rng.randint(0, len(passes)), rng.choice(FUNCTION_PASSES))
    return lines, outputs, passes, capture
