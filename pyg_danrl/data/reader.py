"""Reads a ``Data``, a ``HeteroData`` or a ``TemporalData`` into one checked graph."""

from dataclasses import replace
from typing import Any

import scipy.sparse as sp
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData, TemporalData
from torch_geometric.typing import SparseTensor

from pyg_danrl.data.edge_lists import EdgeList, check_relation_count, read_edge_lists
from pyg_danrl.data.enhancement import read_enhancement
from pyg_danrl.data.graph import EdgeType, Enhancement, Graph
from pyg_danrl.data.leaks import is_sampled, refuse_leaky_split
from pyg_danrl.data.mirrors import find_mirrors, merge_mirror
from pyg_danrl.data.names import check_names_continue, read_names
from pyg_danrl.data.node_types import number_nodes, with_features
from pyg_danrl.data.profiles import profile_features
from pyg_danrl.data.relations import relation_name, with_relations
from pyg_danrl.data.tensors import Device, as_tensor, check_device
from pyg_danrl.ops.modes import plain_mode


@plain_mode()
def read_graph(
    data: Any,
    *,
    directed: bool = False,
    attributes: bool = True,
    device: Device = None,
    old: Graph | None = None,
) -> Graph:
    """Check ``data``, and return its graph.

    Repeats of an edge in one direction add up. Of an undirected edge and its reverse, the larger
    stands; with times, that holds for each moment.

    Args:
        data: The graph, with its edges in ``edge_index`` or ``adj_t``.
        directed: Keep the direction of the edges within a node type.
        attributes: Read ``data.x``, if there is one. Otherwise only the transform brings it in.
        device: Where to put the graph. By default it stays where ``data`` is.
        old: An earlier graph, whose numbering, types, features and relations this one must have.
    """
    data = as_data(data)
    if old:
        check_names_continue(old.names, data)
    graph, lists = read_lists(data, directed, device, old)
    graph = replace(graph, names=read_names(data, graph.node_type, graph.hetero))
    enhancement = read_enhancement(data) or (Enhancement() if attributes else None)
    graph = replace(graph, enhancement=old.enhancement if old else enhancement)
    if any(old.feature_counts) if old else enhancement:
        graph = with_features(graph, data, old)
        graph = replace(graph, profiles=profile_features(graph))
    return with_relations(graph, lists)


def read_lists(
    data: Data | HeteroData, directed: bool, device: Device = None, old: Graph | None = None
) -> tuple[Graph, list[EdgeList]]:
    """A graph of the nodes alone, and for each relation its edges as they are listed."""
    device = _device_of(data) if device is None else device
    check_device(device)
    if old and old.hetero != isinstance(data, HeteroData):
        kind = "a HeteroData" if old.hetero else "a Data"
        raise TypeError(f"'data' must be {kind}, like the graph that the model was built on")
    graph = replace(number_nodes(data, device, old), directed=directed)
    lists = read_edge_lists(data, graph, not old or old.relations[0].edge_type is not None)
    mirrors = find_mirrors(lists, old)
    check_relation_count(len(lists) - len(mirrors))
    refuse_leaky_split(data, graph, lists, mirrors)

    by_key, strict = {e.edge_type: e for e in lists}, graph.hetero and not is_sampled(data)
    for key, mirror in mirrors.items():
        by_key[key] = merge_mirror(by_key[key], by_key.pop(mirror), strict)
    lists = list(by_key.values())
    return graph, _as_in(old, lists, graph) if old else lists or [_no_edges(graph)]


def as_data(data: Any) -> Data | HeteroData:
    """``data`` itself, or a ``TemporalData``'s events as timed edges."""
    if isinstance(data, Data | HeteroData):
        return data
    if isinstance(data, TemporalData):
        given = data.to_dict()
        if missing := [key for key in ("src", "dst", "t") if key not in given]:
            raise ValueError(f"A TemporalData needs 'src', 'dst' and 't' ({missing} is missing)")
        edge_index = torch.stack([as_tensor(given.pop(k), f"data.{k}") for k in ("src", "dst")])
        given |= {"edge_index": edge_index, "edge_time": given.pop("t")}
        # Its labels and masks are usually those of the events.
        of_events = [k for k in given if k == "y" or k.endswith("_mask")]
        dropped = [k for k in of_events if len(given[k]) == edge_index.size(1)]
        return Data(**{key: value for key, value in given.items() if key not in dropped})
    fix = "Data(x=x, edge_index=edge_index), or dataset[0] for a data set"
    if any(base.__module__.startswith("networkx") for base in type(data).__mro__):
        fix = "torch_geometric.utils.from_networkx(graph)"
    elif sp.issparse(data):
        fix = (
            "Data(edge_index=edge_index, edge_weight=edge_weight, num_nodes=matrix.shape[0]) with "
            "edge_index, edge_weight = torch_geometric.utils.from_scipy_sparse_matrix(matrix). "
            "If its rows and columns are different nodes, put those edges into a HeteroData"
        )
    raise TypeError(
        f"'data' must be a torch_geometric.data.Data, HeteroData or TemporalData (got "
        f"{type(data).__name__}): pass {fix}"
    )


def find_relation(graph: Graph, edge_type: Any) -> tuple[Graph, int]:
    """The place of the relation that a triple, its middle name or an integer stands for.

    If it stands for the relation's mirror image, the graph comes back with that one flipped.
    """
    index, flipped = match_relation(graph, edge_type)
    if not flipped:
        return graph, index
    relations = list(graph.relations)
    relation = relations[index]
    if relation.directed:
        events = relation.events
        events = events and replace(events, edge_index=events.edge_index.flip(0))
        relation = replace(relation, matrix=relation.matrix.T, events=events)
    key, name = relation.reverse_type, relation_name(relation.reverse_type, _keys(graph))
    relations[index] = replace(relation, name=name, edge_type=key, reverse_type=relation.edge_type)
    return replace(graph, relations=tuple(relations)), index


def match_relation(graph: Graph, edge_type: Any) -> tuple[int, bool]:
    """The place of the relation, and whether ``edge_type`` names its mirror image."""
    if edge_type is None and len(graph.relations) == 1:
        return 0, False
    wanted = tuple(edge_type) if isinstance(edge_type, list) else edge_type
    found = [
        (index, flipped)
        for index, relation in enumerate(graph.relations)
        for flipped, key in ((False, relation.edge_type), (True, relation.reverse_type))
        if key is not None and wanted in ((key, key[1]) if isinstance(key, tuple) else (key,))
    ]
    if len(found) != 1:
        keys = _keys(graph)
        choices = "left out, as the graph has none" if keys == [None] else f"one of {keys}"
        raise ValueError(f"'edge_type' must be {choices} (got {edge_type!r})")
    return found[0]


def require_features(graph: Graph) -> None:
    if graph.x is None:
        raise ValueError(
            "'data.x' is None, but R needs node features: set data.x, or for structure alone use "
            "DANRLANE or MMDW without AttributeEnhancedAdjacency"
        )


def _as_in(old: Graph, lists: list[EdgeList], graph: Graph) -> list[EdgeList]:
    """The lists in the order and orientation of the old relations. An absent one is empty."""
    if len(lists) == 1 and lists[0].edge_type is None and len(old.relations) == 1:
        lists = [replace(lists[0], edge_type=old.relations[0].edge_type)]
    left = {edges.edge_type: edges for edges in lists if len(edges.weight)}
    placed = []
    for relation in old.relations:
        key, reverse = relation.edge_type, relation.reverse_type
        mirrors = [
            other
            for other, edges in left.items()
            if other is not None and (other == reverse or edges.reverse_type == key)
        ]
        if key in left or mirrors:
            edges = left.pop(key) if key in left else left.pop(mirrors[0]).flipped()
        else:
            edges = _no_edges(graph, timed=True)
        if relation.events and edges.time is None:
            raise ValueError(f"The model has times for its {relation.name!r}: pass them as 'time'")
        time = edges.time if relation.events else None
        placed.append(replace(edges, time=time, edge_type=key, reverse_type=reverse))
    if left:
        raise ValueError(
            f"'data' has the edge types {list(left)}, but the model's are {_keys(old)}: give each "
            "edge one of those, or build a new model for a new relation"
        )
    return placed


def _no_edges(graph: Graph, timed: bool = False) -> EdgeList:
    none = graph.node_type[:0]
    return EdgeList(none.view(2, 0), none.float(), none.cpu() if timed else None, graph.num_nodes)


def _keys(graph: Graph) -> list[EdgeType]:
    return [relation.edge_type for relation in graph.relations]


def _device_of(data: Data | HeteroData) -> torch.device:
    for value in (store.get(key) for store in data.stores for key in ("x", "edge_index", "adj_t")):
        value = value.storage.col() if isinstance(value, SparseTensor) else value
        if isinstance(value, Tensor) and value.device.type != "cpu":
            return value.device
    return torch.device("cpu")
