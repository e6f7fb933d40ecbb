"""Counts a graph's nodes, gives them one numbering, and reads their types and features."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData
from torch_geometric.typing import SparseTensor

from pyg_danrl.data.edges import read_edge_index
from pyg_danrl.data.features import empty_matrix, join_types, read_features, separate_types
from pyg_danrl.data.graph import Graph
from pyg_danrl.data.tensors import Device, as_tensor

# What PyG counts nodes from, and the labels, which also tell of isolated nodes at the end.
_NODE_KEYS = ("feat", "pos", "batch", "n_id", "y", "train_mask")


def number_nodes(data: Data | HeteroData, device: Device, old: Graph | None) -> Graph:
    """A graph with nodes alone. Those of ``old`` keep their numbers, and new ones come last."""
    if isinstance(data, HeteroData):
        graph = _number_hetero(data, device, old)
    else:
        graph = _number_plain(data, device, old)
    if graph.num_nodes == 0:
        raise ValueError("'data' has no nodes: set data.x, data.edge_index or data.num_nodes")
    return replace(graph, feature_counts=(0,) * graph.num_types)


def with_features(graph: Graph, data: Data | HeteroData, old: Graph | None) -> Graph:
    """``graph`` with the features of ``data``: of all types, or of those that had some."""
    wanted = old.feature_counts if old else (1,) * graph.num_types
    if graph.hetero:
        given, blocks = data.collect("x", allow_empty=True), []
        for name, nodes, width in zip(graph.type_names, graph.members, wanted, strict=True):
            if width and name in given:
                blocks.append(read_features(given[name], f"data[{name!r}].x", graph.device))
            else:
                blocks.append(empty_matrix(len(nodes), 0, graph.device))
        counts = tuple(block.shape[1] for block in blocks)
        x = join_types(blocks, graph.node_type) if any(counts) else None
    elif data.x is not None and any(wanted):
        types = graph.node_type if graph.num_types > 1 else None
        x = read_features(data.x, "data.x", graph.device, types)
        counts = (x.shape[1],) * graph.num_types
        x = separate_types(x, graph.node_type, graph.num_types)
    else:
        x, counts = None, graph.feature_counts
    if old and counts != old.feature_counts:
        raise ValueError(
            f"'data.x' must have the {_per_type(graph, old.feature_counts)} features that the "
            f"model was built with (got {_per_type(graph, counts)}): build a new model for others"
        )
    return replace(graph, x=x, feature_counts=counts)


def read_node_type(
    node_type: Any, count: int, name: str, device: Device, names: tuple[Any, ...] | None = None
) -> tuple[Tensor, tuple[Any, ...]]:
    """Each node's place among the types' ids or ``names``, which by default are sorted."""
    if not isinstance(node_type, Tensor) and np.asarray(node_type).dtype.kind in "UO":
        found, places = np.unique(node_type, return_inverse=True)
        types = torch.from_numpy(places)
    else:
        types = as_tensor(node_type, name)
        bad = types[(types != types.long()) | (types < 0)]
        if len(bad):
            raise ValueError(
                f"'{name}' must hold integers of 0 or more (found {bad[0].item()}): number them"
            )
        found, types = types.long().unique(return_inverse=True)
    if types.shape not in ((count,), (count, 1)):
        raise ValueError(
            f"'{name}' must have one type for each of the {count} nodes (got shape "
            f"{list(types.shape)}): update or delete it when the nodes change"
        )
    given = tuple(found.tolist())
    if names and given and isinstance(given[0], str) and names == tuple(range(len(given))):
        given = names  # Earlier releases kept only the names' sorted order.
    _require_known(given, names or given, name)
    table = types.new_tensor([(names or given).index(kind) for kind in given])
    return table[types.flatten()].to(device), names or given


def shape_of(value: Any) -> tuple[int, ...]:
    return tuple(value.sizes() if isinstance(value, SparseTensor) else np.shape(value))


def _number_plain(data: Data, device: Device, old: Graph | None) -> Graph:
    ends = [(data.stores[0], 0), (data.stores[0], 1)]
    count = _count_nodes(data.stores[0], ends, "data", old.num_nodes if old else 0)
    if "node_type" not in data:
        if old and old.num_types > 1:
            raise ValueError("'data.node_type' is missing: the model's graph has several types")
        return Graph((), torch.zeros(count, dtype=torch.long, device=device))
    names = old.type_names if old and old.num_types > 1 else None
    node_type, names = read_node_type(data.node_type, count, "data.node_type", device, names)
    if old and len(names) != old.num_types:
        raise ValueError("The model's graph has one node type: build a new model for several")
    if old and not torch.equal(node_type[: old.num_nodes], old.node_type):
        raise ValueError(
            "'data.node_type' has changed for old nodes, as when to_homogeneous() renumbers them: "
            "put new nodes at the end, or build the model on the HeteroData itself"
        )
    return Graph((), node_type, names)


def _number_hetero(data: HeteroData, device: Device, old: Graph | None) -> Graph:
    stores = {name: store for name, store in data.node_items() if len(store)}
    edges = [(key, store) for key, store in data.edge_items() if len(store)]
    given = tuple(dict.fromkeys([*stores, *(name for key, _ in edges for name in key[::2])]))
    names = old.type_names if old else given
    _require_known(given, names, "data")
    added = []
    for kind, name in enumerate(names):
        ends = [(store, side) for key, store in edges for side in (0, 1) if key[2 * side] == name]
        before = len(old.members[kind]) if old else 0
        added.append(_count_nodes(stores.get(name, {}), ends, f"data[{name!r}]", before) - before)
    node_type = torch.repeat_interleave(torch.tensor(added, dtype=torch.long)).to(device)
    node_type = torch.cat([old.node_type, node_type]) if old else node_type
    return Graph((), node_type, names, hetero=True)


def _count_nodes(store: Any, ends: list[tuple[Any, int]], name: str, before: int) -> int:
    """The nodes of one store. ``ends`` are the edge stores that refer to them, with the side."""
    count = store.get("num_nodes")
    if "x" in store:
        rows = _count_rows(store["x"])
        if count not in (None, rows):
            raise ValueError(
                f"'{name}.x' has {rows} rows, but '{name}.num_nodes' is {count}: give one a node"
            )
        count = rows
    else:
        extents = [_extent(edges, side) for edges, side in ends]
        if count is None:
            keys = [k for k in store if k in _NODE_KEYS or ("node" in k and "index" not in k)]
            rows_of = [_count_rows(store[key]) for key in keys if _is_array(store[key])]
            count = max([before, *rows_of, *(size for size, _ in extents)])
        num_edges = max([0, *(number for _, number in extents)])
        if count > before + 100_000 + 10 * num_edges:
            raise ValueError(
                f"'{name}' has {num_edges} edges for {count} nodes (largest id {count - 1}), which "
                "looks like raw ids: relabel them with "
                "ids, edge_index = edge_index.unique(return_inverse=True)"
            )
    if count < before:
        raise ValueError(
            f"'{name}' has {count} nodes, fewer than the model's {before}: pass the whole graph, "
            "with the old nodes first. To remove a node, drop its edges and zero its features"
        )
    return int(count)


def _extent(store: Any, side: int) -> tuple[int, int]:
    """How many nodes a store's sources (side 0) or targets (1) imply, and its number of edges."""
    edges = store.get("edge_index")
    if edges is None and "adj_t" in store:
        size = shape_of(store["adj_t"])[1 - side]
        return size, size
    stated = edges.sparse_size(side) if isinstance(edges, EdgeIndex) else None
    ids = read_edge_index(edges, "data.edge_index")[side]
    return stated or (int(ids.max()) + 1 if len(ids) else 0), len(ids)


def _is_array(value: Any) -> bool:
    return isinstance(value, Tensor | np.ndarray | list)


def _count_rows(value: Any) -> int:
    return len(value) if isinstance(value, list) else (*shape_of(value), 0)[0]


def _require_known(given: tuple[Any, ...], names: tuple[Any, ...], name: str) -> None:
    if unknown := [kind for kind in given if kind not in names]:
        raise ValueError(
            f"'{name}' has the node type {unknown[0]!r}, but the model's are {list(names)}: build "
            "a new model for a new type"
        )


def _per_type(graph: Graph, counts: tuple[int, ...]) -> Any:
    return dict(zip(graph.type_names, counts, strict=True)) if graph.hetero else counts[0]
