"""Programs of any size, as text, for tests and benchmarks of scale."""

_TYPE = "tensor<1x16x32xf32>"
_BLOCK = """\
    %w{i} = model.get @layers.{i}.fc.weight : tensor<32x32xf32>
    %a{i} = aten.layer_norm(%v{i}, [32], eps = 1.0e-06) : {t} loc("layers.{i}.norm"("net.py":20:0))
    %b{i} = aten.linear(%a{i}, %w{i}) : {t} loc("layers.{i}.fc"("net.py":21:0))
    %c{i} = aten.view(%b{i}, [1, 16, 4, 8]) : tensor<1x16x4x8xf32> loc("layers.{i}"("net.py":22:0))
    %d{i} = aten.transpose.int(%c{i}, 1, 2) : tensor<1x4x16x8xf32> loc("layers.{i}"("net.py":22:0))
    %e{i} = aten.softmax.int(%d{i}, -1) : tensor<1x4x16x8xf32> loc("layers.{i}"("net.py":23:0))
    %f{i} = aten.transpose.int(%e{i}, 1, 2) : tensor<1x16x4x8xf32> loc("layers.{i}"("net.py":24:0))
    %g{i} = aten.reshape(%f{i}, [1, 16, 32]) {{aten.aliases = false}} : {t} loc("layers.{i}"("net.py":24:0))
    %h{i} = aten.gelu(%g{i}, approximate = "tanh") : {t} loc("layers.{i}.act"("net.py":25:0))
    %k{i} = aten.mul.Tensor(%h{i}, 0.5) : {t} loc("layers.{i}"("net.py":26:0))
    %v{next} = aten.add.Tensor(%v{i}, %k{i}) : {t} loc("layers.{i}"("net.py":26:0))
"""
_DECLARATIONS = """\
  model.scope "layers.{i}" = "net.Block"
  model.scope "layers.{i}.norm" = "torch.nn.LayerNorm"
  model.scope "layers.{i}.fc" = "torch.nn.Linear"
  model.scope "layers.{i}.act" = "torch.nn.GELU"
  model.param @layers.{i}.fc.weight : tensor<32x32xf32>
"""


def _module(declarations, body, result):
    head = f"  func.func @forward(%v0: {_TYPE}) -> {_TYPE} {{\n"
    return f"builtin.module {{\n{declarations}{head}{body}    func.return {result} : {_TYPE}\n  }}\n}}\n"


def layers(op_count):
    """A long chain of blocks of ten computing ops, each with its scopes and a parameter."""
    blocks = range(op_count // 10)
    body = "".join(_BLOCK.format(i=i, next=i + 1, t=_TYPE) for i in blocks)
    return _module("".join(_DECLARATIONS.format(i=i) for i in blocks), body, f"%v{len(blocks)}")


def clashes(op_count):
    """Every op has the same name."""
    body = "".join(f'    %v{i + 1} = aten.tanh(%v{i}) : {_TYPE} loc("act")\n' for i in range(op_count))
    return _module('  model.scope "act" = "torch.nn.Tanh"\n', body, f"%v{op_count}")


def wide(op_count):
    """One op has all the others as its operands."""
    body = "".join(f'    %p{i} = aten.add.Tensor(%v0, {i}) : {_TYPE} loc("")\n' for i in range(op_count))
    operands = ", ".join(f"%p{i}" for i in range(op_count))
    body += f'    %all = aten.cat([{operands}]) : tensor<{op_count}x16x32xf32> loc("")\n'
    body += f'    %sum = aten.sum.dim_IntList(%all, [0], true) : {_TYPE} loc("")\n'
    return _module("", body, "%sum")
