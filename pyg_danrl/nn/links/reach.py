"""Counts of short paths from a block of sources, at a cost that follows their neighbourhoods."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_danrl.nn.links.steps import Step
from pyg_danrl.ops.matrix import Sparse, positions
from pyg_danrl.ops.search import largest

PICKING_COST = 8  # Picking an edge costs about as much as multiplying with so many.


@dataclass(frozen=True, eq=False)
class Reach:
    """A number for each source at each of ``nodes``, and 0 at all other nodes."""

    nodes: Tensor  # Sorted.
    values: Tensor  # [len(nodes), num_sources]
    num_nodes: int

    @classmethod
    def of_rows(cls, rows: Sparse) -> Self:
        nodes, used = rows.compact()
        values = rows.value.new_zeros(len(nodes), rows.shape[0])
        return cls(nodes, values.index_put_((used.col, used.row), rows.value), rows.num_cols)

    def follow(self, step: Step, factors: Tensor, targets: Tensor | None = None) -> "Reach":
        """One step further, with each node left weighted by its factor.

        With ``targets``, the result need only be right at those. It reads the edges of whichever
        side has fewer, or all edges if picking those would cost more.
        """
        total = len(step.matrix.col)
        push = 2 * _num_entries(step.matrix, self.nodes)  # They must also be transposed.
        pull = total if targets is None else _num_entries(step.transposed, targets)
        if PICKING_COST * min(push, pull) > total:
            left, nodes, rows = step.compact
            return Reach(nodes, rows @ (self._at_nodes(left) * factors[left, None]), self.num_nodes)
        if targets is None:
            nodes, rows = step.matrix.select(self.nodes).compact()
            rows = rows.T
        elif pull < push:
            nodes, rows = targets, step.transposed.select(targets).only_columns(self.nodes)
        else:
            nodes, rows = targets, step.matrix.select(self.nodes).only_columns(targets).T
        rows = rows.with_values(rows.value * factors[self.nodes][rows.col])
        return Reach(nodes, rows @ self.values, self.num_nodes)

    def at(self, source: Tensor, target: Tensor) -> Tensor:
        """The number of each pair of a source's place and a node."""
        if len(self.nodes) == 0:
            return self.values.new_zeros(len(source))
        places = positions(target, self.nodes, self.num_nodes)
        entries = places.clamp(min=0) * self.values.size(1) + source
        return self.values.flatten().index_select(0, entries) * (places >= 0)

    def best(self, k: int, factors: Tensor, barred: Sparse | None = None) -> tuple[Tensor, Tensor]:
        """Each source's ``k`` largest numbers times ``factors``, and their nodes or else -1."""
        factors = factors[self.nodes, None]
        if not factors.any():  # As where users are reached, and items are wanted.
            none = self.values.new_zeros(self.values.size(1), k)
            return none, none.long() - 1
        values = (self.values * factors).T
        if barred is not None:
            barred = barred.only_columns(self.nodes)
            values[barred.row, barred.col] = 0
        values, places = largest(values, k)
        return values, pad(self.nodes, (0, 1))[places].where(values > 0, -1)

    def _at_nodes(self, nodes: Tensor) -> Tensor:
        if torch.equal(nodes, self.nodes):
            return self.values
        places = positions(self.nodes, nodes, self.num_nodes)
        values = self.values.new_zeros(len(nodes) + 1, self.values.size(1))
        return values.index_copy_(0, places.where(places >= 0, len(nodes)), self.values)[:-1]


def _num_entries(matrix: Sparse, rows: Tensor) -> int:
    return int((matrix.rowptr[rows + 1] - matrix.rowptr[rows]).sum())
