"""Each node's place in the graph: coarsely by eigenvectors, and finely by a random projection."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pyg_danrl.ops.linalg import principal_axes, whitening
from pyg_danrl.ops.matrix import Sparse, inverse, row_blocks

ROUNDS = 3  # Of subspace iteration,
PRODUCTS = 4  # each with this many products. With more, half precision loses directions.
GRAM_ROWS = 2**16  # Enough to tell how the columns overlap.


def eigenvectors(edges: Sparse, rank: int, seed: int) -> Tensor:
    """Unit rows of the normalised adjacency's leading eigenvectors, in half precision."""
    n, degree = edges.shape[0], edges.row_sums()
    # The mean degree is added, or small components and chains would take all the eigenvectors.
    damping = inverse(degree + degree.mean()).sqrt()
    step = edges.scale(damping, damping)
    basis = random_rows(n, rank, seed, edges.device)
    spare = torch.empty_like(basis)
    blocks = [(rows, step.select(rows).to(basis.dtype)) for rows in row_blocks(n, rank)]
    for number in range(ROUNDS):
        for _ in range(PRODUCTS):
            for rows, block in blocks:
                spare[rows] = block @ basis
            basis, spare = spare, basis
        sample = basis[:: n // GRAM_ROWS + 1].float()
        gram = sample.T @ sample / len(sample)
        if number < ROUNDS - 1:
            change = whitening(gram)
        else:  # The leading directions come first, and count for more.
            squares, axes = principal_axes(gram, rank)
            change = axes * inverse(squares).pow(0.5 - 0.5 / PRODUCTS)
        for rows, _ in blocks:
            block = basis[rows].float() @ change
            basis[rows] = block if number < ROUNDS - 1 else normalize(block)
    return basis


def random_rows(num_rows: int, width: int, seed: int, device: torch.device) -> Tensor:
    """Even noise of about unit variance, in half precision. More rows leave the first the same."""
    words = torch.empty(-(-num_rows * width // 8), dtype=torch.long)
    words.random_(-(2**63), None, generator=torch.Generator().manual_seed(seed))
    noise = words.view(torch.int8)[: num_rows * width].view(num_rows, width)  # Eight at a draw.
    return noise.to(device, torch.float16).add_(0.5).div_(74)
