"""The nodes' vectors, whose inner products are signals: features, embeddings and factors."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pyg_danrl.data.graph import Graph, Relation
from pyg_danrl.inputs.features import FeatureBasis, components
from pyg_danrl.inputs.structure import random_rows
from pyg_danrl.ops.linalg import orthonormalize, principal_axes
from pyg_danrl.ops.matrix import Matrix, Sparse, inverse
from pyg_danrl.ops.search import InvertedFile

SMOOTHING_STEPS = 5
RANKS = (16, 64, 256)  # Of the low-rank approximations. Graphs differ in which serves best.
LOW_RANK_ENTRIES = 2**24  # Nodes times the largest rank, which bounds their cost.
NODES_PER_RANK = 8  # A higher rank would copy the edges, and tell nothing of missing ones.
ITERATIONS = 5


@dataclass(frozen=True, eq=False)
class Features:
    """Some nodes' features. Without any, both parts have no columns."""

    components: Tensor  # Unit rows.
    sparse: Sparse  # The scaled sparse columns, which say more than their components do.

    @classmethod
    def read(cls, x: Matrix | None, node_type: Tensor, basis: FeatureBasis | None) -> Self:
        width = len(basis.scaler.sparse_columns) if basis else 0
        if basis and x and width:
            sparse = basis.scaler(x, node_type)[1]
        else:
            sparse = Sparse.from_lists(node_type.new_zeros(len(node_type), 0), width)
        return cls(components(basis, x, node_type), sparse)

    def select(self, nodes: Tensor) -> Self:
        return type(self)(self.components[nodes], self.sparse.select(nodes))


@dataclass(frozen=True, eq=False)
class Embeddings:
    """Features, smoothed over all relations by personalised PageRank. Without any, no columns."""

    z: Tensor  # Unit rows, in half precision.
    index: InvertedFile

    @classmethod
    def fit(cls, graph: Graph, features: Features, smoothing: float) -> Self:
        z = x = features.components
        if x.size(1):
            # Weights may be noise. They enter only through paths, which the ranker can ignore.
            edges = graph.adjacency.pattern()
            damping = (edges.counts + 1).float().rsqrt()
            step = edges.scale(smoothing * damping, damping).to(x.dtype)
            loops = (smoothing * damping.square()[:, None]).to(x.dtype)
            for _ in range(SMOOTHING_STEPS):
                z = (step @ z).addcmul_(z, loops).add_(x, alpha=1 - smoothing)
            for rows in z.split(2**12):
                rows.copy_(normalize(rows.float()))
        return cls(z, InvertedFile.fit(z))

    def unseen(self, edges: Sparse, features: Features) -> Tensor:
        """Those of nodes outside the graph, whose features count as one more neighbour."""
        return normalize(features.components.float() + edges @ self.z)


@dataclass(frozen=True, eq=False)
class LowRank:
    """Approximates N, a relation divided by the roots of both ends' degrees.

    With V its leading right singular vectors, that is N V Vᵀ. An undirected relation gets
    N V Λ⁻¹ Vᵀ N, which is symmetric even where V has not converged. Both are scaled back by the
    degrees, and are ``(edges @ left) @ right.T`` for a source with these ``edges``.
    """

    left: Tensor
    right: Tensor

    @classmethod
    def fit(cls, relation: Relation, seed: int) -> Self:
        """By subspace iteration. With the same ``seed``, a like graph gets like factors."""
        edges, n = relation.matrix.pattern(), relation.matrix.num_cols
        reached, matrix = edges.select(edges.counts.nonzero()[:, 0]).compact()
        roots = matrix.col.bincount(minlength=len(reached)).float().sqrt()[:, None]
        matrix = matrix.scale(matrix.counts.float().rsqrt(), 1 / roots[:, 0])
        transposed = matrix.T if relation.directed else matrix
        rank = min(max(LOW_RANK_ENTRIES // max(len(reached), 1), RANKS[0]), RANKS[-1])
        rank = min(rank, min(matrix.shape) // NODES_PER_RANK + 1)
        basis = random_rows(n, rank, seed, edges.device)[reached].float()
        for _ in range(ITERATIONS):
            basis = orthonormalize(transposed @ (matrix @ basis))

        image = matrix @ basis
        if relation.directed:
            basis = right = basis @ principal_axes(image.T @ image, basis.size(1))[1]
        else:
            values, axes = torch.linalg.eigh((basis.T @ image).cpu().double())
            order = values.abs().argsort(descending=True)
            values, axes = values[order].to(basis), axes[:, order].to(basis)
            # Dividing by a small eigenvalue would only magnify what has not converged.
            axes = axes * (values.abs() / (values.square() + 0.01)).sqrt()
            basis, right = basis @ axes, image @ (axes * values.sign())
        table = basis.new_zeros(n, basis.size(1))
        left = table.index_copy(0, reached, basis * inverse(roots))
        return cls(left, table.index_copy_(0, reached, right * roots))
