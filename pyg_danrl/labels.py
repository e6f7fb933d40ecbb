"""Reads the training labels of a ``Data`` object, and no others."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_danrl.graph import read_nodes


@dataclass(frozen=True)
class Labels:
    """Node ``nodes[i]`` has the class id ``classes[targets[i]]``."""

    nodes: Tensor
    targets: Tensor
    classes: Tensor


def read_labels(data: Data, num_nodes: int, train_mask: Any = None) -> Labels:
    """Read ``data.y`` at ``train_mask`` (a mask or an index), by default ``data.train_mask``."""
    train_mask = data.get("train_mask") if train_mask is None else train_mask
    if train_mask is None or data.y is None:
        raise ValueError(
            f"'data.{'train_mask' if train_mask is None else 'y'}' is missing: set data.y and "
            "data.train_mask (or pass train_mask=) to say which labels may be used"
        )
    nodes = read_mask(train_mask, num_nodes)

    y = torch.as_tensor(data.y).cpu()
    if y.shape not in ((num_nodes,), (num_nodes, 1)):
        raise ValueError(
            f"'data.y' must have shape [{num_nodes}] (got {list(y.shape)}): multi-label 'y' is "
            "not supported, so pass one class a node, such as y.argmax(dim=1) for one-hot rows"
        )
    y = y.flatten()[nodes]
    bad = y[(y != y.long()) | (y < 0)]
    if len(bad):
        raise ValueError(
            f"'data.y' must hold class ids of 0 or more at 'train_mask' (found {bad[0].item()}): "
            "take unlabelled nodes out of the mask, and number the classes with integers"
        )
    classes, targets = y.long().unique(return_inverse=True)
    if len(classes) < 2:
        raise ValueError(
            f"'train_mask' must cover at least two classes (got {classes.tolist()}): add labels"
        )
    return Labels(nodes, targets, classes)


def read_mask(train_mask: Any, num_nodes: int) -> Tensor:
    """The sorted indices of the training nodes."""
    mask = torch.as_tensor(train_mask)
    if mask.dim() > 1 and mask.size(1) > 1:
        raise ValueError(
            f"'train_mask' has shape {list(mask.shape)}, one column per split: "
            "choose one, as in train_mask=data.train_mask[:, 0]"
        )
    mask = mask.flatten()
    if len(mask) == num_nodes > 2 and ((mask == 0) | (mask == 1)).all():
        mask = mask.bool()  # As an index it would name nodes 0 and 1 over and over.
    return read_nodes(mask, num_nodes, "train_mask").unique()
