"""Nearest neighbours by inner product: exact in blocks, or approximate on large inputs."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import normalize

from pyg_danrl.graph import Array, to_edges
from pyg_danrl.linalg import Matrix, leading_directions, to_array

MAX_EXACT_WORK = 6e10  # Multiplications: about 21,000 rows of 128 columns.
_BLOCK_ENTRIES = 2**22
_SEARCH_DIM = 128
_CELL_SIZE = 128
_PROBED_CELLS = 12


def top_k_in_blocks(
    score: Callable[[slice], Tensor],
    shape: tuple[int, int],
    k: int,
    exclude: sp.csr_array | None = None,
) -> tuple[Tensor, Tensor]:
    """The ``k`` best scores of each row and their columns, without the entries of ``exclude``.

    ``score(rows)`` returns those rows of the matrix. Where a row runs out of candidates, the
    score is ``-inf`` and the column is -1.
    """
    height, found = max(_BLOCK_ENTRIES // shape[1], 32), []
    for start in range(0, max(shape[0], 1), height):
        rows = slice(start, start + height)
        block = score(rows)
        if exclude is not None:
            block[tuple(to_edges(exclude[rows])[0])] = -torch.inf
        found.append(block.topk(min(k, shape[1])))
    scores, columns = map(torch.cat, zip(*found, strict=True))
    return scores, columns.masked_fill(scores == -torch.inf, -1)


def nearest_keys(queries: Array, keys: Array, k: int, *, skip_self: bool = False) -> sp.csr_array:
    """The ``k`` largest positive entries in each row of ``queries @ keys.T``, found exactly."""
    dtype = torch.float32 if keys.dtype == np.float32 else torch.float64
    operator, shape = Matrix(keys, dtype), (queries.shape[0], keys.shape[0])

    def score(rows: slice) -> Tensor:
        block = torch.from_numpy(to_array(queries[rows])).to(dtype)
        return (operator @ block.T).T if sp.issparse(keys) else block @ operator.value.T

    itself = sp.eye_array(*shape, format="csr") if skip_self else None
    scores, columns = top_k_in_blocks(score, shape, k, itself)
    return _to_sparse(scores.numpy(), columns.numpy(), shape[1])


def nearest_neighbors(x: Array, k: int) -> sp.csr_array:
    """For unit rows ``x``, the cosines to each row's ``k`` nearest others, where positive."""
    k = min(k, x.shape[0])
    if x.shape[0] * x.size <= MAX_EXACT_WORK:
        return nearest_keys(x, x, k, skip_self=True)
    if not sp.issparse(x) and x.shape[1] <= 2 * _SEARCH_DIM:
        return _to_sparse(*_approximate_search(x.astype(np.float32, copy=False), k), x.shape[0])

    # Wide rows are searched by their leading components, and the candidates scored in full.
    _, candidates = _approximate_search(_reduce(x), 3 * k)
    scores = np.stack([(x * x[column]).sum(axis=1) for column in candidates.T], axis=1)
    best = torch.from_numpy(np.where(candidates < 0, 0, scores)).topk(k)
    columns = np.take_along_axis(candidates, best.indices.numpy(), axis=1)
    return _to_sparse(best.values.numpy(), columns, x.shape[0])


def _reduce(x: Array) -> np.ndarray:
    operator, transposed = Matrix(x), Matrix(x.T)
    # A fixed sketch makes R a function of the data alone.
    sketch = torch.randn(x.shape[1], _SEARCH_DIM, generator=torch.Generator().manual_seed(0))
    basis = leading_directions(operator.__matmul__, transposed.__matmul__, sketch, _SEARCH_DIM, 2)
    return normalize(operator @ basis).numpy()


def _approximate_search(x: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Search an inverted file whose cells have a fixed size, so a query's cost is fixed too."""
    import faiss
    from faiss.contrib.ivf_tools import add_preassigned, search_preassigned

    n, dim = x.shape
    centres = x[np.random.default_rng(0).permutation(n)[: max(n // _CELL_SIZE, 1)]]
    cells = faiss.IndexHNSWFlat(dim, 16, faiss.METRIC_INNER_PRODUCT)
    for centre in centres:  # Added together, threads would race and change the result.
        cells.add(centre[None])
    index = faiss.IndexIVFFlat(cells, dim, len(centres), faiss.METRIC_INNER_PRODUCT)
    index.nprobe = min(max(_PROBED_CELLS, 4 * k // _CELL_SIZE), len(centres))
    index.parallel_mode = 3  # Threads share out the queries.
    closeness, probed = cells.search(x, index.nprobe)
    add_preassigned(index, x, probed[:, 0].copy())

    # Queries of one cell read the same memory, so run them together.
    order = np.argsort(probed[:, 0], kind="stable")
    scores, columns = np.empty((n, k), np.float32), np.empty((n, k), np.int64)
    for rows in np.array_split(order, n // 65536 + 1):
        score, column = search_preassigned(index, x[rows], k + 1, probed[rows], closeness[rows])
        others = np.argsort(column == rows[:, None], axis=1, kind="stable")[:, :k]
        scores[rows] = np.take_along_axis(score, others, axis=1)
        columns[rows] = np.take_along_axis(column, others, axis=1)
    return scores, columns


def _to_sparse(scores: np.ndarray, columns: np.ndarray, width: int) -> sp.csr_array:
    keep = scores > 0
    where = (np.nonzero(keep)[0], columns[keep])
    return sp.csr_array((scores[keep], where), shape=(len(scores), width))
