"""Reads nodes that are not in the graph, at a cost that does not grow with it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import torch
from torch import Tensor

from pyg_danrl.data.edges import directed_adjacency, read_edge_index, read_weights, symmetrize
from pyg_danrl.data.features import empty_matrix, join_types, read_features, separate_types
from pyg_danrl.data.graph import Graph
from pyg_danrl.data.ids import Ids
from pyg_danrl.data.node_types import read_node_type, shape_of
from pyg_danrl.data.nodes import check_range
from pyg_danrl.data.reader import match_relation
from pyg_danrl.ops.matrix import Matrix, Sparse
from pyg_danrl.ops.modes import plain_mode


@dataclass(frozen=True, eq=False)
class Unseen:
    """New nodes, numbered from the graph's ``num_nodes`` upwards.

    Each relation has a matrix of shape ``[num_new, num_nodes + num_new]`` for the edges that leave
    them, and one for those that reach them. If it is undirected, the two are the same object.
    """

    x: Matrix | None  # With the graph's columns.
    node_type: Tensor
    outgoing: tuple[Sparse, ...]
    incoming: tuple[Sparse, ...]

    @cached_property
    def adjacency(self) -> Sparse:
        """All relations and both directions. Where they overlap, the largest weight stands."""
        return _merged(list(dict.fromkeys(self.outgoing + self.incoming)))


@dataclass(frozen=True, eq=False)
class _NewEdges:
    """Edges of one relation, in its orientation and under the user's ids."""

    relation: int
    ends: tuple[Ids, Ids]
    edge_index: Tensor
    weight: Tensor


@plain_mode()
def read_unseen(
    graph: Graph,
    x: Any,
    edge_index: Any,
    edge_weight: Any,
    node_type: Any,
    relation: int | None = None,
) -> Unseen:
    """Check new nodes. In a ``HeteroData`` they are of one type, and count on from its nodes.

    With ``relation``, a bare ``edge_index`` belongs to that one, whose sources they are.
    """
    lists = _read_lists(graph, edge_index, edge_weight, relation)
    if graph.hetero and node_type is None:
        node_type = _hetero_type(graph, lists, relation)
    own = Ids(graph, node_type if graph.hetero else None)
    count = _count_new(lists, own) if x is None else (*shape_of(x), 0)[0]

    parts: list[list[tuple[Sparse, Sparse]]] = [[] for _ in graph.relations]
    for edges in lists:
        parts[edges.relation].append(_rows_of_new(graph, edges, own, count))
    if any(e.edge_index.numel() for e in lists) and _count_new(lists, own) == 0:
        raise ValueError(
            f"No edge of 'edge_index' touches a new node: number the new nodes from num_nodes = "
            f"{own.count} upwards"
        )
    none = empty_matrix(count, graph.num_nodes + count, graph.device)
    outgoing = tuple(_merged([out for out, _ in part] or [none]) for part in parts)
    incoming = tuple(
        _merged([into for _, into in part] or [none]) if kind.directed else out
        for kind, part, out in zip(graph.relations, parts, outgoing, strict=True)
    )

    if graph.hetero or graph.num_types == 1:
        kind = graph.type_names.index(own.node_type) if own.node_type else 0
        types = graph.node_type.new_full((count,), kind)
    elif node_type is None:
        types = _infer_types(
            graph, outgoing, incoming, x is not None and graph.feature_counts[0] > 0
        )
    else:
        node_type = node_type if shape_of(node_type) else [node_type] * count
        types = read_node_type(node_type, count, "node_type", graph.device, graph.type_names)[0]
    return Unseen(_read_features(graph, x, types, own), types, outgoing, incoming)


def _read_lists(
    graph: Graph, edge_index: Any, weight: Any, relation: int | None
) -> list[_NewEdges]:
    if isinstance(edge_index, Mapping):
        weights = {} if weight is None else weight
        if not isinstance(weights, Mapping) or not set(weights) <= set(edge_index):
            raise ValueError("'edge_weight' must be a dict with keys of 'edge_index'")
        given = [(*match_relation(graph, k), e, weights.get(k)) for k, e in edge_index.items()]
    elif read_edge_index(edge_index, "edge_index").numel() == 0:
        given = []
    elif relation is not None or len(graph.relations) == 1:
        given = [(relation or 0, False, edge_index, weight)]
    else:
        raise ValueError(
            "The graph has several relations: pass 'edge_index' as a dict, with keys among "
            f"{[kind.edge_type for kind in graph.relations]}"
        )
    lists = []
    for index, flipped, pairs, values in given:
        kind, pairs = graph.relations[index], read_edge_index(pairs, "edge_index", graph.device)
        scale = kind.typical_weight if values is None else 1
        values = read_weights(values, pairs).to(kind.matrix.value.dtype) * scale
        pairs = pairs.flip(0) if flipped else pairs
        lists.append(_NewEdges(index, Ids.of_ends(graph, kind), pairs, values))
    return lists


def _hetero_type(graph: Graph, lists: list[_NewEdges], relation: int | None) -> Any:
    """The relation's source type, or else the one type whose ids the edges exceed."""
    if relation is not None:
        return Ids.of_ends(graph, graph.relations[relation])[0].node_type
    found = [name for name in graph.type_names if _count_new(lists, Ids(graph, str(name)))]
    if len(found) != 1 and graph.num_types > 1:
        raise ValueError(
            f"The new nodes must be of one type: pass 'node_type', one of {list(graph.type_names)}"
        )
    return found[0] if found else None


def _count_new(lists: list[_NewEdges], own: Ids) -> int:
    sides = [
        side
        for edges in lists
        for side, ids in zip(edges.edge_index, edges.ends, strict=True)
        if ids.node_type == own.node_type and len(side)
    ]
    count = max([own.count, *(int(side.max()) + 1 for side in sides)]) - own.count
    if count > 100_000 + sum(map(len, sides)):
        raise ValueError(
            f"'edge_index' refers to node {own.count + count - 1}, which looks like a raw id: "
            f"number the new nodes from num_nodes = {own.count} upwards"
        )
    return count


def _rows_of_new(graph: Graph, edges: _NewEdges, own: Ids, count: int) -> tuple[Sparse, Sparse]:
    """The edges that leave the new nodes, and those that reach them."""
    first, sides = graph.num_nodes, []
    for side, ids in zip(edges.edge_index, edges.ends, strict=True):
        check_range(side, ids.count + count * (ids.node_type == own.node_type), "edge_index")
        nodes, is_old = side - ids.count + first, side < ids.count
        nodes[is_old] = side[is_old] if ids.members is None else ids.members[side[is_old]]
        sides.append(nodes)
    # Among the nodes that occur, so that the cost does not grow with the graph.
    nodes, local = torch.stack(sides).unique(return_inverse=True)

    def rows(matrix: Sparse) -> Sparse:
        matrix = matrix.filter(nodes[matrix.row] >= first)
        row, col = nodes[matrix.row] - first, nodes[matrix.col]
        return Sparse.from_entries(row, col, matrix.value, (count, first + count))

    matrix = directed_adjacency(local, edges.weight, len(nodes))
    if graph.relations[edges.relation].directed:
        return rows(matrix), rows(matrix.T)
    both = rows(symmetrize(matrix))
    return both, both


def _infer_types(
    graph: Graph, outgoing: tuple[Sparse, ...], incoming: tuple[Sparse, ...], strict: bool
) -> Tensor:
    """The type that could have each new node's edges. Only features need it to be certain."""
    misfits = torch.zeros(outgoing[0].shape[0], graph.num_types, device=graph.device).float()
    for linked, out, into in zip(graph.linked_types, outgoing, incoming, strict=True):
        for edges, table in ((out, linked.T), (into, linked)):
            edges = edges.filter(edges.col < graph.num_nodes)
            misfits.index_add_(0, edges.row, (~table[graph.node_type[edges.col]]).float())
    fewest, types = misfits.min(dim=1)
    if strict and ((misfits == fewest[:, None]).sum(dim=1) > 1).any():
        raise ValueError("The graph has several node types: pass the new nodes' as 'node_type'")
    return types


def _read_features(graph: Graph, x: Any, types: Tensor, own: Ids) -> Matrix | None:
    kind = graph.type_names.index(own.node_type) if own.node_type else 0
    if x is None or not (width := graph.feature_counts[kind]):
        return None
    mixed = not graph.hetero and graph.num_types > 1
    features = read_features(x, "x", graph.device, types if mixed else None)
    if features.shape[1] != width:
        raise ValueError(
            f"'x' must have shape [num_new_nodes, {width}], like the training features (got "
            f"{list(features.shape)})"
        )
    if not graph.hetero:
        return separate_types(features, types, graph.num_types)
    blocks: list[Matrix] = [empty_matrix(0, each, graph.device) for each in graph.feature_counts]
    blocks[kind] = features
    return join_types(blocks, types)


def _merged(matrices: list[Sparse]) -> Sparse:
    return reduce(lambda a, b: a.merge(b, "amax"), matrices)
