// RUN: opt-tool %s -p lower-scans | filecheck %s

// CHECK: aten.full([3, 2], 0, dtype = f32)
// CHECK: model.while_loop({{.*}}) : i64, tensor<2xf32>, tensor<3x2xf32>
// CHECK: sym.lt({{.*}}, 3)
// CHECK: aten.select.int(%x, 0, {{.*}} loc("sums")
// CHECK-NEXT: aten.add.Tensor{{.*}} loc("sums.step")
// CHECK-NEXT: aten.select_scatter
// CHECK-NOT: model.scan
func.func @forward(%start: tensor<2xf32>, %x: tensor<3x2xf32>) -> tensor<3x2xf32> {
  %last, %sums = model.scan(%start, %x) attributes {carried = 1} : tensor<2xf32>, tensor<3x2xf32> {
  ^bb0(%sum: tensor<2xf32>, %row: tensor<2xf32>):
    %next = aten.add.Tensor(%sum, %row) : tensor<2xf32> loc("sums.step")
    model.yield %next, %next
  } loc("sums")
  func.return %sums : tensor<3x2xf32>
}
