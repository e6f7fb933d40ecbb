"""Turns arrays of any kind into plain tensors."""

from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch_geometric import EdgeIndex, Index
from torch_geometric.typing import SparseTensor

type Device = torch.device | str | int | None

LARGEST_VALUE = 1e100  # Its square must fit a float64.
_EXACT_IN_FLOAT32 = 2**24


@torch.inference_mode(False)
def as_tensor(value: Any, name: str) -> Tensor:
    """A tensor, dense or sparse, that autograd can use as a constant. It may share memory."""
    if isinstance(value, SparseTensor):
        row, col, entries = value.coo()
        entries = torch.ones_like(row) if entries is None else entries.detach()
        return _coordinates(torch.stack([row, col]), entries, value.sizes())
    if sp.issparse(value):
        value = value.tocoo()
        index = torch.from_numpy(np.stack(value.coords)).long()
        return _coordinates(index, as_tensor(value.data, name), value.shape)
    if isinstance(value, EdgeIndex | Index):
        value = value.as_tensor()
    if isinstance(value, Tensor):
        return value.clone() if value.is_inference() else value.detach()
    try:
        array = np.array(value)
        # torch has few operations on unsigned integers of more than a byte.
        wide_unsigned = array.dtype.kind == "u" and array.itemsize > 1
        return torch.from_numpy(array.astype(np.int64) if wide_unsigned else array)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"'{name}' must be a numeric tensor (got {type(value).__name__}): convert it first"
        ) from error


def as_floats(values: Tensor, device: Device = None) -> Tensor:
    """``values`` in float32, or in float64 if they need it and the device has it."""
    device = values.device if device is None else device
    wide = values.dtype == torch.float64
    if values.dtype in (torch.int32, torch.int64):
        wide = max(map(abs, extremes(values))) > _EXACT_IN_FLOAT32
    return values.to(torch.float64 if wide and _has_float64(device) else torch.float32).to(device)


def to_device(tensor: Tensor, device: Device) -> Tensor:
    """``tensor`` on ``device``, in float32 if it is float64 and the device has no such type."""
    narrow = tensor.dtype == torch.float64 and not _has_float64(device)
    return (tensor.float() if narrow else tensor).to(device)


def check_device(device: Device) -> None:
    is_mps = isinstance(device, str | torch.device) and torch.device(device).type == "mps"
    if is_mps and torch.__version__ < "2.13":
        raise RuntimeError(
            f"Before torch 2.13, MPS draws wrong random integers (this is {torch.__version__}): "
            "upgrade torch, or use the CPU"
        )


def extremes(values: Tensor) -> tuple[float, float]:
    """The lowest and the highest value. Both are NaN if any value is, and 0 if there is none."""
    if values.numel() == 0:
        return 0, 0
    low, high = values.aminmax()
    return low.item(), high.item()


def _coordinates(index: Tensor, values: Tensor, shape: Any) -> Tensor:
    return torch.sparse_coo_tensor(index, values, tuple(shape), check_invariants=False)


def _has_float64(device: Device) -> bool:
    try:
        torch.zeros(1, dtype=torch.float32, device=device).to(torch.float64)
    except TypeError:  # Apple's MPS.
        return False
    return True
