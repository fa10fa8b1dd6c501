"""A model that is right in float32 and silently wrong in float16.

torchparity check examples/overflow.py:build --on export,bf16,fp16
"""

import torch
from torch import nn


class RMSNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(width))

    def forward(self, x):
        power = x.square().mean(-1, keepdim=True)
        return self.gain * x * torch.rsqrt(power + 1e-6)


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = RMSNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, 64), nn.GELU(), nn.Linear(64, width))

    def forward(self, x):
        return x + self.mlp(self.norm(x))


class Classifier(nn.Module):
    def __init__(self, width=16, depth=3):
        super().__init__()
        self.blocks = nn.Sequential(*(Block(width) for _ in range(depth)))
        self.head = nn.Linear(width - 1, 5)

    def forward(self, x):
        return self.head(self.blocks(x)[..., 1:])


def build():
    x = torch.randn(4, 10, 16)
    x[:, 0, 0] = 400  # one outlier feature in the first token, as large language models have
    return Classifier().eval(), (x,)
