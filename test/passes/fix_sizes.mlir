// RUN: opt-tool -p 'fix-sizes{batch=2}' %s | filecheck %s --check-prefix=SOME
// RUN: opt-tool -p 'fix-sizes{batch=1 seq=6}' %s | filecheck %s --check-prefix=ALL
// RUN: not opt-tool -p 'fix-sizes{seq=7}' %s 2>&1 | filecheck %s --check-prefix=GUARD

// SOME: %x: tensor<2x?xf32> {model.dims = ["seq"]}
// SOME-SAME: model.guards = ["seq % 2 == 0"]
// SOME-NOT: model.cond
// SOME: aten.cos({{.*}}) : tensor<?x2xf32> loc("head"

// ALL: func.func @forward(%x: tensor<1x6xf32>) -> tensor<3x2xf32>
// ALL-NEXT: aten.view(%x, [3, 2]) : tensor<3x2xf32> loc("pairs"
// ALL-NEXT: aten.sin({{.*}}) : tensor<3x2xf32> loc("head"
// ALL-NEXT: func.return

// GUARD: captured for sizes with seq % 2 == 0, got seq = 7
func.func @forward(%x: tensor<?x?xf32> {model.dims = ["batch", "seq"]}) -> tensor<?x2xf32>
    attributes {model.guards = ["seq % 2 == 0"]} {
  %batch = aten.sym_size.int(%x, 0) : i64
  %count = aten.sym_numel(%x) : i64
  %rows = sym.floordiv(%count, 2) : i64
  %pairs = aten.view(%x, [%rows, 2]) : tensor<?x2xf32> loc("pairs"("net.py":3:0))
  %is_alone = sym.eq(%batch, 1) : i1
  %y = model.cond(%is_alone) : tensor<?x2xf32> {
    %sin = aten.sin(%pairs) : tensor<?x2xf32> loc("head"("net.py":4:0))
    model.yield %sin
  } else {
    %cos = aten.cos(%pairs) : tensor<?x2xf32> loc("head"("net.py":5:0))
    model.yield %cos
  }
  func.return %y : tensor<?x2xf32>
}
