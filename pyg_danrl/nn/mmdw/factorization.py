"""DeepWalk as matrix factorisation, ``M ≈ X Yᵀ``, through products with M alone."""

import torch
from torch import Tensor

from pyg_danrl.ops.linalg import right_singular_vectors
from pyg_danrl.ops.matrix import inverse
from pyg_danrl.ops.walk_matrix import WalkMatrix


def leading_factor(m: WalkMatrix, rank: int) -> Tensor:
    """``U √Σ``, from a randomised SVD of M."""
    iterations = max(24 // m.t, 2)  # Long walks separate the singular values by themselves.
    scaled = m @ right_singular_vectors(m, rank, iterations)
    return scaled * inverse(scaled.norm(dim=0).sqrt())


def ridge(product: Tensor, other: Tensor, lam: float) -> Tensor:
    """The best factor beside ``other``, given ``product = M @ other`` (or ``Mᵀ @ other``)."""
    gram = (other.T @ other).cpu().double()
    gram.diagonal().add_(lam / 2)
    return product @ torch.linalg.inv(gram).to(other)


def factorization_loss(x: Tensor, y: Tensor, mt_x: Tensor, lam: float) -> Tensor:
    """``‖M - X Yᵀ‖² - ‖M‖² + (λ/2)(‖X‖² + ‖Y‖²)`` over all entries, given ``Mᵀ X``."""
    penalty = lam / 2 * (x.square().sum() + y.square().sum())
    return ((x.T @ x) * (y.T @ y)).sum() - 2 * (y * mt_x).sum() + penalty
