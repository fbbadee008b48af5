// RUN: opt-tool --pass=unique-names %s | filecheck %s

// CHECK:      aten.neg(%x) {model.name = "a[0]"}
// CHECK-NEXT: aten.abs(%x) {model.name = "once"}
// CHECK-NEXT: aten.sin(%x) {model.name = "a[2]"}
// CHECK-NEXT: aten.cos(%x) {model.name = "a[1]"}
// CHECK-NEXT: aten.exp(%x) : tensor<2xf32>
func.func @forward(%x: tensor<2xf32>) {
  %0 = aten.neg(%x) {model.name = "a"} : tensor<2xf32>
  %1 = aten.abs(%x) {model.name = "once"} : tensor<2xf32>
  %2 = aten.sin(%x) {model.name = "a"} : tensor<2xf32>
  %3 = aten.cos(%x) {model.name = "a[1]"} : tensor<2xf32>
  %4 = aten.exp(%x) : tensor<2xf32>
  func.return
}
