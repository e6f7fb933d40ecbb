"""Layers and tables that learn a change to a good start."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

_TABLE_PACE = 0.1

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "softsign": functional.softsign,
    "relu": functional.relu,
    "leaky_relu": functional.leaky_relu,
}


def centred_sigmoid(x: Tensor) -> Tensor:
    """Shifted and scaled to pass small values unchanged, as an identity start needs."""
    return 4 * torch.sigmoid(x) - 2


class Layer(torch.nn.Module):
    """An affine map with the weight ``start + pace * change``, of which ``change`` is learnt.

    Adam moves every parameter at about the same speed, so ``pace`` says how far each entry may
    stray from a good start. Without a start, ``change`` is the weight itself, drawn at random.
    """

    start: Tensor | None
    pace: Tensor | None

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.change = torch.nn.Parameter(torch.empty(in_channels, out_channels))
        self.bias_change = torch.nn.Parameter(torch.empty(out_channels))
        self.bias_pace = 1.0
        self.register_buffer("start", None)
        self.register_buffer("pace", None)

    def anchor(self, start: Tensor, pace: Tensor) -> None:
        self.start, self.pace, self.bias_pace = start, pace, pace.min().item()

    def reset_parameters(self) -> None:
        torch.nn.init.zeros_(self.bias_change)
        if self.start is None:
            torch.nn.init.xavier_uniform_(self.change)
        else:
            torch.nn.init.zeros_(self.change)

    @property
    def weight(self) -> Tensor:
        if self.start is None or self.pace is None:
            return self.change
        return self.start.addcmul(self.pace, self.change)

    @property
    def bias(self) -> Tensor:
        return self.bias_pace * self.bias_change

    def forward(self, x: Tensor) -> Tensor:
        return torch.addmm(self.bias, x, self.weight)


def zero_embedding(num_nodes: int, dim: int, sparse: bool) -> torch.nn.Embedding:
    table = torch.zeros(num_nodes, dim)
    return torch.nn.Embedding.from_pretrained(table, freeze=False, sparse=sparse)


class Table(torch.nn.Module):
    """A vector ``start + pace * change`` for each node, with a pace to suit the start's scale."""

    start: Tensor
    pace: Tensor

    def __init__(self, num_nodes: int, dim: int, sparse: bool) -> None:
        super().__init__()
        self.change = zero_embedding(num_nodes, dim, sparse)
        self.register_buffer("start", torch.zeros(num_nodes, dim))
        self.register_buffer("pace", torch.zeros(num_nodes, 1))

    @torch.no_grad()
    def assign(self, values: Tensor) -> None:
        self.start.copy_(values)
        self.pace.copy_(_TABLE_PACE * values.norm(dim=1, keepdim=True) / values.size(1) ** 0.5)
        self.change.weight.zero_()

    def forward(self, index: Tensor | None = None) -> Tensor:
        if index is None:
            return self.start.addcmul(self.pace, self.change.weight)
        return self.start[index].addcmul(self.pace[index], self.change(index))

    def mean(self, bags: Tensor) -> tuple[Tensor, Tensor]:
        """The mean vector of each row of ``bags``, now and at the start, without gathering them."""
        start = functional.embedding_bag(bags, self.start, mode="mean")
        weights, table = self.pace[bags, 0] / bags.size(1), self.change
        change = functional.embedding_bag(
            bags, table.weight, mode="sum", sparse=table.sparse, per_sample_weights=weights
        )
        return start + change, start
