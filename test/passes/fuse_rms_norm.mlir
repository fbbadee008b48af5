// RUN: opt-tool %s -p fuse-rms-norm | filecheck %s

// CHECK: func.func @forward
// CHECK-NEXT: aten.rms_norm(%x, [8], weight = %w, eps = 1.0e-05) : tensor<?x8xbf16> loc(fused["norm"("n.py":2:0), "norm"("n.py":3:0), "norm"("n.py":4:0), "norm"("n.py":1:0)])
// CHECK-NEXT: func.return
func.func @forward(%x: tensor<?x8xbf16>, %w: tensor<8xbf16>) -> tensor<?x8xbf16> {
  %h = aten._to_copy(%x, dtype = f32) : tensor<?x8xf32> loc("norm"("n.py":1:0))
  %s = aten.square(%h) : tensor<?x8xf32> loc("norm"("n.py":2:0))
  %m = aten.mean.dim(%s, [1], keepdim = true) : tensor<?x1xf32> loc("norm"("n.py":2:0))
  %e = aten.add.Scalar(%m, 1.0e-05) : tensor<?x1xf32> loc("norm"("n.py":3:0))
  %r = aten.rsqrt(%e) : tensor<?x1xf32> loc("norm"("n.py":3:0))
  %n = aten.mul.Tensor(%r, %h) : tensor<?x8xf32> loc("norm"("n.py":3:0))
  %b = aten._to_copy(%n, dtype = bf16) : tensor<?x8xbf16> loc("norm"("n.py":4:0))
  %y = aten.mul.Tensor(%w, %b) : tensor<?x8xbf16> loc("norm"("n.py":4:0))
  func.return %y : tensor<?x8xbf16>
}
