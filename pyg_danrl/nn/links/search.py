"""Walks through sources in blocks, and ranks the candidates of each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_danrl.data.ids import Ids
from pyg_danrl.data.unseen import Unseen
from pyg_danrl.nn.links.candidates import PAGE, Candidates
from pyg_danrl.nn.links.signals import Signals, Sources
from pyg_danrl.nn.links.vectors import Features
from pyg_danrl.ops.matrix import Sparse, row_blocks

# Gives the log-probabilities of pairs of a place in the sources and a node.
type Scorer = Callable[[Sources, Tensor, Tensor], Tensor]

SOURCES_AT_ONCE = 2**13  # Their nearest embeddings are found together.
PAIRS_AT_ONCE = 2**17


@dataclass(frozen=True)
class Block:
    """Some of a call's sources, at these ``places``, and where their candidates come from."""

    places: Tensor
    sources: Sources
    candidates: Candidates
    similar: Tensor  # The first page of nearest embeddings.

    def rank(self, score: Scorer, barred: Sparse, k: int) -> tuple[Tensor, Tensor]:
        """Each source's first ``k`` scores and nodes. Pages only add, so ``k`` changes no place."""
        count, similar = PAGE, self.similar
        pages: list[tuple[Tensor, Tensor]] = []
        while True:
            nodes = self.candidates.draw(self.sources, similar, barred, count)
            pages.append(best_among(score, self.sources, nodes, count))
            scores, found = (torch.cat(parts, dim=1) for parts in zip(*pages, strict=True))
            if (((found >= 0).sum(dim=1) >= k) | (nodes < 0).all(dim=1)).all():
                break
            barred, count = barred + Sparse.from_lists(pages[-1][1], barred.num_cols), 2 * count
            similar = self.candidates.similar(self.sources.z, count)
        scores, found = pad(scores, (0, k), value=-torch.inf), pad(found, (0, k), value=-1)
        order = (found < 0).byte().argsort(dim=1, stable=True)[:, :k]
        # A later page comes after the earlier ones, so it can be no likelier.
        return scores.gather(1, order).cummin(dim=1).values, found.gather(1, order)


class PairSearch:
    """The pairs of one graph. It keeps nothing of a call, so threads can share it."""

    def __init__(self, signals: Signals) -> None:
        self.signals, self.graph, self.relation = signals, signals.graph, signals.relation
        self.source_ids, self.target_ids = Ids.of_ends(self.graph, self.relation)
        self._by_type: dict[int, Candidates] = {}

    @cached_property
    def linkable(self) -> Tensor:
        """Whether type s links to type t, at ``[s, t]``. One without edges may link to any."""
        if self.graph.hetero or self.graph.num_types == 1:  # The ids allow no others.
            return self.graph.node_type.new_ones([self.graph.num_types] * 2, dtype=torch.bool)
        linked = self.graph.linked_types[self.graph.relations.index(self.relation)]
        unknown = ~(linked.any(dim=0) | linked.any(dim=1))
        return linked | unknown | ~linked.any(dim=1, keepdim=True)

    def blocks(self, nodes: Tensor, targets: Tensor | None = None) -> Iterator[Block]:
        """Of nodes in the graph. Their candidates are among any ``targets``."""
        for candidates, places in self._by_source_type(self.graph.node_type[nodes], targets):
            for group in places.split(SOURCES_AT_ONCE):
                similar = candidates.similar(self.signals.embeddings.z[nodes[group]])
                for rows in row_blocks(len(group), 1, self.signals.block_size):
                    sources = self.signals.sources(nodes[group[rows]])
                    yield Block(group[rows], sources, candidates, similar[rows])

    def unseen_blocks(
        self, unseen: Unseen, features: Features, targets: Tensor | None
    ) -> Iterator[Block]:
        for candidates, places in self._by_source_type(unseen.node_type, targets):
            for group in places.split(self.signals.block_size):
                sources = self.signals.unseen_sources(unseen, features, group)
                yield Block(group, sources, candidates, candidates.similar(sources.z))

    def barred(self, sources: Sources, exclude_edges: bool) -> Sparse:
        """A row for each source that holds the source itself, and maybe its known targets."""
        nodes, n = sources.nodes, self.graph.num_nodes
        itself = Sparse.one_hot(nodes, n).filter(nodes < n)
        return itself + sources.rows[self.relation.name] if exclude_edges else itself

    def score_pairs(self, score: Scorer, pairs: Tensor) -> Tensor:
        """The scores of any pairs of nodes."""
        if not self.relation.directed:  # Fewer sources cost less, so take the end that more share.
            _, ends, counts = pairs.unique(return_inverse=True, return_counts=True)
            pairs = pairs.where(counts[ends[0]] >= counts[ends[1]], pairs.flip(0))
        nodes, place = pairs[0].unique(return_inverse=True)
        size, scores = self.signals.block_size, torch.empty_like(place, dtype=torch.float32)
        groups = place.argsort(stable=True).split((place // size).bincount().tolist())
        for rows, group in zip(row_blocks(len(nodes), 1, size), groups, strict=False):
            sources = self.signals.sources(nodes[rows])
            for some in group.split(PAIRS_AT_ONCE):
                scores[some] = score(sources, place[some] - rows.start, pairs[1, some])
        return scores

    def _by_source_type(
        self, types: Tensor, targets: Tensor | None
    ) -> Iterator[tuple[Candidates, Tensor]]:
        """The places of each type, with candidates among ``targets`` or the types it links to."""
        for kind in types.unique().tolist():
            if targets is None and kind not in self._by_type:
                nodes = self.target_ids.read(None, "dst_index")
                nodes = nodes[self.linkable[kind, self.graph.node_type[nodes]]]
                self._by_type[kind] = self._among(nodes)
            candidates = self._by_type[kind] if targets is None else self._among(targets)
            yield candidates, (types == kind).nonzero()[:, 0]

    def _among(self, nodes: Tensor) -> Candidates:
        mask = torch.zeros_like(self.graph.node_type, dtype=torch.bool)
        return Candidates(self.signals, mask.index_fill_(0, nodes, True))


def best_among(score: Scorer, sources: Sources, nodes: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The ``k`` highest scores in each source's row of ``nodes``, and those nodes or else -1."""
    nodes = pad(nodes, (0, max(k - nodes.size(1), 0)), value=-1)
    scores = torch.full_like(nodes, -torch.inf, dtype=torch.float32)
    for places in (nodes >= 0).nonzero().split(PAIRS_AT_ONCE):
        source, column = places.T.contiguous()
        if len(source):
            scores[source, column] = score(sources, source, nodes[source, column])
    scores, order = scores.sort(dim=1, descending=True, stable=True)
    return scores[:, :k], nodes.gather(1, order[:, :k])
