import networkx as nx
import pytest
import scipy.sparse as sp
import torch
import torch_geometric.transforms as T
from helpers import (
    dense_adjacency,
    extension,
    messy_graphs,
    read_adjacency,
)
from hypothesis import given
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData
from torch_geometric.utils import from_networkx

from pyg_danrl.data.reader import read_graph
from pyg_danrl.synthetic import planted_graph

PATH = torch.tensor([[0, 1, 2], [1, 2, 3]])
X = torch.arange(8.0).view(4, 2)


@given(messy_graphs())
def test_any_edge_list_reads_as_its_undirected_graph(data):
    torch.testing.assert_close(read_adjacency(data), dense_adjacency(data))


def test_repeats_add_up_and_the_larger_direction_stands():
    edge_index = torch.tensor([[0, 0, 0, 1, 1], [1, 1, 1, 0, 0]])
    assert read_adjacency(Data(edge_index=edge_index)).tolist() == [[0, 3], [3, 0]]
    data = Data(edge_index=edge_index, edge_weight=torch.tensor([1, 1, 1, 2, 2]))
    assert read_adjacency(data).tolist() == [[0, 4], [4, 0]]


@pytest.mark.parametrize("edges", [[[0, 1, 2, 3], [2, 3, 1, 0]], [[0, 2], [1, 0]]])
def test_balanced_one_way_edges_are_not_taken_for_symmetric(edges):
    data = Data(edge_index=torch.tensor(edges), num_nodes=4)
    torch.testing.assert_close(read_adjacency(data), dense_adjacency(data))


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_coo, "torch_sparse"])
@pytest.mark.parametrize("weighted", [False, True])
def test_adj_t_reads_as_its_edges(data, layout, weighted):
    if layout == "torch_sparse":
        extension("torch_sparse")
        layout = None
    if weighted or layout is None:  # Otherwise PyG drops the repeats as it converts.
        data.edge_index = torch.cat([data.edge_index, data.edge_index[:, :50]], dim=1)
    data.edge_weight = data.edge_index.sum(dim=0) + 1.0 if weighted else None
    converted = T.ToSparseTensor(layout=layout)(data)
    assert converted.edge_index is None
    torch.testing.assert_close(read_adjacency(converted), dense_adjacency(data))


def test_repeats_in_adj_t_add_up():
    adj_t = torch.sparse_coo_tensor([[0, 0], [1, 1]], [1.0, 1.0], (2, 2), check_invariants=True)
    assert read_adjacency(Data(adj_t=adj_t)).tolist() == [[0, 2], [2, 0]]


def test_edge_index_wins_over_a_stale_adj_t(data):
    data = T.ToSparseTensor(remove_edge_index=False, layout=torch.sparse_csr)(data)
    data.edge_index = data.edge_index[:, :10]
    torch.testing.assert_close(read_adjacency(data), dense_adjacency(data))


@pytest.mark.parametrize("key", ["y", "pos", "batch", "n_id", "node_year"])
def test_isolated_nodes_at_the_end_are_counted(key):
    assert read_graph(Data(edge_index=PATH, **{key: torch.zeros(9)})).num_nodes == 9


def test_an_edge_index_may_state_the_number_of_nodes():
    assert read_graph(Data(edge_index=EdgeIndex(PATH, sparse_size=(9, 9)))).num_nodes == 9


def test_directed_edges_keep_their_direction():
    data = Data(edge_index=torch.tensor([[0, 0, 1, 2, 2], [1, 1, 0, 0, 2]]))
    (relation,) = read_graph(data, directed=True).relations
    assert relation.matrix.to_dense().tolist() == [[0, 2, 0], [1, 0, 0], [1, 0, 0]]
    assert torch.equal(relation.undirected.to_dense().double(), read_adjacency(data))


def test_from_networkx_with_scalar_features():
    graph = nx.path_graph(["a", "b", "c", "d"])
    nx.set_node_attributes(graph, dict(zip(graph, [3, 1, 4, 1], strict=True)), "x")
    read = read_graph(from_networkx(graph))
    assert read.x.to_dense().tolist() == [[3], [1], [4], [1]]
    assert read.edges()[0].tolist() == PATH.tolist()


def test_features_are_optional(data):
    assert read_graph(data).feature_counts == (12,)
    bare, featureless = read_graph(data, attributes=False), read_graph(Data(edge_index=PATH))
    assert bare.x is bare.enhancement is featureless.x is None
    assert featureless.feature_counts == (0,)


def test_the_edges_are_copied_and_dense_features_are_not(data):
    data.edge_weight = torch.ones(data.num_edges)
    data.edge_index = EdgeIndex(data.edge_index)
    graph, expected = read_graph(data), dense_adjacency(data).float()
    data.edge_index.as_tensor().zero_(), data.edge_weight.zero_()
    torch.testing.assert_close(graph.adjacency.to_dense(), expected)
    assert graph.x.value.data_ptr() == data.x.data_ptr()


@pytest.mark.parametrize("sparse_features", [False, True])
def test_the_default_dtype_does_not_matter(sparse_features):
    graphs = []
    for dtype in (torch.float64, torch.float32):
        torch.set_default_dtype(dtype)
        try:
            torch.manual_seed(0)
            graphs.append(read_graph(planted_graph(50, sparse_features=sparse_features)))
        finally:
            torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(*([g.x.to_dense(), g.adjacency.to_dense()] for g in graphs))


def test_data_made_under_inference_mode_serves_autograd(data):
    with torch.inference_mode():
        data.edge_weight = torch.ones(data.num_edges)
        graph = read_graph(data.clone())
    w = torch.ones(12, 2, requires_grad=True)
    (graph.adjacency @ (graph.x @ w)).sum().backward()
    assert w.grad.any()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (PATH, r"'data' must be a .*Data \(got Tensor\)"),
        (HeteroData(), "no nodes"),
        (sp.eye_array(3), "from_scipy_sparse_matrix"),
        (Data(edge_index=EdgeIndex(PATH, sparse_size=(3, 9))), "two sets.*HeteroData"),
        (Data(edge_index=PATH, x_s=X, x_t=X), "two sets.*HeteroData"),
        (Data(adj_t=torch.ones(2, 3).to_sparse()), "two sets.*HeteroData"),
        (Data(edge_index=PATH, edge_type=torch.arange(2)), "'data.edge_type'.*each of the 3"),
        (nx.DiGraph(), "from_networkx"),
        (Data(x=X, node_type=torch.tensor([0, 1])), "'data.node_type'.*each of the 4 nodes"),
        (Data(x=X, node_type=torch.tensor([0, 1, 1, -1])), "'data.node_type'.*found -1"),
        (Data(x=X / 0, edge_index=PATH), "'data.x' must be finite.*nan"),
        (Data(x=(X + 1) / 0, edge_index=PATH), "'data.x' must be finite.*inf"),
        (Data(x=(X / 0).to_sparse(), edge_index=PATH), "'data.x' must be finite"),
        (Data(x=X[:, :0], edge_index=PATH), r"at least one feature.*\[4, 0\]"),
        (Data(x=list("abcd"), edge_index=PATH), "'data.x' must be a numeric tensor"),
        (Data(x=X, edge_index=PATH, num_nodes=7), "4 rows.*is 7"),
        (Data(x=X, adj=torch.eye(4)), r"edge_index' is None.*\['adj'\]"),
        (Data(x=X, train_pos_edge_index=PATH), "edge_index' is None.*train_pos"),
        (Data(x=X[:3], edge_index=PATH % 3, weight=torch.ones(3)), "'data.weight'.*rename"),
        (Data(x=X, edge_index=PATH + 1), "node 4, but the graph has 4 nodes"),
        (Data(x=X, edge_index=PATH - 1), "node -1"),
        (Data(x=X, edge_index=PATH * 10**9), "node 3000000000"),
        (Data(x=X, edge_index=PATH.T), r"\[2, num_edges\] \(got \[3, 2\]\).*\.t\(\)"),
        (Data(x=X, edge_index=PATH.float()), r"integers.*\.long\(\)"),
        (
            Data(x=X, edge_index=PATH, edge_weight=-torch.ones(3)),
            "'edge_weight'.*-1.*relation.*exclude=",
        ),
        (Data(x=X, edge_index=PATH, edge_weight=torch.zeros(3) / 0), "'edge_weight'.*found nan"),
        (Data(x=X, edge_index=PATH, edge_weight=torch.ones(2)), "each of the 3 edges"),
    ],
)
def test_bad_input_is_refused_by_name(data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        read_graph(data)


@pytest.mark.parametrize("num_nodes", [None, 4 * 10**9])
def test_raw_ids_are_refused_before_any_allocation(num_nodes):
    with pytest.raises(ValueError, match=r"raw ids.*unique"):
        read_graph(Data(edge_index=PATH * 10**9, num_nodes=num_nodes))
