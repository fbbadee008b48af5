// RUN: opt-tool %s -p remove-unused-weights | filecheck %s

// CHECK-NOT: @unused
// CHECK: model.param @used
// CHECK-NEXT: model.param @other_name
// CHECK-NEXT: func.func
model.param @unused : tensor<2xf32>
model.param @used : tensor<2xf32>
model.param @other_name {tied_to = @used} : tensor<2xf32>
func.func @forward(%x: tensor<2xf32>) -> tensor<2xf32> {
  %w = model.get @used : tensor<2xf32>
  %y = aten.mul.Tensor(%x, %w) : tensor<2xf32> loc("scale")
  func.return %y : tensor<2xf32>
}
