"""Torch modules as a user would write them, under an import path."""

import torch
from torch import nn


class Normed(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.first, self.norm = nn.Linear(inputs, 5), nn.LayerNorm(5)
        self.last = nn.Linear(5, outputs)

    def forward(self, x):
        return self.last(self.norm(self.first(x)).tanh())


class Embedded(nn.Module):
    """The widest feature goes through an embedding."""

    def __init__(self, inputs, outputs, columns):
        super().__init__()
        self.span = max(columns.values(), key=lambda span: span.stop - span.start)
        self.embedding = nn.Embedding(self.span.stop - self.span.start, 4)
        self.layers = nn.Sequential(
            nn.Linear(inputs + 4, 16), nn.LayerNorm(16), nn.ReLU(), nn.Linear(16, outputs)
        )

    def forward(self, x):
        return self.layers(torch.cat([x, self.embedding(x[:, self.span].argmax(dim=1))], dim=1))


def batch_normed(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 4), nn.BatchNorm1d(4), nn.Linear(4, outputs))
