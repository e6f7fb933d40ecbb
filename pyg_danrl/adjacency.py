"""The attribute-enhanced adjacency matrix R, as an operator."""

from typing import Any, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_danrl.graph import Graph, read_graph, read_nodes, symmetrize
from pyg_danrl.linalg import Matrix, unit_rows
from pyg_danrl.neighbors import nearest_neighbors

MAX_DENSE_NODES = 20_000


class EnhancedAdjacency(torch.nn.Module):
    """The symmetric matrix ``R = eta * A + psi * cosine(x)``, which is never stored.

    With X̂ the unit rows of ``x``, a product is ``eta * A @ w + psi * X̂ @ (X̂.T @ w)``. With
    ``top_k``, R is sparse: a cosine is kept where it is positive and either node is among the
    other's ``top_k`` nearest. The operator follows ``.to()`` like any module.

    Examples:
        >>> data = Data(x=torch.tensor([[1., 0.], [3., 4.]]), edge_index=torch.tensor([[0], [1]]))
        >>> r = EnhancedAdjacency.from_data(data)
        >>> r.to_dense()
        tensor([[1.0000, 1.6000],
                [1.6000, 1.0000]])
        >>> r @ torch.ones(2)
        tensor([2.6000, 2.6000])
    """

    def __init__(self, graph: Graph, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        assert graph.x is not None
        assert graph.enhancement is not None
        self.shape = torch.Size(graph.adjacency.shape)
        self.settings = settings = graph.enhancement
        self.factor = self.factor_t = None
        sparse, x = settings.eta * graph.adjacency, unit_rows(graph.x)
        if settings.psi and settings.top_k:
            sparse = sparse + settings.psi * symmetrize(nearest_neighbors(x, settings.top_k))
        elif settings.psi:
            self.factor, self.factor_t = Matrix(x, dtype), Matrix(x.T, dtype)
        sparse = sp.csr_array(sparse).sorted_indices()
        sparse.eliminate_zeros()
        self.sparse = Matrix(sparse, dtype)

    @classmethod
    def from_data(cls, data: Data) -> Self:
        """Build R from the present edges and features of ``data``, on the device of ``data.x``.

        The settings are those of the ``AttributeEnhancedAdjacency`` that ``data`` went through,
        or its defaults. R is float64 if ``data.x`` is, and float32 otherwise.
        """
        graph = read_graph(data)
        double = getattr(data.x, "dtype", None) in (torch.float64, np.float64)
        r = cls(graph, torch.float64 if double else torch.float32)
        return r.to(data.x.device) if isinstance(data.x, Tensor) else r

    def __matmul__(self, other: Tensor) -> Tensor:
        """``R @ other``, for a matrix or vector with a row for each node."""
        if other.dim() not in (1, 2) or other.size(0) != self.shape[0]:
            raise ValueError(
                f"R has shape {list(self.shape)}, so the other factor must have "
                f"{self.shape[0]} rows (got shape {list(other.shape)})"
            )
        if other.dim() == 1:
            return (self @ other[:, None])[:, 0]
        other = other if other.is_floating_point() else other.to(self.sparse.value.dtype)
        product = self.sparse @ other
        if self.factor is not None and self.factor_t is not None:
            product = product + self.settings.psi * (self.factor @ (self.factor_t @ other))
        return product

    def __getitem__(self, rows: Any) -> Tensor:
        """The dense rows of R at an index, a list, a slice or a mask."""
        if isinstance(rows, tuple):
            raise IndexError("R takes an index of rows only: write r[rows][:, columns]")
        if isinstance(rows, slice):
            rows = torch.arange(self.shape[0])[rows]
        index = read_nodes(rows, self.shape[0], "rows").to(self.sparse.value.device)
        return self.rows(index.flatten()).reshape(*index.shape, self.shape[1])

    def rows(self, index: Tensor) -> Tensor:
        picker = self.sparse.value.new_zeros(self.shape[0], len(index))
        return (self @ picker.scatter_(0, index[None], 1)).T if len(index) else picker.T

    def to_dense(self) -> Tensor:
        """All of R. Refuses graphs of more than 20,000 nodes (1.6 GB)."""
        n = self.shape[0]
        if n > MAX_DENSE_NODES:
            raise ValueError(
                f"to_dense() is limited to {MAX_DENSE_NODES} nodes (got {n}): "
                "use r @ w or r[rows], or set top_k and use to_edge_index()"
            )
        dense = self.sparse.value.new_empty(n, n)
        for start in range(0, n, 256):
            dense[start : start + 256] = self[start : start + 256]
        return dense

    def to_edge_index(self) -> tuple[Tensor, Tensor]:
        """The ``top_k`` form of R as ``edge_index`` and ``edge_weight``, for any PyG layer."""
        if self.factor is not None:
            raise ValueError(
                "R is dense without 'top_k': use AttributeEnhancedAdjacency(top_k=10) to get edges"
            )
        assert self.sparse.rowptr is not None
        assert self.sparse.col is not None
        row = torch.repeat_interleave(self.sparse.rowptr.diff())
        return torch.stack([row, self.sparse.col]).long(), self.sparse.value.clone()

    def __repr__(self) -> str:
        s = self.settings
        return f"EnhancedAdjacency({self.shape[0]}, eta={s.eta}, psi={s.psi}, top_k={s.top_k})"
