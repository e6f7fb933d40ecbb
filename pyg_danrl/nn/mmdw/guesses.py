"""A first guess at every node's class, by ridge regression."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from pyg_danrl.nn.mmdw.folds import Folds
from pyg_danrl.ops.linalg import least_squares
from pyg_danrl.ops.matrix import inverse, row_blocks

RIDGE = 2.0
SHARPNESS = 2.0  # Turns standardised scores into rough probabilities.
PLENTY_OF_LABELS = 500  # With more, it can also learn from what does not last along a walk.


@dataclass(frozen=True, eq=False)
class Guesser:
    """A linear classifier of the starts for each copy of the ``folds``."""

    folds: Folds
    centre: Tensor
    projection: Tensor  # Keeps what lasts along a walk. The rest is mostly noise to few labels.
    weights: Tensor  # [num_copies, dim + 1, num_classes]

    @classmethod
    def fit(cls, folds: Folds, rows: Tensor, sample: Tensor, context: Tensor) -> Self:
        """From the labelled nodes' starts, a ``sample``'s, and the mean along a walk from those."""
        folds, centre = _reweighted(folds, rows, sample), sample.mean(dim=0)
        projection = least_squares(sample - centre, context - centre, len(sample) / len(centre))
        projection.diagonal().add_(len(rows) / (len(rows) + PLENTY_OF_LABELS))
        rows, sample = (normalize((x - centre) @ projection) for x in (rows, sample))
        weights = _ridge(folds, rows, folds.cost, RIDGE)
        if not folds.labels.multi_label:
            weights = _sharpened(weights, pad(sample, (0, 1), value=1))
        return cls(folds, centre, projection, weights)

    def __call__(self, starts: Tensor) -> Tensor:
        """Rough probabilities in half precision, of shape ``[num_nodes, num_copies, classes]``."""
        (copies, _, classes), multi_label = self.weights.shape, self.folds.labels.multi_label
        guesses = starts.new_empty(len(starts), copies, classes, dtype=torch.half)
        for rows in row_blocks(len(starts), max(copies * classes, starts.size(1))):
            x = normalize((starts[rows].float() - self.centre) @ self.projection)
            scores = (pad(x, (0, 1), value=1) @ self.weights).transpose(0, 1)
            guesses[rows] = scores.clamp(0, 1) if multi_label else scores.softmax(dim=2)
        return guesses


def _reweighted(folds: Folds, rows: Tensor, sample: Tensor) -> Folds:
    """Weighs the labels until their guessed classes have the shares of a ``sample`` of nodes.

    Labels that were drawn at random keep weights near 1. A class that was favoured gets less.
    """
    if folds.labels.multi_label:
        return folds
    weights = _ridge(folds, rows, folds.costs(balance=1), ridge=1)
    others = pad(sample, (0, 1), value=1)
    weights, held_out = _sharpened(weights, others), torch.empty_like(folds.truth)
    for copy, unseen in zip(weights, ~folds.seen, strict=True):
        held_out[unseen] = (pad(rows[unseen], (0, 1), value=1) @ copy).softmax(dim=1)
    overall, weight = (others @ weights[:-1]).softmax(dim=2).mean(dim=(0, 1)), folds.weight
    for _ in range(3):  # Further rounds would fit noise.
        among_labels, doubt = weight @ held_out / weight.sum(), 1 / len(rows)
        ratio = folds.truth @ ((overall + doubt) / (among_labels + doubt))
        weight = weight * ratio.where(folds.is_learnable, 1)
    return replace(folds, weight=weight / weight.mean())


def _ridge(folds: Folds, rows: Tensor, costs: Tensor, ridge: float) -> Tensor:
    """Each copy's regression, on the labels that it sees."""
    parts = []
    for unseen in ~folds.seen:
        x = pad(rows[unseen], (0, 1), value=1)
        parts.append((x * costs[unseen, None]).T @ torch.cat([x, folds.truth[unseen]], dim=1))
    products = torch.stack(parts)
    grams, sums = (products.sum(dim=0) - products).tensor_split([rows.size(1) + 1], dim=2)
    grams.diagonal(dim1=1, dim2=2).mul_(1 + 1e-5).add_(ridge)
    return torch.linalg.solve(grams, sums)


def _sharpened(weights: Tensor, sample: Tensor) -> Tensor:
    """Weights that give logits, of one spread in every copy."""
    weights = weights - weights.mean(dim=2, keepdim=True)
    return weights * SHARPNESS * inverse((sample @ weights).std(dim=(1, 2), keepdim=True))
