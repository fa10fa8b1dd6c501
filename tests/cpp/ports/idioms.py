import torch
from torch import nn


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(4, 4))

    def forward(self, x):
        return x * (x @ self.weight).sigmoid()


class Tracker(nn.Module):
    def __init__(self, momentum):
        super().__init__()
        self.momentum = momentum
        self.register_buffer("mean", torch.zeros(4))

    def forward(self, x):
        if self.training:
            self.mean.lerp_(x.detach().mean((0, 1)), self.momentum)


class Mixer(nn.Module):
    def __init__(self, width, momentum=0.25, hidden=(6, 4)):
        super().__init__()
        self.gain = 2.0
        self.gate = Gate()
        self.attention = nn.MultiheadAttention(width, 2, batch_first=True)
        self.layers = nn.ModuleList(map(nn.Linear, (width, *hidden), hidden))
        self.tracker = Tracker(momentum)
        self.dropout = nn.Dropout(0.5)
        self.register_buffer("ramp", torch.arange(4.0), persistent=False)

    def forward(self, x, padding=None, shift=0.5, extras=()):
        x = self.gate(x + self.ramp + shift)
        x, weights = self.attention(x, x, x, padding)
        self.tracker(x)
        layers = []
        for layer in self.layers:
            x = layer(x).tanh()
            layers.append(x)
        return {"out": self.dropout(sum(extras, x)) * self.gain, "map": weights, "all": layers}
