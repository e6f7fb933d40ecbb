"""The default MMDW's SVM: its squared hinge, the paper's bias, and probabilities."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from pyg_danrl.ops.matrix import inverse

BIAS_STEPS = 30
USUAL_FACTOR = 1.2  # From scores to logits. Few validation labels leave it about there.


def slack(scores: Tensor, truth: Tensor, multi_label: bool) -> Tensor:
    """Each row's squared hinge loss: its class must lead each other one by 2. With several labels
    a node, each score must lie beyond 1 or -1."""
    if multi_label:
        return (1 - (2 * truth - 1) * scores).relu().square().sum(dim=1)
    own = (scores * truth).sum(dim=1, keepdim=True)
    return ((2 + scores - own).relu().square() * (1 - truth)).sum(dim=1) / 2


def margin_bias(scores: Tensor, truth: Tensor, weight: Tensor, multi_label: bool) -> Tensor:
    """The paper's bias ``Σ_j α_j (w_label - w_j)``: it moves the support vectors to their side."""
    leads = scores.abs() if multi_label else -scores.topk(2).values.diff()
    lead = leads.median().clamp(min=0.1)  # Its own label comes to lead as a typical class does.
    bias = scores.new_zeros(len(scores), weight.size(1))
    rows = torch.arange(len(scores), device=scores.device)
    for _ in range(BIAS_STEPS):
        now, own = scores[rows] + bias[rows] @ weight.T, truth[rows]
        if multi_label:
            gaps = (lead - (2 * own - 1) * now).relu()
            pull = (2 * own - 1) * gaps
        else:
            gaps = (lead + now - (now * own).sum(dim=1, keepdim=True)).relu() * (1 - own)
            pull = own * gaps.sum(dim=1, keepdim=True) - gaps
        direction = pull @ weight
        step = gaps.square().sum(dim=1) * inverse(direction.square().sum(dim=1))  # Polyak's.
        bias[rows] += step[:, None] * direction
        rows = rows[gaps.amax(dim=1) > lead / 2]
        if len(rows) == 0:
            break
    return bias


def calibration_factor(scores: Tensor, truth: Tensor, multi_label: bool) -> float:
    """The factor that best turns these held-out scores into logits."""
    loss = binary_cross_entropy_with_logits if multi_label else cross_entropy
    powers = [power / 4 for power in range(-20, 13)]

    def misfit(power: float) -> float:
        prior = 2 * min(abs(power), 1)  # It is capped, so that useless labels can overrule it.
        return prior + float(loss(USUAL_FACTOR * 2**power * scores, truth, reduction="sum"))

    return USUAL_FACTOR * 2 ** min(powers, key=misfit)
