"""Reads selections of nodes."""

from typing import Any

import torch
from torch import Tensor

from pyg_danrl.data.tensors import Device, as_tensor, extremes


@torch.inference_mode(False)
def read_nodes(nodes: Any, num_nodes: int, name: str, device: Device = None) -> Tensor:
    """Node ids from an index of any shape, a list, a range or a mask."""
    nodes = as_tensor(nodes, name)
    if (nodes.is_floating_point() or nodes.is_complex()) and nodes.numel():
        raise ValueError(
            f"'{name}' must hold integers or booleans (got {nodes.dtype}): pass {name}.long()"
        )
    if nodes.dtype == torch.bool or _is_mask(nodes, num_nodes):
        if nodes.shape != (num_nodes,):
            raise ValueError(
                f"'{name}' must have shape [{num_nodes}] to be a mask (got {list(nodes.shape)})"
            )
        return nodes.nonzero().flatten().to(device)
    nodes = nodes.long()
    check_range(nodes, num_nodes, name)
    return nodes.to(device)


@torch.inference_mode(False)
def read_mask(train_mask: Any, num_nodes: int, device: Device = None) -> Tensor:
    """The sorted, distinct ids of the training nodes, from a mask or an index."""
    mask = as_tensor(train_mask, "train_mask")
    if mask.dim() > 1 and mask.size(1) > 1:
        raise ValueError(
            f"'train_mask' has shape {list(mask.shape)}, one column per split: "
            "choose one, as in train_mask=data.train_mask[:, 0]"
        )
    mask = mask.flatten()
    mask = mask.bool() if _is_mask(mask, num_nodes) else mask
    return read_nodes(mask, num_nodes, "train_mask", device).unique()


def check_range(nodes: Tensor, num_nodes: int, name: str) -> None:
    low, high = extremes(nodes)
    if nodes.numel() and (low < 0 or high >= num_nodes):
        raise ValueError(
            f"'{name}' refers to node {low if low < 0 else high}, but the graph has {num_nodes} "
            f"nodes: number them from 0 to {num_nodes - 1}"
        )


def _is_mask(nodes: Tensor, num_nodes: int) -> bool:
    """As an index, a 0 or a 1 for every node would name nodes 0 and 1 over and over."""
    if nodes.shape != (num_nodes,) or (num_nodes <= 2 and nodes.dtype != torch.uint8):
        return False
    return bool(((nodes == 0) | (nodes == 1)).all())
