import pytest
import torch
import torch_geometric.transforms as T
from helpers import dense_adjacency, users_and_films
from scipy.sparse.csgraph import connected_components
from torch_geometric.data import Data

from pyg_danrl.data.reader import read_graph
from pyg_danrl.evaluation import split_edges


@pytest.mark.parametrize("keep_connected", [False, True])
def test_the_split_partitions_the_edges(data, keep_connected):
    data.edge_weight = data.edge_index.sum(dim=0) + 1.0
    train, positive, negative = split_edges(data, 0.5, keep_connected=keep_connected)
    whole, held = dense_adjacency(data), dense_adjacency(Data(x=data.x, edge_index=positive))
    torch.testing.assert_close(dense_adjacency(train), whole * (1 - held))
    assert train.is_undirected()
    assert positive.size(1) == negative.unique(dim=1).size(1) == data.num_edges // 4
    assert not whole[tuple(negative)].any()
    assert (negative[0] < negative[1]).all()


def test_components_stay_connected_as_far_as_the_ratio_allows(data):
    def count(ratio):
        train = split_edges(data, ratio, keep_connected=True).train
        return connected_components(dense_adjacency(train).numpy())[0], train.num_edges // 2

    assert count(0.75)[0] == connected_components(dense_adjacency(data).numpy())[0]
    components, kept = count(0.9)
    assert components == 300 - kept


def test_a_nearly_complete_graph_gives_the_non_edges_it_has():
    pairs = torch.triu_indices(6, 6, 1)
    assert split_edges(Data(edge_index=pairs[:, 1:])).negative.tolist() == [[0], [1]]
    with pytest.raises(ValueError, match="complete graph"):
        split_edges(Data(edge_index=pairs))


@pytest.mark.parametrize("num_users", [20, 400])
def test_negatives_join_the_types_that_the_held_out_edges_do(num_users):
    data = users_and_films(num_users)
    data["user", "follows", "user"].edge_index = torch.stack(
        [torch.arange(19), torch.arange(1, 20)]
    )
    data = data.to_homogeneous()
    train, positive, negative = split_edges(data)
    assert torch.equal(train.node_type, data.node_type)
    kinds = [data.node_type[pairs].sum(dim=0).bincount().tolist() for pairs in (positive, negative)]
    assert kinds[0] == kinds[1]
    assert not dense_adjacency(data)[tuple(negative)].any()


def test_repeats_are_held_out_together_and_kept_as_weights(data):
    data.edge_index = data.edge_index.repeat(1, 3)
    train, positive, _ = split_edges(data)
    assert not dense_adjacency(train)[tuple(positive)].any()
    assert (train.edge_weight == 3).all()


def pairs_of(edge_index):
    return set(map(tuple, edge_index.T.tolist()))


def test_a_directed_split_partitions_the_arcs(data):
    data.edge_index = data.edge_index[:, torch.rand(data.num_edges) < 0.7]
    train, positive, negative = split_edges(data, directed=True)
    assert pairs_of(train.edge_index) ^ pairs_of(positive) == pairs_of(data.edge_index)
    assert not pairs_of(negative) & pairs_of(data.edge_index)
    assert (negative[0] > negative[1]).any()


def test_a_hetero_split_takes_the_reverse_along_and_leaves_other_relations():
    data = users_and_films()
    data["film"].x = torch.randn(25, 2)
    data["user", "buys", "film"].edge_index = bought = data["likes"].edge_index[:, :100]
    train, positive, negative = split_edges(T.ToUndirected()(data), edge_type="buys")
    assert pairs_of(train["buys"].edge_index) ^ pairs_of(positive) == pairs_of(bought)
    assert torch.equal(train["rev_buys"].edge_index, train["buys"].edge_index.flip(0))
    assert pairs_of(train["likes"].edge_index) == pairs_of(data["likes"].edge_index)
    assert not pairs_of(negative) & pairs_of(bought)
    assert negative[1].max() < 25
    assert train["film"].x is data["film"].x


@pytest.mark.parametrize("hetero", [False, True])
def test_timed_relations_are_all_cut_at_one_moment(hetero):
    data = users_and_films()
    data["likes"].time = torch.randperm(200) // 4
    data["user", "buys", "film"].edge_index = data["likes"].edge_index[:, :100]
    data["buys"].time = torch.arange(100) // 2
    data["user", "knows", "user"].edge_index = torch.tensor([[0], [1]])
    whole = data if hetero else data.to_homogeneous()
    train, positive, _ = split_edges(whole, 0.25, edge_type="buys" if hetero else 1)
    assert torch.equal(positive.time, data["buys"].time[74:])
    assert positive.size(1) == 26
    likes, buys, knows = read_graph(train).relations
    assert (len(likes.events.clock), len(buys.events.clock), knows.events) == (148, 74, None)
