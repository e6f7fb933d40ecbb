import pytest
import torch
import torch_geometric.transforms as T
from helpers import StubModel, dense_r, users_and_films
from pretend import pretend_device

from pyg_danrl.data.changes import read_successor
from pyg_danrl.data.labels import read_labels
from pyg_danrl.data.reader import read_graph
from pyg_danrl.data.tensors import check_device, to_device
from pyg_danrl.data.unseen import read_unseen
from pyg_danrl.evaluation import (
    class_scores,
    cluster_scores,
    link_scores,
    ranking_scores,
    split_edges,
)
from pyg_danrl.transforms import AttributeEnhancedAdjacency, EnhancedAdjacency


@pytest.fixture
def device():
    with pretend_device(float64=False) as device:
        yield device


@pytest.mark.parametrize("moved", [False, True])
@pytest.mark.parametrize("typed", [False, True])
def test_everything_is_read_onto_the_device(data, device, moved, typed):
    data.x = (data.x * 2**30).long()
    data.node_type = data.y if typed else None
    data = T.RandomLinkSplit(is_undirected=True)(AttributeEnhancedAdjacency(0.1)(data))[0]
    expected = read_graph(data)
    graph = read_graph(data.to(device)) if moved else read_graph(data, device=device)
    assert graph.device == graph.x.device == device
    assert graph.enhancement.eta == 0.1
    torch.testing.assert_close(graph.adjacency.to_dense().cpu(), expected.adjacency.to_dense())
    torch.testing.assert_close(graph.x.to_dense().cpu(), expected.x.to_dense().float())
    assert read_unseen(graph, None, [[0], [300]], [0.5], None).adjacency.device == device
    assert read_labels(data, graph).targets.device == device
    assert read_successor(data, graph, force=False).x.device == device


def test_float64_times_are_read_onto_a_device_without_them(device):
    data = T.ToUndirected()(users_and_films())
    data["likes"].time = 1.7e9 + torch.randint(50, (200,)).double()
    data["film"].x = torch.randn(25, 3).double()
    graph = read_graph(data, device=device)
    assert read_successor(data, graph, force=False).x.device == device
    expected = read_graph(data).relations[0].events.clock
    assert torch.equal(graph.relations[0].events.clock.cpu(), expected)
    assert to_device(torch.ones(1).double(), device).dtype == torch.float32


def test_mps_is_refused_before_torch_2_13(monkeypatch):
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion("2.9.1"))
    with pytest.raises(RuntimeError, match="upgrade torch"):
        check_device("mps")
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion("2.13.0"))
    check_device("mps")


def test_the_default_device_does_not_matter(data):
    torch.set_default_device("meta")
    try:
        graph = read_successor(data, read_graph(data), force=False)
        assert split_edges(data).positive.is_cpu
    finally:
        torch.set_default_device(None)
    assert graph.adjacency.value.is_cpu


def test_r_is_built_on_the_device_or_moves_there(data, device):
    expected = dense_r(data).float()
    moved = EnhancedAdjacency.from_data(data).to(device)
    for r in (moved, EnhancedAdjacency.from_data(AttributeEnhancedAdjacency()(data.to(device)))):
        assert r[[1, 2]].device == device
        torch.testing.assert_close(r.to_dense().cpu(), expected)


def test_the_scores_do_not_depend_on_the_device(data, device):
    def scores(data):
        torch.manual_seed(0)
        train, positive, negative = split_edges(data, keep_connected=True)
        model = StubModel(train, data.x, range(100))
        return [
            *link_scores(model, positive, negative),
            *ranking_scores(data.x, positive, dst_index=range(99), edge_index=train.edge_index),
            *class_scores(model, data.y),
            *cluster_scores(model, data.y, restarts=1),
        ]

    assert scores(data) == pytest.approx(scores(data.clone().to(device)))
