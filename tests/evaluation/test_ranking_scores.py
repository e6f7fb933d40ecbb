from types import SimpleNamespace

import pytest
import torch
import torch_geometric.transforms as T
from helpers import StubModel, dense_adjacency, users_and_films
from torch.nn.functional import normalize
from torch_geometric.data import Data, TemporalData
from torch_geometric.metrics import LinkPredMRR, LinkPredNDCG, LinkPredRecall
from torch_geometric.utils import to_undirected

from pyg_danrl.data.changes import removed_edges
from pyg_danrl.data.reader import find_relation, read_graph
from pyg_danrl.evaluation import link_scores, ranking_scores, split_edges


def dense_ranking(z, train, k, dst_index=None):
    cosines = normalize(z) @ normalize(z).T
    cosines[(dense_adjacency(train) + torch.eye(len(z))) > 0] = -torch.inf
    if dst_index is not None:
        cosines[:, ~torch.isin(torch.arange(len(z)), dst_index)] = -torch.inf
    return cosines.topk(k)


def test_embeddings_score_as_in_pygs_metrics(data):
    train, positive, _ = split_edges(data, 0.2)
    k, truth = 30, to_undirected(positive)
    assert truth[0].bincount().max() <= k, "PyG's recall divides by all held-out edges"
    found, expected = dense_ranking(data.x, train, k).indices, []
    for metric in (LinkPredRecall(k), LinkPredMRR(k), LinkPredNDCG(k)):
        metric.update(found, truth)
        expected.append(float(metric.compute()))
    scores = ranking_scores(data.x, positive, k, edge_index=train.edge_index)
    assert scores == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("dst_index", [None, torch.arange(100)])
def test_a_model_scores_as_its_embeddings(data, dst_index):
    train, positive, _ = split_edges(data, 0.2)
    model = StubModel(train, data.x)
    expected = ranking_scores(data.x, positive, dst_index=dst_index, edge_index=train.edge_index)
    assert ranking_scores(model, positive, dst_index=dst_index) == expected


def recommending(nodes):
    return SimpleNamespace(
        graph=read_graph(Data(num_nodes=6)),
        recommend=lambda src, k, dst_index: (None, torch.tensor([nodes] * len(src))),
    )


def test_recall_can_reach_one_and_padding_is_no_hit():
    positive = torch.tensor([[5, 5, 5], [0, 1, 2]])
    assert ranking_scores(recommending([1, 2]), positive, 2, src_index=[5]) == (1, 1, 1)
    assert ranking_scores(recommending([4, -1]), positive, 2, dst_index=[0, 4]) == (0, 0, 0)
    assert ranking_scores(recommending([4, 0]), positive, 2, dst_index=[0, 4])[:2] == (1, 0.5)


def test_leaks_and_missing_edges_are_refused(data):
    positive = split_edges(data).positive
    with pytest.raises(ValueError, match="were trained on"):
        ranking_scores(StubModel(data, data.x), positive)
    with pytest.raises(ValueError, match="were trained on"):
        ranking_scores(data.x, positive, edge_index=positive.flip(0))
    with pytest.raises(ValueError, match="edge_index=train"):
        ranking_scores(data.x, positive)
    with pytest.raises(ValueError, match="joins a source to a candidate"):
        ranking_scores(recommending([1]), [[0], [1]], dst_index=[3])


def oracle(train, answer, directed=False, **attributes):
    """Recommends the largest entries in the rows of ``answer``."""
    return SimpleNamespace(
        graph=read_graph(train, directed=directed),
        recommend=lambda src, k, dst_index, exclude_edges=True: answer[src].topk(k),
        **attributes,
    )


def marked(pairs, *shape):
    return torch.zeros(shape).index_put_(tuple(pairs), torch.ones(()))


def test_a_directed_edge_has_one_source_and_its_reverse_may_be_known(data):
    train, positive, _ = split_edges(data, 0.2, directed=True)
    answer = marked(positive, 300, 300)
    assert ranking_scores(oracle(train, answer, directed=True), positive) == pytest.approx(
        (1, 1, 1)
    )
    with pytest.raises(ValueError, match=r"were trained on.*directed=True"):
        ranking_scores(oracle(train, answer), positive)


def test_edges_from_before_an_update_are_refused(data):
    train, positive, _ = split_edges(data, 0.2)
    model = StubModel(train, data.x)
    model.removed = removed_edges({}, read_graph(data), model.graph)
    with pytest.raises(ValueError, match="before an update"):
        ranking_scores(model, positive)


@pytest.mark.parametrize("edge_type", ["buys", "rev_buys"])
def test_one_relation_of_a_hetero_data_is_scored_under_its_own_ids(edge_type):
    data = users_and_films()
    data["user", "buys", "film"].edge_index = data["likes"].edge_index[:, :100]
    train, positive, negative = split_edges(T.ToUndirected()(data), edge_type=edge_type)
    bought = marked(positive if edge_type == "buys" else positive.flip(0), 40, 25)
    z = {"user": bought, "film": torch.eye(25)}
    model = SimpleNamespace(graph=read_graph(train), embeddings=z.get)
    assert link_scores(model, positive, negative, edge_type=edge_type) == (1, 1)
    assert ranking_scores(model, positive, edge_type=edge_type) == pytest.approx((1, 1, 1))
    with pytest.raises(ValueError, match="'edge_type' must be one of"):
        ranking_scores(model, positive)

    links = oracle(train, bought if edge_type == "buys" else bought.T)
    links.graph, index = find_relation(links.graph, edge_type)
    links.relation = links.graph.relations[index]
    assert ranking_scores(links, positive) == pytest.approx((1, 1, 1))
    with pytest.raises(ValueError, match="The model predicts"):
        ranking_scores(links, positive, edge_type="likes")


def test_pairs_between_types_that_never_link_are_refused():
    data = users_and_films()
    model = StubModel(data.to_homogeneous(), torch.randn(65, 4))
    with pytest.raises(ValueError, match="never link"):
        ranking_scores(model, data["likes"].edge_index)


def test_a_later_repeat_is_accepted_and_an_earlier_event_is_not():
    source, target = torch.tensor([[0, 0, 1, 0, 0], [1, 2, 2, 1, 3]])
    log = TemporalData(src=source, dst=target, t=1_700_000_000 + torch.arange(5))
    train, positive, _ = split_edges(log, 0.4, directed=True)
    model = oracle(train, marked([torch.tensor([0]), torch.tensor([3])], 4, 4), directed=True)
    for future in (positive, log[3:]):
        assert ranking_scores(model, future, 1).recall == 1
    model.recommend = lambda src, k, dst_index, exclude_edges: (None, torch.tensor([[1, 2]]))
    assert ranking_scores(model, positive, 2, exclude_edges=False).recall == 0.5
    with pytest.raises(ValueError, match="pass their times as time="):
        ranking_scores(model, positive.clone())
    with pytest.raises(ValueError, match=r"1 of the 2 events.*before the end"):
        ranking_scores(model, positive, time=log.t[[3, 1]])
    with pytest.raises(ValueError, match=r"2 of the 2 events.*before the end"):
        ranking_scores(oracle(log, None, directed=True), positive)
