"""DANRL-ANE's skip-gram loss on whole walks."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import softplus


def context_pairs(walk_length: int, window: int, device: torch.device | None = None) -> Tensor:
    """Which positions of a walk are each other's context: those 1 to ``window`` apart."""
    position = torch.arange(walk_length, device=device)
    distance = (position[:, None] - position).abs()
    return (distance > 0) & (distance <= window)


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
    centres = z.index_select(0, walks.flatten()).view(*walks.shape, z.size(1))
    scores = centres @ (centres if contexts is None else contexts).mT
    positive = (softplus(-logit(scores)).sum(dim=0) * pairs).sum()

    pairs_of_row = z.new_zeros(len(z))
    pairs_of_row.index_add_(0, walks.flatten(), pairs.sum(dim=1).repeat(len(walks)))
    negative = pairs_of_row @ softplus(logit(z @ negatives.T)).mean(dim=1)
    return positive + num_negative_samples * negative
