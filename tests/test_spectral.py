"""The defaults adapt to the kind of features, and to how far edges and features agree."""

import pytest
import torch
import torch_geometric.transforms as T
from helpers import micro_f1

from pyg_danrl import DANRLANE, AttributeEnhancedAdjacency
from pyg_danrl.synthetic import planted_graph


def quality(data, **settings):
    return micro_f1(DANRLANE(AttributeEnhancedAdjacency(**settings)(data), 64).fit()(), data.y)


def test_noise_features_do_not_spoil_the_structure():
    data = planted_graph(1500, signal=0)
    assert quality(data) > max(quality(data, psi=0) - 0.03, 0.9)


@pytest.mark.parametrize("homophily", [0.2, 0.02], ids=["random", "heterophilous"])
def test_useless_edges_do_not_spoil_the_features(homophily):
    data = planted_graph(1500, homophily=homophily, signal=0.3)
    assert quality(data) > max(quality(data, eta=0) - 0.03, 0.8)


def test_edges_and_features_together_beat_either_alone():
    data = planted_graph(2000, homophily=0.52, signal=0.18)
    assert quality(data) > max(quality(data, eta=0), quality(data, psi=0)) + 0.03


@pytest.mark.parametrize("sparse", [False, True])
def test_normalize_features_does_not_change_the_quality(sparse):
    data = planted_graph(1500, homophily=0.6, num_features=200, sparse_features=sparse)
    data.x = data.x.to_dense()
    assert quality(T.NormalizeFeatures()(data.clone())) == pytest.approx(quality(data), abs=0.02)


@pytest.mark.parametrize("filled", [1.0, 0.3], ids=["dense", "sparse"])
def test_a_column_in_large_units_does_not_decide_alone(filled):
    data = planted_graph(600, homophily=0.2, num_features=50, signal=0.8, sparse_features=True)
    income = 1e5 * (1 + torch.rand(600, 1)) * (torch.rand(600, 1) < filled)
    plain = quality(data)
    data.x = torch.cat([data.x.to_dense(), income], dim=1)
    assert quality(data) > max(plain - 0.03, 0.9)


def test_a_single_column_keeps_its_magnitudes():
    data = planted_graph(600, num_classes=4, homophily=0.25)
    data.x = 2000 + data.y + 0.1 * torch.randn(600)
    assert quality(data) > 0.95


def test_weak_features_do_not_spoil_the_structure():
    data = planted_graph(2000, homophily=0.6, num_features=3, signal=0.5)
    assert quality(data) > quality(data, psi=0) - 0.02


@pytest.mark.parametrize("signal", [0, 0.25])
@pytest.mark.parametrize("kind", ["log-normal", "one heavy", "many light"])
def test_skewed_weights_do_not_hide_the_structure(kind, signal):
    data = planted_graph(600, num_classes=4, homophily=0.8, num_features=20, signal=signal)
    data.edge_index = data.edge_index[:, data.edge_index[0] < data.edge_index[1]]
    data.edge_weight = torch.ones(data.num_edges)
    if kind == "log-normal":
        data.edge_weight.log_normal_(0, 1)
    elif kind == "one heavy":
        data.edge_weight[0] = 1e6
    else:
        data.edge_index = torch.cat([data.edge_index, torch.randint(600, (2, 9000))], dim=1)
        data.edge_weight = torch.cat([data.edge_weight, torch.full((9000,), 1e-4)])
    assert quality(data) > 0.88
