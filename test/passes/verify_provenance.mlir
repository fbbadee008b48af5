// RUN: opt-tool %s --verify-diagnostics -p verify-provenance

model.scope "a" = "torch.nn.ReLU"
func.func @forward(%x: tensor<4xf32>) -> tensor<4xf32> {
  %a = aten.relu(%x) {model.name = "n"} : tensor<4xf32> loc("a@1")
  // expected-error @+2 {{the name 'n' is not unique}}
  // expected-note @+1 {{run the pass 'unique-names'}}
  %b = aten.relu(%a) {model.name = "n"} : tensor<4xf32> loc("net.py":3:0)
  // expected-error @+2 {{'aten.sin' has no scope}}
  // expected-note @+1 {{run the pass 'propagate-scopes'}}
  %c = aten.sin(%b) : tensor<4xf32>
  // expected-error @+1 {{the scope 'b' is not in the scope table}}
  %d = aten.cos(%c) : tensor<4xf32> loc(fused["a", "b"])
  func.return %d : tensor<4xf32>
}
