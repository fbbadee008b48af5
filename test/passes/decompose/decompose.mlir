// RUN: opt-tool --split-input-file --passes decompose %s | filecheck %s

// Each new op keeps the location of the op that it stems from.
// CHECK-LABEL: func.func @linear
// CHECK-NEXT: %[[FLAT:.*]] = aten.view(%x, [6, 4]) : tensor<6x4xf32> loc("fc"("net.py":3:0))
// CHECK-NEXT: %[[W:.*]] = aten.permute(%w, [1, 0]) : tensor<4x5xf32> loc("fc"("net.py":3:0))
// CHECK-NEXT: %[[Y:.*]] = aten.addmm(%b, %[[FLAT]], %[[W]]) : tensor<6x5xf32> loc("fc"("net.py":3:0))
// CHECK-NEXT: %[[OUT:.*]] = aten.view(%[[Y]], [2, 3, 5]) : tensor<2x3x5xf32> loc("fc"("net.py":3:0))
// CHECK-NEXT: func.return %[[OUT]]
func.func @linear(%x: tensor<2x3x4xf32>, %w: tensor<5x4xf32>, %b: tensor<5xf32>) -> tensor<2x3x5xf32> {
  %y = aten.linear(%x, %w, bias = %b) : tensor<2x3x5xf32> loc("fc"("net.py":3:0))
  %z = aten.dropout(%y, 0.5, false) : tensor<2x3x5xf32> loc("drop"("net.py":4:0))
  func.return %z : tensor<2x3x5xf32>
}

// -----

// The same call copies or not, by the strides of its operand.
// CHECK-LABEL: func.func @reshapes
// CHECK-NEXT: aten.view(%x, [16])
// CHECK-NEXT: %[[T:.*]] = aten.permute(%x, [1, 0])
// CHECK-NEXT: %[[COPY:.*]] = aten.clone(%[[T]], memory_format = "contiguous_format")
// CHECK-NEXT: aten.view(%[[COPY]], [16])
// CHECK-NEXT: aten.view(%[[T]], [4, 2, 2])
// CHECK-NEXT: func.return
func.func @reshapes(%x: tensor<4x4xf32>) -> (tensor<16xf32>, tensor<16xf32>, tensor<4x2x2xf32>) {
  %same = aten.contiguous(%x) : tensor<4x4xf32>
  %a = aten.reshape(%same, [16]) : tensor<16xf32>
  %t = aten.t(%x) : tensor<4x4xf32>
  %b = aten.reshape(%t, [16]) : tensor<16xf32>
  %c = aten.reshape(%t, [4, 2, 2]) : tensor<4x2x2xf32>
  func.return %a, %b, %c : tensor<16xf32>, tensor<16xf32>, tensor<4x2x2xf32>
}

// -----

// A size that the program already holds is not read again.
// CHECK-LABEL: func.func @dynamic
// CHECK-NEXT: %[[N:.*]] = aten.sym_size.int(%x, 0)
// CHECK-NEXT: %[[R:.*]] = aten.relu(%x)
// CHECK-NEXT: aten.view(%[[R]], [%[[N]], 12]) : tensor<?x12xf32>
func.func @dynamic(%x: tensor<?x3x4xf32>) -> (tensor<?x12xf32>, i64) {
  %n = aten.sym_size.int(%x, 0) : i64
  %r = aten.relu(%x) : tensor<?x3x4xf32>
  %y = aten.flatten.using_ints(%r, start_dim = 1) : tensor<?x12xf32>
  func.return %y, %n : tensor<?x12xf32>, i64
}

// -----

// CHECK-LABEL: func.func @regions
// CHECK-NEXT: model.cond
// CHECK-NEXT: aten.sigmoid(%x)
// CHECK-NEXT: aten.mul.Tensor
// CHECK: else
// CHECK-NEXT: aten.pow.Tensor_Scalar(%x, 2)
func.func @regions(%p: i1, %x: tensor<2xf32>) -> tensor<2xf32> {
  %y = model.cond(%p) : tensor<2xf32> {
    %a = aten.silu(%x) : tensor<2xf32>
    model.yield %a
  } else {
    %b = aten.square(%x) : tensor<2xf32>
    model.yield %b
  }
  func.return %y : tensor<2xf32>
}

// -----

// New tensors go to the op's device, which this machine need not have.
// CHECK-LABEL: func.func @devices
// CHECK-NOT: meta
// CHECK: aten.arange.start_step({{.*}}device = "cuda:1"
// CHECK-NOT: meta
// CHECK: aten._to_copy({{.*}}, device = "cpu")
func.func @devices(%x: tensor<3x3xf32> {model.device = "cuda:1"}) -> tensor<3x3xf32> {
  %y = aten.tril(%x) : tensor<3x3xf32>
  %same = aten.to.device(%y, "cuda:1", f32) : tensor<3x3xf32>
  %z = aten.to.device(%same, "cpu", f32) : tensor<3x3xf32>
  func.return %z : tensor<3x3xf32>
}

// -----

// It functionalizes first, and leaves an op that has no decomposition.
// CHECK-LABEL: func.func @writes
// CHECK-NEXT: aten.lgamma(%x)
// CHECK-NEXT: aten.relu(
// CHECK-NEXT: func.return
func.func @writes(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = aten.lgamma(%x) : tensor<2xf32>
  %z = aten.relu_(%y) : tensor<2xf32>
  func.return %y : tensor<2xf32>
}
