import pytest
import scipy.sparse as sp
import torch

from pyg_danrl import linalg


@pytest.mark.parametrize("block_entries", [1, 10, 2**20])
@pytest.mark.parametrize("steps", [0, 1, 4])
def test_iterating_in_blocks_equals_the_dense_recurrence(monkeypatch, block_entries, steps):
    monkeypatch.setattr(linalg, "_BLOCK_ENTRIES", block_entries)
    dense = torch.rand(11, 11, dtype=torch.float64) * (torch.rand(11, 11) < 0.3)
    dense[4:8] = 0
    z, source = torch.randn(2, 11, 3, dtype=torch.float64)
    found = linalg.Matrix(sp.csr_array(dense.numpy()), torch.float64).iterate(z, source, steps)
    for _ in range(steps):
        z = dense @ z + source
    torch.testing.assert_close(found, z)
