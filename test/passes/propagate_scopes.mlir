// RUN: opt-tool --pass=propagate-scopes %s | filecheck %s

func.func @forward(%x: tensor<2xf32>, %flag: i1) -> tensor<2xf32> {
  // The scope common to the users, along a chain.
  // CHECK:      aten.neg({{.*}} loc("block")
  // CHECK-NEXT: aten.abs({{.*}} loc("block")
  %0 = aten.neg(%x) : tensor<2xf32>
  %1 = aten.abs(%0) : tensor<2xf32>
  %2 = aten.sin(%1) : tensor<2xf32> loc("block.a"("net.py":1:0))
  %3 = aten.cos(%1) : tensor<2xf32> loc("block.ab"("net.py":2:0))
  // The root is a scope, and stays.
  // CHECK: aten.exp({{.*}} loc("net.py":3:0)
  %4 = aten.exp(%2) : tensor<2xf32> loc("net.py":3:0)
  // Users that have only the root in common.
  // CHECK: aten.log({{.*}} loc("")
  %5 = aten.log(%4) : tensor<2xf32> loc(unknown)
  %6 = aten.tan(%5) : tensor<2xf32> loc("left")
  // The region's parent comes before the users.
  // CHECK: aten.relu({{.*}} loc("gate"("net.py":4:0))
  %7 = model.cond(%flag) : tensor<2xf32> {
    %8 = aten.relu(%6) : tensor<2xf32>
    %9 = aten.tanh(%8) : tensor<2xf32> loc("gate.act")
    model.yield %9
  } else {
    model.yield %6
  } loc("gate"("net.py":4:0))
  %10 = aten.mul.Tensor(%5, %7) : tensor<2xf32> loc("right@2"("net.py":5:0))
  // No user has a scope, so the producers decide.
  // CHECK: aten.sqrt({{.*}} loc("right@2"("net.py":5:0))
  %11 = aten.sqrt(%10) : tensor<2xf32>
  // No rule reaches this one.
  // CHECK: aten.floor(%x) : tensor<2xf32>{{$}}
  %12 = aten.floor(%x) : tensor<2xf32>
  func.return %11 : tensor<2xf32>
}
