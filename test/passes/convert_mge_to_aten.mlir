// RUN: opt-tool --split-input-file --pass=convert-mge-to-aten %s | filecheck %s
// RUN: opt-tool --pass=convert-mge-to-aten,name-scopes %S/../frontends/megengine/cases/submodules.mge | filecheck %s --check-prefix=FILE

// FILE: aten.mm({{.*}} {model.name = "simple.x.MatrixMul"} : tensor<2x3xf32> loc("simple.x")

// Every new op keeps the scope, and a name that says where it came from.
// CHECK-LABEL: @grouped
// CHECK-NEXT: aten.reshape(%w, [4, 2, 3, 3]) {model.name = "net.conv.Convolution/reshape"} {{.*}} loc("net.conv"("net.py":7:0))
// CHECK-NEXT: aten.convolution(%x, {{.*}}, none, [1, 1], [0, 0], [1, 1], false, [0, 0], 2) {model.name = "net.conv.Convolution"} {{.*}} loc("net.conv"("net.py":7:0))
// CHECK-NEXT: aten.mul.Tensor(%net.conv.Convolution, 0.1) {model.name = "net.MUL"}
// CHECK-NEXT: aten.alias(%net.MUL) {model.name = "net.Subtensor"}
// CHECK-NEXT: func.return
func.func @grouped(%x: tensor<1x4x3x3xf32>, %w: tensor<2x2x2x3x3xf32>) -> tensor<1x4x1x1xf32> {
  %0 = mge.Convolution(%x, %w) {model.name = "net.conv.Convolution"} : tensor<1x4x1x1xf32> loc("net.conv"("net.py":7:0))
  %1 = mge.ImmutableTensor(value = 0.1) : tensor<1xf32>
  %2 = mge.Elemwise(%1, %0, mode = "MUL") {model.name = "net.MUL"} : tensor<1x4x1x1xf32> loc("net")
  %3 = mge.Subtensor(%2, index = ":") {model.name = "net.Subtensor"} : tensor<1x4x1x1xf32> loc("net")
  func.return %3 : tensor<1x4x1x1xf32>
}

// -----

// Where MegEngine's arithmetic is not ATen's.
// CHECK-LABEL: @differences
// CHECK-NEXT: aten.avg_pool2d(%x, [3, 3], stride = [2, 2]
// CHECK-NEXT: aten.fmod.Tensor
// CHECK-NEXT: aten.remainder.Tensor
// CHECK-NEXT: aten.sign
// CHECK-NEXT: aten.add.Tensor
// CHECK-NEXT: aten.trunc
// CHECK-NEXT: aten.argmax({{.*}} : tensor<1xi64>
// CHECK-NEXT: aten._to_copy({{.*}}, dtype = i32)
func.func @differences(%x: tensor<1x1x5x5xf32>, %i: tensor<3xi32>) {
  %0 = mge.AdaptivePooling(%x, mode = "average", size = [2, 2]) : tensor<1x1x2x2xf32>
  %1 = mge.Elemwise(%x, %x, mode = "MOD") : tensor<1x1x5x5xf32>
  %2 = mge.Elemwise(%i, %i, mode = "MOD") : tensor<3xi32>
  %3 = mge.Elemwise(%x, mode = "ROUND") : tensor<1x1x5x5xf32>
  %4 = mge.Argmax(%i, axis = 0) : tensor<1xi32>
  func.return
}

// -----

// Quantized tensors become their integers.
// CHECK: model.param @w : tensor<2x2xi8>
// CHECK: @quantized(%x: tensor<1x2xi8>) -> tensor<1x2xi8>
// CHECK: aten.mm({{.*}} : tensor<1x2xf64>
// CHECK: aten.mul.Tensor({{.*}}, 0.0625)
// CHECK: aten.clamp({{.*}}, min = -128, max = 127)
// CHECK-NOT: mge
model.param @w : tensor<2x2x!mge.qint8<0.25>>
func.func @quantized(%x: tensor<1x2x!mge.qint8<0.5>>) -> tensor<1x2x!mge.qint8<2.0>> {
  %w = model.get @w : tensor<2x2x!mge.qint8<0.25>>
  %0 = mge.MatrixMul(%x, %w) : tensor<1x2x!mge.qint32<0.125>>
  %1 = mge.TypeCvt(%0) : tensor<1x2x!mge.qint8<2.0>>
  func.return %1 : tensor<1x2x!mge.qint8<2.0>>
}
