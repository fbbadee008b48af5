// RUN: opt-tool %s -p 'inference{decompose=false}' | filecheck %s

// CHECK: func.func @forward
// CHECK-NEXT: aten.silu(%x) {model.name = "a.silu"} : tensor<4xf32> loc(fused["a", "b"])
// CHECK-NEXT: aten.add.Tensor(%a.silu, %a.silu) {model.name = "c.add"}
// CHECK-NEXT: func.return
func.func @forward(%x: tensor<4xf32>) -> tensor<4xf32> {
  %a = aten.silu(%x) : tensor<4xf32> loc("a")
  %b = aten.silu(%x) : tensor<4xf32> loc("b")
  %dead = aten.cos(%x) : tensor<4xf32> loc("b")
  %c = aten.dropout(%b, 0.5, false) : tensor<4xf32> loc("c")
  %y = aten.add_.Tensor(%a, %c) : tensor<4xf32> loc("c")
  func.return %y : tensor<4xf32>
}
