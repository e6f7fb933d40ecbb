"""The published DANRL-ANE: equations 1 to 12, on whole rows of R and from a random start."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from copy import deepcopy
from functools import partial
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import Parameter, ParameterList, functional
from torch.nn.functional import embedding, normalize, softplus
from torch_geometric.data import Data

from pyg_danrl.checks import (
    check_integer,
    check_number,
    check_options,
    check_widths,
    require_finite,
)
from pyg_danrl.data.reader import read_graph
from pyg_danrl.data.tensors import Device
from pyg_danrl.data.unseen import Unseen
from pyg_danrl.nn.base import keywords
from pyg_danrl.nn.embedding import EmbeddingModel, adam
from pyg_danrl.ops.matrix import Sparse, row_blocks, unit_rows
from pyg_danrl.ops.modes import plain_mode
from pyg_danrl.ops.ranks import Ranks
from pyg_danrl.ops.walks import WalkSampler
from pyg_danrl.progress import progress_bar
from pyg_danrl.transforms.enhanced_adjacency import EnhancedAdjacency

MODULES = (["first_order"], ["autoencoder", "regularizer"], ["skip_gram"])  # Of Algorithm 1.
STEPS = 100  # With more, the link AUC slips.
CHECK_EVERY = 5  # Steps between looks at the AUC with which cosines rank the edges.
LARGEST_FALL = 0.005  # Of that AUC below its best, for the weights to be kept,
PATIENCE = 25  # and the steps that fit() waits for it to recover.
SAMPLE_SIZE = 1024  # Edges, or nodes, that stand for all.
START_SIZE = 0.4  # Of the first layer's outputs for the median node, before the activation.
BIAS_SPEED = 0.01  # Faster biases would swamp short rows, and make all their nodes alike.


class Layers(torch.nn.Module):
    """The weights, each of shape ``[in, out]``, and the biases of an encoder or a decoder."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.weights = ParameterList(Parameter(torch.zeros(shape)) for shape in pairwise(widths))
        self.biases = ParameterList(Parameter(torch.zeros(width)) for width in widths[1:])

    def pairs(self) -> list[tuple[Tensor, Tensor]]:
        return list(zip(self.weights, self.biases, strict=True))


class PaperDANRLANE(EmbeddingModel):
    """What ``DANRLANE.paper`` builds: an autoencoder on the rows of R, whose code also predicts
    edges and the nodes of walks. Each step reads the whole graph.

    ``L = L_skip_gram + alpha * L_autoencoder + beta * L_first_order + gamma * L_regularizer``.

    An encoder layer's weight is ``s V``, for its parameter V and its entry s of ``speeds``. The
    first layer's is ``s (V - d dᵀ V)``, where d is ``damped``. These can express any weight, so
    they change only the optimiser's path, as do all options from ``damping`` to ``max_edges``.

    Args:
        data: A graph with features. Labels are never read.
        embedding_dim: The size of each embedding.
        hidden_channels: The widths of the encoder's hidden layers. The decoder mirrors them.
        activation: ``"tanh"``, ``"sigmoid"``, ``"softsign"``, ``"relu"`` or ``"leaky_relu"``.
        walk_length: The number of nodes in a walk.
        context_size: As in ``Node2Vec``: the paper's window is ``context_size - 1``. By default
            the whole walk, up to the paper's 11.
        walks_per_node: The number of walks from each node of a batch.
        num_negative_samples: The number of negatives for each positive pair.
        p: Must be 1, as in the paper.
        q: Must be 1 too.
        alpha: The weight of the autoencoder loss.
        beta: The weight of the first-order loss.
        gamma: The weight of the regulariser.
        chi: The factor on the reconstruction error of R's non-zero entries.
        noise_power: Negatives are drawn in proportion to this power of the degree.
        damping: How much more slowly the first layer learns along the leading eigenvector of the
            cosines, below 1. Every row of R leans that way, so at 0 it drowns all other gradients.
        first_layer_gain: Start the first layer as Xavier's times this. By default its random
            start is smoothed by the cosines, and scaled to R's median row.
        first_layer_speed: The factor on that layer's learning rate. Lower it where the rows of R
            are long, as on large or dense graphs.
        later_layer_speed: The same for the encoder's other layers. If they keep up with the
            first, they squeeze its output into a few directions.
        module_speeds: The factors on the learning rates of the first-order module, the
            autoencoder and the skip-gram in Algorithm 1. Adam cancels the size of a module's
            loss, so these set the balance that ``alpha`` and ``beta`` set in a joint step.
        context_std: The standard deviation of the context vectors' random start.
        max_edges: The most edges that a batch samples for the first-order loss.
        sparse: Give sparse gradients, for ``SparseAdam``.
        device: Where to set up and train, by default where ``data`` is.
    """

    kind = "DANRLANE"
    speeds: Tensor
    damped: Tensor

    def __init__(
        self,
        data: Data,
        embedding_dim: int = 128,
        *,
        hidden_channels: Sequence[int] = (1000, 500),
        activation: str = "tanh",
        walk_length: int = 80,
        context_size: int | None = None,
        walks_per_node: int = 10,
        num_negative_samples: int = 10,
        p: float = 1.0,
        q: float = 1.0,
        alpha: float = 100.0,
        beta: float = 1e4,
        gamma: float = 1.0,
        chi: float = 2.0,
        noise_power: float = 0.75,
        damping: float = 0.97,
        first_layer_gain: float | None = None,
        first_layer_speed: float = 1.0,
        later_layer_speed: float = 0.05,
        module_speeds: Sequence[float] = (1.0, 1.0, 1.0),
        context_std: float = 0.05,
        max_edges: int = 512,
        sparse: bool = False,
        device: Device = None,
    ) -> None:
        options = keywords(locals())
        check_options(options, p, q)
        _check_own_options(options)
        with plain_mode():
            graph = read_graph(data, device=device)
            if graph.x is None:
                raise ValueError(
                    "'data.x' is None, but DANRLANE.paper needs node features: set data.x, "
                    "or use DANRLANE(data), which works on structure alone"
                )
            super().__init__(deepcopy(graph), options)  # x may be the user's.
            self._build_layers()
            self.reset_parameters()

    @plain_mode()
    def reset_parameters(self) -> None:
        """Draw a new start, and forget the history."""
        options, self.history = self.options, []
        for weight, bias in self.encoder.pairs() + self.decoder.pairs():
            torch.nn.init.xavier_uniform_(weight)
            bias.zero_()
        self.speeds[0], self.speeds[1:] = options["first_layer_speed"], options["later_layer_speed"]
        for weight, speed in zip(self.encoder.weights, self.speeds, strict=True):
            weight.div_(speed)

        self._fit_first_layer_to_r()

        # Most pairs are negatives, and equation 12 has no bias to say so. One coordinate starts
        # as that bias. Otherwise all embeddings turn the same way, which spoils their cosines.
        bias = self.encoder.biases[-1]
        bias[0] = 3  # Where tanh is nearly flat.
        self.context.normal_(std=options["context_std"])
        odds = 2 * options["num_negative_samples"]
        self.context[:, 0] = -math.log(odds) / self._activate(bias[0])

    @plain_mode()
    def fit(
        self,
        steps: int | None = None,
        *,
        batch_size: int = 256,
        lr: float = 1e-3,
        alternate: bool = True,
        progress: bool = True,
        distributed: bool = False,
    ) -> Self:
        """Go on training with Algorithm 1, and return the model. Ctrl-C leaves it usable.

        Args:
            steps: The number of batches. By default 100, but if cosines get worse at ranking the
                graph's own edges, as where links follow degree, it returns to before they did.
            batch_size: The number of nodes in a batch. Each has one walk and one negative.
            lr: Adam's learning rate.
            alternate: Update the three modules in turn, each with its own Adam, and not jointly.
            progress: Show a progress bar once training has taken a second.
            distributed: Share each batch among the ranks of the default process group.
        """
        check_integer("steps", 0 if steps is None else steps, 0)
        check_integer("batch_size", batch_size, 1)
        check_number("lr", lr, above=True)
        modules = MODULES if alternate else [list(self._loss_weights())]
        speeds = self.options["module_speeds"] if alternate else [1.0]
        with self._at_full_precision(), Ranks(self) if distributed else nullcontext() as ranks:
            turns = [(m, self._adam(speed * lr)) for m, speed in zip(modules, speeds, strict=True)]
            batches = self._batches(math.ceil(batch_size / (ranks.count if ranks else 1)))
            edge_auc, best, kept_step = self._edge_auc(), 0.0, 0
            kept = list(self.parameters())
            for step in progress_bar(STEPS if steps is None else steps, "Training", progress):
                self.history.append(self._step(*next(batches), turns, ranks))
                if steps is None and (step + 1) % CHECK_EVERY == 0:
                    score = ranks.agree(edge_auc()) if ranks else edge_auc()
                    if score >= (best := max(best, score)) - LARGEST_FALL:
                        kept_step, kept = step, deepcopy(list(self.parameters()))
                    elif step - kept_step >= PATIENCE:
                        break
            for parameter, weight in zip(self.parameters(), kept, strict=True):
                parameter.copy_(weight)
        return self

    @plain_mode()
    def update(self, data: Data, *, force: bool = False) -> Self:
        """Follow a changed graph in the same space, and return the model.

        The new nodes' columns of R count for nothing until the next ``fit()``. If this fails, the
        model stays as it was.

        Args:
            data: The whole graph of today. Old nodes keep their ids, and new ones come last.
            force: Accept a graph that does not look like a later state of the model's.
        """
        with self._draft() as model:
            model.graph = deepcopy(model._follow(data, force))
            model._build_layers()
            model.to(self.context.dtype).reset_parameters()
            model.history = list(self.history)
            model.encoder.weights[0].zero_()
            model.damped.zero_()
            for name, old in self.weights().items():
                model.weights()[name][tuple(map(slice, old.shape))] = old
        return self

    def __repr__(self) -> str:
        return f"DANRLANE.paper({self.num_nodes}, {self.embedding_dim})"

    def _build_layers(self) -> None:
        widths = [self.num_nodes, *self.options["hidden_channels"], self.embedding_dim]
        self.encoder, self.decoder = Layers(widths), Layers(widths[::-1])
        self.context = Parameter(torch.zeros(self.num_nodes, self.embedding_dim))
        self.register_buffer("speeds", torch.ones(len(widths) - 1))
        self.register_buffer("damped", torch.zeros(self.num_nodes, 1))
        torch.nn.Module._apply(self, lambda t: t.to(self.graph.device, torch.float32))

    def _fit_first_layer_to_r(self) -> None:
        settings, weight = self.graph.settings, self.encoder.weights[0]

        def cosines(other: Tensor) -> Tensor:
            return self._r @ other - settings.eta * (self.graph.adjacency @ other)

        # Not R's own leading eigenvector: where hubs dominate that is A's, and must be learnt.
        leading = torch.full_like(self.damped, settings.psi, dtype=self._dtype)
        for _ in range(10):
            leading = normalize(cosines(leading), dim=0)
        self.damped.copy_(self.options["damping"] ** 0.5 * leading)

        if (gain := self.options["first_layer_gain"]) is None:
            # Nodes with few edges learn little, so their start must tell them apart. Noise that is
            # smoothed by the cosines does so by their features.
            for _ in range(2 if settings.psi else 0):
                noise = cosines(weight.to(leading))
                weight.copy_(normalize(noise.addmm_(leading, leading.T @ noise, alpha=-1), dim=0))
            nodes = torch.randperm(self.num_nodes, device=self.graph.device)[:SAMPLE_SIZE]
            sizes = self._first_product(self._rows_times(nodes)).float().square().mean(dim=1).sqrt()
            gain = START_SIZE / float(sizes[sizes > 0].median().nan_to_num(1))
        weight.mul_(gain)

    def _encode(self, nodes: Tensor) -> Tensor:
        return self._encode_rows(self._rows_times(nodes))

    def _encode_unseen(self, unseen: Unseen) -> Tensor:
        """Encode each new node's row of R, over the old nodes."""
        settings, n, parts = self.graph.settings, self.num_nodes, []
        for block in row_blocks(len(unseen.node_type), n) or [slice(0, 0)]:
            rows = settings.eta * unseen.adjacency.select(block).to_dense()[:, :n].to(self._dtype)
            if unseen.x and (x := self.graph.x):
                old = self._derive("unit rows", partial(unit_rows, x))
                cosines = (old @ unit_rows(unseen.x.select(block)).to_dense().to(rows).T).T
                if settings.top_k:
                    nearest, places = cosines.topk(min(settings.top_k, n))
                    cosines = torch.zeros_like(rows).scatter_(1, places, nearest.relu())
                rows += settings.psi * cosines
            parts.append(self._encode_rows(rows.to(self.context.dtype).matmul))
        return torch.cat(parts)

    def _rows_times(self, nodes: Tensor) -> Callable[[Tensor], Tensor]:
        """The product with these rows of R, which are never formed."""
        sparse, factor, psi = self._r.sparse.select(nodes), self._r.factor, self.graph.settings.psi
        if factor is None:
            return sparse.__matmul__
        return lambda w: (sparse @ w).add(factor.select(nodes) @ (factor.T @ w), alpha=psi)

    def _first_product(self, times: Callable[[Tensor], Tensor]) -> Tensor:
        weight = self.encoder.weights[0]
        product = times(weight).addmm(times(self.damped), self.damped.T @ weight, alpha=-1)
        return self.speeds[0] * product

    def _encode_rows(self, times: Callable[[Tensor], Tensor]) -> Tensor:
        """Equation 3."""
        y = self._activate(self._first_product(times) + self.encoder.biases[0])
        for (weight, bias), speed in zip(self.encoder.pairs()[1:], self.speeds[1:], strict=True):
            y = self._activate(torch.addmm(bias, y, speed * weight))
        return y

    def _activate(self, x: Tensor) -> Tensor:
        return getattr(functional, self.options["activation"])(x)

    def _make_sampler(self) -> WalkSampler:
        names = ("walk_length", "walks_per_node", "num_negative_samples", "noise_power")
        return WalkSampler(self.graph.adjacency, *(self.options[name] for name in names))

    def _loss_terms(
        self, pos_rw: Tensor, neg_rw: Tensor, names: Sequence[str] = ()
    ) -> dict[str, Tensor]:
        """Unbiased estimates of the terms for the whole graph: all, or only those in ``names``."""
        terms = {
            "skip_gram": lambda: self._skip_gram(pos_rw, neg_rw[:, 1:].flatten()),
            "autoencoder": lambda: self._autoencoder(neg_rw[:, 0]),
            "first_order": self._first_order,
            "regularizer": self._regularizer,
        }
        return {name: terms[name]() for name in names or terms}

    def _loss_weights(self) -> dict[str, float]:
        alpha, beta, gamma = (self.options[name] for name in ("alpha", "beta", "gamma"))
        return {"skip_gram": 1.0, "autoencoder": alpha, "first_order": beta, "regularizer": gamma}

    def _skip_gram(self, walks: Tensor, negatives: Tensor) -> Tensor:
        """Equation 12. All pairs share the negatives."""
        options, dtype = self.options, self._dtype
        share = self.num_nodes * options["walks_per_node"] / len(walks)
        walks = walks[walks[:, 0] != walks[:, 1]]  # An isolated node has no context.
        nodes, places = walks.unique(return_inverse=True)
        y = self._encode(nodes)
        position = torch.arange(walks.size(1), device=y.device)
        distance = (position[:, None] - position).abs()
        pairs = ((distance > 0) & (distance < (options["context_size"] or 11))).to(dtype)

        scores = embedding(places, y) @ embedding(walks, self.context).mT
        positive = (softplus(-scores).sum(dim=0, dtype=dtype) * pairs).sum()
        num_pairs = pairs.new_zeros(len(nodes))
        num_pairs.index_add_(0, places.flatten(), pairs.sum(dim=1).repeat(len(walks)))
        negative = (num_pairs * softplus(y @ embedding(negatives, self.context).T).mean(1)).sum()
        return share * (positive + options["num_negative_samples"] * negative)

    def _autoencoder(self, nodes: Tensor) -> Tensor:
        """Equation 10."""
        decoded, target = self._encode(nodes), self._r.rows(nodes)
        for weight, bias in self.decoder.pairs():
            decoded = self._activate(torch.addmm(bias, decoded, weight))
        error = decoded - target
        error = torch.where(target == 0, error, self.options["chi"] * error)
        return error.square().sum() * (self.num_nodes / len(nodes))

    def _first_order(self) -> Tensor:
        """Equation 8. An edge counts in proportion to its weight."""
        edge_index, weights = self._sample_edges(self.options["max_edges"])
        source, target = self._encode(edge_index.flatten()).tensor_split(2)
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

    def _sample_edges(self, most: int) -> tuple[Tensor, Tensor]:
        """All edges or a sample of them, and their weights relative to the mean."""
        edge_index, weights = self._derive("edges", self.graph.edges)
        mean = self._derive("mean weight", weights.mean)
        if len(weights) > most:
            chosen = torch.randint(len(weights), (most,), device=weights.device)
            edge_index, weights = edge_index[:, chosen], weights[chosen]
        return edge_index, (weights / mean).to(self._dtype)

    def _adam(self, lr: float) -> torch.optim.Adam:
        optimizer = adam([*self.encoder.weights, *self.decoder.parameters(), self.context], lr)
        optimizer.add_param_group({"params": list(self.encoder.biases), "lr": BIAS_SPEED * lr})
        return optimizer

    def _batches(self, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Shuffled epochs without end. Walks from different nodes teach more than further walks
        from the same, so each node gets one."""
        sampler, n, device = self._sampler, self.num_nodes, self.graph.device
        while True:
            for nodes in torch.randperm(n).tensor_split(math.ceil(n / size)):
                neg_rw = torch.stack([nodes, sampler.noise(len(nodes))], dim=1)
                yield sampler.walker(nodes, sampler.walk_length - 1).to(device), neg_rw.to(device)

    def _step(
        self, pos_rw: Tensor, neg_rw: Tensor, turns: list[Any], ranks: Ranks | None
    ) -> dict[str, float]:
        """Each turn has the names of some terms, and the optimiser that follows them."""
        record: dict[str, Tensor] = {}
        for names, optimizer in turns:
            with torch.enable_grad():
                terms = self._loss_terms(pos_rw, neg_rw, names)
                loss = require_finite(self._total(terms), "loss")
                self.zero_grad()
                loss.backward()
            if ranks:
                ranks.average_gradients(self.parameters())
            self._make_gradients_dense()
            optimizer.step()
            record |= terms
        self.zero_grad()
        return {name: float(term) for name, term in {"loss": self._total(record), **record}.items()}

    def _edge_auc(self) -> Callable[[], float]:
        """A function that says how well cosines tell some of the edges from random pairs."""
        edges = self._sample_edges(SAMPLE_SIZE)[0]
        ends = torch.cat([edges, torch.randint_like(edges, self.num_nodes)], dim=1).flatten()

        def score() -> float:
            source, target = normalize(self._encode(ends)).tensor_split(2)
            linked, unlinked = (source * target).sum(dim=1).tensor_split(2)
            return float((linked[:, None] > unlinked).sum() / max(len(linked), 1) ** 2)

        return score

    def _known(self) -> Tensor:
        x = self.graph.x
        assert x is not None
        has_features = x.counts > 0 if isinstance(x, Sparse) else x.value.any(dim=1)
        return has_features | (self.graph.adjacency.counts > 0)

    @property
    def _dtype(self) -> torch.dtype:
        """The type of R and of sums, which overflow in half precision."""
        return torch.promote_types(self.context.dtype, torch.float32)

    @property
    def _r(self) -> EnhancedAdjacency:
        return self._derive("r", lambda: EnhancedAdjacency(self.graph, self._dtype))


def _check_own_options(options: dict[str, Any]) -> None:
    check_widths(options["hidden_channels"])
    speeds = options["module_speeds"]
    if not isinstance(speeds, tuple) or len(speeds) != 3:
        raise ValueError(f"'module_speeds' must be three numbers (got {speeds!r})")
    for speed in speeds:
        check_number("module_speeds", speed, above=True)
    for name in ("first_layer_speed", "later_layer_speed", "context_std"):
        check_number(name, options[name], above=True)
    if options["first_layer_gain"] is not None:
        check_number("first_layer_gain", options["first_layer_gain"], above=True)
    check_number("chi", options["chi"], 1)
    check_number("noise_power", options["noise_power"], 0, 4)
    check_number("damping", options["damping"], 0, 1)
    check_integer("max_edges", options["max_edges"], 1)
