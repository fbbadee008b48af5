// RUN: opt-tool --pass='extract{scope=block call=1}' %s | filecheck %s

// CHECK-NOT:  "head"
// CHECK:      model.param @block.weight
// CHECK-NEXT: func.func @forward(%gate_output: tensor<2xf32>) -> tensor<2xf32>
// CHECK-NEXT:   model.get @block.weight
// CHECK-NEXT:   aten.mul.Tensor(%gate_output, %block.weight) : tensor<2xf32> loc("block@1"("net.py":4:0))
// CHECK-NEXT:   func.return %block.mul
model.scope "block" = "net.Block"
model.scope "head" = "net.Head"
model.param @block.weight : tensor<2xf32>
model.param @head.weight : tensor<2xf32>
func.func @forward(%x: tensor<2xf32>) -> tensor<2xf32> {
  %w = model.get @block.weight : tensor<2xf32>
  %0 = aten.mul.Tensor(%x, %w) : tensor<2xf32> loc("block"("net.py":4:0))
  %1 = aten.relu(%0) : tensor<2xf32> loc("gate")
  %2 = aten.mul.Tensor(%1, %w) : tensor<2xf32> loc("block@1"("net.py":4:0))
  %h = model.get @head.weight : tensor<2xf32>
  %3 = aten.add.Tensor(%2, %h) : tensor<2xf32> loc("head")
  func.return %3 : tensor<2xf32>
}
