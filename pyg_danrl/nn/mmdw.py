"""Max-margin DeepWalk: embeddings from edges and some labels."""

from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot
from torch_geometric.data import Data

from pyg_danrl._checks import check_integer
from pyg_danrl.factorization import WalkMatrix, factorization_loss, leading_factor, ridge
from pyg_danrl.graph import read_graph
from pyg_danrl.labels import read_labels
from pyg_danrl.nn.base import EmbeddingModel, require_finite
from pyg_danrl.nn.layers import Table
from pyg_danrl.nn.options import DANRLANEOptions, MMDWOptions
from pyg_danrl.nn.training import progress_bar
from pyg_danrl.spectral import SpectralCodes
from pyg_danrl.spreading import class_shares
from pyg_danrl.svm import hinge, margin, solve_svm
from pyg_danrl.walks import WalkSampler

_BIAS_WITH_ATTRIBUTES = 0.07  # Attributes already say much of what nearby labels would.
_LONGEST_MOVE = 0.2  # Of a labelled row, relative to the mean row.
_SHARED_COLUMNS = 256


class MMDW(EmbeddingModel):
    """Max-margin DeepWalk, from "Discriminative Learning of Network Representation".

    It factorises ``M = (P + … + Pᵗ) / t`` as ``X Yᵀ`` together with a Crammer–Singer SVM on the
    rows of X: ``L = ‖M - X Yᵀ‖² + (lam / 2)(‖X‖² + ‖Y‖²) + ‖W‖² / 2 + C Σ ξ``. It uses
    ``data.x`` only if ``data`` went through ``AttributeEnhancedAdjacency``.

    Args:
        data: A graph. Of ``data.y``, only the training labels are read.
        embedding_dim: The size of each embedding.
        train_mask: A mask or index of the labelled nodes, by default ``data.train_mask``.
            With ``eta=0`` there need be none.
        **options: Any field of ``MMDWOptions``.

    Attributes:
        classes: The class ids among the training labels, in the order of ``scores()``.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> model = MMDW(KarateClub()[0], embedding_dim=8).fit()
        >>> model.predict([4, 33]).tolist()
        [3, 0]
    """

    _options_type = MMDWOptions
    options: MMDWOptions
    classes: Tensor
    targets: Tensor
    shares: Tensor
    start_loss: Tensor

    def __init__(
        self, data: Data, embedding_dim: int = 128, *, train_mask: Any = None, **options: Any
    ) -> None:
        checked = MMDWOptions(embedding_dim=embedding_dim, **options)
        super().__init__(read_graph(data, needs_x=False), checked)
        offered = train_mask is not None or ("train_mask" in data and "y" in data)
        if checked.eta or offered:
            labels = read_labels(data, self.num_nodes, train_mask)
            self._build({"classes": labels.classes})
            self.targets[labels.nodes] = one_hot(labels.targets).to(self.targets)
        else:
            self._build({"classes": torch.empty(0, dtype=torch.long)})
        self.reset_parameters()

    @classmethod
    def paper(cls, data: Data, embedding_dim: int = 200, **options: Any) -> Self:
        """The published setting, with the authors' λ and C. ``options`` override any of it."""
        published: dict[str, Any] = {"t": 2, "lam": 0.3, "C": 10.0, "eta": 0.01, "spread": False}
        return cls(data, embedding_dim, **published | options)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Factorise M afresh, and forget the SVM and the history."""
        if self.graph.x is None:
            self._set_factors(leading_factor(self.walk_matrix, self.x.start))
        else:
            usual = DANRLANEOptions()
            codes = SpectralCodes(
                self.graph, self.embedding_dim, usual.smoothing, usual.num_neighbors
            )
            codes.fit(self.graph)
            x = normalize(codes.smoothed + codes.components)
            self._set_factors(x.to(self.x.start) * (self.embedding_dim / self.num_nodes) ** 0.5)
        self.shares.zero_()
        if self.options.spread and self.options.eta:  # A loader() loop has no rounds to do it in.
            self._fit_svm(self._labelled())
            self._spread(0.5)
            self._spread(1)
        self.weight.zero_()
        self.history = []

    @torch.no_grad()
    def fit(self, rounds: int = 3, *, progress: bool = True) -> Self:
        """Alternate the SVM with the biased update, and return the model.

        Each round adds its loss terms and the labelled nodes' mean ``"margin"`` to ``history``.
        """
        check_integer("rounds", rounds, 1)
        options, nodes = self.options, self._labelled()
        self.shares.zero_()
        if self.x.change.weight.any():  # Take up what a loader() loop has learnt.
            self._set_factors(self.x())
        bias = self.weight.new_zeros(len(nodes), self.embedding_dim)
        for done in progress_bar(rounds, type(self).__name__, progress):
            if len(nodes):
                bias += options.eta * self._fit_svm(nodes)
            if options.spread and options.eta:
                self._spread((done + 1) / rounds)
            elif not options.spread:
                self._descend(nodes, bias)
            self._record(nodes)
        return self

    def scores(self, batch: Any = None) -> Tensor:
        """The SVM's score ``model(batch) @ W.T`` for each of ``classes``."""
        if len(self.classes) == 0:
            raise ValueError("This model has no labels: build it with data.y and a 'train_mask'")
        if not (self.history or self.weight.any()):
            raise RuntimeError("The SVM is not trained yet: call fit() first")
        return self(batch) @ self.weight.T

    @torch.no_grad()
    def predict(self, batch: Any = None) -> Tensor:
        """The class id that the SVM gives to each node, or to those in ``batch``."""
        return self.classes[self.scores(batch).argmax(dim=-1)]

    def loss_terms(self, pos_rw: Tensor, neg_rw: Tensor) -> dict[str, Tensor]:
        """Unbiased estimates of the objective's terms, for the whole graph.

        They are ``"factorization"``, less the constant ``‖M‖²``; ``"svm"``, which is
        ``‖W‖² / 2``; and ``"hinge"``, the sum of the slacks.
        """
        batch, columns = neg_rw[:, 0], neg_rw[:_SHARED_COLUMNS, 1]
        x, (visited, visited0) = self.x(batch), self.y.mean(pos_rw[:, 1:])
        sampled = x, self.y(batch), self.y(columns), self.x(pos_rw[:, 0]), visited
        # The same estimate at the start, whose true value is known, cancels most of the noise.
        x0, y0 = self.x.start, self.y.start
        at_start = x0[batch], y0[batch], y0[columns], x0[pos_rw[:, 0]], visited0
        change = self._estimate(*sampled) - self._estimate(*at_start)

        # The biased gradient: the hinge pulls on X with the strength eta.
        z = self._finish(x.detach().lerp(x, self.options.eta), batch)
        share = self.num_nodes / len(batch)
        return {
            "factorization": self.start_loss + share * change,
            "svm": self.weight.square().sum() / 2,
            "hinge": share * self._slack(z, self.targets[batch]),
        }

    def _build(self, state: dict[str, Tensor]) -> None:
        options, n, classes = self.options, self.num_nodes, state["classes"]
        self._sampler = WalkSampler(self.graph.adjacency, options.t + 1, options.walks_per_node, 1)
        self.walk_matrix = WalkMatrix(self.graph.adjacency, options.t)
        self.x = Table(n, self.embedding_dim, options.sparse)
        self.y = Table(n, self.embedding_dim, options.sparse)
        self.weight = torch.nn.Parameter(torch.zeros(len(classes), self.embedding_dim))
        self.register_buffer("classes", classes)
        self.register_buffer("targets", torch.zeros(n, len(classes)))  # Zero where unlabelled.
        self.register_buffer("shares", torch.zeros(n, len(classes)))  # Of each class's bias.
        self.register_buffer("start_loss", torch.zeros(()))

    def _embed(self, index: Tensor | None) -> Tensor:
        return self._finish(self.x(index), index)

    def _finish(self, x: Tensor, index: Tensor | None) -> Tensor:
        if not self.options.spread:
            return x
        if not self.options.eta:
            return normalize(x)
        # Row c of the pseudo-inverse raises the score of class c against all others alike.
        w = self.weight.detach().double()
        w = w - w.mean(dim=0)
        gram = w @ w.T
        gram.diagonal().add_(1e-3 * gram.diagonal().mean() + 1e-12)
        directions = torch.linalg.solve_ex(gram, w).result
        directions = directions / directions.norm(dim=1).median().clamp(min=1e-12)
        shares = self.shares if index is None else self.shares[index]
        return normalize(normalize(x).addmm(shares, directions.to(x.dtype)))

    def _set_factors(self, x: Tensor) -> None:
        """Take ``x``, and the best Y for it."""
        mt_x = self.walk_matrix.rmatmul(x)
        y = ridge(mt_x, x, self.options.lam)
        self.start_loss.copy_(factorization_loss(x, y, mt_x, self.options.lam))
        self.x.assign(x)
        self.y.assign(y)

    def _descend(self, nodes: Tensor, bias: Tensor) -> None:
        """Move X towards where its biased gradient ``∂L/∂x - bias`` is zero, then refit Y."""
        y, lam = self.y(), self.options.lam
        x = ridge(self.walk_matrix.matmul(y), y, lam)
        # The duals hold only near the present rows, so a longer move would overshoot.
        longest = _LONGEST_MOVE * x.norm(dim=1).mean().item()
        x[nodes] += ridge(bias / 2, y, lam).renorm(2, 0, longest)
        self._set_factors(x)

    def _labelled(self) -> Tensor:
        return self.targets.any(dim=1).nonzero().flatten()

    def _fit_svm(self, nodes: Tensor) -> Tensor:
        """Solve for W, and return each labelled node's bias ``Σ_j α_j (w_label - w_j)``."""
        weight, duals = solve_svm(self(nodes), self.targets[nodes], self.options.C)
        self.weight.copy_(weight)
        return duals @ weight

    def _spread(self, fraction: float) -> None:
        """Give each node the bias of the classes that short walks from it meet."""
        scores, attributed = self() @ self.weight.T, self.graph.x is not None
        shares = class_shares(
            self.graph.adjacency, self.walk_matrix, self.targets, scores, attributed=attributed
        )
        strength = self.options.eta * (_BIAS_WITH_ATTRIBUTES if attributed else 1)
        self.shares.copy_(fraction * strength * shares)

    def _estimate(
        self, x: Tensor, y: Tensor, columns: Tensor, starts: Tensor, visited: Tensor
    ) -> Tensor:
        """The batch's part of the factorisation loss. A walk's mean estimates a row of M Y."""
        square = (x @ columns.T).square().sum() * (self.num_nodes / len(columns))
        cross = (starts * visited).sum() / self.options.walks_per_node
        return square - 2 * cross + self.options.lam / 2 * (x.square().sum() + y.square().sum())

    def _slack(self, z: Tensor, targets: Tensor) -> Tensor:
        if len(self.classes) == 0:
            return z.new_zeros(())
        return hinge(z @ self.weight.T, targets) @ targets.sum(dim=1)

    def _record(self, nodes: Tensor) -> None:
        z, targets = self._embed(nodes), self.targets[nodes]
        terms = {
            "factorization": self.start_loss,
            "svm": self.weight.square().sum() / 2,
            "hinge": self._slack(z, targets),
        }
        record = {"loss": require_finite(self._total(terms), "loss"), **terms}
        if len(nodes):
            lead = margin(normalize(z) @ self.weight.T, targets).mean()
            record["margin"] = lead / self.weight.norm().clamp(min=1e-12)
        self.history.append({name: float(value) for name, value in record.items()})

    def _weights(self) -> dict[str, float]:
        return {"factorization": 1, "svm": 1, "hinge": self.options.C}
