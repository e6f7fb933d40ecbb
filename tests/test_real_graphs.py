"""Quality on real graphs. These need PYG_DANRL_DATA."""

import pytest
import torch
import torch_geometric.transforms as T
from helpers import accuracy, micro_f1, run_loop

from pyg_danrl import DANRLANE, MMDW, AttributeEnhancedAdjacency
from pyg_danrl.evaluation import link_scores, split_edges


@pytest.fixture
def cora(real_graph):
    return real_graph("Cora")


@pytest.mark.parametrize(
    ("name", "floor"), [("Cora", 0.935), ("Facebook", 0.98), ("Flickr", 0.87), ("Wiki", 0.95)]
)
def test_links_of_graphs_as_pyg_loads_them(real_graph, name, floor):
    train, positive, negative = split_edges(real_graph(name))
    assert link_scores(DANRLANE(train).fit()(), positive, negative).auc > floor


@pytest.mark.parametrize("lr", [0.01, 0.001])
def test_node2vecs_loop_comes_within_a_point_of_fit(cora, lr):
    model = DANRLANE(T.NormalizeFeatures()(cora))
    losses = run_loop(model, torch.optim.Adam(model.parameters(), lr=lr))
    assert losses[-1] < losses[0]
    assert micro_f1(model(), cora.y) > max(micro_f1(DANRLANE(cora).fit()(), cora.y) - 0.01, 0.86)


def test_the_paper_model_works(cora):
    assert micro_f1(DANRLANE.paper(cora).fit()(), cora.y) >= 0.80


def test_unseen_nodes_are_classified(cora):
    cora = cora.subgraph(torch.randperm(2708))
    model = DANRLANE(cora.subgraph(torch.arange(2437))).fit()
    new = model.embed(cora.x[2437:], cora.edge_index)
    assert model.test(model(), cora.y[:2437], new, cora.y[2437:]) >= 0.80


@pytest.mark.parametrize("attributes", [False, True])
@pytest.mark.parametrize("ratio", [0.05, 0.5])
def test_mmdws_loop_comes_within_two_points_of_fit(cora, ratio, attributes):
    cora = AttributeEnhancedAdjacency()(cora) if attributes else cora
    cora.train_mask = torch.rand(2708) < ratio
    model = MMDW(cora)
    losses = run_loop(model, torch.optim.Adam(model.parameters(), lr=0.01))
    assert losses[-1] < losses[0]
    assert accuracy(model, cora) > max(accuracy(MMDW(cora).fit(), cora) - 0.02, 0.7)
