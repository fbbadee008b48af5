// RUN: opt-tool %s --allow-unregistered-dialect --verify-diagnostics -p verify-functional

func.func @forward(%x: tensor<2x4xf32>, %s: tensor<4xf32>, %p: i1) -> tensor<2x4xf32> {
  // expected-error @+3 {{'aten.relu_' is not functional: it writes 'self'}}
  // expected-note @+2 {{in layer 'block.act' (net.py:12)}}
  // expected-note @+1 {{run the pass 'functionalize'}}
  %a = aten.relu_(%x) : tensor<2x4xf32> loc("block.act"("net.py":12:0))
  // expected-error @+1 {{it writes 'out'}}
  %b = aten.add.out(%x, %x, out = %a) : tensor<2x4xf32>
  // expected-error @+1 {{it writes 'running_mean' and 'running_var', although its schema does not say so}}
  %c = aten.batch_norm(%x, none, none, %s, %s, true, 0.1, 1.0e-05, false) : tensor<2x4xf32>
  %d = aten.batch_norm(%x, none, none, %s, %s, false, 0.1, 1.0e-05, false) : tensor<2x4xf32>
  // expected-error @+1 {{'other.call' is not an operator call}}
  %e = "other.call"(%x) : (tensor<2x4xf32>) -> tensor<2x4xf32>
  %y = model.cond(%p) : tensor<2x4xf32> {
    // expected-error @+1 {{'aten.zero_' is not functional}}
    %z = aten.zero_(%x) : tensor<2x4xf32>
    model.yield %z
  } else {
    model.yield %x
  }
  func.return %y : tensor<2x4xf32>
}
