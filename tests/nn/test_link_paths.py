"""Path counts, against dense products."""

import pytest
import torch
from torch.testing import assert_close

from pyg_danrl.nn.links.reach import Reach
from pyg_danrl.nn.links.steps import Step
from pyg_danrl.ops.matrix import Sparse


# The sizes choose among its ways to count: from the sources, from the targets, or over all edges.
@pytest.mark.parametrize("num_targets", [1, 40, None])
@pytest.mark.parametrize("num_sources", [1, 100])
@pytest.mark.parametrize("length", [2, 3])
def test_path_counts_are_those_of_dense_products(length, num_sources, num_targets):
    a = torch.rand(300, 300) * (torch.rand(300, 300) < 0.01)
    a[:150, 7] = a[7, 150:] = 1  # A hub, of which no edge may be cut.
    matrix, factors = Sparse.from_dense(a), torch.rand(300)
    step = Step(matrix, matrix.T, "reverse")
    sources = torch.arange(200, 200 + num_sources)
    expected = a[sources] @ (factors[:, None] * a).matrix_power(length - 1)
    targets = expected.sum(dim=0).topk(num_targets or 300).indices.sort().values

    reach = Reach.of_rows(matrix.select(sources))
    for _ in range(length - 2):
        reach = reach.follow(step, factors)
    reach = reach.follow(step, factors, targets if num_targets else None)
    pairs = torch.cartesian_prod(torch.arange(num_sources), targets).T
    assert expected[*pairs].any()
    assert_close(reach.at(*pairs), expected[*pairs])
