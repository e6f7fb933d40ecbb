"""Reads each edge type's edges as the user listed them, in the graph's numbering."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData

from pyg_danrl.data.edges import directed_adjacency, read_edge_index
from pyg_danrl.data.graph import EdgeType, Graph
from pyg_danrl.data.ids import Ids
from pyg_danrl.data.node_types import shape_of
from pyg_danrl.data.nodes import check_range
from pyg_danrl.data.tensors import as_tensor
from pyg_danrl.data.times import find_time, is_filler, read_time, refuse_summed_times
from pyg_danrl.data.weights import find_adj_t_weights, find_weights
from pyg_danrl.ops.matrix import Sparse

MAX_RELATIONS = 32


@dataclass(frozen=True, eq=False)
class EdgeList:
    """Edges of one type, with their loops and repeats. They may share memory with the user's."""

    edge_index: Tensor
    weight: Tensor
    time: Tensor | None  # On the CPU, since not every device has float64.
    num_nodes: int
    edge_type: EdgeType = None
    reverse_type: EdgeType = None

    @cached_property
    def matrix(self) -> Sparse:
        return directed_adjacency(self.edge_index, self.weight, self.num_nodes)

    @property
    def bipartite(self) -> bool:
        return isinstance(self.edge_type, tuple) and self.edge_type[0] != self.edge_type[2]

    def select(self, index: Tensor) -> Self:
        time = None if self.time is None else self.time[index.cpu()]
        edge_index, weight = self.edge_index[:, index], self.weight[index]
        return replace(self, edge_index=edge_index, weight=weight, time=time)

    def flipped(self) -> Self:
        keys: Any = {"edge_type": self.reverse_type, "reverse_type": self.edge_type}
        return replace(self, edge_index=self.edge_index.flip(0), **keys)


def read_edge_lists(data: Data | HeteroData, graph: Graph, by_type: bool = True) -> list[EdgeList]:
    """A list for each edge type. Without ``by_type``, a ``Data`` has one, whatever its types."""
    if isinstance(data, HeteroData):
        stores = [(key, store) for key, store in data.edge_items() if len(store)]
        check_relation_count(len(stores), 2 * MAX_RELATIONS)
        return [_read_store(store, graph, key) for key, store in stores]

    _refuse_two_sets(data)
    edges = _read_store(data.stores[0], graph, None)
    if "edge_type" not in data or not by_type:
        return [edges]
    if data.edge_index is None and "adj_t" in data:
        return [edges]  # ToSparseTensor leaves no sign of the order in which it left the types.
    edge_type = as_tensor(data.edge_type, "data.edge_type").flatten().to(graph.device)
    if len(edge_type) != len(edges.weight) or (edge_type != edge_type.long()).any():
        edge_type = _without_added_loops(edge_type, edges)
    keys = edge_type.long().unique().tolist()
    check_relation_count(len(keys), 2 * MAX_RELATIONS)
    parts = [replace(edges.select((edge_type == k).nonzero()[:, 0]), edge_type=k) for k in keys]
    return [replace(p, time=None) if is_filler(p.time) else p for p in parts] or [edges]


def check_relation_count(count: int, limit: int = MAX_RELATIONS) -> None:
    if count > limit:
        raise ValueError(
            f"'data' has {count} edge types, and the limit is {MAX_RELATIONS} and their reverses: "
            "merge the rare ones, or delete data.edge_type to read all edges as one relation"
        )


def to_graph_ids(pairs: Tensor, ends: tuple[Ids, Ids], name: str) -> Tensor:
    """The user's pairs in the graph's numbering."""
    source, target = (ids.members for ids in ends)
    if source is None or target is None:
        check_range(pairs, ends[0].count, name)
        return pairs
    check_range(pairs[0], len(source), name)
    check_range(pairs[1], len(target), name)
    return torch.stack([source[pairs[0]], target[pairs[1]]])


def _read_store(store: Any, graph: Graph, key: EdgeType) -> EdgeList:
    name, ends = "data" if key is None else f"data[{key}]", Ids.of_edge_type(graph, key)
    num_nodes = -1 if graph.hetero else graph.num_nodes  # An edge store has nothing of nodes.
    # A split updates `edge_index` only, so an `adj_t` beside it may still hold test edges.
    if "edge_index" not in store and "adj_t" in store:
        entries = as_tensor(store.adj_t, f"{name}.adj_t").to_sparse_coo()
        pairs = to_graph_ids(entries._indices().flip(0).to(graph.device), ends, f"{name}.adj_t")
        weight = find_adj_t_weights(store, pairs, entries._values(), num_nodes)
    else:
        others = [other for other in store if other in ("adj", "edges") or "edge_index" in other]
        if others and "edge_index" not in store:
            raise ValueError(
                f"'{name}.edge_index' is None, but '{name}' has {sorted(others)}: "
                "put the training edges into edge_index, with shape [2, num_edges]"
            )
        pairs = read_edge_index(store.get("edge_index"), f"{name}.edge_index", graph.device)
        pairs = to_graph_ids(pairs, ends, f"{name}.edge_index")
        weight = find_weights(store, pairs, num_nodes)
    time = None
    if found := find_time(store, pairs.size(1), num_nodes):
        time = read_time(store[found], pairs.size(1), f"{name}.{found}", store.get("edge_type"))
        refuse_summed_times(time, pairs)
    return EdgeList(pairs, weight, time, graph.num_nodes, key)


def _without_added_loops(edge_type: Tensor, edges: EdgeList) -> Tensor:
    """``AddSelfLoops`` appends loops without types. They take any, since loops are dropped."""
    added = edges.edge_index[:, len(edge_type) :]
    if not len(edge_type) or not added.numel() or not torch.equal(*added):
        raise ValueError(
            f"'data.edge_type' must have an integer for each of the {len(edges.weight)} edges (got "
            f"{len(edge_type)} of {edge_type.dtype}): update or delete it when the edges change"
        )
    return torch.cat([edge_type, edge_type[:1].expand(added.size(1))])


def _refuse_two_sets(data: Data) -> None:
    """Sources and targets that both count from 0 would be read as the same nodes."""
    edges, sizes = data.edge_index, set()
    if isinstance(edges, EdgeIndex):
        sizes = set(edges.sparse_size()) - {None}
    elif edges is None and "adj_t" in data:
        sizes = set(shape_of(data.adj_t)[:2])
    if len(sizes) > 1 or "x_s" in data or "x_t" in data:
        sign = f"its adjacency has the sizes {sorted(sizes)}" if len(sizes) > 1 else "x_s or x_t"
        raise ValueError(
            f"'data' has two sets of nodes that both count from 0 ({sign}): pass a HeteroData, "
            "with data['user', 'to', 'item'].edge_index and each type's x or num_nodes"
        )
