// RUN: %roundtrip | filecheck %s

// CHECK: model.param @w : tensor<4x3x3x3x!mge.qint8<0.25>>
model.param @w : tensor<4x3x3x3x!mge.qint8<0.25>>

func.func @forward(%x: tensor<1x3x8x8xf32>, %i: tensor<2xi32>) -> tensor<1x2x4xf32> {
  // CHECK: mge.TypeCvt(%x) : tensor<1x3x8x8x!mge.quint8<0.1, 128>>
  %q = mge.TypeCvt(%x) : tensor<1x3x8x8x!mge.quint8<0.1, 128>>
  %w = model.get @w : tensor<4x3x3x3x!mge.qint8<0.25>>
  // Defaults are left out, and parameters come in one order.
  // CHECK: %net.conv.ConvBias = mge.ConvBias(%{{.*}}, %w, activation = "relu", stride = [2, 2], padding = [1, 1])
  // CHECK-SAME: tensor<1x4x4x4x!mge.qint8<1.0e-05>> loc("net.conv")
  %y = mge.ConvBias(%q, %w, padding = [1, 1], dilation = [1, 1], stride = [2, 2], activation = "relu") : tensor<1x4x4x4x!mge.qint8<1.0e-05>> loc("net.conv")
  %f = mge.TypeCvt(%y) : tensor<1x4x4x4xf32>
  // CHECK: mge.ImmutableTensor(value = -inf) : tensor<1xf32>
  %low = mge.ImmutableTensor(value = -inf) : tensor<1xf32>
  // CHECK: %net.MAX = mge.Elemwise({{.*}}, mode = "MAX")
  %m = mge.Elemwise(%f, %low, mode = "MAX") : tensor<1x4x4x4xf32> loc("net")
  // CHECK: mge.IndexingMultiAxisVec(%net.MAX, %i, %i, index = ":, *, *, ::-1") : tensor<1x2x4xf32>
  %p = mge.IndexingMultiAxisVec(%m, %i, %i, index = ":, *, *, ::-1") : tensor<1x2x4xf32>
  // CHECK: mge.Split({{.*}}, axis = 2, sizes = [1, 3]) : tensor<1x2x1xf32>, tensor<1x2x3xf32>
  %a, %b = mge.Split(%p, axis = 2, sizes = [1, 3]) : tensor<1x2x1xf32>, tensor<1x2x3xf32>
  func.return %p : tensor<1x2x4xf32>
}
