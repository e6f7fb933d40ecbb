"""The attribute neighbours that 0.2 found, with its choices among ties and its misses."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pyg_danrl.ops.matrix import Sparse, row_blocks
from pyg_danrl.ops.search import InvertedFile


def attribute_neighbors(x: Tensor, k: int, weight: float) -> Sparse:
    """Each row's ``k`` nearest others, where their cosine is positive."""
    n, used = len(x), x.any(dim=1).nonzero()[:, 0]
    x, k, nodes = x[used], min(k + 1, len(used)), torch.arange(len(used))
    scores, columns = _approximate(x, k) or _exact(x, x, k)
    row, place = (_others(columns, nodes) & (scores > 0)).nonzero().T
    value = torch.full_like(row, weight, dtype=torch.float32)
    return Sparse.from_entries(used[row], used[columns[row, place]], value, (n, n))


def _others(columns: Tensor, nodes: Tensor) -> Tensor:
    """A mask without each node itself, or without its last neighbour if equals crowded it out."""
    others = columns != nodes[:, None]
    return others & (others.cumsum(1) < columns.size(1))


def _exact(queries: Tensor, keys: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """``topk`` among the groups of columns with the largest maxima."""
    n, size = len(keys), math.isqrt(len(keys) // max(k, 1))
    scores, found = keys.new_empty(len(queries), k), torch.empty(len(queries), k, dtype=torch.long)
    for rows in row_blocks(len(queries), min(n, 2**13)):
        block = queries[rows] @ keys.T
        columns = torch.arange(n).expand_as(block)
        if size >= 3 and n >= 256:
            maxima = block[:, : n - n % size].unflatten(1, (size, -1)).amax(1)
            groups = maxima.topk(k, sorted=False).indices[:, None]
            groups = groups + n // size * torch.arange(size)[:, None]
            columns = torch.cat([groups.flatten(1), columns[:, n - n % size :]], dim=1)
        scores[rows], places = block.gather(1, columns).topk(k)
        found[rows] = columns.gather(1, places)
    return scores, found


def _approximate(x: Tensor, k: int) -> tuple[Tensor, Tensor] | None:
    """It probed more cells until a sample's recall was 93%, unless an exact search cost less.

    Rows of over 256 columns went through another search, for which the exact one stands in.
    """
    n, width = x.shape
    if n * n * (width + 24) <= 3e10 or width > 256:
        return None
    index, sample = _cells(x), torch.randperm(n, generator=torch.Generator().manual_seed(1))[:1000]
    scores, columns = _exact(x[sample], x, k)
    true = scores[_others(columns, sample)].view(-1, k - 1)
    for effort in (round(4 * 1.5**step) for step in range(20)):
        if (n / 192 - n) * (width + 24) + effort * 256 * (width + 144) >= 0:
            break
        probes = max(effort, k // 48)
        scores, columns = index.search(x[sample], x, k, probes)
        hits = _others(columns, sample) & (scores > (true[:, -1:] - 1e-6).clamp(min=0))
        if hits.sum() >= 0.93 * (true > 0).sum():
            return index.search(x, x, k, probes) if 2 * probes < len(index.centroids) else None
    return None


def _cells(x: Tensor) -> InvertedFile:
    """k-means, whose clusters are cut along a random direction into cells of at most 256."""

    def nearest(rows: Tensor, centroids: Tensor) -> Tensor:
        return torch.cat([(block @ centroids.T).argmax(dim=1) for block in rows.split(2**11)])

    def means(rows: Tensor, group: Tensor) -> Tensor:
        used, group = group.unique(return_inverse=True)
        return normalize(torch.zeros_like(rows[: len(used)]).index_add_(0, group, rows), eps=1e-7)

    generator, count = torch.Generator().manual_seed(0), len(x) // 192
    sample = x[torch.randperm(len(x), generator=generator)[: 48 * count]]
    centroids = sample[:count]
    for _ in range(3):
        centroids = means(sample, nearest(sample, centroids))
    order = (x @ torch.randn(x.size(1), generator=generator, dtype=x.dtype)).argsort(stable=True)
    cluster, within = nearest(x, centroids)[order].sort(stable=True)
    sizes = cluster.unique_consecutive(return_counts=True)[1]
    slices = (sizes + 255) // 256
    owner = torch.repeat_interleave(slices)
    rank = torch.arange(len(owner)) - (slices.cumsum(0) - slices)[owner]
    cell = torch.repeat_interleave((sizes[owner] + rank) // slices[owner])[order[within].argsort()]
    return InvertedFile(means(x, cell), cell)
