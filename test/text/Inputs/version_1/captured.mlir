builtin.module attributes {model.version = 1 : i64, model.capture = "export", model.weights = "captured.safetensors"} {
  model.scope "" = "__main__.Net"
  model.scope "conv" = "torch.nn.Conv2d"
  model.scope "norm" = "torch.nn.BatchNorm2d"
  model.scope "größe" = "torch.nn.Linear"
  model.scope "tied" = "torch.nn.Linear"
  model.param @row {kind = "buffer", offset = 4 : i64, storage = "row"} : tensor<4xf32>
  model.param @column {kind = "transient", strides = array<i64: 4>, storage = "row"} : tensor<2xf32>
  model.param @table {kind = "constant"} : tensor<4xbf16>
  model.param @conv.weight {dim_order = array<i64: 0, 2, 3, 1>} : tensor<4x2x3x3xf32>
  model.param @conv.bias : tensor<4xf32>
  model.param @norm.weight : tensor<4xf32>
  model.param @norm.bias : tensor<4xf32>
  model.param @norm.running_mean {kind = "buffer"} : tensor<4xf32>
  model.param @norm.running_var {kind = "buffer"} : tensor<4xf32>
  model.param @norm.num_batches_tracked {kind = "buffer"} : tensor<i64>
  model.param @"größe.weight" : tensor<4x4xf32>
  model.param @"größe.bias" : tensor<4xf32>
  model.param @tied.weight {tied_to = @"größe.weight"} : tensor<4x4xf32>
  model.param @tied.bias : tensor<4xf32>
  func.func @forward(%x: tensor<?x2x4x4xf32> {model.dims = ["batch"]}) -> tensor<?x2xf32> attributes {model.inputs = ["x", {name = "scale", constant = 2 : i64, optional}, {name = "mask", constant = #aten.none, keyword, optional}], model.ranges = {batch = [0 : i64, 64 : i64]}} {
    %sym_size = aten.sym_size.int(%x, 0) {model.name = "sym_size"} : i64 loc("sample_model.py":11:0)
    %conv.weight = model.get @conv.weight : tensor<4x2x3x3xf32>
    %conv.bias = model.get @conv.bias : tensor<4xf32>
    %conv.conv2d = aten.conv2d(%x, %conv.weight, bias = %conv.bias, padding = [1, 1]) {model.name = "conv.conv2d"} : tensor<?x4x4x4xf32> loc("conv"("sample_model.py":9:0))
    %norm.num_batches_tracked = model.get @norm.num_batches_tracked : tensor<i64>
    %norm.add_ = aten.add_.Tensor(%norm.num_batches_tracked, 1) {model.name = "norm.add_"} : tensor<i64> loc("norm"("sample_model.py":9:0))
    %norm.weight = model.get @norm.weight : tensor<4xf32>
    %norm.bias = model.get @norm.bias : tensor<4xf32>
    %norm.running_mean = model.get @norm.running_mean : tensor<4xf32>
    %norm.running_var = model.get @norm.running_var : tensor<4xf32>
    %norm.batch_norm = aten.batch_norm(%conv.conv2d, %norm.weight, %norm.bias, %norm.running_mean, %norm.running_var, true, 0.1, 1.0e-05, false) {model.name = "norm.batch_norm"} : tensor<?x4x4x4xf32> loc("norm"("sample_model.py":9:0))
    %relu_ = aten.relu_(%norm.batch_norm) {model.name = "relu_"} : tensor<?x4x4x4xf32> loc("sample_model.py":9:0)
    %mean = aten.mean.dim(%relu_, [2, 3]) {model.name = "mean"} : tensor<?x4xf32> loc("sample_model.py":9:0)
    %row = model.get @row : tensor<4xf32>
    %add_ = aten.add_.Tensor(%row, 1) {model.name = "add_"} : tensor<4xf32> loc("sample_model.py":9:0)
    %sum_0 = aten.sum(%mean) {model.name = "sum[0]"} : tensor<f32> loc("sample_model.py":10:0)
    %gt = aten.gt.Scalar(%sum_0, 0) {model.name = "gt"} : tensor<i1> loc("sample_model.py":10:0)
    %gr__e.weight = model.get @"größe.weight" : tensor<4x4xf32>
    %gr__e.bias = model.get @"größe.bias" : tensor<4xf32>
    %tied.bias = model.get @tied.bias : tensor<4xf32>
    %cond = model.cond(%gt) attributes {model.name = "cond"} : tensor<?x4xf32> {
      %gr__e.linear_0 = aten.linear(%mean, %gr__e.weight, bias = %gr__e.bias) {model.name = "größe.linear[0]"} : tensor<?x4xf32> loc("größe"("sample_model.py":10:0))
      %gr__e.linear_1 = aten.linear(%gr__e.linear_0, %gr__e.weight, bias = %gr__e.bias) {model.name = "größe.linear[1]"} : tensor<?x4xf32> loc("größe@1"("sample_model.py":10:0))
      model.yield %gr__e.linear_1
    } else {
      %tied.linear = aten.linear(%mean, %gr__e.weight, bias = %tied.bias) {model.name = "tied.linear"} : tensor<?x4xf32> loc("tied"("sample_model.py":10:0))
      model.yield %tied.linear
    } loc("sample_model.py":10:0)
    %mul_0 = aten.mul.Tensor(%cond, 2) {model.name = "mul[0]"} : tensor<?x4xf32> loc("sample_model.py":11:0)
    %add_0 = aten.add.Tensor(%mul_0, %add_) {model.name = "add[0]"} : tensor<?x4xf32> loc("sample_model.py":11:0)
    %column = model.get @column : tensor<2xf32>
    %sum_1 = aten.sum(%column) {model.name = "sum[1]"} : tensor<f32> loc("sample_model.py":11:0)
    %add_1 = aten.add.Tensor(%add_0, %sum_1) {model.name = "add[1]"} : tensor<?x4xf32> loc("sample_model.py":11:0)
    %table = model.get @table : tensor<4xbf16>
    %add_2 = aten.add.Tensor(%add_1, %table) {model.name = "add[2]"} : tensor<?x4xf32> loc("sample_model.py":11:0)
    %lt = aten.lt.Scalar(%cond, -9) {model.name = "lt"} : tensor<?x4xi1> loc("sample_model.py":11:0)
    %masked_fill = aten.masked_fill.Scalar(%add_2, %lt, -inf) {model.name = "masked_fill"} : tensor<?x4xf32> loc("sample_model.py":11:0)
    %mul_1 = sym.mul(%sym_size, 2) {model.name = "mul[1]"} : i64 loc("sample_model.py":11:0)
    %reshape = aten.reshape(%masked_fill, [%mul_1, -1]) {aten.aliases = true, model.name = "reshape"} : tensor<?x2xf32> loc("sample_model.py":11:0)
    func.return %reshape : tensor<?x2xf32>
  }
}
