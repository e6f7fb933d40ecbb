"""The two forms in which DANRL-ANE reads and reconstructs the rows of R."""

from collections.abc import Callable, Sequence

import scipy.sparse as sp
import torch
from torch import Tensor

from pyg_danrl.adjacency import EnhancedAdjacency
from pyg_danrl.graph import Array, Graph
from pyg_danrl.linalg import Matrix, unit_rows
from pyg_danrl.neighbors import nearest_keys
from pyg_danrl.nn.layers import Layer
from pyg_danrl.spectral import NUM_DEGREE_COLUMNS, SpectralCodes

_SCALE = 0.25  # Keeps the start where every activation is nearly linear.
_PACE = 0.03
_GATE_PACE = 0.15
_DEGREE_PACE = 0.3
_DEGREE_START = 0.1
_DECODER_PACE = 1.0


class ExactRows(torch.nn.Module):
    """The paper's form: whole rows of R. Each product reads the whole graph."""

    def __init__(self, graph: Graph, activation: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.graph, self.activation = graph, activation
        self.r = EnhancedAdjacency(graph, torch.float64)  # Exact after a later .double().
        self.in_channels = self.out_channels = graph.num_nodes

    def project(self, layer: Layer, index: Tensor | None) -> Tensor:
        product = self.r @ layer.weight
        return (product if index is None else product.index_select(0, index)) + layer.bias

    def project_new(self, layer: Layer, x: Array, edges: sp.csr_array) -> Tensor:
        settings, weight = self.r.settings, layer.weight
        known, x = unit_rows(self.graph.x), unit_rows(x)

        def times(matrix: Array, other: Tensor) -> Tensor:
            return Matrix(matrix, other.dtype).to(other.device) @ other

        if settings.top_k:
            similar = times(nearest_keys(x, known, settings.top_k), weight)
        else:
            similar = times(x, times(known.T, weight))
        linked = times(edges[:, : self.in_channels], weight)
        return settings.eta * linked + settings.psi * similar + layer.bias

    def squared_error(self, decoded: Tensor, index: Tensor, chi: float) -> Tensor:
        """Equation 10, summed over the rows ``index``."""
        target = self.r.rows(index).to(decoded.dtype)
        error = self.activation(decoded) - target
        return torch.where(target == 0, error, chi * error).square().sum()


class SpectralRows(SpectralCodes):
    """The default form: short codes go in, and the conditioned ``R = U Uᵀ`` is reconstructed."""

    gram: Tensor

    def __init__(self, graph: Graph, rank: int, smoothing: float, num_neighbors: int) -> None:
        super().__init__(graph, rank, smoothing, num_neighbors)
        self.in_channels, self.out_channels = self.codes.size(1), rank
        self.register_buffer("gram", torch.zeros(rank, rank))

    def fit(self, graph: Graph) -> None:
        super().fit(graph)
        self.gram.copy_(self.components.T @ self.components)

    def project(self, layer: Layer, index: Tensor | None) -> Tensor:
        return layer(self.codes if index is None else self.codes.index_select(0, index))

    def project_new(self, layer: Layer, x: Array, edges: sp.csr_array) -> Tensor:
        return layer(self.extend(x, edges))

    def squared_error(self, decoded: Tensor, index: Tensor, chi: float) -> Tensor:
        """Equation 10 for the rows ``decoded @ Uᵀ``. This R has no zeros, so χ weighs them all."""
        error = decoded - self.components.index_select(0, index)
        return chi**2 * (error @ self.gram * error).sum()

    def anchor(self, encoder: Sequence[Layer], decoder: Sequence[Layer]) -> None:
        """Start the layers as identities on the smoothed components and one degree coordinate."""
        first, *others = *encoder, *decoder
        for layer in others:
            pace = torch.full(layer.change.shape, _PACE if layer in encoder else _DECODER_PACE)
            layer.anchor(torch.eye(*pace.shape), pace)

        narrowest = min(layer.change.size(1) for layer in encoder)
        kept = torch.arange(min(narrowest - 1, self.rank))
        start, pace = torch.zeros(first.change.shape), torch.full(first.change.shape, _PACE)
        start[kept, kept] = 1
        pace[kept, kept] = pace[self.rank + kept, kept] = _GATE_PACE
        start[-NUM_DEGREE_COLUMNS, narrowest - 1] = _DEGREE_START
        pace[-NUM_DEGREE_COLUMNS:, narrowest - 1] = _DEGREE_PACE
        first.anchor(_SCALE * start, _SCALE * pace)
