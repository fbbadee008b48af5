// RUN: opt-tool %s --split-input-file -p fold-views | filecheck %s

// CHECK: func.func @forward
// CHECK-NEXT: aten.relu(%x)
// CHECK-NEXT: func.return
func.func @forward(%x: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %a = aten.alias(%x) : tensor<?x4xf32>
  %b = aten.dropout(%a, 0.5, false) : tensor<?x4xf32>
  %c = aten.slice.Tensor(%b, start = 0, end = 9223372036854775807) : tensor<?x4xf32>
  %d = aten.reshape(%c, [-1, 4]) : tensor<?x4xf32>
  %e = aten.t(%d) : tensor<4x?xf32>
  %f = aten.transpose.int(%e, -1, 0) : tensor<?x4xf32>
  %g = aten.clone(%f) : tensor<?x4xf32>
  %h = aten.mul.Tensor(%g, 1) : tensor<?x4xf32>
  %y = aten.relu(%h) : tensor<?x4xf32>
  func.return %y : tensor<?x4xf32>
}

// -----

// A chain becomes one op with every origin.
// CHECK: func.func @forward
// CHECK-NEXT: aten.view(%x, [4, 3, 2]) : tensor<4x3x2xf32> loc(fused["c", "b", "a"])
// CHECK-NEXT: aten.permute({{.*}}, [2, 0, 1]) : tensor<2x4x3xf32> loc(fused["e", "d"])
// CHECK-NEXT: func.return
func.func @forward(%x: tensor<24xf32>) -> tensor<2x4x3xf32> {
  %a = aten.view(%x, [6, 4]) : tensor<6x4xf32> loc("a")
  %b = aten.unsqueeze(%a, 0) : tensor<1x6x4xf32> loc("b")
  %c = aten.view(%b, [4, 3, 2]) : tensor<4x3x2xf32> loc("c")
  %d = aten.transpose.int(%c, 0, 1) : tensor<3x4x2xf32> loc("d")
  %e = aten.permute(%d, [2, 1, 0]) : tensor<2x4x3xf32> loc("e")
  func.return %e : tensor<2x4x3xf32>
}

// -----

// These copies matter: for a view, for a write, and to keep an output apart from the input.
// A slice of a dynamic size may cut, and adding 0 changes -0.0.
// CHECK: func.func @forward
// CHECK-COUNT-3: aten.clone
// CHECK: aten.slice
// CHECK: aten.add.Tensor
func.func @forward(%x: tensor<2x3xf32>, %y: tensor<?xf32>) -> (tensor<6xf32>, tensor<2x3xf32>, tensor<?xf32>) {
  %s = aten.sin(%x) : tensor<2x3xf32>
  %t = aten.t(%s) : tensor<3x2xf32>
  %a = aten.clone(%t, memory_format = "contiguous_format") : tensor<3x2xf32>
  %v = aten.view(%a, [6]) : tensor<6xf32>
  %b = aten.clone(%x) : tensor<2x3xf32>
  %w = aten.relu_(%b) : tensor<2x3xf32>
  %c = aten.clone(%x) : tensor<2x3xf32>
  %d = aten.slice.Tensor(%y, end = 100) : tensor<?xf32>
  %e = aten.add.Tensor(%d, 0) : tensor<?xf32>
  func.return %v, %c, %e : tensor<6xf32>, tensor<2x3xf32>, tensor<?xf32>
}
