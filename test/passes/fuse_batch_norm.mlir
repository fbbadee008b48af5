// RUN: opt-tool %s -p fold-constants,fuse-batch-norm | filecheck %s

// CHECK-NOT: folded
// CHECK: model.param @conv.fused_weight {kind = "constant"} : tensor<4x3x1x1xf32>
// CHECK-NEXT: model.param @conv.fused_bias {kind = "constant"} : tensor<4xf32>
// CHECK: aten.conv2d(%x, %conv.fused_weight, bias = %conv.fused_bias) : tensor<1x4x8x8xf32> loc(fused["conv"("n.py":1:0), "bn"("n.py":2:0)])
// CHECK-NEXT: func.return
func.func @forward(%x: tensor<1x3x8x8xf32>) -> tensor<1x4x8x8xf32> {
  %w = aten.ones([4, 3, 1, 1]) : tensor<4x3x1x1xf32> loc("conv")
  %s = aten.full([4], 2.0) : tensor<4xf32> loc("bn")
  %c = aten.conv2d(%x, %w) : tensor<1x4x8x8xf32> loc("conv"("n.py":1:0))
  %y = aten.batch_norm(%c, %s, none, %s, %s, false, 0.1, 1.0e-05, false) : tensor<1x4x8x8xf32> loc("bn"("n.py":2:0))
  func.return %y : tensor<1x4x8x8xf32>
}
