"""Holds out edges for link prediction."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from pyg_danrl.checks import check_number
from pyg_danrl.data import names
from pyg_danrl.data.edge_lists import EdgeList
from pyg_danrl.data.edges import unweighted
from pyg_danrl.data.enhancement import ENHANCEMENT_KEY
from pyg_danrl.data.graph import Graph
from pyg_danrl.data.ids import Ids
from pyg_danrl.data.reader import as_data, read_lists
from pyg_danrl.data.relations import sorted_log, with_relations
from pyg_danrl.evaluation.task import LinkTask
from pyg_danrl.ops.modes import plain_mode

_KEPT = ("x", "y", "node_type", "train_mask", "val_mask", "test_mask", ENHANCEMENT_KEY)


class EdgeSplit(NamedTuple):
    """The training graph, its held-out edges, and as many pairs that are not edges.

    After a split by time, ``positive.time`` has the events' times, where the scores find them.
    """

    train: Data | HeteroData
    positive: Tensor
    negative: Tensor


@plain_mode()
def split_edges(
    data: Any,
    ratio: float = 0.5,
    *,
    keep_connected: bool = False,
    directed: bool = False,
    edge_type: Any = None,
) -> EdgeSplit:
    """Hold out a share of the edges: the latest if they have times, and else a random one.

    A random edge goes with its repeats and, unless it is directed, with its reverse. A split by
    time cuts every timed relation at the same moment. Negative pairs join the same types as the
    held-out edges do, and are never linked in ``data``.

    Args:
        data: The whole graph. The training graph keeps its ``x``, ``y``, types, masks, edge
            weights, times and transform, and nothing else, since other attributes may reveal
            held-out edges. That of a ``TemporalData`` is a ``Data``.
        ratio: The share of the edges to hold out.
        keep_connected: Take edges of a spanning forest last, so that each component stays
            connected as far as ``ratio`` allows.
        directed: Split for a model with ``directed=True``.
        edge_type: The relation to hold edges out of. A ``HeteroData`` with several needs it.
    """
    check_number("ratio", ratio, 0, 1, above=True)
    data = as_data(data)
    graph, lists = read_lists(data, directed)
    task = LinkTask.of_graph(with_relations(graph, lists), edge_type)
    if task.flipped:
        lists[task.relations[0]] = lists[task.relations[0]].flipped()
        task = LinkTask(with_relations(graph, lists), task.relations)
    edges = task.edges if task.directed else task.edges.filter(task.edges.row < task.edges.col)
    pairs = torch.stack([edges.row, edges.col])
    lists = [_tidy(edges, task.graph, index) for index, edges in enumerate(lists)]

    timed = [lists[index].time is not None for index in task.relations]
    if any(timed) and (keep_connected or not all(timed)):
        raise ValueError(
            "Edges with times are split by time: leave 'keep_connected' out, and if some relations "
            "have no times, choose one with 'edge_type'"
        )
    if any(timed):
        lists, held, time = _split_by_time(task, lists, ratio)
    else:
        held, time = pairs[:, _choose(pairs, graph.num_nodes, ratio, keep_connected)], None
        gone = unweighted(
            held if task.directed else torch.cat([held, held.flip(0)], 1), graph.num_nodes
        )
        for index in task.relations:
            lists[index] = lists[index].select(~gone.contains(*lists[index].edge_index))
    positive: Any = task.write_pairs(held)
    if time is not None:
        positive.time = time
    negative = task.write_pairs(_negatives(task, pairs, held))
    return EdgeSplit(_training_graph(data, graph, lists), positive, negative)


def _tidy(edges: EdgeList, graph: Graph, index: int) -> EdgeList:
    """The edges as the relation has them, so that their order in ``data`` does not matter."""
    relation = graph.relations[index]
    pairs, weight = torch.stack([relation.matrix.row, relation.matrix.col]), relation.matrix.value
    return sorted_log(edges, relation.directed) or replace(edges, edge_index=pairs, weight=weight)


def _choose(pairs: Tensor, num_nodes: int, ratio: float, keep_connected: bool) -> Tensor:
    order = torch.randperm(pairs.size(1)).to(pairs.device)
    if keep_connected and len(order):
        order = order[_in_forest(pairs[:, order], num_nodes).argsort(stable=True)]
    return order[: _count(ratio, len(order))]


def _split_by_time(
    task: LinkTask, lists: list[EdgeList], ratio: float
) -> tuple[list[EdgeList], Tensor, Tensor]:
    """The lists up to a moment, and the task's later events with their times."""
    logs = [lists[index] for index in task.relations]
    time, order = torch.cat([log.time for log in logs if log.time is not None]).sort(stable=True)
    # Events of one moment stay together.
    start = time[-_count(ratio, len(time))]
    if time[-1] == time[0]:
        raise ValueError("All events have the same time: delete data.time to split at random")
    start = start if start > time[0] else time[time > start][0]
    events = torch.cat([log.edge_index for log in logs], dim=1)
    held = events[:, order[time >= start].to(events.device)]
    past = [
        e if e.time is None else e.select((e.time < start[None]).to(held.device)) for e in lists
    ]
    return past, held, time[time >= start]


def _count(ratio: float, total: int) -> int:
    if int(ratio * total) == 0:
        raise ValueError(f"'ratio' {ratio} of {total} edges holds out none: raise it")
    return int(ratio * total)


def _training_graph(data: Any, graph: Graph, lists: list[EdgeList]) -> Data | HeteroData:
    train = HeteroData() if graph.hetero else Data()
    for name in map(str, graph.type_names) if graph.hetero else [None]:
        given = dict(data.node_items()).get(name, {}) if name else data
        store = train[name] if name else train
        store.num_nodes = Ids(graph, name).count
        for key in (key for key in _KEPT if key in given):
            store[key] = given[key]
    setattr(train, names.KEY, getattr(data, names.KEY, None))

    weighted = "edge_weight" in data.keys() or any((e.weight != 1).any() for e in lists)  # noqa: SIM118
    if graph.hetero:
        for edges in (
            each for e in lists for each in ([e, e.flipped()] if e.reverse_type else [e])
        ):
            ends = Ids.of_edge_type(graph, edges.edge_type)
            store = train[edges.edge_type]
            store.edge_index = torch.stack(
                [i.write(s) for i, s in zip(ends, edges.edge_index, strict=True)]
            )
            store.edge_weight, store.time = edges.weight if weighted else None, edges.time
        return train

    train.edge_index = torch.cat([edges.edge_index for edges in lists], dim=1)
    train.edge_weight = torch.cat([edges.weight for edges in lists]) if weighted else None
    if lists[0].edge_type is not None:
        train.edge_type = torch.cat([torch.full_like(e.edge_index[0], e.edge_type) for e in lists])  # type: ignore[arg-type]
    if any(edges.time is not None for edges in lists):
        # As in to_homogeneous(), a relation without times has -1.
        time = torch.cat(
            [torch.full(e.weight.shape, -1) if e.time is None else e.time for e in lists]
        )
        train["edge_time" if len(time) == graph.num_nodes else "time"] = time
    return train


def _in_forest(edges: Tensor, num_nodes: int) -> Tensor:
    """1 for the edges of a spanning forest, and 0 for the others."""
    from scipy.sparse.csgraph import minimum_spanning_tree

    ends = edges.int().cpu().numpy()  # SciPy 1.15 refuses 64-bit indices here.
    places = sp.csr_array((np.arange(edges.size(1)) + 1.0, ends), shape=(num_nodes, num_nodes))
    chosen = torch.from_numpy(minimum_spanning_tree(places).data.astype(np.int64) - 1)
    return torch.zeros_like(edges[0]).index_fill_(0, chosen.to(edges.device), 1)


def _negatives(task: LinkTask, edges: Tensor, held: Tensor) -> Tensor:
    """For each pair of types, as many distinct non-edges as it has held-out edges, or all."""
    graph, n = task.graph, task.graph.num_nodes

    def key_of(pairs: Tensor, base: int) -> Tensor:
        first, second = pairs if task.directed else pairs.aminmax(dim=0)
        return first * base + second

    kinds, counts = key_of(graph.node_type[held], graph.num_types).unique(return_counts=True)
    edge_kinds, found = key_of(graph.node_type[edges], graph.num_types), []
    for kind, count in zip(kinds.tolist(), counts.tolist(), strict=True):
        linked = key_of(edges[:, edge_kinds == kind], n)
        sources, targets = (graph.members[side] for side in divmod(kind, graph.num_types))
        pairs = _candidates(sources, targets, count, len(linked))
        keys = key_of(pairs, n)[pairs[0] != pairs[1]].unique()
        keys = keys[~torch.isin(keys, linked, assume_unique=True)]
        found.append(keys[torch.randperm(len(keys))[:count].to(keys.device)])
    keys = torch.cat(found)
    if len(keys) == 0:
        raise ValueError("'data' is a complete graph, so there are no non-edges to rank against")
    return torch.stack([keys // n, keys % n])


def _candidates(sources: Tensor, targets: Tensor, count: int, num_edges: int) -> Tensor:
    """Enough random pairs to hold ``count`` non-edges, or every pair if edges are that dense."""
    if len(sources) * len(targets) <= 8 * num_edges + 1000:
        return torch.cartesian_prod(sources, targets).T
    ends = [(side, torch.randint(len(side), (4 * count + 64,))) for side in (sources, targets)]
    return torch.stack([side[places.to(side.device)] for side, places in ends])
