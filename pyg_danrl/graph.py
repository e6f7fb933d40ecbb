"""Reads a ``Data`` object into one checked, undirected graph."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.typing import SparseTensor

from pyg_danrl._checks import check_integer, check_number

Array: TypeAlias = np.ndarray | sp.csr_array

ENHANCEMENT_KEY = "enhancement"
_LARGEST_VALUE = 1e100  # Its square must fit a float64.


@dataclass(frozen=True)
class Enhancement:
    """The settings of ``R = eta * A + psi * cosine(x)``."""

    eta: float = 1.0
    psi: float = 1.0
    top_k: int | None = None

    def __post_init__(self) -> None:
        check_number("eta", self.eta)
        check_number("psi", self.psi)
        if self.top_k is not None:
            check_integer("top_k", self.top_k, 1)
        if self.eta == self.psi == 0:
            raise ValueError("'eta' and 'psi' are both 0, so R is empty: make one of them positive")

    def per_node(self, num_nodes: int) -> Tensor:
        """One row a node: only such tensors survive splits, subgraphs and batching."""
        row = torch.tensor([self.eta, self.psi, self.top_k or 0], dtype=torch.float64)
        return row.repeat(num_nodes, 1)


@dataclass(frozen=True)
class Graph:
    """A graph in host memory. ``adjacency`` is symmetric and sorted, with an empty diagonal."""

    adjacency: sp.csr_array
    x: Array | None = None
    enhancement: Enhancement | None = None

    @property
    def num_nodes(self) -> int:
        return self.adjacency.shape[0]

    def edges(self) -> tuple[Tensor, Tensor]:
        """Each edge once, as an ``edge_index`` and its weights."""
        return to_edges(sp.triu(self.adjacency))

    def typical_weight(self) -> float:
        """The median node's mean weight, which neither a few heavy edges nor many light move."""
        counts = np.diff(self.adjacency.indptr)
        means = self.adjacency.sum(axis=1)[counts > 0] / counts[counts > 0]
        return float(np.median(means)) if len(means) else 1.0


def to_edges(matrix: sp.sparray) -> tuple[Tensor, Tensor]:
    entries = matrix.tocoo()
    return torch.from_numpy(np.stack(entries.coords)).long(), torch.tensor(entries.data)


def read_graph(data: Data, *, needs_x: bool = True) -> Graph:
    """Check ``data`` and copy it. Without ``needs_x``, only the transform brings ``x`` in."""
    if isinstance(data, HeteroData):
        raise TypeError("'data' is a HeteroData: pass data.to_homogeneous() or one node type")
    if not isinstance(data, Data):
        raise TypeError(
            f"'data' must be a torch_geometric.data.Data (got {type(data).__name__}): pass "
            "Data(x=x, edge_index=edge_index), or dataset[0] for a data set"
        )
    enhancement = _read_enhancement(data) or (Enhancement() if needs_x else None)
    if enhancement and data.x is None:
        raise ValueError(
            "'data.x' is None, but node features are needed: set data.x, or use MMDW "
            "without AttributeEnhancedAdjacency for structure alone"
        )
    x = read_features(data.x, "data.x") if enhancement else None

    edge_index, weight, name = _find_edges(data)
    directed = read_edges(edge_index, weight, _count_nodes(data, edge_index), name)
    if _is_link_split(data):
        _refuse_leaky_split(directed)
    return Graph(symmetrize(directed), x, enhancement)


def read_features(x: Any, name: str) -> Array:
    """Return a copy as floats. A mostly zero matrix comes back sparse."""
    if isinstance(x, SparseTensor):
        x = x.to_torch_sparse_coo_tensor()
    x = _as_tensor(x, name)
    x = x.unsqueeze(1) if x.dim() == 1 else x
    if x.dim() != 2 or x.size(1) == 0 or x.is_complex():
        raise ValueError(
            f"'{name}' must be real, of shape [num_nodes, num_features] with at least one "
            f"feature (got {x.dtype} of shape {list(x.shape)})"
        )
    dtype = torch.float64 if x.dtype in (torch.float64, torch.int64, torch.int32) else torch.float32
    if x.layout != torch.strided:
        x = x.to_sparse_coo().to(dtype).coalesce()
        matrix = sp.csr_array((x.values().numpy(), tuple(x.indices().numpy())), shape=x.shape)
        matrix.eliminate_zeros()
    else:
        matrix = x.to(dtype).numpy()
        filled = matrix != 0
        if np.count_nonzero(filled) > matrix.size / 4:
            matrix = matrix.copy()
        else:
            where = np.divmod(np.flatnonzero(filled), matrix.shape[1])
            matrix = sp.csr_array((matrix[where], where), shape=matrix.shape)

    values = matrix.data if sp.issparse(matrix) else matrix
    for extreme in (values.min(initial=0), values.max(initial=0)):
        if not abs(float(extreme)) < _LARGEST_VALUE:
            raise ValueError(
                f"'{name}' must be finite and below {_LARGEST_VALUE} in size, with no NaN (found "
                f"{extreme}): impute such values, or use x.nan_to_num(0, posinf=0, neginf=0)"
            )
    return matrix


def read_edge_index(edge_index: Any, name: str) -> Tensor:
    if edge_index is None:
        return torch.empty(2, 0, dtype=torch.long)
    edge_index = _as_tensor(edge_index, name)
    if edge_index.numel() == 0:
        return torch.empty(2, 0, dtype=torch.long)
    if edge_index.dim() != 2 or edge_index.size(0) != 2:
        raise ValueError(
            f"'{name}' must have shape [2, num_edges] (got {list(edge_index.shape)}): "
            "for a list of pairs, pass edge_index.t()"
        )
    if edge_index.is_floating_point() or edge_index.dtype == torch.bool:
        raise ValueError(
            f"'{name}' must hold integers (got {edge_index.dtype}): pass edge_index.long()"
        )
    return edge_index.long()


def read_edges(edge_index: Tensor, weight: Any, num_nodes: int, name: str) -> sp.csr_array:
    """Return the directed adjacency without loops. A repeated edge keeps its largest weight."""
    _check_range(edge_index, num_nodes, name)
    row, col = edge_index.numpy()
    weight = np.ones(len(row)) if weight is None else _read_weight(weight, len(row))
    keep = (row != col) & (weight > 0)
    keys, weight = (row * num_nodes + col)[keep], weight[keep]
    order = np.argsort(keys)
    first = np.flatnonzero(np.diff(keys[order], prepend=-1))
    largest = np.maximum.reduceat(weight[order], first)
    where = np.divmod(keys[order[first]], num_nodes)
    return sp.csr_array((largest, where), shape=(num_nodes, num_nodes))


def symmetrize(matrix: sp.csr_array) -> sp.csr_array:
    return matrix.maximum(matrix.T).sorted_indices()


def read_nodes(nodes: Any, num_nodes: int, name: str) -> Tensor:
    """Return node indices from an index, a list of them or a boolean mask."""
    nodes = _as_tensor(nodes, name)
    if nodes.dtype == torch.uint8 and nodes.shape == (num_nodes,) and nodes.max() <= 1:
        nodes = nodes.bool()
    if nodes.dtype == torch.bool:
        if nodes.shape != (num_nodes,):
            raise ValueError(f"'{name}' must have shape [{num_nodes}] (got {list(nodes.shape)})")
        return nodes.nonzero().flatten()
    if nodes.is_floating_point() and nodes.numel():
        raise ValueError(f"'{name}' must hold integers or booleans (got {nodes.dtype})")
    _check_range(nodes.long(), num_nodes, name)
    return nodes.long()


def _as_tensor(value: Any, name: str) -> Tensor:
    try:
        tensor = value if isinstance(value, Tensor) else torch.from_numpy(np.array(value))
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"'{name}' must be a numeric tensor (got {type(value).__name__}): convert it first"
        ) from error
    return tensor.detach().cpu()


def _check_range(nodes: Tensor, num_nodes: int, name: str) -> None:
    missing = nodes[(nodes < 0) | (nodes >= num_nodes)]
    if missing.numel():
        raise ValueError(
            f"'{name}' refers to node {int(missing[0])}, but the graph has {num_nodes} nodes: "
            f"number them from 0 to {num_nodes - 1}"
        )


def _read_weight(weight: Any, num_edges: int) -> np.ndarray:
    weight = _as_tensor(weight, "edge_weight").double().numpy()
    if weight.shape not in ((num_edges,), (num_edges, 1)):
        raise ValueError(
            f"'edge_weight' must have one value for each of the {num_edges} edges (got shape "
            f"{list(weight.shape)}): update or delete it when the edges change"
        )
    bad = weight[~((weight >= 0) & (weight < _LARGEST_VALUE))]
    if bad.size:
        raise ValueError(
            f"'edge_weight' must be finite, with no negative or NaN value (found {bad[0]}): "
            "drop those edges, or map the weights to positive strengths"
        )
    return weight.ravel()


def _find_edges(data: Data) -> tuple[Tensor, Any, str]:
    """The edges, their weights if any, and the name of the attribute that holds the edges."""
    # A split updates `edge_index` only, so an `adj_t` beside it may still hold test edges.
    if data.edge_index is None and "adj_t" in data:
        return *_read_adj_t(data.adj_t), "data.adj_t"
    others = [key for key in data.to_dict() if key in ("adj", "edges") or "edge_index" in key]
    if data.edge_index is None and others:
        raise ValueError(
            f"'data.edge_index' is None, but 'data' has {sorted(others)}: "
            "put the training edges into data.edge_index, with shape [2, num_edges]"
        )
    edge_index, weight = read_edge_index(data.edge_index, "data.edge_index"), data.edge_weight
    if weight is None and np.shape(data.get("weight")) == edge_index.shape[1:]:  # From networkx.
        if edge_index.size(1) == _count_nodes(data, edge_index):
            raise ValueError(
                "'data.weight' could belong to the nodes or to the edges: "
                "rename it to data.edge_weight or data.node_weight"
            )
        weight = data.weight
    return edge_index, weight, "data.edge_index"


def _read_adj_t(adj_t: Any) -> tuple[Tensor, Tensor | None]:
    if isinstance(adj_t, SparseTensor):
        row, col, weight = adj_t.coo()
        return torch.stack([col, row]), weight
    adj_t = _as_tensor(adj_t, "data.adj_t")
    # Not coalesced, which would add up repeated edges.
    entries = adj_t.to_sparse_coo()
    return entries._indices().flip(0), entries._values()


def _count_nodes(data: Data, edge_index: Tensor) -> int:
    stated = data.to_dict().get("num_nodes")
    if data.x is not None:
        rows = data.x.size(0) if isinstance(data.x, SparseTensor) else np.shape(data.x)[0]
        if stated not in (None, rows):
            raise ValueError(
                f"'data.x' has {rows} rows, but 'data.num_nodes' is {stated}: give one row a node"
            )
        count = rows
    elif stated is not None:
        count = int(stated)
    elif "adj_t" in data:
        count = data.adj_t.size(0)
    else:  # PyG would count from the edges alone, and lose isolated nodes at the end.
        count = int(edge_index.max()) + 1 if edge_index.numel() else 0
        labelled = [np.shape(data[key]) for key in ("y", "train_mask") if key in data]
        count = max([count, *(shape[0] for shape in labelled if shape)])
    if count == 0:
        raise ValueError("'data' has no nodes: set data.x, data.edge_index or data.num_nodes")
    if data.x is None and count > 100_000 + 10 * edge_index.size(1):
        raise ValueError(
            f"'data.edge_index' has {edge_index.size(1)} edges for {count} nodes (largest id "
            f"{count - 1}), which looks like raw ids: relabel them with "
            "ids, edge_index = edge_index.unique(return_inverse=True)"
        )
    return count


def _read_enhancement(data: Data) -> Enhancement | None:
    if ENHANCEMENT_KEY not in data:
        return None
    rows = data[ENHANCEMENT_KEY]
    rows = rows[rows.any(dim=1)]  # Transforms that add nodes pad with zeros.
    if len(rows) == 0 or not (rows == rows[0]).all():
        raise ValueError(
            f"'data.{ENHANCEMENT_KEY}' does not hold one setting for all nodes: "
            "apply AttributeEnhancedAdjacency again, to the whole graph"
        )
    eta, psi, top_k = rows[0].tolist()
    return Enhancement(eta, psi, int(top_k) or None)


def _is_link_split(data: Data) -> bool:
    """``RandomLinkSplit`` leaves ``edge_label`` and ``edge_label_index``, or another such pair."""
    return any(
        key.endswith(("edge_label", "edge_label_index")) or f"{key}_index" in data
        for key in data.to_dict()
    )


def _refuse_leaky_split(directed: sp.csr_array) -> None:
    mutual = directed.minimum(directed.T).nnz
    if 0 < mutual < directed.nnz:
        raise ValueError(
            f"'data' is a link split in which only {mutual} of {directed.nnz} edges have their "
            "reverse, so making it undirected would leak held-out edges: apply ToUndirected() "
            "first, and split with RandomLinkSplit(is_undirected=True)"
        )
