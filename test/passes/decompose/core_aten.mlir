// RUN: opt-tool --passes 'core-aten{keep=aten.silu,aten.lgamma}' %s | filecheck %s
// RUN: not opt-tool --passes core-aten %s 2>&1 | filecheck %s --check-prefix=LEFT
// RUN: not opt-tool --passes 'decompose{keep=aten.sliu}' %s 2>&1 | filecheck %s --check-prefix=TYPO

// CHECK-NOT: dim_order
// CHECK: aten.convolution({{.*}}) {model.name = "conv.convolution"}
// CHECK-NEXT: aten.silu({{.*}}) {model.name = "act.silu"}
// CHECK-NEXT: aten.lgamma({{.*}}) {model.name = "act.lgamma"}
// LEFT: error: 'aten.lgamma' is not a Core ATen op
// TYPO: knows no op 'aten.sliu'; did you mean 'aten.silu'
builtin.module {
  model.param @conv.weight {dim_order = array<i64: 0, 2, 3, 1>} : tensor<4x3x3x3xf32>
  func.func @forward(%x: tensor<1x3x8x8xf32>) -> tensor<1x4x6x6xf32> {
    %w = model.get @conv.weight : tensor<4x3x3x3xf32>
    %y = aten.conv2d(%x, %w) : tensor<1x4x6x6xf32> loc("conv"("net.py":3:0))
    %z = aten.silu_(%y) : tensor<1x4x6x6xf32> loc("act"("net.py":4:0))
    %p = aten.lgamma(%z) : tensor<1x4x6x6xf32> loc("act"("net.py":5:0))
    func.return %p : tensor<1x4x6x6xf32>
  }
}
