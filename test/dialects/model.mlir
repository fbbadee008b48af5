// RUN: opt-tool %s | filecheck %s
// RUN: %roundtrip | filecheck %s
// RUN: opt-tool --print-op-generic %s | iree-opt --allow-unregistered-dialect --mlir-print-debuginfo --mlir-print-local-scope | opt-tool | filecheck %s

// CHECK:      model.scope "0" = "torch.nn.Linear"
// CHECK-NEXT: model.param @"0.weight" {dim_order = array<i64: 1, 0>} : tensor<3x3xf32>
// CHECK-NEXT: model.param @head.weight {tied_to = @"0.weight"} : tensor<3x3xf32>
// CHECK-NEXT: model.param @steps {kind = "buffer", device = "cuda:0"} : tensor<i64>
// CHECK-NEXT: model.param @queue {kind = "constant"} : !bind.object<"demo.Queue">
model.scope "0" = "torch.nn.Linear"
model.param @"0.weight" {dim_order = array<i64: 1, 0>} : tensor<3x3xf32>
model.param @head.weight {tied_to = @"0.weight"} : tensor<3x3xf32>
model.param @steps {device = "cuda:0", kind = "buffer"} : tensor<i64>
model.param @queue {kind = "constant"} : !bind.object<"demo.Queue">

func.func @forward(%flag: tensor<i1>, %x: tensor<3xf32>) -> tensor<3xf32> {
  // CHECK: %[[W:.*]] = model.get @"0.weight" : tensor<3x3xf32>
  %w = model.get @"0.weight" : tensor<3x3xf32>
  // CHECK:      model.cond(%{{.*}}) : tensor<3xf32> {
  // CHECK-NEXT:   %_0.linear = aten.linear(%{{.*}}, %[[W]]) : tensor<3xf32> loc("0@1")
  // CHECK-NEXT:   model.yield %_0.linear
  // CHECK-NEXT: } else {
  // CHECK:      } loc("net.py":4:0)
  %y = model.cond(%flag) : tensor<3xf32> {
    %z = aten.linear(%x, %w) : tensor<3xf32> loc("0@1")
    model.yield %z
  } else {
    model.yield %x
  } loc("net.py":4:0)
  // CHECK: model.while_loop(%cond) : tensor<3xf32> {
  // CHECK: } do {
  %looped = model.while_loop(%y) : tensor<3xf32> {
  ^bb0(%a: tensor<3xf32>):
    model.yield %flag
  } do {
  ^bb0(%b: tensor<3xf32>):
    model.yield %b
  }
  // CHECK: model.scan(%{{.*}}, %[[W]]) attributes {carried = 1 : i64} : tensor<3xf32>, tensor<3x3xf32> {
  %last, %rows = model.scan(%looped, %w) attributes {carried = 1} : tensor<3xf32>, tensor<3x3xf32> {
  ^bb0(%carry: tensor<3xf32>, %row: tensor<3xf32>):
    model.yield %row, %carry
  }
  // CHECK: model.autocast() attributes {device_type = "cpu", dtype = bf16, enabled = true} : tensor<3x3xbf16> {
  %low = model.autocast() attributes {device_type = "cpu", dtype = bf16, enabled = true} : tensor<3x3xbf16> {
    %product = aten.mm(%rows, %w) : tensor<3x3xbf16>
    model.yield %product
  }
  %queue = model.get @queue : !bind.object<"demo.Queue">
  // CHECK: bind.call %queue "push"(%{{.*}}, [1, 2.5])
  bind.call %queue "push"(%last, [1, 2.5])
  func.return %last : tensor<3xf32>
}
