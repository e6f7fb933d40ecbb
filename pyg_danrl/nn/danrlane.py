"""DANRL-ANE: embeddings from edges and attributes, without labels."""

from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus
from torch_geometric.data import Data

from pyg_danrl._checks import check_integer
from pyg_danrl.graph import read_edge_index, read_edges, read_features, read_graph, symmetrize
from pyg_danrl.nn.base import EmbeddingModel, require_finite
from pyg_danrl.nn.layers import ACTIVATIONS, Layer, centred_sigmoid, zero_embedding
from pyg_danrl.nn.losses import context_pairs, skip_gram
from pyg_danrl.nn.options import DANRLANEOptions
from pyg_danrl.nn.rows import ExactRows, SpectralRows
from pyg_danrl.nn.training import train
from pyg_danrl.walks import WalkSampler

_EDGE_SAMPLES = 256
_COSINE_OFFSET = 0.3
_OFFSET_PACE = 0.6
_CONTEXT_PACE = 100  # If the context vectors learn as slowly as the paper's encoder, it saturates.
_ALGORITHM_1 = (["first_order"], ["autoencoder", "regularizer"], ["skip_gram"])


class DANRLANE(EmbeddingModel):
    """Deep attributed network representation learning via attribute enhanced neighborhood.

    An encoder maps each row of ``R = eta * A + psi * cosine(x)`` to an embedding. It is trained
    on ``L = L_skip_gram + alpha * L_autoencoder + beta * L_first_order + gamma * L_regularizer``.
    The model starts on the CPU, from a spectral decomposition that is already useful.

    Args:
        data: A graph with features. Labels are never read.
        embedding_dim: The size of each embedding.
        **options: Any field of ``DANRLANEOptions``.

    Attributes:
        trials: Each setting that ``tune`` tried, with its validation ``"score"``.
        settings: The setting that ``tune`` chose.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> model = DANRLANE(KarateClub()[0], embedding_dim=16).fit()
        >>> model().shape
        torch.Size([34, 16])
    """

    _options_type = DANRLANEOptions
    options: DANRLANEOptions
    edges: Tensor
    edge_weights: Tensor

    def __init__(self, data: Data, embedding_dim: int = 128, **options: Any) -> None:
        checked = DANRLANEOptions(embedding_dim=embedding_dim, **options)
        super().__init__(read_graph(data), checked)
        self._build({})
        if isinstance(self.rows, SpectralRows):
            self.rows.fit(self.graph)
        self.reset_parameters()

    @classmethod
    def paper(cls, data: Data, embedding_dim: int = 128, **options: Any) -> Self:
        """The published model: equations 1 to 12 as written, from a random start.

        The paper gives no values for ``alpha``, ``beta``, ``gamma`` or ``chi``, so these are
        ours. ``options`` override any setting.
        """
        published: dict[str, Any] = {
            "hidden_channels": (1000, 500),
            "walk_length": 80,
            "walks_per_node": 10,
            "num_negative_samples": 10,
            "noise_power": 0.75,
            "spectral": False,
            "temperature": None,
            "tie_context": False,
            "reduction": "sum",
            "alpha": 100.0,
            "beta": 1e4,
            "gamma": 1.0,
            "chi": 2.0,
        }
        return cls(data, embedding_dim, **published | options)

    def reset_parameters(self) -> None:
        """Return to the start, and forget the history."""
        for layer in self._layers():
            layer.reset_parameters()
        if self.context is not None:
            torch.nn.init.normal_(self.context.weight, std=1e-3)
        if self.offset is not None:
            torch.nn.init.zeros_(self.offset)
        self.history = []

    def fit(
        self,
        steps: int | None = None,
        *,
        batch_size: int | None = None,
        lr: float | None = None,
        alternate: bool = False,
        progress: bool = True,
        distributed: bool = False,
    ) -> Self:
        """Train from the present state, and return the model. Ctrl-C leaves it usable.

        Args:
            steps: The number of batches: 40 by default, and 200 without ``spectral``.
            batch_size: The start nodes in a batch: 512, and 64 without ``spectral``.
            lr: Adam's learning rate: 0.05, and 0.0003 without ``spectral``.
            alternate: Update the three modules in turn, as the paper's Algorithm 1 does.
            progress: Show a progress bar once training has taken a second.
            distributed: Share each batch among the ranks of the default process group.
        """
        usual = (40, 512, 0.05) if self.options.spectral else (200, 64, 3e-4)
        steps = usual[0] if steps is None else steps
        batch_size = usual[1] if batch_size is None else batch_size
        check_integer("steps", steps, 0)
        check_integer("batch_size", batch_size, 1)
        stages = _ALGORITHM_1 if alternate else [list(self._weights())]
        train(
            self, stages, steps, batch_size, usual[2] if lr is None else lr, progress, distributed
        )
        return self

    def loss_terms(self, pos_rw: Tensor, neg_rw: Tensor) -> dict[str, Tensor]:
        """Unbiased estimates of the four unweighted terms, for the whole graph.

        They are ``"skip_gram"`` (equation 12), ``"autoencoder"`` (10), ``"first_order"`` (8) and
        ``"regularizer"`` (5).
        """
        options, n, batch = self.options, self.num_nodes, neg_rw[:, 0]
        negatives = neg_rw[:, 1:].flatten()[: self._count_negatives(pos_rw.numel())]
        edges, edge_weights = self._sample_edges()
        parts = [negatives, batch, *edges]
        z, (walks, others) = self._embed_together([pos_rw.flatten(), torch.cat(parts)])
        # Each gather has a gradient as large as z, so make only one.
        on_negatives, on_batch, source, target = z.index_select(0, others).split([*map(len, parts)])

        contexts = None
        if self.context is not None:
            pace = 1 if options.spectral else _CONTEXT_PACE
            contexts, on_negatives = pace * self.context(pos_rw), pace * self.context(negatives)
        pairs = skip_gram(
            z,
            walks.view_as(pos_rw),
            contexts,
            on_negatives,
            options.window,
            options.num_negative_samples,
            self._logit,
        )

        *hidden, last = self.decoder
        for layer in hidden:
            on_batch = self._activation(layer(on_batch))
        error = self.rows.squared_error(last(on_batch), batch, options.chi)

        links = softplus(-self._logit((source * target).sum(dim=1))) * edge_weights
        num_pairs, num_entries = self._divisors
        return {
            "skip_gram": pairs * (n / len(batch) / num_pairs),
            "autoencoder": error * (n / len(batch) / num_entries),
            "first_order": links.sum() / max(len(links), 1),
            "regularizer": torch.stack([m.change.square().sum() for m in self._layers()]).sum() / 2,
        }

    @torch.no_grad()
    def embed(
        self, x: Tensor, edge_index: Tensor | None = None, edge_weight: Tensor | None = None
    ) -> Tensor:
        """Embed unseen nodes, without training and without changing the model.

        Args:
            x: Their features, prepared as the training features were.
            edge_index: Their edges, to old nodes or to each other, in either direction. Row
                ``i`` of ``x`` is node ``num_nodes + i``. Edges among old nodes are ignored.
            edge_weight: The weights of those edges, by default the training graph's typical one.
        """
        features, known = read_features(x, "x"), self.graph.x
        assert known is not None
        if features.shape[1] != known.shape[1]:
            raise ValueError(
                f"'x' must have shape [num_new_nodes, {known.shape[1]}], like the training "
                f"features (got {list(x.shape)})"
            )
        total = self.num_nodes + features.shape[0]
        edge_index = read_edge_index(edge_index, "edge_index")
        if edge_weight is None:
            edge_weight = torch.tensor(self.graph.typical_weight(), dtype=torch.float64)
            edge_weight = edge_weight.expand(edge_index.size(1))
        edges = symmetrize(read_edges(edge_index, edge_weight, total, "edge_index"))
        first = self.rows.project_new(self.encoder[0], features, edges[self.num_nodes :])
        return require_finite(self._finish(first), "embeddings")

    def _build(self, state: dict[str, Tensor]) -> None:
        graph, options = self.graph, self.options
        self.trials: list[dict[str, Any]] = []
        self.settings: dict[str, Any] = {}
        self._activation = ACTIVATIONS[options.activation]
        if options.spectral and options.activation == "sigmoid":
            self._activation = centred_sigmoid
        self._sampler = WalkSampler(
            graph.adjacency,
            options.walk_length,
            options.walks_per_node,
            options.num_negative_samples,
            options.noise_power,
        )
        edges, weights = graph.edges()
        self.register_buffer("edges", edges, persistent=False)
        self.register_buffer("edge_weights", weights / weights.mean(), persistent=False)
        pairs = int(context_pairs(options.walk_length, options.window).sum())
        n, mean = self.num_nodes, options.reduction == "mean"
        self._divisors = (n * options.walks_per_node * pairs, n * n) if mean else (1, 1)

        self.rows: SpectralRows | ExactRows = (
            SpectralRows(
                graph, options.rank or self.embedding_dim, options.smoothing, options.num_neighbors
            )
            if options.spectral
            else ExactRows(graph, self._activation)
        )
        widths = [*options.hidden_channels, self.embedding_dim]
        self.encoder = _stack([self.rows.in_channels, *widths])
        self.decoder = _stack([*reversed(widths), self.rows.out_channels])
        if isinstance(self.rows, SpectralRows):
            self.rows.anchor(list(self.encoder), list(self.decoder))
        self.context = self.offset = None
        if not options.tie_context:
            self.context = zero_embedding(n, self.embedding_dim, options.sparse)
        if options.temperature:
            self.offset = torch.nn.Parameter(torch.empty(()))

    def _embed(self, index: Tensor | None) -> Tensor:
        return self._finish(self.rows.project(self.encoder[0], index))

    def _finish(self, first: Tensor) -> Tensor:
        """Equation 3, after the first layer's affine map."""
        y = self._activation(first)
        for layer in list(self.encoder)[1:]:
            y = self._activation(layer(y))
        if not self.options.temperature:
            return y
        return y * (y * y).sum(dim=1, keepdim=True).add(1e-24).rsqrt()  # Faster than normalize().

    def _embed_together(self, parts: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Run the encoder once. Returns embeddings, and where each part's nodes are in them."""
        index = torch.cat(parts)
        if index.is_cpu:
            distinct = np.unique(index.numpy(), return_inverse=True)  # Faster than torch's.
            index, positions = map(torch.from_numpy, distinct)
        elif len(index) < self.num_nodes:  # Finding the distinct nodes would stall a GPU.
            positions = torch.arange(len(index), device=index.device)
        else:
            return self._embed(None), parts
        return self._embed(index), list(positions.split([len(part) for part in parts]))

    def _count_negatives(self, num_centres: int) -> int:
        """How many negatives the centres share. A free table needs most of its rows drawn."""
        return 2048 if self.context is not None else 128 if num_centres < 4096 else 32

    def _sample_edges(self) -> tuple[Tensor, Tensor]:
        edges, weights = self.edges, self.edge_weights
        if len(weights) > _EDGE_SAMPLES:
            chosen = torch.randint(len(weights), (_EDGE_SAMPLES,), device=edges.device)
            edges, weights = edges[:, chosen], weights[chosen]
        return edges, weights.to(self.encoder[0].change.dtype)

    def _logit(self, scores: Tensor) -> Tensor:
        if self.offset is None or self.options.temperature is None:
            return scores
        shift = (_OFFSET_PACE * self.offset - _COSINE_OFFSET) / self.options.temperature
        return shift.add(scores, alpha=1 / self.options.temperature)

    def _layers(self) -> list[Layer]:
        return [*self.encoder, *self.decoder]

    def _weights(self) -> dict[str, float]:
        o = self.options
        return {
            "skip_gram": 1,
            "autoencoder": o.alpha,
            "first_order": o.beta,
            "regularizer": o.gamma,
        }

    def _extras(self) -> dict[str, Any]:
        return {"trials": self.trials, "settings": self.settings}


def _stack(widths: list[int]) -> Any:
    return torch.nn.ModuleList(Layer(*shape) for shape in pairwise(widths))
