"""Reads node features."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_danrl.data.tensors import LARGEST_VALUE, Device, as_floats, as_tensor, extremes
from pyg_danrl.ops.matrix import Dense, Matrix, Sparse, row_blocks

_SPARSE_SHARE = 0.25  # Up to this share of non-zeros, sparse products are the faster.


@torch.inference_mode(False)
def read_features(
    x: Any, name: str, device: Device = None, node_type: Tensor | None = None
) -> Matrix:
    """Checked features, as floats. A mostly zero matrix comes back sparse.

    Dense floats are not copied. With ``node_type``, the filler that ``to_homogeneous()`` gives
    to a type without features is read as zeros.
    """
    x = as_tensor(x, name)
    x = x.to_dense().unsqueeze(1) if x.dim() == 1 else x
    if x.dim() != 2 or x.size(1) == 0 or x.is_complex():
        raise ValueError(
            f"'{name}' must be real, of shape [num_nodes, num_features] with at least one "
            f"feature (got {x.dtype} of shape {list(x.shape)})"
        )
    if node_type is not None and len(node_type) != len(x):
        raise ValueError(f"'{name}' has {len(x)} rows for {len(node_type)} types: give one a node")
    if x.layout != torch.strided and x.dense_dim() == 0:
        matrix: Matrix = _from_sparse(x, device)
    else:
        x = x.to_dense()
        x = x if node_type is None else without_filler(x, node_type, 0)
        matrix = _from_dense(x, device)

    for extreme in extremes(matrix.value):
        if not abs(extreme) < LARGEST_VALUE:
            raise ValueError(
                f"'{name}' must be finite and below {LARGEST_VALUE} in size, with no NaN (found "
                f"{extreme}): fill in each column's median, as in "
                "x = x.where(x.isfinite(), x.nanmedian(dim=0).values)"
            )
    return matrix


def separate_types(x: Matrix, node_type: Tensor, num_types: int) -> Matrix:
    """Give each type columns of its own: feature ``j`` moves to ``type * width + j``."""
    if num_types == 1:
        return x
    x = _as_sparse(x)
    col = x.col + (node_type * x.num_cols)[x.row]
    return Sparse(x.rowptr, col, x.value, num_types * x.num_cols)


def join_types(blocks: Sequence[Matrix], node_type: Tensor) -> Matrix:
    """One matrix from each type's own. A type without features has a block without columns."""
    if len(blocks) == 1:
        return blocks[0]
    parts, columns, width = list(map(_as_sparse, blocks)), [], 0
    for part in parts:
        columns.append(part.col + width)
        width += part.num_cols
    rowptr = pad(torch.cat([part.counts for part in parts]).cumsum(0), (1, 0))
    x = Sparse(rowptr, torch.cat(columns), torch.cat([part.value for part in parts]), width)
    if (node_type.diff() >= 0).all():
        return x
    return x.select(node_type.argsort(stable=True).argsort())


def empty_matrix(num_nodes: int, width: int, device: Device) -> Sparse:
    rowptr = torch.zeros(num_nodes + 1, dtype=torch.long, device=device)
    return Sparse(rowptr, rowptr[:0], rowptr[:0].float(), width)


def without_filler(values: Tensor, types: Tensor, fill: float) -> Tensor:
    """Put ``fill`` where ``to_homogeneous()`` gave a whole type NaN, or -1 for integers."""
    if not values.dtype.is_signed:
        return values
    filler = values.isnan() if values.is_floating_point() else values == -1
    filler = filler.reshape(len(values), -1).all(dim=1) if len(values) else filler
    if not filler.any():
        return values
    types = types.to(values.device)
    values = values.clone()
    values[~torch.isin(types, types[~filler].unique())] = fill
    return values


def _as_sparse(x: Matrix) -> Sparse:
    return x if isinstance(x, Sparse) else Sparse.from_dense(x.value)


def _from_sparse(x: Tensor, device: Device) -> Sparse:
    entries = x.to_sparse_coo()
    value = as_floats(entries._values(), device)
    row, col = entries._indices().to(value.device)
    matrix = Sparse.from_entries(row, col, value, (x.size(0), x.size(1)))
    return matrix.filter(matrix.value != 0)


def _from_dense(x: Tensor, device: Device) -> Matrix:
    filled = 0
    for rows in row_blocks(len(x), x.size(1)):
        filled += int(x[rows].count_nonzero())
        if filled > _SPARSE_SHARE * x.numel():
            return Dense(as_floats(x, device))
    matrix = Sparse.from_dense(x)
    value = as_floats(matrix.value, device)
    return matrix.with_values(value).to(value.device)
