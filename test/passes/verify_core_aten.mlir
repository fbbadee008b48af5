// RUN: opt-tool %s --verify-diagnostics -p 'verify-core-aten{allow=aten.silu,mylib,aten.softmax.int}'

aten.schema "mylib::op(Tensor x) -> Tensor"
// expected-error @+3 {{the parameter 'conv.weight' is not contiguous: it is channels-last}}
// expected-note @+2 {{first read by aten.add.Tensor in layer 'conv' (net.py:3)}}
// expected-note @+1 {{run the pass 'make-contiguous'}}
model.param @conv.weight {dim_order = array<i64: 0, 2, 3, 1>} : tensor<2x3x4x5xf32>
// expected-error @+1 {{the buffer 'b' is not contiguous: it has the strides [2]}}
model.param @b {kind = "buffer", strides = array<i64: 2>} : tensor<3xf32>
// expected-error @+1 {{the input 'x' is not contiguous}}
func.func @forward(%x: tensor<2x3x4x5xf32> {model.dim_order = array<i64: 0, 2, 3, 1>}) -> tensor<2x3x4x5xf32> {
  %w = model.get @conv.weight : tensor<2x3x4x5xf32>
  %a = aten.add.Tensor(%x, %w) : tensor<2x3x4x5xf32> loc("conv"("net.py":3:0))
  // expected-error @+2 {{'aten._add_relu.Tensor' is not a Core ATen op}}
  // expected-note @+1 {{run the pass 'decompose'}}
  %b = aten._add_relu.Tensor(%a, %a) : tensor<2x3x4x5xf32>
  // expected-error @+1 {{'aten.atan2.out' is not functional}}
  %c = aten.atan2.out(%a, %a, out = %b) : tensor<2x3x4x5xf32>
  // expected-error @+1 {{asks for the memory format channels_last}}
  %d = aten.clone(%c, memory_format = "channels_last") : tensor<2x3x4x5xf32>
  %e = aten.clone(%d, memory_format = "preserve_format") : tensor<2x3x4x5xf32>
  %f = aten.silu(%e) : tensor<2x3x4x5xf32>
  %g = mylib.op(%f) : tensor<2x3x4x5xf32>
  %y = aten.softmax.int(%g, 1) : tensor<2x3x4x5xf32>
  func.return %y : tensor<2x3x4x5xf32>
}
