// RUN: opt-tool --allow-unregistered-dialect --split-input-file --pass=name-scopes %s | filecheck %s
// RUN: opt-tool --allow-unregistered-dialect --split-input-file --pass=name-scopes,name-scopes %s | filecheck %s

// CHECK:      %block.add_0 = aten.add.Tensor(%x, 1) {model.name = "block.add[0]"}
// CHECK-NEXT: %block.add_1 = aten.add.Scalar(%block.add_0, 1) {model.name = "block.add[1]"}
// CHECK-NEXT: %relu = aten.relu(%block.add_1) {model.name = "relu"}
// A suffix from an earlier run goes once the clash has gone.
// CHECK-NEXT: %_0.tanh = aten.tanh(%relu) {model.name = "0.tanh"}
// The user's name stays, and a generated one gives way to it.
// CHECK-NEXT: aten.exp(%_0.tanh) {model.name = "head.neg"}
// CHECK-NEXT: aten.neg(%head.neg) {model.name = "head.neg[0]"}
func.func @forward(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = aten.add.Tensor(%x, 1) : tensor<2xf32>
  %1 = aten.add.Scalar(%0, 1) : tensor<2xf32> loc("block@1")
  %2 = aten.relu(%1) : tensor<2xf32> loc("net.py":1:0)
  %3 = aten.tanh(%2) {model.name = "0.tanh[3]"} : tensor<2xf32> loc("0")
  %4 = aten.exp(%3) {model.name = "head.neg"} : tensor<2xf32> loc("head")
  %5 = aten.neg(%4) : tensor<2xf32> loc(fused["head", "other"])
  func.return %5 : tensor<2xf32>
}

// -----

// CHECK:      arith.addf %x, %x {model.name = "fc.addf"} : f32
// CHECK-NEXT: "torch.aten.mul.Tensor"(%fc.addf) {model.name = "fc.mul"}
// CHECK-NEXT: "other.loop"() ({
// CHECK-NEXT:   "other.step"() {model.name = "rnn.step"}
// CHECK-NEXT:   "other.yield"() : () -> ()
// CHECK-NEXT: }) {model.name = "rnn.loop"}
func.func @main(%x: f32) {
  %0 = arith.addf %x, %x : f32 loc("fc")
  %1 = "torch.aten.mul.Tensor"(%0) : (f32) -> !other.type<3> loc("fc"("net.py":2:0))
  "other.loop"() ({
    "other.step"() : () -> ()
    "other.yield"() : () -> ()
  }) : () -> () loc("rnn")
  func.return
}
