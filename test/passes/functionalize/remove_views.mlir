// RUN: opt-tool %s -p 'functionalize{remove-views=true}' | filecheck %s

// CHECK-LABEL: func.func @forward
// CHECK-NEXT: aten.t_copy(%x)
// CHECK-NEXT: aten.view_copy({{.*}}, [6])
// CHECK-NEXT: aten.slice_copy.Tensor({{.*}}start = 2, end = 5)
// CHECK-NEXT: aten.neg(
// CHECK-NEXT: func.return
func.func @forward(%x: tensor<2x3xf32>) -> tensor<3xf32> {
  %t = aten.t(%x) : tensor<3x2xf32>
  %flat = aten.flatten.using_ints(%t) : tensor<6xf32>
  %part = aten.narrow(%flat, 0, 2, 3) : tensor<3xf32>
  %out = aten.neg_(%part) : tensor<3xf32>
  func.return %out : tensor<3xf32>
}
