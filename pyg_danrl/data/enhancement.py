"""Keeps the transform's settings on a ``Data``."""

import struct

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from pyg_danrl.data.graph import Enhancement

ENHANCEMENT_KEY = "enhancement"


def encode_enhancement(settings: Enhancement, num_nodes: int, device: torch.device) -> Tensor:
    """One row a node: only such tensors survive splits, subgraphs and batching.

    ``eta`` and ``psi`` are stored as their 64 bits, since not every device has float64.
    """
    bits = struct.unpack("2q", struct.pack("2d", settings.eta, settings.psi))
    return torch.tensor([*bits, int(settings.top_k or 0)], device=device).repeat(num_nodes, 1)


def read_enhancement(data: Data | HeteroData) -> Enhancement | None:
    """The settings of the transform that ``data`` went through, if any."""
    parts = [store[ENHANCEMENT_KEY] for store in data.node_stores if ENHANCEMENT_KEY in store]
    if not parts:
        return None
    if all(isinstance(part, Tensor) and part.shape[1:] == (3,) for part in parts):
        rows = torch.cat(parts)
        rows = rows[rows.any(dim=1)]  # Transforms that add nodes pad with zeros.
        if len(rows) and (rows == rows[0]).all():
            eta, psi, top_k = rows[0].tolist()
            if not rows.is_floating_point():  # Release 0.1 stored the numbers themselves.
                eta, psi = struct.unpack("2d", struct.pack("2q", eta, psi))
            return Enhancement(eta, psi, int(top_k) or None)
    raise ValueError(
        f"'data.{ENHANCEMENT_KEY}' does not hold one setting for all nodes: "
        "apply AttributeEnhancedAdjacency again, to the whole graph"
    )
