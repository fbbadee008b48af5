// RUN: opt-tool --load-pass-plugin %S/clip_activations.py --pass='clip-activations{limit=4 skip=head}' %s | filecheck %s

func.func @forward(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  %a = aten.relu(%x) : tensor<?x8xf32> loc("block.act"("net.py":12:0))
  %b = aten.relu(%a) : tensor<?x8xf32> loc("head"("net.py":13:0))
  func.return %b : tensor<?x8xf32>
}

// CHECK:      aten.clamp(%x, min = 0, max = 4.0) : tensor<?x8xf32> loc("block.act"("net.py":12:0))
// CHECK-NEXT: aten.relu
