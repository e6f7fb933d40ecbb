"""The edges as the default models read them, and the share of them that training hides."""

from dataclasses import dataclass
from functools import reduce
from typing import Self

import torch
from torch import Tensor

from pyg_danrl.ops.matrix import Sparse, row_blocks

HEAVIEST_EDGE = 1e6  # Times the typical one.
_PRIME = 2**31 - 1


def tempered(edges: Sparse, unit: float) -> Sparse:
    """Weights of which ``unit`` becomes 1. Heavier ones count by their logarithm, or each would
    take an eigenvector for itself."""
    if unit == 1 and edges.is_uniform and edges.value[:1].sum() == 1:
        return edges.to(torch.float32) if edges.value.dtype != torch.float32 else edges
    value = (edges.value / unit).clamp_(1 / HEAVIEST_EDGE, HEAVIEST_EDGE).float()
    return edges.with_values(value.minimum(value.clamp(min=1).log_().add_(1)))


def merged(matrices: list[Sparse]) -> Sparse:
    """One matrix with the entries of all. Where they overlap, the largest stands."""
    return reduce(lambda a, b: a.merge(b, "amax"), matrices)


def pair_hash(source: Tensor, target: Tensor, seed: int, ordered: bool = False) -> Tensor:
    """A number from 0 to 1 that follows from a pair's two ends, by default in either order."""
    if not ordered:
        source, target = source.minimum(target), source.maximum(target)
    return _scramble(_scramble(source + seed) + target).float() / _PRIME


@dataclass(frozen=True)
class Holdout:
    """Hides the pairs whose hash is below ``share``, so the choice stays as the graph grows."""

    seed: int
    share: float

    @classmethod
    def draw(cls, share: float) -> Self:
        return cls(int(torch.randint(1, _PRIME, ())), share)

    def hides(self, edges: Sparse) -> Tensor:
        """A mask of the entries."""
        row, mask = edges.row, torch.empty_like(edges.col, dtype=torch.bool)
        for part in row_blocks(len(row), 1, 2**17):
            mask[part] = pair_hash(row[part], edges.col[part], self.seed) < self.share
        return mask

    def visible(self, edges: Sparse) -> Sparse:
        return edges.filter(~self.hides(edges))


def _scramble(numbers: Tensor) -> Tensor:
    """A hash from the integers below 2³² to those below 2³¹."""
    numbers = (numbers * 1_597_334_677).bitwise_and_(_PRIME)
    numbers ^= numbers >> 15
    return numbers.mul_(1_812_433_253).bitwise_right_shift_(8).bitwise_and_(_PRIME)
