"""Reads the training labels of a graph, and no others."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_danrl.data.graph import Graph
from pyg_danrl.data.ids import Ids
from pyg_danrl.data.nodes import read_mask
from pyg_danrl.data.tensors import as_tensor
from pyg_danrl.ops.modes import plain_mode


@dataclass(frozen=True, eq=False)
class Labels:
    """Node ``nodes[i]`` has the class id ``classes[targets[i]]``.

    With several labels a node, ``targets[i]`` is a mask over ``classes``.
    """

    nodes: Tensor
    targets: Tensor
    classes: Tensor
    node_type: str | None = None  # The labelled type of a HeteroData.

    @property
    def multi_label(self) -> bool:
        return self.targets.dim() == 2


@plain_mode()
def read_labels(data: Any, graph: Graph, train_mask: Any = None) -> Labels:
    """Read ``data.y`` at ``train_mask`` (a mask or an index), by default ``data.train_mask``."""
    node_type = _labelled_type(data, train_mask) if graph.hetero else None
    store, ids = data[node_type] if node_type else data.stores[0], Ids(graph, node_type)
    train_mask = store.get("train_mask") if train_mask is None else train_mask
    if train_mask is None or "y" not in store:
        raise ValueError(
            f"'data.{'train_mask' if train_mask is None else 'y'}' is missing: set data.y and "
            "data.train_mask (or pass train_mask=) to say which labels may be used"
        )
    y = _read_y(store.y, ids.count, "data.y")
    nodes = read_mask(train_mask, ids.count, y.device)
    targets, classes = _multi_label(y[nodes]) if y.dim() == 2 else _single_label(y[nodes])
    nodes = nodes.to(graph.device)
    nodes = nodes if ids.members is None else ids.members[nodes]
    return Labels(nodes, targets.to(graph.device), classes.to(graph.device), node_type)


def read_known_labels(y: Any, num_nodes: int) -> tuple[Tensor, Tensor]:
    """For evaluation: the nodes whose labels are neither negative nor NaN, and those labels."""
    y = _read_y(y, num_nodes, "y").cpu()
    nodes = (y >= 0).reshape(num_nodes, -1).all(dim=1).nonzero()[:, 0]
    y = y[nodes]
    labels = y.long() if y.dim() == 1 else y.bool()
    if (labels != y).any():
        raise ValueError(
            f"'y' must hold class ids, or 0s and 1s in a column for each class (found "
            f"{y[labels != y][0].item()}): number the classes with integers"
        )
    if labels.dim() == 1:
        classes, counts = labels.unique(return_counts=True)
        _refuse_quantities(classes, counts, "y")
    return nodes, labels


def _labelled_type(data: HeteroData, train_mask: Any) -> str:
    """The one type with a ``train_mask``, or if the mask is given apart, the one with a ``y``."""
    with_y, with_mask = (
        [name for name, store in data.node_items() if key in store] for key in ("y", "train_mask")
    )
    found = with_y if train_mask is not None and len(with_y) == 1 else with_mask
    if len(found) != 1:
        raise ValueError(
            f"One node type must have 'y' and 'train_mask' ('y' is on {with_y}, and 'train_mask' "
            f"on {with_mask}): set them on the type to classify, and on no other"
        )
    return found[0]


def _refuse_quantities(classes: Tensor, counts: Tensor, name: str) -> None:
    """Counts and prices take many values, with gaps between them, and often only once."""
    single = int((counts == 1).sum())
    if len(classes) > 30 and single > len(classes) / 4 and len(classes) < 0.9 * classes[-1]:
        raise ValueError(
            f"'{name}' has {len(classes)} values up to {int(classes[-1])}, of which {single} occur "
            "once, so it looks like a quantity and not like classes: put it into a few bins with "
            "torch.bucketize. If they are classes, number them from 0 without gaps"
        )


def _read_y(y: Any, num_nodes: int, name: str) -> Tensor:
    """``y`` of shape ``[num_nodes]`` or ``[num_nodes, num_classes]``. No value is looked at."""
    y = as_tensor(y, name).to_dense()
    if y.dim() not in (1, 2) or len(y) != num_nodes or y.numel() == 0:
        raise ValueError(
            f"'{name}' must have shape [{num_nodes}], or [{num_nodes}, num_classes] for several "
            f"labels a node (got {list(y.shape)})"
        )
    return y.squeeze(1) if y.dim() == 2 else y


def _single_label(y: Tensor) -> tuple[Tensor, Tensor]:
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
    _refuse_quantities(classes, targets.bincount(), "data.y")
    return targets, classes


def _multi_label(y: Tensor) -> tuple[Tensor, Tensor]:
    bad = y[(y != 0) & (y != 1)]
    if len(bad):
        raise ValueError(
            f"'data.y' has a column for each class, so it must hold 0 or 1 at 'train_mask' (found "
            f"{bad[0].item()}): take unlabelled nodes out of the mask"
        )
    if (y == y[:1]).all():
        raise ValueError(
            f"'train_mask' must cover nodes whose labels differ (its {len(y)} nodes' do not): "
            "add labels"
        )
    return y.bool(), torch.arange(y.size(1), device=y.device)
