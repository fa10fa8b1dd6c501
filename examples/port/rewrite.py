"""model.py with fused attention, and a fault: the fused call is given the wrong scale.

torchparity check examples/port/model.py:build --on module=examples/port/rewrite.py:Net
"""

import model
from torch.nn import functional as F


class FusedAttention(model.Attention):
    def forward(self, tokens):
        qkv = self.qkv(self.norm(tokens)).unflatten(-1, (3, self.heads, -1))
        scale = tokens.shape[-1] ** -0.5
        mixed = F.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4), scale=scale)
        return tokens + self.proj(mixed.transpose(1, 2).flatten(2))


class Net(model.Net):
    def __init__(self, width=8, classes=10):
        super().__init__(width, classes)
        self.attention = FusedAttention(2 * width, heads=4)
