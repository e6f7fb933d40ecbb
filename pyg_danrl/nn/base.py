"""What both models offer around their embeddings."""

import os
from dataclasses import asdict
from typing import Any, ClassVar, Self

import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch.utils.data import DataLoader

from pyg_danrl._checks import check_integer
from pyg_danrl.graph import Graph, read_nodes
from pyg_danrl.neighbors import top_k_in_blocks
from pyg_danrl.nn.optimizer import MixedAdam
from pyg_danrl.storage import read_model, write_model
from pyg_danrl.walks import WalkSampler


class EmbeddingModel(torch.nn.Module):
    """The interface that ``DANRLANE`` and ``MMDW`` share with each other and with ``Node2Vec``.

    Attributes:
        options: The settings that the model was built with.
        history: For each step of ``fit()``, the total ``"loss"`` and each of its terms.
    """

    _options_type: ClassVar[type]
    _sampler: WalkSampler

    def __init__(self, graph: Graph, options: Any) -> None:
        super().__init__()
        self.graph, self.options = graph, options
        self.num_nodes: int = graph.num_nodes
        self.embedding_dim: int = options.embedding_dim
        self.history: list[dict[str, float]] = []

    def forward(self, batch: Any = None) -> Tensor:
        """The embeddings of all nodes, or of those in ``batch`` (an index or a mask)."""
        if batch is None:
            z = self._embed(None)
        else:
            index = read_nodes(batch, self.num_nodes, "batch").to(self._device)
            z = self._embed(index.flatten()).reshape(*index.shape, self.embedding_dim)
        return require_finite(z, "embeddings")

    def loader(self, **kwargs: Any) -> DataLoader:
        """Batches of ``(pos_rw, neg_rw)`` for ``loss()``. Arguments go to ``DataLoader``.

        ``pos_rw`` has a whole walk in each row, and none for a node without neighbours.
        ``neg_rw`` has a row for each node of the batch: the node, then its negative samples.
        """
        nodes: Any = range(self.num_nodes)
        return DataLoader(nodes, collate_fn=self._sampler, **kwargs)

    def loss(self, pos_rw: Tensor, neg_rw: Tensor) -> Tensor:
        """The weighted sum of ``loss_terms()``. On a CPU, raises if it is not finite."""
        return self._total(self.loss_terms(pos_rw, neg_rw))

    def loss_terms(self, pos_rw: Tensor, neg_rw: Tensor) -> dict[str, Tensor]:
        raise NotImplementedError

    def optimizer(self, lr: float = 0.01) -> torch.optim.Optimizer:
        """Adam for this model, which also takes the sparse gradients of ``sparse=True``."""
        return MixedAdam(self, lr)

    def test(
        self,
        train_z: Tensor,
        train_y: Tensor,
        test_z: Tensor,
        test_y: Tensor,
        solver: str = "lbfgs",
        *args: Any,
        **kwargs: Any,
    ) -> float:
        """The test accuracy of a logistic regression on the embeddings, as in ``Node2Vec``."""
        from sklearn.linear_model import LogisticRegression  # Slow to import.

        arrays = [t.detach().cpu().numpy() for t in (train_z, train_y, test_z, test_y)]
        classifier = LogisticRegression(*args, solver=solver, **kwargs).fit(*arrays[:2])
        return float(classifier.score(*arrays[2:]))

    @torch.no_grad()
    def most_similar(
        self, nodes: Any, k: int = 5, *, exclude_edges: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The cosines and indices of the ``k`` other nodes most like each of ``nodes``.

        With ``exclude_edges`` a node's neighbours are left out, so the result recommends new
        links. Where fewer than ``k`` nodes remain, the score is ``-inf`` and the index is -1.
        """
        check_integer("k", k, 1, self.num_nodes - 1)
        nodes = read_nodes(nodes, self.num_nodes, "nodes")
        z, index = normalize(self()), nodes.flatten()
        excluded = sp.eye_array(self.num_nodes, format="csr")[index.numpy()]
        if exclude_edges:
            excluded += self.graph.adjacency[index.numpy()]
        found = top_k_in_blocks(lambda rows: z[index[rows]] @ z.T, excluded.shape, k, excluded)
        return found[0].reshape(*nodes.shape, k), found[1].reshape(*nodes.shape, k)

    def save(self, path: str | os.PathLike) -> None:
        """Write one file, atomically. It includes the graph and features that the model uses."""
        write_model(
            path,
            self._kind(),
            self.graph,
            options=asdict(self.options),
            state=self.state_dict(),
            history=self.history,
            extras=self._extras(),
        )

    @classmethod
    def load(cls, path: str | os.PathLike) -> Self:
        """Read a file written by ``save()``, onto the CPU. It runs no code from the file."""
        graph, saved = read_model(path, cls._kind())
        model = cls.__new__(cls)
        EmbeddingModel.__init__(model, graph, cls._options_type(**saved["options"]))
        model._build(saved["state"])
        model.load_state_dict(saved["state"], assign=True)
        model.history = saved["history"]
        vars(model).update(saved["extras"])
        return model

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.num_nodes}, {self.embedding_dim})"

    @property
    def _device(self) -> torch.device:
        return next(self.parameters()).device

    @classmethod
    def _kind(cls) -> str:
        return cls._options_type.__name__.removesuffix("Options")

    def _total(self, terms: dict[str, Tensor]) -> Tensor:
        weights = self._weights()
        total = torch.stack([weights[name] * term for name, term in terms.items()]).sum()
        # Elsewhere the check would stall each step; there fit() and forward() make it.
        return require_finite(total, "loss") if total.is_cpu else total

    def _build(self, state: dict[str, Tensor]) -> None:
        """Make room for the parameters and buffers, without computing them."""
        raise NotImplementedError

    def _embed(self, index: Tensor | None) -> Tensor:
        raise NotImplementedError

    def _weights(self) -> dict[str, float]:
        raise NotImplementedError

    def _extras(self) -> dict[str, Any]:
        return {}


def require_finite(values: Tensor, name: str) -> Tensor:
    if not values.detach().sum(dtype=torch.promote_types(values.dtype, torch.float32)).isfinite():
        raise FloatingPointError(
            f"Training diverged (NaN or infinity in the {name}, which must be finite): call "
            "reset_parameters(), then use a lower learning rate or smaller loss weights"
        )
    return values
