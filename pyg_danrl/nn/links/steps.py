"""The steps that a path can take: each relation, both ways, plain or by weight or by recency."""

from collections.abc import Collection, Iterator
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


def find_steps(graph: Graph, names: Collection[str]) -> dict[str, Step]:
    """The steps with these names, and their reverses."""
    clocks = [int(r.events.clock[-1]) for r in graph.relations if r.events and len(r.events.clock)]
    steps = {}
    for relation in graph.relations:
        for form, name, reverse in forms(relation):
            if name in names or reverse in names:
                matrix, transposed = _in_form(relation, form, max(clocks, default=1))
                steps[name] = Step(matrix, transposed, reverse)
                steps[reverse] = Step(transposed, matrix, name)
    return steps


def unseen_rows(graph: Graph, unseen: Unseen, places: Tensor) -> dict[str, Sparse]:
    """Each step's rows for unseen nodes, over the old ones. Their events are the latest."""
    rows, n = {}, graph.num_nodes
    for relation, *ways in zip(graph.relations, unseen.outgoing, unseen.incoming, strict=True):
        ways = [way.select(places) for way in ways]
        ways = [replace(way.filter(way.col < n), num_cols=n) for way in ways]
        for form, *names in forms(relation):
            for name, way in zip(names, ways, strict=True):
                rows[name] = _weighted(way, relation, form)
    return rows


def _in_form(relation: Relation, form: str, now: int) -> tuple[Sparse, Sparse]:
    """The step's matrix, and its transpose."""
    matrix, events = relation.matrix, relation.events
    if form not in HALF_LIVES or events is None:
        forward = _weighted(matrix, relation, form)
        return forward, _weighted(matrix.T, relation, form) if relation.directed else forward
    half_life = now * HALF_LIVES[form]
    first = int(torch.searchsorted(events.clock, int(now - FORGOTTEN * half_life)))
    weight = 0.5 ** ((now - events.clock[first:]).float() / half_life)
    recent = replace(events, edge_index=events.edge_index[:, first:], weight=weight)
    matrix = relation.with_events(recent).matrix
    return matrix, matrix.T if relation.directed else matrix


def _weighted(edges: Sparse, relation: Relation, form: str) -> Sparse:
    return tempered(edges, relation.typical_weight) if form == "weighted" else edges.pattern()
