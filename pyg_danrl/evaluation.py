"""The two protocols of the DANRL-ANE paper: link prediction and node classification."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch_geometric.data import Data

from pyg_danrl._checks import check_integer, check_number
from pyg_danrl.graph import ENHANCEMENT_KEY, read_graph
from pyg_danrl.labels import read_mask

__all__ = ["ClassScores", "EdgeSplit", "LinkScores", "class_scores", "link_scores", "split_edges"]


class EdgeSplit(NamedTuple):
    """The training graph, its held-out edges, and as many pairs that are not edges."""

    train: Data
    positive: Tensor
    negative: Tensor


class LinkScores(NamedTuple):
    """The area under the ROC curve, and the average precision."""

    auc: float
    average_precision: float


class ClassScores(NamedTuple):
    """Micro- and macro-averaged F1."""

    micro_f1: float
    macro_f1: float


def split_edges(data: Data, ratio: float = 0.5, *, keep_connected: bool = False) -> EdgeSplit:
    """Hold out a share of the undirected edges, both directions together.

    Args:
        data: The whole graph. The training graph keeps its ``x``, ``y``, masks, edge weights
            and transform, and nothing else, since other attributes may reveal held-out edges.
        ratio: The share of the edges to hold out.
        keep_connected: Take edges of a spanning forest last, so that each component stays
            connected as far as ``ratio`` allows.
    """
    from scipy.sparse.csgraph import minimum_spanning_tree

    check_number("ratio", ratio, 0, 1, above=True)
    graph = read_graph(data, needs_x=False)
    (edges, weights), n = graph.edges(), graph.num_nodes
    count = int(ratio * len(weights))
    if count == 0:
        raise ValueError(f"'ratio' {ratio} of {len(weights)} edges holds out none: raise it")
    order = torch.randperm(len(weights))
    if keep_connected:
        ends = edges[:, order].int().numpy()  # SciPy 1.15 refuses 64-bit indices here.
        places = sp.csr_array((np.arange(len(order)) + 1.0, ends), shape=(n, n))
        in_forest = torch.zeros(len(order))
        in_forest[minimum_spanning_tree(places).data.astype(int) - 1] = 1
        order = order[in_forest.argsort(stable=True)]
    held, kept = order[:count], order[count:]

    train = Data(edge_index=torch.cat([edges[:, kept], edges[:, kept].flip(0)], 1), num_nodes=n)
    if data.edge_weight is not None or (weights != 1).any():
        train.edge_weight = weights[kept].repeat(2).float()
    for key in ("x", "y", "train_mask", "val_mask", "test_mask", ENHANCEMENT_KEY):
        train[key] = data.get(key)
    return EdgeSplit(train, edges[:, held], _non_edges(edges, n, count))


def _non_edges(edges: Tensor, n: int, count: int) -> Tensor:
    """Distinct pairs, uniform among those with no edge. A dense graph may have too few."""
    taken, num_pairs = edges[0] * n + edges[1], n * (n - 1) // 2
    if num_pairs <= 4 * len(taken):
        low, high = torch.triu_indices(n, n, 1)
    else:
        pairs = torch.randint(n, (2, 4 * count + 64)).sort(dim=0).values
        low, high = pairs[:, pairs[0] != pairs[1]]
    keys = (low * n + high).unique()
    keys = keys[~torch.isin(keys, taken)]
    if len(keys) == 0:
        raise ValueError("'data' is a complete graph, so there are no non-edges to rank against")
    keys = keys[torch.randperm(len(keys))[:count]]
    return torch.stack([keys // n, keys % n])


def link_scores(z: Tensor, positive: Tensor, negative: Tensor) -> LinkScores:
    """How well cosine ranks the ``positive`` pairs above the ``negative`` ones."""
    from sklearn.metrics import average_precision_score, roc_auc_score

    z = normalize(z.detach())
    pairs = torch.cat([positive, negative], dim=1).to(z.device)
    cosines = torch.cat([(z[a] * z[b]).sum(dim=1) for a, b in pairs.split(2**13, dim=1)]).cpu()
    truth = np.arange(len(cosines)) < positive.size(1)
    return LinkScores(
        float(roc_auc_score(truth, cosines)), float(average_precision_score(truth, cosines))
    )


def class_scores(
    z: Tensor, y: Tensor, ratio: float = 0.3, *, repeats: int = 10, train_mask: Any = None
) -> ClassScores:
    """The mean F1 of a linear SVM trained on a random share of the labels, on the rest.

    Rows are normalised and C is cross-validated on the training labels, so the scale of the
    embeddings does not count. Nodes with a negative label are left out. If labels went into
    the model (``MMDW``, ``tune``), pass their ``train_mask``, which is then the one split.
    """
    from sklearn.metrics import f1_score
    from sklearn.model_selection import GridSearchCV, PredefinedSplit
    from sklearn.svm import LinearSVC

    check_number("ratio", ratio, 0, 1, above=True)
    check_integer("repeats", repeats, 1)
    if y.shape not in ((len(z),), (len(z), 1)):
        raise ValueError(f"'y' must have one class for each of {len(z)} rows (got {list(y.shape)})")
    rows, labels = normalize(z.detach()).cpu().double().numpy(), y.flatten().cpu().numpy()
    known = np.flatnonzero(labels >= 0)
    scores = []
    for _ in range(repeats if train_mask is None else 1):
        order = known[torch.randperm(len(known)).numpy()]
        if train_mask is None:
            train, test = np.split(order, [int(ratio * len(order))])
        else:
            chosen = np.isin(order, read_mask(train_mask, len(z)))
            train, test = order[chosen], order[~chosen]
        counts = np.unique(labels[train], return_counts=True)[1]
        if (counts > 1).sum() < 2 or len(test) == 0:
            raise ValueError(
                f"The split needs test nodes, and two classes with two training labels each (got "
                f"{len(test)} and the counts {counts.tolist()}): change 'ratio' or 'train_mask'"
            )
        # Each class is dealt out over the folds, however few members it has.
        train = train[labels[train].argsort(kind="stable")]
        svm = LinearSVC(dual=False, tol=1e-3, random_state=0)
        search = GridSearchCV(
            svm, {"C": [0.1, 1, 10]}, cv=PredefinedSplit(np.arange(len(train)) % 3)
        )
        predicted = search.fit(rows[train], labels[train]).predict(rows[test])
        scores.append([f1_score(labels[test], predicted, average=a) for a in ("micro", "macro")])
    return ClassScores(*np.mean(scores, axis=0).tolist())
