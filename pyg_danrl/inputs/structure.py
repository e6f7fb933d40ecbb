"""Each node's place in the graph: coarsely by eigenvectors, and finely by a random projection."""

import math

import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn.functional import normalize

from pyg_danrl.ops.linalg import principal_axes, whitening
from pyg_danrl.ops.matrix import Sparse, inverse, row_blocks

FEWEST_ROUNDS, MOST_ROUNDS = 3, 6  # Of subspace iteration.
FLAT_SPECTRUM = 0.85  # Eigenvalues that lie closer, as in rings and trees, need more rounds.
LARGEST_GAIN = 200.0  # Of one direction over another in a round. Half precision bears no more.
ROUND_WORK = 2**26  # Edges times columns times products, which bounds the cost of a round.
GRAM_ROWS = 2**16  # Enough to tell how the columns overlap.


def eigenvectors(edges: Sparse, rank: int, seed: int) -> Tensor:
    """Unit rows of the normalised adjacency's leading eigenvectors, in half precision."""
    n, degree, size = edges.shape[0], edges.row_sums(), _component_sizes(edges)
    # Small components and chains have the largest eigenvalues, but say least of the graph.
    damping = size / (size + n / rank) * inverse(degree + degree.mean())
    bound = float((damping * degree).max()) + 1e-6  # No eigenvalue is larger.
    step = edges.scale(damping.sqrt(), damping.sqrt()).to(torch.half)
    most_products = max(ROUND_WORK // (rank * len(edges.col) + 1), 3)

    image, least = step @ random_rows(n, rank, seed, edges.device), bound / 2
    for number in range(MOST_ROUNDS):
        basis = _chebyshev_filter(step, image, least, bound, most_products)
        image = step @ _transform(basis, whitening(_gram(basis)))
        squares, axes = principal_axes(_gram(image), rank)
        largest, least = squares[[0, -1]].sqrt().tolist()
        is_flat = least > FLAT_SPECTRUM * largest and most_products > 3
        if least == 0 or (number + 1 >= FEWEST_ROUNDS and not is_flat):
            break
    return _transform(image, axes, unit_rows=True)


def random_rows(num_rows: int, width: int, seed: int, device: torch.device) -> Tensor:
    """Even noise of about unit variance, in half precision. More rows leave the first the same."""
    words = torch.empty(-(-num_rows * width // 8), dtype=torch.long)
    words.random_(-(2**63), None, generator=torch.Generator().manual_seed(seed))
    noise = words.view(torch.int8)[: num_rows * width].view(num_rows, width)  # Eight at a draw.
    return noise.to(device, torch.float16).add_(0.5).div_(74)


def _chebyshev_filter(step: Sparse, x: Tensor, least: float, bound: float, most: int) -> Tensor:
    """A polynomial of ``step`` times ``x``, which damps the eigenvalues smaller than ``least``."""
    least = min(max(least, bound / 8), 0.995 * bound)
    degree = min(int(math.acosh(LARGEST_GAIN) / math.acosh(bound / least)), most)
    doubled = step.with_values(step.value * (2 / least))
    blocks = [(rows, doubled.select(rows)) for rows in row_blocks(len(x), x.size(1))]
    before = x.div_(LARGEST_GAIN / 4)
    now = (doubled @ before).div_(2)
    for _ in range(1, degree):
        for rows, block in blocks:
            torch.sub(block @ now, before[rows], out=before[rows])
        before, now = now, before
    return now


def _gram(x: Tensor) -> Tensor:
    sample = x[:: len(x) // GRAM_ROWS + 1].float()
    return sample.T @ sample / len(sample)


def _transform(x: Tensor, matrix: Tensor, unit_rows: bool = False) -> Tensor:
    """``x @ matrix``, in place."""
    for rows in row_blocks(len(x), x.size(1)):
        block = x[rows].float() @ matrix
        # A sample of rows can miss a direction, which whitening then blows up.
        x[rows] = normalize(block) if unit_rows else block.clamp_(-1000, 1000)
    return x


def _component_sizes(edges: Sparse) -> Tensor:
    """The size of each node's connected component. torch has no algorithm for them."""
    parts = tuple(part.cpu().numpy() for part in (edges.value, edges.col.int(), edges.rowptr.int()))
    # The edges are symmetric, and SciPy finds strong components without transposing them.
    labels = connected_components(csr_array(parts, edges.shape), connection="strong")[1]
    component = torch.from_numpy(labels).long().to(edges.device)
    return component.bincount()[component].float()
