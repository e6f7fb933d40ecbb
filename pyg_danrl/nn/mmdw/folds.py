"""The training labels in folds, so that a node's own label can be hidden from its inputs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from pyg_danrl.data.labels import Labels
from pyg_danrl.inputs.edges import pair_hash
from pyg_danrl.ops.matrix import inverse

NUM_FOLDS = 4  # Each costs a copy of the votes. With fewer, each copy sees too few labels.
VALIDATION_SHARE = 0.125  # Of the labels. They vote like the others, and no loss reads them.
MOST_VALIDATION_LABELS = 400  # Enough to calibrate the probabilities.
BALANCE = 0.25  # Rare classes count for a little more than their share.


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

    @cached_property
    def truth(self) -> Tensor:
        """A row of 0s and 1s for each label."""
        targets = self.labels.targets
        return (targets if self.labels.multi_label else one_hot(targets)).float()

    @cached_property
    def fold(self) -> Tensor:
        return (self.hashes * 1000).long() % NUM_FOLDS

    @cached_property
    def seen(self) -> Tensor:
        """Whether each copy sees each label."""
        return self.fold != torch.arange(NUM_FOLDS + 1, device=self.fold.device)[:, None]

    @cached_property
    def is_learnable(self) -> Tensor:
        """Whether a label's class occurs outside its fold. If not, all inputs speak against it."""
        elsewhere = (self.seen.float() @ self.truth)[self.fold]
        return (elsewhere * self.truth).any(dim=1) | self.labels.multi_label

    @cached_property
    def is_validation(self) -> Tensor:
        return self.hashes < min(VALIDATION_SHARE, MOST_VALIDATION_LABELS / len(self.hashes))

    @cached_property
    def training_places(self) -> Tensor:
        return (self.is_learnable & ~self.is_validation).nonzero()[:, 0]

    @cached_property
    def has_examples(self) -> Tensor:
        """Whether training has a label of each class."""
        return self.truth[self.training_places].any(dim=0) | self.labels.multi_label

    @cached_property
    def shares(self) -> Tensor:
        """Each class's share of the nodes. Differences that chance explains are taken as none."""
        counts = self.weight @ self.truth
        counts = counts.lerp(counts.mean(), (counts.mean() * inverse(counts.var())).clamp(max=1))
        return counts / counts.sum()

    @cached_property
    def cost(self) -> Tensor:
        return self.costs(BALANCE)

    def costs(self, balance: float) -> Tensor:
        """What each label counts. At a ``balance`` of 1, all classes count the same."""
        if self.labels.multi_label:
            return self.weight
        costs = self.weight * self.shares[self.labels.targets] ** -balance
        return costs / costs.mean()
