"""Models for tests and benchmarks. Each builder returns (model, args, kwargs), the same on every call."""

import torch
from torch import nn


class ImageBlock(nn.Module):
    def __init__(self, channels_in, channels_out):
        super().__init__()
        self.conv = nn.Conv2d(channels_in, channels_out, 3, padding=1)
        self.relu = nn.ReLU()

    def forward(self, x):
        return self.relu(self.conv(x))


class FinalBlock(nn.Module):
    def forward(self, a, b):
        return a + b


class TwoBlocks(nn.Module):
    def __init__(self):
        super().__init__()
        self.image_block1 = ImageBlock(3, 4)
        self.image_block2 = ImageBlock(4, 4)
        self.final_block = FinalBlock()

    def forward(self, x):
        first = self.image_block1(x)
        return self.final_block(first, self.image_block2(first))


def two_blocks():
    torch.manual_seed(0)
    return TwoBlocks().eval(), (torch.randn(1, 3, 8, 8),), {}


def _transformers():
    import transformers

    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)
    return transformers


def _tokens():
    return (torch.randint(0, 100, (1, 16)),)


def gpt2(layers=2):
    hf = _transformers()
    config = hf.GPT2Config(
        n_layer=layers, n_embd=32, n_head=4, vocab_size=128, n_positions=64, use_cache=False
    )
    return hf.GPT2LMHeadModel(config).eval(), _tokens(), {}


def llama(layers=2):
    hf = _transformers()
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = hf.LlamaConfig(num_hidden_layers=layers, vocab_size=128, use_cache=False, **sizes)
    return hf.LlamaForCausalLM(config).eval(), _tokens(), {}


def bert(layers=2):
    hf = _transformers()
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4}
    model = hf.BertModel(hf.BertConfig(num_hidden_layers=layers, vocab_size=128, **sizes))
    return model.eval(), _tokens(), {"attention_mask": torch.tensor([[1] * 12 + [0] * 4])}


def vit(layers=2):
    hf = _transformers()
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4}
    model = hf.ViTModel(hf.ViTConfig(num_hidden_layers=layers, image_size=32, patch_size=8, **sizes))
    return model.eval(), (torch.randn(1, 3, 32, 32),), {}


def resnet(depths=(1, 1)):
    """A narrow ResNet with varied batch-norm statistics; depths=(3, 4, 6, 3) has the layers of ResNet-50."""
    hf = _transformers()
    widths = [16 * 2**stage for stage in range(len(depths))]
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=widths, depths=list(depths), num_labels=10)
    model = hf.ResNetForImageClassification(config).eval()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.running_mean.normal_(0, 0.1)
            module.running_var.uniform_(0.5, 1.5)
    return model, (torch.randn(1, 3, 64, 64),), {}


NARROW = {"gpt2": gpt2, "llama": llama, "bert": bert, "vit": vit, "resnet": resnet}
BENCHMARKED = {
    "GPT-2 x12": lambda: gpt2(12),
    "Llama x32": lambda: llama(32),
    "ResNet-50": lambda: resnet((3, 4, 6, 3)),
}
