"""The small network that weighs a pair's signals, and its training."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Linear, Sequential, SiLU
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid, normalize, softplus

from pyg_danrl.nn.embedding import adam
from pyg_danrl.nn.links.training_pairs import TrainingPairs
from pyg_danrl.ops.linalg import principal_axes

WIDTHS = (32, 16)  # Every candidate passes through, so it is small.
LARGEST_INPUT = 6.0  # Standard deviations. Further out, a network can say anything.
SAMPLE_SIZE = 50_000  # Pairs from which the signals' means and spreads are taken.
SOURCES_PER_STEP = 48
EDGES_PER_STEP = 2  # It takes one step for so many edges to learn from. More would overfit.
MOST_STEPS = 800
LEARNING_RATE = 0.01
# Both are multiplied by the number of signals for each edge to learn from.
WEIGHT_DECAY = 50
RIDGE = 10  # Added to each variance before whitening.
NEVER = -50.0  # The logit of the pairs that do not count.
FEW_HITS = 20  # Added on both sides, so that a handful of edges shifts little.
NEGATIVE_SHARE = 0.3  # Of a source's negatives, drawn anew at each step.


class Explanation(NamedTuple):
    """Why a ``LinkPredictor`` recommends what it does, measured on held-out sources.

    Attributes:
        recall: Its recall@10 of new edges, or NaN if the graph has too few edges to tell.
        best_signal: The single signal that ranks the same candidates best.
        best_signal_recall: That signal's recall@10.
        importance: Each signal's share in moving the scores, largest first.
    """

    recall: float
    best_signal: str
    best_signal_recall: float
    importance: dict[str, float]


class Ranker(torch.nn.Module):
    """Gives the log-odds that a pair is a hidden or a coming edge."""

    centre: Tensor
    scale: Tensor
    mixing: Tensor
    power: Tensor

    def __init__(self, names: list[str]) -> None:
        super().__init__()
        self.names, width = names, max(len(names), 1)
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.register_buffer("mixing", torch.eye(width))
        self.register_buffer("power", torch.ones(1))
        self.direct = Linear(width, 1)
        self.layers = Sequential(
            Linear(width, WIDTHS[0]), SiLU(), Linear(*WIDTHS), SiLU(), Linear(WIDTHS[1], 1)
        )

    def forward(self, signals: Tensor) -> Tensor:
        inputs = self._standardized(signals)
        return (self.direct(inputs) + self.layers(inputs @ self.mixing))[..., 0].float()

    def log_probability(self, signals: Tensor) -> Tensor:
        """That of a missing or a coming edge.

        In a random split, the negatives include the edges that the whole graph lacks, which are
        about as many as the hidden ones. So a missing edge's probability is the odds of a hidden
        one. A ``power`` of 4 follows those odds further than a sigmoid does, and stays below 1.
        """
        power = self.power.float()
        return logsigmoid(power * self(signals)) / power

    def fit(self, pairs: TrainingPairs, is_random: bool) -> None:
        num_edges = int(pairs.is_edge.sum())
        scarcity = len(self.names) / max(num_edges, 100)
        self._begin(pairs, RIDGE * scarcity)
        self.power.fill_(4 if is_random else 1)
        steps = min(num_edges // EDGES_PER_STEP, MOST_STEPS)
        optimizer, device = adam(self.parameters(), LEARNING_RATE), pairs.weight.device
        weights = [parameter for parameter in self.parameters() if parameter.dim() > 1]
        for step in range(steps):
            rate = optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(1, 2 * (1 - step / steps))
            rows = torch.randint(len(pairs), (SOURCES_PER_STEP,), device=device)
            with torch.enable_grad():
                self._loss(pairs, rows).backward()
            optimizer.step()
            for weight in weights:
                weight.mul_(1 - WEIGHT_DECAY * scarcity * rate)
            optimizer.zero_grad()
        self._calibrate(pairs)

    def _calibrate(self, pairs: TrainingPairs) -> None:
        """Shift the logits, until each source's first ten have as many edges as they promise."""
        logits, places = pairs.first_ten(self._all_logits(pairs))
        weight = pairs.weight[:, None] / pairs.weight.mean()
        hits = (weight * (pairs.is_edge.gather(1, places) & logits.isfinite())).sum()
        for _ in range(3):
            sampled = logits + pairs.offset.gather(1, places)
            shift = ((hits + FEW_HITS) / ((weight * sampled.sigmoid()).sum() + FEW_HITS)).log()
            logits += shift
            self.direct.bias.add_(shift)

    def _all_logits(self, pairs: TrainingPairs) -> Tensor:
        return torch.cat([self(part) for part in pairs.signals.split(SOURCES_PER_STEP)])

    def explain(self, pairs: TrainingPairs) -> Explanation:
        if not (pairs.num_new.any() and pairs.is_offered.any()):
            return Explanation(torch.nan, "", torch.nan, {})
        recalls = map(pairs.recall, pairs.signals.unbind(dim=2))
        best, best_recall = max(zip(self.names, recalls, strict=True), key=lambda item: item[1])
        with torch.enable_grad():
            signals = pairs.signals[pairs.is_offered].requires_grad_()
            (slopes,) = torch.autograd.grad(self(signals).sum(), signals)
        moves = (slopes * (signals.detach() - self.centre)).abs().mean(dim=0)
        shares = zip(self.names, normalize(moves, p=1, dim=0).tolist(), strict=True)
        importance = dict(sorted(shares, key=lambda item: -item[1]))
        return Explanation(pairs.recall(self._all_logits(pairs)), best, best_recall, importance)

    def _standardized(self, signals: Tensor) -> Tensor:
        inputs = ((signals - self.centre) * self.scale).clamp(-LARGEST_INPUT, LARGEST_INPUT)
        return inputs.to(self.scale.dtype)

    def _begin(self, pairs: TrainingPairs, ridge: float) -> None:
        """Start as a sum of the paths and cosines, which is all that a tiny graph gets."""
        rows = slice(None, None, pairs.offset.numel() // SAMPLE_SIZE + 1)
        counts = pairs.offset > -torch.inf
        if len(sample := pairs.signals[rows][counts[rows]]):
            spread = sample.std(dim=0, correction=0)
            self.centre.copy_(sample.mean(dim=0))
            self.scale.copy_((spread > 1e-4) / spread.clamp(min=1e-4))
            # Much lies in small differences between like signals, which whitening brings out.
            inputs = self._standardized(sample)
            variances, axes = principal_axes(inputs.T @ inputs / len(inputs), len(self.scale))
            self.mixing.copy_(axes * (variances + ridge).rsqrt() @ axes.T)
        usual = self.scale.new_tensor(["→" in name or "cosine" in name for name in self.names])
        self.direct.weight.copy_(usual / usual.sum() * 1.5)
        self.direct.bias.fill_(((pairs.is_edge.sum() + 1) / (counts.sum() + 2)).log() - 1)
        for parameter in self.layers[-1].parameters():
            parameter.zero_()

    def _loss(self, pairs: TrainingPairs, rows: Tensor) -> Tensor:
        """A softmax over each source's targets, and a logistic loss that makes probabilities."""
        offset, is_edge, is_known = pairs.offset[rows], pairs.is_edge[rows], pairs.is_known[rows]
        drawn = is_edge | (torch.rand_like(offset) < NEGATIVE_SHARE)
        row, place = (drawn & offset.isfinite()).nonzero().T
        logits = self(pairs.signals[rows[row], place])
        logits = logits + offset[row, place] - math.log(NEGATIVE_SHARE)
        logits = torch.full_like(offset, NEVER).index_put((row, place), logits)
        weight = pairs.weight[rows, None] / pairs.weight.mean()
        loss = binary_cross_entropy_with_logits(logits, is_edge.float(), weight, reduction="sum")
        loss += _ranking_loss(logits, is_edge)
        if is_known.any():  # New targets are also ranked among themselves.
            loss += _ranking_loss(logits.masked_fill(is_known, NEVER), is_edge & ~is_known)
        return loss / len(rows)


def _ranking_loss(logits: Tensor, is_edge: Tensor) -> Tensor:
    negatives = logits.masked_fill(is_edge, NEVER).logsumexp(dim=1, keepdim=True)
    losses = (softplus(negatives - logits) * is_edge).sum(dim=1)
    # Recall counts sources and not edges, so each edge of a busy source counts for less.
    return (losses / is_edge.sum(dim=1).clamp(min=1).sqrt()).sum()
