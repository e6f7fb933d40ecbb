"""What both MMDWs share: training labels, an SVM on the embeddings, and its predictions."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from pyg_danrl.data.graph import Graph
from pyg_danrl.data.ids import Ids
from pyg_danrl.data.labels import Labels, read_labels
from pyg_danrl.nn.embedding import EmbeddingModel
from pyg_danrl.ops.modes import plain_mode


class MaxMarginModel(EmbeddingModel):
    """Embeddings with a linear SVM on them. With a ``HeteroData``, ids count the labelled type.

    Attributes:
        classifier: The SVM, with an output for each of ``classes``.
        labels: The training labels, if there are any.
        own_mask: Whether ``train_mask=`` chose them, so that ``data.train_mask`` does not count.
    """

    kind = "MMDW"
    state_names = (*EmbeddingModel.state_names, "labels", "own_mask")
    classifier: torch.nn.Linear

    def __init__(self, data: Any, graph: Graph, options: dict[str, Any], train_mask: Any) -> None:
        super().__init__(graph, options)
        self.labels: Labels | None = None
        self.own_mask = False
        self._read_labels(data, train_mask)

    @property
    def classes(self) -> Tensor:
        """The class ids among the training labels, in the order of ``scores()``."""
        return self.labels.classes.clone() if self.labels else self.graph.node_type.new_zeros(0)

    @property
    def labelled(self) -> Tensor:
        """The nodes whose labels it trains on."""
        if self.labels is None:
            return self.graph.node_type.new_zeros(0)
        return self._ids(None).write(self.labels.nodes).clone()

    @property
    def weight(self) -> Tensor:
        """The SVM's W, with a row for each of ``classes``."""
        return self.classifier.weight

    def scores(self, batch: Any = None) -> Tensor:
        """The SVM's score for each of ``classes``: ``model.classifier(model(batch))``."""
        self._require_training()
        return self.classifier(self(batch))

    @plain_mode()
    def predict(self, batch: Any = None) -> Tensor:
        """The class id of each node of ``batch``, by default all. With several labels a node, a
        row of 0s and 1s."""
        if self._require_training().multi_label:
            return self._choose(self.predict_proba(batch) - 0.5)
        return self._choose(self.classifier(self._embeddings[self._ids(None).read(batch, "batch")]))

    @plain_mode()
    def predict_proba(self, batch: Any = None) -> Tensor:
        """The probability of each of ``classes``, calibrated on held-out labels."""
        self._require_training()
        return self._all_probabilities[self._ids(None).read(batch, "batch")].clone()

    @plain_mode()
    def predict_unseen(
        self,
        x: Tensor | None,
        edge_index: Any = None,
        edge_weight: Any = None,
        *,
        node_type: Any = None,
        proba: bool = False,
    ) -> Tensor:
        """``predict()``, or with ``proba`` the probabilities, for nodes as ``embed()`` has them."""
        labels = self._require_training()
        node_type = labels.node_type if node_type is None else node_type
        scores = self.classifier(self.embed(x, edge_index, edge_weight, node_type=node_type))
        return self._probabilities(scores) if proba else self._choose(scores)

    def results(self) -> dict[str, Tensor]:
        trained = {"probabilities": self._all_probabilities} if self._is_trained else {}
        return super().results() | trained

    def _inverse_temperature(self) -> Tensor | float:
        """The factor that turns the SVM's scores into logits."""
        raise NotImplementedError

    def _read_labels(self, data: Any, train_mask: Any) -> bool:
        """Take the labels of ``data``, on the present graph.

        Returns whether an earlier label was withdrawn or changed. The caller must then start
        afresh, since whatever has learnt from that label would leak it.
        """
        old, self.own_mask = self.labels, self.own_mask or train_mask is not None
        if self.own_mask and train_mask is None:
            train_mask = self.labelled
        offered = self.own_mask or {"train_mask", "y"} <= set(data.keys())
        new = read_labels(data, self.graph, train_mask) if offered or self.options["eta"] else None
        self.labels = new
        return old is not None and (new is None or not _includes(new, old, self.num_nodes))

    def _ids(self, node_type: str | None) -> Ids:
        return Ids(self.graph, node_type or (self.labels.node_type if self.labels else None))

    @property
    def _is_trained(self) -> bool:
        return bool(self.classifier.weight.any())

    def _require_training(self) -> Labels:
        if self.labels is None:
            raise ValueError("This model has no labels: build it with data.y and a 'train_mask'")
        if not self._is_trained:
            raise RuntimeError("The SVM is not trained yet: call fit() first")
        return self.labels

    @property
    def _all_probabilities(self) -> Tensor:
        def compute() -> Tensor:
            return self._probabilities(self.classifier(self._embeddings))

        return self._cached("probabilities", compute)

    def _probabilities(self, scores: Tensor) -> Tensor:
        logits = scores * self._inverse_temperature()
        return logits.sigmoid() if self._require_training().multi_label else logits.softmax(dim=-1)

    def _choose(self, scores: Tensor) -> Tensor:
        labels, best = self._require_training(), scores.argmax(dim=-1)
        if not labels.multi_label:
            return labels.classes[best].clone()
        chosen = (scores > 0).long()
        if labels.targets.any(dim=1).all():  # Then no other node is likely to be without a label.
            chosen |= one_hot(best, len(labels.classes))
        return chosen


def empty_classifier(dim: int, num_classes: int, bias: bool = True) -> torch.nn.Linear:
    """A layer of zeros. It may have no classes, and draws no random numbers."""
    layer = torch.nn.Linear(dim, 1, bias=False, device="meta")
    layer.out_features = num_classes
    layer.weight = torch.nn.Parameter(torch.zeros(num_classes, dim))
    if bias:
        layer.bias = torch.nn.Parameter(torch.zeros(num_classes))
    return layer


def _includes(new: Labels, old: Labels, num_nodes: int) -> bool:
    """Whether each of the old labels is among the new ones."""
    places = torch.arange(len(new.nodes), device=new.nodes.device)
    places = new.nodes.new_full((num_nodes,), -1).index_copy_(0, new.nodes, places)[old.nodes]
    if (places < 0).any() or new.multi_label != old.multi_label:
        return False
    if old.multi_label:
        return torch.equal(new.targets[places][:, : len(old.classes)], old.targets)
    return torch.equal(new.classes[new.targets[places]], old.classes[old.targets])
