// RUN: opt-tool %s -p fold-constants,fuse-linear | filecheck %s
// RUN: opt-tool %s -p 'fold-constants,fuse-linear{skip=attn.k}' | filecheck %s --check-prefix=SKIP

// CHECK: model.param @attn.q.folded_ones_folded_full.weight {{.*}} : tensor<6x4xf32>
// CHECK-NOT: model.param
// CHECK: %[[ALL:.*]] = aten.linear(%x, {{.*}}) : tensor<?x6xf32> loc(fused["attn.q", "attn.k"])
// CHECK-NEXT: aten.slice.Tensor(%[[ALL]], dim = -1, start = 0, end = 4) : tensor<?x4xf32> loc("attn.q")
// CHECK-NEXT: aten.slice.Tensor(%[[ALL]], dim = -1, start = 4, end = 6) : tensor<?x2xf32> loc("attn.k")
// SKIP-NOT: aten.slice
func.func @forward(%x: tensor<?x4xf32>) -> tensor<?x6xf32> {
  %wq = aten.ones([4, 4]) : tensor<4x4xf32> loc("attn.q")
  %q = aten.linear(%x, %wq) : tensor<?x4xf32> loc("attn.q")
  %wk = aten.full([2, 4], 2.0) : tensor<2x4xf32> loc("attn.k")
  %k = aten.linear(%x, %wk) : tensor<?x2xf32> loc("attn.k")
  %y = aten.cat([%k, %q], dim = 1) : tensor<?x6xf32> loc("attn")
  func.return %y : tensor<?x6xf32>
}
