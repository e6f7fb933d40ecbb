"""What the default embedding models share: they read propagated inputs, not a table of nodes."""

import torch
from torch import Tensor

from pyg_danrl.data.graph import Graph
from pyg_danrl.inputs.propagation import Blocks, Inputs
from pyg_danrl.inputs.start import block_weights, hidden_edges, starting_map
from pyg_danrl.nn.embedding import EmbeddingModel
from pyg_danrl.progress import announce

MOST_GROWTH = 0.3  # The share of the nodes or edges that may be newer than the set-up.
MOST_REMOTE = 0.02  # The share of new nodes that link only to new ones, and so get no structure.


class PropagatedModel(EmbeddingModel):
    """A model whose encoder reads ``Inputs``, and so can follow a changing graph."""

    state_names = (*EmbeddingModel.state_names, "inputs", "widths", "set_up_size")
    inputs: Inputs

    def _set_up(self, graph: Graph, previous: Tensor | None = None) -> Tensor:
        """Find the inputs of a graph, and return the encoder's start.

        It is turned to lie as near as it can to the ``previous`` embeddings of the first nodes.
        """
        announce("components")
        seed = None if previous is None else self.inputs.holdout.seed  # The projection stays.
        self.inputs = self._fit_inputs(graph, seed)
        self.set_up_size = self._size()
        announce("propagation")
        self.widths = {name: block.size(1) for name, block in self._view.items()}
        weights = block_weights(graph, self._view, self._hidden_edges)
        return starting_map(self._view, weights, self.embedding_dim, previous)

    def _fit_inputs(self, graph: Graph, seed: int | None = None) -> Inputs:
        rank, smoothing = self.options["rank"], self.options["smoothing"]
        return Inputs.fit(graph, self.embedding_dim, rank, smoothing, seed=seed)

    def _build_layers_from(self, start: Tensor) -> None:
        """New layers, on the device and in the type of ``start``."""
        self._build_layers()
        torch.nn.Module._apply(self, lambda tensor: tensor.to(start))
        self.get_buffer("encoder.start").copy_(start)

    def _has_outgrown_set_up(self) -> bool:
        sizes = zip(self._size(), self.set_up_size, strict=True)
        if any(now - then > MOST_GROWTH * now for now, then in sizes):
            return True
        count = self.set_up_size[0]
        new = self.graph.adjacency.select(slice(count, None))
        remote = (new.counts > 0) & (new.filter(new.col < count).counts == 0)
        return bool(remote.sum() > MOST_REMOTE * self.num_nodes)

    def _size(self) -> tuple[int, int]:
        """The number of nodes, and of the edges that it has ever seen."""
        matrices = [*(relation.matrix for relation in self.graph.relations), *self.removed.values()]
        return self.num_nodes, sum(len(matrix.col) for matrix in matrices)

    @property
    def _blocks(self) -> Blocks:
        """The inputs of all nodes."""
        return self._derive("blocks", lambda: self.inputs.propagate(self.graph))

    @property
    def _view(self) -> Blocks:
        """The same without the hidden edges, so that the encoder can be asked for those."""
        return self._derive("view", lambda: self.inputs.propagate(self.graph, hide=True))

    @property
    def _hidden_edges(self) -> Tensor:
        return self._derive("hidden edges", lambda: hidden_edges(self.graph, self.inputs))
