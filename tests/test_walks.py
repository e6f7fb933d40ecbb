import pytest
import torch
from helpers import dense_adjacency, extension, messy_graphs
from hypothesis import given
from torch_geometric.data import Data

from pyg_danrl import walks
from pyg_danrl.graph import read_graph


def adjacency(data):
    return read_graph(data, needs_x=False).adjacency


@given(messy_graphs())
def test_every_step_is_an_edge_and_isolated_nodes_do_not_walk(data):
    a, nodes = dense_adjacency(data), list(range(data.num_nodes))
    pos_rw, neg_rw = walks.WalkSampler(adjacency(data), 5, 2, 3, 0.75)(nodes)
    assert a[pos_rw[:, :-1], pos_rw[:, 1:]].all()
    assert pos_rw.shape == (2 * a.any(dim=1).sum(), 5)
    assert neg_rw[:, 0].tolist() == nodes
    assert a.any(dim=1)[neg_rw[:, 1:]].all() or not a.any()


@pytest.mark.parametrize("weights", [[100.0, 1.0], [1e-9, 3e-9], [2.0, 2.0]])
def test_steps_follow_the_weights(weights):
    edge_index, weights = torch.tensor([[2, 2], [0, 3]]), torch.tensor(weights)
    walker = walks.RandomWalker(adjacency(Data(edge_index=edge_index, edge_weight=weights)))
    counts = walker(torch.full((200_000,), 2), 1)[:, 1].bincount()
    assert float(counts[0] / counts[3]) == pytest.approx(float(weights[0] / weights[1]), rel=0.08)


def test_negatives_follow_the_three_quarter_power_of_the_degree(data):
    sampler = walks.WalkSampler(adjacency(data), 2, 1, 2000, 0.75)
    counts = sampler(range(300))[1][:, 1:].flatten().bincount()
    noise = dense_adjacency(data).sum(dim=1) ** 0.75
    torch.testing.assert_close(
        counts.double() / counts.sum(), noise / noise.sum(), rtol=0.15, atol=0
    )


def test_torch_cluster_is_used_and_gives_the_same_walks(data, monkeypatch):
    torch_cluster, calls = extension("torch_cluster"), []
    real = torch_cluster.random_walk
    monkeypatch.setattr(
        torch_cluster, "random_walk", lambda *a, **k: calls.append(1) or real(*a, **k)
    )
    data.x = torch.zeros(305, 1)  # Five isolated nodes.
    walker, results = walks.RandomWalker(adjacency(data)), []
    for backend in (walks.torch_cluster, None):
        monkeypatch.setattr(walks, "torch_cluster", backend)
        torch.manual_seed(3)
        results.append(walker(torch.arange(305).repeat(4)[::2], 20))
    assert calls == [1]
    assert torch.equal(*results)
