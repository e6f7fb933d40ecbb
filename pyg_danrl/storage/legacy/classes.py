"""How 0.2 computed MMDW's class probabilities and embeddings."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot, pad, softplus

from pyg_danrl.ops.linalg import nearest_rotation
from pyg_danrl.ops.matrix import inverse
from pyg_danrl.storage.legacy.embeddings import OldInputs
from pyg_danrl.storage.legacy.format2 import OldFile

# The base predictions, in order, with their prior weights. The votes also have a "doubt".
PRIOR = {"margin": 0.5, "start": 1.0, "self-trained": 2.0, "components": 0.0}
PRIOR |= {"labels one step away": 0.0, "labels two steps away": 0.0, "labels further away": 0.5}
PRIOR |= {"guesses nearby": 1.5, "class sizes": 0.0, "intercept": 0.0}
DOUBTS = dict(zip(list(PRIOR)[4:8], (0.1, 0.03, 0.001, 0.05), strict=True))


def mmdw_results(old: OldFile) -> dict[str, Tensor]:
    """The ``"embeddings"``, and once it is trained the ``"svm_weight"`` and ``"probabilities"``."""
    w, numbers, inputs = (
        old.section("constants") | old.section("weights"),
        old.numbers,
        OldInputs(old),
    )
    output, starts, rows, margins = numbers.output_speed * w["encoder/output"], [], [], []
    for block in inputs.table.split(2**13):
        starts.append(normalize(block.float() @ w["start"].float()))
        hidden = (block.to(output) - w["standard"][0]) * w["standard"][1] @ w["encoder/hidden"]
        hidden = (hidden + w["encoder/bias"]).relu().unflatten(1, (len(output), -1))
        x = starts[-1].to(output) + hidden.transpose(0, 1) @ output  # One for each fold.
        rows.append(normalize(x.mean(dim=0)))
        margins.append((x @ w["svm/weight"] + w["svm/intercept"]).float())
    start, svm = torch.cat(starts), w["svm/weight"].mean(dim=0).T
    z = torch.cat(rows) if numbers.eta else start.to(output)
    is_trained = output.any() or old.header["history"] or "carried/svm_weight" in old.tensors
    if not (is_trained and len(svm)):
        return {"embeddings": z}

    stacking = _Stacking(old, len(output))
    p = stacking.probabilities(inputs, start, torch.cat(margins, dim=1))
    svm = normalize(nearest_rotation(svm)) if numbers.eta else svm
    if numbers.eta and output.any():  # The bias.
        if len(svm) <= svm.size(1):
            z = z + (numbers.eta * p.to(z) - z @ svm.T) @ svm
        elif stacking.multi_label:
            z = z + numbers.eta * p.to(z) @ svm
        else:
            z = numbers.crowded_share * z + numbers.eta * svm[p.argmax(dim=1)]
    return {"embeddings": z, "svm_weight": svm, "probabilities": p}


class _Stacking:
    """Base predictions have the shape ``[num_folds, num_nodes, num_classes]``."""

    def __init__(self, old: OldFile, num_folds: int) -> None:
        labels, self.w, self.numbers = old.section("labels"), old.section("constants"), old.numbers
        self.nodes, targets = labels["nodes"], labels["targets"]
        self.multi_label = targets.dim() == 2
        self.truth = (targets if self.multi_label else one_hot(targets)).float()
        self.seen = self.w["fold"] != torch.arange(num_folds)[:, None]
        self.weight = self.cost = self.w["label_weight"].float()
        counts = self.weight @ self.truth
        if not self.multi_label:
            trust = counts.mean() * inverse(counts.var())
            counts = counts.lerp(counts.mean(), trust.clamp(max=1))
        self.shares = (counts + 0.5) / (self.weight.sum() + 1)
        if not self.multi_label:
            self.cost = self.weight * (self.truth @ self.shares.pow(-self.numbers.balance))
            self.cost = self.cost / self.cost.mean()

    def probabilities(self, inputs: OldInputs, start: Tensor, margin: Tensor) -> Tensor:
        numbers, lasting, fold = self.numbers, self.w["lasting"].float(), self.w["fold"]
        generator = torch.Generator().manual_seed(int(self.w["inputs/hiding"][0]))
        sample = torch.randint(len(start), (numbers.sample_size,), generator=generator)
        lasting = normalize(start @ lasting[:-1] + lasting[-1])
        scores = [
            margin,
            self._ridge(start, numbers.start_ridge),
            self._ridge(lasting, numbers.noisy_ridge, None if self.multi_label else sample),
            self._ridge(inputs.table[:, : 2 * inputs.widths[0]].float(), numbers.noisy_ridge),
        ]
        votes = self._votes(
            inputs, self._squash(numbers.guess_sharpness * (margin + scores[2]) / 2)
        )
        sizes = self.shares.log()
        constants = [(sizes - sizes.mean()) / numbers.class_size_scale, torch.ones_like(sizes)]
        constants = [c.expand_as(margin[0]) for c in constants[: 1 + self.multi_label]]
        everywhere = [s.mean(dim=0) for s in scores] + [v[-1] for v in votes] + constants
        held_out = [s[fold, self.nodes] for s in scores + votes] + [
            c[self.nodes] for c in constants
        ]
        weights = self._weigh(torch.stack(held_out, dim=2))
        p = self._squash(torch.stack(everywhere, dim=2) @ weights)
        return p.index_copy_(0, self.nodes, self.truth)

    def _squash(self, logits: Tensor) -> Tensor:
        return logits.sigmoid() if self.multi_label else logits.softmax(dim=-1)

    def _ridge(self, x: Tensor, ridge: float, unlabelled: Tensor | None = None) -> Tensor:
        x, numbers = pad(x, (0, 1), value=1), self.numbers
        left = x[self.nodes].T * (self.seen * self.cost)[:, None]
        grams, sums = left @ x[self.nodes], left @ (2 * self.truth - 1)
        grams.diagonal(dim1=1, dim2=2).mul_(1 + 1e-5).add_(ridge / (2 * numbers.C))
        weight = torch.linalg.solve(grams, sums)
        for _ in range(0 if unlabelled is None else numbers.self_training_rounds):
            others = x[unlabelled]
            guesses = others @ weight
            guesses -= guesses.mean(dim=2, keepdim=True)
            sharpness = numbers.rough_sharpness * inverse(guesses.std(dim=(1, 2), keepdim=True))
            guesses = (sharpness * guesses).softmax(dim=2)
            for _ in range(3):
                guesses = normalize(guesses * self.shares * inverse(guesses.mean(1, True)), 1, 2)
            left = (
                guesses.amax(2, True).square() * numbers.guesses_worth / len(others) * others
            ).mT
            weight = torch.linalg.solve(grams + left @ others, sums + left @ (2 * guesses - 1))
        return x @ weight

    def _votes(self, inputs: OldInputs, guesses: Tensor) -> list[Tensor]:
        """Propagated labels and guesses. After those of the folds comes one with all labels."""
        numbers, damping = self.numbers, (inputs.links.row_sums() + 1).rsqrt()
        step, shown = inputs.links.scale(damping, damping), pad(self.seen.T, (0, 1), value=True)
        guesses = guesses.transpose(0, 1).half()
        guesses = torch.cat([guesses, guesses.mean(dim=1, keepdim=True)], dim=1)
        labels = torch.zeros_like(guesses)
        labels[self.nodes] = shown[..., None] * (self.truth * self.cost[:, None]).half()[:, None]
        known = numbers.label_worth * self.truth[:, None].half()
        guesses[self.nodes] = known.where(shown[..., None], guesses[self.nodes])

        def receive(source: Tensor, reach: float = 0, steps: int = 0) -> Tensor:
            sent = receive(source, reach, steps - 1).mul_(reach).add_(source) if steps else source
            return (step @ sent.flatten(1)).view_as(sent)

        received = [receive(labels), receive(receive(labels))]
        received.append(receive(labels, numbers.label_reach, numbers.label_steps))
        received.append(receive(guesses, numbers.guess_reach, numbers.guess_steps))
        doubts = getattr(numbers, "doubts", DOUBTS)
        votes = {name: v.float().transpose(0, 1) for name, v in zip(DOUBTS, received, strict=True)}
        return [v / (v.norm(dim=2, keepdim=True) + doubts[name]) for name, v in votes.items()]

    def _weigh(self, x: Tensor) -> Tensor:
        """A logistic regression on ``[num_labelled, num_classes, num_predictions]``."""
        numbers, truth, strength = self.numbers, self.truth, self.numbers.usual_strength
        usual = getattr(numbers, "usual_weights", PRIOR)
        prior = x.new_tensor([usual.get(name, 0.0) for name in PRIOR][: x.size(2)])
        rows = ((truth @ (truth.sum(dim=0) > 1).float() > 0) | self.multi_label).nonzero()[:, 0]
        rows = rows[:: len(rows) * x.size(1) // max(numbers.most_entries, 500 * x.size(1)) + 1]
        if len(rows) == 0:
            return prior
        x, truth, counts = x[rows], truth[rows], self.weight[rows]

        def misfit(logits: Tensor, truth: Tensor) -> float:
            total = softplus(logits).sum(dim=1) if self.multi_label else logits.logsumexp(dim=1)
            return float(counts @ (total - (logits * truth).sum(dim=1)))

        def loss(weights: Tensor) -> float:
            return misfit(x @ weights, truth) + strength / 2 * float(weights.dist(prior)) ** 2

        def calibrated(weights: Tensor) -> Tensor:
            logits, softened = x @ weights, truth.lerp(truth.mean(dim=0), 1 / (len(truth) + 1))
            sizes = [2 ** (power / 8) for power in range(-8, 17)]
            return weights * min(sizes, key=lambda size: misfit(size * logits, softened))

        weights = prior = calibrated(prior)
        for _ in range(numbers.newton_steps):
            p = self._squash(x @ weights)[..., None]
            centred = x * (1 - p) if self.multi_label else x - (p * x).sum(dim=1, keepdim=True)
            slope = torch.einsum("i,ick->k", counts, (p - truth[..., None]) * x)
            curvature = (counts[:, None, None] * p * x).flatten(0, 1).T @ centred.flatten(0, 1)
            curvature.diagonal().add_(strength)
            move = torch.linalg.solve(curvature, slope + strength * (weights - prior))
            weights = min((weights - size * move for size in (1, 0.4, 0.1)), key=loss)
        return calibrated(weights)
