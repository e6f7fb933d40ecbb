import numpy as np
import pytest
import scipy.sparse as sp
import torch
from helpers import users_and_films
from torch_geometric.data import Data, HeteroData

from pyg_danrl.data.features import read_features
from pyg_danrl.data.reader import read_graph
from pyg_danrl.ops.matrix import Dense, Sparse

PATH = torch.tensor([[0, 1, 2], [1, 2, 3]])
X = torch.arange(8.0).view(4, 2)


@pytest.mark.parametrize(
    "convert",
    [
        *(lambda x, t=t: x.to(t) for t in (torch.uint8, torch.long, torch.half, torch.bfloat16)),
        torch.Tensor.double,
        torch.Tensor.numpy,
        sp.csr_matrix,
        sp.coo_array,
        lambda x: sp.lil_array(x.numpy().astype(np.uint16)),
        lambda x: x.to_sparse(1),
        torch.Tensor.to_sparse,
        torch.Tensor.to_sparse_csr,
        torch.Tensor.to_sparse_csc,
        lambda x: x.T.contiguous().T,
        lambda x: x.clone().requires_grad_(),
    ],
)
def test_features_of_any_type_read_alike(convert):
    x = read_graph(Data(x=convert(X), edge_index=PATH)).x
    np.testing.assert_array_equal(x.to_dense(), X.numpy())


@pytest.mark.parametrize(
    ("x", "dtype"),
    [
        (X.half(), torch.float32),
        (X.long(), torch.float32),
        (X.double(), torch.float64),
        (X.long() + 2**40, torch.float64),
    ],
)
def test_float64_is_used_only_where_the_input_needs_it(x, dtype):
    assert read_features(x, "x").value.dtype == dtype


def test_mostly_zero_features_become_sparse():
    assert isinstance(read_features(torch.eye(5).bool(), "x"), Sparse)
    assert isinstance(read_features(X, "x"), Dense)


def test_the_advice_for_nan_is_the_median_and_it_runs():
    x = torch.tensor([[49.0], [50], [51], [torch.nan]])
    with pytest.raises(ValueError, match="median") as error:
        read_features(x, "x")
    filled = eval(str(error.value).partition("x = ")[2], {"x": x})
    assert read_features(filled, "x").value[3] == 50


@pytest.mark.parametrize("dtype", [torch.float32, torch.long])
@pytest.mark.parametrize("user_width", [0, 1, 2])
def test_each_node_type_has_its_own_columns(dtype, user_width):
    data = users_and_films(2, 2, 3)
    data["film"].x = torch.tensor([[1, 2], [3, 4]], dtype=dtype)
    if user_width:
        data["user"].x = torch.full((2, user_width), 7, dtype=dtype)
    graph = read_graph(data.to_homogeneous())
    user = [7] * user_width + [0] * (4 - user_width)
    assert graph.x.to_dense().tolist() == [user, user, [0, 0, 1, 2], [0, 0, 3, 4]]
    assert graph.feature_counts == (2, 2)


def test_each_type_of_a_hetero_data_has_its_own_features_or_none():
    data = users_and_films()
    data["tag"].x, data["film"].x = torch.randn(5, 2), torch.randn(25, 3).to_sparse()
    graph = read_graph(data)
    blocks = torch.zeros(40, 0), data["film"].x.to_dense(), data["tag"].x
    assert graph.feature_counts == (0, 3, 2)
    assert torch.equal(graph.x.to_dense(), torch.block_diag(*blocks))


def test_a_lone_types_dense_features_are_not_copied():
    data = HeteroData(paper={"x": X})
    assert read_graph(data).x.value.data_ptr() == X.data_ptr()


def test_nan_in_a_part_of_a_type_is_no_filler():
    x = torch.tensor([[1.0], [torch.nan], [1]])
    with pytest.raises(ValueError, match="NaN"):
        read_graph(Data(x=x, node_type=torch.tensor([0, 0, 1])))


@pytest.mark.parametrize(
    ("types", "names"), [(list("uaua"), ("a", "u")), (torch.tensor([2000, 1000] * 2), (1000, 2000))]
)
def test_types_are_numbered_in_sorted_order(types, names):
    graph = read_graph(Data(x=X, node_type=types))
    assert (graph.node_type.tolist(), graph.type_names, graph.x.shape) == (
        [1, 0, 1, 0],
        names,
        (4, 4),
    )
