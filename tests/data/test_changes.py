from dataclasses import replace

import pytest
import torch
import torch_geometric.transforms as T
from helpers import users_and_films
from torch_geometric.data import Data

from pyg_danrl.data.changes import read_successor, removed_edges
from pyg_danrl.data.reader import find_relation, read_graph
from pyg_danrl.evaluation import split_edges
from pyg_danrl.synthetic import planted_graph


def follow(old, new, force=False):
    return read_successor(new, replace(read_graph(old), x=None), force=force)


def changed(data, **values):
    return data.clone().update(values)


def assert_refused(old, new, sign):
    with pytest.raises(ValueError, match=f"{sign}.*force=True"):
        follow(old, new)
    follow(old, new, force=True)


@pytest.fixture(params=["dense", "sparse"])
def graph(request):
    data = planted_graph(400, num_features=300, sparse_features=request.param == "sparse")
    return Data(x=data.x.to_dense(), edge_index=data.edge_index)


def test_honest_changes_are_accepted(graph):
    for ratio in (0.01, 0.3, 0.5):
        follow(graph, split_edges(graph, ratio).train)
    follow(split_edges(graph, 0.9).train, graph)
    follow(graph.subgraph(torch.arange(20)), graph)
    follow(Data(x=graph.x), graph)
    edited = graph.x.where(torch.rand(400, 1) < 0.7, 2 * graph.x.roll(1, 0))
    follow(graph, changed(graph, x=edited))
    follow(graph, changed(graph, x=graph.x * (torch.rand(400, 1) < 0.6)))
    counted = graph.edge_index[:, torch.randint(graph.num_edges, (graph.num_edges,))]
    follow(graph, changed(graph, edge_index=torch.cat([graph.edge_index, counted], dim=1)))


def test_what_is_plainly_another_graph_is_refused(graph):
    train, positive, _ = split_edges(graph, 0.1)
    assert_refused(train, changed(train, edge_index=positive), "only the new edges")
    assert_refused(graph, graph.subgraph(torch.randperm(400)), "renumbered")
    shifted = graph.edge_index + (graph.edge_index >= 200)
    assert_refused(Data(edge_index=graph.edge_index), Data(edge_index=shifted), "renumbered")
    for factor in (100, 0.05):
        assert_refused(graph, changed(graph, x=graph.x * factor), "features.*another unit")
        weight = torch.full((graph.num_edges,), float(factor))
        assert_refused(graph, changed(graph, edge_weight=weight), "weights.*another unit")
    assert_refused(graph, changed(graph, x=graph.x.roll(1, 0)), "another order")


def test_one_column_in_another_unit_is_refused(data):
    x = data.x.clone()
    x[:, 3] *= 2.54
    assert_refused(data, changed(data, x=x), "2.54 times")
    read_successor(changed(data, x=x), replace(read_graph(data), profiles=()), force=False)


def test_what_the_model_cannot_read_is_refused_even_with_force(data):
    for new, message in (
        (data.subgraph(torch.arange(200)), "fewer than the model's 300"),
        (changed(data, x=data.x[:, :5]), r"the 12 features.*got 5"),
        (Data(edge_index=data.edge_index), r"the 12 features.*got 0"),
        (changed(data, node_type=data.y), "one node type"),
        (users_and_films(), "must be a Data"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            follow(data, new, force=True)


def test_a_log_must_continue():
    edges, time = torch.randint(20, (2, 3000)), torch.arange(3000)

    def log(start, stop, unit=1):
        return Data(
            edge_index=edges[:, start:stop], time=time[start:stop].double() * unit + 1e9 * unit
        )

    for new in (log(0, 3000), log(900, 1900), log(0, 1100, 1 / 86400), log(0, 999)):
        follow(log(0, 1000), new)
    assert_refused(log(0, 1000), log(1000, 3000), "only new ones")
    assert_refused(log(0, 1000), log(0, 700), "log ends at")
    assert follow(log(0, 1000), log(0, 700), force=True).end_time == 1e9 + 999
    with pytest.raises(ValueError, match="has times"):
        follow(log(0, 1000), Data(edge_index=edges))


@pytest.mark.parametrize("side", ["likes", "rev_likes"])
@pytest.mark.parametrize("mirrored", [False, True])
def test_every_type_can_grow_and_new_nodes_come_last(side, mirrored):
    data = users_and_films()
    data["film"].x = torch.randn(25, 3)
    old = find_relation(read_graph(T.ToUndirected()(data)), side)[0]
    data["user"].num_nodes, data["film"].num_nodes = 42, 26
    data["film"].x = torch.cat([data["film"].x, torch.ones(1, 3)])
    data["likes"].edge_index = torch.cat([data["likes"].edge_index, torch.tensor([[41], [25]])], 1)
    new = read_successor(T.ToUndirected()(data) if mirrored else data, old, force=False)

    assert new.node_type[65:].tolist() == [0, 0, 1]
    assert torch.equal(new.x.to_dense()[new.members[1]], data["film"].x)
    expected = old.relations[0].matrix.grown(68).to_dense()
    expected[(66, 67) if side == "likes" else (67, 66)] = 1
    assert torch.equal(new.relations[0].matrix.to_dense(), expected)
    assert new.relations[0].name == side
    data["user", "hates", "film"].edge_index = torch.tensor([[0], [0]])
    with pytest.raises(ValueError, match="new relation"):
        read_successor(data, old, force=True)


def test_removed_edges_are_remembered_until_they_return(data):
    whole, (train, positive, _) = read_graph(data), split_edges(data, 0.1)
    fewer, fewest = read_graph(train), read_graph(split_edges(train, 0.1).train)
    removed = removed_edges(removed_edges({}, whole, fewer), fewer, fewest)
    expected = whole.adjacency.to_dense() - fewest.adjacency.to_dense()
    assert torch.equal(removed["edges"].to_dense(), expected)
    assert removed["edges"].contains(*positive).all()
    assert removed_edges(removed, fewest, whole) == {}
