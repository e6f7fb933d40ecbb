import pytest
import torch

from pyg_danrl.ops.linalg import (
    least_squares,
    nearest_rotation,
    orthonormalize,
    principal_axes,
    right_singular_vectors,
)
from pyg_danrl.ops.matrix import Dense


def test_the_leading_singular_vectors_are_found_in_order():
    left, right = (torch.linalg.qr(torch.randn(rows, 40)).Q for rows in (300, 200))
    found = right_singular_vectors(Dense(left * 0.8 ** torch.arange(40) @ right.T), 5, iterations=3)
    torch.testing.assert_close((found.T @ right[:, :5]).abs(), torch.eye(5), atol=1e-3, rtol=0)


@pytest.mark.parametrize(("rank", "width"), [(0, 200), (2, 200), (2, 3)])
def test_directions_that_do_not_exist_are_zero(rank, width):
    matrix = torch.randn(50, rank) @ torch.randn(rank, width)
    found = right_singular_vectors(Dense(matrix), 5, iterations=2)
    torch.testing.assert_close(matrix @ found @ found.T, matrix, atol=1e-2, rtol=0)
    assert not found[:, rank:].any()


@pytest.mark.parametrize("height", [10, 500])
def test_orthonormal_columns_span_the_given_ones(height):
    columns = torch.randn(height, 4) * torch.tensor([1, 3, 10, 30])
    basis = orthonormalize(columns)
    torch.testing.assert_close(basis.T @ basis, torch.eye(4), atol=1e-3, rtol=0)
    torch.testing.assert_close(basis @ (basis.T @ columns), columns, atol=1e-2, rtol=1e-3)


def test_the_nearest_rotation_undoes_one():
    rows, rotation = torch.randn(50, 4), torch.linalg.qr(torch.randn(4, 4)).Q
    torch.testing.assert_close(nearest_rotation(rows.T @ (rows @ rotation)), rotation)


def test_many_equal_rows_leave_the_basis_bounded():
    columns = torch.randn(3, 20)[torch.arange(200_000) % 3]
    basis = orthonormalize(columns)
    assert torch.linalg.matrix_norm(basis.double(), 2) < 1.5
    assert not orthonormalize(torch.zeros(5, 3)).any()


def test_principal_axes_are_sorted_and_filled_up_with_zeros():
    values, axes = principal_axes(torch.diag(torch.tensor([1.0, 0, 3])), 4)
    assert values.tolist() == [3, 1, 0, 0]
    assert axes.abs().tolist() == [[0, 1, 0, 0], [0, 0, 0, 0], [1, 0, 0, 0]]


def test_least_squares_is_ridge_regression():
    x, y = torch.randn(2, 30, 4, dtype=torch.float64)
    expected = torch.linalg.solve(x.T @ x + 3 * torch.eye(4), x.T @ y)
    torch.testing.assert_close(least_squares(x, y, 3), expected, atol=1e-5, rtol=0)
