"""What ``LinkPredictor`` finds in a plain graph, and how it answers."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import dense_adjacency, seeded
from link_helpers import (
    PAIRS,
    assert_recommends_all_it_can,
    clustered,
    dense,
    fit,
    pairs_of,
    recall,
    resource_allocation,
)
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.datasets import KarateClub

from pyg_danrl import LinkPredictor
from pyg_danrl.evaluation import link_scores, split_edges


@pytest.fixture(scope="module")
def split():
    return seeded(split_edges, clustered(), 0.2)


@pytest.fixture(scope="module")
def model(split):
    """Shared, so a test that changes it must take a copy."""
    return fit(split.train)


def test_it_beats_resource_allocation(model, split):
    assert recall(model, split) > 1.5 * resource_allocation(split)
    assert link_scores(model, split.positive, split.negative).auc > 0.85


def test_it_learns_that_unlike_nodes_link():
    source, other = torch.randint(400, (2, 1400))
    x = 2 * torch.randn(20, 16)[torch.arange(400) % 20] + torch.randn(400, 16)
    partner = other // 20 * 20 + (source % 20 ^ 1)  # Each class links to one other class.
    split = split_edges(Data(x=x, edge_index=torch.stack([source, partner])), 0.2)
    assert recall(fit(split.train), split) > 0.4 > 4 * resource_allocation(split)


def test_it_needs_no_features_and_useless_ones_cost_little():
    split = split_edges(clustered(), 0.3)

    def auc(model):
        return link_scores(model, split.positive, split.negative).auc

    bare = fit(Data(edge_index=split.train.edge_index, num_nodes=400))
    aged = fit(Data(x=80 * torch.rand(400, 1), edge_index=split.train.edge_index))
    assert recall(bare, split) > resource_allocation(split)
    assert auc(aged) > auc(bare) - 0.02


def test_no_signal_sees_the_edges_that_the_ranker_learns_to_find():
    """Random edges cannot be predicted, so a recall well above 10 in 200 would be a leak."""
    data = Data(x=torch.randn(200, 8), edge_index=torch.randint(200, (2, 1000)))
    explanation = fit(data).explain()
    assert max(explanation.recall, explanation.best_signal_recall) < 0.18


def test_a_heavy_path_counts_for_more_than_a_light_one():
    edges = torch.tensor([[0, 1, 0, 3], [1, 2, 3, 4]])
    for weights, best in (([5.0, 5, 1, 1], 2), ([1.0, 1, 5, 5], 4)):
        model = fit(Data(edge_index=edges, edge_weight=torch.tensor(weights), num_nodes=5))
        assert model.recommend([0], k=1)[1].item() == best


def test_a_node_without_edges_is_placed_by_its_features(model, split):
    data = split.train.clone()
    data.edge_index = data.edge_index[:, (data.edge_index >= 20).all(dim=0)]
    nodes = copy.deepcopy(model).update(data).recommend(range(20), k=5)[1]
    assert (data.y[nodes] == data.y[:20, None]).float().mean() > 0.6


def test_a_node_without_edges_is_offered_what_similar_nodes_link_to():
    hubs, leaves = 30, torch.arange(30, 1530)
    kind = torch.arange(1530) % hubs
    x = torch.randn(hubs, 16)[kind] + 0.1 * torch.randn(1530, 16)
    x[:hubs] = torch.randn(hubs, 16)  # A hub is unlike its leaves.
    lonely, linked = leaves[:hubs], leaves[hubs:]
    model = fit(Data(x=x, edge_index=torch.stack([linked, kind[linked]])))
    assert (model.recommend(lonely, k=3)[1] == kind[lonely, None]).any(dim=1).float().mean() > 0.9


def test_an_unseen_node_is_placed_by_its_features_or_its_edges(model, split):
    x, y = split.train.x[:20], split.train.y
    edges = torch.stack([400 + torch.arange(60) % 20, torch.arange(60)])
    for answer in (model.recommend_unseen(x, k=5), model.recommend_unseen(None, edges, k=5)):
        assert (y[answer[1]] == y[:20, None]).float().mean() > 0.6


def test_recommendations_are_new_distinct_and_in_order(model, split):
    assert_recommends_all_it_can(model, split.train)
    assert_recommends_all_it_can(model, split.train, k=399)


@pytest.mark.parametrize("k", [1, 11, 50, 300])
def test_the_first_ten_do_not_depend_on_k(model, k):
    expected = model.recommend(range(100))[1]
    assert torch.equal(model.recommend(range(100), k)[1][:, :10], expected[:, :k])


def test_recommend_gives_the_probabilities_of_predict_link_from_either_end(model):
    probabilities, nodes = model.recommend()
    pairs = pairs_of(nodes)
    assert probabilities.std() > 0.001
    for ends in (pairs, pairs.flip(0)):
        assert_close(model.predict_link(ends), probabilities.flatten(), rtol=1e-3, atol=1e-6)


def test_probabilities_match_the_held_out_rate():
    # A tenth is the share that they assume is missing. Fewer edges would leave the rate to chance.
    split = split_edges(clustered(1000, mean_degree=12), 0.1)
    model, truth = fit(split.train), dense(split.positive, (1000, 1000))
    probabilities, nodes = model.recommend()
    assert 0.75 < probabilities.mean() / (truth + truth.T).gather(1, nodes).mean() < 1.25
    pairs = (dense_adjacency(split.train)[:100] == 0).fill_diagonal_(False).nonzero().T
    assert 0.5 < model.predict_link(pairs).sum() / (truth + truth.T)[:100].sum() < 2


def test_dst_index_limits_the_choice(model, split):
    neighbour = int(dense_adjacency(split.train)[0].argmax())
    free = (dense_adjacency(split.train)[0] == 0).nonzero()[1:4, 0].tolist()
    wanted = [0, neighbour, *free, free[0]]
    for dst_index in (wanted, torch.isin(torch.arange(400), torch.tensor(wanted)), [wanted]):
        nodes = model.recommend([0], 5, dst_index)[1][0].tolist()
        assert (sorted(nodes[:3]), nodes[3:]) == (free, [-1, -1])
    assert model.recommend([0], 2, [free[0]])[1].tolist() == [[free[0], -1]]
    assert model.recommend([0], 2, [])[1].tolist() == [[-1, -1]]


def test_an_excluded_pair_is_offered_to_neither_end(model):
    barred = pairs_of(model.recommend(k=3)[1])
    nodes = model.recommend(exclude=barred)[1]
    matrix = dense(barred, (400, 400))
    assert (nodes >= 0).all()
    assert not (matrix + matrix.T).gather(1, nodes).any()


def test_sources_keep_their_order_and_shape(model):
    everyone = model.recommend(k=3)[1]
    for sources in (torch.tensor([[7, 3], [7, 0]]), torch.tensor(5), torch.arange(400) < 4):
        assert torch.equal(model.recommend(sources, k=3)[1], everyone[sources])
    assert [part.shape for part in model.recommend([], k=3)] == [(0, 3)] * 2
    assert model.predict_link(torch.zeros(2, 0, dtype=torch.long)).shape == (0,)


def test_threads_get_their_own_answers(model):
    def ask(asked, number):
        return asked.recommend([number], 5, torch.arange(number % 4, 400, 4))[1].tolist()

    shared = copy.deepcopy(model).double().float()  # So that the first queries race as well.
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(ask, [shared] * 40, range(40)))
    assert answers == [ask(model, number) for number in range(40)]


def test_scores_follow_the_parameters(model):
    other = copy.deepcopy(model)
    before = other.predict_link(PAIRS), other.recommend([0])[0]
    for parameter in other.parameters():
        parameter.data.mul_(0.5)
    assert not torch.allclose(other.predict_link(PAIRS), before[0])
    assert not torch.allclose(other.recommend([0])[0], before[1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.recommend([400]), "src_index"),
        (lambda model: model.recommend([0], k=0), "'k'"),
        (lambda model: model.recommend([0], dst_index=[400]), "dst_index"),
        (lambda model: model.recommend([0], dst_index=[[400]]), "dst_index"),
        (lambda model: model.recommend([0], dst_index=[[1], [2]]), "dst_index"),
        (lambda model: model.recommend([0], exclude=[[0], [400]]), "exclude"),
        (lambda model: model.recommend_unseen(torch.zeros(1, 3)), "'x'"),
        (lambda model: model.recommend_unseen(None, [[0], [1]]), "edge_index"),
        (lambda model: model.predict_link([[0], [400]]), "edge_label_index"),
        (lambda model: model.predict_link(PAIRS.T), "edge_label_index"),
    ],
)
def test_bad_arguments_are_named(model, call, message):
    with pytest.raises((ValueError, IndexError), match=message):
        call(model)


@pytest.mark.parametrize("features", [False, True])
@pytest.mark.parametrize(
    ("num_nodes", "edge_index"),
    [
        pytest.param(1, torch.zeros(2, 0, dtype=torch.long), id="one node"),
        pytest.param(6, torch.zeros(2, 0, dtype=torch.long), id="no edges"),
        pytest.param(3, torch.tensor([[0, 1], [1, 2]]), id="three nodes"),
        pytest.param(20, torch.combinations(torch.arange(20)).T, id="complete"),
        pytest.param(40, torch.stack([torch.zeros(39).long(), torch.arange(1, 40)]), id="star"),
    ],
)
def test_odd_graphs(num_nodes, edge_index, features):
    x = torch.randn(num_nodes, 4) if features else None
    data = Data(x=x, edge_index=edge_index, num_nodes=num_nodes)
    assert_recommends_all_it_can(fit(data), data)


def test_with_too_few_edges_to_learn_from_it_offers_friends_of_friends():
    data = KarateClub()[0]
    a, nodes = dense_adjacency(data), fit(data).recommend(k=1)[1]
    assert ((a @ a).gather(1, nodes) > 0).float().mean() > 0.9


def test_explain(model, split):
    explanation = model.explain()
    shares = list(explanation.importance.values())
    assert explanation.recall == pytest.approx(recall(model, split), abs=0.15)
    assert 0.2 < explanation.best_signal_recall <= 1
    assert explanation.best_signal in explanation.importance
    assert shares == sorted(shares, reverse=True)
    assert sum(shares) == pytest.approx(1, abs=1e-4)


def test_queries_need_a_fit():
    model = LinkPredictor(clustered(60), 16)
    calls = [model.recommend, model.explain, lambda: model.predict_link(PAIRS)]
    for call in [*calls, lambda: model.recommend_unseen(torch.zeros(1, 16))]:
        with pytest.raises(RuntimeError, match=r"call fit\(\) first"):
            call()
