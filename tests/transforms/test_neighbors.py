import pytest
import torch
from torch.nn.functional import normalize

from pyg_danrl.ops.matrix import Dense, Sparse, unit_rows
from pyg_danrl.synthetic import planted_graph
from pyg_danrl.transforms import neighbors
from pyg_danrl.transforms.neighbors import nearest_keys, nearest_neighbors

LAYOUTS = pytest.mark.parametrize("layout", [Dense, Sparse.from_dense], ids=["dense", "sparse"])


@LAYOUTS
@pytest.mark.parametrize("query_layout", [Dense, Sparse.from_dense], ids=["dense", "sparse"])
@pytest.mark.parametrize("k", [3, 20])
def test_nearest_keys_are_exact_and_positive(layout, query_layout, k):
    queries, keys = (torch.randn(300, 100) * (torch.rand(300, 100) < 0.03)).split([50, 250])
    values, columns = (queries @ keys.T).topk(k)
    expected = torch.zeros(50, 250).scatter_(1, columns, values.relu())
    found = nearest_keys(query_layout(queries), layout(keys), k)
    torch.testing.assert_close(found.to_dense(), expected)
    assert (found.value > 0).all()


@LAYOUTS
def test_equal_rows_find_each_other_and_zero_rows_nothing(layout):
    x = torch.tensor([[1.0, 0]] * 4 + [[0, 0], [-1, 0], [0, 1], [0, 1]])
    found = nearest_neighbors(layout(x), 2)
    assert found.counts.tolist() == [2, 2, 2, 2, 0, 0, 1, 1]
    assert (found.row != found.col).all()
    assert nearest_neighbors(layout(x), 100).counts.tolist() == [3, 3, 3, 3, 0, 0, 1, 1]
    for few in (x[:1], x[4:5]):
        assert not len(nearest_neighbors(layout(few), 2).col)


def topics():
    data = planted_graph(3000, num_classes=50, num_features=600, signal=0.9, sparse_features=True)
    return unit_rows(Sparse.from_dense(data.x.to_dense()))


@pytest.mark.parametrize(
    ("make", "approximate"),
    [
        (lambda: Dense(normalize(torch.randn(3000, 8))), True),
        (topics, True),
        (lambda: Dense(normalize(torch.randn(3000, 200))), False),
    ],
    ids=["narrow", "sparse", "noise"],
)
def test_large_inputs_reach_the_promised_recall(monkeypatch, make, approximate):
    monkeypatch.setattr(neighbors, "EXACT_ROWS", 1000)
    monkeypatch.setattr(neighbors, "CELL_SIZE", 32)
    x, state = make(), torch.get_rng_state()
    assert (neighbors._approximate(x, 5) is not None) == approximate
    found = nearest_neighbors(x, 5)
    cosines = (x.to_dense() @ x.to_dense().T).fill_diagonal_(0)
    torch.testing.assert_close(found.value, cosines[found.row, found.col])
    assert found.counts.max() == 5
    assert (found.value >= cosines.topk(5).values[found.row, -1] - 1e-6).sum() > 0.9 * 5 * 3000
    assert torch.equal(state, torch.get_rng_state())
