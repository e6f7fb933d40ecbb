"""DANRL-ANE's skip-gram loss on whole walks."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding, softplus

_CHUNK_NODES = 2048


def context_pairs(walk_length: int, window: int, device: torch.device | None = None) -> Tensor:
    """Which positions of a walk are each other's context: those 1 to ``window`` apart."""
    position = torch.arange(walk_length, device=device)
    distance = (position[:, None] - position).abs()
    return (distance > 0) & (distance <= window)


class WalkScores(torch.autograd.Function):
    """``z[walks] @ z[walks].mT``, a few walks at a time so that their rows stay in the cache."""

    @staticmethod
    def forward(ctx: Any, z: Tensor, walks: Tensor) -> Tensor:
        ctx.save_for_backward(z, walks)
        ctx.chunk = _CHUNK_NODES // walks.size(1) + 1
        parts = (embedding(part, z) for part in walks.split(ctx.chunk))
        return torch.cat([rows @ rows.mT for rows in parts])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        z, walks = ctx.saved_tensors
        total = torch.zeros_like(z)
        parts = zip(walks.split(ctx.chunk), (grad + grad.mT).split(ctx.chunk), strict=True)
        for part, weights in parts:
            total.index_add_(0, part.flatten(), (weights @ embedding(part, z)).flatten(0, 1))
        return total, None


def skip_gram(
    z: Tensor,  # [num_rows, dim]
    walks: Tensor,  # [num_walks, walk_length], rows of z
    contexts: Tensor | None,  # [num_walks, walk_length, dim]; None ties them to z
    negatives: Tensor,  # [num_negatives, dim]
    window: int,
    num_negative_samples: int,
    logit: Callable[[Tensor], Tensor],
) -> Tensor:
    """Equation 12, summed over the walks. All centres share the same negatives."""
    pairs = context_pairs(walks.size(1), window, z.device).to(z.dtype)
    scores = WalkScores.apply(z, walks) if contexts is None else embedding(walks, z) @ contexts.mT
    positive = (softplus(-logit(scores)).sum(dim=0) * pairs).sum()

    pairs_of_row = z.new_zeros(len(z))
    pairs_of_row.index_add_(0, walks.flatten(), pairs.sum(dim=1).repeat(len(walks)))
    negative = pairs_of_row @ softplus(logit(z @ negatives.T)).mean(dim=1)
    return positive + num_negative_samples * negative
