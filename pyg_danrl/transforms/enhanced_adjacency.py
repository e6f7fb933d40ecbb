"""The attribute-enhanced adjacency matrix R, as an operator."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from pyg_danrl.data.edges import symmetrize
from pyg_danrl.data.graph import Graph
from pyg_danrl.data.nodes import read_nodes
from pyg_danrl.data.reader import read_graph, require_features
from pyg_danrl.ops.matrix import Dense, Matrix, Operator, Sparse, row_blocks, unit_rows
from pyg_danrl.ops.modes import plain_mode
from pyg_danrl.transforms.neighbors import nearest_neighbors

MAX_DENSE_NODES = 20_000


class EnhancedAdjacency(torch.nn.Module, Operator):
    """The symmetric matrix ``R = eta * A + psi * cosine(x)``, which is never stored.

    With X̂ the unit rows of ``x``, a product is ``eta * A @ w + psi * X̂ @ (X̂.T @ w)``. With
    ``top_k``, R is sparse: a cosine is kept where it is positive and either node is among the
    other's ``top_k`` nearest. Nodes of different types have cosine 0. The operator follows
    ``.to()`` like any module.

    Examples:
        >>> data = Data(x=torch.tensor([[1., 0.], [3., 4.]]), edge_index=torch.tensor([[0], [1]]))
        >>> r = EnhancedAdjacency.from_data(data)
        >>> r.to_dense()
        tensor([[1.0000, 1.6000],
                [1.6000, 1.0000]])
        >>> r @ torch.ones(2)
        tensor([2.6000, 2.6000])
    """

    @plain_mode()
    def __init__(self, graph: Graph, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.settings = settings = graph.settings
        self.factor: Matrix | None = None
        sparse = graph.adjacency.to(dtype)
        sparse = sparse.with_values(settings.eta * sparse.value)
        if graph.x is not None and settings.psi:
            x = unit_rows(graph.x)
            if settings.top_k:
                cosines = symmetrize(nearest_neighbors(x, settings.top_k)).to(dtype)
                sparse = sparse + cosines.with_values(settings.psi * cosines.value)
            else:
                self.factor = x.to(dtype)
        self.sparse = sparse if sparse.value.all() else sparse.filter(sparse.value != 0)

    @classmethod
    def from_data(cls, data: Data | HeteroData) -> Self:
        """Build R from the present edges and features of ``data``, on its device.

        The settings are those of the ``AttributeEnhancedAdjacency`` that ``data`` went through,
        or its defaults. R is float64 if ``data.x`` is, and float32 otherwise. A ``HeteroData``'s
        nodes are numbered type after type, as in ``to_homogeneous()``, and A has all its relations.
        """
        graph = read_graph(data)
        require_features(graph)
        types = [getattr(store.get("x"), "dtype", None) for store in data.node_stores]
        double = any(dtype in (torch.float64, np.float64) for dtype in types)
        return cls(graph, torch.float64 if double else torch.float32)

    @property
    def shape(self) -> Any:
        return torch.Size(self.sparse.shape)

    @property
    def device(self) -> torch.device:
        return self.sparse.device

    @property
    def dtype(self) -> torch.dtype:
        return self.sparse.value.dtype

    @property
    def T(self) -> Self:
        return self

    def __matmul__(self, other: Tensor) -> Tensor:
        """``R @ other``, for a matrix or vector with a row for each node."""
        if other.dim() not in (1, 2) or other.size(0) != self.shape[0]:
            raise ValueError(
                f"R has shape {list(self.shape)}, so the other factor must have "
                f"{self.shape[0]} rows (got shape {list(other.shape)})"
            )
        if other.dim() == 1:
            return (self @ other[:, None])[:, 0]
        other = other if other.is_floating_point() else other.to(self.dtype)
        product = self.sparse @ other
        if self.factor is None:
            return product
        return product + self.settings.psi * (self.factor @ (self.factor.T @ other))

    def __getitem__(self, rows: Any) -> Tensor:
        """The dense rows of R at an index, a list, a slice or a mask."""
        if isinstance(rows, tuple):
            raise IndexError("R takes an index of rows only: write r[rows][:, columns]")
        if isinstance(rows, slice):
            index = torch.arange(self.shape[0], device=self.device)[rows]
        else:
            index = read_nodes(rows, self.shape[0], "rows", self.device)
        return self.rows(index.flatten()).reshape(*index.shape, self.shape[1])

    def rows(self, index: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """The rows at ``index``, dense, and by default in the type of R."""
        dtype = dtype or self.dtype
        rows = self.sparse.rows(index, dtype)
        if self.factor is None:
            return rows
        return rows.add_(
            (self.factor @ self.factor.rows(index, dtype).T).T, alpha=self.settings.psi
        )

    def to_dense(self) -> Tensor:
        """All of R. Refuses graphs of more than 20,000 nodes (1.6 GB)."""
        n = self.shape[0]
        if n > MAX_DENSE_NODES:
            raise ValueError(
                f"to_dense() is limited to {MAX_DENSE_NODES} nodes (got {n}): "
                "use r @ w or r[rows], or set top_k and use to_edge_index()"
            )
        dense = self.sparse.value.new_empty(n, n)
        width = n if self.factor is None else max(self.factor.shape)
        for rows in row_blocks(n, width, 2**22):
            dense[rows] = self[rows]
        return dense

    def to_edge_index(self) -> tuple[Tensor, Tensor]:
        """The ``top_k`` form of R as ``edge_index`` and ``edge_weight``, for any PyG layer."""
        if self.factor is not None:
            raise ValueError(
                "R is dense without 'top_k': use AttributeEnhancedAdjacency(top_k=10) to get edges"
            )
        return torch.stack([self.sparse.row, self.sparse.col]), self.sparse.value.clone()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """The hook behind ``to()``, ``double()`` and ``cuda()``, a parent module's too."""

        def move(matrix: Sparse) -> Sparse:
            return Sparse(fn(matrix.rowptr), fn(matrix.col), fn(matrix.value), matrix.num_cols)

        self.sparse = move(self.sparse)
        if isinstance(self.factor, Sparse):
            self.factor = move(self.factor)
        elif self.factor is not None:
            self.factor = Dense(fn(self.factor.value))
        return self

    def __repr__(self) -> str:
        s = self.settings
        return f"EnhancedAdjacency({self.shape[0]}, eta={s.eta}, psi={s.psi}, top_k={s.top_k})"
