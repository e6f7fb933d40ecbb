"""Quality on real graphs. These need PYG_DANRL_DATA."""

import pytest
import torch
from helpers import accuracy, micro_f1, run_loop, seeded
from sklearn.preprocessing import StandardScaler
from torch.nn.functional import cosine_similarity
from torch_geometric.data import Data
from torch_geometric.nn import LabelPropagation

from pyg_danrl import DANRLANE, MMDW
from pyg_danrl.evaluation import link_scores, split_edges


@pytest.fixture
def cora(real_graph):
    return real_graph("Cora")


@pytest.mark.parametrize(
    ("name", "floor"), [("Cora", 0.935), ("Facebook", 0.98), ("Flickr", 0.87), ("Wiki", 0.95)]
)
def test_links_of_graphs_as_pyg_loads_them(real_graph, name, floor):
    train, positive, negative = split_edges(real_graph(name))
    assert link_scores(DANRLANE(train).fit(), positive, negative).auc > floor


def test_node2vecs_loop_comes_within_a_point_of_fit(cora):
    model = DANRLANE(cora)
    run_loop(model, torch.optim.Adam(model.parameters(), lr=0.01))
    assert micro_f1(model(), cora.y) > max(micro_f1(DANRLANE(cora).fit()(), cora.y) - 0.01, 0.86)


def test_standardising_costs_at_most_three_points(cora):
    model, train, test = DANRLANE(cora).fit(), cora.train_mask, cora.test_mask
    standard = torch.from_numpy(StandardScaler().fit_transform(model.embeddings()))
    plain, scaled = (
        model.test(z[train], cora.y[train], z[test], cora.y[test]) for z in (model(), standard)
    )
    assert scaled > plain - 0.03


def costs_of_ten_updates(cora):
    """What the first day's classifier loses beside a new one, on old nodes and on new ones."""
    cora = cora.subgraph(torch.randperm(2708))
    model = DANRLANE(cora.subgraph(torch.arange(2208))).fit()
    z, y = model.embeddings()[:1000], cora.y[:1000]
    assert model.test(z, y, model.embed(cora.x[2208:], cora.edge_index), cora.y[2208:]) > 0.8
    for count in range(2258, 2709, 50):
        model.update(cora.subgraph(torch.arange(count)))
    now, fresh = model.embeddings(), DANRLANE(cora).fit().embeddings()
    for part in (slice(1000, 2208), slice(2208, None)):
        retrained = model.test(fresh[:1000], y, fresh[part], cora.y[part])
        yield retrained - model.test(z, y, now[part], cora.y[part])


def test_the_first_days_classifier_serves_after_ten_updates(cora):
    # On 500 new nodes, a single draw varies by a point.
    costs = torch.tensor([list(costs_of_ten_updates(cora)) for _ in range(3)])
    assert costs.mean(dim=0).max() < 0.02


def test_mmdw_is_accurate_and_calibrated(cora):
    model = MMDW(cora).fit()
    confidence = model.predict_proba(~cora.train_mask).amax(dim=1).mean()
    assert accuracy(model, cora) > 0.8
    assert confidence == pytest.approx(accuracy(model, cora), abs=0.05)


def test_mmdw_beats_label_propagation_on_skewed_labels(cora):
    cora = cora.subgraph(torch.randperm(2708))
    place = torch.nn.functional.one_hot(cora.y).cumsum(0).gather(1, cora.y[:, None])[:, 0]
    cora.train_mask = place <= torch.where(cora.y == 0, 150, 5)
    votes = LabelPropagation(30, 0.9)(cora.y, cora.edge_index, cora.train_mask)
    propagated = (votes.argmax(dim=1) == cora.y)[~cora.train_mask].float().mean()
    assert accuracy(MMDW(cora).fit(), cora) > propagated


def test_ninety_updates_without_features_do_not_drift(cora):
    model = DANRLANE(Data(edge_index=cora.edge_index)).fit()
    z, edges = model.embeddings(), cora.edge_index[:, cora.edge_index[0] < cora.edge_index[1]]
    for _ in range(90):
        model.update(Data(edge_index=edges[:, torch.rand(edges.size(1)) > 0.01], num_nodes=2708))
    assert cosine_similarity(model.embeddings(), z).mean() > 0.9


def test_cora_may_arrive_beside_citeseer(real_graph, cora):
    citeseer = real_graph("CiteSeer")
    n = citeseer.num_nodes
    both = Data(edge_index=torch.cat([citeseer.edge_index, cora.edge_index + n], dim=1))
    grown = DANRLANE(Data(edge_index=citeseer.edge_index)).fit().update(both)
    assert micro_f1(grown()[n:], cora.y) > micro_f1(DANRLANE(both).fit()()[n:], cora.y) - 0.05


def test_poor_features_cost_at_most_two_points_of_link_auc(cora):
    train, positive, negative = split_edges(cora)

    def auc(x):
        model = seeded(DANRLANE, train.clone().update({"x": x, "num_nodes": 2708}))
        return link_scores(model.fit(), positive, negative).auc

    dense, alone = cora.x @ torch.randn(1433, 384), auc(None)
    assert auc(dense * (torch.rand(2708, 1) > 0.4)) > alone - 0.02
    assert auc(torch.randint(18, 80, (2708, 1)).float()) > alone - 0.02
