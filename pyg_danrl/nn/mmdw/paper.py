"""The published MMDW: two factors of M and an SVM, improved in turn."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, pad

from pyg_danrl.checks import MAX_WIDTH, check_choice, check_integer, check_number
from pyg_danrl.data.graph import Graph
from pyg_danrl.data.labels import Labels
from pyg_danrl.nn.method import Method, Tensors
from pyg_danrl.nn.mmdw.factorization import factorization_loss, leading_factor, ridge
from pyg_danrl.nn.mmdw.node_table import NodeTable
from pyg_danrl.ops.matrix import Matrix, Sparse, inverse
from pyg_danrl.ops.precision import without_autocast
from pyg_danrl.ops.svm import hinge, margin, solve_svm
from pyg_danrl.ops.walk_matrix import WalkMatrix, transitions
from pyg_danrl.ops.walks import WalkSampler


@dataclass(frozen=True, kw_only=True)
class FactorsOptions:
    """The options of ``MMDW.paper``.

    Attributes:
        embedding_dim: The size of each embedding, at most 8,192.
        t: The number of powers of P that M averages, at most 1,000.
        lam: The paper's λ, the weight of the factors' regulariser. Each round shrinks the
            directions of M whose singular value is below ``lam / 2`` towards 0.
        C: The SVM's cost of a unit of slack.
        eta: The strength of the max-margin bias. At 0 the labels do not touch the embeddings.
        step_size: In a round, the labelled rows move on average ``step_size * eta`` times the
            length of the mean row, and at most that length. The paper gives no step.
        walks_per_node: The number of walks from each node in an epoch of ``loader()``.
        speed: How fast a ``loader()`` loop changes a row, relative to the row's size. The
            default suits Adam at Node2Vec's usual rate of 0.01.
        max_columns: The most columns of ``X Yᵀ`` that a batch of ``loader()`` samples.
        sparse: Give the factors sparse gradients; train with ``model.optimizer()``.
    """

    embedding_dim: int = 200
    t: int = 2
    lam: float = 1.0
    C: float = 60.0
    eta: float = 0.01
    step_size: float = 50.0
    walks_per_node: int = 1
    speed: float = 0.1
    max_columns: int = 256
    sparse: bool = False

    def __post_init__(self) -> None:
        check_integer("embedding_dim", self.embedding_dim, 2, MAX_WIDTH)
        for name in ("t", "walks_per_node"):
            check_integer(name, getattr(self, name), 1, 1000)
        check_integer("max_columns", self.max_columns, 1)
        for name in ("lam", "C", "step_size", "speed"):
            check_number(name, getattr(self, name), above=True)
        check_number("eta", self.eta)
        check_choice("sparse", self.sparse, (False, True))


class Factors(Method):
    """``M ≈ X Yᵀ``, with a Crammer–Singer SVM on the labelled rows of X, which are the embeddings.

    X starts from an SVD of M, or from what ``start`` returns: rows of any common scale.
    """

    options: FactorsOptions
    origin: Tensor  # X before any label touched it.
    bias: Tensor  # For each labelled node, the sum of its bias over the rounds so far.
    rounds = 5

    def __init__(
        self,
        graph: Graph,
        options: FactorsOptions,
        labels: Labels | None,
        saved: Tensors | None = None,
        start: Callable[[], Tensor] | None = None,
    ) -> None:
        super().__init__()
        _check_labels(labels, options.eta)
        self.graph, self.options, self.labels, self.start = graph, options, labels, start
        zeros = torch.zeros(
            graph.num_nodes, options.embedding_dim, dtype=torch.float32, device=graph.device
        )
        given = {name: value.to(graph.device, copy=True) for name, value in (saved or {}).items()}
        x, y = (given[f"{name}/start"] if given else zeros.clone() for name in "xy")
        self.x = NodeTable(x, options.speed, options.sparse)
        self.y = NodeTable(y, options.speed, options.sparse)
        num_labelled, num_classes = (len(labels.nodes), len(labels.classes)) if labels else (0, 0)
        self.weight = torch.nn.Parameter(x.new_zeros(num_classes, x.size(1)))
        self.register_buffer("origin", given.get("x/origin", x.clone()))
        self.register_buffer("bias", given.get("svm/bias", x.new_zeros(num_labelled, x.size(1))))
        if saved is None:
            self.reset_parameters()

    @cached_property
    @torch.inference_mode(False)
    def m(self) -> WalkMatrix:
        return WalkMatrix(self.graph.adjacency.to(self._dtype), self.options.t)

    @cached_property
    @torch.inference_mode(False)
    def targets(self) -> Tensor:
        """Each node's class, one-hot. An unlabelled node's row is 0."""
        targets = self.weight.new_zeros(self.graph.num_nodes, len(self.weight), dtype=self._dtype)
        if self.labels:
            targets[self._labelled, self.labels.targets.to(targets.device)] = 1
        return targets

    @cached_property
    @torch.inference_mode(False)
    @torch.no_grad()
    @without_autocast()
    def start_loss(self) -> Tensor:
        """The factorisation loss before any change that a ``loader()`` loop has made."""
        x, y = self.x.start.to(self._dtype), self.y.start.to(self._dtype)
        return factorization_loss(x, y, self.m.T @ x, self.options.lam)

    @torch.no_grad()
    @without_autocast()
    def reset_parameters(self) -> None:
        if self.start is None:
            x = leading_factor(self.m, self.options.embedding_dim).to(self._dtype)
        else:  # Give it the size that U √Σ has where the singular values are near 1.
            x = self.start().to(self.graph.device, self._dtype)
            x = x * (x.size(1) ** 0.5 * inverse(x.norm()))
        self._assign(x, self._best_y(x))
        self.origin.copy_(x)
        self.weight.zero_()
        self.bias.zero_()
        vars(self).pop("relative_temperature", None)

    @torch.no_grad()
    @without_autocast()
    def train_round(self, adam: Tensors | None = None) -> dict[str, float]:
        """One alternation of the paper's section 4. Returns the objective's terms after it, and
        the labelled nodes' mean margin. It solves exactly, and has no use for ``adam``."""
        nodes = self._labelled
        x, y, bias = self._alternate(self.x().to(self._dtype), nodes, self.bias)
        self._assign(x, y)
        self.bias.copy_(bias)
        self._fit_svm()

        x, weight, targets = x[nodes], self.weight.to(x), self.targets[nodes]
        terms = {
            "factorization": float(self.start_loss),
            "svm": float(weight.square().sum() / 2),
            "hinge": float(self._slack(x, targets)),
        }
        loss = sum(terms[name] * factor for name, factor in self.loss_weights().items())
        if self.labels:
            lead = margin(normalize(x) @ weight.T, targets).mean()
            terms["margin"] = float(lead * inverse(weight.norm()))
        return {"loss": loss, **terms}

    def forward(self, index: Tensor | None) -> Tensor:
        return self.x(index)

    def svm_weight(self) -> Tensor:
        """W, with a row for each class."""
        return self.weight

    @property
    def is_trained(self) -> bool:
        return bool(self.weight.any())

    def input_weights(self) -> dict[str, float]:
        return {"margin": 1.0}

    def chances(self, unseen: tuple[Matrix | None, Sparse] | None = None) -> Tensor:
        """The chance of each class, for all nodes or for ``unseen`` ones."""
        z = self(None) if unseen is None else self.embed(*unseen)
        return (z @ self.weight.T / self.temperature()).softmax(dim=1)

    @torch.no_grad()
    @without_autocast()
    def temperature(self) -> float:
        """What to divide the scores by, so that their softmax is roughly each class's chance."""
        scores = self.x().to(self._dtype) @ self.weight.to(self._dtype).T
        return self.relative_temperature * _spread(scores)

    @cached_property
    def relative_temperature(self) -> float:
        """The best temperature in cross-validation, in units of the scores' spread.

        The bias has moved the labelled rows towards their classes, so each fold trains afresh.
        """
        assert self.labels is not None
        classes, order = self.labels.targets.to(self.graph.device).sort(stable=True)
        nodes = self._labelled[order]
        fold = torch.arange(len(nodes), device=nodes.device) % 3
        held_out = self.targets[nodes]
        for index in range(3):
            x, kept = self.origin.to(self._dtype), nodes[fold != index]
            bias = x.new_zeros(len(kept), x.size(1))
            for _ in range(self.rounds):
                x, _, bias = self._alternate(x, kept, bias)
            scores = x @ solve_svm(x[kept], self.targets[kept], self.options.C)[0].T
            held_out[fold == index] = scores[nodes[fold == index]] / _spread(scores)
        choices = [2 ** (power / 4) for power in range(-12, 17)]
        return min(choices, key=lambda value: float(cross_entropy(held_out / value, classes)))

    @torch.no_grad()
    @without_autocast()
    def embed(self, x: Matrix | None, edges: Sparse) -> Tensor:
        """The best row of X for each new node's row of M. Old nodes keep their own steps."""
        n, y = self.graph.num_nodes, self.y().to(self._dtype)
        step = transitions(edges.to(self._dtype))
        total = padded = pad(y, (0, 0, 0, edges.shape[0]))
        for _ in range(self.options.t - 1):
            total = padded + torch.cat([self.m.step @ total[:n], step @ total])
        return ridge(step @ total / self.options.t, y, self.options.lam).to(self.weight.dtype)

    @torch.no_grad()
    @without_autocast()
    def updated(self, graph: Graph, labels: Labels | None) -> "Factors":
        """This model on a graph with more nodes. Old rows of X stay, and a trained SVM is refit."""
        m = WalkMatrix(graph.adjacency.to(self._dtype), self.options.t)

        def grow(x: Tensor) -> Tensor:
            x = x.to(self._dtype)
            y = pad(self._best_y(x), (0, 0, 0, graph.num_nodes - len(x))).to(graph.device)
            return torch.cat([x.to(y), ridge((m @ y)[len(x) :], y, self.options.lam)])

        x = grow(self.x())
        y = ridge(m.T @ x, x, self.options.lam)
        saved = {"x/start": x, "y/start": y, "x/origin": grow(self.origin)}
        new = Factors(graph, self.options, labels, saved)
        if self.is_trained:
            new._fit_svm()
        return new.to(self.weight.dtype)

    def sampler(self) -> WalkSampler:
        options = self.options
        return WalkSampler(self.graph.adjacency, options.t + 1, options.walks_per_node, 1)

    @without_autocast()
    def loss_terms(
        self, pos_rw: Tensor, neg_rw: Tensor, names: Collection[str] | None = None
    ) -> dict[str, Tensor]:
        """Unbiased estimates of the objective's terms, for the whole graph.

        They are ``"factorization"``, less the constant ``‖M‖²``; ``"svm"``, which is
        ``‖W‖² / 2``; and ``"hinge"``, the sum of the slacks.
        """
        batch, columns, starts = neg_rw[:, 0], neg_rw[: self.options.max_columns, 1], pos_rw[:, 0]
        share = self.graph.num_nodes / len(batch)
        x, x0, y0 = self.x(batch), self.x.start, self.y.start
        visited, visited0 = self.y.means(pos_rw[:, 1:])
        now = self._estimate(x, self.y(batch), self.y(columns), self.x(starts), visited)
        # The same estimate at the start, whose true value is known, cancels most of the noise.
        before = self._estimate(x0[batch], y0[batch], y0[columns], x0[starts], visited0)
        # The biased gradient: the hinge pulls on X with the strength eta.
        pulled = x.detach().lerp(x, self.options.eta)
        terms = {
            "factorization": self.start_loss + share * (now - before),
            "svm": self.weight.square().sum() / 2,
            "hinge": share * self._slack(pulled, self.targets[batch]),
        }
        return {name: terms[name] for name in names or terms}

    def loss_weights(self) -> dict[str, float]:
        return {"factorization": 1.0, "svm": 1.0, "hinge": self.options.C}

    def weights(self) -> dict[str, Tensor]:
        return {"x/change": self.x.change, "y/change": self.y.change, "svm/weight": self.weight}

    def constants(self) -> dict[str, Tensor]:
        """A file may lack the last two. The bias then starts at 0, and the origin is the start."""
        starts = {"x/start": self.x.start, "y/start": self.y.start}
        return starts | {"x/origin": self.origin, "svm/bias": self.bias}

    @property
    def _dtype(self) -> torch.dtype:
        return torch.promote_types(self.weight.dtype, torch.float32)

    @property
    def _labelled(self) -> Tensor:
        nodes = self.labels.nodes if self.labels else torch.zeros(0, dtype=torch.long)
        return nodes.to(self.graph.device)

    def _alternate(self, x: Tensor, nodes: Tensor, bias: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Solve the SVM, move its rows along their bias, then solve for Y and for X.

        The factorisation's own gradient is 0 at a solved X, so only the bias is left to follow.
        Y carries the move to the unlabelled nodes.
        """
        options = self.options
        if options.eta:
            weight, duals = solve_svm(x[nodes], self.targets[nodes], options.C)
            bias = bias + duals @ weight
            length = min(options.step_size * options.eta, 1) * x.norm(dim=1).mean()
            x = x.index_add(0, nodes, bias * (length * inverse(bias.norm(dim=1).mean())))
        y = self._best_y(x)
        return ridge(self.m @ y, y, options.lam), y, bias

    def _best_y(self, x: Tensor) -> Tensor:
        return ridge(self.m.T @ x, x, self.options.lam)

    def _assign(self, x: Tensor, y: Tensor) -> None:
        self.x.assign(x)
        self.y.assign(y)
        vars(self).pop("start_loss", None)

    def _fit_svm(self) -> None:
        if self.labels:
            x, targets = self.x(self._labelled).to(self._dtype), self.targets[self._labelled]
            self.weight.copy_(solve_svm(x, targets, self.options.C)[0])

    def _estimate(
        self, x: Tensor, y: Tensor, columns: Tensor, starts: Tensor, visited: Tensor
    ) -> Tensor:
        """The batch's part of the factorisation loss. A walk's mean estimates a row of M Y."""
        square = (x @ columns.T).square().sum() * (self.graph.num_nodes / len(columns))
        cross = (starts * visited).sum() / self.options.walks_per_node
        penalty = self.options.lam / 2 * (x.square().sum() + y.square().sum())
        return (square - 2 * cross + penalty).to(self._dtype)

    def _slack(self, x: Tensor, targets: Tensor) -> Tensor:
        if not self.labels:
            return x.new_zeros(())
        return (hinge(x @ self.weight.to(x).T, targets) * targets.sum(dim=1)).sum()


def _check_labels(labels: Labels | None, eta: float) -> None:
    if labels is None and eta:
        raise ValueError("MMDW needs labels: set data.y and data.train_mask, or pass eta=0")
    if labels is not None and labels.multi_label:
        raise ValueError(
            "MMDW.paper takes one class for each node, but 'data.y' is multi-label: "
            "use MMDW(data), which takes several"
        )


def _spread(scores: Tensor) -> float:
    """The mean distance of a node's scores from their own mean, or 1 if there is none."""
    return float((scores - scores.mean(dim=1, keepdim=True)).abs().mean()) or 1.0
