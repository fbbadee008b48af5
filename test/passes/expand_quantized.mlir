// RUN: opt-tool --pass=expand-quantized %s | filecheck %s
// RUN: opt-tool --pass='expand-quantized{arithmetic=true}' %s | filecheck %s --check-prefix=PLAIN

aten.schema "quantized::linear_prepack(Tensor W, Tensor? B=None) -> __torch__.torch.classes.quantized.LinearPackedParamsBase W_prepack"
aten.schema "quantized::linear_relu(Tensor X, __torch__.torch.classes.quantized.LinearPackedParamsBase W_prepack, float Y_scale_i, int Y_zero_point_i) -> Tensor Y"

// CHECK-NOT:  aten.schema
// CHECK:      %quant.quantize_per_tensor = aten.quantize_per_tensor(%x, 0.5, 3, !aten.quint8)
// CHECK-NEXT: %quant.dequantize = aten.dequantize.self(%quant.quantize_per_tensor)
// CHECK:      %fc.linear = aten.linear(%quant.dequantize, %fc.dequantize) : tensor<1x2xf32> loc("fc"("net.py":2:0))
// CHECK-NEXT: %fc.relu = aten.relu(%fc.linear)
// CHECK-NEXT: %fc.quantize_per_tensor = aten.quantize_per_tensor(%fc.relu, 0.25, 0, !aten.quint8)
// CHECK-NEXT: %[[Y:.*]] = aten.dequantize.self(%fc.quantize_per_tensor)
// CHECK-NEXT: func.return %[[Y]]

// PLAIN:      aten.mul.Tensor(%x, 2.0)
// PLAIN-NEXT: aten.round(
// PLAIN-NEXT: aten.clamp(%quant.round, min = -3, max = 252)
// PLAIN-NOT:  !aten.q
func.func @forward(%x: tensor<1x4xf32>, %w: tensor<2x4xi8>) -> tensor<1x2xf32> {
  %q = aten.quantize_per_tensor(%x, 0.5, 3, !aten.quint8) : tensor<1x4x!aten.quint8> loc("quant"("net.py":1:0))
  %qw = aten._make_per_tensor_quantized_tensor(%w, 0.1, 0) : tensor<2x4x!aten.qint8> loc("fc"("net.py":2:0))
  %packed = quantized.linear_prepack(%qw) : !aten.packed loc("fc"("net.py":2:0))
  %y = quantized.linear_relu(%q, %packed, 0.25, 0) : tensor<1x2x!aten.quint8> loc("fc"("net.py":2:0))
  %out = aten.dequantize.self(%y) : tensor<1x2xf32> loc("dequant"("net.py":3:0))
  func.return %out : tensor<1x2xf32>
}
