"""Graphs to learn from, each with the edges that it lacks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor

from pyg_danrl.data.graph import Events, Graph
from pyg_danrl.inputs.edges import Holdout, pair_hash
from pyg_danrl.nn.links.steps import degrees
from pyg_danrl.ops.matrix import Sparse

MISSING_SHARE = 0.1  # Of the edges: what a split hides, and what the probabilities assume.
MOST_SPLITS = 5  # Small graphs are split several times, to have enough to learn from.
PERIOD = 0.03  # Of a log's events: the future that is predicted.
MOST_PERIODS = 10
COLD_SHARE = 0.02  # Of the nodes. They lose most edges, to stand for visitors and new items.
COLD_DEGREES = (0, 1, 1, 3)  # The edges that such a node keeps, on average.


@dataclass(frozen=True)
class Split:
    """A graph, and the edges that came later or were hidden."""

    graph: Graph
    missing: Sparse
    excess: Tensor  # For each node, the log of how many times more edges it lost than is usual.
    is_random: bool
    density: float = 1.0  # The share of the edges that it keeps, if it is random.


def splits(graph: Graph, predicted: int) -> Iterator[Split]:
    """With time, the latest periods, the last first. Otherwise edges hidden at random."""
    events = graph.relations[predicted].events
    if events and len(cuts := _cuts(events)) > 1:
        return _periods(graph, predicted, events, cuts)
    return _random_splits(graph, predicted)


def _cuts(events: Events) -> list[int]:
    """The clocks that end the periods, the last first. Events at one time stay together."""
    count = len(events.clock)
    ends = [round(count * (1 - PERIOD * number)) for number in range(MOST_PERIODS + 1)]
    clocks = events.clock[[end - 1 for end in ends if end]].tolist()
    if count and clocks[-1] == clocks[0]:  # The last moment alone fills all periods.
        clocks += events.clock[events.clock < clocks[0]][-1:].tolist()
    return list(dict.fromkeys(clocks))


def _periods(graph: Graph, predicted: int, events: Events, cuts: list[int]) -> Iterator[Split]:
    excess = torch.zeros_like(graph.node_type, dtype=torch.float32)
    for end, start in pairwise(cuts):
        now = (events.clock > start) & (events.clock <= end)
        period = Events(events.edge_index[:, now], events.weight[now], events.clock[now])
        coming = graph.relations[predicted].with_events(period).matrix
        yield Split(graph.until(start), coming.pattern(), excess, is_random=False)


def _random_splits(graph: Graph, predicted: int) -> Iterator[Split]:
    relation, n, device = graph.relations[predicted], graph.num_nodes, graph.device
    edges = relation.matrix
    row, col = edges.row, edges.col
    hashes = pair_hash(row, col, Holdout.draw(0).seed, relation.directed)
    degree = degrees(relation)
    for number in range(MOST_SPLITS):
        kept = torch.tensor(COLD_DEGREES)[torch.randint(len(COLD_DEGREES), (n,))].to(device)
        cold = (torch.rand(n, device=device) < COLD_SHARE) & (degree > 2 * kept)
        shown = (kept / degree).where(cold, 1 - MISSING_SHARE)
        hidden = (hashes + number * MISSING_SHARE) % 1 >= shown[row].minimum(shown[col])
        excess = ((degree - kept) / ((kept + 1) * MISSING_SHARE)).log().where(cold, 0)

        relations = list(graph.relations)
        relations[predicted] = replace(relation, matrix=edges.filter(~hidden))
        if events := relation.events:
            seen = relations[predicted].matrix.contains(*events.edge_index)
            events = Events(events.edge_index[:, seen], events.weight[seen], events.clock[seen])
            relations[predicted] = relation.with_events(events)
        missing = edges.filter(hidden).pattern()
        thinned = replace(graph, relations=tuple(relations))
        yield Split(thinned, missing, excess, is_random=True, density=1 - MISSING_SHARE)
