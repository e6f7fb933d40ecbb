"""DANRL-ANE: embeddings from edges and attributes, without labels."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData, TemporalData

from pyg_danrl.checks import check_integer, check_number, check_options, check_widths
from pyg_danrl.data.reader import read_graph
from pyg_danrl.data.tensors import Device
from pyg_danrl.data.unseen import Unseen
from pyg_danrl.inputs.edges import pair_hash
from pyg_danrl.inputs.propagation import gather, own_block
from pyg_danrl.inputs.start import NUM_EDGES, SAMPLE_SIZE
from pyg_danrl.nn.base import keywords
from pyg_danrl.nn.danrlane.encoder import Encoder
from pyg_danrl.nn.danrlane.losses import walk_losses
from pyg_danrl.nn.danrlane.paper import PaperDANRLANE
from pyg_danrl.nn.embedding import adam
from pyg_danrl.nn.propagated import PropagatedModel
from pyg_danrl.ops.linalg import least_squares
from pyg_danrl.ops.modes import plain_mode
from pyg_danrl.ops.ranks import Ranks
from pyg_danrl.ops.walks import WalkSampler
from pyg_danrl.progress import progress_bar, setting_up

VALIDATION_SHARE = 0.2  # Of the hidden edges. They judge training, and are never trained on.
MOST_VALIDATION_EDGES = 2000  # Their AUC is then steady enough.
EDGES_PER_STEP = 60  # fit() takes at most one step for so many hidden edges: about three passes,
FEWEST_STEPS, MOST_STEPS = 10, 300  # within these limits.
CHECK_EVERY = 10  # Steps between looks at the validation score.
PLENTY_OF_EDGES = 3000  # With fewer hidden ones, the regulariser grows stronger.
DRIFT_WEIGHT = 100.0  # Links alone would trade away what classes need,
DETAIL_WEIGHT = 2000.0  # and random negatives the local detail that ranks the nearest nodes.


class DANRLANE(PropagatedModel):
    """The model of ["Deep Attributed Network Representation Learning via Attribute Enhanced
    Neighborhood"](https://arxiv.org/abs/2104.05234), with departures that make it fast.

    An encoder maps a short stand-in for each row of ``R = eta * A + psi * cosine(x)`` to an
    embedding. It is trained on
    ``L = L_skip_gram + alpha * L_autoencoder + beta * L_first_order + gamma * L_regularizer``,
    with the edges that it must predict hidden from it.

    Args:
        data: A graph, with or without features. Labels are never read. Of timed edges it counts
            the repeats, and ignores the order.
        embedding_dim: The size of each embedding.
        directed: Read incoming and outgoing edges as different inputs.
        rank: The number of feature components, by default twice ``embedding_dim``.
        smoothing: The probability that the features' smoothing takes another step.
        hidden_channels: The widths of the hidden layers beside the encoder's linear path.
        activation: ``"relu"``, ``"leaky_relu"``, ``"tanh"``, ``"sigmoid"`` or ``"softsign"``.
        walk_length: The number of nodes in a walk.
        context_size: As in ``Node2Vec``: the paper's window is ``context_size - 1``. By default
            the whole walk, up to the paper's 11.
        walks_per_node: The number of walks from each node of a batch.
        num_negative_samples: The number of negatives for each node of a batch.
        p: Must be 1, as in the paper.
        q: Must be 1 too.
        alpha: The weight of the autoencoder loss.
        beta: The weight of the first-order loss.
        gamma: The weight of the regulariser.
        temperature: The losses start by dividing cosines by at least this, and learn the factor.
        sparse: Give sparse gradients, for ``SparseAdam``.
        device: Where to set up and train, by default where ``data`` is.
        progress: Show the stages of a set-up that takes more than two seconds.

    Attributes:
        trials: Each setting that ``tune`` tried, with its validation ``"score"``.
        settings: The setting that ``tune`` chose.
        labelled: The nodes whose labels ``tune`` read.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> model = DANRLANE(KarateClub()[0], embedding_dim=16).fit()
        >>> model.embeddings().shape
        torch.Size([34, 16])
    """

    kind = "DANRLANE"
    state_names = (*PropagatedModel.state_names, "trials", "settings", "labelled")

    def __init__(
        self,
        data: Data | HeteroData | TemporalData,
        embedding_dim: int = 128,
        *,
        directed: bool = False,
        rank: int | None = None,
        smoothing: float = 0.95,
        hidden_channels: Sequence[int] = (),
        activation: str = "relu",
        walk_length: int = 3,
        context_size: int | None = None,
        walks_per_node: int = 1,
        num_negative_samples: int = 1,
        p: float = 1.0,
        q: float = 1.0,
        alpha: float = 8.0,
        beta: float = 4.0,
        gamma: float = 0.008,
        temperature: float = 0.1,
        sparse: bool = False,
        device: Device = None,
        progress: bool = True,
    ) -> None:
        options = keywords(locals())
        check_options(options, p, q)
        check_widths(options["hidden_channels"])
        with plain_mode(), setting_up(progress):
            graph = read_graph(data, directed=directed, device=device)
            super().__init__(replace(graph, x=None), options)
            self.trials: list[dict[str, Any]] = []
            self.settings: dict[str, Any] = {}
            self.labelled = graph.node_type.new_zeros(0)
            self._begin(self._set_up(graph))

    @staticmethod
    def paper(data: Data, embedding_dim: int = 128, **options: Any) -> PaperDANRLANE:
        """The published model: a ``PaperDANRLANE`` with these arguments."""
        return PaperDANRLANE(data, embedding_dim, **options)

    @plain_mode()
    def reset_parameters(self) -> None:
        """Return to the start, and forget the history."""
        self.history = []
        self.encoder.reset_parameters()
        self.log_scale.zero_()
        nodes = torch.randperm(self.num_nodes, device=self.graph.device)[:SAMPLE_SIZE]
        z = self.encoder(gather(self._view, nodes)).float()
        self.decoder.weight.copy_(least_squares(z, self._rows_of_r(nodes).float(), ridge=1).T)
        self._cool_down(z[:256])

    def _cool_down(self, negatives: Tensor) -> None:
        """Lower the losses' factor to what the start deserves.

        Where links are hard to predict, the encoder would else do that by making all nodes alike.
        """
        edges = self._hidden_edges[:, :: self._hidden_edges.size(1) // NUM_EDGES + 1].T
        z = self.encoder(gather(self._view, edges.flatten())).float()
        walks = torch.arange(len(z), device=z.device).view(-1, 2)
        choices = torch.arange(0, -2.1, -0.25, device=z.device)
        batch = z, walks, torch.ones_like(walks[:, 1:]), negatives
        losses = [self._walk_losses(*batch, choice)[1] for choice in choices]
        self.log_scale.copy_(choices[torch.stack(losses).argmin()])

    @plain_mode()
    def fit(
        self,
        steps: int | None = None,
        *,
        batch_size: int = 256,
        lr: float = 0.01,
        progress: bool = True,
        distributed: bool = False,
    ) -> Self:
        """Go on training, and end on the weights that scored best on validation edges.

        Ctrl-C leaves the model usable.

        Args:
            steps: The number of batches. By default, until that score stops rising.
            batch_size: The number of hidden edges in a batch.
            lr: Adam's learning rate.
            progress: Show a progress bar once training has taken a second.
            distributed: Average each step over the ranks of the default process group.
        """
        check_integer("steps", 0 if steps is None else steps, 0)
        check_integer("batch_size", batch_size, 1)
        check_number("lr", lr, above=True)
        with self._at_full_precision(), Ranks(self) if distributed else nullcontext() as ranks:
            self._train(steps, batch_size, lr, progress, ranks)
        self._derived.pop("view", None)  # It is as large as the inputs themselves.
        return self

    @plain_mode()
    def update(self, data: Data | HeteroData | TemporalData, *, force: bool = False) -> Self:
        """Follow a changed graph in the same space, and return the model.

        If it fails or is interrupted, the model stays as it was. Once 30% of the graph is new, the
        model is built again, and turned to lie as near to the old embeddings as it can.

        Args:
            data: The whole graph of today. Old nodes keep their ids, and new ones come last.
            force: Accept a graph that does not look like a later state of the model's, and
                build the model afresh on it.
        """
        with self._at_full_precision(), self._draft() as model:
            graph = model._follow(data, force)
            if force or model._has_outgrown_set_up():
                model._begin(model._set_up(graph, self._embeddings).to(self.log_scale.dtype))
                is_trained = self.history or self.encoder.penalty() > 0  # A loop leaves no history.
                model.fit(None if is_trained else 0, progress=False)
                model.history[:0] = self.history
            else:
                model.inputs = model.inputs.updated(graph)
        return self

    def _begin(self, start: Tensor) -> None:
        self._build_layers_from(start)
        self.reset_parameters()

    def _build_layers(self) -> None:
        dim, options = self.embedding_dim, self.options
        widths = list(self.widths.values())
        self.encoder = Encoder(widths, dim, options["hidden_channels"], options["activation"])
        self.decoder = torch.nn.Linear(dim, self.widths[own_block(self.widths)], bias=False)
        self.log_scale = torch.nn.Parameter(torch.zeros(1))

    def _encode(self, nodes: Tensor) -> Tensor:
        return self.encoder(gather(self._blocks, nodes))

    def _encode_unseen(self, unseen: Unseen) -> Tensor:
        blocks = self.inputs.extend(self.graph, self._blocks, unseen)
        return self.encoder(torch.cat(list(blocks.values()), dim=1))

    def _make_sampler(self) -> WalkSampler:
        names = ("walk_length", "walks_per_node", "num_negative_samples")
        return WalkSampler(self.graph.adjacency, *(self.options[name] for name in names))

    def _loss_terms(self, pos_rw: Tensor, neg_rw: Tensor) -> dict[str, Tensor]:
        batch = neg_rw[:, 0]
        visited, walks = pos_rw.unique(return_inverse=True)
        parts = [visited, neg_rw[:, 1:].flatten(), batch]
        inputs = gather(self._view, torch.cat(parts))  # One pass serves all the losses.
        z, negatives, on_batch = self.encoder(inputs).split([len(part) for part in parts])

        # A validation edge counts as two hidden ones, so that no pair across it is trained on.
        is_hidden, is_validation = self._roles(pos_rw[:, :-1], pos_rw[:, 1:])
        crossings = is_hidden.long() + is_validation
        skip_gram, first_order = self._walk_losses(z, walks, crossings, negatives, self.log_scale)
        error = self.decoder(on_batch) - self._rows_of_r(batch).to(z.dtype)
        scarcity = PLENTY_OF_EDGES / max(self._hidden_edges.size(1), 150)
        drift_weight = DRIFT_WEIGHT * max(scarcity, 1) ** 1.5 + DETAIL_WEIGHT * self._detail_share
        drift = drift_weight * self.encoder.drift(inputs[-len(batch) :], on_batch)
        return {
            "skip_gram": skip_gram,
            "autoencoder": error.square().sum(dim=1).mean(),
            "first_order": first_order,
            "regularizer": scarcity / 2 * self.encoder.penalty() + drift,
        }

    def _walk_losses(
        self, z: Tensor, walks: Tensor, crossings: Tensor, negatives: Tensor, log_scale: Tensor
    ) -> tuple[Tensor, Tensor]:
        options = self.options
        scale = (2 * log_scale).exp() / options["temperature"]
        window, count = (options["context_size"] or 11) - 1, options["num_negative_samples"]
        return walk_losses(z, walks, crossings, negatives, scale, window, count)

    def _loss_weights(self) -> dict[str, float]:
        alpha, beta, gamma = (self.options[name] for name in ("alpha", "beta", "gamma"))
        return {"skip_gram": 1.0, "autoencoder": alpha, "first_order": beta, "regularizer": gamma}

    @property
    def _detail_share(self) -> Tensor:
        """The random projection's share of the start."""
        parts = dict(zip(self.widths, self.encoder.start.split(self.encoder.widths), strict=True))
        return parts["random projection"].square().sum(dim=1).mean()

    def _rows_of_r(self, nodes: Tensor) -> Tensor:
        """cosine(x) is U Uᵀ for the components U, so a row of U stands for a row of it."""
        return self._view[own_block(self.widths)][nodes]

    def _roles(self, source: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Whether each edge is hidden, and whether it is one of those that validate."""
        holdout = self.inputs.holdout
        hashes = pair_hash(source, target, holdout.seed)
        return hashes < holdout.share, hashes < VALIDATION_SHARE * holdout.share

    def _train(
        self, steps: int | None, batch_size: int, lr: float, progress: bool, ranks: Ranks | None
    ) -> None:
        is_validation = self._roles(*self._hidden_edges)[1]
        edges = self._hidden_edges[:, ~is_validation].cpu()
        validate = self._validator(self._hidden_edges[:, is_validation][:, :MOST_VALIDATION_EDGES])
        most = min(max(edges.size(1) // EDGES_PER_STEP, FEWEST_STEPS), MOST_STEPS)
        most = most if steps is None else steps
        optimizer, records = adam(self.parameters(), lr), []
        best_score = ranks.agree(validate()) if ranks else validate()
        luck = max(int(is_validation.sum()), 1) ** -1.3  # A gain on a few edges proves little.
        best_step, best = 0, [parameter.clone() for parameter in self.parameters()]
        try:
            for step in progress_bar(most, "Training", progress):
                with torch.enable_grad():
                    terms = self.loss_terms(*self._hidden_batch(edges, batch_size))
                    loss = self._total(terms)
                    optimizer.zero_grad()
                    loss.backward()
                self._make_gradients_dense()
                if ranks:
                    ranks.average_gradients(self.parameters())
                optimizer.step()
                records.append({name: t.detach() for name, t in {"loss": loss, **terms}.items()})
                if (step + 1) % CHECK_EVERY == 0 or step + 1 == most:
                    score = ranks.agree(validate()) if ranks else validate()
                    if score > best_score + luck:
                        best_score, best_step = score, step
                        best = [parameter.clone() for parameter in self.parameters()]
                    elif steps is None and step - best_step >= max(CHECK_EVERY, most // 5):
                        break
        finally:  # The losses are read only now, so that no step waits for the device.
            self.zero_grad()
            for parameter, weight in zip(self.parameters(), best, strict=True):
                parameter.copy_(weight)
            self.history += [{name: float(t) for name, t in record.items()} for record in records]

    def _hidden_batch(self, edges: Tensor, size: int) -> tuple[Tensor, Tensor]:
        """As ``sample()``, but every walk begins with one of these edges, so none is wasted."""
        sampler, count = self._sampler, size * self.options["walks_per_node"]
        first = edges[:, torch.randint(edges.size(1), (count,))] if edges.numel() else edges
        first = first.where(torch.rand(first.size(1)) < 0.5, first.flip(0))
        walks = torch.cat([first[0, :, None], sampler.walker(first[1], sampler.walk_length - 2)], 1)
        return walks, sampler.negatives(torch.randint(self.num_nodes, (size // 2 + 1,)))

    def _validator(self, edges: Tensor) -> Callable[[], float]:
        """A function that gives the AUC of these edges against random pairs."""
        others = torch.randint(self.num_nodes, (2, 256), device=edges.device)
        parts = [*edges, *others]
        inputs = gather(self._view, torch.cat(parts)).float()

        def validate() -> float:
            source, target, left, right = self.encoder(inputs).split([len(part) for part in parts])
            unlinked = (left @ right.T).flatten()[::7].sort().values
            beaten = torch.searchsorted(unlinked, (source * target).sum(dim=1))
            return float(beaten.sum() / max(len(beaten) * len(unlinked), 1))

        return validate
