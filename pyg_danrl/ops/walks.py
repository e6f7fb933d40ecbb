"""Random walks and negative samples. Like Node2Vec's, they are drawn on the CPU."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from pyg_danrl.ops.matrix import Sparse, inverse
from pyg_danrl.ops.modes import plain_mode

try:
    import torch_cluster
except (ImportError, OSError, RuntimeError):  # A build for another torch raises the last two.
    torch_cluster = None


class RandomWalker:
    """First-order walks that step in proportion to edge weight. An isolated node stays put.

    torch-cluster draws them if it is installed and all edges weigh the same.
    """

    def __init__(self, adjacency: Sparse) -> None:
        edges = adjacency.to(torch.device("cpu"))
        self.rowptr, self.col = edges.rowptr, edges.col
        self.thresholds: Tensor | None = None
        if not edges.is_uniform:
            edges = edges.to(torch.float64)
            shares = edges.scale(inverse(edges.row_sums())).value
            self.thresholds = torch.cat([shares.new_zeros(1), shares.cumsum(0)])

    def __call__(self, start: Tensor, num_steps: int) -> Tensor:
        """One walk from each start node, of shape ``[len(start), num_steps + 1]``."""
        start = start.cpu().contiguous()
        # torch-cluster checks no bounds, and aborts the process if there is nothing to do.
        if len(start) and not 0 <= start.min() <= start.max() < len(self.rowptr) - 1:
            raise IndexError(f"Walks must start at nodes from 0 to {len(self.rowptr) - 2}")
        if 0 in (len(start), num_steps, len(self.col)):
            return start[:, None].repeat(1, num_steps + 1)
        if torch_cluster and self.thresholds is None:
            # The kernel of torch_cluster.random_walk, which would rebuild the CSR in every call.
            random_walk = torch.ops.torch_cluster.random_walk
            with _float32_by_default():
                return random_walk(self.rowptr, self.col, start, num_steps, 1.0, 1.0)[0]
        walk = [start]
        for _ in range(num_steps):
            walk.append(self._step(walk[-1]))
        return torch.stack(walk, dim=1)

    def _step(self, node: Tensor) -> Tensor:
        first, end = self.rowptr[node], self.rowptr[node + 1]
        draw = torch.rand(len(node), dtype=torch.float64)
        if self.thresholds is None:
            edge = first + (draw * (end - first)).long()
        else:
            edge = (
                torch.searchsorted(self.thresholds, self.thresholds[first] + draw, right=True) - 1
            )
        return self.col[edge.minimum(end - 1)].where(end > first, node)


class NodeSampler:
    """Draws nodes in proportion to their weights, or evenly if all of those are 0."""

    def __init__(self, weights: Tensor) -> None:
        weights = weights.cpu().double()
        self.thresholds = (weights if weights.any() else weights + 1).cumsum(0)

    def __call__(self, count: int) -> Tensor:
        draws = torch.rand(count, dtype=torch.float64) * self.thresholds[-1]
        return torch.searchsorted(self.thresholds[:-1], draws, right=True)


class WalkSampler:
    """Turns a batch of nodes into ``(pos_rw, neg_rw)``. Workers get this, and not the model.

    ``pos_rw`` holds ``walks_per_node`` whole walks from each node of the batch. ``neg_rw`` has a
    row for each of those nodes: the node, then its draws from ``degree ** noise_power``.
    """

    def __init__(
        self,
        adjacency: Sparse,
        walk_length: int,
        walks_per_node: int,
        num_negative_samples: int,
        noise_power: float = 0.0,
    ) -> None:
        self.walker = RandomWalker(adjacency)
        self.noise = NodeSampler(adjacency.row_sums() ** noise_power)
        self.walk_length = walk_length
        self.walks_per_node = walks_per_node
        self.num_negative_samples = num_negative_samples

    @plain_mode()
    def __call__(self, batch: Sequence[int] | Tensor) -> tuple[Tensor, Tensor]:
        batch = torch.as_tensor(batch, dtype=torch.long, device="cpu")
        return self.walker(batch.repeat(self.walks_per_node), self.walk_length - 1), self.negatives(
            batch
        )

    def negatives(self, batch: Tensor) -> Tensor:
        shape = len(batch), self.num_negative_samples
        return torch.cat([batch[:, None], self.noise(shape[0] * shape[1]).view(shape)], dim=1)


@contextmanager
def _float32_by_default() -> Iterator[None]:
    """torch-cluster draws numbers of the default type, and reads them as float32."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(default)
