"""Link prediction as a recommender meets it: the first few among all candidates."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch_geometric.metrics import LinkPredMRR, LinkPredNDCG

from pyg_danrl.checks import check_integer
from pyg_danrl.data.edges import symmetrize, unweighted
from pyg_danrl.evaluation.models import Scored, graph_of
from pyg_danrl.evaluation.task import LinkTask
from pyg_danrl.ops.matrix import Sparse
from pyg_danrl.ops.modes import plain_mode
from pyg_danrl.ops.search import top_k


class RankingScores(NamedTuple):
    """Recall, mean reciprocal rank and NDCG of the first ``k``, as means over the sources."""

    recall: float
    mrr: float
    ndcg: float


@plain_mode()
def ranking_scores(
    z: Scored,
    positive: Tensor,
    k: int = 10,
    *,
    src_index: Any = None,
    dst_index: Any = None,
    edge_index: Tensor | None = None,
    edge_type: Any = None,
    time: Any = None,
    exclude_edges: bool = True,
) -> RankingScores:
    """How many held-out edges are among each node's first ``k`` recommendations, and how high.

    Both ends of an undirected edge are sources. Each ranks all candidates but itself and its
    training neighbours. Recall divides a source's hits by ``min(k, its held-out edges)``, so it
    can reach 1. The reciprocal rank is that of the first hit, or 0 if the first ``k`` have none.

    Args:
        z: A model or its embeddings. Embeddings rank by cosine, and a ``LinkPredictor`` by
            ``recommend``. A model that trained on any of the ``positive`` edges is refused.
        positive: The held-out edges, of shape ``[2, num_edges]``, or a ``TemporalData``.
        k: The number of recommendations for each source.
        src_index: Score only these sources, such as a sample of a large graph's nodes.
        dst_index: The candidates, such as the items of a user–item graph. By default, all nodes.
        edge_index: The training edges, which bare embeddings do not know.
        edge_type: The relation, if the graph has several and the model predicts none of them.
        time: The times of ``positive``, by default those that ``split_edges`` left on it. They
            must follow the model's log, and then a pair may repeat one that it trained on.
        exclude_edges: Score only new targets. Otherwise repeats are ranked and count as well.
    """
    check_integer("k", k, 1)
    if (graph_of(z) is None) == (edge_index is None):
        raise ValueError(
            "The training edges are left out of the ranking, and must be given once: pass a "
            "model alone, or embeddings with edge_index=train.edge_index"
        )
    task = LinkTask.of_model(z, edge_type, edge_index)
    pairs, (source_ids, target_ids) = task.read_test_edges(z, positive, time), task.ends
    truth = unweighted(pairs, task.graph.num_nodes)
    truth = truth if task.directed else symmetrize(truth)
    candidates = target_ids.read(dst_index, "dst_index").unique()
    counted = torch.isin(truth.row, source_ids.read(src_index, "src_index"))
    counted &= torch.isin(truth.col, candidates)
    known = task.edges if exclude_edges else unweighted(pairs[:, :0], truth.num_cols)
    truth = truth.filter(counted & ~known.contains(truth.row, truth.col))
    sources = truth.counts.nonzero()[:, 0]
    if len(sources) == 0:
        raise ValueError(
            f"None of the {pairs.size(1)} edges in 'positive' joins a source to a candidate: hold "
            "out more edges, widen 'src_index' and 'dst_index', or count repeats with "
            "exclude_edges=False"
        )

    k = min(k, len(candidates), truth.num_cols - 1)
    if hasattr(z, "recommend"):
        options: dict[str, Any] = {} if exclude_edges else {"exclude_edges": False}
        options["dst_index"] = None if dst_index is None else target_ids.write(candidates)
        found = z.recommend(source_ids.write(sources), k, **options)[1].to(sources.device)
        found = target_ids.read(None, "")[found].where(found >= 0, -1)
    else:
        found = _most_similar(task.embeddings(z), sources, candidates, known, k)
    return _scores(found.cpu(), truth.select(sources).to(torch.device("cpu")), k)


def _most_similar(z: Tensor, sources: Tensor, candidates: Tensor, known: Sparse, k: int) -> Tensor:
    """Each source's first ``k`` candidates, or -1. A row of zeros is like no other."""
    barred = (known.select(sources) + Sparse.one_hot(sources, len(z))).only_columns(candidates)
    filled = z.any(dim=1)
    places = top_k(z[sources], z[candidates], k, barred, filled[candidates])[1]
    return candidates[places].where((places >= 0) & filled[sources, None], -1)


def _scores(found: Tensor, truth: Sparse, k: int) -> RankingScores:
    # PyG's metrics would take a -1 for a node, and its recall divides by all held-out edges.
    found = pad(found, (0, k - found.size(1)), value=-1)
    rows = torch.arange(len(found)).repeat_interleave(k)
    hits = truth.contains(rows, found.clamp(min=0).flatten()).view_as(found) & (found >= 0)
    scores = [(hits.sum(dim=1) / truth.counts.clamp(max=k)).mean()]
    for metric in (LinkPredMRR(k), LinkPredNDCG(k)):
        metric.update(found.where(hits, truth.num_cols), (truth.row, truth.col))
        scores.append(metric.compute())
    return RankingScores(*map(float, scores))
