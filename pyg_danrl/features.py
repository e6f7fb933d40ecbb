"""Brings node features of any kind to one scale, so that their cosines mean something."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from pyg_danrl.graph import Array
from pyg_danrl.linalg import Matrix, inverse, scale, squared_norms, to_array

# Within this factor of the typical column, a larger column is information and not a unit.
_NATURAL_SPREAD = 4.0


@dataclass(frozen=True)
class ScaledFeatures:
    """Unit rows, as a block of mostly filled columns beside a block of mostly empty ones."""

    dense: np.ndarray
    sparse: sp.csr_array

    def mean(self) -> np.ndarray:
        total = np.concatenate([self.dense.sum(axis=0, dtype=np.float64), self.sparse.sum(axis=0)])
        return total / len(self.dense)

    def cosines(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        dense = np.einsum("ij,ij->i", self.dense[a], self.dense[b])
        return dense + (self.sparse[a] * self.sparse[b]).sum(axis=1)


class CentredFeatures:
    """The features less their mean, as an operator."""

    def __init__(self, features: ScaledFeatures, mean: Tensor) -> None:
        self.blocks = Matrix(features.dense), Matrix(features.sparse)
        self.transposed = Matrix(features.dense.T), Matrix(features.sparse.T)
        self.mean = mean.cpu().float()

    def matmul(self, w: Tensor) -> Tensor:
        product = (-self.mean @ w).repeat(self.blocks[0].shape[0], 1)
        widths = [block.shape[1] for block in self.blocks]
        for block, part in zip(self.blocks, w.split(widths), strict=True):
            if len(part):
                product += block @ part
        return product

    def rmatmul(self, z: Tensor) -> Tensor:
        product = torch.cat([block @ z for block in self.transposed])
        return product.addr_(self.mean, z.sum(dim=0), alpha=-1)


class FeatureScaler(torch.nn.Module):
    """Standardises filled columns, and gives the others a square root and IDF weights.

    The statistics are float64 bit patterns in an integer buffer: they must keep their range
    and precision whatever type the model is cast to.
    """

    statistics: Tensor
    filled: Tensor

    def __init__(self, num_features: int) -> None:
        super().__init__()
        self.register_buffer("filled", torch.zeros(num_features, dtype=torch.bool))
        self.register_buffer("statistics", torch.zeros(2, num_features, dtype=torch.long))

    def fit(self, x: Array) -> None:
        n, counts = x.shape[0], (x != 0).sum(axis=0)
        filled = counts > n / 2
        dense, sparse = _split(x, filled)
        shift, weight = np.zeros((2, len(filled)))
        shift[filled] = dense.mean(axis=0, dtype=np.float64)
        varies = dense.max(axis=0) > dense.min(axis=0)
        weight[filled] = inverse(dense.std(axis=0, dtype=np.float64)) * varies

        counts = counts[~filled]
        size = np.sqrt(squared_norms(sparse.T.tocsr()) * inverse(counts))
        typical = np.median(size[size > 0]) if size.any() else 1.0
        allowed = np.clip(size / typical, 1 / _NATURAL_SPREAD, _NATURAL_SPREAD)
        idf = np.log((1 + n) / (1 + counts)) + 1
        weight[~filled] = idf * np.sqrt(allowed * inverse(size))

        self.filled.copy_(torch.from_numpy(filled))
        self.statistics.copy_(torch.from_numpy(np.stack([shift, weight]).view(np.int64)))

    def forward(self, x: Array) -> ScaledFeatures:
        """The result has one column more than ``x``."""
        filled = self.filled.cpu().numpy()
        shift, weight = self.statistics.cpu().numpy().view(np.float64)
        columns, sparse = _split(x, filled)
        sparse.data = (
            np.sign(sparse.data) * np.sqrt(abs(sparse.data)) * weight[~filled][sparse.indices]
        )
        # Beside a constant, a row's length survives normalisation. One column has nothing else.
        dense = np.full((x.shape[0], filled.sum() + 1), weight[filled].any(), np.float32)
        np.multiply(columns - shift[filled], weight[filled], out=dense[:, 1:], casting="same_kind")
        rescale = inverse(np.sqrt(squared_norms(dense) + squared_norms(sparse)))
        dense *= rescale[:, None].astype(np.float32)
        sparse = scale(sparse, rescale).astype(np.float32)
        sparse.eliminate_zeros()
        return ScaledFeatures(dense, sparse)


def _split(x: Array, filled: np.ndarray) -> tuple[np.ndarray, sp.csr_array]:
    dense = x if filled.all() else x[:, filled]
    sparse = sp.csr_array(x[:, ~filled], dtype=np.float64)
    return to_array(dense), sparse
