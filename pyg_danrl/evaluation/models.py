"""What the scores ask of a model, or of bare embeddings."""

from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from pyg_danrl.data.graph import Graph
from pyg_danrl.data.tensors import as_floats, as_tensor
from pyg_danrl.ops.matrix import Dense, unit_rows


class Model(Protocol):
    """Anything that was trained on a graph."""

    @property
    def graph(self) -> Graph: ...


type Scored = Model | Tensor


def graph_of(model: Any) -> Graph | None:
    """The graph that a model trained on, or ``None`` for bare embeddings."""
    return getattr(model, "graph", None)


def labelled_nodes(model: Any, node_type: str | None = None) -> Tensor:
    """The nodes of this type whose labels are known to have gone into ``model``, on the CPU."""
    own_type = getattr(getattr(model, "labels", None), "node_type", None)
    if not hasattr(model, "labelled") or (node_type and own_type and node_type != own_type):
        return torch.empty(0, dtype=torch.long, device="cpu")
    return model.labelled.cpu()


def unit_embeddings(model: Any, node_type: str | None = None) -> Tensor:
    if hasattr(model, "embeddings"):
        model = model.embeddings() if node_type is None else model.embeddings(node_type)
    elif node_type is not None and graph_of(model) is None:
        raise ValueError("Bare embeddings have no types: pass the model, or leave 'node_type' out")
    if not isinstance(model, Tensor | np.ndarray):
        raise TypeError(
            f"This score needs embeddings (got {type(model).__name__}): pass a DANRLANE, an MMDW, "
            "or a tensor with a row for each node"
        )
    z = as_floats(as_tensor(model, "z"))
    if z.dim() != 2:
        raise ValueError(f"The embeddings must have a row for each node (got {list(z.shape)})")
    if not z.isfinite().all():
        raise ValueError("The embeddings hold NaN or infinity: train with a lower learning rate")
    return unit_rows(Dense(z)).to_dense()
