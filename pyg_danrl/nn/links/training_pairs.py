"""What the ranker learns from: edges that a graph lacks, among the pairs that they must outrank."""

import math
from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_danrl.nn.links.search import Block, PairSearch
from pyg_danrl.nn.links.splits import Split
from pyg_danrl.ops.matrix import Sparse

RANDOM_TARGETS = 8  # For each source. They stand for all nodes that are no candidates.
MOST_EDGES = 16  # Of one source beyond its candidates, so that hubs do not dominate.
IDLE_SHARE = 1 / 3  # Sources that gain no edge, for each that does.


@dataclass(frozen=True, eq=False)
class TrainingPairs:
    """A row of measured pairs for each source. Rows are filled up with pairs that do not count."""

    signals: Tensor  # [num_sources, width, num_signals]
    is_edge: Tensor
    is_offered: Tensor  # Whether recommend() would rank the pair in a graph without cold nodes.
    is_known: Tensor  # Whether it would be a repeat.
    offset: Tensor  # What sampling has added to the log-odds, and -inf in the filling.
    weight: Tensor  # [num_sources]: how many sources it stands for.
    num_new: Tensor  # [num_sources]: its missing edges, without repeats and cold nodes.

    @classmethod
    def gather(cls, search: PairSearch, split: Split, num_sources: int) -> Self:
        nodes, weights = _sample_sources(search.source_ids.read(None, ""), split, num_sources)
        blocks = search.blocks(nodes)
        return cls.join([cls._measure(search, split, b, weights[b.places]) for b in blocks])

    @classmethod
    def _measure(cls, search: PairSearch, split: Split, block: Block, weights: Tensor) -> Self:
        sources, relation = block.sources, search.relation
        wanted, known = split.missing.select(sources.nodes), sources.rows[relation.name]
        barred = search.barred(sources, exclude_edges=relation.events is None)
        offered = block.candidates.draw(sources, block.similar, barred)
        others, undersampling = _sample_others(block.candidates.nodes, wanted)
        others = (barred + Sparse.from_lists(offered, barred.num_cols)).without(others)
        targets = torch.cat([offered, others], dim=1)

        source, place = (targets >= 0).nonzero().T.contiguous()
        signals = search.signals.measure(sources, source, targets[source, place])
        table = weights.new_zeros(*targets.shape, len(signals))
        table[source, place] = torch.stack(list(signals.values()), dim=1)

        is_offered = pad(offered >= 0, (0, others.size(1)))
        excess = split.excess[targets].maximum(split.excess[sources.nodes, None])
        offset = undersampling * ~is_offered + excess + math.log(split.density)
        offset = offset.masked_fill(targets < 0, -torch.inf)
        is_new = (known.at(wanted.row, wanted.col) == 0) & (split.excess[wanted.col] == 0)
        num_new = wanted.filter(is_new).counts * (split.excess[sources.nodes] == 0)
        flags = wanted.has(targets), is_offered & (excess == 0), known.has(targets)
        return cls(table, *flags, offset, weights, num_new)

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return cls(*(torch.cat([getattr(part, f.name) for part in parts]) for f in fields(cls)))

    def __len__(self) -> int:
        return len(self.weight)

    def __getitem__(self, rows: Tensor) -> Self:
        return type(self)(*(getattr(self, f.name)[rows] for f in fields(self)))

    def first_ten(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Each source's best scores among the offered pairs that are no repeats, and places."""
        return scores.masked_fill(~self.is_offered | self.is_known, -torch.inf).topk(10)

    def recall(self, scores: Tensor) -> float:
        """The mean recall@10 of new edges, if the offered pairs are ranked by these scores."""
        best, places = self.first_ten(scores)
        hits = (self.is_edge.gather(1, places) & (best > -torch.inf)).sum(dim=1)
        weight = self.weight * (self.num_new > 0)
        return float((weight * hits / self.num_new.clamp(1, 10)).sum() / weight.sum())


def _sample_sources(nodes: Tensor, split: Split, count: int) -> tuple[Tensor, Tensor]:
    """Mostly sources that gain an edge, with the weights that undo the choice.

    Each type gets a like share, or a few users would drown among many items.
    """
    nodes = nodes[torch.randperm(len(nodes), device=nodes.device)]
    types, gains = split.graph.node_type[nodes], split.missing.counts[nodes] > 0
    share = count // max(len(types[gains].unique()), 1)
    chosen, weights = [], []
    for kind in types.unique():
        active, idle = nodes[(types == kind) & gains], nodes[(types == kind) & ~gains]
        size = min(len(active), share)
        for group, most in ((active, size), (idle, int(size * IDLE_SHARE) + 1)):
            chosen.append(group[:most])
            weight = len(group) / max(len(chosen[-1]), 1)
            weights.append(torch.full_like(chosen[-1], weight, dtype=torch.float32))
    return torch.cat(chosen), torch.cat(weights)


def _sample_others(allowed: Tensor, wanted: Sparse) -> tuple[Tensor, Tensor]:
    """Missing edges and random targets, for ``predict_link()``, which may be asked about any pair.

    It also returns the log of how much likelier an edge was to be drawn than another pair.
    """
    count, device = wanted.shape[0], wanted.device
    rows, shift = torch.arange(count, device=device), torch.rand(count, 1, device=device)
    edges = wanted.spaced_columns(rows, MOST_EDGES, shift)
    places = torch.randint(max(len(allowed), 1), (count, RANDOM_TARGETS), device=device)
    random = wanted.without(pad(allowed, (0, 1), value=-1)[places])
    edge_share = (MOST_EDGES / wanted.counts[:, None]).clamp(max=1)
    odds = edge_share * max(len(allowed) / RANDOM_TARGETS, 1)
    return torch.cat([edges, random], dim=1), odds.log().float()
