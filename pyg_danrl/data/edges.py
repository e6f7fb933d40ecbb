"""Reads lists of edges into sparse matrices."""

from typing import Any

import torch
from torch import Tensor

from pyg_danrl.data.tensors import LARGEST_VALUE, Device, as_floats, as_tensor, extremes
from pyg_danrl.ops.matrix import Sparse


@torch.inference_mode(False)
def read_edge_index(edge_index: Any, name: str, device: Device = None) -> Tensor:
    """A long tensor of shape ``[2, num_edges]``. ``None`` stands for no edges."""
    edge_index = as_tensor([] if edge_index is None else edge_index, name)
    if edge_index.numel() == 0:
        return edge_index.long().reshape(2, 0).to(device)
    if edge_index.dim() != 2 or edge_index.size(0) != 2 or edge_index.layout != torch.strided:
        raise ValueError(
            f"'{name}' must be dense, of shape [2, num_edges] (got {list(edge_index.shape)}): "
            "for a list of pairs, pass edge_index.t()"
        )
    if edge_index.is_floating_point() or edge_index.dtype == torch.bool:
        raise ValueError(
            f"'{name}' must hold integers (got {edge_index.dtype}): pass edge_index.long()"
        )
    return edge_index.long().to(device)


def read_weights(weight: Any, edge_index: Tensor, name: str = "edge_weight") -> Tensor:
    """A float for each column of ``edge_index``, on its device. ``None`` stands for ones."""
    num_edges = edge_index.size(1)
    if weight is None:
        return edge_index.new_ones(num_edges, dtype=torch.float32)
    weight = as_tensor(weight, name)
    if weight.shape not in ((num_edges,), (num_edges, 1)):
        raise ValueError(
            f"'{name}' must have one value for each of the {num_edges} edges (got shape "
            f"{list(weight.shape)}): update or delete it when the edges change"
        )
    weight = as_floats(weight.flatten(), edge_index.device)
    for extreme in extremes(weight):
        if not 0 <= extreme < LARGEST_VALUE:
            raise ValueError(
                f"'{name}' must be finite, with no negative or NaN value (found {extreme}): "
                "map the weights to positive strengths. Give dislikes a relation of their own, or "
                "drop them and pass them to recommend(exclude=...)"
            )
    return weight.clone()


def directed_adjacency(edge_index: Tensor, weight: Tensor, num_nodes: int) -> Sparse:
    """The edges without loops and zero weights. Repeats add up, as in PyG's layers."""
    row, col = edge_index
    keep = (row != col).logical_and_(weight > 0)
    if keep.all():
        col = col.clone()  # The graph must not change when the user's tensor does.
    else:
        row, col, weight = row[keep], col[keep], weight[keep]
    return Sparse.from_entries(row, col, weight, (num_nodes, num_nodes))


def unweighted(pairs: Tensor, num_nodes: int) -> Sparse:
    return directed_adjacency(pairs, read_weights(None, pairs), num_nodes)


def symmetrize(matrix: Sparse) -> Sparse:
    """Of each entry and its mirror image, the larger."""
    if _is_symmetric(matrix):
        return matrix
    row, col = matrix.row, matrix.col
    both = torch.cat([row, col]), torch.cat([col, row])
    return Sparse.from_entries(*both, matrix.value.repeat(2), matrix.shape, "amax")


def _is_symmetric(matrix: Sparse) -> bool:
    """Most graphs are, and to sort half the entries, in 32 bits, shows it at little cost."""
    if matrix.num_cols >= 2**31:
        return False
    row, col, value = matrix.row.int(), matrix.col.int(), matrix.value
    upper, lower = (row < col).nonzero()[:, 0], (row > col).nonzero()[:, 0]
    if len(upper) != len(lower):
        return False
    mirrored_row, order = col.index_select(0, upper).sort(stable=True)
    upper = upper.index_select(0, order)
    low, high = extremes(value)
    return (
        torch.equal(mirrored_row, row.index_select(0, lower))
        and torch.equal(row.index_select(0, upper), col.index_select(0, lower))
        and (low == high or torch.equal(value.index_select(0, upper), value.index_select(0, lower)))
    )
