"""The default DANRL-ANE's two losses on walks."""

import math

import torch
from torch import Tensor
from torch.nn.functional import softplus

SHARED_NEGATIVES = 256  # Nodes share their negatives in groups this large, which bounds the cost.


def walk_losses(
    z: Tensor,  # [num_visited, dim]
    walks: Tensor,  # [num_walks, walk_length], as rows of z
    crossings: Tensor,  # [num_walks, walk_length - 1]: 1 at each step over a hidden edge
    negatives: Tensor,  # [num_negatives, dim]
    scale: Tensor,
    window: int,
    num_negative_samples: int,
) -> tuple[Tensor, Tensor]:
    """The mean skip-gram loss, and the mean first-order loss.

    Both are equation 11's softmax, with its denominator estimated from the negatives. Only pairs
    with one hidden edge between them count: the encoder is shown the other edges.
    """
    groups = math.ceil(len(negatives) / SHARED_NEGATIVES)
    parts = zip(z.tensor_split(groups), (scale * negatives).tensor_split(groups), strict=True)
    crowd = torch.cat([(own @ others.T).logsumexp(dim=1) for own, others in parts])
    crowd = crowd + math.log(num_negative_samples * groups / len(negatives))

    passed = torch.nn.functional.pad(crossings.cumsum(dim=1), (1, 0))
    position = torch.arange(walks.size(1), device=walks.device)
    distance = position - position[:, None]
    counts = (passed[:, None] - passed[:, :, None] == 1) & (distance <= window)
    counts &= walks[:, None] != walks[:, :, None]

    visited = z.index_select(0, walks.flatten()).view(*walks.shape, z.size(1))
    scores, crowd = scale * (visited @ visited.mT), crowd[walks]
    losses = softplus(crowd[:, :, None] - scores) + softplus(crowd[:, None] - scores)
    context, edge = counts & (distance > 1), counts & (distance == 1)
    skip_gram, first_order = ((losses * m).sum() / m.sum().clamp(min=1) for m in (context, edge))
    return skip_gram, first_order
