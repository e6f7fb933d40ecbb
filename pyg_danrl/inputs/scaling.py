"""Brings node features of any kind to one scale, so that their cosines mean something."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_danrl.data.graph import Graph
from pyg_danrl.ops.matrix import Dense, Matrix, Sparse, inverse

NUM_QUANTILES = 255  # Ranks to within half a percent. Odd, so that one is the median.
QUANTILE_ROWS = 8192  # Enough for those.
BELL_TOLERANCE = 0.35  # A column that strays further from a bell curve is ranked.
LARGEST_SCORE = 4.0  # In standard deviations, so that outliers do little.
LARGEST_RATIO = 50.0  # The same for a sparse entry, beside its column's usual one.
NATURAL_SPREAD = 4.0  # Sparse columns whose scales differ by more are taken to differ in unit.


@dataclass(frozen=True, eq=False)
class Scaler:
    """Standardises the mostly filled columns, and gives the others square roots and IDF weights.

    All its statistics are quantiles or means of logarithms, which outliers hardly move.
    Columns that were constant or empty are left out, and cost nothing.
    """

    filled_columns: Tensor
    filled_types: Tensor  # The node type that owns each.
    quantiles: Tensor  # [num_filled, NUM_QUANTILES]
    sparse_columns: Tensor
    sparse_sizes: Tensor
    sparse_weights: Tensor

    @classmethod
    def fit(cls, graph: Graph) -> Self:
        x = graph.x
        assert x is not None
        found = [_filled_columns(x, nodes) for nodes in graph.members]
        filled, quantiles = (torch.cat(parts) for parts in zip(*found, strict=True))
        types = torch.repeat_interleave(filled.new_tensor([len(part[0]) for part in found]))
        varies = quantiles[:, 0] < quantiles[:, -1]

        rest = _without_columns(x, filled)
        columns, rest = rest.compact()
        counts = rest.col.bincount(minlength=len(columns))
        logs = rest.value.new_zeros(len(columns)).index_add_(0, rest.col, rest.value.abs().log())
        sizes = (logs / counts).exp()
        natural = (sizes / sizes.median()).clamp(1 / NATURAL_SPREAD, NATURAL_SPREAD)
        idf = ((1 + x.shape[0]) / (1 + counts.float())).log() + 1
        weights = idf * natural.sqrt().float()
        return cls(filled[varies], types[varies], quantiles[varies], columns, sizes, weights)

    @property
    def dense_width(self) -> int:
        return len(self.filled_columns) + (len(self.filled_columns) > 0)

    @property
    def width(self) -> int:
        """The number of columns that it returns, which is 0 if the features say nothing."""
        return self.dense_width + len(self.sparse_columns)

    def __call__(self, x: Matrix, node_type: Tensor) -> tuple[Tensor, Sparse]:
        """Unit rows, as a dense block beside a sparse one. A row of zeros is missing, and stays."""
        dense = self._standardize(_take_columns(x, self.filled_columns))
        if len(self.filled_columns):
            # Another type's columns are absent, and not zeros that lie far from the centre.
            dense *= node_type[:, None] == self.filled_types
            # Beside a constant, a row's length survives normalisation.
            dense = pad(dense, (0, 1), value=1).mul_(_has_features(x)[:, None])

        sparse = _keep_columns(x, self.sparse_columns)
        ratio = (sparse.value / self.sparse_sizes[sparse.col]).clamp(-LARGEST_RATIO, LARGEST_RATIO)
        value = (ratio.sign() * ratio.abs().sqrt()).float() * self.sparse_weights[sparse.col]
        squares = dense.norm(dim=1).square() + sparse.with_values(value.square()).row_sums()
        rescale = inverse(squares.sqrt())
        return dense.mul_(rescale[:, None]), sparse.with_values(value).scale(rescale)

    def _standardize(self, columns: Tensor) -> Tensor:
        quantiles, count = self.quantiles, self.quantiles.size(1)
        bell = _bell_quantiles(2 * count + 1, columns.device)
        tail = int(0.16 * (count + 1))  # A bell curve has this share beyond a standard deviation.
        centre, spread = quantiles[:, count // 2], quantiles[:, -1 - tail] - quantiles[:, tail]
        scores = (columns - centre).mul_(2 * inverse(spread)).float()
        scores.clamp_(-LARGEST_SCORE, LARGEST_SCORE)

        # Ranking suits any column, but is slow, so bell-shaped ones go without.
        shape = (quantiles - centre[:, None]) * 2 * inverse(spread)[:, None]
        odd = (shape - bell[1::2])[:, 1:-1].abs().amax(dim=1) > BELL_TOLERANCE
        if odd.any():
            knots = quantiles[odd]
            own = _normal_scores(knots, knots, bell)
            ranked = _normal_scores(columns[:, odd].T.to(knots.dtype).contiguous(), knots, bell)
            scores[:, odd] = (ranked.T - own.mean(dim=1)) * inverse(own.std(dim=1))
        return scores


def _has_features(x: Matrix) -> Tensor:
    """A lone column's zero is a value like any other."""
    if x.shape[1] == 1:
        return torch.ones(x.shape[0], dtype=torch.bool, device=x.device)
    return x.counts > 0 if isinstance(x, Sparse) else x.value.abs().sum(dim=1) > 0


def _bell_quantiles(count: int, device: torch.device) -> Tensor:
    levels = torch.arange(1, count + 1, dtype=torch.float32) / (count + 1)
    return torch.special.ndtri(levels).to(device)


def _normal_scores(values: Tensor, knots: Tensor, bell: Tensor) -> Tensor:
    """Where a bell curve has each value's rank. Ties take the middle of their ranks."""
    return bell[torch.searchsorted(knots, values) + torch.searchsorted(knots, values, right=True)]


def _filled_columns(x: Matrix, nodes: Tensor) -> tuple[Tensor, Tensor]:
    """The columns that most of these nodes' present rows fill, and their quantiles."""
    # An even stride could fall in step with a pattern in the nodes' order.
    order = torch.randperm(len(nodes), generator=torch.Generator().manual_seed(0))
    sample = x.select(nodes[order[:QUANTILE_ROWS].to(nodes.device)])
    sample = sample.select(_has_features(sample).nonzero()[:, 0])
    if isinstance(sample, Dense):
        columns = (sample.value.count_nonzero(dim=0) > sample.shape[0] / 2).nonzero()[:, 0]
    else:
        columns, used = sample.compact()
        columns = columns[used.col.bincount(minlength=len(columns)) > sample.shape[0] / 2]
    if len(columns) == 0:
        return columns, sample.value.new_empty(0, NUM_QUANTILES)
    ordered = _take_columns(sample, columns).T.sort().values
    places = torch.arange(1, NUM_QUANTILES + 1) * sample.shape[0] // (NUM_QUANTILES + 1)
    places[0], places[-1] = 0, -1  # So that only a constant column looks constant.
    return columns, ordered[:, places.to(nodes.device)]


def _take_columns(x: Matrix, columns: Tensor) -> Tensor:
    if isinstance(x, Sparse):
        return _keep_columns(x, columns).to_dense()
    return x.value if len(columns) == x.shape[1] else x.value[:, columns]


def _keep_columns(x: Matrix, columns: Tensor) -> Sparse:
    """These sorted columns alone, numbered afresh."""
    if isinstance(x, Dense):
        return Sparse.from_dense(x.value[:, columns])
    return x.only_columns(columns)


def _without_columns(x: Matrix, columns: Tensor) -> Sparse:
    if isinstance(x, Sparse):
        return x.filter(~torch.isin(x.col, columns)) if len(columns) else x
    others = torch.arange(x.shape[1], device=x.device)
    others = others[~torch.isin(others, columns)]
    rest = _keep_columns(x, others)
    return Sparse(rest.rowptr, others[rest.col], rest.value, x.shape[1])
