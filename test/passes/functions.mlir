// RUN: opt-tool %s --split-input-file --verify-diagnostics --pass='inline'
// RUN: sed '/^\/\/ -----/,$d' %s > %t
// RUN: opt-tool %t --pass='inline' | filecheck %s --check-prefix=FLAT
// RUN: opt-tool %t --pass='inline,outline{scopes=layers.*}' | filecheck %s --check-prefix=SHARED
// RUN: opt-tool %t --pass='functionalize' | filecheck %s --check-prefix=PURE
// RUN: opt-tool %t --pass='partition{unsupported=aten.sin}' | filecheck %s --check-prefix=PARTS

func.func @forward(%x: tensor<4xf32>) -> tensor<4xf32> {
  %a = func.call @block(%x) : (tensor<4xf32>) -> tensor<4xf32> loc("layers.0")
  %b = func.call @block(%a) : (tensor<4xf32>) -> tensor<4xf32> loc("layers.1")
  func.return %b : tensor<4xf32>
}
func.func private @block(%x: tensor<4xf32>) -> tensor<4xf32> {
  %a = aten.sin(%x) : tensor<4xf32> loc("wave"("net.py":3:0))
  %b = aten.relu_(%a) : tensor<4xf32> loc("net.py":4:0)
  func.return %b : tensor<4xf32>
}

// FLAT:      aten.sin(%x) {{.*}} loc("layers.0.wave"("net.py":3:0))
// FLAT-NEXT: aten.relu_({{.*}} loc("layers.0"("net.py":4:0))
// FLAT-NEXT: aten.sin({{.*}} loc("layers.1.wave"("net.py":3:0))
// FLAT-NOT:  func.func

// SHARED:      func.call @[[NAME:.*]](%x) {{.*}} loc("layers.0")
// SHARED-NEXT: func.call @[[NAME]]({{.*}} loc("layers.1")
// SHARED:      func.func private @[[NAME]]
// SHARED-NEXT: aten.sin({{.*}} loc("wave"("net.py":3:0))
// SHARED-NOT:  func.func

// PURE:      func.call @block
// PURE-NEXT: func.call @block
// PURE:      func.func private @block
// PURE-NEXT: aten.sin
// PURE-NEXT: aten.relu(

// PARTS:      aten.sin
// PARTS-NEXT: func.call @part_0
// PARTS-NEXT: aten.sin
// PARTS-NEXT: func.call @part_1
// PARTS:      func.func private @part_0
// PARTS-NEXT: aten.relu_({{.*}} loc("layers.0"("net.py":4:0))

// -----

func.func @forward(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{@forward calls itself}}
  %a = func.call @forward(%x) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %a : tensor<4xf32>
}

// -----

func.func @forward(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{undefined symbol @missing}}
  %a = func.call @missing(%x) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %a : tensor<4xf32>
}
