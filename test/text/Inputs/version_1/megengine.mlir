builtin.module attributes {model.version = 1 : i64, model.capture = "megengine", model.weights = "megengine.safetensors"} {
  model.scope "conv" = "megengine.module.Conv2d"
  model.scope "bn" = "megengine.module.BatchNorm2d"
  model.scope "fc" = "megengine.module.Linear"
  model.param @conv.weight : tensor<3x2x3x3xf32>
  model.param @conv.bias : tensor<1x3x1x1xf32>
  model.param @bn.weight : tensor<1x3x1x1xf32>
  model.param @fc.weight : tensor<2x12xf32>
  model.param @fc.bias : tensor<2xf32>
  func.func @forward(%arg_0: tensor<1x2x4x4xf32>) -> tensor<1x2xf32> attributes {model.inputs = ["arg_0"]} {
    %conv.weight = model.get @conv.weight : tensor<3x2x3x3xf32>
    %conv.Convolution = mge.Convolution(%arg_0, %conv.weight) {model.name = "conv.Convolution"} : tensor<1x3x2x2xf32> loc("conv"("net.py":27:0))
    %conv.bias = model.get @conv.bias : tensor<1x3x1x1xf32>
    %conv.ADD = mge.Elemwise(%conv.bias, %conv.Convolution, mode = "ADD") {model.name = "conv.ADD"} : tensor<1x3x2x2xf32> loc("conv"("net.py":27:0))
    %bn.weight = model.get @bn.weight : tensor<1x3x1x1xf32>
    %bn.BatchNorm = mge.BatchNorm(%conv.ADD, %bn.weight, %conv.bias, %conv.bias, %bn.weight, eps = 1.0e-05) {model.name = "bn.BatchNorm"} : tensor<1x3x2x2xf32> loc("bn"("net.py":27:0))
    %RELU = mge.Elemwise(%bn.BatchNorm, mode = "RELU") {model.name = "RELU"} : tensor<1x3x2x2xf32> loc("net.py":27:0)
    %Reshape = mge.Reshape(%RELU, shape = [1, -1]) {model.name = "Reshape"} : tensor<1x12xf32> loc("net.py":27:0)
    %fc.weight = model.get @fc.weight : tensor<2x12xf32>
    %fc.MatrixMul = mge.MatrixMul(%Reshape, %fc.weight, transpose_b = true) {model.name = "fc.MatrixMul"} : tensor<1x2xf32> loc("fc"("net.py":27:0))
    %fc.bias = model.get @fc.bias : tensor<2xf32>
    %fc.ADD = mge.Elemwise(%fc.bias, %fc.MatrixMul, mode = "ADD") {model.name = "fc.ADD"} : tensor<1x2xf32> loc("fc"("net.py":27:0))
    func.return %fc.ADD : tensor<1x2xf32>
  }
}
