import numpy as np
import pytest
import torch
import torch_geometric.transforms as T
from helpers import users_and_films
from torch_geometric.data import Data, TemporalData

from pyg_danrl.data.reader import read_graph

either_way = pytest.mark.parametrize("directed", [False, True])


@pytest.fixture
def log():
    """Few nodes and moments, so that it has loops, repeats and ties."""
    time = 1_700_000_000 + torch.randint(40, (300,))
    return Data(edge_index=torch.randint(8, (2, 300)), time=time, edge_weight=1 + torch.rand(300))


def events(data, directed=False):
    return vars(read_graph(data, directed=directed).relations[0].events)


def test_each_event_counts_and_its_clock_is_its_rank(log):
    (relation,) = read_graph(log, directed=True).relations
    kept = log.edge_index[0] != log.edge_index[1]
    time = log.time[kept].sort().values
    assert torch.equal(relation.events.clock, (time <= time[:, None]).sum(dim=1))
    expected = torch.zeros(8, 8).index_put_(tuple(log.edge_index), log.edge_weight, True)
    torch.testing.assert_close(relation.matrix.to_dense(), expected.fill_diagonal_(0))


@either_way
def test_the_order_of_the_events_does_not_matter(log, directed):
    order = torch.randperm(300)
    source, target = log.edge_index[:, order]
    other = TemporalData(source, target, log.time[order], edge_weight=log.edge_weight[order])
    torch.testing.assert_close(events(other, directed), events(log, directed))


@pytest.mark.parametrize(
    "convert",
    [
        torch.Tensor.double,
        lambda t: t.double() / 86400,
        lambda t: (t - t.min()).float(),
        lambda t: t * 10**9,
        lambda t: t.numpy().astype("datetime64[s]"),
        lambda t: t.numpy().astype("datetime64[s]").tolist(),
    ],
)
def test_neither_the_unit_nor_the_origin_matters(log, convert):
    expected = events(log)
    log.time = convert(log.time)
    torch.testing.assert_close(events(log), expected)


def test_an_undirected_log_may_be_listed_in_both_directions(log):
    log.edge_index = log.edge_index.sort(dim=0).values
    both = Data(
        edge_index=torch.cat([log.edge_index.flip(0), log.edge_index], dim=1),
        time=log.time.repeat(2),
        edge_weight=log.edge_weight.repeat(2),
    )
    torch.testing.assert_close(events(both), events(log))
    assert len(events(log)["clock"]) == len(events(log, directed=True)["clock"])


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (torch.Tensor.float, "too coarse.*int64 or float64"),
        (lambda t: (t.double() * (1 + t % 40 / 1e7) / 86400).float(), "too coarse"),
        (lambda t: t.double().index_fill(0, torch.tensor(5), torch.nan), "1 NaN"),
        (lambda t: np.full(300, "NaT", "datetime64[s]"), "300 NaN, NaT"),
        (lambda t: t[:100], "each of the 300 edges"),
    ],
)
def test_bad_times_are_refused(log, convert, message):
    log.time = convert(log.time)
    with pytest.raises(ValueError, match=message):
        read_graph(log)


def test_times_that_to_undirected_added_up_are_refused(log):
    with pytest.raises(ValueError, match="ToUndirected"):
        read_graph(T.ToUndirected()(log.edge_subgraph(torch.arange(20))))
    once = Data(edge_index=torch.triu_indices(8, 8, 1), time=log.time[:28], num_nodes=8)
    torch.testing.assert_close(events(T.ToUndirected()(once)), events(once))


def test_the_times_of_nodes_are_not_those_of_edges(log):
    log.time = torch.arange(8)
    assert read_graph(log).end_time is None
    with pytest.raises(ValueError, match="edge_time"):
        read_graph(Data(edge_index=log.edge_index[:, :8], time=log.time, num_nodes=8))


def test_relations_share_one_clock():
    data = users_and_films(num_edges=3)
    data["user", "buys", "film"].edge_index = data["likes"].edge_index[:, :2]
    data["user", "knows", "user"].edge_index = torch.tensor([[0], [1]])
    data["likes"].time, data["buys"].time = torch.tensor([1.0, 5, 9]), torch.tensor([5.0, 7])
    for each in (data, data.to_homogeneous()):
        clocks = [r.events and r.events.clock.tolist() for r in read_graph(each).relations]
        assert clocks == [[1, 3, 5], [3, 4], None]
