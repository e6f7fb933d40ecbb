"""Link prediction against sampled non-edges: the DANRL-ANE paper's protocol."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyg_danrl.evaluation.models import Scored
from pyg_danrl.evaluation.task import LinkTask
from pyg_danrl.ops.modes import plain_mode


class LinkScores(NamedTuple):
    """The area under the ROC curve, and the average precision."""

    auc: float
    average_precision: float


@plain_mode()
def link_scores(
    z: Scored, positive: Tensor, negative: Tensor, *, edge_type: Any = None, time: Any = None
) -> LinkScores:
    """How well the ``positive`` pairs are ranked above the ``negative`` ones.

    Args:
        z: A model or its embeddings. Embeddings rank by cosine, and a ``LinkPredictor`` by
            ``predict_link``. A model that trained on any of the ``positive`` edges is refused.
        positive: The held-out edges, of shape ``[2, num_edges]``.
        negative: Pairs that are not edges.
        edge_type: Their relation, if the graph has several and the model predicts none of them.
        time: The times of ``positive``, unless it carries them. See ``ranking_scores``.
    """
    from sklearn.metrics import average_precision_score, roc_auc_score

    task = LinkTask.of_model(z, edge_type)
    positive, negative = (
        task.read_test_edges(z, positive, time),
        task.read_pairs(negative, "negative"),
    )
    if positive.numel() == 0 or negative.numel() == 0:
        raise ValueError(
            f"'positive' and 'negative' each need a pair (got {positive.size(1)} and "
            f"{negative.size(1)}): take both from split_edges(data)"
        )

    pairs = torch.cat([positive, negative], dim=1)
    if hasattr(z, "predict_link"):
        scores = z.predict_link(task.write_pairs(pairs))
    else:
        rows = task.embeddings(z)
        scores = torch.cat([(rows[a] * rows[b]).sum(dim=1) for a, b in pairs.split(2**13, dim=1)])
    truth, scores = np.arange(len(scores)) < positive.size(1), scores.detach().cpu().numpy()
    return LinkScores(
        float(roc_auc_score(truth, scores)), float(average_precision_score(truth, scores))
    )
