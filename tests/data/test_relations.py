import pytest
import torch
import torch_geometric.transforms as T
from helpers import users_and_films
from torch_geometric.data import Data, HeteroData

from pyg_danrl.data.reader import find_relation, read_graph

LIKES, LIKED = ("user", "likes", "film"), ("film", "rev_likes", "user")


def keys(data):
    return [(r.edge_type, r.reverse_type) for r in read_graph(data).relations]


def test_ids_count_from_zero_in_each_type():
    data = users_and_films()
    graph, expected = read_graph(data), torch.zeros(65, 65)
    expected[data[LIKES].edge_index[0], data[LIKES].edge_index[1] + 40] = 1
    assert graph.relations[0].directed
    assert torch.equal(graph.relations[0].matrix.to_dense(), expected)
    data[LIKES].edge_index[1, 0] = 25
    with pytest.raises(ValueError, match=r"likes.*refers to node 25"):
        read_graph(data)


def test_types_without_a_count_are_counted_from_their_edges():
    data = HeteroData({LIKES: {"edge_index": torch.tensor([[0, 2], [6, 1]])}})
    assert list(map(len, read_graph(data).members)) == [3, 7]


def test_adj_t_reads_as_its_edges_between_types():
    data = users_and_films()
    graphs = read_graph(data), read_graph(T.ToSparseTensor(layout=torch.sparse_csr)(data))
    assert torch.equal(*(graph.relations[0].matrix.to_dense() for graph in graphs))


def test_a_transpose_is_the_same_relation():
    data = users_and_films()
    assert keys(T.ToUndirected()(data)) == [(LIKES, LIKED)]
    assert keys(T.ToUndirected()(data).to_homogeneous()) == [(0, 1)]
    data["film", "fans", "user"].edge_index = data[LIKES].edge_index.flip(0, 1)
    assert keys(data) == [(LIKES, ("film", "fans", "user"))]


def test_equal_relations_stay_two():
    data = users_and_films()
    data["user", "buys", "film"].edge_index = data[LIKES].edge_index
    for name in ("knows", "meets"):
        data["user", name, "user"].edge_index = torch.tensor([[0, 1], [1, 0]])
    assert len(keys(data)) == len(keys(T.ToUndirected()(data))) == 4


def test_a_reverse_relation_may_lag_but_not_lead():
    data = T.ToUndirected()(users_and_films())
    data[LIKED].edge_index = data[LIKED].edge_index[:, :150]
    assert len(read_graph(data).relations[0].matrix.col) == 200
    data[LIKES].edge_index = data[LIKES].edge_index[:, :140]
    with pytest.raises(ValueError, match=r"rev_likes.*10 edges.*lacks"):
        read_graph(data)


def test_edge_type_on_a_plain_data_gives_relations():
    data = Data(edge_index=torch.tensor([[0, 0, 1], [1, 1, 2]]), edge_type=torch.tensor([9, 4, 4]))
    for each in (data, T.AddSelfLoops()(data)):
        graph, index = find_relation(read_graph(each), 9)
        assert [len(r.matrix.col) for r in graph.relations] == [4, 2]
        assert index == 1


@pytest.mark.parametrize("count", [33, 1000])
def test_too_many_relations_are_refused(count):
    data = Data(edge_index=torch.arange(2 * count).view(2, -1), edge_type=torch.arange(count))
    with pytest.raises(ValueError, match="limit is 32"):
        read_graph(data)
    data.edge_type %= 32
    read_graph(data)


def test_a_relation_is_found_by_either_side():
    graph = read_graph(T.ToUndirected()(users_and_films()))
    for name in (None, "likes", LIKES):
        assert find_relation(graph, name) == (graph, 0)
    (flipped,) = find_relation(graph, "rev_likes")[0].relations
    assert (flipped.edge_type, flipped.reverse_type) == (LIKED, LIKES)
    assert torch.equal(flipped.matrix.to_dense(), graph.relations[0].matrix.to_dense().T)
    with pytest.raises(ValueError, match=r"one of.*likes"):
        find_relation(graph, "hates")
