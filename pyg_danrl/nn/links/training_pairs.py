"""What the ranker learns from: edges that a graph lacks, among the pairs that they must outrank."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_danrl.data.graph import Graph
from pyg_danrl.inputs.edges import Holdout, pair_hash
from pyg_danrl.nn.links.search import PAGE, Block, PairSearch
from pyg_danrl.nn.links.signals import Signals
from pyg_danrl.ops.matrix import Sparse
from pyg_danrl.ops.search import largest

MISSING_SHARE = 0.1  # Of the edges: what a split hides, and what the probabilities assume.
MOST_SPLITS = 3  # Small graphs are split several times, to have enough to learn from.
PERIOD = 0.03  # Of a log's events: the future that is predicted.
MOST_PERIODS = 10
COLD_SHARE = 0.02  # Of the nodes. They lose nearly all edges, to stand for new users and items.
RANDOM_TARGETS = 8  # For each source. They stand for all nodes that are no candidates.
MOST_EDGES = 16  # Of one source beyond its candidates, so that hubs do not dominate.


@dataclass(frozen=True)
class Split:
    """A graph, and the edges that came later or were hidden."""

    graph: Graph
    missing: Sparse
    cold: Tensor  # A mask of the nodes that lost more edges than chance would take.


def splits(graph: Graph, predicted: int) -> Iterator[Split]:
    """With time, the latest periods, the last first. Otherwise edges hidden at random."""
    relation, n = graph.relations[predicted], graph.num_nodes
    if (events := relation.events) and len(events.clock):
        places = (len(events.clock) * (1 - PERIOD * torch.arange(MOST_PERIODS + 1))).long()
        cuts = events.clock[places.to(graph.device).sub(1).clamp(min=0)].unique().tolist()[::-1]
        for end, start in zip(cuts, cuts[1:], strict=False):
            period = (events.clock > start) & (events.clock <= end)
            coming = Sparse.from_entries(*events.edge_index[:, period], events.weight[period], (n, n))
            coming = coming if relation.directed else coming + coming.T
            yield Split(graph.until(start), coming, torch.zeros_like(graph.node_type, dtype=torch.bool))
        if len(cuts) > 1:
            return

    edges = relation.matrix
    row, col, seed = edges.row, edges.col, Holdout.draw(0).seed
    hashes = pair_hash(row, col, seed, relation.directed)
    degree = edges.counts + (col.bincount(minlength=n) if relation.directed else 0)
    for number in range(MOST_SPLITS):
        kept = torch.tensor([0, 0, 1, 3, 10])[torch.randint(5, (n,))].to(graph.device)
        cold = (torch.rand(n, device=graph.device) < COLD_SHARE) & (degree > 2 * kept)
        kept_share = (kept / degree).where(cold, 1)
        shifted = (hashes + number * MISSING_SHARE) % 1
        hidden = shifted >= kept_share[row].minimum(kept_share[col]).clamp(max=1 - MISSING_SHARE)
        relations = list(graph.relations)
        relations[predicted] = replace(relation, matrix=edges.filter(~hidden))
        yield Split(replace(graph, relations=tuple(relations)), edges.filter(hidden), cold)


@dataclass(frozen=True, eq=False)
class TrainingPairs:
    """A row of measured pairs for each source. Rows are filled up with pairs that do not count."""

    signals: Tensor  # [num_sources, width, num_signals]
    is_edge: Tensor
    is_offered: Tensor  # Whether recommend() would rank the pair.
    is_known: Tensor  # Whether it would be a repeat.
    offset: Tensor  # The logarithm of how many pairs it stands for, and -inf in the filling.
    weight: Tensor  # [num_sources]: how many sources it stands for.
    num_new: Tensor  # [num_sources]: its missing edges that are no repeats, or 0 if it is cold.

    @classmethod
    def gather(cls, search: PairSearch, split: Split, num_sources: int) -> Self:
        nodes, weights = _sample_sources(search.source_ids.read(None, ""), split, num_sources)
        blocks = search.blocks(nodes)
        return cls.join([cls._measure(search.signals, split, b, weights[b.places]) for b in blocks])

    @classmethod
    def _measure(cls, signals: Signals, split: Split, block: Block, weights: Tensor) -> Self:
        sources, relation, allowed = block.sources, signals.relation, block.candidates.nodes
        barred = sources.barred(relation.name, exclude_edges=relation.events is None)
        wanted, known = split.missing.select(sources.nodes), sources.rows[relation.name]
        offered = block.candidates(sources, block.similar, barred, PAGE)

        # A sample of the other pairs, for predict_link(), which may be asked about any.
        edges, edge_share = _sample_columns(wanted, MOST_EDGES)
        random = allowed[torch.randint(len(allowed), (len(offered), RANDOM_TARGETS))]
        others = torch.cat([edges, wanted.without(random)], dim=1)
        others = (barred + Sparse.from_lists(offered, barred.num_cols)).without(others)
        targets = torch.cat([offered, others], dim=1)
        is_offered = pad(offered >= 0, (0, others.size(1)))
        undersampling = (edge_share * max(len(allowed) / RANDOM_TARGETS, 1)).log()[:, None]
        offset = undersampling.where(~is_offered, 0).masked_fill(targets < 0, -torch.inf)

        source, place = (targets >= 0).nonzero().T
        measured = torch.stack(list(signals.measure(sources, source, targets[source, place]).values()), 1)
        table = measured.new_zeros(*targets.shape, measured.size(1)).index_put_((source, place), measured)
        new = wanted.filter((known.at(wanted.row, wanted.col) == 0) & ~split.cold[wanted.col])
        num_new = new.counts * ~split.cold[sources.nodes]
        is_offered &= ~split.cold[targets]
        return cls(table, wanted.has(targets), is_offered, known.has(targets), offset, weights, num_new)

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return cls(*(torch.cat([getattr(part, f.name) for part in parts]) for f in fields(cls)))

    def __getitem__(self, rows: Tensor) -> Self:
        return type(self)(*(getattr(self, f.name)[rows] for f in fields(self)))

    def recall(self, scores: Tensor) -> float:
        """The mean recall@10 of new edges, if the offered pairs are ranked by these scores."""
        places = largest(scores.masked_fill(~self.is_offered | self.is_known, -torch.inf), 10)[1]
        hits = (pad(self.is_edge, (0, 1)).gather(1, places % (scores.size(1) + 1))).sum(dim=1)
        return float((hits / self.num_new.clamp(max=10))[self.num_new > 0].mean())


def _sample_sources(nodes: Tensor, split: Split, count: int) -> tuple[Tensor, Tensor]:
    """Mostly sources that gain an edge, and some that do not, with the weights that undo that."""
    nodes = nodes[torch.randperm(len(nodes), device=nodes.device)]
    gains = split.missing.counts[nodes] > 0
    active, idle = nodes[gains][:count], nodes[~gains]
    idle = idle[: len(active) // IDLE + 1]
    shares = gains.sum() / max(len(active), 1), (~gains).sum() / max(len(idle), 1)
    weights = torch.cat([shares[0].expand(len(active)), shares[1].expand(len(idle))])
    return torch.cat([active, idle]), weights / weights.mean()
IDLE = 3


def _sample_columns(rows: Sparse, count: int) -> tuple[Tensor, Tensor]:
    """Up to ``count`` random columns of each row, filled up with -1, and their share of it."""
    counts, steps = rows.counts[:, None], torch.arange(count, device=rows.device)
    # An even stride from a random start takes none twice.
    stride, start = (counts / count).clamp(min=1), torch.rand(len(counts), 1, device=rows.device)
    places = ((steps + start) * stride).long()
    places = (rows.rowptr[:-1, None] + places).where(places < counts, -1)
    return pad(rows.col, (0, 1), value=-1)[places], 1 / stride[:, 0]
