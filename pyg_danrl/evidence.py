"""Measures how far a graph's features follow its edges, and whether its edges have structure."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from pyg_danrl.features import ScaledFeatures
from pyg_danrl.linalg import Matrix, leading_directions, normalized_adjacency

_SIGNIFICANT = 3.0  # Standard errors.
_FEW_EDGES = 500
_SPECTRAL_GAP = 1.02


def feature_agreement(features: ScaledFeatures, adjacency: sp.csr_array) -> float:
    """How much more alike linked nodes are than the same nodes paired at random.

    It is in standard deviations of the cosines, and 0 if chance could explain it.
    """
    edges = np.stack(sp.triu(adjacency).coords)
    edges = edges[:, torch.randperm(edges.shape[1]).numpy()]
    edges[:, ::2] = edges[::-1, ::2].copy()  # Or each pair would join a low id to a high one.
    for count in (2000, 100_000):  # Most graphs settle it with the first sample.
        a, b = edges[:, :count]
        linked = features.cosines(a, b)
        others = [np.roll(b, shift) for shift in (2, 4, 6)]
        unlinked = np.concatenate([features.cosines(a, c) for c in others])
        error = np.sqrt(linked.var() / len(linked) + unlinked.var() / len(unlinked))
        lead = linked.mean() - unlinked.mean()
        if lead > _SIGNIFICANT * error + 1e-6:
            return float(lead / (unlinked.std() + 1e-6))
    return 0.0


def edges_have_structure(adjacency: sp.csr_array) -> bool:
    """Whether the spectrum rises above that of a random graph with the same degrees.

    A graph that is too small to tell has the benefit of the doubt.
    """
    if adjacency.nnz < 2 * _FEW_EDGES:
        return True
    # Skewed weights can hide the structure of the edges, and other weights are the structure.
    weighted = np.ptp(adjacency.data) > 0
    return _beats_rewiring(adjacency.sign()) or bool(weighted and _beats_rewiring(adjacency))


def _beats_rewiring(adjacency: sp.csr_array) -> bool:
    edges = sp.triu(adjacency)
    ends = np.concatenate(edges.coords)[torch.randperm(2 * edges.nnz).numpy()].reshape(2, -1)
    rewired = sp.csr_array((edges.data, tuple(ends)), shape=edges.shape)
    # The first singular value only reflects the degrees.
    ratios = _spectrum(adjacency)[1:] / _spectrum(rewired + rewired.T)[1:]
    return bool(ratios.max() > _SPECTRAL_GAP)


def _spectrum(adjacency: sp.csr_array) -> Tensor:
    step = Matrix(normalized_adjacency(adjacency, adjacency.sum() / adjacency.shape[0]))

    def cubed(z: Tensor) -> Tensor:
        return step @ (step @ (step @ z))

    sketch = torch.randn(adjacency.shape[0], 8, dtype=torch.float32)
    return (step @ leading_directions(cubed, cubed, sketch, 4, 12)).norm(dim=0)
