"""The published MMDW: two factors of M and an SVM, improved in turn."""

from copy import deepcopy
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, pad
from torch_geometric.data import Data

from pyg_danrl.checks import check_integer, check_number, check_options, require_finite
from pyg_danrl.data.reader import read_graph
from pyg_danrl.data.tensors import Device
from pyg_danrl.data.unseen import Unseen
from pyg_danrl.inputs.propagation import Inputs
from pyg_danrl.inputs.start import starting_embeddings
from pyg_danrl.nn.base import keywords
from pyg_danrl.nn.mmdw.base import MaxMarginModel, empty_classifier
from pyg_danrl.nn.mmdw.factorization import factorization_loss, leading_factor, ridge
from pyg_danrl.nn.mmdw.node_table import NodeTable
from pyg_danrl.ops.linalg import nearest_rotation
from pyg_danrl.ops.matrix import inverse
from pyg_danrl.ops.modes import plain_mode, without_autocast
from pyg_danrl.ops.svm import hinge, margin, solve_svm
from pyg_danrl.ops.walk_matrix import WalkMatrix, transitions
from pyg_danrl.ops.walks import WalkSampler
from pyg_danrl.progress import progress_bar

ROUNDS = 5
FOLDS = 3  # Of the cross-validation that calibrates the probabilities.


class PaperMMDW(MaxMarginModel):
    """What ``MMDW.paper`` builds: ``M ≈ X Yᵀ``, with an SVM on the embeddings X.

    ``L = ‖M - X Yᵀ‖² + (lam / 2)(‖X‖² + ‖Y‖²) + ‖W‖² / 2 + C Σ ξ`` for ``M = (P + … + Pᵗ) / t``.
    X starts from an SVD of M, or from edges and attributes if ``data`` went through
    ``AttributeEnhancedAdjacency``.

    Args:
        data: A graph, with one class a node. Of ``data.y``, only the training labels are read.
        embedding_dim: The size of each embedding.
        train_mask: A mask or index of the labelled nodes, by default ``data.train_mask``.
            With ``eta=0`` there need be none.
        t: The number of powers of P that M averages, and of steps in a walk.
        lam: The paper's λ. Each round shrinks the directions of M whose singular value is below
            ``lam / 2`` towards 0.
        C: The SVM's cost of a unit of slack.
        eta: The strength of the max-margin bias. At 0 the labels do not touch the embeddings.
        step_size: In a round, the labelled rows move on average ``step_size * eta`` times the
            length of the mean row, and at most that length. The paper gives no step.
        walks_per_node: The number of walks from each node of a batch.
        p: Must be 1, as in the paper.
        q: Must be 1 too.
        speed: How fast a ``loader()`` loop changes a row, relative to the row's size. The
            default suits Adam at Node2Vec's usual rate of 0.01.
        sparse: Give sparse gradients, for ``SparseAdam``.
        device: Where to set up and train, by default where ``data`` is.

    Attributes:
        origin: X before any label touched it.
        bias: For each labelled node, the sum of its bias over the rounds so far.
    """

    state_names = (*MaxMarginModel.state_names, "origin", "bias")
    origin: Tensor
    bias: Tensor

    def __init__(
        self,
        data: Data,
        embedding_dim: int = 200,
        *,
        train_mask: Any = None,
        t: int = 2,
        lam: float = 1.0,
        C: float = 60.0,
        eta: float = 0.01,
        step_size: float = 50.0,
        walks_per_node: int = 1,
        p: float = 1.0,
        q: float = 1.0,
        speed: float = 0.1,
        sparse: bool = False,
        device: Device = None,
    ) -> None:
        options = keywords(locals())
        check_options(options, p, q)
        check_number("step_size", step_size, above=True)
        check_number("speed", speed, above=True)
        with plain_mode():
            graph = read_graph(data, attributes=False, device=device)
            super().__init__(data, deepcopy(graph), options, train_mask)  # x may be the user's.
            self._build_layers()
            self.reset_parameters()

    @plain_mode()
    def reset_parameters(self) -> None:
        """Return to the start, and forget the history."""
        self.history = []
        start = self._start()
        self._begin(start, start)

    @plain_mode()
    def fit(self, rounds: int | None = None, *, progress: bool = True) -> Self:
        """Go on with some alternations of the paper's section 4, by default 5.

        Each adds its loss terms and the labelled nodes' mean ``"margin"`` to ``history``.
        """
        rounds = ROUNDS if rounds is None else rounds
        check_integer("rounds", rounds, 1)
        with self._at_full_precision():
            for _ in progress_bar(rounds, "Training", progress):
                x, y, self.bias = self._alternate(self.x(), self._nodes, self.bias)
                self._assign(x, y)
                self._fit_svm()
                self.history.append(self._record())
        return self

    @plain_mode()
    def update(self, data: Data, *, train_mask: Any = None, force: bool = False) -> Self:
        """Follow a changed graph and its labels in the same space, and return the model.

        Old embeddings stay and the SVM is refitted, unless a label is withdrawn or changed: X has
        learnt it, so the model then trains afresh. If this fails, the model stays as it was.

        Args:
            data: The whole graph of today. Old nodes keep their ids, and new ones come last.
            train_mask: The labelled nodes from now on. By default those of an earlier
                ``train_mask=``, or else ``data.train_mask``.
            force: Accept a graph that does not look like a later state of the model's.
        """
        with self._at_full_precision(), self._draft() as model:
            model.graph = deepcopy(model._follow(data, force))
            afresh = model._read_labels(data, train_mask) and self.options["eta"] > 0
            model._build_layers()
            model.to(self.weight.dtype)
            if afresh:  # No score depends on a rotation, so this one leaks nothing.
                x = model._start()
                x = origin = x @ nearest_rotation(x[: self.num_nodes].T @ self.x())
            else:
                x, origin = (self._grown(rows, model._m) for rows in (self.x(), self.origin))
            model._begin(x, origin)
            if self._is_trained and afresh:
                model.fit(progress=False)
            elif self._is_trained or self.history:
                model._fit_svm()
        return self

    @property
    def input_weights(self) -> dict[str, float]:
        """The published model has only its SVM."""
        self._require_training()
        return {"margin": 1.0}

    def __repr__(self) -> str:
        return f"MMDW.paper({self.num_nodes}, {self.embedding_dim})"

    def _build_layers(self) -> None:
        if self.labels and self.labels.multi_label:
            raise ValueError(
                "MMDW.paper takes one class for each node, but 'data.y' is multi-label: "
                "use MMDW(data), which takes several"
            )
        dim, speed, sparse = (self.options[name] for name in ("embedding_dim", "speed", "sparse"))
        zeros = torch.zeros(self.num_nodes, dim, dtype=torch.float32, device=self.graph.device)
        self.x, self.y = NodeTable(zeros, speed, sparse), NodeTable(zeros.clone(), speed, sparse)
        self.classifier = empty_classifier(dim, len(self.classes), bias=False).to(zeros)

    def _start(self) -> Tensor:
        if self.graph.x is None:
            return leading_factor(self._m, self.embedding_dim).to(self._dtype)
        x = starting_embeddings(self.graph, Inputs.fit(self.graph, self.embedding_dim), self._dtype)
        return x * (x.size(1) ** 0.5 * inverse(x.norm()))  # The size of U √Σ where Σ is near 1.

    def _begin(self, x: Tensor, origin: Tensor) -> None:
        self._assign(x, self._best_y(x))
        self.origin, self.bias = origin, x.new_zeros(len(self._nodes), x.size(1))
        self.weight.zero_()

    def _grown(self, x: Tensor, m: WalkMatrix) -> Tensor:
        """These rows, and the best row for each further node of a later graph's ``m``."""
        x = x.to(self._dtype)
        y = pad(self._best_y(x), (0, 0, 0, m.shape[0] - len(x)))
        return torch.cat([x, ridge((m @ y)[len(x) :], y, self.options["lam"])])

    def _alternate(self, x: Tensor, nodes: Tensor, bias: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Solve the SVM, move its rows along their bias, then solve for Y and for X.

        The factorisation's own gradient is 0 at a solved X, so only the bias is left to follow.
        Y carries the move to the unlabelled nodes.
        """
        if eta := self.options["eta"]:
            weight, duals = solve_svm(x[nodes], self._targets[nodes], self.options["C"])
            bias = bias.to(x) + duals @ weight
            length = min(self.options["step_size"] * eta, 1) * x.norm(dim=1).mean()
            x = x.index_add(0, nodes, bias * (length * inverse(bias.norm(dim=1).mean())))
        y = self._best_y(x)
        return ridge(self._m @ y, y, self.options["lam"]), y, bias

    def _best_y(self, x: Tensor) -> Tensor:
        return ridge(self._m.T @ x, x, self.options["lam"])

    def _assign(self, x: Tensor, y: Tensor) -> None:
        self.x.assign(x)
        self.y.assign(y)
        self._derived.pop("start loss", None)

    def _fit_svm(self) -> None:
        if self.labels:
            x, targets = self.x(self._nodes), self._targets[self._nodes]
            self.weight.copy_(solve_svm(x, targets, self.options["C"])[0])

    def _record(self) -> dict[str, float]:
        x, targets = self.x(self._nodes), self._targets[self._nodes]
        terms = {
            "factorization": self._start_loss,
            "svm": self.weight.square().sum() / 2,
            "hinge": self._slack(x, targets),
        }
        terms = {"loss": require_finite(self._total(terms), "loss"), **terms}
        if self.labels:
            lead = margin(self.classifier(normalize(x)), targets).mean()
            terms["margin"] = lead * inverse(self.weight.norm())
        return {name: float(term) for name, term in terms.items()}

    def _encode(self, nodes: Tensor) -> Tensor:
        return self.x(nodes)

    def _encode_unseen(self, unseen: Unseen) -> Tensor:
        """The best row of X for each new node's row of M. Old nodes keep their own steps."""
        n, t, y = self.num_nodes, self.options["t"], self.y().to(self._dtype)
        step = transitions(unseen.adjacency).to(self._dtype)
        total = padded = pad(y, (0, 0, 0, step.shape[0]))
        for _ in range(t - 1):
            total = padded + torch.cat([self._m.step @ total[:n], step @ total])
        return ridge(step @ total / t, y, self.options["lam"]).to(self.weight.dtype)

    def _make_sampler(self) -> WalkSampler:
        options = self.options
        return WalkSampler(self.graph.adjacency, options["t"] + 1, options["walks_per_node"], 1)

    @without_autocast()
    def _loss_terms(self, pos_rw: Tensor, neg_rw: Tensor) -> dict[str, Tensor]:
        """Unbiased estimates for the whole graph. The first leaves out the constant ``‖M‖²``."""
        n, batch, columns = self.num_nodes, neg_rw[:, 0], neg_rw[:, 1:].flatten()
        walks = pos_rw[pos_rw[:, 0] != pos_rw[:, 1]]  # An isolated node's row of M is 0.

        def estimate(x_at: Any, y_at: Any) -> Tensor:
            x, y, sampled = x_at(batch).to(self._dtype), y_at(batch), y_at(columns).to(self._dtype)
            square = ((x.T @ x) * (sampled.T @ sampled)).sum() * (n / len(columns))
            penalty = self.options["lam"] / 2 * (x.square().sum() + y.square().sum())
            # The mean of Y along a walk estimates a row of M Y.
            cross = (x_at(walks[:, 0]) * y_at(walks[:, 1:]).mean(dim=1)).sum()
            return (square + penalty) * (n / len(batch)) - 2 * cross * (n / len(pos_rw))

        # The same estimate at the start, whose true value is known, cancels most of the noise.
        noise = estimate(self.x.start.__getitem__, self.y.start.__getitem__) - self._start_loss
        x = self.x(batch)
        pulled = x.detach().lerp(x, self.options["eta"])  # The hinge pulls on X with strength eta.
        return {
            "factorization": estimate(self.x, self.y) - noise,
            "svm": self.weight.square().sum() / 2,
            "hinge": self._slack(pulled, self._targets[batch]) * (n / len(batch)),
        }

    def _loss_weights(self) -> dict[str, float]:
        return {"factorization": 1.0, "svm": 1.0, "hinge": self.options["C"]}

    def _slack(self, x: Tensor, targets: Tensor) -> Tensor:
        if not self.labels:
            return x.new_zeros(())
        return (hinge(self.classifier(x), targets) * targets.sum(dim=1)).sum()

    def _inverse_temperature(self) -> float:
        spread = self._cached("spread", lambda: _spread(self.classifier(self._embeddings)))
        return 1 / (spread * self._derive("temperature", self._cross_validated_temperature))

    def _cross_validated_temperature(self) -> float:
        """In units of the scores' spread. The bias has moved the labelled rows towards their
        classes, so each fold trains afresh."""
        classes, order = self._require_training().targets.sort(stable=True)
        nodes = self._nodes[order]
        fold, held_out = torch.arange(len(nodes), device=nodes.device) % FOLDS, self._targets[nodes]
        for index in range(FOLDS):
            x, kept = self.origin.to(self._dtype), nodes[fold != index]
            bias = x.new_zeros(len(kept), x.size(1))
            for _ in range(ROUNDS):
                x, _, bias = self._alternate(x, kept, bias)
            scores = x @ solve_svm(x[kept], self._targets[kept], self.options["C"])[0].T
            held_out[fold == index] = scores[nodes[fold == index]] / _spread(scores)
        choices = [2 ** (power / 4) for power in range(-12, 17)]
        return min(choices, key=lambda value: float(cross_entropy(held_out / value, classes)))

    @property
    def _dtype(self) -> torch.dtype:
        return torch.promote_types(self.weight.dtype, torch.float32)

    @property
    def _nodes(self) -> Tensor:
        return self.labels.nodes if self.labels else self.graph.node_type.new_zeros(0)

    @property
    def _m(self) -> WalkMatrix:
        edges, t = self.graph.adjacency, self.options["t"]
        return self._derive("m", lambda: WalkMatrix(edges, t))

    @property
    def _targets(self) -> Tensor:
        """Each node's class, one-hot. An unlabelled node's row is 0."""

        def compute() -> Tensor:
            targets = self.weight.new_zeros(self.num_nodes, len(self.weight), dtype=self._dtype)
            if self.labels:
                targets[self.labels.nodes, self.labels.targets] = 1
            return targets

        return self._derive("targets", compute)

    @property
    def _start_loss(self) -> Tensor:
        """The factorisation loss before any change that a ``loader()`` loop has made."""
        x, y = self.x.start.to(self._dtype), self.y.start.to(self._dtype)
        lam = self.options["lam"]
        return self._derive("start loss", lambda: factorization_loss(x, y, self._m.T @ x, lam))


def _spread(scores: Tensor) -> float:
    """The mean distance of a node's scores from their own mean, or 1 if there is none."""
    return float((scores - scores.mean(dim=1, keepdim=True)).abs().mean()) or 1.0
