"""The steps that a path can take: each relation, both ways, plain or by weight or by recency."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from pyg_danrl.data.graph import Graph, Relation
from pyg_danrl.data.unseen import Unseen
from pyg_danrl.inputs.edges import tempered
from pyg_danrl.ops.matrix import Sparse

# As shares of the log's events. An event's weight halves with its age.
HALF_LIVES = {"recent": 0.1, "very recent": 0.01, "latest": 0.001}
FORGOTTEN = 12  # Half-lives after which an event is left out.


@dataclass(frozen=True, eq=False)
class Step:
    """A matrix that a path can follow, from its rows to its columns."""

    matrix: Sparse
    transposed: Sparse
    reverse: str = ""  # The name of the step that goes the other way.

    @cached_property
    def compact(self) -> tuple[Tensor, Tensor, Sparse]:
        """The nodes that it leaves, those that it reaches, and its transpose among those."""
        reached = self.transposed.counts.nonzero()[:, 0]
        left, rows = self.transposed.select(reached).compact()
        return left, reached, rows


def forms(relation: Relation) -> Iterator[tuple[str, str, str]]:
    """Each form of a relation, with the names of its step and of the reverse.

    Weights and time each make further steps, so that evidence decides how much they count.
    """
    for form in ("", "weighted", *(HALF_LIVES if relation.events else ())):
        name = f"{form} {relation.name}".lstrip()
        yield form, name, f"{name} reversed" if relation.directed else name


class Steps(dict[str, Step]):
    """A graph's steps with these ``names``, and their reverses.

    Each relation is multiplied by its entry of ``scales``, so that the ranker meets like numbers
    in the thinner graphs that it learns from, and in the denser ones that ``update()`` brings.
    """

    def __init__(self, graph: Graph, names: Collection[str], scales: Sequence[float]) -> None:
        self.graph, self.scales = graph, scales
        logs = [r.events.clock for r in graph.relations if r.events]
        now = max((int(clock[-1]) for clock in logs if len(clock)), default=1)
        for relation, scale in zip(graph.relations, scales, strict=True):
            for form, name, reverse in forms(relation):
                if name in names or reverse in names:
                    matrix = _in_form(relation, form, now)
                    matrix = matrix.with_values(scale * matrix.value)
                    transposed = matrix.T if relation.directed else matrix
                    self[name] = Step(matrix, transposed, reverse)
                    self[reverse] = Step(transposed, matrix, name)

    @cached_property
    def degree(self) -> Tensor:
        """Each node's, in all relations and both ways."""
        degree = torch.zeros_like(self.graph.node_type, dtype=torch.float32)
        for relation, scale in zip(self.graph.relations, self.scales, strict=True):
            degree += scale * degrees(relation)
        return degree

    def unseen_rows(self, unseen: Unseen, places: Tensor) -> dict[str, Sparse]:
        """Each step's rows for unseen nodes, over the old ones. Their events are the latest."""
        rows, n = {}, self.graph.num_nodes
        for number, relation in enumerate(self.graph.relations):
            ways = [way[number].select(places) for way in (unseen.outgoing, unseen.incoming)]
            ways = [replace(way.filter(way.col < n), num_cols=n) for way in ways]
            for form, *names in forms(relation):
                for name, way in zip(names, ways, strict=True):
                    way = _weighted(way, relation, form)
                    rows[name] = way.with_values(self.scales[number] * way.value)
        return {name: rows[name] for name in self}


def degrees(relation: Relation) -> Tensor:
    """The number of edges at each node, both ways."""
    edges = relation.matrix
    return edges.counts + (edges.col.bincount(minlength=edges.num_cols) if relation.directed else 0)


def mean_degree(relation: Relation) -> float:
    """Of the nodes that have an edge, or else 1."""
    degree = degrees(relation)
    return float((degree.sum() + 1) / (degree.count_nonzero() + 1))


def _in_form(relation: Relation, form: str, now: int) -> Sparse:
    if form not in HALF_LIVES or (events := relation.events) is None:
        return _weighted(relation.matrix, relation, form)
    half_life = now * HALF_LIVES[form]
    first = int(torch.searchsorted(events.clock, int(now - FORGOTTEN * half_life)))
    weight = 0.5 ** ((now - events.clock[first:]).float() / half_life)
    recent = replace(events, edge_index=events.edge_index[:, first:], weight=weight)
    return relation.with_events(recent).matrix


def _weighted(edges: Sparse, relation: Relation, form: str) -> Sparse:
    return tempered(edges, relation.typical_weight) if form == "weighted" else edges.pattern()
