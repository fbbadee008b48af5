// RUN: opt-tool %s --split-input-file --verify-diagnostics -p functionalize

func.func @forward(%x: tensor<3x3xf32>) -> tensor<3x3xf32> {
  %q = aten.inverse(%x) : tensor<3x3xf32>
  %flat = aten.reshape(%q, [9]) : tensor<9xf32>
  // expected-error @+1 {{cannot tell whether this write reaches a tensor that is used later}}
  %a = aten.neg_(%flat) : tensor<9xf32>
  func.return %q : tensor<3x3xf32>
}

// -----

func.func @forward(%x: tensor<6xf32>) {
  %windows = aten.unfold(%x, 0, 3, 1) : tensor<4x3xf32>
  // expected-error @+1 {{several elements share memory}}
  %a = aten.neg_(%windows) : tensor<4x3xf32>
  func.return
}

// -----

func.func @forward(%x: tensor<6xf32>) {
  %beyond = aten.as_strided(%x, [4], [2]) : tensor<4xf32>
  // expected-error @+1 {{may lie outside the input 'x'}}
  %a = aten.neg_(%beyond) : tensor<4xf32>
  func.return
}

// -----

func.func @forward(%x: tensor<6xf32>) {
  // expected-error @+1 {{verify-shapes tells where}}
  %d = aten.diagonal(%x) : tensor<6xf32>
  %a = aten.neg_(%d) : tensor<6xf32>
  func.return
}
