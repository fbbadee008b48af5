builtin.module attributes {model.version = 1 : i64, model.capture = "export", model.weights = "dynamic.safetensors"} {
  model.scope "" = "__main__.Looping"
  model.scope "fc" = "torch.nn.Linear"
  model.param @calls {kind = "buffer"} : tensor<f32>
  model.param @fc.weight : tensor<4x4xf32>
  model.param @fc.bias : tensor<4xf32>
  model.param @lifted_tensor_0 {kind = "constant"} : tensor<i64>
  func.func @forward(%x: tensor<?x4xf32> {model.dims = ["batch"]}) -> tensor<?x2xf32> attributes {model.inputs = ["x"], model.ranges = {batch = [0 : i64, 64 : i64]}} {
    %sym_size = aten.sym_size.int(%x, 0) {model.name = "sym_size"} : i64 loc("net.py":11:0)
    %calls = model.get @calls : tensor<f32>
    %add_ = aten.add_.Tensor(%calls, 1) {model.name = "add_"} : tensor<f32> loc("net.py":10:0)
    %fc.weight = model.get @fc.weight : tensor<4x4xf32>
    %fc.bias = model.get @fc.bias : tensor<4xf32>
    %fc.linear = aten.linear(%x, %fc.weight, bias = %fc.bias) {model.name = "fc.linear"} : tensor<?x4xf32> loc("fc"("net.py":11:0))
    %mul_0 = sym.mul(%sym_size, 2) {model.name = "mul[0]"} : i64 loc("net.py":11:0)
    %reshape = aten.reshape(%fc.linear, [%mul_0, 2]) {aten.aliases = true, model.name = "reshape"} : tensor<?x2xf32> loc("net.py":11:0)
    %sum = aten.sum(%reshape) {model.name = "sum"} : tensor<f32> loc("net.py":12:0)
    %gt = aten.gt.Scalar(%sum, 0) {model.name = "gt"} : tensor<i1> loc("net.py":12:0)
    %cond = model.cond(%gt) attributes {model.name = "cond"} : tensor<?x2xf32> {
      %sin = aten.sin(%reshape) {model.name = "sin"} : tensor<?x2xf32> loc("net.py":12:0)
      model.yield %sin
    } else {
      %cos = aten.cos(%reshape) {model.name = "cos"} : tensor<?x2xf32> loc("net.py":12:0)
      model.yield %cos
    } loc("net.py":12:0)
    %lifted_tensor_0 = model.get @lifted_tensor_0 : tensor<i64>
    %lift_fresh_copy = aten.lift_fresh_copy(%lifted_tensor_0) {model.name = "lift_fresh_copy"} : tensor<i64> loc("net.py":13:0)
    %detach_ = aten.detach_(%lift_fresh_copy) {model.name = "detach_"} : tensor<i64> loc("net.py":13:0)
    %while_loop.0, %while_loop.1 = model.while_loop(%detach_, %cond) attributes {model.name = "while_loop"} : tensor<i64>, tensor<?x2xf32> {
    ^bb0(%arg: tensor<i64>, %arg_1: tensor<?x2xf32>):
      %lt = aten.lt.Scalar(%arg, 3) {model.name = "lt"} : tensor<i1> loc("net.py":13:0)
      model.yield %lt
    } do {
    ^bb0(%arg_2: tensor<i64>, %arg_3: tensor<?x2xf32>):
      %add_0 = aten.add.Tensor(%arg_2, 1) {model.name = "add[0]"} : tensor<i64> loc("net.py":13:0)
      %mul_1 = aten.mul.Tensor(%arg_3, 1.5) {model.name = "mul[1]"} : tensor<?x2xf32> loc("net.py":13:0)
      model.yield %add_0, %mul_1
    } loc("net.py":13:0)
    %add_1 = aten.add.Tensor(%while_loop.1, %add_) {model.name = "add[1]"} : tensor<?x2xf32> loc("net.py":14:0)
    func.return %add_1 : tensor<?x2xf32>
  }
}
