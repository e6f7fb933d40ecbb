"""What the labels around a node, and first guesses at the other nodes' classes, say of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from pyg_danrl.nn.mmdw.folds import NUM_FOLDS, Folds
from pyg_danrl.ops.linalg import least_squares
from pyg_danrl.ops.matrix import Sparse, inverse

LABEL_REACH, LABEL_STEPS = 0.85, 9  # Labels are few, so they must travel further than guesses.
GUESS_REACH, GUESS_STEPS = 0.7, 3
LABEL_WORTH = 2.0  # Among guesses, a known label is the more reliable.
DOUBT = 0.03  # A vote is divided by its length plus this, so that weak ones count for little.
FAR_BOOST = 30.0  # Labels from far away arrive weak, and are all that some nodes get.
MESSAGE_CLASSES = 32  # The network reads the neighbours' counts of at most so many.
PRIOR = {"own guess": 0.5, "guesses nearby": 1.0, "labels further away": 1.5}
VOTE_SCALE = 3.0  # The size of a sure vote, beside a start of length 1.
STACKING_RIDGE = 5.0  # The prior is worth about ten labels.
STACKING_ENTRIES = 2**23  # Votes that decide the weights, which bounds the cost.


@dataclass(frozen=True, eq=False)
class Votes:
    """Each kind's vote for each class. A labelled node's were cast without its fold's labels."""

    received: Tensor  # [num_nodes, num_kinds, num_classes]
    sent: list[Tensor]  # For each kind but the first, what a node passes to a new neighbour.
    counts: Tensor  # [num_nodes, num_copies, few classes]: the labels among a node's neighbours.
    copy: Tensor  # The copy that each node may read.

    @classmethod
    def cast(cls, folds: Folds, guesses: Tensor, edges: Sparse, steps: dict[str, Sparse]) -> Self:
        """``guesses`` has the shape ``[num_nodes, num_copies, num_classes]``, and is used up."""
        nodes, ways = folds.labels.nodes, _ways(edges, steps, edges.row_sums())
        received = guesses.new_empty(len(guesses), 1 + len(ways), guesses.size(2))

        def record(kind: int, copies: Tensor) -> None:
            received[:, kind] = copies[:, -1]
            received[nodes, kind] = copies[nodes, folds.fold]

        record(0, guesses)
        sent = []
        for kind, message in enumerate(_messages(folds, guesses, ways)):
            sent.append(message[:, -1].clone())
            record(kind + 1, _receive(ways[kind], message))

        shown = guesses.new_zeros(guesses[:, :, :MESSAGE_CLASSES].shape)
        shown[nodes] = (folds.seen.T[:, :, None] * folds.truth[:, None, :MESSAGE_CLASSES]).half()
        counts = _receive(edges.scale(2 * (edges.row_sums() + 1).rsqrt()), shown)
        copy = nodes.new_full((len(guesses),), NUM_FOLDS).index_copy_(0, nodes, folds.fold)
        return cls(_shares(received), sent, counts, copy)

    def stacking_weights(self, folds: Folds, prior: Tensor) -> Tensor:
        """The weights of the kinds that best predict the labels, drawn towards the ``prior``."""
        places = folds.training_places
        places = places[:: len(places) * self.received[0].numel() // STACKING_ENTRIES + 1]
        votes, truth = self.received[folds.labels.nodes[places]].float(), folds.truth[places]
        votes, truth = (votes - votes.mean(dim=0)).mT.flatten(0, 1), truth - truth.mean(dim=0)
        misfit = VOTE_SCALE * truth.flatten() - votes @ prior
        return prior + least_squares(votes, misfit, STACKING_RIDGE)

    def of_unseen(
        self, guesses: Tensor, edges: Sparse, steps: dict[str, Sparse], degree: Tensor
    ) -> Tensor:
        """``received`` for new nodes, from their edges to the old ones, which have this degree."""
        ways = _ways(edges, steps, degree)
        votes = [way @ message for way, message in zip(ways, self.sent, strict=True)]
        return _shares(torch.stack([guesses, *votes], dim=1))


def prior_weights(steps: list[str]) -> dict[str, float]:
    """Each kind of vote by name, and how much it counts before training."""
    names = [f"labels via {step}{hops}" for step in steps for hops in ("", ", two hops")]
    return PRIOR | dict.fromkeys(names, 0.0)


def _ways(edges: Sparse, steps: dict[str, Sparse], degree: Tensor) -> list[Sparse]:
    """The matrix over which each kind but the first is received, with a GCN's weights."""
    own, other, ways = (edges.row_sums() + 1).rsqrt(), (degree + 1).rsqrt(), []
    for step in (edges, *steps.values()):
        ways += 2 * [step.scale(own, other).to(torch.half)]
    return ways


def _messages(folds: Folds, guesses: Tensor, ways: list[Sparse]) -> Iterator[Tensor]:
    nodes, shown = folds.labels.nodes, folds.seen.T[:, :, None]
    truth, labels = folds.truth[:, None].half(), torch.zeros_like(guesses)
    labels[nodes] = shown * truth * folds.cost[:, None, None].half()
    guesses[nodes] = (LABEL_WORTH * truth).where(shown, guesses[nodes])
    yield _spread(ways[0], guesses, GUESS_REACH, GUESS_STEPS)
    yield _spread(ways[0], labels, LABEL_REACH, LABEL_STEPS).mul_(FAR_BOOST).clamp_(max=1000)
    for way in ways[2::2]:
        yield labels
        yield _receive(way if len(ways) == 4 else way.T, labels)  # A lone step is symmetric.


def _spread(way: Sparse, source: Tensor, reach: float, count: int) -> Tensor:
    message = source
    for _ in range(count):
        message = _receive(way, message).mul_(reach).add_(source)
    return message


def _receive(way: Sparse, message: Tensor) -> Tensor:
    return (way @ message.flatten(1)).view_as(message)


def _shares(votes: Tensor) -> Tensor:
    for block in votes.split(2**14):
        wide = block.float().nan_to_num_(posinf=torch.finfo(torch.half).max)  # Hubs can overflow.
        block.copy_(wide * inverse(wide.norm(dim=2, keepdim=True) + DOUBT))
    return votes
