"""No kind of edges or features may spoil what the other says."""

import pytest
import torch
import torch_geometric.transforms as T
from helpers import accuracy, probe, seeded, unsupervised
from torch_geometric.data import Batch, Data

from pyg_danrl import DANRLANE, MMDW, AttributeEnhancedAdjacency
from pyg_danrl.evaluation import link_scores, split_edges
from pyg_danrl.synthetic import planted_graph


def embeddings(data, dim=32):
    return seeded(DANRLANE, data, dim).fit().embeddings()


def score(data, dim=32, **changes):
    data = data.clone().update({"num_nodes": len(data.y)} | changes)
    return probe(embeddings(data, dim), data.y)


def sparse_graph(kind, n=600):
    nodes = torch.arange(n)
    if kind == "tree":  # Each class is a random branch from node 0.
        parents = (torch.rand(n) * (nodes // 10)).long() * 10 + nodes % 10
        return Data(edge_index=torch.stack([nodes, parents * (nodes >= 10)]), y=nodes % 10)
    edges = torch.stack([nodes, (nodes + 1) % n])
    return Data(edge_index=edges if kind == "ring" else edges[:, :-1], y=nodes * 10 // n)


@pytest.mark.parametrize("kind", ["ring", "path", "tree"])
def test_noise_and_constant_features_do_not_spoil_sparse_graphs(kind):
    data = sparse_graph(kind)
    alone = score(data)
    assert alone > 0.85
    assert score(data, x=torch.randn(600, 8)) > alone - 0.02
    assert score(data, x=torch.ones(600, 1)) > alone - 0.02


@pytest.mark.parametrize("signal", [0, 0.1])
def test_weak_features_do_not_spoil_the_structure(signal):
    data = planted_graph(600, signal=signal)
    assert score(data) > score(data, x=None) - 0.02 > 0.85


@pytest.mark.parametrize("homophily", [0.0, 0.2])
def test_useless_edges_do_not_spoil_the_features(homophily):
    data = planted_graph(600, homophily=homophily, num_features=20, signal=0.6)
    # Without edges, attribute neighbours also take some of the noise out of the features.
    assert score(data) > max(score(data, edge_index=None) - 0.03, 0.8)


def test_edges_and_features_together_beat_either_alone():
    data = planted_graph(600, homophily=0.55, mean_degree=6, num_features=20, signal=0.35)
    assert score(data) > max(score(data, x=None), score(data, edge_index=None)) + 0.05


@pytest.mark.parametrize("features", [False, True])
def test_the_nodes_of_a_small_graph_in_a_batch_differ(model_type, features):
    molecule = torch.tensor([[0, 1, 2, 3, 4, 5, 0, 6], [1, 2, 3, 4, 5, 0, 6, 7]])
    x = torch.eye(3)[torch.tensor([0, 0, 1, 0, 0, 0, 0, 2])] if features else None
    data = Batch.from_data_list([Data(x=x, edge_index=molecule, num_nodes=8)] * 60)
    data = AttributeEnhancedAdjacency()(data) if features else data
    z = model_type(data, 16, **unsupervised(model_type)).fit().embeddings()
    within = z.view(60, 8, 16) @ z.view(60, 8, 16).mT
    assert within.amin(dim=(1, 2)).max() < 0.98
    assert within[:, 6, 7].mean() > within[:, 3, 7].mean()


@pytest.mark.parametrize("size", [2, 12], ids=["pairs", "cliques"])
def test_small_components_do_not_take_the_dimensions(model_type, size):
    data = planted_graph(600)
    cliques = [torch.triu_indices(size, size, 1) + 600 + size * i for i in range(260 // size)]

    def main_score(edge_index):
        model = model_type(Data(edge_index=edge_index), 16, **unsupervised(model_type))
        return probe(model.fit().embeddings()[:600], data.y)

    clean = data.edge_index
    assert main_score(torch.cat([clean, *cliques], dim=1)) > main_score(clean) - 0.03 > 0.85


def test_outliers_and_units_do_not_erase_the_features():
    data = planted_graph(600, homophily=0.9, mean_degree=3, num_features=16, signal=0.8)
    train, positive, negative = split_edges(data)

    def scores(x):
        graph = train.clone().update({"x": x, "num_nodes": 600})
        runs = [DANRLANE(graph, 16).fit().embeddings() for _ in range(4)]
        found = [[link_scores(z, positive, negative).auc, probe(z, data.y)] for z in runs]
        return torch.tensor(found).mean(dim=0)

    x, clean = data.x, scores(data.x)
    assert (clean > scores(None) + 0.1).all()
    spoilt = {
        "missing cells": x.masked_fill(torch.rand_like(x) < 0.01, -9999),
        "log-normal": (2 * x).exp(),
        "one row": x.index_fill(0, torch.tensor(5), 999999),
        "units": x * 10.0 ** torch.arange(-8, 8),
        "offset": x + 50,
    }
    for name, x in spoilt.items():
        assert (scores(x) > clean - 0.02).all(), name


def test_normalize_features_does_not_change_the_quality():
    data = planted_graph(600, homophily=0.4, signal=0.3, sparse_features=True)
    data.x = data.x.to_dense()
    assert score(T.NormalizeFeatures()(data)) == pytest.approx(score(data), abs=0.02)


def test_a_single_column_keeps_its_magnitudes():
    y = torch.arange(300) % 3
    assert score(Data(y=y), 8, x=(10 + y + 0.1 * torch.randn(300))[:, None]) > 0.95


def test_a_few_heavy_edges_do_not_hide_the_structure():
    data = planted_graph(600, signal=0)
    weight = 1 + 1000.0 * (data.edge_index.sum(dim=0) % 101 == 0)
    assert score(data, edge_weight=weight) > score(data) - 0.05


def test_the_cost_follows_the_columns_in_use(model_type, tmp_path):
    data = planted_graph(300, num_features=500, sparse_features=True)
    data.train_mask, (row, col) = torch.arange(30), data.x.indices()
    models = []
    for stride in (1, 2**20 // 500):
        index, size = torch.stack([row, col * stride]), (300, 500 * stride)
        data.x = torch.sparse_coo_tensor(index, data.x._values(), size, check_invariants=True)
        models.append(seeded(model_type, AttributeEnhancedAdjacency()(data), 8))
        models[-1].save(tmp_path / str(stride))
    narrow, wide = sorted(file.stat().st_size for file in tmp_path.iterdir())
    assert wide < 1.05 * narrow
    torch.testing.assert_close(models[1](), models[0]())


def spoilt_features(kind, data):
    if kind == "one random column":
        return torch.randint(18, 80, (len(data.y), 1)).float()
    if kind == "noise":
        return torch.randn(len(data.y), 64)
    return data.x * (torch.rand(len(data.y), 1) > 0.4)


@pytest.fixture(scope="module")
def sparse_split():
    """Few edges, so that features could easily drown them, and the scores without features."""
    torch.manual_seed(0)
    data = planted_graph(800, num_classes=16, mean_degree=6, homophily=0.9, num_features=64)
    data.train_mask = torch.arange(800) < 160
    train, *pairs = split_edges(data, 0.2)

    def scores(x):
        graph = train.clone().update({"x": x, "num_nodes": 800})
        z, mmdw = embeddings(graph), seeded(MMDW, graph, 32).fit()
        return torch.tensor([link_scores(z, *pairs).auc, probe(z, data.y), accuracy(mmdw, data)])

    return data, scores, scores(None)


@pytest.mark.parametrize("kind", ["one random column", "noise", "missing rows"])
def test_features_never_cost_more_than_two_points(sparse_split, kind):
    data, scores, alone = sparse_split
    assert alone.min() > 0.8
    assert (scores(spoilt_features(kind, data)) - alone).min() > -0.02


def test_mmdw_reads_features_without_the_transform():
    data = planted_graph(300, num_classes=3, homophily=1 / 3, num_features=12, signal=1)
    data.train_mask = torch.arange(300) < 90
    assert accuracy(MMDW(data, 16).fit(), data) > 0.9
