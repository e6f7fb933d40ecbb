"""How well k-means on the embeddings finds the classes."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_danrl.checks import check_integer
from pyg_danrl.data.labels import read_known_labels
from pyg_danrl.data.nodes import read_mask
from pyg_danrl.evaluation.models import Scored, labelled_nodes, unit_embeddings
from pyg_danrl.ops.modes import plain_mode


class ClusterScores(NamedTuple):
    """Normalised mutual information, and the adjusted Rand index."""

    nmi: float
    ari: float


@plain_mode()
def cluster_scores(
    z: Scored,
    y: Tensor,
    *,
    restarts: int = 10,
    train_mask: Any = None,
    node_type: str | None = None,
) -> ClusterScores:
    """Compare the classes with as many k-means clusters of the normalised embeddings.

    Args:
        z: A model or its embeddings. Nodes whose labels went into a model are left out.
        y: A class id for each node. Nodes with a negative or NaN label are left out.
        restarts: The number of k-means runs. The one with the tightest clusters is scored.
        train_mask: Further nodes to leave out: those whose labels went into bare embeddings.
        node_type: The type that ``y`` belongs to, for a model of a ``HeteroData``.
    """
    from sklearn.cluster import KMeans
    from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

    check_integer("restarts", restarts, 1)
    rows, used = unit_embeddings(z, node_type).cpu(), labelled_nodes(z, node_type)
    if train_mask is not None:
        used = torch.cat([used, read_mask(train_mask, len(rows), "cpu")])
    known, labels = read_known_labels(y, len(rows))
    if labels.dim() == 2:
        raise ValueError(
            f"'y' must have one class a node (got {labels.size(1)} columns): "
            "pass y.argmax(dim=1) for one-hot rows"
        )
    unseen = ~torch.isin(known, used)
    rows, labels = rows[known[unseen]], labels[unseen]
    num_classes = len(labels.unique())
    if num_classes < 2:
        raise ValueError(
            f"'y' must have two classes among the nodes whose labels were not trained on (got "
            f"{num_classes}): train on fewer labels"
        )
    kmeans = KMeans(num_classes, n_init=restarts, random_state=int(torch.randint(2**31, ())))
    truth, found = labels.numpy(), kmeans.fit_predict(rows.numpy())
    return ClusterScores(
        float(normalized_mutual_info_score(truth, found)), float(adjusted_rand_score(truth, found))
    )
