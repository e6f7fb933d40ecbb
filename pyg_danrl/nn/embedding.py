"""The interface that the embedding models share with each other and with Node2Vec."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad
from torch.utils.data import DataLoader

from pyg_danrl.checks import check_integer, require_finite
from pyg_danrl.data.ids import Ids
from pyg_danrl.data.nodes import read_nodes
from pyg_danrl.data.tensors import as_tensor
from pyg_danrl.data.unseen import Unseen, read_unseen
from pyg_danrl.nn.base import Model
from pyg_danrl.ops.matrix import Sparse, row_blocks
from pyg_danrl.ops.modes import plain_mode, without_autocast
from pyg_danrl.ops.recompute import with_gradients
from pyg_danrl.ops.search import top_k
from pyg_danrl.ops.walks import WalkSampler


class EmbeddingModel(Model):
    """A model with an embedding for each node.

    With a ``HeteroData``, calls name a ``node_type`` and count its nodes from 0. Only the walks
    number all nodes together.
    """

    block_rows: int = 2**13  # Nodes that are encoded at once, which bounds the memory.

    def forward(self, batch: Any = None, node_type: str | None = None) -> Tensor:
        """The embeddings of all nodes, or of those in ``batch`` (an index or a mask).

        They have gradients. To use them elsewhere, call ``embeddings()``. As in
        ``MetaPath2Vec``, ``model("author", batch)`` works too.
        """
        if isinstance(batch, str):
            batch, node_type = node_type, batch
        nodes = self._ids(node_type).read(batch, "batch")
        index, stored = nodes.flatten(), self._valid_results().get("embeddings")
        # Any stored values stand, which another machine or release may have computed.
        if len(index) > self.block_rows:
            values = self._encode_in_blocks(index) if stored is None else stored[index]
            z = with_gradients(values, self._encode, index, self.block_rows, self.parameters())
        else:
            with without_autocast():
                z = self._encode(index).clone()
            if stored is not None:
                z.detach().copy_(stored[index])
        return require_finite(z, "embeddings").view(*nodes.shape, self.embedding_dim)

    @plain_mode()
    def embeddings(self, node_type: str | None = None) -> Tensor:
        """A copy of the embeddings, without gradients."""
        members = self._ids(node_type).members
        return self._embeddings.clone() if members is None else self._embeddings[members]

    @plain_mode()
    def embed(
        self,
        x: Tensor | None,
        edge_index: Any = None,
        edge_weight: Any = None,
        *,
        node_type: Any = None,
    ) -> Tensor:
        """Embed unseen nodes without changing the model. To keep them, call ``update()``.

        Args:
            x: Their features, prepared as the others were, or ``None`` if they have none.
            edge_index: Their edges, to old nodes or to each other. Row ``i`` of ``x`` is node
                ``num_nodes + i``. Edges among old nodes are ignored. If the graph has several
                relations, pass a dict from edge types to their edges.
            edge_weight: The weights of those edges, by default the graph's typical one.
            node_type: Their type's name in a ``HeteroData``, or else each one's type.
        """
        unseen = read_unseen(self.graph, x, edge_index, edge_weight, node_type)
        return require_finite(self._encode_unseen(unseen), "embeddings")

    @plain_mode()
    def most_similar(
        self,
        nodes: Any,
        k: int = 5,
        dst_index: Any = None,
        *,
        exclude_edges: bool = False,
        node_type: str | None = None,
        dst_type: str | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The cosines and ids of the ``k`` other nodes that are most like each of ``nodes``.

        The search is exact. Where too few nodes remain, the score is ``-inf`` and the id is -1. A
        node with neither edges nor features is like no other.

        Args:
            nodes: Node ids or a mask, or else floating-point vectors to search by.
            k: The number of nodes to find.
            dst_index: The nodes to choose from, by default all.
            exclude_edges: Leave out each node's neighbours.
            node_type: The type of ``nodes`` in a ``HeteroData``.
            dst_type: The type to choose from, by default the same.
        """
        check_integer("k", k, 1, self.num_nodes)
        z, known = self._cached("directions", self._directions)
        given, targets = as_tensor(nodes, "nodes"), self._ids(dst_type or node_type)
        if given.is_floating_point() and given.numel():
            shape, barred = given.shape[:-1], None
            queries = _read_vectors(given.to(z), self.embedding_dim, exclude_edges)
        else:
            index = self._ids(node_type).read(nodes, "nodes")
            shape, index = index.shape, index.flatten()
            queries = z[index] * known[index, None]
            barred = Sparse.one_hot(index, self.num_nodes)
            barred = barred + self.graph.adjacency.select(index) if exclude_edges else barred

        if dst_index is None and targets.members is None:
            scores, found = top_k(queries, z, k, barred, known)
        else:
            offered = targets.read(dst_index, "dst_index").unique()
            barred = barred and barred.only_columns(offered)
            scores, found = top_k(queries, z[offered], k, barred, known[offered])
            found = pad(offered, (0, 1), value=-1)[found]
        unknown = ~queries.any(dim=1)
        scores[unknown], found[unknown] = -torch.inf, -1
        return scores.view(*shape, k), targets.write(found).view(*shape, k)

    def loader(self, **kwargs: Any) -> DataLoader:
        """Batches of ``sample()`` for ``loss()``. Arguments go to ``DataLoader``."""
        nodes: Any = range(self.num_nodes)
        return DataLoader(nodes, collate_fn=self._sampler, **kwargs)

    def sample(self, batch: Any) -> tuple[Tensor, Tensor]:
        """``(pos_rw, neg_rw)`` for a batch of nodes, on the CPU.

        ``pos_rw`` has ``walks_per_node`` whole walks from each node. ``neg_rw`` has a row for
        each node: the node, then its negative samples.
        """
        return self._sampler(read_nodes(batch, self.num_nodes, "batch", "cpu").flatten())

    def loss(self, pos_rw: Tensor, neg_rw: Tensor) -> Tensor:
        """The weighted sum of ``loss_terms()``."""
        return self._total(self.loss_terms(pos_rw, neg_rw))

    @without_autocast()
    def loss_terms(self, pos_rw: Tensor, neg_rw: Tensor) -> dict[str, Tensor]:
        """Each term of the loss on one batch, unweighted."""
        for parameter in self.parameters() if self.options["sparse"] else ():
            if parameter.requires_grad and not parameter._post_accumulate_grad_hooks:
                parameter.register_post_accumulate_grad_hook(_make_gradient_sparse)
        return self._loss_terms(pos_rw.to(self.graph.device), neg_rw.to(self.graph.device))

    def optimizer(self, lr: float = 0.01) -> torch.optim.Optimizer:
        """``Adam`` for this model, or ``SparseAdam`` with ``sparse=True``."""
        if self.options["sparse"]:
            return torch.optim.SparseAdam(self.parameters(), lr)
        return adam(self.parameters(), lr)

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

    def results(self) -> dict[str, Tensor]:
        return {"embeddings": self._embeddings}

    def _encode(self, nodes: Tensor) -> Tensor:
        """The embeddings of these nodes, from the present weights."""
        raise NotImplementedError

    def _encode_unseen(self, unseen: Unseen) -> Tensor:
        raise NotImplementedError

    def _make_sampler(self) -> WalkSampler:
        raise NotImplementedError

    def _loss_terms(self, pos_rw: Tensor, neg_rw: Tensor) -> dict[str, Tensor]:
        raise NotImplementedError

    def _loss_weights(self) -> dict[str, float]:
        raise NotImplementedError

    @contextmanager
    def _draft(self) -> Iterator[Self]:
        """Parameters of an unchanged shape stay the objects that a caller's optimiser holds."""
        before = dict(self.named_parameters())
        values = {name: parameter.data for name, parameter in before.items()}
        try:
            with super()._draft() as draft:
                yield draft
                for name, new in list(draft.named_parameters()):
                    if name in before and before[name].shape == new.shape:
                        owner, _, attribute = name.rpartition(".")
                        before[name].data, before[name].grad = new.data, None
                        setattr(draft.get_submodule(owner), attribute, before[name])
        except BaseException:
            for name, parameter in before.items():
                parameter.data = values[name]
            raise

    def _known(self) -> Tensor:
        """Whether each node has an edge or a feature. The default models give the others zeros."""
        return self._embeddings.norm(dim=1) > 0

    def _ids(self, node_type: str | None) -> Ids:
        return Ids(self.graph, node_type)

    @property
    def _sampler(self) -> WalkSampler:
        return self._derive("sampler", self._make_sampler)

    @property
    def _embeddings(self) -> Tensor:
        """Those of all nodes. Callers outside the package get only copies."""

        def compute() -> Tensor:
            nodes = torch.arange(self.num_nodes, device=self.graph.device)
            return require_finite(self._encode_in_blocks(nodes), "embeddings")

        return self._cached("embeddings", compute)

    def _directions(self) -> tuple[Tensor, Tensor]:
        z, known = self._embeddings, self._known()
        is_unit = ((z.norm(dim=1) - 1).abs() < 1e-5).logical_or_(~known).all()
        return z if is_unit else normalize(z), known

    @torch.no_grad()
    @without_autocast()
    def _encode_in_blocks(self, nodes: Tensor) -> Tensor:
        z = next(self.parameters()).new_empty(len(nodes), self.embedding_dim)
        for block in row_blocks(len(nodes), 1, self.block_rows):
            z[block] = self._encode(nodes[block])
        return z

    def _make_gradients_dense(self) -> None:
        """Adam refuses those of ``sparse=True``."""
        for parameter in self.parameters() if self.options["sparse"] else ():
            parameter.grad = None if parameter.grad is None else parameter.grad.to_dense()

    def _total(self, terms: dict[str, Tensor]) -> Tensor:
        weights = self._loss_weights()
        total = torch.stack([weights[name] * term for name, term in terms.items()]).sum()
        # Elsewhere the check would stall each step; there forward() makes it.
        return require_finite(total, "loss") if total.is_cpu else total


def adam(parameters: Any, lr: float) -> torch.optim.Adam:
    """torch's Adam, with its fused kernel where the device has one."""
    parameters = list(parameters)
    return torch.optim.Adam(parameters, lr, fused=parameters[0].device.type in ("cpu", "cuda"))


def _make_gradient_sparse(parameter: Tensor) -> None:
    """``SparseAdam`` refuses a model in which any gradient is dense."""
    if parameter.grad is not None and not parameter.grad.is_sparse:
        parameter.grad = parameter.grad.to_sparse(1)


def _read_vectors(vectors: Tensor, dim: int, exclude_edges: bool) -> Tensor:
    if vectors.shape[-1:] != (dim,) or not vectors.isfinite().all():
        raise ValueError(
            f"'nodes' must hold integer ids, or finite vectors of size {dim} (got "
            f"{vectors.dtype} of shape {list(vectors.shape)})"
        )
    if exclude_edges:
        raise ValueError("A vector has no edges to exclude: pass node ids, or use 'dst_index'")
    return normalize(vectors.reshape(-1, dim))
