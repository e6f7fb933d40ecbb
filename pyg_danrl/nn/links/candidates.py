"""Which pairs are worth asking the ranker about."""

from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_danrl.nn.links.paths import Reach, Step
from pyg_danrl.nn.links.signals import Signals, Sources
from pyg_danrl.ops.matrix import Sparse, row_blocks
from pyg_danrl.ops.search import CELL_SIZE, PROBES, InvertedFile

FOLLOWED = 128  # Nodes two steps away, from which the search goes on to a third.
C1, C2, C3, CE, CP = 1, 1, 2, 1, 0.5
P3 = 0.25


class Candidates:
    """Draws each source's candidates from one, two and three steps away, the nearest embeddings
    and the most popular targets. ``allowed`` is a mask of the nodes that may be offered."""

    def __init__(self, signals: Signals, allowed: Tensor) -> None:
        self.signals, self.allowed, self.nodes = signals, allowed, allowed.nonzero()[:, 0]
        keys, index = signals.vectors["embedding"], signals.index
        self.keys = keys if len(self.nodes) == len(keys) else keys[self.nodes]
        self.index = InvertedFile(index.centroids, index.cell[self.nodes])
        self.probes = PROBES * len(keys) // max(len(self.nodes), 1)  # Its cells are that much emptier.
        target = signals.relation.name
        incoming = signals.steps.get(f"very recent {target}", signals.steps[target]).transposed
        popularity = incoming.row_sums() + 1e-6 * signals.degree
        self.popular = self.nodes[popularity[self.nodes].argsort(descending=True, stable=True)]
        self.factors = allowed * signals.damping(P3)

    def similar(self, embeddings: Tensor, count: int) -> Tensor:
        """The nodes with the nearest embeddings, filled up with -1. Many at once cost least."""
        scores, places = self.index.search(embeddings.float(), self.keys, int(CE * count) or 1, self.probes)
        return pad(self.nodes, (0, 1), value=-1)[places].where(scores > 0, -1)

    def __call__(self, sources: Sources, similar: Tensor, barred: Sparse, count: int) -> Tensor:
        """A row of nodes for each source, with -1 in its gaps. It has at least ``count / 2``
        distinct ones outside ``barred``, unless too few are left."""
        signals, n = self.signals, len(self.allowed)
        target = signals.steps[signals.relation.name]
        first, second = signals.search_steps(sources)
        found = [similar, self._popular(barred, int(count * CP)), first.best(int(C1 * count), self.factors, barred)[1]]
        found.append(second.best(int(C2 * count), self.factors, barred)[1])
        values, nodes = second.best(FOLLOWED, signals.damping(0.5))
        third = Reach.of_rows(Sparse.from_lists(nodes, n, values)).follow(target, signals.damping(0))
        found.append(third.best(int(C3 * count), self.factors, barred)[1])
        nodes = barred.without(torch.cat(found, dim=1))
        return nodes

    def _popular(self, barred: Sparse, count: int) -> Tensor:
        """Each source's first ``count`` of the popular nodes that are not barred."""
        nodes = self.popular[: count + int(barred.counts.max())]
        ordered, order = nodes.sort()
        barred = barred.only_columns(ordered)
        ranks = torch.arange(len(nodes), device=nodes.device).repeat(barred.shape[0], 1)
        ranks[barred.row, order[barred.col]] = len(nodes)
        ranks = pad(ranks, (0, count), value=len(nodes)).topk(count, largest=False).values
        return pad(nodes, (0, 1), value=-1)[ranks]
