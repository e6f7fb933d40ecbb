"""A conditioned R of low rank: its leading components, and their average over the graph."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import normalize

from pyg_danrl.evidence import edges_have_structure, feature_agreement
from pyg_danrl.features import CentredFeatures, FeatureScaler, ScaledFeatures
from pyg_danrl.graph import Array, Graph
from pyg_danrl.linalg import Matrix, inverse, leading_directions, normalized_adjacency, scale
from pyg_danrl.neighbors import nearest_keys, nearest_neighbors

_POWER_ITERATIONS = 3
_SMOOTHING_STEPS = 6
_NEIGHBOR_WEIGHT = 0.03  # Of an attribute neighbour, where an edge has 1.
_STRUCTURE_WEIGHT = 0.25  # Of a structural component, beside an even share of the features.
_WEAK_SMOOTHING = 0.75  # Of the usual, over edges that look random.
_UNRELATED_WEIGHT = 0.25  # Of features that have nothing to do with the edges.
_FULL_AGREEMENT = 0.3  # Features that agree less with structured edges count for less.
_LEAST_FEATURE_WEIGHT = 0.15
NUM_DEGREE_COLUMNS = 3


class SpectralCodes(torch.nn.Module):
    """A short code for each row of R: ``[smoothed components | components | degree terms]``.

    The constructor only makes room. ``fit`` fills the buffers, and so does ``load_state_dict``.
    """

    codes: Tensor
    feature_mean: Tensor
    basis: Tensor
    messages: Tensor
    num_apart: Tensor
    strengths: Tensor

    def __init__(self, graph: Graph, rank: int, smoothing: float, num_neighbors: int) -> None:
        super().__init__()
        assert graph.x is not None
        assert graph.enhancement is not None
        n, width = graph.x.shape
        self.rank, self.smoothing = rank, smoothing
        self.num_neighbors = graph.enhancement.top_k or num_neighbors
        self.weight_unit = graph.typical_weight()
        self.mean_degree = graph.adjacency.nnz / n
        self.scaler = FeatureScaler(width)
        self.register_buffer("codes", torch.zeros(n, 2 * rank + NUM_DEGREE_COLUMNS))
        self.register_buffer("feature_mean", torch.zeros(width + 1))
        self.register_buffer("basis", torch.zeros(width + 1, rank))
        self.register_buffer("messages", torch.zeros(n, 1))  # A node's weight for new neighbours.
        self.register_buffer("num_apart", torch.tensor(0))  # Columns that are not smoothed.
        self.register_buffer("strengths", torch.zeros(3))  # Edges, neighbours, smoothing.

    @property
    def smoothed(self) -> Tensor:
        return self.codes[:, : self.rank]

    @property
    def components(self) -> Tensor:
        return self.codes[:, self.rank : 2 * self.rank]

    def fit(self, graph: Graph) -> None:
        assert graph.x is not None
        assert graph.enhancement is not None
        eta, psi = graph.enhancement.eta, graph.enhancement.psi
        eta, psi = eta / max(eta, psi), psi / max(eta, psi)
        edges = graph.adjacency / self.weight_unit
        self.scaler.fit(graph.x)
        features = self.scaler(graph.x)
        self.feature_mean.copy_(torch.from_numpy(features.mean()))

        apart, has_edges = 0, eta > 0 and edges.nnz > 0
        structured = has_edges and edges_have_structure(edges)
        agreement = feature_agreement(features, edges) if has_edges and psi else _FULL_AGREEMENT
        if agreement and structured:
            psi *= min(max(agreement / _FULL_AGREEMENT, _LEAST_FEATURE_WEIGHT), 1)
        elif not agreement:
            # Mixing would blur each with the other. Keep them apart, or drop useless edges.
            eta, psi = (1.0, 0.0) if structured else (0.0, 1.0)
            apart = min(self.rank // 4, len(self.feature_mean)) if structured else 0
        components = self._decompose(features, edges, eta, psi, self.rank - apart)
        if apart:
            own = _UNRELATED_WEIGHT * self._decompose(features, edges, 0, 1, apart)
            components = torch.cat([own, components], dim=1)
        self.num_apart.fill_(apart)
        psi *= _NEIGHBOR_WEIGHT * bool(self.num_neighbors)
        reach = self.smoothing * (1 if structured else _WEAK_SMOOTHING)
        self.strengths.copy_(torch.tensor([eta, psi, reach]))

        links = eta * edges
        if psi:
            neighbors = nearest_neighbors(components.numpy(), self.num_neighbors).sign()
            links = links + psi * (neighbors + neighbors.T)
        self.messages.copy_(self._encode(components, links, edges.sum(axis=1), self.codes))

    def extend(self, x: Array, edges: sp.csr_array) -> Tensor:
        """Codes for new nodes, whose ``edges`` have a column for each old node, then each new."""
        n, (eta, psi, _) = len(self.codes), self.strengths.tolist()
        edges = edges / self.weight_unit
        own = CentredFeatures(self.scaler(x), self.feature_mean).matmul(self.basis.cpu().float())
        components, links = (
            normalize(own) * (_UNRELATED_WEIGHT if self.num_apart else 1),
            eta * edges,
        )
        if psi:
            known = self.components.cpu().float().numpy()
            neighbors = nearest_keys(components.numpy(), known, self.num_neighbors).sign()
            neighbors.resize(edges.shape)
            links = links + 2 * psi * neighbors  # An old node chooses, and is as often chosen.
        links = sp.csr_array(links)
        received = Matrix(links[:, :n]) @ (self.smoothed * self.messages).cpu().float()
        codes = torch.empty(x.shape[0], self.codes.size(1), dtype=torch.float32)
        self._encode(components, links, edges.sum(axis=1), codes, received)
        return codes.to(self.codes)

    def _decompose(
        self, features: ScaledFeatures, edges: sp.csr_array, eta: float, psi: float, rank: int
    ) -> Tensor:
        """Components of ``[features | edges]``, in the directions that neighbours share most."""
        n, width = edges.shape[0], len(self.feature_mean)
        centred = CentredFeatures(features, self.feature_mean)
        average = Matrix(normalized_adjacency(eta * edges + sp.eye_array(n)))
        weight = _STRUCTURE_WEIGHT * np.sqrt(eta * n / self.rank)
        structure = Matrix(weight * normalized_adjacency(edges, self.mean_degree))

        def project(w: Tensor) -> Tensor:
            return (structure @ w[width:]).add_(centred.matmul(w[:width]), alpha=psi**0.5)

        def project_back(z: Tensor) -> Tensor:
            z = average @ z
            return torch.cat([psi**0.5 * centred.rmatmul(z), structure @ z])

        sketch = torch.randn(width + n, rank + 8, dtype=torch.float32)
        basis = leading_directions(
            lambda w: average @ project(w), project_back, sketch, rank, _POWER_ITERATIONS
        )
        if psi:
            self.basis[:, :rank] = psi**0.5 * basis[:width]
        return normalize(project(basis))

    def _encode(
        self,
        components: Tensor,
        links: sp.csr_array,
        degree: np.ndarray,
        codes: Tensor,
        received: Tensor | None = None,
    ) -> Tensor:
        """Smooth by personalised PageRank, write ``codes`` and return the message weights."""
        count, apart, reach = len(components), int(self.num_apart), self.strengths[2].item()
        factors = inverse(np.sqrt(links.sum(axis=1) + 1))
        among = sp.csr_array(links)[:, links.shape[1] - count :] + sp.eye_array(count)
        step = Matrix(reach * scale(among.tocsr(), factors, factors))
        damping = torch.from_numpy(factors).float()[:, None]
        z = components[:, apart:]
        source = (1 - reach) * z
        if received is not None:
            source += reach * damping * received[:, apart:]
        z = step.iterate(z, source, _SMOOTHING_STEPS)

        relative = torch.from_numpy((degree + 1) / (self.mean_degree + 1))
        codes[:, :apart] = components[:, :apart]
        codes[:, apart : self.rank] = normalize(z)
        codes[:, self.rank : 2 * self.rank] = components
        codes[:, 2 * self.rank :] = torch.stack([relative**0.5, relative.log(), relative**0], 1)
        return damping * z.norm(dim=1, keepdim=True)
