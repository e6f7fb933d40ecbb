"""The checked graph that everything after the reader works on: a short list of relations."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Self

import torch
from torch import Tensor

from pyg_danrl.checks import check_integer, check_number
from pyg_danrl.data.names import Names
from pyg_danrl.ops.matrix import Matrix, Sparse

type EdgeType = tuple[str, str, str] | int | None  # In a HeteroData, a Data, or neither.


@dataclass(frozen=True)
class Enhancement:
    """The settings of ``R = eta * A + psi * cosine(x)``."""

    eta: float = 1.0
    psi: float = 1.0
    top_k: int | None = None

    def __post_init__(self) -> None:
        check_number("eta", self.eta)
        check_number("psi", self.psi)
        if self.top_k is not None:
            check_integer("top_k", self.top_k, 1)
        if self.eta == self.psi == 0:
            raise ValueError("'eta' and 'psi' are both 0, so R is empty: make one of them positive")


@dataclass(frozen=True, eq=False)
class Events:
    """A relation's timed edges, repeats included, oldest first.

    An event's ``clock`` is the number of the graph's events that are no later than it. So neither
    the unit nor the origin of the user's times can matter.
    """

    edge_index: Tensor
    weight: Tensor
    clock: Tensor

    def until(self, clock: int) -> Self:
        count = int(torch.searchsorted(self.clock, clock, right=True))
        return type(self)(self.edge_index[:, :count], self.weight[:count], self.clock[:count])


@dataclass(frozen=True, eq=False)
class Relation:
    """One kind of edge, as a positive matrix over all nodes with an empty diagonal.

    The matrix is symmetric unless the relation is ``directed``. A ``HeteroData``'s relation
    between two types is always directed, from its source type to its target type.
    """

    name: str  # As messages and explanations show it.
    matrix: Sparse
    directed: bool = False
    events: Events | None = None
    edge_type: EdgeType = None  # The user's key for it,
    reverse_type: EdgeType = None  # and for its mirror image.

    @cached_property
    def undirected(self) -> Sparse:
        return self.matrix.merge(self.matrix.T, "amax") if self.directed else self.matrix

    @cached_property
    def typical_weight(self) -> float:
        return typical_weight(self.matrix)

    def with_events(self, events: Events) -> Self:
        """This relation with only these events. Repeats of a pair add up."""
        (row, col), weight = events.edge_index, events.weight
        if not self.directed:
            row, col, weight = torch.cat([row, col]), torch.cat([col, row]), weight.repeat(2)
        matrix = Sparse.from_entries(row, col, weight, self.matrix.shape)
        return replace(self, matrix=matrix, events=events)


@dataclass(frozen=True, eq=False)
class FeatureProfile:
    """Enough of one type's features to recognise them tomorrow."""

    nodes: Tensor  # A sample of the type's nodes,
    columns: Tensor  # and the columns that they fill most.
    log_sizes: Tensor  # For each column and then for all, the mean logarithm of its non-zeros,
    counts: Tensor  # and their number.
    sketch: Tensor  # A few projections of each node's row.


@dataclass(frozen=True, eq=False)
class Graph:
    """A graph on one device, whose nodes of all types share one numbering.

    A dense ``x`` may share memory with the user's: never write to it, and copy it to keep it.
    """

    relations: tuple[Relation, ...]  # At least one, which may be empty.
    node_type: Tensor  # [num_nodes], from 0 to num_types - 1.
    type_names: tuple[str | int, ...] = (0,)  # The user's key for each type.
    hetero: bool = False  # Whether the user's ids count from 0 in each type.
    x: Matrix | None = None  # Each type has columns of its own, in the order of the types.
    feature_counts: tuple[int, ...] = (0,)  # Their numbers. They stay when a model drops ``x``.
    enhancement: Enhancement | None = None
    end_time: float | None = None  # Of the last event that was ever read, in the user's unit.
    start_time: float | None = None  # Of the first event.
    directed: bool = False  # Whether edges within a type keep their direction.
    profiles: tuple[FeatureProfile, ...] = ()  # They stay when a model drops ``x``.
    names: Names | None = None  # The user's own ids, if the graph comes from tables.

    @property
    def num_nodes(self) -> int:
        return len(self.node_type)

    @property
    def num_types(self) -> int:
        return len(self.type_names)

    @property
    def device(self) -> torch.device:
        return self.node_type.device

    @property
    def settings(self) -> Enhancement:
        """Those of the transform, or its defaults if the graph did not go through it."""
        return self.enhancement or Enhancement()

    @cached_property
    def adjacency(self) -> Sparse:
        """All relations as one symmetric matrix. Where they overlap, the largest weight stands."""
        return reduce(lambda a, b: a.merge(b, "amax"), (r.undirected for r in self.relations))

    @cached_property
    def members(self) -> tuple[Tensor, ...]:
        """Each type's nodes. In a ``HeteroData``, node i of type t is ``members[t][i]``."""
        return tuple((self.node_type == kind).nonzero()[:, 0] for kind in range(self.num_types))

    @cached_property
    def linked_types(self) -> Tensor:
        """Whether relation r has an edge from type s to type t, at ``[r, s, t]``."""
        shape = len(self.relations), self.num_types, self.num_types
        linked = torch.zeros(shape, dtype=torch.bool, device=self.device)
        for table, relation in zip(linked, self.relations, strict=True):
            table[self.node_type[relation.matrix.row], self.node_type[relation.matrix.col]] = True
        return linked

    def edges(self) -> tuple[Tensor, Tensor]:
        """Each linked pair once, from its lower node to its higher, and its weight."""
        upper = self.adjacency.filter(self.adjacency.row < self.adjacency.col)
        return torch.stack([upper.row, upper.col]), upper.value

    def until(self, clock: int) -> Self:
        """The graph as it was at this ``clock``. Relations without time stay whole."""
        past = [r.with_events(r.events.until(clock)) if r.events else r for r in self.relations]
        return replace(self, relations=tuple(past))


def typical_weight(edges: Sparse) -> float:
    """The median node's mean weight, which neither a few heavy edges nor many light move."""
    if edges.is_uniform:
        return float(edges.value[0]) if len(edges.value) else 1.0
    return float((edges.row_sums() / edges.counts)[edges.counts > 0].median())
