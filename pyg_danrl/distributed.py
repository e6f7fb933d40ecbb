"""DANRL-ANE for a graph whose raw features are divided among the ranks of torchrun."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch_geometric.data import Data

from pyg_danrl.checks import check_integer
from pyg_danrl.data.features import read_features
from pyg_danrl.data.graph import Graph, Relation
from pyg_danrl.data.tensors import Device
from pyg_danrl.inputs.propagation import Inputs
from pyg_danrl.nn.danrlane.model import DANRLANE
from pyg_danrl.ops.matrix import Dense, Matrix, Sparse
from pyg_danrl.ops.modes import plain_mode
from pyg_danrl.ops.ranks import from_all, from_first, own_rank, require_same
from pyg_danrl.storage.tree import map_tensors

__all__ = ["own_embeddings", "own_rows"]

SAMPLE_ROWS = 2**16  # About the most rows of raw features that are sent, to find the components.


def own_rows(num_nodes: int) -> slice:
    """The nodes whose features this rank gives, and whose embeddings it gets."""
    rank, count = own_rank()
    check_integer("num_nodes", num_nodes, count)
    return slice(num_nodes * rank // count, num_nodes * (rank + 1) // count)


@plain_mode()
def own_embeddings(
    edge_index: Tensor,
    x: Tensor | None,
    num_nodes: int,
    embedding_dim: int = 128,
    *,
    edge_weight: Tensor | None = None,
    device: Device = None,
    progress: bool = True,
    **options: Any,
) -> Tensor:
    """The rows ``own_rows(num_nodes)`` of ``DANRLANE(data).fit().embeddings()``, up to chance.

    Every rank of the default process group must call it, with the same arguments but for ``x`` and
    ``device``. Apart from a sample, raw features stay on their rank. The edges, the features'
    components and what is propagated from them are whole on every rank.

    Args:
        edge_index: All edges of the graph.
        x: The features of this rank's nodes, dense or sparse, or ``None`` if the graph has none.
        num_nodes: The number of nodes in the whole graph.
        embedding_dim: The size of each embedding.
        edge_weight: The weights of all edges.
        device: Where to set up and train, by default where ``edge_index`` is.
        progress: Show the progress of a long set-up or training, on rank 0.
        **options: Options of ``DANRLANE``.
    """
    rows, show = own_rows(num_nodes), progress and own_rank()[0] == 0
    part = None if x is None else read_features(x, "x", device or edge_index.device)
    require_same(num_nodes=num_nodes, embedding_dim=embedding_dim, x=part and part.shape[1])
    if any(from_all(part and part.shape[0] != rows.stop - rows.start)):
        raise ValueError("'x' must have a row for each of a rank's nodes: pass x[own_rows(n)]")
    data = Data(edge_index=edge_index, edge_weight=edge_weight, num_nodes=num_nodes)
    model = _DividedDANRLANE(part, data, embedding_dim, device=device, progress=show, **options)
    return model.fit(progress=show, distributed=True)(torch.arange(rows.start, rows.stop))


class _DividedDANRLANE(DANRLANE):
    """A model of a graph without features, whose inputs get the components of all ranks' parts."""

    def __init__(self, part: Matrix | None, *args: Any, **kwargs: Any) -> None:
        self._part = part
        super().__init__(*args, **kwargs)

    def _fit_inputs(self, graph: Graph, seed: int | None = None) -> Inputs:
        require_same(graph=graph, **self.options)
        inputs = super()._fit_inputs(graph, seed)
        if self._part is None:
            return inputs
        sample = _sample_graph(inputs.holdout.visible(inputs.edges(graph)), self._part)
        is_first = own_rank()[0] == 0
        basis = from_first(super()._fit_inputs(sample).basis if is_first else None)
        if basis is None:
            return inputs
        basis = map_tensors(lambda tensor: tensor.to(graph.device), basis)
        own = basis(self._part, graph.node_type[own_rows(graph.num_nodes)])
        return replace(inputs, basis=basis, features=torch.cat(from_all(own)).to(graph.device))


def _sample_graph(edges: Sparse, part: Matrix) -> Graph:
    """Some nodes and their neighbours, with features from all ranks."""
    order = torch.randperm(edges.shape[0], device=edges.device)
    seeds = order[: 1 + int(((edges.counts[order] + 1).cumsum(0) < SAMPLE_ROWS).sum())]
    nodes = from_first(torch.cat([seeds, edges.select(seeds).col]).unique()).to(edges.device)
    rows = own_rows(edges.shape[0])
    parts = from_all(part.select(nodes[(nodes >= rows.start) & (nodes < rows.stop)] - rows.start))
    relation = Relation("edges", edges.select(nodes).only_columns(nodes))
    x = _stacked(parts).to(edges.device)
    return Graph((relation,), torch.zeros_like(nodes), x=x, feature_counts=(x.shape[1],))


def _stacked(parts: list[Matrix]) -> Matrix:
    """Each rank chose a form by its own zeros."""
    if all(isinstance(part, Dense) for part in parts):
        return Dense(torch.cat([part.value for part in parts]))
    blocks = [part if isinstance(part, Sparse) else Sparse.from_dense(part.value) for part in parts]
    counts, col, value = (
        torch.cat([getattr(block, name) for block in blocks]) for name in ("counts", "col", "value")
    )
    return Sparse(pad(counts.cumsum(0), (1, 0)), col, value, parts[0].shape[1])
