// RUN: opt-tool %s --split-input-file -p dce | filecheck %s

// Dead chains go, with the constant that only they read. Parameters stay.
// CHECK: model.param @w
// CHECK-NOT: model.param
// CHECK: func.func @forward
// CHECK-NEXT: aten.tanh
// CHECK-NEXT: func.return
model.param @w : tensor<4xf32>
model.param @c {kind = "constant"} : tensor<4xf32>
func.func @forward(%x: tensor<4xf32>) -> tensor<4xf32> {
  %w = model.get @w : tensor<4xf32>
  %c = model.get @c : tensor<4xf32>
  %a = aten.add.Tensor(%w, %c) : tensor<4xf32>
  %b = aten.mul.Tensor(%a, %x) : tensor<4xf32>
  %y = aten.tanh(%x) : tensor<4xf32>
  func.return %y : tensor<4xf32>
}

// -----

// Every effect stays, used or not.
// CHECK: func.func @forward
// CHECK-NEXT: aten.select.int
// CHECK-NEXT: aten.relu_
// CHECK-NEXT: aten.rand_like
// CHECK-NEXT: aten.any
// CHECK-NEXT: aten._assert_async
// CHECK-NEXT: bind.call
// CHECK-NEXT: aten.batch_norm{{.*}}true
// CHECK-NEXT: func.return
func.func @forward(%x: tensor<2x4xf32>, %s: tensor<4xf32>, %queue: !bind.object<"demo.Queue">) -> tensor<2x4xf32> {
  %row = aten.select.int(%x, 0, 0) : tensor<4xf32>
  %a = aten.relu_(%row) : tensor<4xf32>
  %b = aten.rand_like(%x) : tensor<2x4xf32>
  %ok = aten.any(%x) : tensor<i1>
  aten._assert_async(%ok)
  %c = bind.call %queue "pop"() : tensor<4xf32>
  %d = aten.batch_norm(%x, none, none, %s, %s, true, 0.1, 1.0e-05, false) : tensor<2x4xf32>
  %e = aten.batch_norm(%x, none, none, %s, %s, false, 0.1, 1.0e-05, false) : tensor<2x4xf32>
  func.return %x : tensor<2x4xf32>
}

// -----

// A region op goes as a whole unless it has an effect.
// CHECK: func.func @forward
// CHECK-NEXT: model.cond
// CHECK-NEXT: aten.relu_
// CHECK-NEXT: model.yield
// CHECK-NOT: model.cond
func.func @forward(%x: tensor<4xf32>, %p: i1) -> tensor<4xf32> {
  %a = model.cond(%p) : tensor<4xf32> {
    %dead = aten.cos(%x) : tensor<4xf32>
    %r = aten.relu_(%x) : tensor<4xf32>
    model.yield %r
  } else {
    model.yield %x
  }
  %b = model.cond(%p) : tensor<4xf32> {
    %s = aten.sin(%x) : tensor<4xf32>
    model.yield %s
  } else {
    model.yield %x
  }
  func.return %x : tensor<4xf32>
}
