"""The leading components of the features, in the directions that linked nodes share most."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pyg_danrl.data.graph import Graph
from pyg_danrl.inputs.scaling import Scaler
from pyg_danrl.ops.linalg import orthonormalize, principal_axes
from pyg_danrl.ops.matrix import Matrix, Sparse, row_blocks
from pyg_danrl.ops.search import top_k

SAMPLE_ROWS = 20_000  # More rows hardly move the leading components.
SAMPLE_ENTRIES = 2**19  # Edges of those rows, which bound the cost on dense graphs.
EMPHASIS = 0.2  # The power of its variance by which a component is weighted.
ITERATIONS = 4  # With fewer, the later components of wide features are noisy.
FEW_EDGES = 2  # Nodes with more need no attribute neighbours.
NUM_NEIGHBORS = 10
NEIGHBOR_WEIGHT = 0.05  # Together they count half as much as one edge.
SEARCH_ENTRIES = 2**26  # Cosines that the search for them computes, which bounds its cost.


@dataclass(frozen=True, eq=False)
class FeatureBasis:
    """Maps raw features to their components."""

    scaler: Scaler
    directions: Tensor  # [scaler.width, rank], in half precision
    centre: Tensor  # [rank]

    @classmethod
    def fit(cls, graph: Graph, rank: int, edges: Sparse | None = None) -> Self | None:
        """The principal components of a sample of nodes, each averaged over any ``edges``.

        It is ``None`` if there are no features, or only constant ones.
        """
        if graph.x is None or not graph.settings.psi or not (scaler := Scaler.fit(graph)).width:
            return None
        nodes = torch.arange(graph.num_nodes, device=graph.device)
        used, average = _sample_neighborhoods(edges or Sparse.one_hot(nodes, len(nodes)))
        dense, sparse = scaler(graph.x.select(used), graph.node_type[used])
        present = (sparse.counts > 0) | dense.any(dim=1)
        mean = torch.cat([dense.sum(dim=0), sparse.T.row_sums()]) / present.sum().clamp(min=1)
        dense, totals = average @ dense, average @ present[:, None].float()

        # Products with average @ ([dense | sparse] - mean), which would fill up if it were formed.
        def project(basis: Tensor) -> Tensor:
            on_dense, on_sparse = basis.tensor_split([dense.size(1)])
            rows = (average @ (sparse @ on_sparse)).addmm_(dense, on_dense)
            return rows.addmm_(totals, mean[None] @ basis, alpha=-1)

        def project_back(rows: Tensor) -> Tensor:
            basis = torch.cat([dense.T @ rows, sparse.T @ (average.T @ rows)])
            return basis.addmm_(mean[:, None], totals.T @ rows, alpha=-1)

        if scaler.width <= rank:  # All columns are kept, so they need only be put in order.
            basis, emphasis = torch.eye(scaler.width).to(mean), 0.0
        else:
            basis, emphasis = torch.randn(scaler.width, rank).to(mean), EMPHASIS
            for _ in range(ITERATIONS):
                basis = orthonormalize(project_back(project(basis)))
        rows = project(basis)
        squares, axes = principal_axes(rows.T @ rows, basis.size(1))
        directions = (basis @ axes * (squares / squares[0].clamp(min=1e-30)) ** emphasis).half()
        return cls(scaler, directions, mean @ directions.float())

    def __call__(self, x: Matrix, node_type: Tensor) -> Tensor:
        """Unit rows in half precision, and zeros for nodes without features."""
        directions, width = self.directions.float(), self.scaler.dense_width
        result = self.directions.new_empty(x.shape[0], directions.size(1))
        for rows in row_blocks(x.shape[0], width + directions.size(1)):
            dense, sparse = self.scaler(x.select(rows), node_type[rows])
            block = (sparse @ directions[width:]).addmm_(dense, directions[:width])
            # Centring would make all nodes without features alike.
            present = (sparse.counts > 0) | dense[:, -1:].any(dim=1)
            result[rows] = normalize(block.sub_(self.centre)).mul_(present[:, None])
        return result


def components(basis: FeatureBasis | None, x: Matrix | None, node_type: Tensor) -> Tensor:
    """``basis(x)``. Without ``x`` the rows are zero, and without a basis they are empty."""
    if basis and x:
        return basis(x, node_type)
    return node_type.new_zeros(len(node_type), len(basis.centre) if basis else 0, dtype=torch.half)


def has_features(features: Tensor) -> Tensor:
    """Whether each row of components is other than zero, which its first few entries tell."""
    return features[:, :8].any(dim=1)


def attribute_neighbors(features: Tensor, edges: Sparse, keys: Tensor, k: int | None) -> Sparse:
    """Weak links from the nodes with few ``edges`` to the most similar of a sample of ``keys``."""
    lonely = ((edges.counts <= FEW_EDGES) & has_features(features)).nonzero()[:, 0]
    stride = max(len(lonely), 2**12) * len(keys) // SEARCH_ENTRIES + 1
    count = (k or NUM_NEIGHBORS) + 1  # The first may be the node itself.
    cosines, found = top_k(features[lonely].float(), keys[::stride].float(), count)
    row, place = (cosines > 0).nonzero().T
    value = cosines.new_full(row.shape, NEIGHBOR_WEIGHT)
    return Sparse.from_entries(lonely[row], found[row, place] * stride, value, edges.shape)


def _sample_neighborhoods(edges: Sparse) -> tuple[Tensor, Sparse]:
    """Some nodes, and a matrix whose rows each average one of them with its neighbours."""
    sample = torch.randperm(edges.shape[0], device=edges.device)[:SAMPLE_ROWS]
    sample = sample[: 1 + int((edges.counts[sample].cumsum(0) < SAMPLE_ENTRIES).sum())]
    rows = edges.select(sample) + Sparse.one_hot(sample, edges.num_cols)
    damping = (edges.counts + 1).float().rsqrt()
    rows = rows.with_values(torch.ones_like(rows.col, dtype=torch.float32))
    return rows.scale(damping[sample], damping).compact()
