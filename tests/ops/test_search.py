import pytest
import torch
from pretend import pretend_device
from torch.nn.functional import normalize

from pyg_danrl.ops.matrix import Sparse
from pyg_danrl.ops.search import InvertedFile, top_k


def mixtures(n, width=16, rank=6):
    return normalize(torch.randn(n, rank) @ torch.randn(rank, width))


@pytest.mark.parametrize(("height", "width", "k"), [(0, 5, 2), (1, 70_003, 7), (900, 5003, 30)])
def test_top_k_matches_the_full_product(height, width, k):
    queries, keys = torch.randn(height, 4), torch.randn(width, 4)
    full, allowed = queries @ keys.T, torch.rand(width) < 0.8
    scores, columns = top_k(queries, keys, k, Sparse.from_dense(full > 6), allowed)
    expected = full.masked_fill((full > 6) | ~allowed, -torch.inf).topk(k).values
    torch.testing.assert_close(scores, expected)
    torch.testing.assert_close(full.gather(1, columns), scores)
    torch.testing.assert_close(top_k(queries, keys, k)[0], full.topk(k).values)


def test_top_k_marks_rows_that_run_out():
    barred = Sparse.from_dense(torch.tensor([[1.0, 0, 1]]))
    scores, columns = top_k(torch.ones(1, 1), torch.ones(3, 1), 4, barred)
    assert (scores.tolist(), columns.tolist()) == ([[1] + [-torch.inf] * 3], [[1, -1, -1, -1]])


def test_cells_find_most_neighbours_however_queries_are_batched():
    keys, state = mixtures(10_000), torch.get_rng_state()
    index, queries = InvertedFile.fit(keys, 200), keys[:100]
    scores, columns = index.search(queries, keys, 10)
    assert len(index.centroids) == 50
    assert (scores >= top_k(queries, keys, 10)[0][:, -1:] - 1e-6).float().mean() > 0.9
    torch.testing.assert_close((queries @ keys.T).gather(1, columns), scores)
    singly = [index.search(query, keys, 10)[0] for query in queries.split(1)]
    torch.testing.assert_close(torch.cat(singly), scores)
    assert index.search(queries[:0], keys, 10)[1].shape == (0, 10)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(("cell_size", "probes"), [(500, 6), (50, 99)])
def test_the_search_is_exact_when_it_would_read_every_cell(cell_size, probes):
    keys = normalize(torch.randn(1000, 16))
    found = InvertedFile.fit(keys, cell_size).search(keys[:5], keys, 5, probes)
    torch.testing.assert_close(found, top_k(keys[:5], keys, 5))


def test_cells_that_run_out_give_no_key_twice():
    keys = mixtures(400)
    scores, columns = InvertedFile.fit(keys, 10).search(keys[:9], keys, 300)
    assert torch.equal(columns < 0, scores == -torch.inf)
    assert all(len(row[row >= 0].unique()) == (row >= 0).sum() < 300 for row in columns)


def test_equal_and_zero_keys_are_found():
    keys = torch.cat([torch.eye(4)[:1].repeat(500, 1), torch.zeros(500, 4), -torch.eye(4)])
    scores, columns = InvertedFile.fit(keys, 20).search(keys[[0, -1]], keys, 40)
    assert scores[:, 0].tolist() == [1, 1]
    assert [len(set(row) - {-1}) for row in columns.tolist()] == [40, 40]


def test_the_search_stays_on_the_device():
    keys = mixtures(1000)
    with pretend_device(float64=False) as device:
        moved = keys.to(device)
        columns = InvertedFile.fit(moved, 50).search(moved[:5], moved, 3)[1]
        assert columns.device == device
        columns = columns.cpu()
    assert torch.equal(columns, InvertedFile.fit(keys, 50).search(keys[:5], keys, 3)[1])
