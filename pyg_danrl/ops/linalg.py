"""Small decompositions. They run on the CPU in float64, which some devices lack."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_danrl.ops.matrix import Operator, inverse

_EXTRA_COLUMNS = 8  # They speed up the convergence of the last directions that are kept.


def right_singular_vectors(operator: Operator, rank: int, iterations: int) -> Tensor:
    """The first ``rank`` of them, by subspace iteration. Zeros fill up what does not exist."""
    width = operator.shape[1]
    columns = min(rank + _EXTRA_COLUMNS, width)
    basis = torch.randn(width, columns, dtype=torch.float32, device=operator.device)
    for _ in range(iterations):
        basis = orthonormalize(operator.T @ (operator @ basis))
    image = operator @ basis
    return basis @ principal_axes(image.T @ image, rank)[1]


def principal_axes(gram: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """The ``rank`` largest eigenvalues of a Gram matrix and their vectors, filled up with zeros."""
    values, vectors = torch.linalg.eigh(gram.cpu().double())
    values, vectors = values.flip(0)[:rank], vectors.flip(1)[:, :rank]
    real = values > 1e-6 * values[:1]  # The others are rounding errors.
    padding = (0, rank - len(values))
    return pad(values * real, padding).to(gram), pad(vectors * real, padding).to(gram)


def orthonormalize(columns: Tensor) -> Tensor:
    """An orthonormal basis of the columns, by Cholesky QR. Dependent columns fade to zero."""
    return columns @ whitening(columns.T @ columns)


def whitening(gram: Tensor) -> Tensor:
    """The matrix that makes columns with this Gram matrix orthonormal."""
    shifted = gram.to("cpu", torch.float64, copy=True)
    shifted.diagonal().mul_(1 + 1e-5).add_(1e-7 * shifted.diagonal().max() + 1e-30)
    upper, failed = torch.linalg.cholesky_ex(shifted, upper=True)
    if failed:  # Rounding errors add up where many rows are equal, as those of a hub's leaves.
        values, axes = principal_axes(gram, len(gram))
        return axes * inverse(values).sqrt()
    identity = torch.eye(len(gram), dtype=shifted.dtype)
    return torch.linalg.solve_triangular(upper, identity, upper=True).to(gram)


def nearest_rotation(matrix: Tensor) -> Tensor:
    """The nearest matrix with orthonormal rows or columns. For ``a.T @ b``, it turns a onto b."""
    left, _, right = torch.linalg.svd(matrix.cpu().double(), full_matrices=False)
    return (left @ right).to(matrix)


def least_squares(x: Tensor, y: Tensor, ridge: float) -> Tensor:
    """The weights that minimise ``‖x w - y‖² + ridge ‖w‖²``."""
    gram = (x.T @ x).cpu().double()
    gram.diagonal().mul_(1 + 1e-6).add_(ridge)
    return torch.linalg.solve(gram, (x.T @ y).cpu().double()).to(x)
