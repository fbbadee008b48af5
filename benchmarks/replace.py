# ruff: noqa: ANN001, ANN201, ANN202
"""Replace on every RMS norm of a narrow Llama, against fx's replace_pattern and onnxscript's rewriter.

    python benchmarks/replace.py [--layers 32] [--no-peers]

Our side includes tracing the pattern and the pass manager's checks. The peers get their graphs ready-made.
"""

import argparse
import copy

import measure
import models
import torch

import scopeir

aten = torch.ops.aten


def rms_norm(x, weight, eps):
    h = x.float()
    return weight * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)


def ours(layers: int, passes: str = "") -> float:
    program = scopeir.from_torch(*models.llama(layers)).run_passes(passes)
    rule = scopeir.Replace(
        rms_norm, lambda x, weight, eps: torch.rms_norm(x, weight.shape, weight, eps), expect=2 * layers + 1
    )
    return measure.cpu_seconds(lambda copy: copy.run_passes(rule), program.clone)


def fx(exported: torch.export.ExportedProgram, count: int) -> float:
    """It matches only ATen overloads, and only without export's asserts and idle casts."""

    def pattern(x, weight):
        mean = aten.mean.dim(aten.pow.Tensor_Scalar(x, 2), [-1], True)
        return aten.mul.Tensor(weight, aten.mul.Tensor(x, aten.rsqrt.default(aten.add.Tensor(mean, 1e-6))))

    def rewrite(module: torch.fx.GraphModule) -> None:
        found = torch.fx.replace_pattern(
            module, pattern, lambda x, w: aten.rms_norm.default(x, [32], w, 1e-6)
        )
        assert len(found) == count

    module = exported.graph_module
    for node in module.graph.find_nodes(op="call_function", target=aten._assert_tensor_metadata.default):
        module.graph.erase_node(node)
    return measure.cpu_seconds(rewrite, lambda: copy.deepcopy(module))


def onnxscript(exported: torch.export.ExportedProgram, count: int) -> float:
    from onnxscript import ir
    from onnxscript.rewriter import pattern

    def target(op, x, weight, axes, eps):
        mean = op.ReduceMean(op.Pow(x, 2.0), axes, _allow_other_attributes=True)
        return op.Mul(weight, op.Mul(x, op.Reciprocal(op.Sqrt(op.Add(mean, eps)))))

    def rewrite(model: ir.Model) -> None:
        rule = pattern.RewriteRule(target, lambda op, x, weight, **_: op.RMSNormalization(x, weight))
        assert rule.apply_to_model(model, commute=True) == count

    proto = torch.onnx.export(exported, verbose=False, opset_version=18).model_proto
    return measure.cpu_seconds(rewrite, lambda: ir.from_proto(proto))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    layers = options.layers
    seconds, lowered, large = ours(layers), ours(layers, "decompose"), ours(10 * layers)
    print(f"Replace, {2 * layers + 1} norms: {seconds:.3f} s; after decompose {lowered:.3f} s")
    print(f"ten times the layers: {large:.3f} s, {large / seconds:.1f}x")
    if not options.no_peers:
        model, args, _ = models.llama(layers)
        exported = torch.export.export(model, args).run_decompositions()
        for peer in (onnxscript, fx):
            theirs = peer(exported, 2 * layers + 1)
            print(f"{peer.__name__}: {theirs:.3f} s, {theirs / lowered:.1f}x ours after decompose")


if __name__ == "__main__":
    main()
