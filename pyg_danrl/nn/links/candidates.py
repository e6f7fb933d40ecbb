"""Which pairs are worth asking the ranker about."""

from collections.abc import Iterator
from functools import cached_property, reduce
from operator import add

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_danrl.nn.links.paths import Path
from pyg_danrl.nn.links.reach import Reach
from pyg_danrl.nn.links.signals import Signals, Sources
from pyg_danrl.ops.matrix import Sparse
from pyg_danrl.ops.search import PROBES, InvertedFile

PAGE = 32  # Targets that one round of candidates yields: about three times the usual k.
FOLLOWED = 128  # Nodes two steps away, from which the search goes on to a third.
FEW_NODES = 2**17  # Among so few, it costs less to go on from all of them.
POPULARITY_POWER = 0.4  # Divides a path's count, since popular nodes are drawn anyway.


class Candidates:
    """Draws from up to three steps away, the similar nodes and their targets, and popular nodes.

    ``allowed`` is a mask of the nodes that may be offered.
    """

    def __init__(self, signals: Signals, allowed: Tensor) -> None:
        self.signals, self.nodes = signals, allowed.nonzero()[:, 0]
        self.factors = allowed * signals.damping(POPULARITY_POWER)

    def similar(self, z: Tensor, count: int = PAGE) -> Tensor:
        """The nodes with the nearest embeddings, filled up with -1. Many at once cost least."""
        if z.size(1) == 0:
            return self.nodes.new_empty(len(z), 0)
        index, keys = self._index
        probes = PROBES * len(self.factors) // max(len(keys), 1)  # The cells are that much emptier.
        scores, places = index.search(z.float(), keys, count, probes)
        return pad(self.nodes, (0, 1), value=-1)[places].where(scores > 0, -1)

    def draw(self, sources: Sources, similar: Tensor, barred: Sparse, count: int = PAGE) -> Tensor:
        """A row of distinct nodes outside ``barred`` for each source, with -1 in its gaps.

        A row is empty only if no node is left.
        """
        found = [similar, self._popular(barred, count // 2)]
        for reach, pages in self._reaches(sources):
            found.append(reach.best(pages * count, self.factors, barred)[1])
        if similar.size(1):  # A source with few edges has only these to go by.
            found.append(self._targets_of(similar).best(count, self.factors, barred)[1])
        return barred.without(torch.cat(found, dim=1))

    def _reaches(self, sources: Sources) -> Iterator[tuple[Reach, int]]:
        """What one, two and three steps reach, each with the number of pages to take from it."""
        signals = self.signals
        own, back = signals.relation.name, signals.step.reverse
        first = Reach.of_rows(reduce(add, sources.rows.values()))
        yield first, 1
        second = signals.reach(sources, Path((own, back), (0.5,)))
        if len(self.factors) <= FEW_NODES:  # The ranker needs this path anyway.
            yield signals.reach(sources, Path((own, back, own), (0.5, 0.5))), 3
        else:
            yield self._onward(second), 3
        if signals.any_step:  # Apart from the above, or a relation of noise would crowd it out.
            second = first.follow(signals.any_step, signals.damping(0.5))
            yield self._onward(second), 1
        yield second, 1

    def _onward(self, reach: Reach) -> Reach:
        """One step in the predicted relation, from each source's best nodes alone."""
        values, nodes = reach.best(FOLLOWED, self.signals.damping(0.5))
        return self._targets_of(nodes, values)

    def _targets_of(self, nodes: Tensor, values: Tensor | None = None) -> Reach:
        followed = Reach.of_rows(Sparse.from_lists(nodes, len(self.factors), values))
        return followed.follow(self.signals.step, self.signals.damping(0))

    def _popular(self, barred: Sparse, count: int) -> Tensor:
        """Each source's first ``count`` of the popular nodes that are not barred."""
        nodes = self._by_popularity[: count + int(barred.counts.max())]
        ordered, order = nodes.sort()
        barred = barred.only_columns(ordered)
        ranks = torch.arange(len(nodes), device=nodes.device).repeat(barred.shape[0], 1)
        ranks[barred.row, order[barred.col]] = len(nodes)
        ranks = pad(ranks, (0, count), value=len(nodes)).topk(count, largest=False).values
        return pad(nodes, (0, 1), value=-1)[ranks]

    @cached_property
    def _by_popularity(self) -> Tensor:
        """In a log, those that are rising now come first."""
        signals = self.signals
        step = signals.steps.get(f"very recent {signals.relation.name}", signals.step)
        popularity = step.transposed.row_sums() + 1e-6 * signals.degree
        return self.nodes[popularity[self.nodes].argsort(descending=True, stable=True)]

    @cached_property
    def _index(self) -> tuple[InvertedFile, Tensor]:
        index, z = self.signals.embeddings.index, self.signals.embeddings.z
        if len(self.nodes) == len(z):
            return index, z
        return InvertedFile(index.centroids, index.cell[self.nodes]), z[self.nodes]
