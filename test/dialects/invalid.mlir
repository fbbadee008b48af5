// RUN: opt-tool --split-input-file --verify-diagnostics %s

func.func @forward(%x: tensor<2xf32>) {
  // expected-error @+1 {{unknown op 'aten.rleu'; did you mean 'aten.relu'}}
  %y = aten.rleu(%x) : tensor<2xf32>
  func.return
}

// -----

func.func @forward(%x: tensor<2xf32>) {
  // expected-error @+1 {{Its overloads are aten.add.Scalar}}
  %y = aten.add(%x, %x) : tensor<2xf32>
  func.return
}

// -----

func.func @forward(%x: tensor<2xf32>) {
  // expected-error @+1 {{unknown op 'other.thing'; declare it with aten.schema, or pass --allow-unregistered-dialect}}
  "other.thing"() : () -> ()
  func.return
}

// -----

func.func @forward(%x: tensor<2xf32>) {
  // expected-error @+1 {{'aten.add.Tensor' is missing the argument 'other'}}
  %y = aten.add.Tensor(%x) : tensor<2xf32>
  func.return
}

// -----

func.func @forward(%x: tensor<2xf32>) {
  // expected-error @+1 {{has no argument 'alpah'; did you mean 'alpha'?}}
  %y = aten.add.Tensor(%x, %x, alpah = 2) : tensor<2xf32>
  func.return
}

// -----

func.func @forward(%x: tensor<2xf32>) {
  // expected-error @+1 {{takes at most 1 positional arguments, got 2}}
  %y = aten.relu(%x, %x) : tensor<2xf32>
  func.return
}

// -----

func.func @forward(%x: tensor<2xf32>) {
  // expected-error @+1 {{expects int for 'dim', got 0.5}}
  %y = aten.softmax.int(%x, 0.5) : tensor<2xf32>
  func.return
}

// -----

func.func @forward(%x: tensor<2xf32>) {
  // expected-error @+1 {{expects int for 'dim', got a value of type tensor<2xf32>}}
  %y = aten.softmax.int(%x, %x) : tensor<2xf32>
  func.return
}

// -----

func.func @forward(%x: tensor<2xf32>) {
  // expected-error @+1 {{expects Tensor for 'self', got 1.0}}
  %y = aten.relu(1.0) : tensor<2xf32>
  func.return
}

// -----

func.func @forward(%x: tensor<2xf32>) {
  // expected-error @+1 {{did you mean 'channels_last'}}
  %y = aten.clone(%x, memory_format = "channel_last") : tensor<2xf32>
  func.return
}

// -----

func.func @forward(%x: tensor<2xf32>) {
  // expected-error @+1 {{'aten.max.dim' has 2 results, found 1}}
  %y = aten.max.dim(%x, 0) : tensor<f32>
  func.return
}

// -----

func.func @forward(%x: tensor<2xf32>) {
  // expected-error @+1 {{gives Tensor as result 0, not i64}}
  %y = aten.relu(%x) : i64
  func.return
}

// -----

func.func @forward(%x: tensor<2xf32>) {
  // expected-error @+1 {{use of %later before its definition}}
  %y = aten.relu(%later) : tensor<2xf32>
  %later = aten.relu(%x) : tensor<2xf32>
  func.return
}

// -----

func.func @forward(%x: tensor<2xf32>) {
  // expected-error @+1 {{operand 0 of 'aten.relu' is used before its definition}}
  %y = "aten.relu"(%later) <{self = #aten.operand}> : (tensor<2xf32>) -> tensor<2xf32>
  %later = aten.relu(%x) : tensor<2xf32>
  func.return
}

// -----

func.func @forward(%x: tensor<2xf32>) {
  // expected-error @+1 {{use of the undefined value %never}}
  %y = "aten.relu"(%never) <{self = #aten.operand}> : (tensor<2xf32>) -> tensor<2xf32>
  func.return
}

// -----

func.func @forward(%x: tensor<2xf32>) {
  // expected-error @+1 {{'aten.relu' needs 1 operands, found 2}}
  %y = "aten.relu"(%x, %x) <{self = #aten.operand}> : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  func.return
}

// -----

func.func @forward(%x: tensor<2xf32>) {
  // expected-error @+1 {{value %x is already defined}}
  %x = aten.relu(%x) : tensor<2xf32>
  func.return
}

// -----

func.func @forward(%x: tensor<2xf32>) {
  // expected-error @+1 {{undefined symbol @weight}}
  %w = model.get @weight : tensor<2xf32>
  func.return
}

// -----

func.func @forward(%x: tensor<2xf32>, %flag: i1) {
  // expected-error @+1 {{the yielded values of 'model.cond' must be (tensor<3xf32>), found (tensor<2xf32>)}}
  %y = model.cond(%flag) : tensor<3xf32> { model.yield %x } else { model.yield %x }
  func.return
}

// -----

model.param @w : tensor<2xf32>
// expected-error @+1 {{redefinition of the symbol @w}}
model.param @w : tensor<2xf32>

// -----

model.param @w : tensor<2xf32>
func.func @forward() {
  // expected-error @+1 {{@w is declared as tensor<2xf32>, but read as tensor<3xf32>}}
  %w = model.get @w : tensor<3xf32>
  func.return
}

// -----

// expected-error @+1 {{undefined symbol @gone}}
model.param @w {tied_to = @gone} : tensor<2xf32>

// -----

// expected-error @+1 {{'model.inputs' describes 2 arguments, but the function has 1}}
func.func @forward(%x: tensor<2xf32>) attributes {model.inputs = ["x", "y"]} {
  func.return
}

// -----

// expected-error @+1 {{cannot read the size expression}}
func.func @forward(%x: tensor<?xf32> {model.dims = ["__import__('os').getpid()"]}) {
  func.return
}

// -----

// expected-error @+1 {{must end in a terminator}}
func.func @forward(%x: tensor<2xf32>) {
  %y = aten.relu(%x) : tensor<2xf32>
}

// -----

// expected-error @+1 {{format version 99, and this scopeir reads up to 2; upgrade scopeir}}
builtin.module attributes {model.version = 99} {
  future.op
}
