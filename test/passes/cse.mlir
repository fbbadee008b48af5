// RUN: opt-tool %s --split-input-file -p cse | filecheck %s

// The survivor has both origins, and the user's name. 1 and 1.0 are different calls.
// CHECK: func.func @forward
// CHECK-NEXT: %kept = aten.relu(%x) {model.name = "kept"} : tensor<4xf32> loc(fused["a"("n.py":1:0), "b"("n.py":2:0)])
// CHECK-NEXT: aten.add.Tensor(%kept, 1)
// CHECK-NEXT: aten.add.Tensor(%kept, 1.0)
func.func @forward(%x: tensor<4xf32>) -> tensor<4xf32> {
  %a = aten.relu(%x) : tensor<4xf32> loc("a"("n.py":1:0))
  %b = aten.relu(%x) {model.name = "kept"} : tensor<4xf32> loc("b"("n.py":2:0))
  %c = aten.add.Tensor(%a, 1) : tensor<4xf32>
  %d = aten.add.Tensor(%b, 1.0) : tensor<4xf32>
  %e = aten.mul.Tensor(%c, %d) : tensor<4xf32>
  func.return %e : tensor<4xf32>
}

// -----

// Not across a write, not what is written later, not two outputs, not random draws.
// CHECK: func.func @forward
// CHECK-COUNT-2: aten.sin
// CHECK-COUNT-2: aten.cos
// CHECK-COUNT-2: aten.exp
// CHECK-COUNT-2: aten.rand(
func.func @forward(%x: tensor<4xf32>, %y: tensor<4xf32>) -> (tensor<4xf32>, tensor<2xf32>) {
  %a = aten.sin(%x) : tensor<4xf32>
  %w = aten.relu_(%y) : tensor<4xf32>
  %b = aten.sin(%x) : tensor<4xf32>
  %c = aten.cos(%a) : tensor<4xf32>
  %d = aten.cos(%a) : tensor<4xf32>
  %v = aten.add_.Tensor(%d, %b) : tensor<4xf32>
  %e = aten.exp(%c) : tensor<4xf32>
  %f = aten.exp(%c) : tensor<4xf32>
  %g = aten.slice.Tensor(%f, end = 2) : tensor<2xf32>
  %r = aten.rand([4]) : tensor<4xf32>
  %s = aten.rand([4]) : tensor<4xf32>
  func.return %e, %g : tensor<4xf32>, tensor<2xf32>
}

// -----

// A branch may use an outer op, but not one of the other branch.
// CHECK: func.func @forward
// CHECK-NEXT: aten.sin
// CHECK-NEXT: model.cond
// CHECK-NEXT: aten.cos
// CHECK: else
// CHECK-NEXT: aten.cos
func.func @forward(%x: tensor<4xf32>, %p: i1) -> tensor<4xf32> {
  %a = aten.sin(%x) : tensor<4xf32>
  %r = model.cond(%p) : tensor<4xf32> {
    %b = aten.sin(%x) : tensor<4xf32>
    %c = aten.cos(%b) : tensor<4xf32>
    %d = aten.neg(%c) : tensor<4xf32>
    model.yield %d
  } else {
    %e = aten.cos(%a) : tensor<4xf32>
    %f = aten.neg(%e) : tensor<4xf32>
    model.yield %f
  }
  func.return %r : tensor<4xf32>
}
