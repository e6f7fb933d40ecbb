import networkx as nx
import numpy as np
import pytest
import torch
import torch_geometric.transforms as T
from helpers import dense_adjacency, extension, messy_graphs
from hypothesis import given
from torch_geometric.data import Data, HeteroData
from torch_geometric.utils import from_networkx

from pyg_danrl import DANRLANE, MMDW, AttributeEnhancedAdjacency, EnhancedAdjacency
from pyg_danrl.graph import read_graph, read_nodes
from pyg_danrl.linalg import to_array

PATH = torch.tensor([[0, 1, 2], [1, 2, 3]])
X = torch.arange(8.0).view(4, 2)


def adjacency(data):
    return torch.from_numpy(read_graph(data, needs_x=False).adjacency.toarray())


@given(messy_graphs())
def test_any_edge_list_reads_as_its_simple_undirected_graph(data):
    torch.testing.assert_close(adjacency(data), dense_adjacency(data))


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_coo, "torch_sparse"])
@pytest.mark.parametrize("weighted", [False, True])
def test_adj_t_reads_as_its_edges(data, layout, weighted):
    if layout == "torch_sparse":
        extension("torch_sparse")
        layout = None
    data.edge_index = torch.cat([data.edge_index, data.edge_index[:, :50]], dim=1)
    data.edge_weight = data.edge_index.sum(dim=0) + 1.0 if weighted else None
    expected = dense_adjacency(data)
    if weighted and layout:  # PyG adds up the repeats as it converts.
        data = T.RemoveDuplicatedEdges(reduce="max")(data)
    converted = T.ToSparseTensor(layout=layout)(data)
    assert converted.edge_index is None
    torch.testing.assert_close(adjacency(converted), expected)


def test_edge_index_wins_over_a_stale_adj_t(data):
    data = T.ToSparseTensor(remove_edge_index=False, layout=torch.sparse_csr)(data)
    data.edge_index = data.edge_index[:, :10]
    torch.testing.assert_close(adjacency(data), dense_adjacency(data))


@pytest.mark.parametrize(
    "convert",
    [
        *(lambda x, t=t: x.to(t) for t in (torch.uint8, torch.long, torch.half, torch.bfloat16)),
        torch.Tensor.double,
        torch.Tensor.numpy,
        torch.Tensor.to_sparse,
        torch.Tensor.to_sparse_csr,
        torch.Tensor.to_sparse_csc,
        lambda x: x.T.contiguous().T,
        lambda x: x.clone().requires_grad_(),
    ],
)
def test_features_of_any_type_read_alike(convert):
    x = read_graph(Data(x=convert(X), edge_index=PATH)).x
    np.testing.assert_array_equal(to_array(x), X.numpy())


def test_isolated_nodes_at_the_end_are_counted_from_the_labels():
    assert adjacency(Data(edge_index=PATH, y=torch.zeros(9))).shape == (9, 9)


def test_from_networkx_with_scalar_features():
    graph = nx.path_graph(["a", "b", "c", "d"])
    nx.set_node_attributes(graph, dict(zip(graph, [3, 1, 4, 1], strict=True)), "x")
    read = read_graph(from_networkx(graph))
    assert read.x.tolist() == [[3], [1], [4], [1]]
    assert read.edges()[0].tolist() == PATH.tolist()


def test_from_networkx_keeps_its_weights():
    graph = nx.les_miserables_graph()
    np.testing.assert_array_equal(adjacency(from_networkx(graph)), nx.to_numpy_array(graph))


@pytest.mark.parametrize("key", ["edge_label", "label"])
@pytest.mark.parametrize("split_labels", [False, True])
def test_a_leaky_split_is_known_under_any_key(data, key, split_labels):
    train = T.RandomLinkSplit(key=key, split_labels=split_labels)(data)[0]
    with pytest.raises(ValueError, match="is_undirected=True"):
        read_graph(train)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8])
def test_masks_read_as_their_indices(dtype):
    assert read_nodes(torch.tensor([0, 0, 1, 1], dtype=dtype), 4, "batch").tolist() == [2, 3]


@pytest.mark.parametrize(
    "entry", [DANRLANE, EnhancedAdjacency.from_data, AttributeEnhancedAdjacency()]
)
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (PATH, r"'data' must be a .*Data \(got Tensor\)"),
        (HeteroData(), "HeteroData.*to_homogeneous"),
        (Data(edge_index=PATH), "'data.x' is None.*MMDW"),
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
        (Data(x=X, edge_index=PATH * 10**9), "node 1000000000"),
        (Data(x=X, edge_index=PATH.T), r"\[2, num_edges\] \(got \[3, 2\]\).*\.t\(\)"),
        (Data(x=X, edge_index=PATH.float()), r"integers.*\.long\(\)"),
        (Data(x=X, edge_index=PATH, edge_weight=-torch.ones(3)), "'edge_weight'.*found -1"),
        (Data(x=X, edge_index=PATH, edge_weight=torch.zeros(3) / 0), "'edge_weight'.*found nan"),
        (Data(x=X, edge_index=PATH, edge_weight=torch.ones(2)), "each of the 3 edges"),
    ],
)
def test_bad_input_is_refused_by_name(entry, data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        entry(data)


@pytest.mark.parametrize("num_nodes", [None, 4 * 10**9])
def test_raw_ids_are_refused_before_any_allocation(num_nodes):
    with pytest.raises(ValueError, match=r"raw ids.*unique"):
        MMDW(Data(edge_index=PATH * 10**9, num_nodes=num_nodes), eta=0)
