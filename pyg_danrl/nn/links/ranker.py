"""The small network that weighs a pair's signals, and its training."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Linear, Sequential, SiLU
from torch.nn.functional import binary_cross_entropy_with_logits, normalize

from pyg_danrl.nn.embedding import adam
from pyg_danrl.nn.links.training_pairs import TrainingPairs

WIDTHS = (64, 32)  # Every candidate passes through, so it is small.
LARGEST_INPUT = 6.0  # Standard deviations. Further out, a network can say anything.
SOURCES_PER_STEP = 48
EPOCHS = 6
MOST_STEPS = 400
LEARNING_RATE = 0.01
DECAY = 0.0
BCE = 1.0
POW = 0.5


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
    """Gives the log-odds that a pair is a missing or a coming edge."""

    centre: Tensor
    scale: Tensor

    def __init__(self, num_signals: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(num_signals))
        self.register_buffer("scale", torch.ones(num_signals))
        self.direct = Linear(num_signals, 1)
        self.layers = Sequential(Linear(num_signals, WIDTHS[0]), SiLU(), Linear(*WIDTHS), SiLU(), Linear(WIDTHS[1], 1))

    def forward(self, signals: Tensor) -> Tensor:
        inputs = ((signals - self.centre) * self.scale).clamp(-LARGEST_INPUT, LARGEST_INPUT).to(self.scale)
        return (self.direct(inputs) + self.layers(inputs))[..., 0].float()

    def fit(self, pairs: TrainingPairs, names: list[str]) -> None:
        """It starts as a sum of the paths and cosines, which is all that a tiny graph gets."""
        usual = self.scale.new_tensor(["→" in name or "cosine" in name for name in names])
        counts = pairs.offset > -torch.inf
        sample = pairs.signals[counts][:: int(counts.sum()) // 50_000 + 1]
        spread = sample.std(dim=0, correction=0)
        self.centre.copy_(sample.mean(dim=0))
        self.scale.copy_((spread > 1e-4) / spread.clamp(min=1e-4))
        self.direct.weight.copy_(usual / usual.sum() * 1.5)
        self.direct.bias.fill_(((pairs.is_edge.sum() + 1) / (counts.sum() + 2)).log() - 1)
        for parameter in self.layers[-1].parameters():
            parameter.zero_()

        steps = min(EPOCHS * len(pairs.weight) // SOURCES_PER_STEP, MOST_STEPS)
        optimizer = torch.optim.AdamW(self.parameters(), LEARNING_RATE, weight_decay=DECAY, fused=True)
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(1, 2 * (1 - step / steps))
            batch = pairs[torch.randint(len(pairs.weight), (SOURCES_PER_STEP,), device=usual.device)]
            with torch.enable_grad():
                optimizer.zero_grad()
                self._loss(batch).backward()
            optimizer.step()
        self.zero_grad()

    def _loss(self, pairs: TrainingPairs) -> Tensor:
        """A softmax over each source's targets, and a logistic loss that makes probabilities."""
        counts, is_edge = pairs.offset > -torch.inf, pairs.is_edge
        logits = pairs.offset.clamp(min=-50).masked_scatter(counts, self(pairs.signals[counts]) + pairs.offset[counts])
        logistic = binary_cross_entropy_with_logits(logits, is_edge.float(), pairs.weight[:, None], reduction="sum")
        ranking = 0
        for among in (counts, counts & ~pairs.is_known) if pairs.is_known.any() else (counts,):
            crowd = logits.masked_fill(is_edge | ~among, -50).logsumexp(dim=1, keepdim=True)
            edges = is_edge & among
            # Recall counts sources and not edges, so each edge of a busy source counts for less.
            ranking = ranking + (torch.nn.functional.softplus(crowd - logits) * edges / edges.sum(dim=1, keepdim=True).clamp(min=1) ** POW).sum()
        return (ranking + BCE * logistic) / len(logits)

    def explain(self, pairs: TrainingPairs, names: list[str]) -> Explanation:
        if not pairs.num_new.any():
            return Explanation(torch.nan, "", torch.nan, {})
        alone = dict(zip(names, map(pairs.recall, pairs.signals.unbind(dim=2)), strict=True))
        with torch.enable_grad():
            signals = pairs.signals[pairs.is_offered].requires_grad_()
            (slopes,) = torch.autograd.grad(self(signals).sum(), signals)
        moves = (slopes * (signals.detach() - self.centre)).abs().mean(dim=0)
        shares = zip(names, normalize(moves, p=1, dim=0).tolist(), strict=True)
        best = max(alone, key=alone.__getitem__)
        importance = dict(sorted(shares, key=lambda item: -item[1]))
        return Explanation(pairs.recall(self(pairs.signals)), best, alone[best], importance)
