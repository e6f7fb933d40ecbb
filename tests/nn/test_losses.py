import torch
from helpers import assert_same_gradients

from pyg_danrl.nn import losses


def test_chunked_walk_scores_are_the_plain_product(monkeypatch):
    monkeypatch.setattr(losses, "_CHUNK_NODES", 10)
    z = torch.randn(9, 3, dtype=torch.float64, requires_grad=True)
    walks, weights = torch.randint(9, (7, 4)), torch.randn(7, 4, 4)
    scores, expected = losses.WalkScores.apply(z, walks), z[walks] @ z[walks].mT
    assert_same_gradients((weights * scores).sum(), (weights * expected).sum(), [z])
