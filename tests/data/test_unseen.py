import pytest
import torch
import torch_geometric.transforms as T
from helpers import users_and_films
from torch_geometric.data import Data

from pyg_danrl.data.reader import read_graph
from pyg_danrl.data.unseen import read_unseen

PATH = torch.tensor([[0, 1, 2], [1, 2, 3]])


@pytest.mark.parametrize("directed", [False, True])
def test_new_edges_follow_the_rules_of_the_graph(data, directed):
    edge_index = torch.cat([torch.randint(295, 304, (2, 60)), PATH], dim=1)
    whole = Data(edge_index=edge_index, edge_weight=torch.rand(63), num_nodes=305)
    graph = read_graph(data, directed=directed)
    unseen = read_unseen(graph, data.x[:5], edge_index, whole.edge_weight, None)
    a = read_graph(whole, directed=directed).relations[0].matrix.to_dense()
    torch.testing.assert_close(unseen.outgoing[0].to_dense(), a[300:])
    torch.testing.assert_close(unseen.incoming[0].to_dense(), a.T[300:])
    torch.testing.assert_close(unseen.adjacency.to_dense(), a.maximum(a.T)[300:])


def test_new_edges_have_the_typical_weight_by_default():
    graph = read_graph(Data(edge_index=PATH, edge_weight=torch.full((3,), 7.0)))
    unseen = read_unseen(graph, None, [[1], [4]], None, None)
    assert unseen.adjacency.to_dense().tolist() == [[0, 7, 0, 0, 0]]
    assert read_unseen(graph, torch.ones(2, 1), None, None, None).adjacency.shape == (2, 6)


@pytest.mark.parametrize(
    ("x", "edge_index", "message"),
    [
        (torch.ones(4, 12), PATH, "from num_nodes = 300 upwards"),
        (torch.ones(1, 12), [[0], [301]], "refers to node 301"),
        (torch.ones(1, 5), None, r"\[num_new_nodes, 12\]"),
        (None, [[0], [10**9]], "raw id"),
    ],
)
def test_bad_new_nodes_are_refused(data, x, edge_index, message):
    with pytest.raises(ValueError, match=message):
        read_unseen(read_graph(data), x, edge_index, None, None)


def test_new_nodes_of_a_hetero_data_count_on_from_their_type():
    data = users_and_films()
    data["user"].x, data["film"].x = torch.randn(40, 1), torch.randn(25, 2)
    data["user", "buys", "film"].edge_index = data["likes"].edge_index[:, :50]
    graph = read_graph(T.ToUndirected()(data))
    film = read_unseen(graph, [[5, 6]], {"likes": [[3], [25]], "rev_buys": [[25], [4]]}, None, None)
    assert (film.node_type.tolist(), film.x.to_dense().tolist()) == ([1], [[0, 5, 6]])
    assert [m.col.tolist() for m in film.incoming + film.outgoing] == [[3], [4], [], []]
    user = read_unseen(graph, None, [[40], [2]], None, None, relation=1)
    assert (user.node_type.tolist(), user.outgoing[1].col.tolist()) == ([0], [42])
    with pytest.raises(ValueError, match="as a dict"):
        read_unseen(graph, None, [[40], [2]], None, "user")
    with pytest.raises(ValueError, match="'node_type'"):
        read_unseen(graph, [[5, 6]], None, None, None)


def test_a_plain_datas_new_nodes_take_their_type_from_their_edges():
    data = users_and_films().to_homogeneous()
    data.x, data.node_type = torch.randn(65, 1), 1000 * data.node_type + 1000
    graph = read_graph(data)
    unseen = read_unseen(graph, [[5], [6]], [[65, 66], [0, 50]], None, None)
    assert unseen.x.to_dense().tolist() == [[0, 5], [6, 0]]
    assert read_unseen(graph, [[5]], None, None, [2000]).node_type.tolist() == [1]
    for node_type, message in ((None, "'node_type'"), ([7], "node type 7")):
        with pytest.raises(ValueError, match=message):
            read_unseen(graph, [[5]], None, None, node_type)
