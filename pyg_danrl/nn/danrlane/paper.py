"""The published DANRL-ANE: equations 1 to 12, on whole rows of R and from a random start."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import Parameter, ParameterList
from torch.nn.functional import embedding, normalize, softplus

from pyg_danrl.checks import check_integer, check_number
from pyg_danrl.data.graph import Graph
from pyg_danrl.nn.danrlane.options import ACTIVATIONS, SharedOptions
from pyg_danrl.nn.method import Method, Schedule, Tensors
from pyg_danrl.ops.matrix import Dense, Matrix, Sparse
from pyg_danrl.ops.precision import without_autocast
from pyg_danrl.ops.search import nearest_keys, unit_rows
from pyg_danrl.ops.walks import WalkSampler
from pyg_danrl.transforms.enhanced_adjacency import EnhancedAdjacency


@dataclass(frozen=True, kw_only=True)
class ExactRowsOptions(SharedOptions):
    """The options of ``DANRLANE.paper``: those of ``SharedOptions``, and some that the paper
    leaves open. None of these changes what the model computes, or the mean of any loss.

    Attributes:
        damping: How much more slowly the first layer learns along R's leading eigenvector, from
            0 to below 1. Every row of R leans that way, so at 0 it drowns all other gradients.
        first_layer_gain: The scale of the first layer's random start, relative to Xavier's.
            Training never removes that noise, so it is small.
        first_layer_speed: The factor on that layer's learning rate. Lower it where the rows of R
            are long, as on large or dense graphs.
        later_layer_speed: The same for the encoder's other layers. If they keep up with the
            first, they squeeze its output into a few directions.
        module_speeds: The factors on the learning rates of the first-order module, the
            autoencoder and the skip-gram in Algorithm 1. Adam cancels the size of a module's
            loss, so these set the balance that ``alpha`` and ``beta`` set in a joint step.
        context_std: The standard deviation of the context vectors' random start.
        max_walks: A batch uses as many of each node's walks as fit in this number, and at least
            one. Walks from different nodes teach more than further walks from the same.
        max_negatives: The most negatives that a batch uses. All its nodes share them.
        max_edges: The most edges that a batch samples for the first-order loss.
    """

    damping: float = 0.97
    first_layer_gain: float = 0.1
    first_layer_speed: float = 1.0
    later_layer_speed: float = 0.05
    module_speeds: Sequence[float] = (1.0, 1.0, 1.0)
    context_std: float = 0.2
    max_walks: int = 128
    max_negatives: int = 256
    max_edges: int = 128

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("damping", self.damping, 0, 1)
        for name in ("first_layer_gain", "first_layer_speed", "later_layer_speed", "context_std"):
            check_number(name, getattr(self, name), above=True)
        if not isinstance(self.module_speeds, tuple) or len(self.module_speeds) != 3:
            raise ValueError(f"'module_speeds' must be three numbers (got {self.module_speeds!r})")
        for speed in self.module_speeds:
            check_number("module_speeds", speed, above=True)
        for name in ("max_walks", "max_negatives", "max_edges"):
            check_integer(name, getattr(self, name), 1)


class Layers(torch.nn.Module):
    """The weights, each of shape ``[in, out]``, and the biases of an encoder or a decoder."""

    def __init__(self, widths: list[int], device: torch.device) -> None:
        super().__init__()
        self.weights = ParameterList(_zeros(shape, device) for shape in pairwise(widths))
        self.biases = ParameterList(_zeros((width,), device) for width in widths[1:])

    def pairs(self) -> list[tuple[Tensor, Tensor]]:
        return list(zip(self.weights, self.biases, strict=True))


class ExactRows(Method):
    """An autoencoder on the rows of R, whose code also predicts edges and the nodes of walks.

    An encoder layer's weight is ``s V``, for its parameter V and its entry s of ``speeds``. The
    first layer's is ``s (V - d dᵀ V)``, where d is ``damped``, a multiple of R's leading
    eigenvector. These can express any weight, so they change only the optimiser's path. If they
    were not saved, s is 1 and d is 0, and V is the weight itself.
    """

    options: ExactRowsOptions
    speeds: Tensor
    damped: Tensor

    def __init__(
        self, graph: Graph, options: ExactRowsOptions, saved: Tensors | None = None
    ) -> None:
        super().__init__()
        if graph.x is None:
            raise ValueError(
                "'data.x' is None, but DANRLANE.paper needs node features: set data.x, "
                "or use DANRLANE(data), which works on structure alone"
            )
        if isinstance(graph.x, Dense):
            graph = replace(graph, x=Dense(graph.x.value.clone()))
        self.graph, self.options = graph, options
        n, device = graph.num_nodes, graph.device
        widths = [n, *options.hidden_channels, options.embedding_dim]
        self.encoder, self.decoder = Layers(widths, device), Layers(widths[::-1], device)
        self.context = _zeros((n, options.embedding_dim), device)
        plain = {
            "speeds": self.context.new_ones(len(widths) - 1),
            "damped": self.context.new_zeros(n, 1),
        }
        for name, default in plain.items():
            self.register_buffer(
                name, (saved or {}).get(f"encoder/{name}", default).to(device, copy=True)
            )
        if saved is None:
            self.reset_parameters()

    @property
    def schedule(self) -> Schedule:
        speeds = self.options.module_speeds
        return Schedule(steps=100, batch_size=256, lr=1e-3, alternate=True, module_speeds=speeds)

    @cached_property
    @torch.inference_mode(False)
    @without_autocast()
    def r(self) -> EnhancedAdjacency:
        return EnhancedAdjacency(replace(self.graph, x=self._precise(self.graph.x)), self._dtype)

    @cached_property
    @torch.inference_mode(False)
    def edges(self) -> tuple[Tensor, Tensor]:
        """Each edge once, and its weight relative to the mean."""
        edge_index, weights = self.graph.edges()
        return edge_index, weights / weights.mean()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        options = self.options
        for weight, bias in self.encoder.pairs() + self.decoder.pairs():
            torch.nn.init.xavier_uniform_(weight)
            bias.zero_()
        self.speeds[0], self.speeds[1:] = options.first_layer_speed, options.later_layer_speed
        for weight, speed in zip(self.encoder.weights, self.speeds, strict=True):
            weight.div_(speed)
        self.encoder.weights[0].mul_(options.first_layer_gain)
        self.context.normal_(std=options.context_std)

        # Most pairs are negatives, and equation 12 has no bias to say so. One coordinate starts
        # as that bias. Otherwise all embeddings turn the same way, which spoils their cosines.
        bias = self.encoder.biases[-1]
        bias[0] = 3  # Where tanh is nearly flat.
        self.context[:, 0] = -math.log(2 * options.num_negative_samples) / self._activate(bias[0])

        leading = torch.ones_like(self.damped, dtype=self._dtype)
        for _ in range(10):
            leading = normalize((self.r @ leading).to(leading), dim=0)
        self.damped.copy_(options.damping**0.5 * leading)

    def forward(self, index: Tensor | None) -> Tensor:
        if index is None:
            return self._encode(self.r.sparse, self.r.factor)
        factor = self.r.factor and self.r.factor.select(index)
        return self._encode(self.r.sparse.select(index), factor)

    def embed(self, x: Matrix | None, edges: Sparse) -> Tensor:
        """Encode each new node's row of R, over the old nodes."""
        settings, n = self.r.settings, self.graph.num_nodes
        linked = replace(edges.filter(edges.col < n), num_cols=n).to(self._dtype)
        linked = linked.with_values(settings.eta * linked.value)
        if x is None or not settings.psi:
            return self._encode(linked, None)
        x = unit_rows(self._precise(x))
        if not settings.top_k:
            return self._encode(linked, x)
        similar = nearest_keys(x, unit_rows(self._precise(self.graph.x)), settings.top_k)
        similar = similar.to(self._dtype)
        return self._encode(linked + similar.with_values(settings.psi * similar.value), None)

    @torch.no_grad()
    def updated(self, graph: Graph) -> "ExactRows":
        """This model on a graph with more nodes, whose columns of R count for nothing so far."""
        new = ExactRows(graph, self.options).to(self.context.dtype)
        new.forget()  # Its R was made before the cast.
        new.encoder.weights[0].zero_()
        new.damped.zero_()
        grown = new.weights() | new.constants()
        for name, old in (self.weights() | self.constants()).items():
            grown[name][tuple(map(slice, old.shape))] = old.to(graph.device)
        return new

    def sampler(self) -> WalkSampler:
        o = self.options
        return WalkSampler(
            self.graph.adjacency,
            o.walk_length,
            o.walks_per_node,
            o.num_negative_samples,
            o.noise_power,
        )

    def loss_terms(
        self, pos_rw: Tensor, neg_rw: Tensor, names: Collection[str] | None = None
    ) -> dict[str, Tensor]:
        """Unbiased estimates of the terms for the whole graph: all, or only those in ``names``."""
        share = self.graph.num_nodes / len(neg_rw)
        terms = {
            "skip_gram": lambda: share * self._skip_gram(pos_rw, neg_rw[:, 1:].flatten()),
            "autoencoder": lambda: share * self._autoencoder(neg_rw[:, 0]),
            "first_order": self._first_order,
            "regularizer": self._regularizer,
        }
        return {name: terms[name]() for name in names or terms}

    def loss_weights(self) -> dict[str, float]:
        return self.options.loss_weights()

    def weights(self) -> dict[str, Tensor]:
        named: dict[str, Tensor] = {"context": self.context}
        for part, layers in (("encoder", self.encoder), ("decoder", self.decoder)):
            for i, (weight, bias) in enumerate(layers.pairs()):
                named |= {f"{part}/{i}/weight": weight, f"{part}/{i}/bias": bias}
        return named

    def constants(self) -> dict[str, Tensor]:
        return {"encoder/speeds": self.speeds, "encoder/damped": self.damped}

    @property
    def _dtype(self) -> torch.dtype:
        """The type of R and of sums, which overflow in half precision."""
        return torch.promote_types(self.context.dtype, torch.float32)

    def _precise(self, x: Matrix | None) -> Matrix:
        assert x is not None
        return x.to(torch.promote_types(x.value.dtype, self._dtype))

    def _activate(self, x: Tensor) -> Tensor:
        return ACTIVATIONS[self.options.activation](x)

    def _encode(self, sparse: Sparse, x: Matrix | None) -> Tensor:
        """Equation 3 for the rows ``sparse + psi * x @ X̂ᵀ`` of R."""

        def times(other: Tensor) -> Tensor:
            if x is None or self.r.factor is None:
                return sparse @ other
            return (sparse @ other).add(x @ (self.r.factor.T @ other), alpha=self.r.settings.psi)

        (weight, bias), *others = self.encoder.pairs()
        product = times(weight).addmm(times(self.damped), self.damped.T @ weight, alpha=-1)
        y = self._activate(self.speeds[0] * product + bias)
        for (weight, bias), speed in zip(others, self.speeds[1:], strict=True):
            y = self._activate(torch.addmm(bias, y, speed * weight))
        return y

    def _skip_gram(self, walks: Tensor, negatives: Tensor) -> Tensor:
        """Equation 12, summed over the walks."""
        options = self.options
        num_starts = len(walks) // options.walks_per_node  # The sampler goes round the nodes.
        used = min(max(options.max_walks // max(num_starts, 1), 1), options.walks_per_node)
        walks = walks[: used * num_starts]
        nodes, places = walks.unique(return_inverse=True)
        y = self(nodes)
        position = torch.arange(walks.size(1), device=y.device)
        distance = (position[:, None] - position).abs()
        pairs = ((distance > 0) & (distance <= options.window)).to(self._dtype)

        contexts = embedding(walks, self.context, sparse=options.sparse)
        scores = embedding(places, y) @ contexts.mT
        positive = (softplus(-scores).sum(dim=0, dtype=self._dtype) * pairs).sum()

        noise = embedding(negatives[: options.max_negatives], self.context, sparse=options.sparse)
        num_pairs = pairs.new_zeros(len(nodes))
        num_pairs.index_add_(0, places.flatten(), pairs.sum(dim=1).repeat(len(walks)))
        negative = (num_pairs * softplus(y @ noise.T).mean(dim=1)).sum()
        return (positive + options.num_negative_samples * negative) * options.walks_per_node / used

    def _autoencoder(self, nodes: Tensor) -> Tensor:
        """Equation 10, summed over the nodes."""
        decoded, target = self(nodes), self.r.rows(nodes)
        for weight, bias in self.decoder.pairs():
            decoded = self._activate(torch.addmm(bias, decoded, weight))
        error = decoded - target
        return torch.where(target == 0, error, self.options.chi * error).square().sum()

    def _first_order(self) -> Tensor:
        """Equation 8. An edge counts in proportion to its weight."""
        edge_index, weights = self.edges
        if len(weights) > self.options.max_edges:
            chosen = torch.randint(len(weights), (self.options.max_edges,), device=weights.device)
            edge_index, weights = edge_index[:, chosen], weights[chosen]
        source, target = self(edge_index.flatten()).tensor_split(2)
        return (softplus(-(source * target).sum(dim=1)) * weights).sum() / max(len(weights), 1)

    def _regularizer(self) -> Tensor:
        """Equation 5. The first weight's norm comes from ``‖V - d dᵀ V‖²``, multiplied out."""
        encoder, decoder = (
            torch.stack([weight.square().sum(dtype=self._dtype) for weight in layers.weights])
            for layers in (self.encoder, self.decoder)
        )
        along = (self.damped.T @ self.encoder.weights[0]).square().sum(dtype=self._dtype)
        encoder[0] -= (2 - self.damped.square().sum()) * along
        return ((self.speeds.square() * encoder).sum() + decoder.sum()) / 2


def _zeros(shape: tuple[int, ...], device: torch.device) -> Parameter:
    return Parameter(torch.zeros(shape, dtype=torch.float32, device=device))
