"""What is known of a pair of nodes: the paths between them, their likeness and their degrees."""

from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import pairwise
from operator import add

import torch
from torch import Tensor

from pyg_danrl.data.unseen import Unseen
from pyg_danrl.nn.links.paths import Path
from pyg_danrl.nn.links.reach import Reach
from pyg_danrl.nn.links.steps import Step, Steps
from pyg_danrl.nn.links.vectors import RANKS, Embeddings, Features, LowRank
from pyg_danrl.ops.matrix import Sparse, averaging, inverse, row_blocks

type Columns = dict[str, Tensor]  # Each signal by name, with a value for each pair.

SMALL_COUNT = 1e-3  # Added before a logarithm, so that a first path stands out.
BLOCK_ENTRIES = 2**23  # In the dense array of what a block of sources reaches.
NEIGHBOR_SAMPLE = 16  # Neighbours whose sparse features stand for all of a node's.


@dataclass(frozen=True, eq=False)
class Sources:
    """A block of sources. They need not be in the graph: their rows say all."""

    nodes: Tensor  # Unseen ones count up from the graph's number of nodes.
    node_type: Tensor
    rows: dict[str, Sparse]  # Of each step.
    z: Tensor
    features: Features
    reaches: dict[Path, Reach] = field(default_factory=dict)  # Those counted so far.


class Pairs:
    """Pairs of a place in a block of sources, and a node."""

    def __init__(self, source: Tensor, target: Tensor, num_nodes: int) -> None:
        self.source, self.target = source, target
        self.targets, distinct = Sparse.one_hot(target, num_nodes).compact()
        self.place = distinct.col  # Of each target, among the distinct ones.

    def dot(self, left: Tensor, right: Tensor) -> Tensor:
        """``left`` has a row for each source, and ``right`` one for each distinct target."""
        if len(left) * len(right) < 32 * len(self.source):  # A product outruns a gather.
            return self.pick(right.float() @ left.T)
        products = left.new_empty(len(self.source))
        for part in row_blocks(len(products), left.size(1), 2**18):
            rows = left.index_select(0, self.source[part])
            products[part] = rows.mul_(right.index_select(0, self.place[part])).sum(dim=1)
        return products

    def pick(self, table: Tensor) -> Tensor:
        """From a row for each distinct target, with a column for each source."""
        return table.flatten().index_select(0, self.place * table.size(1) + self.source)


class Signals:
    """The signals of one graph's pairs, in its relation at ``predicted``."""

    def __init__(
        self,
        steps: Steps,
        predicted: int,
        paths: tuple[Path, ...],
        features: Features,
        embeddings: Embeddings,
        low_rank: LowRank,
    ) -> None:
        self.steps, self.paths, self.graph, self.degree = steps, paths, steps.graph, steps.degree
        self.features, self.embeddings, self.low_rank = features, embeddings, low_rank
        self.relation = self.graph.relations[predicted]
        self.step = self.steps[self.relation.name]
        self._dampings: dict[float, Tensor] = {}

    @property
    def names(self) -> list[str]:
        node = self.graph.node_type.new_zeros(1)
        return list(self.measure(self.sources(node), node, node))

    @cached_property
    def block_size(self) -> int:
        """So many sources' neighbourhoods together fit a dense array."""
        reached = float(self.degree.square().mean()) + 1000
        size = max(BLOCK_ENTRIES / len(self.degree), (BLOCK_ENTRIES / reached) ** 0.5)
        return min(max(int(size) // 16 * 16, 16), 512)

    @cached_property
    def any_step(self) -> Step | None:
        """Along any relation either way, unless the predicted one and its reverse say it all."""
        key = self.relation.edge_type
        two_types = isinstance(key, tuple) and key[0] != key[2]
        if len(self.graph.relations) == 1 and (two_types or not self.relation.directed):
            return None
        edges = self.graph.adjacency.pattern()
        return Step(edges, edges)

    def sources(self, nodes: Tensor) -> Sources:
        rows = {name: step.matrix.select(nodes) for name, step in self.steps.items()}
        z, features = self.embeddings.z[nodes].float(), self.features.select(nodes)
        return Sources(nodes, self.graph.node_type[nodes], rows, z, features)

    def unseen_sources(self, unseen: Unseen, features: Features, places: Tensor) -> Sources:
        rows, features = self.steps.unseen_rows(unseen, places), features.select(places)
        z = self.embeddings.unseen(reduce(add, rows.values()).pattern(), features)
        return Sources(places + self.graph.num_nodes, unseen.node_type[places], rows, z, features)

    def damping(self, power: float) -> Tensor:
        if power not in self._dampings:
            self._dampings[power] = self.degree.clamp(min=1) ** -power
        return self._dampings[power]

    def reach(self, sources: Sources, path: Path, targets: Tensor | None = None) -> Reach:
        """The path's counts from each source: to all nodes, or at least to ``targets``."""
        if path in sources.reaches:
            return sources.reaches[path]
        if len(path.steps) == 1:
            reach = Reach.of_rows(sources.rows[path.steps[0]])
        else:
            before = self.reach(sources, Path(path.steps[:-1], path.powers[:-1]))
            step, damping = self.steps[path.steps[-1]], self.damping(path.powers[-1])
            reach = before.follow(step, damping, targets)
        if targets is None:
            sources.reaches[path] = reach
        return reach

    def measure(self, sources: Sources, source: Tensor, target: Tensor) -> Columns:
        """Each signal by name, for pairs of a place in ``sources`` and a node."""
        pairs = Pairs(source, target, len(self.degree))
        signals = self._path_counts(sources, pairs) | self._approximations(sources, pairs)
        signals |= self._cosines(sources, pairs) | self._sparse_cosines(sources, pairs)
        for name, of_source in self._describe(sources.rows).items():
            signals[f"the source's {name}"] = of_source[source]
            signals[f"the target's {name}"] = self._descriptions[name][target]
        return signals if self.relation.directed else self._oriented(signals, sources, pairs)

    def _path_counts(self, sources: Sources, pairs: Pairs) -> Columns:
        counts = {}
        # Long paths come first, and leave their beginnings behind for the short ones.
        for path in sorted(self.paths, key=lambda path: -len(path.steps)):
            count = self.reach(sources, path, pairs.targets).at(pairs.source, pairs.target)
            counts[str(path)] = (count + SMALL_COUNT).log()
        return counts

    def _approximations(self, sources: Sources, pairs: Pairs) -> Columns:
        left = sources.rows[self.relation.name] @ self.low_rank.left
        signals, sums = {}, left.new_zeros(3, len(pairs.source))
        for low, high in pairwise((0, *RANKS)):
            if low < left.size(1):
                own = left[:, low:high].contiguous()
                other = self.low_rank.right[:, low:high].index_select(0, pairs.targets)
                sums[0] += pairs.dot(own, other)
                sums[1] += own.norm(dim=1).square()[pairs.source]
                sums[2] += other.norm(dim=1).square()[pairs.place]
            signals[f"rank-{high} approximation"] = (100 * sums[0]).asinh()
            signals[f"rank-{high} cosine"] = sums[0] * (sums[1] * sums[2] + 1e-12).rsqrt()
        return signals

    def _cosines(self, sources: Sources, pairs: Pairs) -> Columns:
        """Of the two ends, and of each end with the mean of the other's neighbours."""
        mean, signals = averaging(sources.rows[self.relation.name]), {}
        of_sources = {"embedding": sources.z, "feature": sources.features.components.float()}
        for name, (table, means) in self._tables.items():
            own, other = of_sources[name], table.index_select(0, pairs.targets)
            around = (mean @ table).float(), means.index_select(0, pairs.targets)
            signals[f"{name} cosine"] = pairs.dot(own, other)
            signals[f"{name} cosine of the source's neighbours"] = pairs.dot(around[0], other)
            signals[f"{name} cosine of the target's neighbours"] = pairs.dot(own, around[1])
        return signals

    def _sparse_cosines(self, sources: Sources, pairs: Pairs) -> Columns:
        """The same for the sparse features themselves."""
        x, name = self.features.sparse, "sparse feature cosine"
        if x.num_cols == 0:
            return {}

        def products(nodes: Tensor, other: Reach) -> Tensor:
            return x.select(nodes).only_columns(other.nodes) @ other.values

        own = Reach.of_rows(sources.features.sparse)
        signals = {name: pairs.pick(products(pairs.targets, own))}
        edges = sources.rows[self.relation.name]
        places = torch.arange(len(sources.nodes), device=x.device)
        around = Reach.of_rows(_sample_mean(edges, places))
        columns, rows = x.select(around.nodes).compact()
        around = Reach(columns, rows.T @ around.values, x.num_cols)
        signals[f"{name} of the source's neighbours"] = pairs.pick(products(pairs.targets, around))
        neighbors, mean = _sample_mean(self.step.transposed, pairs.targets).compact()
        signals[f"{name} of the target's neighbours"] = pairs.pick(mean @ products(neighbors, own))
        return signals

    def _describe(self, rows: dict[str, Sparse]) -> Columns:
        """Nodes' degrees along each step, and their neighbours' mean degree."""
        described = {f"degree in {k}": (part.row_sums() + 0.1).log() for k, part in rows.items()}
        ways = [rows[name] for name in dict.fromkeys([self.relation.name, self.step.reverse])]
        totals = reduce(add, (way @ self._log_degree for way in ways))[:, 0]
        weights = reduce(add, (way.row_sums() for way in ways))
        return described | {"neighbours' degree": totals * inverse(weights)}

    def _oriented(self, signals: Columns, sources: Sources, pairs: Pairs) -> Columns:
        """An undirected pair's source is the end of lower type, and then of lower degree."""
        source, target, rowptr = pairs.source, pairs.target, self.relation.matrix.rowptr
        degree = rowptr[target + 1] - rowptr[target]
        lead = sources.node_type[source] - self.graph.node_type[target]
        lead = lead.where(lead != 0, sources.rows[self.relation.name].counts[source] - degree)
        swap = lead.where(lead != 0, sources.nodes[source] - target) > 0

        reverses = {name: step.reverse for name, step in self.steps.items()}
        mirrors = {str(path): str(path.mirrored(reverses)) for path in self.paths}
        for name in [name for name in signals if "the source's" in name]:
            other = name.replace("the source's", "the target's", 1)
            mirrors |= {name: other, other: name}
        return {
            name: signals[mirrors[name]].where(swap, values) if name in mirrors else values
            for name, values in signals.items()
        }

    @cached_property
    def _log_degree(self) -> Tensor:
        return self.degree.log1p()[:, None]

    @cached_property
    def _descriptions(self) -> Columns:
        return self._describe({name: step.matrix for name, step in self.steps.items()})

    @cached_property
    def _tables(self) -> dict[str, tuple[Tensor, Tensor]]:
        """Each kind of unit vector, and its mean over the sources that link to each node."""
        tables = {"embedding": self.embeddings.z, "feature": self.features.components}
        mean = averaging(self.step.transposed)
        return {name: (table, mean @ table) for name, table in tables.items() if table.size(1)}


def _sample_mean(edges: Sparse, rows: Tensor) -> Sparse:
    """For each of these rows, the weights of a mean over some of its columns."""
    columns = edges.spaced_columns(rows, NEIGHBOR_SAMPLE)
    return averaging(Sparse.from_lists(columns, edges.num_cols))
