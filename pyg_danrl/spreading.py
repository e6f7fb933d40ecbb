"""Decides how much of each class's max-margin bias an unlabelled node receives."""

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from pyg_danrl.factorization import WalkMatrix

_STEPS = 6
_NEIGHBOR_WEIGHT = 0.15  # Extra, for the first step.
_BALANCING_ROUNDS = 2
_GUESS_WEIGHT = 0.25  # Of the SVM's guess at an unlabelled node, where a label has 1.
_GUESS_SHARPNESS = 3.0


def class_shares(
    adjacency: sp.csr_array, m: WalkMatrix, targets: Tensor, scores: Tensor, *, attributed: bool
) -> Tensor:
    """For each node, the share of each class among the labels and guesses that short walks meet.

    ``targets`` is one-hot at the labelled nodes and zero elsewhere. ``scores`` are the SVM's.
    """
    guesses = (_GUESS_SHARPNESS * scores).softmax(dim=1)
    votes = targets.where(targets.any(dim=1, keepdim=True), _GUESS_WEIGHT * guesses)
    # Walks end at hubs most often, which would otherwise outvote everyone.
    votes *= torch.from_numpy(np.diff(adjacency.indptr)).to(votes).clamp(min=1).rsqrt()[:, None]
    shares = normalize(m.matmul(votes, _STEPS) + _NEIGHBOR_WEIGHT * m.matmul(votes, 1), p=1)

    sizes = targets.sum(dim=0)
    if sizes.min() == sizes.max():  # Equal counts were chosen, and say nothing of the sizes.
        sizes = guesses.sum(dim=0)
    for _ in range(_BALANCING_ROUNDS):  # Or large classes would swallow small ones.
        shares = normalize(shares * sizes / shares.sum(dim=0).clamp(min=1e-6), p=1)
    return shares if attributed else _settle_stranded(adjacency, targets, shares)


def _settle_stranded(adjacency: sp.csr_array, targets: Tensor, shares: Tensor) -> Tensor:
    """Where a component has no label, guesses are noise. It gets small components' usual class."""
    component = torch.from_numpy(connected_components(adjacency)[1]).long().to(targets.device)
    reached = component.bincount(targets.sum(dim=1))[component] > 0
    usual = (component.bincount().to(targets).rsqrt()[component] @ targets).argmax()
    return shares.where(reached[:, None], one_hot(usual, targets.size(1)))
