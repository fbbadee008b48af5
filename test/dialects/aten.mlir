// RUN: opt-tool %s | filecheck %s
// RUN: %roundtrip | filecheck %s
// RUN: opt-tool --print-op-generic %s | iree-opt --allow-unregistered-dialect --mlir-print-debuginfo --mlir-print-local-scope | opt-tool | filecheck %s

// CHECK: aten.schema "demo::scale.by(Tensor x, float factor=2., str[] labels=[]) -> (Tensor, int)" {tags = ["random"]}
aten.schema "demo::scale.by(Tensor x, float factor=2., str[] labels=[]) -> (Tensor, int)" {tags = ["random"]}

func.func @forward(%x: tensor<?x4xf32> {model.dims = ["batch"]}, %at: tensor<2xi64>) {
  // Defaults are left out, and arguments come in schema order.
  // CHECK: aten.add.Tensor(%{{.*}}, 1) : tensor<?x4xf32> loc("a.b"("net.py":3:0))
  %0 = aten.add.Tensor(other = 1, self = %x, alpha = 1) : tensor<?x4xf32> loc("a.b"("net.py":3:0))
  // 1, 1.0 and true promote differently, so each stays what it is.
  // CHECK-NEXT: aten.add.Tensor(%{{.*}}, true, alpha = 1.0)
  %1 = aten.add.Tensor(%x, true, alpha = 1.0) : tensor<?x4xf32>
  // CHECK-NEXT: aten.clamp(%{{.*}}, min = -inf, max = nan)
  %2 = aten.clamp.default(%x, -inf, nan) : tensor<?x4xf32>
  // CHECK-NEXT: aten.nan_to_num(%{{.*}}, nan = -0.0, posinf = 1.0e+300, neginf = 5.0e-324)
  %3 = aten.nan_to_num(%x, -0.0, 1.0e300, 4.9e-324) : tensor<?x4xf32>
  // CHECK-NEXT: aten.mul.Tensor(%{{.*}}, complex[1.5, -inf]) : tensor<?x4xcomplex<f32>>
  %4 = aten.mul.Tensor(%x, complex[1.5, -inf]) : tensor<?x4xcomplex<f32>>
  // CHECK-NEXT: aten.index.Tensor(%{{.*}}, [none, %{{.*}}])
  %5 = aten.index.Tensor(%x, [none, %at]) : tensor<?x2xf32>
  // CHECK-NEXT: %[[N:.*]] = aten.sym_size.int(%{{.*}}, 0) : i64
  %n = aten.sym_size.int(%x, 0) : i64
  // CHECK-NEXT: %[[M:.*]] = sym.mul(%[[N]], 2) : i64
  %m = sym.mul(%n, 2) : i64
  // CHECK-NEXT: aten.empty.memory_format([%[[M]], 2], dtype = f8E4M3FN, layout = "strided", device = "cuda:1", memory_format = "contiguous_format")
  %6 = aten.empty.memory_format([%m, 2], dtype = f8E4M3FN, device = "cuda:1", layout = "strided", memory_format = "contiguous_format") : tensor<?x2xf8E4M3FN>
  // CHECK-NEXT: aten.full([], 18446744073709551615, dtype = ui64) : tensor<ui64>
  %7 = aten.full([], 18446744073709551615, dtype = ui64) : tensor<ui64>
  // CHECK-NEXT: aten.to.dtype(%{{.*}}, !aten.qint8) : tensor<?x4x!aten.qint8>
  %8 = aten.to.dtype(%x, !aten.qint8) : tensor<?x4x!aten.qint8>
  // One number stands for a list of fixed length.
  // CHECK-NEXT: aten.max_pool2d(%{{.*}}, [2, 2])
  %9 = aten.max_pool2d(%x, 2, padding = 0) : tensor<?x2xf32>
  // CHECK-NEXT: %{{.*}}, %[[SECOND:.*]] = aten.split.Tensor(%{{.*}}, 2, dim = 1) : tensor<?x2xf32>, tensor<?x2xf32>
  %parts:2 = aten.split.Tensor(%x, 2, 1) : tensor<?x2xf32>, tensor<?x2xf32>
  // CHECK-NEXT: demo.scale.by(%[[SECOND]], labels = ["50% (größe)", "a\22b\\"]) : tensor<?x2xf32>, i64 loc("注意")
  %10, %11 = demo.scale.by(%parts#1, 2, ["50% (größe)", "a\"b\\"]) : tensor<?x2xf32>, i64 loc("注意")
  // CHECK-NEXT: aten._foreach_add_.Scalar([%{{.*}}, %{{.*}}], 1)
  aten._foreach_add_.Scalar([%0, %1], 1)
  func.return
}
