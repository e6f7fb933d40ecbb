import pytest
import torch

from pyg_danrl.ops.matrix import Dense, Operator, Sparse, inverse, positions, row_blocks, unit_rows


@pytest.fixture(params=[0.0, 0.3])
def dense(request):
    return torch.randn(9, 7) * (torch.rand(9, 7) < request.param)


@pytest.mark.parametrize("store", [Dense, Sparse.from_dense])
def test_a_matrix_acts_as_its_dense_form(dense, store):
    matrix, index, scale = store(dense), torch.tensor([4, 0, 4, 8]), torch.rand(9)
    w = torch.randn(7, 3, dtype=torch.float64)
    torch.testing.assert_close(matrix @ w, dense.double() @ w)
    assert (matrix @ w[:, :0]).shape == (9, 0)
    torch.testing.assert_close(matrix.T.to_dense(), dense.T)
    torch.testing.assert_close(matrix.rows(index), dense[index])
    torch.testing.assert_close(Operator.rows(matrix, index), dense[index])
    torch.testing.assert_close(matrix.scale(scale).to_dense(), scale[:, None] * dense)
    for rows in (index, index[:0], slice(2, 5), slice(7, 20)):
        torch.testing.assert_close(matrix.select(rows).to_dense(), dense[rows])


def test_the_methods_that_only_a_sparse_matrix_has(dense):
    matrix, columns = Sparse.from_dense(dense), torch.rand(7)
    row, col = torch.cartesian_prod(torch.arange(9), torch.arange(7)).T
    assert torch.equal(matrix.contains(row, col), dense.flatten() != 0)
    torch.testing.assert_close(matrix.row_sums(), dense.sum(dim=1))
    torch.testing.assert_close(matrix.filter(matrix.value > 0).to_dense(), dense.relu())
    torch.testing.assert_close(matrix.scale(torch.ones(9), columns).to_dense(), dense * columns)
    other = Sparse.from_dense(dense.flip(0))
    torch.testing.assert_close((matrix + other).to_dense(), dense + dense.flip(0))
    assert torch.equal(matrix.at(row, col), dense.flatten())
    assert torch.equal(matrix.only_columns(torch.tensor([1, 5])).to_dense(), dense[:, [1, 5]])
    used, compact = matrix.compact()
    assert torch.equal(used, dense.any(dim=0).nonzero()[:, 0])
    assert torch.equal(compact.to_dense(), dense[:, used])
    grown = Sparse.from_dense(dense[:7]).grown(10).to_dense()
    assert torch.equal(grown, torch.nn.functional.pad(dense[:7], (0, 3, 0, 3)))


def test_lists_of_columns():
    matrix = Sparse.from_lists(torch.tensor([[2, -1, 0], [-1, -1, -1]]), 4)
    assert matrix.to_dense().tolist() == [[1, 0, 1, 0], [0, 0, 0, 0]]
    lists = torch.tensor([[3, -1, 0, 3], [0, 1, 1, -1]])
    assert matrix.has(lists).tolist() == [[False, False, True, False], [False] * 4]
    assert matrix.without(lists).tolist() == [[-1, -1, 3, -1], [-1, 0, 1, -1]]


@pytest.mark.parametrize("bound", [10, 10**9])
def test_positions_by_table_and_by_search(bound):
    wanted, among = torch.tensor([9, 2, 0, 5, 2]), torch.tensor([2, 5, 7])
    assert positions(wanted, among, bound).tolist() == [-1, 0, -1, 1, 0]
    assert positions(wanted, among[:0], bound).tolist() == [-1] * 5


@pytest.mark.parametrize("store", [Dense, Sparse.from_dense])
def test_unit_rows_of_any_scale(store):
    x = torch.tensor([[3.0, 0, -4]]) * torch.tensor([[1e30], [-1e-30], [1e-40], [0]])
    expected = torch.tensor([[0.6, 0, -0.8]]) * torch.tensor([[1], [-1], [1], [0]])
    before = x.clone()
    torch.testing.assert_close(unit_rows(store(x)).to_dense(), expected)
    assert torch.equal(x, before)


@pytest.mark.parametrize(("reduce", "merged"), [("sum", -5), ("amax", -2)])
def test_entries_are_sorted_and_merged(reduce, merged):
    row, col = torch.tensor([[1, 0, 1], [0, 1, 0]])
    matrix = Sparse.from_entries(row, col, torch.tensor([-2.0, 1, -3]), (2, 2), reduce)
    assert matrix.to_dense().tolist() == [[0, 1], [merged, 0]]


def test_a_transpose_cached_under_inference_mode_serves_autograd(dense):
    matrix, w = Sparse.from_dense(dense), torch.ones(9, 1, requires_grad=True)
    with torch.inference_mode():
        matrix.T @ w
    (matrix.T @ w).sum().backward()
    torch.testing.assert_close(w.grad[:, 0], dense.sum(dim=1))


def test_small_tools():
    assert inverse(torch.tensor([0.0, 4])).tolist() == [0, 0.25]
    assert row_blocks(5, 3, 6) == [slice(0, 2), slice(2, 4), slice(4, 5)]
