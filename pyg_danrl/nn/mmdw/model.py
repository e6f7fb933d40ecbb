"""Max-margin DeepWalk: embeddings and classes from a graph and some labels."""

from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot
from torch_geometric.data import Data, HeteroData, TemporalData

from pyg_danrl.checks import check_integer, check_options, require_finite
from pyg_danrl.data.reader import read_graph
from pyg_danrl.data.tensors import Device
from pyg_danrl.data.unseen import Unseen
from pyg_danrl.inputs.features import has_features
from pyg_danrl.inputs.propagation import gather, step_names
from pyg_danrl.inputs.start import SAMPLE_SIZE, mapped
from pyg_danrl.nn.base import keywords
from pyg_danrl.nn.embedding import adam
from pyg_danrl.nn.mmdw.base import MaxMarginModel, empty_classifier
from pyg_danrl.nn.mmdw.batches import Batches, neighbor_width
from pyg_danrl.nn.mmdw.encoder import MarginEncoder
from pyg_danrl.nn.mmdw.folds import Folds
from pyg_danrl.nn.mmdw.guesses import Guesser
from pyg_danrl.nn.mmdw.margin import calibration_factor, margin_bias, slack
from pyg_danrl.nn.mmdw.paper import PaperMMDW
from pyg_danrl.nn.mmdw.votes import Votes, prior_weights
from pyg_danrl.nn.propagated import PropagatedModel
from pyg_danrl.ops.linalg import least_squares, nearest_rotation
from pyg_danrl.ops.modes import plain_mode, seeded
from pyg_danrl.ops.svm import margin
from pyg_danrl.ops.walks import WalkSampler
from pyg_danrl.progress import announce, progress_bar, setting_up

ROUNDS = 3
LABELS_PER_STEP = 36  # A round takes one step for so many labels,
FEWEST_STEPS, MOST_STEPS = 10, 200  # within these limits.
LABELS_PER_BATCH = 256
WALKS_PER_BATCH = 64
LEARNING_RATE = 0.01
PLENTY_PER_CLASS = 20  # With fewer labels a class, it learns more slowly, or it would memorise.
GUESSES_WORTH = 150  # All guesses together weigh so many labels, so they fade as labels grow.
STIFFNESS = 20.0  # Of the encoder beside the SVM, so that few labels leave it near its start.
FIRST_WEIGHT = 0.6  # Of the SVM on a class's vector, at which a sure vote meets the margin.


class MMDW(MaxMarginModel, PropagatedModel):
    """The model of ["Max-Margin DeepWalk: Discriminative Learning of Network
    Representation"](https://www.ijcai.org/Proceedings/16/Papers/547.pdf), with departures.

    It factorises ``M = (P + … + Pᵗ) / t`` as ``X Yᵀ`` together with an SVM on the rows of X:
    ``L = ‖M - X Yᵀ‖² / 4 + (lam / 8) ‖Y‖² + ‖W - W₀‖² / 2 + C Σ ξ²``. An encoder computes X from
    a node's propagated features and from the labels around it, with its own label hidden.

    Args:
        data: A graph, with or without features. Of ``data.y``, only the training labels are read.
            It holds a class id for each node, or a column of 0s and 1s for each class. Of timed
            edges it counts the repeats, and ignores the order.
        embedding_dim: The size of each embedding.
        train_mask: A mask or index of the labelled nodes, by default ``data.train_mask``.
            With ``eta=0`` there need be none.
        directed: Read incoming and outgoing edges as different inputs.
        rank: The number of feature components, by default twice ``embedding_dim``.
        smoothing: The probability that the features' smoothing takes another step.
        hidden_channels: The width of the encoder's hidden layers.
        dropout: The share of its hidden units that a step hides. Of its inputs, a quarter as many.
        t: The number of powers of P that M averages, and of steps in a walk.
        lam: The paper's λ, the weight of the regulariser on Y.
        C: The SVM's cost of slack.
        eta: The strength of the max-margin bias. At 0 the labels do not touch the embeddings.
        walks_per_node: The number of walks from each node of a batch.
        p: Must be 1, as in the paper.
        q: Must be 1 too.
        sparse: Give sparse gradients, for ``SparseAdam``.
        device: Where to set up and train, by default where ``data`` is.
        progress: Show the stages of a set-up that takes more than two seconds.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> model = MMDW(KarateClub()[0], embedding_dim=8).fit()
        >>> model.predict([4, 33]).tolist()
        [3, 0]
    """

    state_names = (*PropagatedModel.state_names, "labels", "own_mask", "guesser", "bias")
    guesser: Guesser | None
    bias: Tensor  # For each labelled node, what fit() has added to its embedding.
    untrained_weight: Tensor

    def __init__(
        self,
        data: Data | HeteroData | TemporalData,
        embedding_dim: int = 128,
        *,
        train_mask: Any = None,
        directed: bool = False,
        rank: int | None = None,
        smoothing: float = 0.9,
        hidden_channels: int = 64,
        dropout: float = 0.5,
        t: int = 8,
        lam: float = 0.1,
        C: float = 0.25,
        eta: float = 1.0,
        walks_per_node: int = 1,
        p: float = 1.0,
        q: float = 1.0,
        sparse: bool = False,
        device: Device = None,
        progress: bool = True,
    ) -> None:
        options = keywords(locals())
        check_options(options, p, q)
        check_integer("hidden_channels", hidden_channels, 1)
        with plain_mode(), setting_up(progress):
            graph = read_graph(data, directed=directed, device=device)
            super().__init__(data, replace(graph, x=None), options, train_mask)
            self._begin(self._set_up(graph))

    @staticmethod
    def paper(data: Data, embedding_dim: int = 200, **options: Any) -> PaperMMDW:
        """The published model: a ``PaperMMDW`` with these arguments."""
        return PaperMMDW(data, embedding_dim, **options)

    @plain_mode()
    def reset_parameters(self) -> None:
        """Return to the start, and forget the history."""
        self.history, self.bias = [], self._starts.new_zeros(len(self.labelled), self.embedding_dim)
        self.encoder.reset_parameters()
        x, context = self._walk_means()
        weight = least_squares(x - x.mean(dim=0), context - x.mean(dim=0), len(x) / x.size(1))
        self.context.weight.copy_(weight.T)
        self.context.bias.copy_(x.mean(dim=0) - x.mean(dim=0) @ weight)
        if self.labels:
            self._start_classifier()
        self.untrained_weight.copy_(self.weight)
        self._forget_results()

    @plain_mode()
    def fit(self, rounds: int | None = None, *, progress: bool = True) -> Self:
        """Go on training for some rounds, by default 3. A round is longer with more labels.

        Each adds its loss terms and the labelled nodes' mean ``"margin"`` to ``history``.
        """
        rounds = ROUNDS if rounds is None else rounds
        check_integer("rounds", rounds, 1)
        length = min(max(len(self.labelled) // LABELS_PER_STEP, FEWEST_STEPS), MOST_STEPS)
        per_class = len(self.labelled) / len(self.classes) if self.labels else PLENTY_PER_CLASS
        rate = LEARNING_RATE * min(per_class / PLENTY_PER_CLASS, 1) ** 2
        with self._at_full_precision():
            optimizer = adam(self.parameters(), rate)
            for step in progress_bar(rounds * length, "Training", progress):
                left = 1 - step / (rounds * length)
                optimizer.param_groups[0]["lr"] = rate * min(1, 2 * left)
                walks = self._sampler(torch.randint(self.num_nodes, (WALKS_PER_BATCH,)))
                with torch.enable_grad():
                    terms = self._loss_terms(*(part.to(self.graph.device) for part in walks))
                    loss = self._total(terms)
                    optimizer.zero_grad()
                    loss.backward()
                self._make_gradients_dense()
                optimizer.step()
                if (step + 1) % length == 0:
                    terms = {"loss": require_finite(loss, "loss"), **terms, **self._margin()}
                    self.history.append({name: float(term) for name, term in terms.items()})
            self.zero_grad()
            self._move_support_vectors()
        return self

    @plain_mode()
    def update(
        self, data: Data | HeteroData | TemporalData, *, train_mask: Any = None, force: bool = False
    ) -> Self:
        """Follow a changed graph and its labels in the same space, and return the model.

        New labels vote at once. The model is built and trained afresh if a label is withdrawn or
        changed, if a class is new, or once 30% of the graph is new. If it fails or is
        interrupted, the model stays as it was.

        Args:
            data: The whole graph of today. Old nodes keep their ids, and new ones come last.
            train_mask: The labelled nodes from now on. By default those of an earlier
                ``train_mask=``, or else ``data.train_mask``.
            force: Accept a graph that does not look like a later state of the model's, and
                build the model afresh on it.
        """
        with self._at_full_precision(), self._draft() as model:
            graph = model._follow(data, force)
            withdrawn = model._read_labels(data, train_mask)
            has_new_class = len(model.classes) != len(self.classes)
            if withdrawn or has_new_class or force or model._has_outgrown_set_up():
                model._begin(model._set_up(graph, self._starts).to(self.weight.dtype))
                if self._is_trained:
                    model.fit(progress=False)
                    model.history[:0] = self.history
            else:
                model.inputs = model.inputs.updated(graph)
                model._fit_guesser()
                model._move_support_vectors()
        return self

    @property
    def input_weights(self) -> dict[str, float]:
        """How much each kind of vote counts in the embeddings."""
        self._require_training()
        weights = self.options["eta"] * self.encoder.vote_weights
        return dict(zip(self._prior, weights.tolist(), strict=True))

    def _begin(self, start: Tensor) -> None:
        self._derived.pop("view", None)  # Only the start needed it.
        self._build_layers_from(start)
        nodes = self._sample_nodes
        self.encoder.standardize({name: rows[nodes].float() for name, rows in self._blocks.items()})
        announce("labels")
        self._fit_guesser()
        if self.labels:
            x = self._starts[self.labels.nodes].float() - self._starts[nodes].float().mean(dim=0)
            means = normalize(self._folds.truth.T @ x)
            self.encoder.class_vectors.copy_(normalize(nearest_rotation(means)))
            weights = self.encoder.vote_weights
            weights.copy_(self._batches.votes.stacking_weights(self._folds, weights.float()))
        self.reset_parameters()

    def _build_layers(self) -> None:
        dim, count, widths = self.embedding_dim, len(self.classes), self.widths
        sizes = sum(widths.values()), neighbor_width(widths, count)
        self.encoder = MarginEncoder(*sizes, list(self._prior.values()), count, self.options)
        self.context = torch.nn.Linear(dim, dim)
        self.classifier = empty_classifier(dim, count)
        self.register_buffer("untrained_weight", torch.zeros(count, dim))

    def _fit_guesser(self) -> None:
        self.guesser = None
        if self.labels:
            folds = Folds.deal(self.labels, self.inputs.holdout.seed)
            rows = self._starts[self.labels.nodes].float()
            self.guesser = Guesser.fit(folds, rows, *self._walk_means())

    def _start_classifier(self) -> None:
        """It first reads the votes off the class vectors. At ``eta=0`` there are none to read."""
        truth, eta = self._folds.truth, self.options["eta"]
        if eta:
            self.weight.copy_(FIRST_WEIGHT / eta * self.encoder.class_vectors)
        else:
            x = self._starts[self._folds.labels.nodes].float()
            self.weight.copy_(least_squares(x - x.mean(dim=0), 2 * truth, 1 / self.options["C"]).T)
        self.classifier.bias.fill_(-1)
        if self._folds.labels.multi_label or not eta:
            mean = self.encoder(self._batches[self._sample_nodes]).mean(dim=0)
            self.classifier.bias.copy_(2 * truth.mean(dim=0) - 1 - self.weight @ mean)

    def _move_support_vectors(self) -> None:
        """The encoder is not shown a node's own label, so the paper's bias brings it in."""
        self.bias = self._starts.new_zeros(len(self.labelled), self.embedding_dim)
        if self.labels and self.options["eta"] and self._is_trained:
            everyone = torch.arange(len(self.bias), device=self.bias.device)
            for places in everyone.split(self.block_rows):
                scores, truth = self._held_out_scores(places), self._folds.truth[places]
                bias = margin_bias(scores, truth, self.weight.float(), self.labels.multi_label)
                self.bias[places] = bias.half()
        self._forget_results()

    def _encode(self, nodes: Tensor) -> Tensor:
        if self.labels is None:
            return self.encoder.starts(gather(self._blocks, nodes))
        z, places = self.encoder(self._batches[nodes]), self._label_places[nodes]
        return z + self.bias[places].to(z.dtype) * (places >= 0)[:, None]

    def _encode_unseen(self, unseen: Unseen) -> Tensor:
        rows = torch.cat(list(self.inputs.extend(self.graph, self._blocks, unseen).values()), dim=1)
        if self.guesser is None:
            return self.encoder.starts(rows)
        guesses = self.guesser(self.encoder.starts(rows))[:, -1]
        steps = self.inputs.unseen_steps(self.graph, unseen)
        return self.encoder(self._batches.of_unseen(rows, guesses, steps))

    def _make_sampler(self) -> WalkSampler:
        options = self.options
        return WalkSampler(self.graph.adjacency, options["t"] + 1, options["walks_per_node"], 1)

    def _loss_terms(self, pos_rw: Tensor, neg_rw: Tensor) -> dict[str, Tensor]:
        """Means, and not sums. M and Y are multiplied by the starts, which sketches their columns:
        the mean start along a walk estimates a row of M times them."""
        nodes = pos_rw[:, 0]
        z, terms = self._margin_terms(nodes) if self.labels else (self._encode(nodes), {})
        error = self.context(z) - self._starts[pos_rw[:, 1:]].to(z.dtype).mean(dim=1)
        penalty = self.options["lam"] / 2 * self.context.weight.square().sum() / self.embedding_dim
        return {"factorization": error.square().sum(dim=1).mean() + penalty} | terms

    def _margin_terms(self, others: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The embeddings of ``others``, and the SVM's terms on those and on some labelled nodes."""
        folds, train = self._folds, self._folds.training_places
        if len(train) > LABELS_PER_BATCH:
            train = train[torch.randint(len(train), (LABELS_PER_BATCH,), device=train.device)]
        batch = self._batches[torch.cat([folds.labels.nodes[train], others])]
        z, count = self.encoder(batch, drop=self.training), len(folds.weight)
        scores, multi_label = self.classifier(z), folds.labels.multi_label
        scores = scores.where(folds.has_examples, scores.detach())  # Or they would only ever lose.
        losses = slack(scores[: len(train)], folds.truth[train], multi_label) * folds.cost[train]
        hinge = losses.sum() / max(len(train), 1)
        if not multi_label:  # Confident guesses count as labels.
            votes = batch.votes[len(train) :].float().mT @ self.encoder.vote_weights.float()
            confidence, guess = (3 * votes).softmax(dim=1).max(dim=1)
            losses = slack(scores[len(train) :], one_hot(guess, scores.size(1)), multi_label)
            hinge = hinge + GUESSES_WORTH / count * (losses * confidence.square()).mean()
        moved = self.weight - self.untrained_weight
        svm = (moved.square().sum() / 2 + STIFFNESS * self.encoder.penalty()) / count
        return z[len(train) :], {"svm": svm, "hinge": hinge}

    def _loss_weights(self) -> dict[str, float]:
        return {"factorization": 0.25, "svm": 1.0, "hinge": self.options["C"]}

    def _held_out_scores(self, places: Tensor) -> Tensor:
        """Those of the labelled nodes at these places, without their bias."""
        nodes = self._folds.labels.nodes[places]
        return self.classifier(self.encoder(self._batches[nodes])).float()

    def _margin(self) -> dict[str, Tensor]:
        if self.labels is None:
            return {}
        count = len(self.bias)
        places = torch.arange(0, count, count // SAMPLE_SIZE + 1, device=self.bias.device)
        scores, truth = self._held_out_scores(places), self._folds.truth[places]
        lead = scores * (2 * truth - 1) if self.labels.multi_label else margin(scores, truth)
        return {"margin": lead.mean()}

    def _inverse_temperature(self) -> float:
        def calibrate() -> float:
            folds = self._folds
            places = (folds.is_validation & folds.is_learnable).nonzero()[:, 0]
            scores = self._held_out_scores(places)
            return calibration_factor(scores, folds.truth[places], folds.labels.multi_label)

        return self._cached("inverse temperature", calibrate)

    def _walk_means(self) -> tuple[Tensor, Tensor]:
        """The starts of a sample of nodes, and the mean start along a walk from each."""
        with seeded(self.inputs.holdout.seed):  # An unchanged graph must give the same walks.
            walks = self._sampler.walker(self._sample_nodes, self.options["t"])
        walks = walks.to(self.graph.device)
        return self._starts[walks[:, 0]].float(), self._starts[walks[:, 1:]].float().mean(dim=1)

    def _known(self) -> Tensor:
        return (self.inputs.edges(self.graph).counts > 0) | has_features(self.inputs.features)

    @property
    def _is_trained(self) -> bool:
        return bool(self.labels and self.history) or not torch.equal(
            self.weight, self.untrained_weight
        )

    @property
    def _prior(self) -> dict[str, float]:
        return prior_weights(step_names(self.graph))

    @property
    def _sample_nodes(self) -> Tensor:
        def draw() -> Tensor:
            generator = torch.Generator().manual_seed(self.inputs.holdout.seed)
            order = torch.randperm(self.num_nodes, generator=generator)
            return order[:SAMPLE_SIZE].to(self.graph.device, copy=True)

        return self._derive("sample", draw)

    @property
    def _starts(self) -> Tensor:
        start = self.encoder.start
        return self._derive("starts", lambda: mapped(self._blocks, start.float(), torch.half))

    @property
    def _folds(self) -> Folds:
        assert self.guesser is not None
        return self.guesser.folds

    @property
    def _label_places(self) -> Tensor:
        """Each node's place among the labelled ones, or -1."""

        def find() -> Tensor:
            nodes = self._folds.labels.nodes
            places = torch.arange(len(nodes), device=nodes.device)
            return nodes.new_full((self.num_nodes,), -1).index_copy_(0, nodes, places)

        return self._derive("places", find)

    @property
    def _batches(self) -> Batches:
        def cast_votes() -> Batches:
            assert self.guesser is not None
            edges, steps = self.inputs.edges(self.graph), self.inputs.steps(self.graph)
            votes = Votes.cast(self._folds, self.guesser(self._starts), edges, steps)
            return Batches(self._blocks, edges, votes)

        return self._derive("batches", cast_votes)
