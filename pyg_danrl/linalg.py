"""Constant matrices as operators, and their leading singular directions."""

from collections.abc import Callable
from itertools import cycle, islice

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from pyg_danrl.graph import Array

LinearMap = Callable[[Tensor], Tensor]
_BLOCK_ENTRIES = 2**20


class Matrix(torch.nn.Module):
    """A dense or sparse constant for ``matrix @ tensor``. It follows ``.to()`` and pickles."""

    value: Tensor
    col: Tensor | None
    rowptr: Tensor | None

    def __init__(self, array: Array, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.shape = array.shape
        value, col, rowptr = array, None, None
        if not isinstance(array, np.ndarray):
            csr = array.tocsr()
            value, col, rowptr = csr.data, torch.tensor(csr.indices), torch.tensor(csr.indptr)
        self.register_buffer("value", torch.from_numpy(value).to(dtype), persistent=False)
        self.register_buffer("col", col, persistent=False)
        self.register_buffer("rowptr", rowptr, persistent=False)

    def __matmul__(self, other: Tensor) -> Tensor:
        value = self.value.to(other.dtype)
        if self.rowptr is None or self.col is None:
            return value @ other
        return _sparse_product(self.rowptr, self.col, value, other)

    def iterate(self, z: Tensor, source: Tensor, steps: int) -> Tensor:
        """Repeat ``z = self @ z + source``, for a sparse matrix."""
        assert self.rowptr is not None
        assert self.col is not None
        # Fresh memory costs more than the product does, so small blocks fill two reused buffers.
        height = _BLOCK_ENTRIES // z.size(1) + 1 if z.is_cpu else len(z)
        value, blocks = self.value.to(z.dtype), []
        for start in range(0, len(z), height):
            rowptr = self.rowptr[start : start + height + 1]
            entries = slice(int(rowptr[0]), int(rowptr[-1]))
            block = rowptr - entries.start, self.col[entries], value[entries]
            blocks.append((slice(start, start + height), block))

        z, buffers = z.contiguous(), [z.new_empty(z.shape) for _ in range(2)]
        for out in islice(cycle(buffers), steps):
            for rows, block in blocks:
                out[rows] = _sparse_product(*block, z).add_(source[rows])
            z = out
        return z


def _sparse_product(rowptr: Tensor, col: Tensor, value: Tensor, other: Tensor) -> Tensor:
    """Several times faster on a CPU than torch's own sparse product."""
    return embedding_bag(
        col,
        other.contiguous(),
        rowptr,
        mode="sum",
        per_sample_weights=value,
        include_last_offset=True,
    )


def inverse(values: np.ndarray) -> np.ndarray:
    """``1 / values``, and 0 where a value is 0."""
    return np.divide(1, values, out=np.zeros(values.shape), where=values != 0)


def to_array(matrix: Array) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def scale(
    matrix: sp.csr_array, rows: np.ndarray, columns: np.ndarray | None = None
) -> sp.csr_array:
    """``diag(rows) @ matrix @ diag(columns)``."""
    value = matrix.data * np.repeat(rows, np.diff(matrix.indptr))
    value = value if columns is None else value * columns[matrix.indices]
    return sp.csr_array((value, matrix.indices, matrix.indptr), shape=matrix.shape)


def squared_norms(matrix: Array) -> np.ndarray:
    """The squared length of each row, in float64."""
    if isinstance(matrix, np.ndarray):
        return np.einsum("ij,ij->i", matrix, matrix, dtype=np.float64)
    return matrix.astype(np.float64).power(2).sum(axis=1)


def unit_rows(matrix: Array) -> Array:
    factors = inverse(np.sqrt(squared_norms(matrix)))
    return matrix * factors[:, None] if isinstance(matrix, np.ndarray) else scale(matrix, factors)


def normalized_adjacency(adjacency: sp.sparray, extra_degree: float = 0.0) -> sp.csr_array:
    """``D^-½ A D^-½``. With a raised degree, tiny components no longer lead the spectrum."""
    damping = inverse(np.sqrt(adjacency.sum(axis=1) + extra_degree))
    return scale(adjacency.tocsr(), damping, damping)


def leading_directions(
    matmul: LinearMap, rmatmul: LinearMap, sketch: Tensor, rank: int, iterations: int
) -> Tensor:
    """The first ``rank`` right singular vectors of an operator, by subspace iteration.

    ``sketch`` is a random start with a row for each column of the operator. Columns of zeros
    fill up the result where it is too small to give ``rank`` directions.
    """
    for _ in range(iterations):
        sketch = torch.linalg.qr(rmatmul(matmul(sketch))).Q
    image = matmul(sketch)
    rotation = torch.linalg.eigh((image.T @ image).double()).eigenvectors.flip(1)[:, :rank]
    padding = (0, rank - rotation.size(1))
    return sketch @ torch.nn.functional.pad(rotation.to(sketch.dtype), padding)
