"""Finds a ``Data``'s edge weights, under the names that PyG and NetworkX give them."""

import warnings
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from pyg_danrl.data.edges import read_weights
from pyg_danrl.data.features import without_filler
from pyg_danrl.data.tensors import as_tensor

_mentioned: WeakValueDictionary[int, Tensor | np.ndarray] = WeakValueDictionary()


def find_weights(store: Any, edge_index: Tensor, num_nodes: int) -> Tensor:
    """The weights of ``data.edge_index``: ``edge_weight``, or else ``weight``, or else ones."""
    if "edge_weight" in store:
        name, weight = "edge_weight", as_tensor(store.edge_weight, "edge_weight")
    elif _has_networkx_weights(store, edge_index.size(1), num_nodes):
        name, weight = "data.weight", _networkx_weights(store, edge_index, num_nodes)
    else:
        _mention_edge_attr(store)
        return read_weights(None, edge_index)
    edge_type = store.get("edge_type")
    if isinstance(edge_type, Tensor) and edge_type.shape == weight.shape[:1]:
        weight = without_filler(weight, edge_type, 1) if "node_type" in store else weight
    return read_weights(weight, edge_index, name)


def find_adj_t_weights(store: Any, edge_index: Tensor, values: Tensor, num_nodes: int) -> Tensor:
    """The values of ``data.adj_t``, unless the conversion left the weights behind."""
    weight = read_weights(values, edge_index, "data.adj_t")
    unweighted = bool((weight == 1).all())
    left = "edge_weight" if "edge_weight" in store else None
    left = left or ("weight" if _has_networkx_weights(store, len(weight), num_nodes) else None)
    if left and (unweighted or len(store[left]) != len(weight)):
        raise ValueError(
            f"'data.{left}' is not part of 'data.adj_t': convert with "
            f"ToSparseTensor(attr='{left}'), or delete data.{left} to do without it"
        )
    if unweighted:
        _mention_edge_attr(store)
    return weight


def _has_networkx_weights(store: Any, num_edges: int, num_nodes: int) -> bool:
    """Whether there is a ``data.weight`` that is not plainly the nodes' or the whole graph's."""
    shape = tuple(np.shape(store.get("weight")))
    if not shape or shape[1:] not in ((), (1,)) or num_edges == 0:
        return False
    if shape[0] in (num_edges, num_edges - num_nodes):
        return True
    return shape[0] not in (num_nodes, len(store.get("ptr", (0, 0))) - 1)


def _networkx_weights(store: Any, edge_index: Tensor, num_nodes: int) -> Tensor:
    weight = as_tensor(store.weight, "data.weight").flatten()
    added = edge_index[:, len(weight) :]
    # AddSelfLoops appends a loop for each node, and extends no weights but `edge_weight`.
    looped = added.size(1) == num_nodes and torch.equal(added[0], added[1])
    fits = looped or len(weight) == edge_index.size(1)
    if len(weight) == num_nodes:
        raise ValueError(
            "'data.weight' could belong to the nodes or to the edges: "
            "rename it to data.edge_weight or data.node_weight"
        )
    if not fits:
        raise ValueError(
            f"'data.weight' has {len(weight)} values for {edge_index.size(1)} edges: rename it to "
            "data.edge_weight before any transform changes the edges, or delete it"
        )
    return torch.cat([weight, weight.new_ones(added.size(1))])


def _mention_edge_attr(store: Any) -> None:
    attr = store.get("edge_attr")
    if not isinstance(attr, Tensor | np.ndarray) or tuple(attr.shape[1:]) not in ((), (1,)):
        return
    if id(attr) not in _mentioned:
        _mentioned[id(attr)] = attr
        warnings.warn(
            "'data.edge_attr' has one column, and it is not read: if it holds the strengths of "
            "the edges, set data.edge_weight = data.edge_attr",
            stacklevel=1,
        )
