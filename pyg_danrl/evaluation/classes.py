"""Node classification with a linear SVM: the DANRL-ANE paper's protocol."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyg_danrl.checks import check_integer, check_number
from pyg_danrl.data.labels import read_known_labels
from pyg_danrl.data.nodes import read_mask
from pyg_danrl.evaluation.models import Scored, graph_of, labelled_nodes, unit_embeddings
from pyg_danrl.ops.modes import plain_mode

_COSTS = (0.1, 1, 10)
_FOLDS = 3


class _F1(NamedTuple):
    micro_f1: float
    macro_f1: float


class ClassScores(_F1):
    """Micro- and macro-averaged F1. It unpacks into those two.

    Attributes:
        roc_auc: For two classes, the area under the ROC curve, and otherwise ``None``.
    """

    roc_auc: float | None = None

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, roc_auc={self.roc_auc})"


@plain_mode()
def class_scores(
    z: Scored,
    y: Tensor,
    ratio: float = 0.3,
    *,
    repeats: int = 10,
    train_mask: Any = None,
    labels_used: bool | None = None,
    node_type: str | None = None,
) -> ClassScores:
    """The mean F1 of a linear SVM trained on a random share of the labels, on the rest.

    Rows are normalised and C is cross-validated on the training labels, so the scale of the
    embeddings does not count. If labels went into the model (``MMDW``, ``tune``), they are the
    one training set, since a test on them would be too easy.

    Args:
        z: A model or its embeddings. Bare embeddings need ``train_mask`` or ``labels_used``.
        y: A class id for each node, or a row of 0s and 1s for several labels a node. Nodes with a
            negative or NaN label are left out.
        ratio: The share of the labels to train on.
        repeats: The number of random splits.
        train_mask: The one training set. It must cover every label that went into ``z``.
        labels_used: ``False`` states that no label went into bare embeddings.
        node_type: The type that ``y`` belongs to, for a model of a ``HeteroData``.
    """
    check_number("ratio", ratio, 0, 1, above=True)
    check_integer("repeats", repeats, 1)
    rows = unit_embeddings(z, node_type).cpu().double().numpy()
    fixed = _fixed_training_set(z, len(rows), train_mask, labels_used, node_type)
    known, labels = read_known_labels(y, len(rows))
    rows, targets, runs = rows[known.numpy()], labels.numpy(), []
    for _ in range(repeats if fixed is None else 1):
        order = torch.randperm(len(known))
        if fixed is None:
            train, test = order.tensor_split([int(ratio * len(order))])
        else:
            chosen = torch.isin(known[order], fixed)
            train, test = order[chosen], order[~chosen]
        score = _single_label if targets.ndim == 1 else _multi_label
        runs.append(score(rows, targets, train.numpy(), test.numpy()))

    scores = ClassScores(*np.mean([run[:2] for run in runs], axis=0).tolist())
    areas = [run[2] for run in runs if run[2] is not None]
    scores.roc_auc = float(np.mean(areas)) if areas else None
    return scores


def _fixed_training_set(
    z: Scored, num_nodes: int, train_mask: Any, labels_used: bool | None, node_type: str | None
) -> Tensor | None:
    used = labelled_nodes(z, node_type)
    if train_mask is not None:
        train = read_mask(train_mask, num_nodes, "cpu")
        leaked = int((~torch.isin(used, train)).sum())
        if leaked:
            raise ValueError(
                f"The model trained on the labels of {leaked} nodes outside 'train_mask', which "
                "would be tested: leave 'train_mask' out, to use the model's own"
            )
        return train
    if graph_of(z) is None and (labels_used is None or labels_used):
        raise ValueError(
            "Bare embeddings do not say which labels went into them: pass the model, or those "
            "labels' train_mask= (MMDW, tune), or labels_used=False if there were none"
        )
    return used if len(used) else None


def _single_label(
    rows: np.ndarray, y: np.ndarray, train: np.ndarray, test: np.ndarray
) -> tuple[float, float, float | None]:
    from sklearn.metrics import roc_auc_score
    from sklearn.model_selection import GridSearchCV, PredefinedSplit

    counts = np.unique(y[train], return_counts=True)[1]
    if (counts > 1).sum() < 2 or len(test) == 0:
        raise ValueError(
            f"The split needs test nodes, and two classes with two training labels each (got "
            f"{len(test)} and the counts {counts.tolist()}): change 'ratio' or 'train_mask'"
        )
    # Each class is dealt out over the folds, however few members it has.
    train = train[y[train].argsort(kind="stable")]
    folds = PredefinedSplit(np.arange(len(train)) % _FOLDS)
    search = GridSearchCV(_svm(), {"C": _COSTS}, cv=folds).fit(rows[train], y[train])
    area = None
    if len(np.unique(y)) == len(np.unique(y[test])) == 2:
        area = roc_auc_score(y[test], search.decision_function(rows[test]))
    return *_f1(y[test], search.predict(rows[test])), area


def _multi_label(
    rows: np.ndarray, y: np.ndarray, train: np.ndarray, test: np.ndarray
) -> tuple[float, float, None]:
    if len(train) < _FOLDS or len(test) == 0:
        raise ValueError(
            f"The split needs test nodes and {_FOLDS} training nodes (got {len(test)} and "
            f"{len(train)}): change 'ratio' or 'train_mask'"
        )

    def predict(cost: float, seen: np.ndarray, unseen: np.ndarray) -> np.ndarray:
        predicted = np.tile(y[seen[0]], (len(unseen), 1))  # Stands where all seen nodes agree.
        fitted, asked = rows[seen], rows[unseen]
        for label in np.flatnonzero((y[seen] != y[seen[0]]).any(axis=0)):
            predicted[:, label] = _svm(cost).fit(fitted, y[seen, label]).predict(asked)
        return predicted

    def validate(cost: float) -> float:
        folds = np.array_split(train, _FOLDS)
        parts = [predict(cost, np.setdiff1d(train, fold), fold) for fold in folds]
        return _f1(y[train], np.concatenate(parts))[0]

    return *_f1(y[test], predict(max(_COSTS, key=validate), train, test)), None


def _svm(cost: float = 1) -> Any:
    from sklearn.svm import LinearSVC

    return LinearSVC(C=cost, dual=False, tol=1e-3, random_state=0)


def _f1(truth: np.ndarray, predicted: np.ndarray) -> tuple[float, float]:
    from sklearn.metrics import f1_score

    # A label that is neither true nor predicted anywhere does not count.
    micro, macro = (
        f1_score(truth, predicted, average=average, zero_division=np.nan)
        for average in ("micro", "macro")
    )
    return micro, macro
