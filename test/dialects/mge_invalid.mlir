// RUN: opt-tool --split-input-file --verify-diagnostics %s

func.func @forward(%x: tensor<2x3xf32>, %n: tensor<2x3xi32>, %any: tensor<?xf32>) {
  // expected-error @+1 {{invalid 'mge.Dimshuffle': it gives tensor<3x2xf32>}}
  %0 = mge.Dimshuffle(%x, pattern = [1, 0]) : tensor<2x3xf32>
  // expected-error @+1 {{the parameter 'mode' is missing}}
  %1 = mge.Elemwise(%x) : tensor<2x3xf32>
  // expected-error @+1 {{it has no mode 'RELO'}}
  %2 = mge.Elemwise(%x, mode = "RELO") : tensor<2x3xf32>
  // expected-error @+1 {{EXP does not take int32}}
  %3 = mge.Elemwise(%n, mode = "EXP") : tensor<2x3xi32>
  // expected-error @+1 {{it has no parameter 'dim'}}
  %4 = mge.Softmax(%x, dim = 1) : tensor<2x3xf32>
  // expected-error @+1 {{'axis' must be a 32-bit integer}}
  %5 = mge.Softmax(%x, axis = [1]) : tensor<2x3xf32>
  // expected-error @+1 {{it cannot take 1 operands}}
  %6 = mge.MatrixMul(%x) : tensor<2x3xf32>
  // expected-error @+1 {{'len(x)' in the index is not a number}}
  %7 = mge.Subtensor(%x, index = "len(x)") : tensor<3xf32>
  // expected-error @+1 {{it needs tensors of fixed shape}}
  %8 = mge.Identity(%any) : tensor<?xf32>
  func.return
}

// -----

// expected-error @+1 {{the scale of qint8 must be positive and finite}}
model.param @w : tensor<2x!mge.qint8<0.0>>

// -----

func.func @forward(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{write the operands first}}
  %0 = mge.Softmax(%x, 1) : tensor<2x3xf32>
  func.return
}
