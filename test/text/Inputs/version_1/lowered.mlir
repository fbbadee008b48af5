builtin.module attributes {model.version = 1 : i64, model.capture = "export", model.weights = "lowered.safetensors"} {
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
  func.func @forward(%x: tensor<?x2x4x4xf32> {model.dims = ["batch"]}) -> (tensor<?x2xf32>, tensor<i64>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) attributes {model.inputs = ["x", {name = "scale", constant = 2 : i64, optional}, {name = "mask", constant = #aten.none, keyword, optional}], model.writes = [@norm.num_batches_tracked, @norm.running_mean, @norm.running_var, @row], model.ranges = {batch = [0 : i64, 64 : i64]}, model.overlaps = [["row", "column"]]} {
    %column = model.get @column : tensor<2xf32>
    %row = model.get @row : tensor<4xf32>
    %full = aten.full([8], 0, dtype = f32) {model.name = "full"} : tensor<8xf32> loc("sample_model.py":9:0)
    %arange_0 = aten.arange.start_step(0, 8) {model.name = "arange[0]"} : tensor<8xi64> loc("sample_model.py":9:0)
    %as_strided_0 = aten.as_strided(%arange_0, [4], [1], storage_offset = 4) {model.name = "as_strided[0]"} : tensor<4xi64> loc("sample_model.py":9:0)
    %index_put_0 = aten.index_put(%full, [%as_strided_0], %row) {model.name = "index_put[0]"} : tensor<8xf32> loc("sample_model.py":9:0)
    %as_strided_1 = aten.as_strided(%arange_0, [2], [4], storage_offset = 0) {model.name = "as_strided[1]"} : tensor<2xi64> loc("sample_model.py":9:0)
    %index_put_1 = aten.index_put(%index_put_0, [%as_strided_1], %column) {model.name = "index_put[1]"} : tensor<8xf32> loc("sample_model.py":9:0)
    %clone_0 = aten.clone(%index_put_1, memory_format = "contiguous_format") {model.name = "clone[0]"} : tensor<8xf32> loc("sample_model.py":9:0)
    %sym_size = aten.sym_size.int(%x, 0) {model.name = "sym_size"} : i64 loc("sample_model.py":11:0)
    %conv.weight = model.get @conv.weight : tensor<4x2x3x3xf32>
    %conv.bias = model.get @conv.bias : tensor<4xf32>
    %conv.convolution = aten.convolution(%x, %conv.weight, %conv.bias, [1, 1], [1, 1], [1, 1], false, [0, 0], 1) {model.name = "conv.convolution"} : tensor<?x4x4x4xf32> loc("conv"("sample_model.py":9:0))
    %norm.num_batches_tracked = model.get @norm.num_batches_tracked : tensor<i64>
    %norm.add_0 = aten.add.Tensor(%norm.num_batches_tracked, 1) {model.name = "norm.add[0]"} : tensor<i64> loc("norm"("sample_model.py":9:0))
    %norm.weight = model.get @norm.weight : tensor<4xf32>
    %norm.bias = model.get @norm.bias : tensor<4xf32>
    %norm.running_mean = model.get @norm.running_mean : tensor<4xf32>
    %norm.running_var = model.get @norm.running_var : tensor<4xf32>
    %norm.var = aten.var.correction(%conv.convolution, dim = [0, 2, 3], correction = 0, keepdim = true) {model.name = "norm.var"} : tensor<1x4x1x1xf32> loc("norm"("sample_model.py":9:0))
    %norm.mean = aten.mean.dim(%conv.convolution, [0, 2, 3], keepdim = true) {model.name = "norm.mean"} : tensor<1x4x1x1xf32> loc("norm"("sample_model.py":9:0))
    %norm.add_1 = aten.add.Tensor(%norm.var, 1.0e-05) {model.name = "norm.add[1]"} : tensor<1x4x1x1xf32> loc("norm"("sample_model.py":9:0))
    %norm.rsqrt = aten.rsqrt(%norm.add_1) {model.name = "norm.rsqrt"} : tensor<1x4x1x1xf32> loc("norm"("sample_model.py":9:0))
    %norm.sub = aten.sub.Tensor(%conv.convolution, %norm.mean) {model.name = "norm.sub"} : tensor<?x4x4x4xf32> loc("norm"("sample_model.py":9:0))
    %norm.mul_0 = aten.mul.Tensor(%norm.sub, %norm.rsqrt) {model.name = "norm.mul[0]"} : tensor<?x4x4x4xf32> loc("norm"("sample_model.py":9:0))
    %norm.squeeze_0 = aten.squeeze.dims(%norm.mean, [0, 2, 3]) {model.name = "norm.squeeze[0]"} : tensor<4xf32> loc("norm"("sample_model.py":9:0))
    %norm.mul_1 = aten.mul.Tensor(%norm.squeeze_0, 0.1) {model.name = "norm.mul[1]"} : tensor<4xf32> loc("norm"("sample_model.py":9:0))
    %norm.mul_2 = aten.mul.Tensor(%norm.running_mean, 0.9) {model.name = "norm.mul[2]"} : tensor<4xf32> loc("norm"("sample_model.py":9:0))
    %norm.add_2 = aten.add.Tensor(%norm.mul_1, %norm.mul_2) {model.name = "norm.add[2]"} : tensor<4xf32> loc("norm"("sample_model.py":9:0))
    %norm.squeeze_1 = aten.squeeze.dims(%norm.var, [0, 2, 3]) {model.name = "norm.squeeze[1]"} : tensor<4xf32> loc("norm"("sample_model.py":9:0))
    %norm.mul_3 = sym.mul(64, %sym_size) {model.name = "norm.mul[3]"} : i64 loc("norm"("sample_model.py":9:0))
    %norm.truediv_0 = sym.truediv(%norm.mul_3, 4) {model.name = "norm.truediv[0]"} : f64 loc("norm"("sample_model.py":9:0))
    %norm.add_3 = sym.add(-1.0, %norm.truediv_0) {model.name = "norm.add[3]"} : f64 loc("norm"("sample_model.py":9:0))
    %norm.truediv_1 = sym.truediv(%norm.truediv_0, %norm.add_3) {model.name = "norm.truediv[1]"} : f64 loc("norm"("sample_model.py":9:0))
    %norm.mul_4 = aten.mul.Tensor(%norm.squeeze_1, %norm.truediv_1) {model.name = "norm.mul[4]"} : tensor<4xf32> loc("norm"("sample_model.py":9:0))
    %norm.mul_5 = aten.mul.Tensor(%norm.mul_4, 0.1) {model.name = "norm.mul[5]"} : tensor<4xf32> loc("norm"("sample_model.py":9:0))
    %norm.mul_6 = aten.mul.Tensor(%norm.running_var, 0.9) {model.name = "norm.mul[6]"} : tensor<4xf32> loc("norm"("sample_model.py":9:0))
    %norm.add_4 = aten.add.Tensor(%norm.mul_5, %norm.mul_6) {model.name = "norm.add[4]"} : tensor<4xf32> loc("norm"("sample_model.py":9:0))
    %norm.unsqueeze_0 = aten.unsqueeze(%norm.weight, -1) {model.name = "norm.unsqueeze[0]"} : tensor<4x1xf32> loc("norm"("sample_model.py":9:0))
    %norm.unsqueeze_1 = aten.unsqueeze(%norm.unsqueeze_0, -1) {model.name = "norm.unsqueeze[1]"} : tensor<4x1x1xf32> loc("norm"("sample_model.py":9:0))
    %norm.mul_7 = aten.mul.Tensor(%norm.mul_0, %norm.unsqueeze_1) {model.name = "norm.mul[7]"} : tensor<?x4x4x4xf32> loc("norm"("sample_model.py":9:0))
    %norm.unsqueeze_2 = aten.unsqueeze(%norm.bias, -1) {model.name = "norm.unsqueeze[2]"} : tensor<4x1xf32> loc("norm"("sample_model.py":9:0))
    %norm.unsqueeze_3 = aten.unsqueeze(%norm.unsqueeze_2, -1) {model.name = "norm.unsqueeze[3]"} : tensor<4x1x1xf32> loc("norm"("sample_model.py":9:0))
    %norm.add_5 = aten.add.Tensor(%norm.mul_7, %norm.unsqueeze_3) {model.name = "norm.add[5]"} : tensor<?x4x4x4xf32> loc("norm"("sample_model.py":9:0))
    %relu = aten.relu(%norm.add_5) {model.name = "relu"} : tensor<?x4x4x4xf32> loc("sample_model.py":9:0)
    %mean = aten.mean.dim(%relu, [2, 3]) {model.name = "mean"} : tensor<?x4xf32> loc("sample_model.py":9:0)
    %as_strided_2 = aten.as_strided(%clone_0, [4], [1], storage_offset = 4) {model.name = "as_strided[2]"} : tensor<4xf32> loc("sample_model.py":9:0)
    %add_0 = aten.add.Tensor(%as_strided_2, 1) {model.name = "add[0]"} : tensor<4xf32> loc("sample_model.py":9:0)
    %arange_1 = aten.arange.start_step(0, 8) {model.name = "arange[1]"} : tensor<8xi64> loc("sample_model.py":9:0)
    %as_strided_3 = aten.as_strided(%arange_1, [4], [1], storage_offset = 4) {model.name = "as_strided[3]"} : tensor<4xi64> loc("sample_model.py":9:0)
    %index_put_2 = aten.index_put(%clone_0, [%as_strided_3], %add_0) {model.name = "index_put[2]"} : tensor<8xf32> loc("sample_model.py":9:0)
    %clone_1 = aten.clone(%index_put_2, memory_format = "contiguous_format") {model.name = "clone[1]"} : tensor<8xf32> loc("sample_model.py":9:0)
    %sum_0 = aten.sum.dim_IntList(%mean, []) {model.name = "sum[0]"} : tensor<f32> loc("sample_model.py":10:0)
    %gt = aten.gt.Scalar(%sum_0, 0) {model.name = "gt"} : tensor<i1> loc("sample_model.py":10:0)
    %gr__e.weight = model.get @"größe.weight" : tensor<4x4xf32>
    %gr__e.bias = model.get @"größe.bias" : tensor<4xf32>
    %tied.bias = model.get @tied.bias : tensor<4xf32>
    %cond = model.cond(%gt) attributes {model.name = "cond"} : tensor<?x4xf32> {
      %gr__e.permute_0 = aten.permute(%gr__e.weight, [1, 0]) {model.name = "größe.permute[0]"} : tensor<4x4xf32> loc("größe"("sample_model.py":10:0))
      %gr__e.addmm_0 = aten.addmm(%gr__e.bias, %mean, %gr__e.permute_0) {model.name = "größe.addmm[0]"} : tensor<?x4xf32> loc("größe"("sample_model.py":10:0))
      %gr__e.permute_1 = aten.permute(%gr__e.weight, [1, 0]) {model.name = "größe.permute[1]"} : tensor<4x4xf32> loc("größe@1"("sample_model.py":10:0))
      %gr__e.addmm_1 = aten.addmm(%gr__e.bias, %gr__e.addmm_0, %gr__e.permute_1) {model.name = "größe.addmm[1]"} : tensor<?x4xf32> loc("größe@1"("sample_model.py":10:0))
      model.yield %gr__e.addmm_1
    } else {
      %tied.permute = aten.permute(%gr__e.weight, [1, 0]) {model.name = "tied.permute"} : tensor<4x4xf32> loc("tied"("sample_model.py":10:0))
      %tied.addmm = aten.addmm(%tied.bias, %mean, %tied.permute) {model.name = "tied.addmm"} : tensor<?x4xf32> loc("tied"("sample_model.py":10:0))
      model.yield %tied.addmm
    } loc("sample_model.py":10:0)
    %mul_0 = aten.mul.Tensor(%cond, 2) {model.name = "mul[0]"} : tensor<?x4xf32> loc("sample_model.py":11:0)
    %as_strided_4 = aten.as_strided(%clone_1, [4], [1], storage_offset = 4) {model.name = "as_strided[4]"} : tensor<4xf32> loc("sample_model.py":9:0)
    %add_1 = aten.add.Tensor(%mul_0, %as_strided_4) {model.name = "add[1]"} : tensor<?x4xf32> loc("sample_model.py":11:0)
    %as_strided_5 = aten.as_strided(%clone_1, [2], [4], storage_offset = 0) {model.name = "as_strided[5]"} : tensor<2xf32> loc("sample_model.py":9:0)
    %sum_1 = aten.sum.dim_IntList(%as_strided_5, []) {model.name = "sum[1]"} : tensor<f32> loc("sample_model.py":11:0)
    %add_2 = aten.add.Tensor(%add_1, %sum_1) {model.name = "add[2]"} : tensor<?x4xf32> loc("sample_model.py":11:0)
    %table = model.get @table : tensor<4xbf16>
    %add_3 = aten.add.Tensor(%add_2, %table) {model.name = "add[3]"} : tensor<?x4xf32> loc("sample_model.py":11:0)
    %lt = aten.lt.Scalar(%cond, -9) {model.name = "lt"} : tensor<?x4xi1> loc("sample_model.py":11:0)
    %scalar_tensor = aten.scalar_tensor(-inf, dtype = f32, device = "cpu") {model.name = "scalar_tensor"} : tensor<f32> loc("sample_model.py":11:0)
    %where = aten.where.self(%lt, %scalar_tensor, %add_3) {model.name = "where"} : tensor<?x4xf32> loc("sample_model.py":11:0)
    %mul_1 = sym.mul(%sym_size, 2) {model.name = "mul[1]"} : i64 loc("sample_model.py":11:0)
    %clone_2 = aten.clone(%where, memory_format = "contiguous_format") {model.name = "clone[2]"} : tensor<?x4xf32> loc("sample_model.py":11:0)
    %view = aten.view(%clone_2, [%mul_1, -1]) {model.name = "view"} : tensor<?x2xf32> loc("sample_model.py":11:0)
    func.return %view, %norm.add_0, %norm.add_2, %norm.add_4, %as_strided_4 : tensor<?x2xf32>, tensor<i64>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
  }
}
