import numpy as np
import pytest
import scipy.sparse as sp
import torch

from pyg_danrl import neighbors
from pyg_danrl.linalg import to_array, unit_rows


def test_blocks_do_not_change_the_result(monkeypatch):
    x = unit_rows(torch.randn(200, 5).numpy())
    whole = neighbors.nearest_neighbors(x, 3).toarray()
    monkeypatch.setattr(neighbors, "_BLOCK_ENTRIES", 1)
    np.testing.assert_allclose(neighbors.nearest_neighbors(x, 3).toarray(), whole)


@pytest.mark.parametrize("kind", ["narrow", "wide", "sparse"])
def test_the_approximate_search_finds_most_true_neighbours(monkeypatch, kind):
    x = torch.randn(4000, 8) @ torch.randn(8, 20 if kind == "narrow" else 300)
    x = unit_rows(sp.csr_array((x * (x > 3)).numpy()) if kind == "sparse" else x.numpy())
    exact = neighbors.nearest_neighbors(x, 5)
    monkeypatch.setattr(neighbors, "MAX_EXACT_WORK", 0)
    found = neighbors.nearest_neighbors(x, 5)

    assert (found * exact).nnz / exact.nnz > 0.9
    assert not found.diagonal().any()
    row, col = found.nonzero()
    cosines = (to_array(x)[row] * to_array(x)[col]).sum(axis=1)
    np.testing.assert_allclose(found[row, col], cosines, atol=1e-5)
    assert (found != neighbors.nearest_neighbors(x, 5)).nnz == 0
