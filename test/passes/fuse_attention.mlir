// RUN: opt-tool %s -p fuse-attention | filecheck %s

// CHECK: func.func @forward
// CHECK-NEXT: aten.scaled_dot_product_attention(%q, %k, %v, attn_mask = %mask, scale = 0.5) : tensor<2x3x4xf32> loc("attn")
// CHECK-NEXT: aten.eq.Scalar(%mask,
// CHECK: aten.masked_fill.Scalar
// CHECK-NEXT: aten.mul.Tensor(%q, 0)
// CHECK-NEXT: aten.sum.dim_IntList
// CHECK-NEXT: aten.add.Tensor
// CHECK-NEXT: func.return
func.func @forward(%q: tensor<2x3x4xf32>, %k: tensor<2x5x4xf32>, %v: tensor<2x5x4xf32>, %mask: tensor<3x5xf32>) -> tensor<2x3x4xf32> {
  %t = aten.permute(%k, [0, 2, 1]) : tensor<2x4x5xf32> loc("attn")
  %p = aten.bmm(%q, %t) : tensor<2x3x5xf32> loc("attn")
  %s = aten.div.Tensor(%p, 2) : tensor<2x3x5xf32> loc("attn")
  %m = aten.add.Tensor(%mask, %s) : tensor<2x3x5xf32> loc("attn")
  %w = aten.softmax.int(%m, 2) : tensor<2x3x5xf32> loc("attn")
  %d = aten.dropout(%w, 0.1, false) : tensor<2x3x5xf32> loc("attn")
  %y = aten.matmul(%d, %v) : tensor<2x3x4xf32> loc("attn")
  func.return %y : tensor<2x3x4xf32>
}
