"""A Hypothesis strategy for programs made of views and writes, and their comparison with eager.

Each line is run as it is drawn, and dropped if eager rejects it. So is a write whose result torch leaves
undefined: to elements that share memory, or from a source that partly overlaps the destination.
"""

import contextlib
import itertools
import math
import warnings
from typing import NamedTuple

import torch
from hypothesis import strategies as st
from torch import nn

import scopeir

SHAPES = [(6,), (4, 4), (3, 4), (2, 3, 4), (2, 1, 6), (4, 2), (2, 2, 2, 3)]
SPLITS = ("split", "unsafe_split", "chunk", "tensor_split")
EXTERNALS = ("a", "b", "self.buffer", "self.attribute")


class ViewProgram(NamedTuple):
    setup: tuple[str, ...]
    lines: tuple[str, ...]

    def __repr__(self):
        return "\n".join([*self.setup, "def forward(self, a, b):", *(f"    {line}" for line in self.lines)])

    def build(self, resize=None):
        """A fresh (model, args). `resize` gives the inputs other sizes."""
        names = _namespace(resize)
        exec(compile(repr(self), "generated.py", "exec"), names)
        model = type("Generated", (nn.Module,), {"forward": names["forward"]})()
        model.register_buffer("buffer", names["buffer"])
        model.attribute = names["attribute"]
        return model, (names["a"], names["b"])


def _namespace(resize=None):
    def data(start, *shape):
        """Small whole numbers, so that arithmetic on them is exact."""
        shape = list(map(resize, shape)) if resize and start < 2 else shape
        return ((torch.arange(math.prod(shape)) * 7 + start) % 23 - 9).float().reshape(shape)

    return {"torch": torch, "F": torch.nn.functional, "data": data}


def _positions(tensor):
    """The bytes of its storage that each element covers."""
    size = tensor.element_size()
    every = torch.arange(tensor.untyped_storage().nbytes())
    strides = [stride * size for stride in tensor.stride()]
    return every.as_strided((*tensor.shape, size), (*strides, 1), tensor.storage_offset() * size)


def shares_storage(first, second):
    return first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr()


def _is_well_defined(target, sources):
    written = _positions(target)
    if written.unique().numel() < written.numel():
        return False
    read = [_positions(source) for source in sources if shares_storage(source, target)]
    taken = set(written.flatten().tolist())
    return all(torch.equal(each, written) or taken.isdisjoint(each.flatten().tolist()) for each in read)


class _Author:
    """Draws lines, and runs each to learn what the next can use."""

    def __init__(self, draw, setup):
        self.draw, self.lines, self.tensors = draw, [], list(EXTERNALS)
        self.names = _namespace()
        self.names["self"] = ViewProgram(setup, ("pass",)).build()[0]
        exec("\n".join(setup), self.names)
        self.names["self"].buffer, self.names["self"].attribute = (
            self.names["buffer"],
            self.names["attribute"],
        )

    def pick(self, items):
        return items[self.draw(st.integers(0, len(items) - 1))]

    def number(self, low, high):
        return self.draw(st.integers(low, max(low, high)))

    def value(self, name):
        return eval(name, self.names)

    def tensor(self):
        """Recent tensors are likelier, which makes chains."""
        return self.pick([*self.tensors[-2:] * 3, *self.tensors])

    def run(self, line):
        try:
            exec(line, self.names)
        except (RuntimeError, IndexError, ValueError, TypeError):
            return False
        self.lines.append(line)
        return True

    def define(self, expression):
        name = f"v{len(self.lines)}"
        if self.run(f"{name} = {expression}") and 0 < self.value(name).numel() <= 400:
            self.tensors.append(name)

    def factors(self, count):
        first = self.pick([n for n in range(1, count + 1) if count % n == 0])
        second = self.pick([n for n in range(1, count // first + 1) if count // first % n == 0])
        return self.pick([[first, count // first], [first, second, -1], [-1]])

    def view(self):
        x = self.tensor()
        t = self.value(x)
        rank = t.dim()
        dim, other = self.number(0, rank - 1), self.number(0, rank - 1)
        size = t.shape[dim] if rank else 1
        at, lead = self.number(0, size - 1), ":, " * dim
        forms = [
            lambda: f"{x}.select({dim}, {at - self.pick([0, size])})",
            lambda: f"{x}[{lead}{at}:{self.pick(['', -1, size + 2])}:{self.number(1, 2)}]",
            lambda: f"{x}[{lead}:{at + 1}]",
            lambda: f"{x}.narrow({dim - rank}, {at - self.pick([0, size])}, {self.number(1, size - at)})",
            lambda: f"{x}.{self.pick(SPLITS)}({at + 1}, {dim})[{self.number(-1, 1)}]",
            lambda: f"{x}.{self.pick([f'split([{at}, {size - at}]', f'tensor_split([{at}]'])}, {dim})[1]",
            lambda: f"{x}.unbind({dim})[{at}]",
            lambda: f"{x}.diagonal({self.number(-1, 1)}, {dim}, {(dim + 1) % max(rank, 1)})",
            lambda: f"{x}.permute({self.draw(st.permutations(range(rank)))})",
            lambda: f"{x}.{self.pick(['transpose', 'movedim', 'swapaxes'])}({dim}, {other})",
            lambda: f"{x}.{self.pick(['t()', 'mT', 'ravel()', 'flatten()', 'contiguous()', 'squeeze()'])}",
            lambda: f"{x}.{self.pick(['view', 'reshape'])}({self.factors(t.numel())})",
            lambda: f"{x}.flatten({min(dim, other)}, {max(dim, other)})",
            lambda: f"{x}.{self.pick(['unsqueeze', 'squeeze'])}({dim})",
            lambda: f"{x}.unsqueeze({dim}).expand({[*t.shape[:dim], self.number(1, 3), *t.shape[dim:]]})",
            lambda: f"{x}.unfold({dim}, {at + 1}, {self.number(1, 3)})",
            lambda: f"{x}.unflatten({dim}, {self.factors(size)})",
            lambda: self.strided(x, t),
            lambda: (
                f"{x}.view(torch.{self.pick(['int32', 'int16', 'uint8']) if t.is_floating_point() else 'int32'})"
            ),
            lambda: self.pick(
                [
                    *(f"F.dropout({x}, 0.5, False)", f"{x}.type_as(b)", f"{x}.float()", f"{x}.detach()"),
                    *(f"torch.atleast_{self.number(2, 3)}d({x})", f"torch.einsum('i...->...i', {x})"),
                    *(
                        f"torch.broadcast_tensors({x}, {self.tensor()})[0]",
                        f"{x}.sum_to_size({list(t.shape)})",
                    ),
                    f"torch.view_as_complex({x}).{self.pick(['real', 'imag'])}",
                ]
            ),
        ]
        self.define(self.pick(forms)())

    def strided(self, x, t):
        """Stays within the elements of a contiguous operand."""
        sizes, strides = ([self.number(1, 3) for _ in range(2)] for _ in range(2))
        spare = t.numel() - 1 - sum((size - 1) * stride for size, stride in zip(sizes, strides))
        if spare < 0 or not t.is_contiguous():
            return f"{x}[...]"
        offset = self.pick([None, t.storage_offset() + self.number(0, spare)])
        return f"{x}.as_strided({sizes}, {strides}, {offset})"

    def compute(self):
        x = self.tensor()
        forms = ["{x} * 2", "{x}.clone()", "{x} + {y}", "{x}.double()", "{x}.sum(0)", "{x}.flip(0)", "-{x}"]
        self.define(self.pick(forms).format(x=x, y=self.tensor()))

    def source_for(self, target):
        def fits(name):
            t = self.value(name)
            ends = zip(reversed(t.shape), reversed(target.shape))
            return t.is_floating_point() and t.dim() <= target.dim() and all(n in (1, m) for n, m in ends)

        return self.pick([name for name in self.tensors if fits(name)] or ["b.sum()"])

    def write(self):
        x = self.tensor()
        t = self.value(x)
        y = self.source_for(t)
        if not t.is_floating_point():  # Bits of floats: only clear or flip those that keep them small.
            forms = [
                "{x}.zero_()",
                *(["{x}.bitwise_and_(2**31 - 1)", "{x}.bitwise_xor_(-2**31)"] * (t.dtype == torch.int32)),
            ]
        else:
            forms = [
                *(
                    "{x}.add_({n})",
                    "{x}.mul_(2)",
                    "{x}.neg_()",
                    "{x}.relu_()",
                    "{x}.fill_({n})",
                    "{x}.zero_()",
                ),
                *(
                    "{x}.add_({y})",
                    "{x}.sub_({y}, alpha=2)",
                    "{x}.copy_({y})",
                    "{x}.clamp_(max={n})",
                    "{x}.lt_({y})",
                ),
                *("{x}[0] = {n}", "{x}[..., 1:] += {n}", "{x}[-1] = {x}[0] * 2", "{x}[...] = {y}"),
                *(
                    "{x}.masked_fill_({x} > 0, {n})",
                    "{x}.cumsum_(0)",
                    "{x}.tril_()",
                    "{x}.fill_diagonal_({n})",
                ),
                *("{x}[torch.arange(1)] = {n}", "{x}.index_fill_(-1, torch.arange(1), {n})"),
                "{x}.index_add_(0, torch.zeros({rows}, dtype=torch.long), {x} * 2)",
                *(
                    "torch.add({x}, {y}, out={x})",
                    "torch.mul({x} + 1, {y}, out={x})",
                    "torch.cumsum({x} * 1, 0, out={x})",
                ),
                *("torch._foreach_add_([{x}, {x}], {n})", "torch._foreach_sub_([{x}], [{y}])"),
            ]
        form = self.pick(forms)
        is_fill = form in ("{x}.fill_({n})", "{x}.zero_()") and (
            t.is_floating_point() or t.element_size() == 4
        )
        if is_fill or _is_well_defined(t, [self.value(y)] * ("{y}" in form)):
            self.run(form.format(x=x, y=y, n=self.number(1, 5), rows=len(t) if t.dim() else 1))

    def rebind(self):
        x = self.tensor()
        if not any(self.value(x) is self.value(name) for name in EXTERNALS):
            self.run(f"{x}.{self.pick(['t_()', 'unsqueeze_(0)', 'squeeze_()', 'transpose_(0, -1)'])}")


@st.composite
def view_programs(draw, max_lines=12):
    def tensor(start):
        shape = list(draw(st.sampled_from(SHAPES)))
        forms = [f"data({start}, *{shape})"] * 3
        forms += [f"data({start}, *{shape[::-1]}).transpose(0, -1)", f"data({start}, 2, *{shape})[1]"]
        return draw(st.sampled_from([*forms, f"data({start}, *{shape}, 2)[..., 1]"]))

    setup = [f"{name} = {tensor(start)}" for start, name in enumerate(("a", "b", "buffer", "attribute"))]
    shared = ["b = a[1:]", "b = a.transpose(0, -1)", "a, b = a[:1], a[1:]", "attribute = buffer[1:]", "b = a"]
    setup += draw(st.sampled_from([[]] * 20 + [[line] for line in shared]))
    author = _Author(draw, tuple(setup))
    actions = [author.view] * 5 + [author.write] * 4 + [author.compute] * 2 + [author.rebind]
    with warnings.catch_warnings(action="ignore"):
        for _ in range(draw(st.integers(3, max_lines))):
            author.pick(actions)()
        author.write()
    outputs = [author.pick(author.tensors) for _ in range(draw(st.integers(1, 4)))]
    return ViewProgram(tuple(setup), (*author.lines, f"return {', '.join(outputs)},"))


def check_against_eager(program, passes="functionalize", capture="auto", is_dynamic=False):
    """Outputs, inputs and state must be eager's over two calls. Raises ScopeIRError if the program is refused."""
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        model, args = program.build()
        sizes = (
            [dict.fromkeys(range(each.dim()), torch.export.Dim.AUTO) for each in args] if is_dynamic else None
        )
        compiled = scopeir.from_torch(model, args, dynamic_shapes=sizes, capture=capture).run_passes(passes)
        module = compiled.to_module()
        (model, eager_args), (_, args) = program.build(), program.build()
        for _ in range(2):
            expected = [*model(*eager_args), *eager_args, model.buffer]
            found = [*module(*args), *args, module.buffer]
            if hasattr(module, "attribute"):
                expected, found = [*expected, model.attribute], [*found, module.attribute]
            torch.testing.assert_close(found, expected, equal_nan=True)
        for size, other in itertools.product((2, 3, 4, 6), (0, 1, 5)) if is_dynamic else ():
            _check_at_other_sizes(
                program, compiled, lambda n, size=size, other=other: other if n == size else n
            )
    return compiled


def _check_at_other_sizes(program, compiled, resize):
    """Wherever eager runs, the program gives its result or refuses the call."""
    try:
        (model, eager_args), (_, args) = program.build(resize), program.build(resize)
        expected = [*model(*eager_args), *eager_args, model.buffer]
    except (RuntimeError, IndexError, ValueError):
        return
    module = compiled.to_module()
    with contextlib.suppress(scopeir.ScopeIRError):
        found = [*module(*args), *args, module.buffer]
        torch.testing.assert_close(
            found, expected, equal_nan=True, msg=f"wrong for {[x.shape for x in args]}"
        )
