"""DeepWalk as matrix factorisation: ``M = (P + … + Pᵗ) / t ≈ X Yᵀ``, without forming M."""

import scipy.sparse as sp
import torch
from torch import Tensor

from pyg_danrl.linalg import Matrix, inverse, leading_directions, scale

_WALK_STEPS_PER_SVD = 32  # Long walks separate the spectrum by themselves.


class WalkMatrix(torch.nn.Module):
    """M as an operator, for P the row-normalised adjacency. An isolated node has a zero row."""

    def __init__(self, adjacency: sp.csr_array, t: int) -> None:
        super().__init__()
        step = scale(adjacency, inverse(adjacency.sum(axis=1)))
        self.step, self.step_back = Matrix(step, torch.float64), Matrix(step.T, torch.float64)
        self.t = t

    def matmul(self, z: Tensor, t: int | None = None) -> Tensor:
        return _mean_of_powers(self.step, z, t or self.t)

    def rmatmul(self, z: Tensor) -> Tensor:
        return _mean_of_powers(self.step_back, z, self.t)


def _mean_of_powers(step: Matrix, z: Tensor, t: int) -> Tensor:
    return (step @ step.iterate(z, z, t - 1)).div_(t)


def leading_factor(m: WalkMatrix, like: Tensor) -> Tensor:
    """``U √Σ`` from a randomised SVD of M, with the shape, type and device of ``like``."""
    n, rank = like.shape
    sketch = torch.randn(n, rank + 8, dtype=like.dtype).to(like.device)
    iterations = min(max(_WALK_STEPS_PER_SVD // m.t, 2), 6)
    scaled = m.matmul(leading_directions(m.matmul, m.rmatmul, sketch, rank, iterations))
    return scaled.div_(scaled.norm(dim=0).sqrt().clamp(min=1e-3))


def ridge(product: Tensor, other: Tensor, lam: float) -> Tensor:
    """The best factor beside ``other``, given ``product = M @ other`` (or ``Mᵀ @ other``)."""
    gram = (other.T @ other).double()
    gram.diagonal().add_(lam / 2)
    return product @ torch.linalg.inv(gram).to(other.dtype)


def factorization_loss(x: Tensor, y: Tensor, mt_x: Tensor, lam: float) -> Tensor:
    """``‖M - X Yᵀ‖² - ‖M‖² + (λ/2)(‖X‖² + ‖Y‖²)`` over all entries, given ``Mᵀ X``."""
    gram_x, gram_y = x.T @ x, y.T @ y
    penalty = lam / 2 * (gram_x.trace() + gram_y.trace())
    return (gram_x * gram_y).sum() - 2 * (y * mt_x).sum() + penalty
