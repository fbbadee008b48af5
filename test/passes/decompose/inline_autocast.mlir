// RUN: opt-tool --split-input-file --passes inline-autocast %s | filecheck %s

// CHECK-LABEL: func.func @nested
// CHECK-NEXT: %[[A:.*]] = aten.to.dtype(%x, bf16) : tensor<2x2xbf16> loc("fc"("net.py":3:0))
// CHECK-NEXT: %[[Y:.*]] = aten.mm(%h, %[[A]]) : tensor<2x2xbf16> loc("fc"("net.py":3:0))
// CHECK-NEXT: %[[R:.*]] = aten.relu(%[[Y]])
// CHECK-NEXT: %[[Z:.*]] = aten.mm(%x, %x) : tensor<2x2xf32>
// CHECK-NEXT: func.return %[[R]], %[[Z]]
func.func @nested(%x: tensor<2x2xf32>, %h: tensor<2x2xbf16>) -> (tensor<2x2xbf16>, tensor<2x2xf32>) {
  %a, %b = model.autocast() attributes {device_type = "cpu", dtype = bf16, enabled = true} : tensor<2x2xbf16>, tensor<2x2xf32> {
    %y = aten.mm(%h, %x) : tensor<2x2xbf16> loc("fc"("net.py":3:0))
    %r = aten.relu(%y) : tensor<2x2xbf16> loc("fc"("net.py":4:0))
    %c = model.autocast() attributes {device_type = "cpu", dtype = bf16, enabled = false} : tensor<2x2xf32> {
      %z = aten.mm(%x, %x) : tensor<2x2xf32> loc("fc"("net.py":5:0))
      model.yield %z
    }
    model.yield %r, %c
  }
  func.return %a, %b : tensor<2x2xbf16>, tensor<2x2xf32>
}

// -----

// CUDA's rules need no CUDA, and leave CPU tensors alone.
// CHECK-LABEL: func.func @cuda
// CHECK-NEXT: %[[WIDE:.*]] = aten.to.dtype(%x, f32)
// CHECK-NEXT: aten.exp(%[[WIDE]]) : tensor<2xf32>
// CHECK-NEXT: aten.exp(%host) : tensor<2xf16>
func.func @cuda(%x: tensor<2xf16> {model.device = "cuda:0"}, %host: tensor<2xf16>) -> (tensor<2xf32>, tensor<2xf16>) {
  %a, %b = model.autocast() attributes {device_type = "cuda", dtype = f16, enabled = true} : tensor<2xf32>, tensor<2xf16> {
    %y = aten.exp(%x) : tensor<2xf32>
    %z = aten.exp(%host) : tensor<2xf16>
    model.yield %y, %z
  }
  func.return %a, %b : tensor<2xf32>, tensor<2xf16>
}
