// RUN: opt-tool %s -p fold-constants,quantize-weights | filecheck %s
// RUN: opt-tool %s -p 'fold-constants,quantize-weights{bits=4 group-size=16}' | filecheck %s --check-prefix=FOUR
// RUN: not opt-tool %s -p 'quantize-weights{bits=3}' 2>&1 | filecheck %s --check-prefix=BAD

// CHECK: model.param @fc.folded_ones_int8 {{.*}} : tensor<3x32xi8>
// CHECK-NEXT: model.param @fc.folded_ones_scale {{.*}} : tensor<3x1xf32>
// CHECK: aten._to_copy(%fc.folded_ones_int8, dtype = f32) : tensor<3x32xf32> loc("fc")
// CHECK-NEXT: aten.mul.Tensor
// CHECK-NEXT: aten.linear(%x, %fc.mul)
// FOUR: model.param @fc.folded_ones_int4 {{.*}} : tensor<3x2x8xui8>
// FOUR-NEXT: model.param @fc.folded_ones_scale {{.*}} : tensor<3x2x1xf32>
// BAD: takes 4 or 8
func.func @forward(%x: tensor<2x32xf32>) -> tensor<2x3xf32> {
  %w = aten.ones([3, 32]) : tensor<3x32xf32> loc("fc")
  %y = aten.linear(%x, %w) : tensor<2x3xf32> loc("fc")
  func.return %y : tensor<2x3xf32>
}
