// RUN: opt-tool %s --split-input-file -p fold-constants | filecheck %s

// The view stays, so that four numbers are stored and not four million.
// CHECK: model.param @b.folded_sin {kind = "constant"} : tensor<4xf32> loc(fused["b", "a"])
// CHECK: func.func @forward
// CHECK-NEXT: model.get @b.folded_sin
// CHECK-NEXT: aten.expand
// CHECK-NEXT: aten.add.Tensor
func.func @forward(%x: tensor<4xf32>) -> tensor<1000000x4xf32> {
  %a = aten.arange(4, dtype = f32) : tensor<4xf32> loc("a")
  %b = aten.sin(%a) : tensor<4xf32> loc("b")
  %c = aten.expand(%b, [1000000, 4]) : tensor<1000000x4xf32> loc("b")
  %y = aten.add.Tensor(%x, %c) : tensor<1000000x4xf32> loc("")
  func.return %y : tensor<1000000x4xf32>
}

// -----

// Too large, random, written, returned, without weights, failing: nothing is folded.
// CHECK: model.param @w
// CHECK-NOT: folded
// CHECK: func.return
model.param @w : tensor<4xf32>
func.func @forward(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %huge = aten.zeros([1000000000000, 4]) : tensor<1000000000000x4xf32>
  %a = aten.add.Tensor(%huge, %x) : tensor<1000000000000x4xf32>
  %random = aten.rand([4]) : tensor<4xf32>
  %written = aten.zeros([4]) : tensor<4xf32>
  %b = aten.add_.Tensor(%written, %random) : tensor<4xf32>
  %returned = aten.ones([4]) : tensor<4xf32>
  %w = model.get @w : tensor<4xf32>
  %c = aten.neg(%w) : tensor<4xf32>
  %one = aten.ones([4], dtype = i64) : tensor<4xi64>
  %failing = aten.remainder.Scalar(%one, 0) : tensor<4xi64>
  %d = aten.add.Tensor(%c, %failing) : tensor<4xf32>
  func.return %returned, %d : tensor<4xf32>, tensor<4xf32>
}

// -----

// This op checks no bounds, so it is left for the run.
// CHECK: aten._reshape_alias_copy
func.func @forward(%x: tensor<4xf32>) -> tensor<4xf32> {
  %small = aten.ones([1]) : tensor<1xf32>
  %beyond = aten._reshape_alias_copy(%small, [4], [1]) : tensor<4xf32>
  %y = aten.add.Tensor(%x, %beyond) : tensor<4xf32>
  func.return %y : tensor<4xf32>
}
