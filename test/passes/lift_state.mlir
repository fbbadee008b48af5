// RUN: opt-tool %s -p lift-state | filecheck %s

// The buffer has the name of an input, so its own input gets another. The weight that is only read stays.
// CHECK: func.func @forward(%total: tensor<2xf32>, %total_state: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>)
// CHECK-SAME: model.writes = [1 : i64]
// CHECK-NOT: model.get @total
// CHECK: model.get @scale
// CHECK: aten.add.Tensor(%total_state, %total)
model.param @total {kind = "buffer"} : tensor<2xf32>
model.param @scale : tensor<2xf32>
func.func @forward(%total: tensor<2xf32>) -> tensor<2xf32> {
  %t = model.get @total : tensor<2xf32>
  %s = model.get @scale : tensor<2xf32>
  %u = aten.add_.Tensor(%t, %total) : tensor<2xf32>
  %y = aten.mul.Tensor(%t, %s) : tensor<2xf32>
  func.return %y : tensor<2xf32>
}
