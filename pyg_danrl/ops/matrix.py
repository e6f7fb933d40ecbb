"""The operator interface, and the two stored matrices that have it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad


class Operator(ABC):
    """A constant matrix, stored or not. A product takes the type of its dense factor."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @property
    @abstractmethod
    def device(self) -> torch.device: ...

    @property
    @abstractmethod
    def T(self) -> "Operator": ...

    @abstractmethod
    def __matmul__(self, other: Tensor) -> Tensor: ...

    def rows(self, index: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        """The rows at ``index``, dense."""
        picker = torch.zeros(self.shape[0], len(index), dtype=dtype, device=self.device)
        return (self.T @ picker.scatter_(0, index[None], 1)).T


@dataclass(frozen=True, eq=False)
class Dense(Operator):
    """A plain tensor, with the methods of ``Sparse``."""

    value: Tensor

    @property
    def shape(self) -> tuple[int, int]:
        return self.value.size(0), self.value.size(1)

    @property
    def device(self) -> torch.device:
        return self.value.device

    @property
    def T(self) -> "Dense":
        return Dense(self.value.T)

    def __matmul__(self, other: Tensor) -> Tensor:
        return self.value.to(other.dtype) @ other

    def rows(self, index: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        return self.value.index_select(0, index).to(dtype)

    def select(self, index: Tensor | slice) -> "Dense":
        return Dense(self.value[index])

    def scale(self, rows: Tensor) -> "Dense":
        return Dense(self.value * rows[:, None])

    def to_dense(self) -> Tensor:
        return self.value

    def to(self, target: torch.device | torch.dtype) -> "Dense":
        return Dense(self.value.to(target))


@dataclass(frozen=True, eq=False)
class Sparse(Operator):
    """A matrix in compressed rows. Each row's columns are sorted and distinct.

    torch's own sparse tensors multiply several times more slowly on a CPU, and cannot pick rows.
    """

    rowptr: Tensor  # [num_rows + 1]
    col: Tensor  # [num_entries]
    value: Tensor  # [num_entries]
    num_cols: int

    @classmethod
    def from_entries(
        cls, row: Tensor, col: Tensor, value: Tensor, shape: tuple[int, int], reduce: str = "sum"
    ) -> Self:
        """Entries may come in any order. Repeated ones are merged by ``"sum"`` or ``"amax"``."""
        keys = col.add(row, alpha=shape[1])
        if not (keys[1:] > keys[:-1]).all():
            keys, order = keys.sort(stable=True)
            keys, group = keys.unique_consecutive(return_inverse=True)
            merged = value.new_zeros(len(keys))
            value = merged.scatter_reduce_(0, group, value[order], reduce, include_self=False)
            row, col = keys // shape[1], keys % shape[1]
        return cls(_pointers(row.bincount(minlength=shape[0])), col, value, shape[1])

    @classmethod
    def one_hot(cls, col: Tensor, num_cols: int) -> Self:
        """A 1 in each row, at its entry of ``col``."""
        rowptr = torch.arange(len(col) + 1, device=col.device)
        return cls(rowptr, col, torch.ones_like(col, dtype=torch.float32), num_cols)

    @classmethod
    def from_lists(cls, lists: Tensor, num_cols: int, value: Tensor | None = None) -> Self:
        """From a row of columns for each row, with -1 in its gaps. The entries are 1 by default."""
        row, place = (lists >= 0).nonzero().T
        value = torch.ones_like(row, dtype=torch.float32) if value is None else value[row, place]
        return cls.from_entries(row, lists[row, place], value, (len(lists), num_cols))

    @classmethod
    def from_dense(cls, matrix: Tensor) -> Self:
        row, col = matrix.nonzero().T.contiguous()
        return cls.from_entries(row, col, matrix[row, col], (matrix.size(0), matrix.size(1)))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rowptr) - 1, self.num_cols

    @property
    def device(self) -> torch.device:
        return self.value.device

    @property
    def counts(self) -> Tensor:
        """The number of entries in each row."""
        return self.rowptr.diff()

    @cached_property
    def is_uniform(self) -> bool:
        """Whether all entries are equal."""
        return len(self.value) == 0 or bool(torch.eq(*self.value.aminmax()))

    @property
    def row(self) -> Tensor:
        """The row of each entry."""
        return torch.repeat_interleave(self.counts, output_size=len(self.col))

    @cached_property
    @torch.inference_mode(False)  # Autograd may meet the cached result later.
    def T(self) -> "Sparse":
        order = self.col.int().argsort(stable=True)
        rowptr = _pointers(self.col.bincount(minlength=self.num_cols))
        return Sparse(rowptr, self.row[order], self.value[order], self.shape[0])

    def __matmul__(self, other: Tensor) -> Tensor:
        if other.numel() == 0:
            return other.new_zeros(self.shape[0], other.size(1))
        return embedding_bag(
            self.col,
            other.contiguous(),
            self.rowptr,
            mode="sum",
            per_sample_weights=self.value.to(other.dtype),
            include_last_offset=True,
        )

    def __add__(self, other: "Sparse") -> "Sparse":
        return self.merge(other, "sum")

    def merge(self, other: "Sparse", reduce: str) -> "Sparse":
        """The ``"sum"`` or the ``"amax"`` of two matrices' entries."""
        row, col = torch.cat([self.row, other.row]), torch.cat([self.col, other.col])
        value = torch.cat([self.value, other.value])
        return Sparse.from_entries(row, col, value, self.shape, reduce)

    def rows(self, index: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        return self.select(index).to(dtype).to_dense()

    def select(self, index: Tensor | slice) -> "Sparse":
        """The rows at ``index``, at a cost that follows their entries alone."""
        if isinstance(index, slice):
            start, stop, _ = index.indices(self.shape[0])
            rowptr = self.rowptr[start : stop + 1]
            entries = slice(int(rowptr[0]), int(rowptr[-1]))
            rowptr = rowptr - entries.start
            return Sparse(rowptr, self.col[entries], self.value[entries], self.num_cols)
        first = self.rowptr[index]
        counts = self.rowptr[index + 1] - first
        rowptr = _pointers(counts)
        shift = (first - rowptr[:-1]).repeat_interleave(counts)
        places = shift.add_(torch.arange(len(shift), device=self.device))
        col, value = self.col.index_select(0, places), self.value.index_select(0, places)
        return Sparse(rowptr, col, value, self.num_cols)

    def spaced_columns(self, rows: Tensor, count: int, offset: Tensor | float = 0.0) -> Tensor:
        """Up to ``count`` evenly spaced columns of each of these rows, filled up with -1.

        An ``offset`` below 1 shifts a row's choice by that share of the spacing.
        """
        first = self.rowptr[rows, None]
        counts = self.rowptr[rows + 1, None] - first
        places = (torch.arange(count, device=self.device) + offset) * (counts / count).clamp(min=1)
        if len(self.col) == 0:
            return torch.full_like(places, -1, dtype=torch.long)
        entries = (first + places.long()).clamp(max=len(self.col) - 1)
        return self.col[entries].where(places < counts, -1)

    def filter(self, keep: Tensor) -> "Sparse":
        """Only the entries at which the mask ``keep`` is true."""
        kept = keep.nonzero()[:, 0]
        rowptr = torch.searchsorted(kept, self.rowptr)
        col, value = self.col.index_select(0, kept), self.value.index_select(0, kept)
        return Sparse(rowptr, col, value, self.num_cols)

    def compact(self) -> tuple[Tensor, "Sparse"]:
        """The columns that hold an entry, and the matrix of those alone."""
        if self.num_cols > 64 * len(self.col):
            used, col = self.col.unique(return_inverse=True)
        else:  # Marking them is much faster than sorting.
            marks = torch.zeros(self.num_cols, dtype=torch.bool, device=self.device)
            used = marks.index_fill_(0, self.col, True).nonzero()[:, 0]
            col = marks.cumsum(0).sub_(1).index_select(0, self.col)
        return used, Sparse(self.rowptr, col, self.value, len(used))

    def with_values(self, value: Tensor) -> "Sparse":
        return replace(self, value=value)

    def scale(self, rows: Tensor, columns: Tensor | None = None) -> "Sparse":
        """``diag(rows) @ self @ diag(columns)``."""
        value = self.value * rows.repeat_interleave(self.counts, output_size=len(self.col))
        return self.with_values(
            value if columns is None else value.mul_(columns.index_select(0, self.col))
        )

    def row_sums(self) -> Tensor:
        if self.is_uniform:
            return self.counts * self.value[:1].sum()
        return self.value.new_zeros(self.shape[0]).index_add_(0, self.row, self.value)

    def at(self, row: Tensor, col: Tensor) -> Tensor:
        """The entry at each pair, or 0."""
        keys = pad(self.row * self.num_cols + self.col, (0, 1), value=2**62)
        wanted = row * self.num_cols + col
        places = torch.searchsorted(keys, wanted)
        return pad(self.value, (0, 1))[places] * (keys[places] == wanted)

    def contains(self, row: Tensor, col: Tensor) -> Tensor:
        """Whether each pair is an entry. It reads only the rows that are asked about."""
        distinct, row = row.unique(return_inverse=True)
        return self.select(distinct).at(row, col) != 0

    def has(self, lists: Tensor) -> Tensor:
        """Whether each row has the columns in its row of ``lists``. It never has -1."""
        row = torch.arange(len(lists), device=self.device)[:, None]
        return (self.at(row, lists.clamp(min=0)) != 0) & (lists >= 0)

    def without(self, lists: Tensor) -> Tensor:
        """Each row of ``lists``, sorted, with -1 for repeats and for the columns that it has."""
        lists = lists.sort(dim=1).values
        repeated = pad(lists, (1, 0), value=-1).diff(dim=1) == 0
        return lists.masked_fill_(repeated | self.has(lists), -1)

    def pattern(self) -> "Sparse":
        """A 1 at each entry."""
        return self.with_values(torch.ones_like(self.col, dtype=torch.float32))

    def only_columns(self, columns: Tensor) -> "Sparse":
        """These sorted columns alone, numbered afresh."""
        place = positions(self.col, columns, self.num_cols)
        return Sparse(self.rowptr, place, self.value, len(columns)).filter(place >= 0)

    def grown(self, num_nodes: int) -> "Sparse":
        """A square matrix with empty rows and columns added, up to ``num_nodes``."""
        rowptr = pad(self.rowptr, (0, num_nodes - self.shape[0]), value=len(self.col))
        return Sparse(rowptr, self.col, self.value, num_nodes)

    def to_dense(self) -> Tensor:
        return self.value.new_zeros(self.shape).index_put_((self.row, self.col), self.value)

    def to(self, target: torch.device | torch.dtype) -> "Sparse":
        value = self.value.to(target)
        return Sparse(self.rowptr.to(value.device), self.col.to(value.device), value, self.num_cols)


type Matrix = Dense | Sparse


def inverse(values: Tensor) -> Tensor:
    """``1 / values``, and 0 where a value is 0."""
    return values.reciprocal().masked_fill_(values == 0, 0)


def averaging(edges: Sparse) -> Sparse:
    """Rows that add up to 1, or are empty."""
    return edges.scale(inverse(edges.row_sums()))


def unit_rows(x: Matrix) -> Matrix:
    """Each row at length 1, or 0. Dividing by its peak first keeps the squares in range."""
    if isinstance(x, Sparse):
        row, zeros = x.row, x.value.new_zeros(x.shape[0])
        value = x.value / _or_one(zeros.scatter_reduce(0, row, x.value.abs(), "amax"))[row]
        return x.with_values(value / _or_one(zeros.index_add(0, row, value.square()).sqrt())[row])
    if x.value.numel() == 0:
        return x
    peak = torch.maximum(x.value.amax(1, keepdim=True), -x.value.amin(1, keepdim=True))
    value = x.value.detach() / _or_one(peak.detach())
    return Dense(value.div_(_or_one(value.norm(dim=1, keepdim=True))))


def positions(wanted: Tensor, among: Tensor, bound: int) -> Tensor:
    """The place of each wanted id in the sorted ``among``, or -1. All ids are below ``bound``."""
    if bound > 64 * (len(wanted) + len(among)):
        places = torch.searchsorted(among, wanted)
        return places.where(pad(among, (0, 1), value=-1)[places] == wanted, -1)
    places = torch.arange(len(among), device=among.device)  # A table is faster than a search.
    return among.new_full((bound,), -1).index_copy_(0, among, places).index_select(0, wanted)


def row_blocks(num_rows: int, width: int, entries: int = 2**20) -> list[slice]:
    """Slices of about ``entries`` numbers each, which stay in the cache and reuse memory."""
    height = max(entries // max(width, 1), 1)
    return [slice(start, min(start + height, num_rows)) for start in range(0, num_rows, height)]


def _pointers(counts: Tensor) -> Tensor:
    return torch.cat([counts.new_zeros(1), counts.cumsum(0)])


def _or_one(divisors: Tensor) -> Tensor:
    return divisors.masked_fill(divisors == 0, 1)
