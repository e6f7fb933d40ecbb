"""Reads and splits the benchmarks' graphs. Under ``--root``:

    Planetoid/, AttributedGraph/   For PyG's loaders, which download what is missing.
    mmdw/                          Edgelist/ and Category/ of the MMDW authors' repository.
    other/, field/large/           <name>.npz: a graph.
    field/labels/                  <name>.npz: a graph with masks, and a `published` score.
    field/arcs/, field/events/     <name>.npz: a directed graph; one with a `time` for each edge.
    field/items/                   <name>.npz: `train` and `test` pairs, the `shape` of their
                                   matrix, and any `published` recalls: LightGCN's, then the best.
    heart/                         <name>.npz: `train`, `test` and `test_negatives`, a pair a row.

A graph's file has `edge_index`, `num_nodes` or the CSR parts `x_data`, `x_indices`, `x_indptr` and
`x_shape`, and any `y` and `node_type`. A mask may have a column for each split. With several types,
keys are `<type>/<name>`, and `<source type>/<relation>/<target type>` for the edges.
"""

import copy
from collections import defaultdict
from pathlib import Path

import numpy as np
import scipy.sparse as sp
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.datasets import AttributedGraphDataset, Planetoid
from torch_geometric.utils import remove_self_loops, to_undirected

PLANETOID = ["Cora", "CiteSeer", "PubMed"]
ATTRIBUTED = ["Facebook", "Flickr", "Wiki"]


def title(name):
    return Path(name).stem


def arrays(root, folder, name):
    return np.load(name if name.endswith(".npz") else root / folder / f"{name}.npz")


def load(root, name, folder="other", directed=False):
    """A graph without loops. An undirected one has each edge once in each direction."""
    if name in PLANETOID:
        data = Planetoid(str(root / "Planetoid"), name)[0]
    elif name in ATTRIBUTED:
        data = AttributedGraphDataset(str(root / "AttributedGraph"), name)[0]
    else:
        data = _from_arrays(arrays(root, folder, name))
    if isinstance(data, Data):
        edges, data.time = remove_self_loops(data.edge_index, data.time)
        data.edge_index = edges if directed else to_undirected(edges)
    return data


def _from_arrays(file):
    stores = defaultdict(dict)
    for key, value in file.items():
        value = torch.from_numpy(value.astype(np.int64) if value.dtype.kind in "iu" else value)
        owner, _, name = key.rpartition("/")
        if "/" in owner:
            stores[tuple(key.split("/"))]["edge_index"] = value
        else:
            stores[owner][name] = value if value.dim() else value.item()
    for store in stores.values():
        if "x_shape" in store:
            parts = [store.pop(f"x_{part}") for part in ("indptr", "indices", "data")]
            shape = store.pop("x_shape").tolist()
            x = torch.sparse_csr_tensor(*parts, shape, check_invariants=False)
            store["x"] = x.to_dense() if x.numel() < 1e8 else x.to_sparse_coo()
    top = stores.pop("", {})
    return HeteroData(stores, **top) if stores else Data(**top)


def matrix(pairs, shape, weight=None):
    """A sparse matrix with these entries. Repeats add up."""
    pairs = np.asarray(pairs).astype(np.int32)  # implicit takes no wider ones.
    weight = np.ones(pairs.shape[1]) if weight is None else np.asarray(weight)
    return sp.csr_array((weight.astype(np.float32), tuple(pairs)), tuple(shape))


def adjacency(edge_index, num_nodes, directed=False):
    edges = edge_index if directed else to_undirected(edge_index)
    return matrix(edges, (num_nodes, num_nodes)).sign()


def unlabelled(data):
    kept = {key: data[key] for key in ("x", "edge_index", "node_type") if key in data}
    return Data(num_nodes=data.num_nodes, **kept)


def random_mask(data, ratio):
    return torch.randperm(data.num_nodes) < ratio * data.num_nodes


def labelled_nodes(data):
    """The store of the one type that has labels."""
    return next(store for store in data.node_stores if "y" in store)


def with_labels(data, mask):
    """A copy with no label outside this training mask."""
    data = copy.copy(data)
    nodes = labelled_nodes(data)
    nodes.y, nodes.train_mask = nodes.y.clone(), mask
    nodes.y[~mask] = 0
    del nodes.val_mask, nodes.test_mask
    return data


def official_masks(data, seed):
    """Training, validation and test masks. Where there are several splits, seeds take turns."""
    nodes = labelled_nodes(data)
    masks = [nodes.get(f"{part}_mask") for part in ("train", "val", "test")]
    return [m if m is None or m.dim() == 1 else m[:, seed % m.size(1)].clone() for m in masks]
