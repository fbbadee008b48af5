builtin.module attributes {model.version = 2 : i64, model.capture = "export", model.weights = "functions.safetensors", model.weights_id = "82b75021302e026b"} {
  model.scope "" = "__main__.Stack"
  model.scope "layers" = "torch.nn.ModuleList"
  model.scope "layers.0" = "torch.nn.Sequential"
  model.scope "layers.0.0" = "torch.nn.Linear"
  model.scope "layers.0.1" = "torch.nn.Tanh"
  model.scope "layers.1" = "torch.nn.Sequential"
  model.scope "layers.1.0" = "torch.nn.Linear"
  model.scope "layers.1.1" = "torch.nn.Tanh"
  model.scope "head" = "__main__.Looping"
  model.scope "head.fc" = "torch.nn.Linear"
  model.param @layers.0.0.weight : tensor<4x4xf32>
  model.param @layers.0.0.bias : tensor<4xf32>
  model.param @layers.1.0.weight : tensor<4x4xf32>
  model.param @layers.1.0.bias {tied_to = @layers.0.0.bias} : tensor<4xf32>
  model.param @head.calls {kind = "buffer"} : tensor<f32>
  model.param @head.fc.weight : tensor<4x4xf32>
  model.param @head.fc.bias : tensor<4xf32>
  model.param @head.lifted_tensor_0 {kind = "constant"} : tensor<i64>
  func.func @forward(%x: tensor<?x4xf32> {model.dims = ["batch"]}) -> tensor<?x2xf32> attributes {model.inputs = ["x"], model.ranges = {batch = [0 : i64, 64 : i64]}, model.examples = {batch = 3 : i64}} {
    %head.sym_size = aten.sym_size.int(%x, 0) {model.name = "head.sym_size"} : i64 loc("head"("net.py":11:0))
    %layers.0.0.weight = model.get @layers.0.0.weight : tensor<4x4xf32>
    %layers.0.0.bias = model.get @layers.0.0.bias : tensor<4xf32>
    %layers.0.call = func.call @Sequential(%x, %layers.0.0.weight, %layers.0.0.bias) {model.name = "layers.0.call"} : (tensor<?x4xf32>, tensor<4x4xf32>, tensor<4xf32>) -> tensor<?x4xf32> loc("layers.0")
    %layers.1.0.weight = model.get @layers.1.0.weight : tensor<4x4xf32>
    %layers.1.call = func.call @Sequential(%layers.0.call, %layers.1.0.weight, %layers.0.0.bias) {model.name = "layers.1.call"} : (tensor<?x4xf32>, tensor<4x4xf32>, tensor<4xf32>) -> tensor<?x4xf32> loc("layers.1")
    %head.calls = model.get @head.calls : tensor<f32>
    %head.add_ = aten.add_.Tensor(%head.calls, 1) {model.name = "head.add_"} : tensor<f32> loc("head"("net.py":10:0))
    %head.fc.weight = model.get @head.fc.weight : tensor<4x4xf32>
    %head.fc.bias = model.get @head.fc.bias : tensor<4xf32>
    %head.fc.linear = aten.linear(%layers.1.call, %head.fc.weight, bias = %head.fc.bias) {model.name = "head.fc.linear"} : tensor<?x4xf32> loc("head.fc"("net.py":11:0))
    %head.mul_0 = sym.mul(%head.sym_size, 2) {model.name = "head.mul[0]"} : i64 loc("head"("net.py":11:0))
    %head.reshape = aten.reshape(%head.fc.linear, [%head.mul_0, 2]) {aten.aliases = true, model.name = "head.reshape"} : tensor<?x2xf32> loc("head"("net.py":11:0))
    %head.sum = aten.sum(%head.reshape) {model.name = "head.sum"} : tensor<f32> loc("head"("net.py":12:0))
    %head.gt = aten.gt.Scalar(%head.sum, 0) {model.name = "head.gt"} : tensor<i1> loc("head"("net.py":12:0))
    %head.cond = model.cond(%head.gt) attributes {model.name = "head.cond"} : tensor<?x2xf32> {
      %head.sin = aten.sin(%head.reshape) {model.name = "head.sin"} : tensor<?x2xf32> loc("head"("net.py":12:0))
      model.yield %head.sin
    } else {
      %head.cos = aten.cos(%head.reshape) {model.name = "head.cos"} : tensor<?x2xf32> loc("head"("net.py":12:0))
      model.yield %head.cos
    } loc("head"("net.py":12:0))
    %head.lifted_tensor_0 = model.get @head.lifted_tensor_0 : tensor<i64>
    %head.lift_fresh_copy = aten.lift_fresh_copy(%head.lifted_tensor_0) {model.name = "head.lift_fresh_copy"} : tensor<i64> loc("head"("net.py":13:0))
    %head.detach_ = aten.detach_(%head.lift_fresh_copy) {model.name = "head.detach_"} : tensor<i64> loc("head"("net.py":13:0))
    %head.while_loop.0, %head.while_loop.1 = model.while_loop(%head.detach_, %head.cond) attributes {model.name = "head.while_loop"} : tensor<i64>, tensor<?x2xf32> {
    ^bb0(%arg: tensor<i64>, %arg_1: tensor<?x2xf32>):
      %head.lt = aten.lt.Scalar(%arg, 3) {model.name = "head.lt"} : tensor<i1> loc("head"("net.py":13:0))
      model.yield %head.lt
    } do {
    ^bb0(%arg_2: tensor<i64>, %arg_3: tensor<?x2xf32>):
      %head.add_0 = aten.add.Tensor(%arg_2, 1) {model.name = "head.add[0]"} : tensor<i64> loc("head"("net.py":13:0))
      %head.mul_1 = aten.mul.Tensor(%arg_3, 1.5) {model.name = "head.mul[1]"} : tensor<?x2xf32> loc("head"("net.py":13:0))
      model.yield %head.add_0, %head.mul_1
    } loc("head"("net.py":13:0))
    %head.add_1 = aten.add.Tensor(%head.while_loop.1, %head.add_) {model.name = "head.add[1]"} : tensor<?x2xf32> loc("head"("net.py":14:0))
    func.return %head.add_1 : tensor<?x2xf32>
  }
  func.func private @Sequential(%input: tensor<?x4xf32>, %_0.weight: tensor<4x4xf32>, %_0.bias: tensor<4xf32>) -> tensor<?x4xf32> {
    %_0.linear = aten.linear(%input, %_0.weight, bias = %_0.bias) {model.name = "0.linear"} : tensor<?x4xf32> loc("0"("net.py":36:0))
    %_1.tanh = aten.tanh(%_0.linear) {model.name = "1.tanh"} : tensor<?x4xf32> loc("1"("net.py":36:0))
    func.return %_1.tanh : tensor<?x4xf32>
  }
}
