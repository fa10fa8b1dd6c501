"""Small healthy models of the common families. Each builder returns `(module, args)`."""

import itertools

import torch
import torch.nn.functional as F
from torch import nn


def vgg():
    """Thirteen convolutions with ReLU and max-pool: many chances for a kink to flip."""
    layers, channels = [], 3
    for width, depth in [(16, 2), (24, 2), (32, 3), (40, 3), (48, 3)]:
        for _ in range(depth):
            layers += [nn.Conv2d(channels, width, 3, padding=1), nn.ReLU()]
            nn.init.kaiming_normal_(layers[-2].weight)
            channels = width
        layers.append(nn.MaxPool2d(2))
    model = nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0.2), nn.Linear(48 * 4, 10))
    return model, (torch.randn(2, 3, 64, 64),)


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv1, self.conv2 = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        self.bn1, self.bn2 = _batch_norm(width), _batch_norm(width)

    def forward(self, x):
        return F.relu(x + self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x))))))


def _batch_norm(width):
    norm = nn.BatchNorm2d(width)
    nn.init.uniform_(norm.weight, 0.5, 1.5)
    nn.init.normal_(norm.running_mean, std=0.2)
    nn.init.uniform_(norm.running_var, 0.1, 0.6)
    return norm


def resnet():
    stem = [nn.Conv2d(3, 16, 3), _batch_norm(16), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10)]
    return nn.Sequential(*stem, Residual(16), Residual(16), *head), (torch.randn(4, 3, 26, 26),)


class Layer(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.drop = nn.Dropout(0.1)
        for norm in (self.norm1, self.norm2):
            nn.init.uniform_(norm.weight, 0.5, 1.5)

    def forward(self, x, bias):
        q, k, v = (f(x).unflatten(-1, (4, -1)).transpose(1, 2) for f in (self.q, self.k, self.v))
        weights = (q @ k.transpose(-1, -2) / q.shape[-1] ** 0.5 + bias).softmax(-1)
        x = self.norm1(x + self.out((self.drop(weights) @ v).transpose(1, 2).flatten(2)))
        return self.norm2(x + self.drop(self.down(F.gelu(self.up(x)))))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(50, 64)
        self.layers = nn.ModuleList(Layer(64, hidden) for hidden in (96, 128, 160))
        self.head = nn.Linear(64, 50)
        self.head.weight = self.embed.weight

    def forward(self, ids, mask):
        x = self.embed(ids)
        bias = (1 - mask[:, None, None].to(x.dtype)) * torch.finfo(x.dtype).min
        for layer in self.layers:
            x = layer(x, bias)
        logits = self.head(x)
        return {"logits": logits, "best": logits.argmax(-1)}


def _padding():
    return torch.arange(12) >= torch.tensor([[12], [7], [3]])


def encoder():
    """Attention written out, with an additive padding mask, tied weights and an argmax."""
    return Encoder(), (torch.randint(50, (3, 12)), (~_padding()).long())


def transformer():
    layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
    return nn.TransformerEncoder(layer, 2), (torch.randn(3, 12, 32), None, _padding())


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.inlet = nn.Linear(12, 16)
        self.rnn = kind(16, 32, 2, batch_first=True, dropout=0.1, bidirectional=True)
        self.head = nn.Linear(64, 5)

    def forward(self, x):
        return self.head(self.rnn(self.inlet(x))[0])


def lstm():
    return Recurrent(nn.LSTM), (torch.randn(3, 20, 12),)


def gru():
    return Recurrent(nn.GRU), (torch.randn(3, 20, 12),)


class Vae(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(64, 48), nn.ReLU(), nn.Linear(48, 16))
        self.decode = nn.Sequential(nn.Linear(8, 40), nn.GELU(), nn.Linear(40, 64))

    def forward(self, x):
        mean, log_var = self.encode(x).chunk(2, -1)
        rebuilt = self.decode(mean + torch.randn_like(mean) * (log_var / 2).exp())
        divergence = (mean**2 + log_var.exp() - 1 - log_var).sum(-1).mean() / 2
        return rebuilt, F.mse_loss(rebuilt, x) + divergence


def vae():
    return Vae(), (torch.randn(16, 64),)


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        widths = itertools.pairwise([24, 32, 32])
        self.inlet = nn.Sequential(*(nn.Linear(*pair) for pair in widths))
        self.gate = nn.Linear(32, 8)
        self.experts = nn.Parameter(torch.randn(8, 32, 32) / 6)

    def forward(self, x):
        x = self.inlet(x)
        weights, chosen = self.gate(x).softmax(-1).topk(2)
        return torch.einsum("tk,ti,tkio->to", weights, x, self.experts[chosen])


def experts():
    """Top-k routing, which rounding can change."""
    return Experts(), (torch.randn(128, 24),)


MODELS = [vgg, resnet, encoder, transformer, lstm, gru, vae, experts]
