"""The default encoder: a good linear start, and learnt changes to it."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, ModuleList, functional
from torch.nn.functional import normalize

CHANGE_SPEED = 0.15  # Adam moves all weights at one speed, at which these would memorise edges.


class Encoder(torch.nn.Module):
    """Maps the blocks, side by side, to unit embeddings. It begins as ``inputs @ start``."""

    start: Tensor

    def __init__(
        self, widths: Sequence[int], dim: int, hidden_channels: Sequence[int], activation: str
    ) -> None:
        super().__init__()
        self.widths, self.activation = list(widths), activation
        self.register_buffer("start", torch.zeros(sum(widths), dim))
        self.change = Linear(sum(widths), dim, bias=False)
        sizes = [sum(widths), *hidden_channels, dim] if hidden_channels else []
        self.layers = ModuleList(Linear(*shape) for shape in pairwise(sizes))

    @torch.no_grad()
    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            parameter.zero_()
        for number, layer in enumerate(self._hidden_layers):
            # The inputs are a few blocks of unit rows, not columns of unit variance.
            layer.weight.normal_(std=(layer.in_features if number else len(self.widths)) ** -0.5)

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = inputs = inputs.to(self.start.dtype)
        z = inputs @ self.start.add(self.change.weight.T, alpha=CHANGE_SPEED)
        if self.layers:
            for layer in self._hidden_layers:
                hidden = getattr(functional, self.activation)(layer(hidden))
            z = z.add(self.layers[-1](hidden), alpha=CHANGE_SPEED)
        # A node of which nothing is known has a degree block of 0, and gets no direction at all.
        degree = inputs.split(self.widths, dim=1)[-2]
        return z * ((degree > 0) / z.norm(dim=1, keepdim=True).clamp(min=1e-4))

    def penalty(self) -> Tensor:
        """Half the squared size of the changes."""
        changes: list[Any] = [layer.weight for layer in (self.change, *list(self.layers)[-1:])]
        return torch.stack([change.square().sum() for change in changes]).sum() / 2

    def drift(self, inputs: Tensor, z: Tensor) -> Tensor:
        """The mean squared distance of the embeddings ``z`` of ``inputs`` from their start."""
        start = normalize(inputs.to(self.start.dtype) @ self.start, eps=1e-4)
        return (z - start).square().sum(dim=1).mean()

    @property
    def _hidden_layers(self) -> list[Any]:
        return list(self.layers)[:-1]
