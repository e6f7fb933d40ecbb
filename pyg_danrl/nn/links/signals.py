"""What is known of a pair of nodes: the paths between them, their likeness and their degrees."""

from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import pairwise
from operator import add
from typing import Any, Self, TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pyg_danrl.data.graph import Graph, Relation
from pyg_danrl.data.unseen import Unseen
from pyg_danrl.inputs.features import FeatureBasis, components
from pyg_danrl.inputs.propagation import Inputs
from pyg_danrl.inputs.start import SAMPLE_SIZE, starting_embeddings
from pyg_danrl.nn.links.paths import Reach, Step
from pyg_danrl.nn.links.steps import Path, choose_paths, find_steps, mirrored, unseen_rows
from pyg_danrl.ops.linalg import least_squares, right_singular_vectors
from pyg_danrl.ops.matrix import Matrix, Sparse, inverse, positions, row_blocks
from pyg_danrl.ops.search import InvertedFile

Options: TypeAlias = dict[str, Any]

RANKS = (16, 64, 256)  # Of the low-rank approximations. Graphs differ in which serves best.
LOW_RANK_ENTRIES = 2**24  # Nodes times the largest rank, which bounds their cost.
SMALL_COUNT = 1e-3  # Added before a logarithm, so that a first path stands out.
SVD_ITERS = 5
BLOCK_ENTRIES = 2**23
DROP = ()


@dataclass(frozen=True, eq=False)
class Sources:
    """A block of sources. They need not be in the graph: their rows say all."""

    rows: dict[str, Sparse]  # Of each step.
    vectors: dict[str, Tensor]
    sparse_features: Sparse | None
    nodes: Tensor  # Unseen ones count up from the graph's number of nodes.
    reaches: dict[Path, Reach] = field(default_factory=dict)

    def barred(self, step: str, exclude_edges: bool) -> Sparse:
        """A row for each source that holds the source itself, and maybe its known targets."""
        known = self.rows[step]
        itself = Sparse.one_hot(self.nodes, known.num_cols).filter(self.nodes < known.num_cols)
        return itself + known if exclude_edges else itself


@dataclass(frozen=True, eq=False)
class Signals:
    """The signals of the pairs in one graph, for its relation at ``predicted``."""

    graph: Graph
    predicted: int
    paths: tuple[Path, ...]
    vectors: dict[str, Tensor]  # The embeddings and any feature components, as unit rows.
    sparse_features: Sparse | None  # Scaled. They say more than their components do.
    feature_map: Tensor | None  # Predicts an embedding from the components, for unseen nodes.
    singular_vectors: Tensor  # The right ones of the normalised relation.
    index: InvertedFile  # Of the embeddings.

    @classmethod
    def fit(cls, graph: Graph, predicted: int, basis: FeatureBasis | None, options: Options) -> Self:
        paths = tuple(choose_paths(graph, graph.relations[predicted], find_steps(graph)))
        return cls._build(graph, predicted, paths, *_features(graph.x, graph.node_type, basis), options)

    def on(self, graph: Graph, options: Options, basis: FeatureBasis | None = None) -> Self:
        """The same signals in another graph. With a ``basis``, it reads that graph's features."""
        features = self.vectors.get("features"), self.sparse_features
        features = _features(graph.x, graph.node_type, basis) if basis else features
        return self._build(graph, self.predicted, self.paths, *features, options)

    @classmethod
    def _build(
        cls,
        graph: Graph,
        predicted: int,
        paths: tuple[Path, ...],
        features: Tensor | None,
        sparse_features: Sparse | None,
        options: Options,
    ) -> Self:
        graph = replace(graph, x=None)
        inputs = Inputs.fit(graph, options["embedding_dim"], None, options["smoothing"], features)
        z = starting_embeddings(graph, inputs, torch.float16)
        vectors = {"embedding": z} | ({} if features is None else {"features": features})
        some = slice(None, None, len(z) // SAMPLE_SIZE + 1)
        feature_map = least_squares(inputs.features[some].float(), z[some].float(), ridge=1) if features is not None else None
        right = _singular_vectors(graph.relations[predicted])
        return cls(graph, predicted, paths, vectors, sparse_features, feature_map, right, InvertedFile.fit(z))

    @property
    def relation(self) -> Relation:
        return self.graph.relations[self.predicted]

    @cached_property
    def steps(self) -> dict[str, Step]:
        """Those that the paths use."""
        return find_steps(self.graph, {name for path in self.paths for name in path.steps})

    @cached_property
    def degree(self) -> Tensor:
        """Each node's number of neighbours, in all relations and both directions."""
        return sum(r.matrix.counts + (r.matrix.T.counts if r.directed else 0) for r in self.graph.relations).float()

    def sources(self, nodes: Tensor) -> Sources:
        rows = {name: step.matrix.select(nodes) for name, step in self.steps.items()}
        vectors = {name: table[nodes].float() for name, table in self.vectors.items()}
        return Sources(rows, vectors, self.sparse_features and self.sparse_features.select(nodes), nodes)

    def unseen_sources(self, unseen: Unseen, places: Tensor, basis: FeatureBasis | None) -> Sources:
        rows = unseen_rows(self.graph, unseen, places)
        rows = {name: rows[name] for name in self.steps}
        z, vectors = (reduce(add, rows.values()) @ self.vectors["embedding"]).float(), {}
        x = unseen.x and unseen.x.select(places)
        features, sparse_features = _features(x, unseen.node_type[places], basis)
        if features is not None and self.feature_map is not None:
            vectors["features"] = features.float()
            z += vectors["features"] @ self.feature_map
        return Sources(rows, {"embedding": normalize(z)} | vectors, sparse_features, places + self.graph.num_nodes)

    def reach(self, sources: Sources, path: Path, targets: Tensor | None = None) -> Reach:
        """The path's counts from each source: to all nodes, or at least to ``targets``."""
        if path in sources.reaches:
            return sources.reaches[path]
        if len(path.steps) == 1:
            reach = Reach.of_rows(sources.rows[path.steps[0]])
        else:
            before = self.reach(sources, Path(path.steps[:-1], path.powers[:-1]))
            reach = before.follow(self.steps[path.steps[-1]], self.damping(path.powers[-1]), targets)
        if targets is None:
            sources.reaches[path] = reach
        return reach

    def search_steps(self, sources: Sources) -> tuple[Reach, Reach]:
        """What one and two steps of any kind reach."""
        name, step = self.relation.name, self.steps[self.relation.name]
        if self._any_step is None:
            return self.reach(sources, Path((name,))), self.reach(sources, Path((name, step.reverse), (0.5,)))
        first = Reach.of_rows(reduce(add, sources.rows.values()))
        return first, first.follow(self._any_step, self.damping(0.5))

    @cached_property
    def _any_step(self) -> Step | None:
        """The sum of all steps, unless the predicted one and its reverse say it all."""
        ends = self.steps[self.relation.name].ends
        if len(self.steps) == 1 + (ends[0] != ends[1]):
            return None
        matrix = reduce(add, sorted((step.matrix for step in self.steps.values()), key=lambda m: len(m.col)))
        return Step(matrix, matrix, "", (None, None))

    @cached_property
    def block_size(self) -> int:
        """So many sources' neighbourhoods together fit a dense array."""
        reached = float(self.degree.square().mean()) + 1000
        size = max(BLOCK_ENTRIES / len(self.degree), (BLOCK_ENTRIES / reached) ** 0.5)
        return min(max(int(size) // 16 * 16, 16), 512)

    def damping(self, power: float) -> Tensor:
        if power not in self._dampings:
            self._dampings[power] = self.degree.clamp(min=1) ** -power
        return self._dampings[power]

    def measure(self, sources: Sources, source: Tensor, target: Tensor) -> dict[str, Tensor]:
        """Each signal by name, for pairs of a place in ``sources`` and a node.

        In an undirected relation the two ends are told apart by degree, so order cannot matter.
        """
        targets = torch.zeros_like(self.degree, dtype=torch.bool).index_fill_(0, target, True).nonzero()[:, 0]
        place = positions(target, targets, len(self.degree))

        def dot(left: Tensor, right: Tensor) -> Tensor:
            """``left`` has a row for each source, and ``right`` one for each of ``targets``."""
            if len(left) * len(right) < 32 * len(source):  # A product outruns a gather.
                return (right.float() @ left.T).flatten()[place * len(left) + source]
            parts = row_blocks(len(source), left.size(1), 2**18)
            return torch.cat([left.index_select(0, source[p]).mul_(right.index_select(0, place[p])).sum(dim=1) for p in parts])

        signals, mirrors = {}, []
        for path in sorted(self.paths, key=lambda path: -len(path.steps)):  # Long ones leave their beginnings.
            signals[str(path)] = (self.reach(sources, path, targets).at(source, target) + SMALL_COUNT).log()
            mirrors.append((str(path), str(mirrored(path, self.steps))))

        edges = sources.rows[self.relation.name]
        mean = edges.scale(inverse(edges.row_sums()))
        for name, table in self.vectors.items():
            own, other = sources.vectors[name], table.index_select(0, targets)
            signals[f"{name} cosine"] = dot(own, other)
            ends = f"{name} of the source's neighbours", f"{name} of the target's neighbours"
            signals[ends[0]] = dot((mean @ table).float(), other)
            signals[ends[1]] = dot(own, self._neighbor_means[name].index_select(0, targets))
            mirrors.append(ends)
        if self.sparse_features and sources.sparse_features:
            words = Reach.of_rows(sources.sparse_features)
            products = self.sparse_features.select(targets).only_columns(words.nodes) @ words.values
            signals["sparse feature cosine"] = products[place, source]

        used, rows = edges.compact()
        in_degree = self.steps[self.relation.name].transposed.counts.float()
        left = rows @ (self.singular_vectors[used] * inverse(in_degree[used, None]).sqrt())
        right = self.singular_vectors[targets] * in_degree[targets, None].sqrt()
        total = 0
        for low, high in pairwise((0, *RANKS)):
            total = total + dot(left[:, low:high].contiguous(), right[:, low:high].contiguous()) if low < left.size(1) else total
            signals[f"rank-{high} approximation"] = (100 * total).asinh()

        for name, of_source in self._describe(sources.rows).items():
            ends = f"the source's {name}", f"the target's {name}"
            signals[ends[0]], signals[ends[1]] = of_source[source], self._descriptions[name][target]
            mirrors.append(ends)

        if not self.relation.directed:
            degrees = edges.counts[source], in_degree[target]
            swap = (degrees[0] > degrees[1]) | ((degrees[0] == degrees[1]) & (sources.nodes[source] > target))
            for first, second in {tuple(sorted(pair)) for pair in mirrors if pair[0] != pair[1]}:
                a, b = signals[first], signals[second]
                signals[first], signals[second] = b.where(swap, a), a.where(swap, b)
        return {k: v for k, v in signals.items() if not any(d in k for d in DROP)}

    def _describe(self, rows: dict[str, Sparse]) -> dict[str, Tensor]:
        """Nodes' degrees along each step, and their neighbours' mean degree."""
        described = {f"degree in {name}": (part.row_sums() + SMALL_COUNT * 100).log() for name, part in rows.items()}
        edges = merged_rows = rows[self.relation.name]
        back = rows[self.steps[self.relation.name].reverse]
        totals = sum(part.with_values(self.degree[part.col].log1p()).row_sums() for part in (edges, back))
        return described | {"neighbours' degree": totals * inverse((edges.counts + back.counts).float())}

    @cached_property
    def _descriptions(self) -> dict[str, Tensor]:
        return self._describe({name: step.matrix for name, step in self.steps.items()})

    @cached_property
    def _neighbor_means(self) -> dict[str, Tensor]:
        incoming = self.steps[self.relation.name].transposed
        mean = incoming.scale(inverse(incoming.row_sums()))
        return {name: mean @ table for name, table in self.vectors.items()}

    @cached_property
    def _dampings(self) -> dict[float, Tensor]:
        return {}


def _features(x: Matrix | None, node_type: Tensor, basis: FeatureBasis | None) -> tuple[Tensor | None, Sparse | None]:
    """The components, and the scaled sparse columns."""
    if basis is None:
        return None, None
    width = len(basis.scaler.sparse_columns)
    sparse = basis.scaler(x, node_type)[1] if x and width else Sparse.from_lists(node_type.new_zeros(len(node_type), 0), width)
    return components(basis, x, node_type), sparse if width else None


def _singular_vectors(relation: Relation) -> Tensor:
    """With V these, and N the relation over the roots of both degrees, N V Vᵀ approximates N."""
    matrix = relation.matrix.pattern()
    columns, matrix = matrix.select(matrix.counts.nonzero()[:, 0]).compact()
    in_degree = matrix.col.bincount(minlength=len(columns)).float()
    matrix = matrix.scale(matrix.counts.float().rsqrt(), in_degree.rsqrt())
    n = relation.matrix.num_cols
    rank = min(RANKS[-1], max(LOW_RANK_ENTRIES // max(len(columns), 1), RANKS[0]))
    found = right_singular_vectors(matrix, rank, SVD_ITERS) if len(columns) else matrix.value.new_zeros(0, rank)
    if not relation.directed and len(columns):
        # Exact eigenvectors of N within that space, which make the approximation symmetric.
        values, axes = torch.linalg.eigh((found.T @ (matrix @ found)).cpu().double())
        found = found @ axes[:, values.abs().argsort(descending=True)].to(found)
    return found.new_zeros(n, rank).index_copy_(0, columns, found)
