// RUN: opt-tool %s --pass-pipeline='builtin.module(func.func(canonicalize))' | filecheck %s

// CHECK: func.func @forward
// CHECK-NEXT: aten.relu(%x)
// CHECK-NEXT: func.return
func.func @forward(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %unused = aten.sin(%x) : tensor<2x3xf32>
  %a = aten.t(%x) : tensor<3x2xf32>
  %b = aten.t(%a) : tensor<2x3xf32>
  %y = aten.relu(%b) : tensor<2x3xf32>
  func.return %y : tensor<2x3xf32>
}
