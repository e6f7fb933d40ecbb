"""The default MMDW's encoder: an unsupervised start, the votes of labels, and a small network."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, ReLU, Sequential
from torch.nn.functional import dropout, normalize

from pyg_danrl.nn.mmdw.batches import Batch
from pyg_danrl.ops.matrix import inverse

MESSAGE_WIDTH = 32
NETWORK_SPEED = 0.1  # Adam moves all weights at one speed, at which it would memorise labels.
BLOCK_SIZE = 2.5  # Of a block, as the network reads it,
NOISY_SIZE = 0.3  # and of those that tell nodes apart, by which it could memorise labels.


class MarginEncoder(torch.nn.Module):
    """``start + eta * (votes @ class_vectors + network)``.

    Each kind of vote counts by its entry of ``vote_weights``. The network reads the node's blocks,
    and a message from each of a few neighbours.
    """

    start: Tensor
    centre: Tensor
    scale: Tensor
    class_vectors: Tensor
    vote_weights: Tensor

    def __init__(
        self,
        width: int,
        neighbor_width: int,
        prior: list[float],
        num_classes: int,
        options: Mapping[str, Any],
    ) -> None:
        super().__init__()
        dim, hidden = options["embedding_dim"], options["hidden_channels"]
        self.eta, self.dropout = options["eta"], options["dropout"]
        self.register_buffer("start", torch.zeros(width, dim))
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.register_buffer("class_vectors", torch.zeros(num_classes, dim))
        self.register_buffer("vote_weights", torch.tensor(prior))
        self.message = Sequential(
            Linear(neighbor_width, MESSAGE_WIDTH), ReLU(), Linear(MESSAGE_WIDTH, MESSAGE_WIDTH)
        )
        self.first = Linear(width + MESSAGE_WIDTH, hidden)
        self.second = Linear(hidden, hidden)
        self.output = Linear(hidden, dim)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        for layer in self.modules():
            if isinstance(layer, Linear):
                layer.reset_parameters()
        # The inputs are a few blocks of unit rows, not columns of unit variance.
        self.first.weight.normal_(std=0.15)
        next(self.message.parameters()).normal_(std=0.7)
        for parameter in self.output.parameters():
            parameter.zero_()

    @torch.no_grad()
    def standardize(self, sample: Mapping[str, Tensor]) -> None:
        """Centre the blocks, of which these are some rows, and give them all one size."""
        noisy = ("random projection", "structure" if "features" in sample else "")
        scales = []
        for name, block in sample.items():
            spread = block.std(dim=0, correction=0)
            # Half of full whitening, which would blow up the noise in the last components.
            scale = inverse((spread + 0.05 * spread.mean()).sqrt())
            size = NOISY_SIZE if name in noisy else BLOCK_SIZE
            scales.append(size * scale * inverse((scale * spread).norm(dim=0, keepdim=True)))
        self.scale.copy_(torch.cat(scales))
        self.centre.copy_(torch.cat([block.mean(dim=0) for block in sample.values()]))

    def starts(self, rows: Tensor) -> Tensor:
        """The embeddings that no label has touched."""
        return normalize(rows.to(self.start.dtype) @ self.start, eps=1e-4)

    def forward(self, batch: Batch, drop: bool = False) -> Tensor:
        rows, votes, neighbors, shares = (part.to(self.start.dtype) for part in batch)
        messages = (shares[:, :, None] * self.message(neighbors).relu()).sum(dim=1)
        standardized = dropout((rows - self.centre) * self.scale, self.dropout / 4, drop)
        hidden = self.first(torch.cat([standardized, messages], dim=1)).relu()
        hidden = dropout(hidden, self.dropout, drop)
        change = NETWORK_SPEED * self.output(hidden + self.second(hidden).relu())
        voted = (self.vote_weights[:, None] * votes).sum(dim=1) @ self.class_vectors
        return self.starts(rows) + self.eta * (voted + change)

    def penalty(self) -> Tensor:
        """Half the squared size of the change."""
        return self.output.weight.square().sum() / 2
