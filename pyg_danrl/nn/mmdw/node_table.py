"""A vector for each node, which gradient descent can change without ruining a good start."""

import torch
from torch import Tensor
from torch.nn.functional import embedding


class NodeTable(torch.nn.Module):
    """The vectors ``start + unit * change``, of which ``change`` is learnt.

    Adam moves every parameter at about the same speed, so each row's ``unit`` is the fraction
    ``speed`` of the typical entry of its start.
    """

    start: Tensor

    def __init__(self, start: Tensor, speed: float, sparse: bool) -> None:
        super().__init__()
        self.speed, self.sparse = speed, sparse
        self.change = torch.nn.Parameter(torch.zeros_like(start))
        self.register_buffer("start", start)

    @torch.no_grad()
    def assign(self, values: Tensor) -> None:
        self.start.copy_(values)
        self.change.zero_()

    def forward(self, index: Tensor | None = None) -> Tensor:
        start = self.start if index is None else self.start[index]
        change = self.change if index is None else embedding(index, self.change, sparse=self.sparse)
        unit = self.speed * start.norm(dim=-1, keepdim=True) / start.size(-1) ** 0.5
        return start.addcmul(unit, change)
