"""Turns lists of edges into relations, whatever order they came in."""

from dataclasses import replace

import torch
from torch import Tensor

from pyg_danrl.data.edge_lists import EdgeList
from pyg_danrl.data.edges import symmetrize
from pyg_danrl.data.features import empty_matrix
from pyg_danrl.data.graph import EdgeType, Events, Graph, Relation


def with_relations(graph: Graph, lists: list[EdgeList]) -> Graph:
    """``graph`` with a relation for each list, and one clock for all their events."""
    directed = [graph.directed or edges.bipartite for edges in lists]
    logs = [sorted_log(edges, keep) for edges, keep in zip(lists, directed, strict=True)]
    times = [log.time for log in logs if log and log.time is not None and len(log.time)]
    if times:
        every = times[0] if len(times) == 1 else torch.cat(times).sort().values
        graph = replace(graph, start_time=every[0].item(), end_time=every[-1].item())

    relations = []
    for edges, log, is_directed in zip(lists, logs, directed, strict=True):
        name = relation_name(edges.edge_type, [other.edge_type for other in lists])
        matrix = empty_matrix(graph.num_nodes, graph.num_nodes, graph.device)
        relation = Relation(name, matrix, is_directed, None, edges.edge_type, edges.reverse_type)
        if log is None or log.time is None:
            matrix = edges.matrix if is_directed else symmetrize(edges.matrix)
            relations.append(replace(relation, matrix=matrix))
        else:
            every = every if times else log.time
            clock = torch.searchsorted(every, log.time.to(every.dtype), right=True)
            events = Events(log.edge_index, log.weight, clock.to(graph.device))
            relations.append(relation.with_events(events))
    return replace(graph, relations=tuple(relations))


def relation_name(key: EdgeType, keys: list[EdgeType]) -> str:
    """The middle of a triple, unless another of ``keys`` has the same."""
    if not isinstance(key, tuple):
        return "edges" if key is None else f"edge type {key}"
    shared = any(isinstance(other, tuple) and other != key and other[1] == key[1] for other in keys)
    return " ".join(key) if shared else key[1]


def sorted_log(edges: EdgeList, directed: bool) -> EdgeList | None:
    """The events by time, then by pair and weight. Undirected ones start at their lower node."""
    if edges.time is None:
        return None
    source, target = edges.edge_index
    order = ((source != target) & (edges.weight > 0)).nonzero()[:, 0].cpu()
    time = edges.time[order]
    if (time[1:] < time[:-1]).any():
        time, by_time = time.sort(stable=True)
        order = order[by_time]
    moment = time.unique_consecutive(return_inverse=True)[1].to(source.device)
    order = order.to(source.device)

    tied = (moment.bincount()[moment] > 1).nonzero()[:, 0]
    source, target = edges.edge_index[:, order[tied]]
    weight, backward = edges.weight[order[tied]], source > target
    if not directed:
        source, target = source.minimum(target), source.maximum(target)
    pair = source * edges.num_nodes + target
    place = _lexsort(weight, pair, moment[tied])
    order[tied] = order[tied][place]
    if not directed:
        starts = _starts(moment[tied]) | _starts(pair[place])
        order[tied[_is_echo(starts.cumsum(0), backward[place], weight[place])]] = -1
        order = order[order >= 0]

    log = edges.select(order)
    return log if directed else replace(log, edge_index=torch.stack(log.edge_index.aminmax(dim=0)))


def _is_echo(group: Tensor, backward: Tensor, weight: Tensor) -> Tensor:
    """Of a pair's events at one moment, those in the lighter direction only list it again."""
    totals = weight.new_zeros(len(group) + 1, 2)
    totals.index_put_((group, backward.long()), weight, accumulate=True)
    return backward != (totals[:, 1] > totals[:, 0])[group]


def _lexsort(*keys: Tensor) -> Tensor:
    """The order by the last key, and where that is equal, by the one before."""
    order = torch.arange(len(keys[0]), device=keys[0].device)
    for key in keys:
        key = key[order]
        if (key[1:] < key[:-1]).any():
            order = order[key.argsort(stable=True)]
    return order


def _starts(values: Tensor) -> Tensor:
    return values != values.roll(1)
