"""Nearest neighbours by cosine: exact where that is cheap, and else to a measured recall."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from pyg_danrl.ops.linalg import right_singular_vectors
from pyg_danrl.ops.matrix import Matrix, Sparse, row_blocks
from pyg_danrl.ops.search import InvertedFile, largest

EXACT_ROWS = 20_000  # Up to here the exact search takes a few seconds at most.
GROUP_SIZE = 32
CELL_SIZE = 256
PROJECTION_WIDTH = 128
SAMPLE_SIZE = 1000
SAMPLE_RECALL = 0.93  # Three standard errors above the 90% that is promised.


@torch.no_grad()
def nearest_keys(queries: Matrix, keys: Matrix, k: int) -> Sparse:
    """The ``k`` largest positive entries in each row of ``queries @ keys.T``, found exactly."""
    return _positive(*_exact(queries, keys, k), keys.shape[0])


@torch.no_grad()
def nearest_neighbors(x: Matrix, k: int) -> Sparse:
    """For unit rows ``x``, the cosines to each row's ``k`` nearest others, where positive.

    On a large input, at least 90% of them are the true ones. No global generator is used.
    """
    n = x.shape[0]
    used = (x.counts if isinstance(x, Sparse) else x.value.norm(dim=1)).nonzero()[:, 0]
    x = x if len(used) == n else x.select(used)
    x, k = x.compact()[1] if isinstance(x, Sparse) else x, min(k, max(len(used) - 1, 0))
    nodes = torch.arange(len(used), device=x.device)
    result = (_approximate(x, k) if len(used) > EXACT_ROWS else None) or _exact(x, x, k + 1)
    found = _positive(*_without_self(*result, nodes), len(used))
    return Sparse.from_entries(used[found.row], used[found.col], found.value, (n, n))


def _exact(queries: Matrix, keys: Matrix, k: int) -> tuple[Tensor, Tensor]:
    scores = keys.value.new_empty(queries.shape[0], k)
    columns = torch.empty_like(scores, dtype=torch.long)
    for rows in row_blocks(len(scores), min(max(keys.shape), 2**16), 2**22):
        products = keys @ queries.select(rows).to_dense().to(scores.dtype).T
        candidates = _candidates(products, k)
        scores[rows], places = largest(products.T.gather(1, candidates), k)
        columns[rows] = pad(candidates, (0, 1), value=-1).gather(
            1, places % (candidates.size(1) + 1)
        )
    return scores, columns


def _candidates(products: Tensor, k: int) -> Tensor:
    """Rows that hold each column's ``k`` largest. Groups' maxima are far cheaper than ``topk``."""
    count, width = len(products) // GROUP_SIZE, products.size(1)
    rows = torch.arange(len(products), device=products.device)
    grouped, rest = rows.tensor_split([count * GROUP_SIZE])
    peaks = products[: len(grouped)].view(count, GROUP_SIZE, width).amax(dim=1)
    best = grouped.view(count, GROUP_SIZE)[peaks.T.topk(min(k, count)).indices]
    return torch.cat([best.flatten(1), rest.expand(width, -1)], dim=1)


def _approximate(x: Matrix, k: int) -> tuple[Tensor, Tensor] | None:
    """Read more cells until a sample's recall is enough, or the exact search is as cheap."""
    nodes = torch.arange(x.shape[0], device=x.device)
    sample = torch.randperm(len(nodes), generator=torch.Generator().manual_seed(1))
    sample = sample[:SAMPLE_SIZE].to(x.device)
    true = _without_self(*_exact(x.select(sample), x, k + 1), sample)[0]
    # Counting by score lets any one of several equal neighbours do.
    bar, wanted = (true[:, -1:] - 1e-6).clamp(min=0), (true > 0).sum()

    projected = isinstance(x, Sparse) and x.num_cols > PROJECTION_WIDTH
    keys = _project(x) if projected else x.to_dense().float()
    index, probes = InvertedFile.fit(keys, CELL_SIZE), 4

    def search(queries: Tensor) -> tuple[Tensor, Tensor]:
        count, parts = (k + 1) * (probes if projected else 1), []
        for rows in row_blocks(len(queries), probes * count, 2**24):
            scores, found = index.search(keys[queries[rows]], keys, count, probes)
            if projected and isinstance(x, Sparse):
                scores, places = largest(_cosines(x, queries[rows], found), k + 1)
                found = found.gather(1, places.clamp(min=0))
            parts.append((scores, found))
        return torch.cat([scores for scores, _ in parts]), torch.cat([found for _, found in parts])

    while probes <= len(index.centroids) / (8 if projected else 3):
        if (_without_self(*search(sample), sample)[0] > bar).sum() >= SAMPLE_RECALL * wanted:
            return search(nodes)
        probes *= 2
    return None


def _project(x: Matrix) -> Tensor:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        basis = right_singular_vectors(x.to(torch.device("cpu")), PROJECTION_WIDTH, 2)
    return normalize(x @ basis.to(x.device))


def _cosines(x: Sparse, queries: Tensor, candidates: Tensor) -> Tensor:
    """Of each query with its row of candidates, and ``-inf`` for a candidate of -1."""
    scores = x.value.new_empty(candidates.shape)
    for rows in row_blocks(len(queries), x.num_cols + 32 * candidates.size(1), 2**22):
        dense, others = (
            x.select(queries[rows]).to_dense(),
            x.select(candidates[rows].flatten().clamp(min=0)),
        )
        products = others.value * dense[others.row // candidates.size(1), others.col]
        scores[rows] = others.with_values(products).row_sums().view(len(dense), -1)
    return scores.masked_fill_(candidates < 0, -torch.inf)


def _without_self(scores: Tensor, columns: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Drop each row's own column, or its last if equal rows crowded it out."""
    passed = (columns == rows[:, None]).cumsum(1)[:, :-1] > 0
    scores = scores[:, 1:].where(passed, scores[:, :-1])
    return scores, columns[:, 1:].where(passed, columns[:, :-1])


def _positive(scores: Tensor, columns: Tensor, width: int) -> Sparse:
    columns, order = columns.sort(dim=1)
    scores = scores.gather(1, order).flatten()
    rowptr = torch.arange(len(columns) + 1, device=columns.device) * columns.size(1)
    return Sparse(rowptr, columns.flatten(), scores, width).filter(scores > 0)
