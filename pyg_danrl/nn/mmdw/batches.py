"""Gathers what the encoder reads of some nodes: their blocks, their votes and a few neighbours."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pyg_danrl.inputs.edges import merged
from pyg_danrl.inputs.propagation import HOP_WIDTH, Blocks, gather, own_block
from pyg_danrl.nn.mmdw.folds import NUM_FOLDS
from pyg_danrl.nn.mmdw.votes import MESSAGE_CLASSES, Votes
from pyg_danrl.ops.matrix import Sparse

NUM_NEIGHBORS = 8  # Of each node, that the network reads one by one.


class Batch(NamedTuple):
    rows: Tensor  # [num_nodes, width], of all blocks.
    votes: Tensor  # [num_nodes, num_kinds, num_classes]
    neighbors: Tensor  # [num_nodes, NUM_NEIGHBORS, neighbor_width]: a few columns of each,
    shares: Tensor  # and its share of their mean.


@dataclass(frozen=True, eq=False)
class Batches:
    blocks: Blocks
    edges: Sparse
    votes: Votes

    def __getitem__(self, nodes: Tensor) -> Batch:
        neighbors = self._neighbors(self.edges, nodes, self.votes.copy[nodes])
        return Batch(gather(self.blocks, nodes), self.votes.received[nodes], *neighbors)

    def of_unseen(self, rows: Tensor, guesses: Tensor, steps: dict[str, Sparse]) -> Batch:
        """For new nodes with these rows, guesses and edges. Only old neighbours vote."""
        n = self.edges.num_cols
        steps = {name: replace(s.filter(s.col < n), num_cols=n) for name, s in steps.items()}
        edges, places = merged(list(steps.values())), torch.arange(len(rows), device=rows.device)
        votes = self.votes.of_unseen(guesses, edges, steps, self._degree)
        neighbors = self._neighbors(edges, places, torch.full_like(places, NUM_FOLDS))
        return Batch(rows, votes, *neighbors)

    @cached_property
    def _degree(self) -> Tensor:
        return self.edges.row_sums()

    def _neighbors(self, edges: Sparse, rows: Tensor, copy: Tensor) -> tuple[Tensor, Tensor]:
        """Their features, degrees and counts of labels, as each row's ``copy`` has seen those."""
        nodes, blocks = edges.spaced_columns(rows, NUM_NEIGHBORS), self.blocks
        parts = [blocks[own_block(blocks)][:, :HOP_WIDTH][nodes], blocks["log degrees"][nodes]]
        parts.append(self.votes.counts[nodes, copy[:, None]])
        return torch.cat(parts, dim=2), normalize((nodes >= 0).float(), p=1)


def neighbor_width(widths: dict[str, int], num_classes: int) -> int:
    own = min(widths[own_block(widths)], HOP_WIDTH)
    return own + widths["log degrees"] + min(num_classes, MESSAGE_CLASSES)
