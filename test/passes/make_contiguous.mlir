// RUN: opt-tool %s --split-input-file --verify-diagnostics -p make-contiguous,verify-core-aten | filecheck %s

// The view worked only because its operand was channels-last.
// CHECK: model.param @w : tensor<2x3x4x5xf32>
// CHECK-NOT: dim_order
// CHECK: aten.clone({{.*}}, memory_format = "contiguous_format") : tensor<2x3x4x5xf32>
// CHECK-NEXT: aten.permute
// CHECK-NEXT: aten.clone({{.*}}, memory_format = "contiguous_format") : tensor<2x4x5x3xf32> loc("head")
// CHECK-NEXT: aten.view
model.param @w {dim_order = array<i64: 0, 2, 3, 1>} : tensor<2x3x4x5xf32>
func.func @forward(%x: tensor<2x3x4x5xf32> {model.dim_order = array<i64: 0, 2, 3, 1>}) -> tensor<120xf32> {
  %w = model.get @w : tensor<2x3x4x5xf32>
  %a = aten.add.Tensor(%w, %x) : tensor<2x3x4x5xf32>
  %b = aten.clone(%a, memory_format = "channels_last") : tensor<2x3x4x5xf32>
  %c = aten.permute(%b, [0, 2, 3, 1]) : tensor<2x4x5x3xf32>
  %y = aten.view(%c, [120]) : tensor<120xf32> loc("head")
  func.return %y : tensor<120xf32>
}

// -----

// as_strided gets the memory that it had.
// CHECK: func.func @forward(%x: tensor<2x3xf32>)
// CHECK-NEXT: aten.permute(%x, [1, 0])
// CHECK-NEXT: aten.clone
// CHECK-NEXT: aten.permute
// CHECK-NEXT: aten.as_strided
func.func @forward(%x: tensor<2x3xf32> {model.dim_order = array<i64: 1, 0>}) -> tensor<6xf32> {
  %y = aten.as_strided(%x, [6], [1]) : tensor<6xf32>
  func.return %y : tensor<6xf32>
}

// -----

// expected-error @+1 {{cannot make 'w' contiguous: it is a view of other memory}}
model.param @w {strides = array<i64: 2>} : tensor<3xf32>
func.func @forward() -> tensor<3xf32> {
  %w = model.get @w : tensor<3xf32>
  %y = aten.as_strided(%w, [3], [1]) : tensor<3xf32>
  func.return %y : tensor<3xf32>
}
