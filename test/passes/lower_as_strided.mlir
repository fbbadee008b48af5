// RUN: opt-tool %s --split-input-file -p lower-as-strided | filecheck %s

// CHECK: aten.reshape(%x, [-1]) : tensor<6xf32> loc("windows")
// CHECK: aten.index.Tensor({{.*}}) : tensor<2x2xf32> loc("windows")
// CHECK-NOT: as_strided
func.func @forward(%x: tensor<2x3xf32>) -> tensor<2x2xf32> {
  %y = aten.as_strided(%x, [2, 2], [3, 1], storage_offset = 1) : tensor<2x2xf32> loc("windows")
  func.return %y : tensor<2x2xf32>
}

// -----

// The memory between this input's elements is not the program's.
// CHECK: func.func
// CHECK-NEXT: aten.as_strided
func.func @forward(%x: tensor<4xf32> {model.strides = array<i64: 2>}) -> tensor<2xf32> {
  %y = aten.as_strided(%x, [2], [2], storage_offset = 1) : tensor<2xf32>
  func.return %y : tensor<2xf32>
}
