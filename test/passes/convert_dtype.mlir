// RUN: opt-tool %s -p 'convert-dtype{to=f16 skip=*.norm}' | filecheck %s

// CHECK: aten._to_copy(%x, dtype = f16) : tensor<2x2xf16> loc("attn")
// CHECK-NEXT: aten.mm({{.*}}) : tensor<2x2xf16>
// CHECK-NEXT: aten.masked_fill.Scalar(%attn.mm, %hidden, -32752.0) : tensor<2x2xf16>
// CHECK-NEXT: aten._to_copy({{.*}}, dtype = f32) : tensor<2x2xf32> loc("attn")
// CHECK-NEXT: aten.tanh({{.*}}) : tensor<2x2xf32> loc("out.norm")
func.func @forward(%x: tensor<2x2xf32>, %hidden: tensor<2x2xi1>) -> tensor<2x2xf32> {
  %s = aten.mm(%x, %x) : tensor<2x2xf32> loc("attn")
  %m = aten.masked_fill.Scalar(%s, %hidden, -3.0e+38) : tensor<2x2xf32> loc("attn")
  %y = aten.tanh(%m) : tensor<2x2xf32> loc("out.norm")
  func.return %y : tensor<2x2xf32>
}
