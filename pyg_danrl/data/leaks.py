"""Refuses link splits that leave held-out edges in the training graph.

A training graph does not say which edges were held out. But ``RandomLinkSplit`` leaves its
supervision pairs on it, and they show whether an edge's directions or repeats were dealt out
separately. Later transforms rarely touch those pairs, whatever they do to the edges.
"""

from collections.abc import Iterator
from itertools import permutations
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from pyg_danrl.data.edge_lists import EdgeList, to_graph_ids
from pyg_danrl.data.edges import read_weights, unweighted
from pyg_danrl.data.graph import EdgeType, Graph
from pyg_danrl.data.ids import Ids
from pyg_danrl.data.tensors import as_tensor
from pyg_danrl.ops.matrix import Sparse

# Pairs whose nodes were renumbered hit edges by chance, though far less often than this.
_CHANCE_OVERLAP = 0.25

_NO_SPLIT = ". If no edge was held out, delete edge_label_index, which the models do not need"
_DIRECTIONS = (
    "'data' is a link split that dealt out the two directions of an edge separately, so its "
    "undirected graph holds held-out edges: apply ToUndirected() first, and split with "
    "RandomLinkSplit(is_undirected=True), or pass directed=True if direction matters" + _NO_SPLIT
)
_REPEATS = (
    "'data' is a link split that dealt out the repeats of an edge separately, so it holds "
    "held-out edges: use split_edges(data), or apply RemoveDuplicatedEdges() before the split "
    "(with data.edge_weight set to ones, it keeps the counts)" + _NO_SPLIT
)
_REVERSE_TYPE = (
    "'data' is a link split of edge type {}, whose reverse {} was not split with it and holds the "
    "held-out edges: name it in RandomLinkSplit(rev_edge_types=...)" + _NO_SPLIT
)


def is_sampled(data: Data | HeteroData) -> bool:
    """Whether ``data`` is a batch of one of PyG's loaders."""
    return {"n_id", "input_id"} <= set(data.keys())


def refuse_leaky_split(
    data: Data | HeteroData, graph: Graph, lists: list[EdgeList], mirrors: dict[EdgeType, EdgeType]
) -> None:
    """Raise if ``data``, with these edges among the nodes of ``graph``, is a split that leaks."""
    sampled = is_sampled(data)
    if sampled and "batch_size" not in data.keys():  # noqa: SIM118
        return  # A link loader replaces the split's pairs with a batch of its own.
    stores = {e.edge_type: data[e.edge_type] if graph.hetero else data.stores[0] for e in lists}
    split = [e for e in lists if next(_supervision(stores[e.edge_type], graph.device), None)]
    if split and not sampled:
        _check_reverse_types(lists, split, mirrors, graph.hetero)
    if split and not graph.hetero and len(lists) > 1:
        split = [_as_one(lists)]

    for edges in split:
        store = stores.get(edges.edge_type, data.stores[0])
        ends = Ids.of_edge_type(graph, edges.edge_type)
        directed = graph.directed or edges.bipartite
        # A pair may occur in each of several relations.
        repeats = graph.hetero or len(lists) - len(mirrors) == 1
        for pairs, is_positive in _supervision(store, graph.device):
            if sampled and pairs.size(1) == len(edges.weight):
                continue  # The loader took the pairs for an edge attribute, and sampled them too.
            # Subgraphs renumber the edges, but not the pairs.
            if not sampled and all(p.max() < e.count for p, e in zip(pairs, ends, strict=True)):
                pairs = to_graph_ids(pairs, ends, "edge_label_index")
                _check_against_edges(pairs, is_positive, edges, directed, repeats)
            elif is_positive is not None:
                _check_pairs(pairs[:, is_positive], directed, repeats)


def _supervision(store: Any, device: torch.device) -> Iterator[tuple[Tensor, Tensor | None]]:
    """Each ``<key>_index`` of a split, and which of its pairs are edges, if ``<key>`` tells."""
    for name, pairs in store.items():
        key = name.removesuffix("_index")
        if key in (name, "edge") or key.startswith("neg_") or not isinstance(pairs, Tensor):
            continue
        if (key not in store and not key.endswith("edge_label")) or f"{key}_time" in store:
            continue
        if pairs.dim() != 2 or len(pairs) != 2 or pairs.is_floating_point():
            continue
        if pairs is store.get("edge_index") or pairs.numel() == 0 or pairs.min() < 0:
            continue
        pairs, label = as_tensor(pairs, name).long().to(device), store.get(key)
        if key.startswith("pos_"):
            yield pairs, torch.ones_like(pairs[0], dtype=torch.bool)
        elif isinstance(label, Tensor) and label.shape[:1] == pairs.shape[1:]:
            yield pairs, (label != 0).reshape(len(label), -1).any(dim=1).to(device)
        else:
            yield pairs, None


def _check_against_edges(
    pairs: Tensor, is_positive: Tensor | None, edges: EdgeList, directed: bool, repeats: bool
) -> None:
    matrix = edges.matrix
    is_positive = matrix.contains(*pairs) if is_positive is None else is_positive
    pairs = pairs[:, is_positive & (pairs[0] != pairs[1])]
    forward = matrix.contains(*pairs)
    backward = forward if directed else matrix.contains(*pairs.flip(0))
    if not (forward | backward).any():
        return  # These are held-out edges, and the graph has none of them.
    if forward.all() and not _covers(pairs, matrix):
        return  # A split's training pairs are all of its edges, so the user chose these.
    # RandomLinkSplit(is_undirected=True) lists every edge from its lower node.
    if not directed and _some_but_not_all(pairs[0] < pairs[1]) and _some_but_not_all(backward):
        beyond_chance = int(backward.sum()) > _CHANCE_OVERLAP * len(backward)
        if beyond_chance or _some_but_not_all(_has_reverse(matrix)):
            raise ValueError(_DIRECTIONS)
    if repeats and _some_but_not_all(forward):
        row, col = edges.edge_index[:, edges.edge_index[0] != edges.edge_index[1]]
        if len((row * matrix.num_cols + col).unique()) < len(row):
            raise ValueError(_REPEATS)
    _check_pairs(pairs, directed, repeats)


def _check_pairs(pairs: Tensor, directed: bool, repeats: bool) -> None:
    """A sound split lists each edge once, or every edge once in each direction."""
    nodes, pairs = pairs[:, pairs[0] != pairs[1]].unique(return_inverse=True)
    listed = unweighted(pairs, len(nodes))
    if not directed and _some_but_not_all(_has_reverse(listed)):
        raise ValueError(_DIRECTIONS)
    if repeats and len(listed.col) < pairs.size(1):
        raise ValueError(_REPEATS)


def _check_reverse_types(
    lists: list[EdgeList], split: list[EdgeList], mirrors: dict[EdgeType, EdgeType], hetero: bool
) -> None:
    """A split relation that another holds backwards, with more edges."""
    paired = {*mirrors.items(), *((b, a) for a, b in mirrors.items())}
    taken = {key for pair in paired for key in pair}
    for edges, other in permutations(lists, 2):
        keys = edges.edge_type, other.edge_type
        if edges not in split or (keys not in paired and taken & set(keys)):
            continue
        row, col = edges.matrix.row, edges.matrix.col
        held = other.matrix.contains(col, row)
        if keys in paired:
            leaks = int(held.sum()) < len(other.matrix.col)
        elif hetero and other in split:  # Each lost other edges to its own split.
            leaks = int(held.sum()) > len(held) / 2 > int(other.matrix.contains(row, col).sum())
        else:
            leaks = bool(held.all()) and not other.matrix.contains(row, col).all()
        if leaks:
            raise ValueError(_REVERSE_TYPE.format(*keys))


def _as_one(lists: list[EdgeList]) -> EdgeList:
    edge_index = torch.cat([edges.edge_index for edges in lists], dim=1)
    return EdgeList(edge_index, read_weights(None, edge_index), None, lists[0].num_nodes)


def _covers(pairs: Tensor, matrix: Sparse) -> bool:
    both = unweighted(torch.cat([pairs, pairs.flip(0)], dim=1), matrix.num_cols)
    return bool(both.contains(matrix.row, matrix.col).all())


def _has_reverse(matrix: Sparse) -> Tensor:
    return matrix.contains(matrix.col, matrix.row)


def _some_but_not_all(mask: Tensor) -> bool:
    return bool(mask.any()) and not mask.all()
