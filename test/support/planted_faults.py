"""Plants one fault at a random layer of a model, and asks the tools where it is."""

import copy
import random

import torch
from torch import nn
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

import scopeir

KINDS = ("NaN", "weight", "pass", "quantized")


def weighted_layers(model):
    """Those with a matrix or a kernel of their own."""
    owners = [id(each) for _, each in model.named_parameters(remove_duplicate=False)]
    return [
        path
        for path, module in model.named_modules()
        if getattr(module, "weight", None) is not None
        and module.weight.dim() > 1
        and owners.count(id(module.weight)) == 1
    ]


class ScaleOneResult(ModulePass):
    """A wrong pass: the last op of one module that computes a float tensor gives 2% too much."""

    name = "scale-one-result"

    def __init__(self, scope):
        object.__setattr__(self, "scope", scope)

    def apply(self, ctx, module):
        *_, op = (
            op
            for op in module.walk()
            if scopeir.Node(op).scope == self.scope and op.results and "f32" in str(op.results[0].type)
        )
        copy = op.clone()
        scaled = scopeir.create_op("aten.mul.Tensor", copy.results[0], 1.02, results=op.result_types[:1])
        Rewriter.replace_op(op, [copy, scaled], [scaled.results[0], *copy.results[1:]])


def harmed(model, path, kind):
    model = copy.deepcopy(model)
    layer = model.get_submodule(path)
    if kind == "NaN":
        layer.register_forward_hook(lambda module, args, output: output + torch.sqrt(-1 - output.abs()))
    elif kind == "weight":
        layer.weight.data += 0.02 * layer.weight.std() * torch.randn_like(layer.weight)
    else:
        step = float(layer.weight.data.abs().max()) / 127
        layer.weight.data = torch.fake_quantize_per_tensor_affine(layer.weight.data, step, 0, -128, 127)
    return model


def run_trial(case, reference, kind, passes, seed):
    """Returns the layer that has the fault, and the one that was named."""
    model, args, kwargs = case
    chance = random.Random(seed)
    torch.manual_seed(seed)
    if kind == "pass":
        program = reference.clone().run_passes(passes)
        leaves = {
            path
            for path, module in model.named_modules()
            if not any(module.children()) and not isinstance(module, nn.Dropout | nn.Flatten)
        }
        path = chance.choice(sorted(leaves & {node.scope for node in program.nodes()}))
        program.run_passes(ScaleOneResult(path))
    else:
        path = chance.choice(weighted_layers(model))
        program = scopeir.from_torch(harmed(model, path, kind), args, kwargs).run_passes(passes)
    if kind == "NaN":
        node = scopeir.find_nonfinite(program, args, kwargs)
        return path, node and node.scope
    return path, scopeir.compare(chance.choice([model, reference]), program, args, kwargs).first_divergence


def in_precision(model, args, kwargs, dtype, scaled=None):
    """The program of a copy in this dtype, with the weight of the layer `scaled` 1.3 times too large."""
    model = copy.deepcopy(model)
    if scaled is not None:
        model.get_submodule(scaled).weight.data *= 1.3
    args = tuple(item.to(dtype) if torch.is_floating_point(torch.as_tensor(item)) else item for item in args)
    return scopeir.from_torch(model.to(dtype), args, kwargs)


class Counter(nn.Module):
    """The outputs of one call are the same whether it counts or not."""

    def __init__(self, step):
        super().__init__()
        self.step = step
        self.register_buffer("count", torch.zeros(4))

    def forward(self, x):
        output = x + self.count
        if self.step:
            self.count.add_(self.step)
        return output
