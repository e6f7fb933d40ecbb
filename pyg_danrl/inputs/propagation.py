"""Propagates a graph's features and structure, into the blocks that every encoder reads."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from pyg_danrl.data.graph import Graph
from pyg_danrl.data.unseen import Unseen
from pyg_danrl.inputs.edges import Holdout, merged, tempered
from pyg_danrl.inputs.features import FeatureBasis, attribute_neighbors, components, has_features
from pyg_danrl.inputs.structure import eigenvectors, random_rows
from pyg_danrl.ops.linalg import nearest_rotation
from pyg_danrl.ops.matrix import Sparse, averaging, row_blocks

type Blocks = dict[str, Tensor]  # Each has a row for each node, in half precision.

HIDDEN_SHARE = 0.15  # More would make training's graph unlike the whole one,
MOST_HIDDEN = 40_000  # and more edges than this teach nothing new.
SPARSE_DEGREE = 16  # Below this mean degree, hiding so many can cut a graph into pieces.
SMOOTHING_STEPS = 7  # Further steps change a smoothed row little.
PROJECTION_STEPS = 3
STRUCTURE_STEPS, STRUCTURE_REACH = 2, 0.9  # They also carry the structure to new nodes.
HOP_WIDTH = 32  # Single hops keep only the leading components, or they crowd out the rest.
HOP_COLUMNS = 192  # All relations share these, so that the inputs stay narrow.
SPECTRUM_ENTRIES = 2**25  # Nodes times eigenvectors, which bounds their cost.
NODES_PER_EIGENVECTOR = 8  # With more eigenvectors, a small graph's nodes would all be unlike.


@dataclass(frozen=True, eq=False)
class Inputs:
    """What set-up finds in a graph, without looking at the ``holdout`` edges.

    It stays fixed as the graph changes, which is why embeddings do not drift.
    """

    holdout: Holdout
    weight_units: tuple[float, ...]  # Each relation's typical weight.
    mean_degree: float
    smoothing: float
    dim: int
    basis: FeatureBasis | None
    features: Tensor  # Each node's components. There are no columns without a basis.
    structure: Tensor  # Each node's entries in the leading eigenvectors,
    visible_structure: Tensor | None  # and in those without the holdout, if that matters.

    @classmethod
    def fit(
        cls,
        graph: Graph,
        dim: int,
        rank: int | None = None,
        smoothing: float = 0.9,
        features: Tensor | None = None,
        seed: int | None = None,
    ) -> Self:
        """It finds ``rank`` components of ``graph.x``, unless they are given as ``features``."""
        n, units = graph.num_nodes, tuple(r.typical_weight for r in graph.relations)
        edges = _all_edges(graph, units)
        holdout = Holdout.draw(min(HIDDEN_SHARE, 2 * MOST_HIDDEN / max(len(edges.col), 1)))
        holdout = holdout if seed is None else replace(holdout, seed=seed)
        visible = holdout.visible(edges)
        width = min(dim, max(SPECTRUM_ENTRIES // n, dim // 4), n // NODES_PER_EIGENVECTOR + 2)
        structure, visible_structure, basis = eigenvectors(visible, width, holdout.seed), None, None
        if holdout.share == HIDDEN_SHARE and len(edges.col) < SPARSE_DEGREE * n:
            whole, visible_structure = eigenvectors(edges, width, holdout.seed).float(), structure
            structure = (whole @ nearest_rotation(whole.T @ structure.float())).half()
        if features is None:
            basis = FeatureBasis.fit(graph, rank or 2 * dim, visible)
            features = components(basis, graph.x, graph.node_type)
        mean_degree = float(edges.value.sum()) / n
        found = basis, features, structure, visible_structure
        return cls(holdout, units, mean_degree, smoothing, dim, *found)

    def updated(self, graph: Graph) -> Self:
        """The same for a later graph. New nodes get their structure from their neighbours."""
        return replace(self, features=components(self.basis, graph.x, graph.node_type))

    def edges(self, graph: Graph) -> Sparse:
        """All relations as one symmetric matrix, whose typical weight is 1."""
        return _all_edges(graph, self.weight_units)

    def steps(self, graph: Graph) -> dict[str, Sparse]:
        """Each way to step from a node: along each relation, and against each directed one."""
        pairs = [(r.matrix, r.matrix.T if r.directed else r.matrix) for r in graph.relations]
        return self._named_steps(graph, pairs)

    def unseen_steps(self, graph: Graph, unseen: Unseen) -> dict[str, Sparse]:
        return self._named_steps(graph, list(zip(unseen.outgoing, unseen.incoming, strict=True)))

    def propagate(self, graph: Graph, hide: bool = False) -> Blocks:
        """The blocks of all nodes. With ``hide``, the holdout edges carry nothing."""
        edges, steps, structure = self.edges(graph), self.steps(graph), self.structure
        if hide:
            structure = structure if self.visible_structure is None else self.visible_structure
            edges = self.holdout.visible(edges)
            for name, step in steps.items():
                steps[name] = self.holdout.visible(step) if len(steps) > 1 else edges
        similar = attribute_neighbors(self.features, edges, self.features, graph.settings.top_k)
        noise = random_rows(graph.num_nodes, self.dim, self.holdout.seed + 1, graph.device)
        sources = self.features, pad(structure, (0, 0, 0, len(noise) - len(structure))), noise
        return self._blocks(sources, edges, similar, steps, edges.row_sums(), lambda _, rows: rows)

    def extend(self, graph: Graph, old: Blocks, unseen: Unseen) -> Blocks:
        """The blocks of unseen nodes. Those of their ``old`` neighbours are held fixed."""
        count, n, steps = len(unseen.node_type), graph.num_nodes, self.unseen_steps(graph, unseen)
        edges = merged(list(steps.values()))
        features = components(self.basis, unseen.x, unseen.node_type)
        similar = attribute_neighbors(features, edges, self.features, graph.settings.top_k)
        used = torch.cat([edges.col[edges.col < n], similar.col]).unique()
        columns = torch.cat([used, torch.arange(n, n + count, device=used.device)])
        degree = old["log degrees"][used, 0].float().exp() * (self.mean_degree + 1) - 1
        zeros = partial(self.structure.new_zeros, count)
        return self._blocks(
            (features, zeros(self.structure.size(1)), zeros(self.dim)),
            edges.only_columns(columns),
            similar.only_columns(columns),
            {name: step.only_columns(columns) for name, step in steps.items()},
            torch.cat([degree.clamp(min=0), edges.row_sums()]),
            lambda name, rows: torch.cat([old[name][used, : rows.size(1)], rows]),
        )

    def _blocks(
        self,
        sources: tuple[Tensor, Tensor, Tensor],
        edges: Sparse,
        similar: Sparse,
        steps: dict[str, Sparse],
        degree: Tensor,
        at_columns: Callable[[str, Tensor], Tensor],
    ) -> Blocks:
        """The matrices have a row for each of the given nodes. ``at_columns`` completes a block of
        those nodes to one with a row for each column, and ``degree`` is the columns' too."""
        features, structure, noise = sources
        blocks: Blocks = {}

        def smooth(name: str, source: Tensor, links: Sparse, count: int, reach: float = 1) -> None:
            blocks[name] = _smooth(links, degree, source, count, reach, partial(at_columns, name))

        ways = [edges, *steps.values()] if len(steps) > 1 else [edges]
        relative = (torch.stack([way.row_sums() for way in ways], 1) + 1) / (self.mean_degree + 1)
        known = (edges.counts > 0) | has_features(features)
        root_degree = (relative[:, :1].sqrt() * known[:, None]).half()

        smooth("structure", structure, edges, STRUCTURE_STEPS, STRUCTURE_REACH)
        # With this factor, a GCN's weights give the plain mean of the neighbours' noise.
        noise *= root_degree * (edges.counts[:, None] > 0)
        smooth("random projection", noise, edges, PROJECTION_STEPS)
        if features.size(1):
            blocks["features"], links = features, edges + similar if len(similar.col) else edges
            smooth("smoothed features", features, links, SMOOTHING_STEPS, self.smoothing)

        own = own_block(blocks)
        width = min(HOP_WIDTH, HOP_COLUMNS // len(steps))
        leading = at_columns(own, blocks[own][:, :width]).contiguous()
        if own == "features" and len(steps) > 1:  # A type without features passes on structure.
            structure = at_columns("structure", blocks["structure"][:, : leading.size(1)])
            padding = 0, leading.size(1) - structure.size(1)
            structure = pad(normalize(structure.float()).half(), padding)
            leading = leading.where(has_features(leading)[:, None], structure)
        for name, step in steps.items():
            hop = f"{own} via {name}"
            blocks[hop] = averaging(step) @ leading
            blocks[f"{hop}, two hops"] = averaging(edges) @ at_columns(hop, blocks[hop])

        return blocks | {"degree": root_degree, "log degrees": relative.log().half()}

    def _named_steps(self, graph: Graph, pairs: list[tuple[Sparse, Sparse]]) -> dict[str, Sparse]:
        steps = []
        for relation, unit, pair in zip(graph.relations, self.weight_units, pairs, strict=True):
            steps += [_scaled(matrix, unit, graph) for matrix in pair[: 1 + relation.directed]]
        return dict(zip(step_names(graph), steps, strict=True))


def step_names(graph: Graph) -> list[str]:
    return [r.name + way for r in graph.relations for way in ("", " reversed")[: 1 + r.directed]]


def own_block(names: Collection[str]) -> str:
    """The block that describes a node by itself."""
    return "features" if "features" in names else "structure"


def gather(blocks: Blocks, nodes: Tensor) -> Tensor:
    """These nodes' rows of all blocks, side by side."""
    return torch.cat([block.index_select(0, nodes) for block in blocks.values()], dim=1)


def _all_edges(graph: Graph, units: tuple[float, ...]) -> Sparse:
    pairs = zip(graph.relations, units, strict=True)
    return merged([_scaled(relation.undirected, unit, graph) for relation, unit in pairs])


def _scaled(edges: Sparse, unit: float, graph: Graph) -> Sparse:
    """At ``eta=0``, R has no edges."""
    return tempered(edges if graph.settings.eta else edges.filter(edges.value < 0), unit)


def _smooth(
    links: Sparse,
    degree: Tensor,
    source: Tensor,
    count: int,
    reach: float,
    at_columns: Callable[[Tensor], Tensor],
) -> Tensor:
    """Unit rows after ``count`` steps of personalised PageRank, with loops and a GCN's weights."""
    damping = (links.row_sums() + 1).rsqrt()
    step = links.scale(reach * damping, (degree + 1).rsqrt()).to(source.dtype)
    loops = (reach * damping.square()[:, None]).to(source.dtype)
    # Fresh memory costs more than a product does, so small blocks fill two reused buffers.
    parts = [(rows, step.select(rows)) for rows in row_blocks(len(source), source.size(1), 2**19)]
    buffers, now = [torch.empty_like(source) for _ in range(min(count, 2))], source
    for number in range(count):
        senders, following = at_columns(now), buffers[number % 2]
        for rows, part in parts:
            moved = (part @ senders).addcmul_(now[rows], loops[rows])
            moved = moved if reach == 1 else moved.add_(source[rows], alpha=1 - reach)
            following[rows] = moved if number < count - 1 else normalize(moved.float())
        now = following
    return now
