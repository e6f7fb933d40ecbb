"""How 0.2 computed the probability of a link."""

import math
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, normalize, silu

from pyg_danrl.inputs.edges import pair_hash
from pyg_danrl.nn.links.model import LinkPredictor
from pyg_danrl.nn.links.ranker import Explanation
from pyg_danrl.nn.links.search import PairSearch, Scorer
from pyg_danrl.nn.links.signals import Sources
from pyg_danrl.nn.links.vectors import Features
from pyg_danrl.ops.linalg import orthonormalize
from pyg_danrl.ops.matrix import Sparse, inverse
from pyg_danrl.ops.modes import plain_mode, seeded
from pyg_danrl.storage.legacy.embeddings import OldInputs, danrlane_embeddings
from pyg_danrl.storage.legacy.format2 import OldFile
from pyg_danrl.storage.tree import map_tensors


class MigratedLinkPredictor(LinkPredictor):
    """Scores the graph's pairs as its ``old`` file did. Its own ranker is untrained.

    ``fit()`` and ``update()`` train that, and turn the model into a plain ``LinkPredictor``.
    """

    state_names = (*LinkPredictor.state_names, "old")
    old: OldFile

    def fit(self, *, progress: bool = True) -> Self:
        return super().fit(progress=progress)._as_plain()

    def update(self, data: Any, *, force: bool = False) -> Self:
        with plain_mode(), self._draft() as model:
            model._fit_features(model._follow(data, force))
            model._train(progress=False)
        return self._as_plain()

    def explain(self) -> Explanation:
        return Explanation(**self.old.header["explanation"])

    def recommend_unseen(self, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        """The old ranker cannot score unseen nodes, so the first call trains a present one."""

        def train() -> LinkPredictor:
            with seeded():
                return LinkPredictor.restored(self.state(), self.weights(), {}).fit(progress=False)

        return self._derive("trained", train).recommend_unseen(*args, **kwargs)

    def __repr__(self) -> str:
        return super().__repr__().removeprefix("Migrated")

    def _load_from_state_dict(self, *args: Any) -> None:
        before = self.old
        super()._load_from_state_dict(*args)
        if self.old is before:
            self._as_plain()

    def _as_plain(self) -> Self:
        del self.old
        self._forget()
        self.__class__ = LinkPredictor  # type: ignore[assignment]
        return self

    def _serving(self) -> tuple[PairSearch, Scorer]:
        ranker = self._derive("old ranker", lambda: OldRanker(map_tensors(Tensor.cpu, self.old)))

        def score(sources: Sources, source: Tensor, target: Tensor) -> Tensor:
            logits = ranker.logits(sources.nodes[source].cpu(), target.cpu())
            return logsigmoid(logits).to(target.device)

        return super()._serving()[0], score


def old_features(old: OldFile) -> Features:
    components = old.tensors["constants/inputs/features"]
    none = Sparse.from_lists(torch.zeros(len(components), 0, dtype=torch.long), 0)
    return Features(components, sparse_features(old) or none)


def sparse_features(old: OldFile) -> Sparse | None:
    if not (saved := old.section("words")):
        return None
    width = len(old.tensors["constants/inputs/scaler/sparse_columns"])
    return Sparse(saved["rowptr"], saved["col"].long(), saved["value"], width)


class OldRanker:
    """The signals of a pair, and the network that weighs them."""

    def __init__(self, old: OldFile) -> None:
        self.old, inputs, numbers = old, OldInputs(old), old.numbers
        self.z, edges = danrlane_embeddings(old, inputs).float(), inputs.edges
        self.degree, self.edges = edges.row_sums(), edges
        self.mean = edges.scale(inverse(self.degree))
        self.around = self.mean @ self.z
        own, far, _, _, structure, _ = inputs.table.split(inputs.widths, dim=1)
        self.vectors = self.z, own, far, structure, normalize(self.around, eps=1e-6)
        logs, cohesion = self.degree.log1p()[:, None], (self.z * self.around).sum(1, keepdim=True)
        self.of_node = torch.cat([logs, self.mean @ logs, cohesion], dim=1)

        self.right = old.tensors["constants/inputs/structure"][:, : numbers.low_rank].float()
        for _ in range(numbers.low_rank_iterations):
            self.right = orthonormalize(edges @ self.right)
        core = self.right.T @ (edges @ self.right)
        size = core.square().sum() / edges.value.sum().clamp(min=1)
        self.left = self.right @ (core + core.T) / (2 * size + 1e-12)

        if len(edges.col) > numbers.small_graph:  # Paths went through only a sample of hubs' edges.
            degrees = edges.counts[edges.row].maximum(edges.counts[edges.col])
            share = (numbers.largest_degree / degrees).clamp(max=1)
            kept = pair_hash(edges.row, edges.col, 0) < share
            self.edges = edges.with_values(edges.value / share.sqrt()).filter(kept)
        self.words = sparse_features(old)

    def logits(self, source: Tensor, target: Tensor) -> Tensor:
        """The log-odds that each pair is a missing edge."""
        w, numbers, n = self.old.section("ranker"), self.old.numbers, len(self.z)
        logits, block = self.z.new_empty(len(source)), source.unique(return_inverse=True)[1] // 32
        for group in block.argsort().split(block.bincount().tolist()):
            for part in group.split(2**14) if len(group) else ():
                paths, others = self._signals(source[part], target[part])
                x = torch.cat([(paths + numbers.least_count).log(), others, paths.log1p()], dim=1)
                x = (x - w["standard"][0]) * w["standard"][1]
                x = x.clamp(-numbers.largest_input, numbers.largest_input).to(w["direct"])
                hidden = x @ w["0/weight"] + w["0/bias"]
                for layer in range(1, len(w) // 2 - 1):
                    hidden = silu(hidden) @ w[f"{layer}/weight"] + w[f"{layer}/bias"]
                logits[part] = (hidden + x @ w["direct"])[:, 0].float()
        entries, share = len(self.old.graph.adjacency.col), numbers.missing_share
        missing = max(entries, 1) * share / (1 - share)
        return logits + math.log(missing / max(n * (n - 1) - entries, 1))

    def _signals(self, source: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        sources, column = source.unique(return_inverse=True)
        targets, row = target.unique(return_inverse=True)

        def product(first: Sparse, *steps: Tensor | Sparse, last: Sparse) -> Tensor:
            """``(first @ … @ last.T)[source, target]``, where a vector stands for a diagonal."""
            nodes, rows = first.select(sources).compact()
            values = rows.to_dense().T
            for step in steps:
                if isinstance(step, Tensor):
                    values = values * step[nodes, None]
                else:
                    nodes, rows = step.select(nodes).compact()
                    values = rows.T @ values
            return (last.select(targets).only_columns(nodes) @ values)[row, column]

        def dot(left: Tensor, right: Tensor) -> Tensor:
            return (left[source].float() * right[target]).sum(dim=1)

        a, words, share = self.edges, self.words, inverse(self.degree)
        by_log, root = 1 / self.of_node[:, 0].clamp(min=0.1), share.sqrt()
        ways: list[tuple] = [(), (by_log,), (share,), (root, a, root), (share, a, share)]
        paths = [product(a, *steps, last=a) for steps in ways]
        exact = self.z.new_zeros(3, len(source))
        if words:
            exact[0] = product(words, last=words)
        if words and self.old.tensors["constants/inputs/num_neighbors"]:
            exact[1] = product(words, words.T, last=self.mean)
            exact[2] = product(self.mean, words, last=words)

        types = self.old.graph.node_type
        shared = [*(dot(v, v) for v in self.vectors), exact[0], dot(self.left, self.right).asinh()]
        shared.append((types[source] == types[target]).float())
        own, other = self.of_node[source].T, self.of_node[target].T
        ends = [(own[0], other[0]), (own[1], other[1])]
        ends += [(dot(self.z, self.around), dot(self.around, self.z)), (exact[1], exact[2])]
        ends.append((own[2], other[2]))
        lead = self.degree[source] - self.degree[target]
        smaller = (lead < 0) | ((lead == 0) & (source < target))
        ordered = [a.where(smaller, b) for pair in ends for a, b in (pair, pair[::-1])]
        return torch.stack(paths, dim=1), torch.stack(shared + ordered, dim=1)
