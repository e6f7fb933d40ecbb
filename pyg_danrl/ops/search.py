"""The largest inner products: exactly, or through an inverted file where that would be slow."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from pyg_danrl.ops.matrix import Sparse, row_blocks

CELL_SIZE = 2048  # Keys in a mean cell. Smaller cells would cost more to build than they save.
GROUP_SIZE = 16  # Columns of a wide row that are first judged by their maximum.
PROBES = 6  # Cells that a query reads. With no more cells than that, the search is exact.


def top_k(
    queries: Tensor,
    keys: Tensor,
    k: int,
    barred: Sparse | None = None,
    allowed: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The ``k`` largest entries in each row of ``queries @ keys.T``, and their columns.

    It leaves out the entries of ``barred`` and the keys outside the mask ``allowed``. Where too
    few remain, the score is ``-inf`` and the column is -1.
    """
    scores = queries.new_empty(len(queries), k)
    columns = torch.empty_like(scores, dtype=torch.long)
    left_out = None if allowed is None else (~allowed).nonzero()[:, 0]
    for rows in row_blocks(len(queries), min(len(keys), 2**16), 2**22):
        products = queries[rows] @ keys.T
        if left_out is not None:
            products.index_fill_(1, left_out, -torch.inf)
        if barred is not None:
            pairs = barred.select(rows)
            products[pairs.row, pairs.col] = -torch.inf
        scores[rows], columns[rows] = largest(products, k)
    return scores, columns


def largest(values: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """``topk`` of each row, filled up with ``-inf`` at the place -1."""
    if values.size(1) < k:
        values = pad(values, (0, k - values.size(1)), value=-torch.inf)
    if values.size(1) < 4 * k * GROUP_SIZE:
        best, places = values.contiguous().topk(k)
    else:
        places = _in_best_groups(values, k)
        best, order = values.gather(1, places).topk(k)
        places = places.gather(1, order)
    return best, places.masked_fill_(best == -torch.inf, -1)


def _in_best_groups(values: Tensor, k: int) -> Tensor:
    """A few columns for each row that hold its ``k`` largest. Maxima cost far less than topk."""
    columns = torch.arange(values.size(1), device=values.device)
    count = len(columns) // GROUP_SIZE
    grouped, rest = values[:, : count * GROUP_SIZE], columns[count * GROUP_SIZE :]
    if values.stride(1) == 1:  # A reduction is fast only across the order of the memory.
        peaks = grouped.unflatten(1, (GROUP_SIZE, count)).amax(dim=1)
    else:
        peaks = grouped.T.unflatten(0, (GROUP_SIZE, count)).amax(dim=0).T
    members = (
        peaks.contiguous().topk(k, sorted=False).indices[:, :, None] + count * columns[:GROUP_SIZE]
    )
    return torch.cat([members.flatten(1), rest.expand(len(values), -1)], dim=1)


@dataclass(frozen=True, eq=False)
class InvertedFile:
    """Keys in k-means cells. A query reads only the cells whose centroids are nearest."""

    centroids: Tensor
    cell: Tensor  # Of each key.

    @classmethod
    def fit(cls, keys: Tensor, cell_size: int = CELL_SIZE) -> Self:
        """For keys of length 1 or 0. It draws from no global generator."""
        count = len(keys) // cell_size
        if count <= PROBES or keys.size(1) == 0:
            cell = keys.new_zeros(len(keys), dtype=torch.long)
            return cls(keys.new_zeros(1, keys.size(1)).float(), cell)
        order = torch.randperm(len(keys), generator=torch.Generator().manual_seed(0))
        sample = keys[order[: 64 * count].to(keys.device)].float()
        centroids = sample[:count]
        for _ in range(5):
            nearest = _nearest(sample, centroids)
            centroids = normalize(centroids.index_add(0, nearest, sample))
        return cls(centroids, _nearest(keys, centroids))

    def search(
        self, queries: Tensor, keys: Tensor, k: int, probes: int = PROBES
    ) -> tuple[Tensor, Tensor]:
        """As ``top_k(queries, keys, k)``, among each query's nearest cells."""
        if len(self.centroids) <= probes:
            return top_k(queries, keys.to(queries), k)
        # Of equal centroids, only one has keys.
        empty = self.cell.bincount(minlength=len(self.centroids)) == 0
        probed = (queries @ self.centroids.T).masked_fill_(empty, -torch.inf).topk(probes).indices
        scores = queries.new_full((probed.numel(), k), -torch.inf)
        found = torch.full_like(scores, -1, dtype=torch.long)
        visitors = _groups(probed.flatten(), len(self.centroids))
        for members, visits in zip(self._members, visitors, strict=True):
            if len(visits) and len(members):
                cell = keys.index_select(0, members).to(queries)
                scores[visits], places = top_k(queries[visits // probes], cell, k)
                found[visits] = members[places]
        best, places = largest(scores.view(len(queries), probes * k), k)
        found = found.view(len(queries), probes * k).gather(1, places.clamp(min=0))
        return best, found.where(places >= 0, -1)

    @cached_property
    def _members(self) -> tuple[Tensor, ...]:
        return _groups(self.cell, len(self.centroids))


def _nearest(rows: Tensor, centroids: Tensor) -> Tensor:
    return torch.cat(
        [(block.float() @ centroids.T).max(dim=1).indices for block in rows.split(2**11)]
    )


def _groups(group: Tensor, count: int) -> tuple[Tensor, ...]:
    """The places at which ``group`` is 0, 1, 2 and so on."""
    return group.int().argsort(stable=True).split(group.bincount(minlength=count).tolist())
