// RUN: opt-tool %s --split-input-file --verify-diagnostics -p verify-shapes

func.func @forward(%x: tensor<2x4xf32>) -> tensor<2x5xf32> {
  // expected-error @+1 {{is declared as tensor<2x5xf32>, but torch gives tensor<2x4xf32>}}
  %a = aten.relu(%x) : tensor<2x5xf32>
  // One wrong type is reported once.
  %b = aten.sin(%a) : tensor<2x5xf32>
  // expected-error @+1 {{result 1 of 'aten.max.dim' is declared as tensor<2xi32>, but torch gives tensor<2xi64>}}
  %v, %i = aten.max.dim(%x, 1) : tensor<2xf32>, tensor<2xi32>
  // expected-error @+1 {{torch rejects this call of 'aten.mm'}}
  %c = aten.mm(%x, %x) : tensor<2x4xf32>
  // expected-error @+1 {{has 1 results, but torch gives 2}}
  %d = aten.unbind.int(%x) : tensor<4xf32>
  %found = aten.nonzero(%x) : tensor<?x2xi64>
  // expected-error @+1 {{but torch gives tensor<?x2xi64>}}
  %e = aten.neg(%found) : tensor<?x3xi64>
  func.return %b : tensor<2x5xf32>
}

// -----

func.func @forward(%x: tensor<?x8xf32> {model.dims = ["2*n"]}) -> tensor<?x16xf32> {
  %rows = aten.sym_size.int(%x, 0) : i64
  %n = sym.floordiv(%rows, 2) : i64
  %a = aten.view(%x, [%n, -1]) : tensor<?x16xf32>
  // expected-error @+1 {{is declared as tensor<?x8xf32>, but torch gives tensor<?x16xf32>}}
  %b = aten.view(%x, [%n, -1]) : tensor<?x8xf32>
  // expected-error @+1 {{is declared as tensor<96x8xf32>, but torch gives tensor<?x8xf32>}}
  %c = aten.relu(%x) : tensor<96x8xf32>
  func.return %a : tensor<?x16xf32>
}
