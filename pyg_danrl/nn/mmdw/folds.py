"""The training labels in folds, so that a node's own label can be hidden from its inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from pyg_danrl.data.labels import Labels
from pyg_danrl.inputs.edges import pair_hash
from pyg_danrl.ops.matrix import inverse
from pyg_danrl.ops.modes import plain_mode

NUM_FOLDS = 4  # Each costs a copy of the votes. With fewer, each copy sees too few labels.
VALIDATION_SHARE = 0.2  # Of the labels. They vote like the others, and no loss reads them.
MOST_VALIDATION_LABELS = 400  # Enough to calibrate the probabilities.
BALANCE = 0.25  # Rare classes count for a little more than their share.


def _kept(compute: Callable[[Any], Tensor]) -> cached_property[Tensor]:
    """Training may meet the result later, so the first caller's mode must leave no trace in it."""
    return cached_property(plain_mode()(compute))


@dataclass(frozen=True, eq=False)
class Folds:
    """Copy ``k`` of anything has not seen fold ``k``. One more copy, the last, has seen all."""

    labels: Labels
    hashes: Tensor  # They decide each label's fold, which therefore stays as labels are added.
    weight: Tensor  # Of each label. It undoes a bias in how the labels were sampled.

    @classmethod
    def deal(cls, labels: Labels, seed: int) -> Self:
        hashes = pair_hash(labels.nodes, labels.nodes, seed)
        return cls(labels, hashes, torch.ones_like(hashes))

    @_kept
    def truth(self) -> Tensor:
        """A row of 0s and 1s for each label."""
        targets = self.labels.targets
        return (targets if self.labels.multi_label else one_hot(targets)).float()

    @_kept
    def fold(self) -> Tensor:
        return (self.hashes * 1000).long() % NUM_FOLDS

    @_kept
    def seen(self) -> Tensor:
        """Whether each copy sees each label."""
        return self.fold != torch.arange(NUM_FOLDS + 1, device=self.fold.device)[:, None]

    @_kept
    def is_learnable(self) -> Tensor:
        """Whether a label's class occurs outside its fold. If not, all inputs speak against it."""
        elsewhere = (self.seen.float() @ self.truth)[self.fold]
        return (elsewhere * self.truth).any(dim=1) | self.labels.multi_label

    @_kept
    def is_validation(self) -> Tensor:
        return self.hashes < min(VALIDATION_SHARE, MOST_VALIDATION_LABELS / len(self.hashes))

    @_kept
    def training_places(self) -> Tensor:
        return (self.is_learnable & ~self.is_validation).nonzero()[:, 0]

    @_kept
    def has_examples(self) -> Tensor:
        """Whether training has a label of each class."""
        return self.truth[self.training_places].any(dim=0) | self.labels.multi_label

    @_kept
    def shares(self) -> Tensor:
        """Each class's share of the nodes. Differences that chance explains are taken as none."""
        counts = self.weight @ self.truth
        counts = counts.lerp(counts.mean(), (counts.mean() * inverse(counts.var())).clamp(max=1))
        return counts / counts.sum()

    @_kept
    def cost(self) -> Tensor:
        return self.costs(BALANCE)

    def costs(self, balance: float) -> Tensor:
        """What each label counts. At a ``balance`` of 1, all classes count the same."""
        if self.labels.multi_label:
            return self.weight
        costs = self.weight * self.shares[self.labels.targets] ** -balance
        return costs / costs.mean()
