// RUN: opt-tool --load-pass-plugin %S/split_conv_bias.py --pass=split-conv-bias --pass=name-scopes %s | filecheck %s

func.func @forward(%x: tensor<1x3x8x8xf32>, %w: tensor<4x3x3x3xf32>, %b: tensor<4xf32>) -> tensor<1x4x8x8xf32> {
  %y = aten.conv2d(%x, %w, %b, padding = [1, 1]) : tensor<1x4x8x8xf32> loc("block.conv"("net.py":12:0))
  func.return %y : tensor<1x4x8x8xf32>
}

// CHECK:      %block.conv.conv2d = aten.conv2d(%x, %w, padding = [1, 1])
// CHECK-SAME:   loc("block.conv"("net.py":12:0))
// CHECK-NEXT: %block.conv.view = aten.view(%b, [4, 1, 1])
// CHECK-NEXT: %block.conv.add = aten.add.Tensor(%block.conv.conv2d, %block.conv.view)
// CHECK-SAME:   loc("block.conv"("net.py":12:0))
// CHECK-NEXT: func.return %block.conv.add
