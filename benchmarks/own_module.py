"""A user's torch module, for `model=module`."""

from torch import nn


class Network(nn.Sequential):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(nn.Linear(inputs, 16), nn.Tanh(), nn.Linear(16, outputs))
