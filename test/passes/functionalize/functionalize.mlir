// RUN: opt-tool %s --split-input-file -p functionalize | filecheck %s

// A write to a fresh tensor is its twin, with the same place and the name that the user gave.
// CHECK-LABEL: func.func @forward
// CHECK-NEXT: %[[NEG:.*]] = aten.neg(%x)
// CHECK-NEXT: %[[OUT:.*]] = aten.relu(%[[NEG]]) {model.name = "hidden"} : tensor<4xf32> loc("act"("net.py":7:0))
// CHECK-NEXT: func.return %[[OUT]]
func.func @forward(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = aten.neg(%x) : tensor<4xf32>
  %z = aten.relu_(%y) {model.name = "hidden"} : tensor<4xf32> loc("act"("net.py":7:0))
  func.return %y : tensor<4xf32>
}

// -----

// Two writes to a view share one scatter. The other view is taken again, and the buffer is written back.
// CHECK-LABEL: func.func @forward
// CHECK-SAME: model.writes = [@table]
// CHECK-NEXT: %[[TABLE:.*]] = model.get @table
// CHECK-NEXT: %[[ROW:.*]] = aten.select.int(%[[TABLE]], 0, 1)
// CHECK-NEXT: %[[SUM:.*]] = aten.add.Tensor(%[[ROW]], %x)
// CHECK-NEXT: %[[NEG:.*]] = aten.neg(%[[SUM]])
// CHECK-NEXT: %[[NEW:.*]] = aten.select_scatter(%[[TABLE]], %[[NEG]], 0, 1)
// CHECK-NEXT: %[[COLUMN:.*]] = aten.select.int(%[[NEW]], 1, 0)
// CHECK-NEXT: %[[OUT:.*]] = aten.exp(%[[COLUMN]])
// CHECK-NEXT: func.return %[[OUT]], %[[NEW]]
model.param @table {kind = "buffer"} : tensor<2x4xf32>
func.func @forward(%x: tensor<4xf32>) -> tensor<2xf32> {
  %table = model.get @table : tensor<2x4xf32>
  %column = aten.select.int(%table, 1, 0) : tensor<2xf32>
  %row = aten.select.int(%table, 0, 1) : tensor<4xf32>
  %a = aten.add_.Tensor(%row, %x) : tensor<4xf32>
  %b = aten.neg_(%row) : tensor<4xf32>
  %out = aten.exp(%column) : tensor<2xf32>
  func.return %out : tensor<2xf32>
}

// -----

// The destination keeps its dtype, and the output is known to be the input.
// CHECK-LABEL: func.func @forward
// CHECK-SAME: model.writes = [0{{.*}}model.aliased_outputs
// CHECK-NEXT: aten.mul.Tensor(%x, %y) : tensor<4xf32>
// CHECK-NEXT: %[[OUT:.*]] = aten._to_copy({{.*}}dtype = f16) : tensor<4xf16>
// CHECK-NEXT: func.return %[[OUT]], %[[OUT]]
func.func @forward(%x: tensor<4xf16>, %y: tensor<4xf32>) -> tensor<4xf16> {
  %z = aten.mul_.Tensor(%x, %y) : tensor<4xf16>
  func.return %z : tensor<4xf16>
}

// -----

// Nothing says whether these reshapes copy, but the strides do: only the one of %x is a view.
// CHECK-LABEL: func.func @forward
// CHECK-SAME: model.writes = [0{{( : i64)?}}]
func.func @forward(%x: tensor<2x3xf32>, %y: tensor<2x3xf32>) {
  %view = aten.reshape(%x, [6]) : tensor<6xf32>
  %t = aten.t(%y) : tensor<3x2xf32>
  %copy = aten.reshape(%t, [6]) : tensor<6xf32>
  %a = aten.neg_(%view) : tensor<6xf32>
  %b = aten.neg_(%copy) : tensor<6xf32>
  func.return
}

// -----

// Here the strides are unknown, and it does not matter: %q is not used again.
// CHECK-LABEL: func.func @forward
// CHECK: aten.neg(
func.func @forward(%x: tensor<3x3xf32>) -> tensor<9xf32> {
  %q = aten.inverse(%x) : tensor<3x3xf32>
  %flat = aten.reshape(%q, [9]) : tensor<9xf32>
  %out = aten.neg_(%flat) : tensor<9xf32>
  func.return %out : tensor<9xf32>
}

// -----

// CHECK: aten.schema "demo::scale.on_copies(Tensor x, float by) -> (Tensor new_x)"
// CHECK: %[[NEW:.*]] = demo.scale.on_copies(%x, 2.0)
// CHECK-NEXT: func.return %[[NEW]]
aten.schema "demo::scale(Tensor(a!) x, float by) -> ()"
func.func @forward(%x: tensor<4xf32>) {
  demo.scale(%x, 2.0)
  func.return
}
