"""The nodes' vectors, whose inner products are signals: features, embeddings and factors."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from pyg_danrl.data.graph import Graph, Relation
from pyg_danrl.inputs.features import FeatureBasis, components
from pyg_danrl.inputs.propagation import Inputs
from pyg_danrl.inputs.start import block_weights, hidden_edges, mapped, starting_map
from pyg_danrl.ops.linalg import least_squares, orthonormalize, principal_axes
from pyg_danrl.ops.matrix import Matrix, Sparse, inverse
from pyg_danrl.ops.search import InvertedFile

SAMPLE_SIZE = 2048  # Nodes on which embeddings are regressed on features.
RANKS = (16, 64, 256)  # Of the low-rank approximations. Graphs differ in which serves best.
LOW_RANK_ENTRIES = 2**24  # Nodes times the largest rank, which bounds their cost.
ITERATIONS = 5
REFINE = 1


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
    """Those that ``DANRLANE`` starts from, and what is needed to follow a changed graph."""

    inputs: Inputs  # Without their features, which the model holds.
    start: Tensor
    z: Tensor  # Unit rows, in half precision.
    from_features: Tensor  # Maps components to embeddings, for unseen nodes.
    index: InvertedFile

    @classmethod
    def fit(cls, graph: Graph, features: Features, options: dict[str, Any]) -> Self:
        graph, x, dim = _unweighted(graph), features.components, options["embedding_dim"]
        inputs = Inputs.fit(graph, dim, smoothing=options["smoothing"], features=x)
        view = inputs.propagate(graph, hide=True)
        start = starting_map(view, block_weights(graph, view, hidden_edges(graph, inputs)), dim)
        del view
        z = mapped(inputs.propagate(graph), start, torch.float16)
        some = slice(None, None, len(z) // SAMPLE_SIZE + 1)
        from_features = least_squares(x[some].float(), z[some].float(), ridge=1)
        inputs = replace(inputs, features=x[:, :0])
        return cls(inputs, start, z, from_features, InvertedFile.fit(z))

    def updated(self, graph: Graph, features: Features) -> Self:
        """The same map, applied to a later graph."""
        graph = _unweighted(graph)
        inputs = self.inputs.updated(graph)
        blocks = replace(inputs, features=features.components).propagate(graph)
        z = mapped(blocks, self.start, torch.float16)
        return replace(self, inputs=inputs, z=z, index=self.index.refilled(z))

    def unseen(self, edges: Sparse, features: Features) -> Tensor:
        """Those of nodes outside the graph, whose features count as one more neighbour."""
        own = features.components.float() @ self.from_features
        return normalize(own + edges @ self.z)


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
    def fit(cls, relation: Relation, earlier: Self | None = None) -> Self:
        """By subspace iteration. One round suffices from the vectors of an ``earlier`` graph."""
        edges, n = relation.matrix.pattern(), relation.matrix.num_cols
        reached, matrix = edges.select(edges.counts.nonzero()[:, 0]).compact()
        roots = matrix.col.bincount(minlength=len(reached)).float().sqrt()[:, None]
        matrix = matrix.scale(matrix.counts.float().rsqrt(), 1 / roots[:, 0])
        transposed = matrix.T if relation.directed else matrix
        if earlier:
            basis = pad(earlier.left, (0, 0, 0, n - len(earlier.left)))[reached] * roots
        else:
            rank = min(max(LOW_RANK_ENTRIES // max(len(reached), 1), RANKS[0]), RANKS[-1])
            basis = torch.randn(len(reached), rank).to(roots)
        for _ in range(REFINE if earlier else ITERATIONS):
            basis = orthonormalize(transposed @ (matrix @ basis))

        image = matrix @ basis
        if relation.directed:
            basis = right = basis @ principal_axes(image.T @ image, basis.size(1))[1]
        else:
            values, axes = torch.linalg.eigh((basis.T @ image).cpu().double())
            order = values.abs().argsort(descending=True)
            values, axes = values[order].to(basis), axes[:, order].to(basis)
            # Dividing by a small eigenvalue would only magnify what has not converged.
            basis, right = basis @ axes, image @ (axes * values / (values.square() + 0.01))
        table = basis.new_zeros(n, basis.size(1))
        left = table.index_copy(0, reached, basis * inverse(roots))
        return cls(left, table.index_copy_(0, reached, right * roots))


def _unweighted(graph: Graph) -> Graph:
    """Weights may be noise. They enter only through paths, which the ranker can ignore."""
    relations = [replace(r, matrix=r.matrix.pattern()) for r in graph.relations]
    return replace(graph, relations=tuple(relations))
