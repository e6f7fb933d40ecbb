"""Walks through sources in blocks, with the candidates that each may be offered."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from pyg_danrl.data.ids import Ids
from pyg_danrl.nn.links.candidates import Candidates
from pyg_danrl.nn.links.signals import Signals, Sources
from pyg_danrl.ops.matrix import row_blocks

PAGE = 32  # Candidates from each search: about three times the usual k.
AT_ONCE = 2**13  # Sources whose nearest embeddings are found together.


@dataclass(frozen=True)
class Block:
    """Some of a call's sources, at these ``places``, and where their candidates come from."""

    places: Tensor
    sources: Sources
    candidates: Candidates
    similar: Tensor  # The first page of nearest embeddings.


class PairSearch:
    """The pairs of one graph. It keeps nothing of a call, so threads can share it."""

    def __init__(self, signals: Signals) -> None:
        self.signals, self.graph = signals, signals.graph
        self.source_ids, self.target_ids = Ids.of_ends(self.graph, signals.relation)
        self._by_type: dict[int, Candidates] = {}

    def blocks(self, nodes: Tensor, targets: Tensor | None = None) -> Iterator[Block]:
        types = self.graph.node_type[nodes]
        for kind in types.unique().tolist():
            candidates = self.candidates(kind, targets)
            for group in (types == kind).nonzero()[:, 0].split(AT_ONCE):
                similar = candidates.similar(self.signals.vectors["embedding"][nodes[group]], PAGE)
                for rows in row_blocks(len(group), 1, self.signals.block_size):
                    sources = self.signals.sources(nodes[group[rows]])
                    yield Block(group[rows], sources, candidates, similar[rows])

    def candidates(self, kind: int, targets: Tensor | None = None) -> Candidates:
        """Among ``targets``, or else among the types that this type of source links to."""
        if targets is not None:
            return Candidates(self.signals, self._mask(targets))
        if kind not in self._by_type:
            types, edges = self.graph.node_type, self.signals.relation.matrix
            allowed = self._mask(self.target_ids.read(None, "dst_index"))
            if self.graph.num_types > 1 and not self.graph.hetero:
                linked = torch.isin(types, types[edges.col[types[edges.row] == kind]].unique())
                allowed = linked if linked.any() else allowed  # Without edges it has no preference.
            self._by_type[kind] = Candidates(self.signals, allowed)
        return self._by_type[kind]

    def _mask(self, nodes: Tensor) -> Tensor:
        return torch.zeros_like(self.graph.node_type, dtype=torch.bool).index_fill_(0, nodes, True)
