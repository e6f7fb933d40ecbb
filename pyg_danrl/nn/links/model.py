"""Recommends links, from embeddings and from the structure around each pair."""

from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad
from torch_geometric.data import Data, HeteroData, TemporalData
from tqdm.auto import tqdm

from pyg_danrl.checks import check_integer, check_options
from pyg_danrl.data.edges import read_edge_index
from pyg_danrl.data.graph import Graph, Relation
from pyg_danrl.data.reader import find_relation, read_graph
from pyg_danrl.data.tensors import Device
from pyg_danrl.data.unseen import read_unseen
from pyg_danrl.inputs.features import FeatureBasis, components
from pyg_danrl.nn.base import Model, keywords
from pyg_danrl.nn.links.ranker import Explanation, Ranker
from pyg_danrl.nn.links.search import PAGE, Block, PairSearch
from pyg_danrl.nn.links.signals import Signals, Sources
from pyg_danrl.nn.links.steps import choose_paths
from pyg_danrl.nn.links.training_pairs import TrainingPairs, splits
from pyg_danrl.ops.matrix import Sparse, row_blocks
from pyg_danrl.ops.modes import plain_mode
from pyg_danrl.ops.search import largest
from pyg_danrl.progress import announce, setting_up

NUM_SOURCES = 3000  # That the ranker learns from. So small a network needs few.
HELD_OUT = 6  # One source in so many is kept for explain().


class LinkPredictor(Model):
    """Recommends links, by a ranker that learns to find edges which it is not shown.

    The ranker weighs the paths between a pair, their degrees, their features and the embeddings
    that ``DANRLANE`` starts from. It learns from edges hidden at random or, if the edges have a
    ``time``, from the latest periods, each predicted from what came before it.

    Args:
        data: The training graph, with or without features, weights, types and time.
        embedding_dim: The size of the embeddings.
        edge_type: The relation to predict, if there are several. The others inform it. With a
            ``HeteroData``, sources and targets count from 0 in its two types.
        directed: Tell an edge from its reverse.
        rank: The number of feature components, by default ``embedding_dim``.
        smoothing: The probability that the features' smoothing takes another step.
        device: Where to set up and train, by default where ``data`` is.
        progress: Show the stages of a set-up that takes more than two seconds.

    Examples:
        >>> from torch_geometric.datasets import KarateClub
        >>> links = LinkPredictor(KarateClub()[0]).fit()
        >>> probabilities, nodes = links.recommend([0, 33], k=3)
        >>> nodes.shape
        torch.Size([2, 3])
    """

    kind = "LinkPredictor"
    state_names = (*Model.state_names, "predicted", "basis", "signals", "signal_names", "explanation", "trained_size")

    def __init__(
        self,
        data: Data | HeteroData | TemporalData,
        embedding_dim: int = 128,
        *,
        edge_type: tuple[str, str, str] | str | int | None = None,
        directed: bool = False,
        rank: int | None = None,
        smoothing: float = 0.9,
        device: Device = None,
        progress: bool = True,
    ) -> None:
        options = keywords(locals())
        check_options(options)
        with plain_mode(), setting_up(progress):
            graph, predicted = find_relation(read_graph(data, directed=directed, device=device), edge_type)
            super().__init__(replace(graph, x=None), options)
            self.predicted = predicted
            self.explanation: dict[str, Any] | None = None
            self.trained_size = 0  # The number of edges that the ranker was trained on.
            self._set_up(graph)

    @property
    def relation(self) -> Relation:
        """The one that it predicts."""
        return self.graph.relations[self.predicted]

    @plain_mode()
    def fit(self, *, progress: bool = True) -> Self:
        """Train, and return the model. A later call trains the ranker afresh on today's graph."""
        parts: list[TrainingPairs] = []
        with tqdm(desc="Measuring pairs", total=NUM_SOURCES, disable=not progress, delay=1) as bar:
            wanted = NUM_SOURCES
            for split in splits(self.graph, self.predicted):
                search = PairSearch(self.signals.on(split.graph, self.options))
                parts.append(TrainingPairs.gather(search, split, wanted))
                found = int(parts[-1].is_edge.any(dim=1).sum())
                bar.update(found)
                if (wanted := wanted - found) < NUM_SOURCES / 4:
                    break
        pairs = TrainingPairs.join(parts)
        held_out = torch.arange(len(pairs.weight), device=self.graph.device) % HELD_OUT == 1
        ranker = Ranker(len(self.signal_names)).to(self.graph.device, torch.float32)
        ranker.fit(pairs[~held_out], self.signal_names)
        explanation = ranker.explain(pairs[held_out], self.signal_names)._asdict()
        self.ranker, self.explanation = ranker.to(self.ranker.scale.dtype), explanation
        self.trained_size = len(self.relation.matrix.col)
        return self

    @plain_mode()
    def recommend(
        self,
        src_index: Any = None,
        k: int = 10,
        dst_index: Any = None,
        *,
        exclude_edges: bool = True,
        exclude: Any = None,
        progress: bool = True,
    ) -> tuple[Tensor, Tensor]:
        """The probabilities and ids of each source's ``k`` likeliest targets, best first.

        Where too few nodes remain, the probability is ``-inf`` and the id is -1.

        Args:
            src_index: Node ids or a mask, by default all nodes.
            k: The number of nodes to recommend to each. A larger one only adds to the list.
            dst_index: The nodes to choose from, or a list of them for each source. By default,
                those of every type that the source's type links to.
            exclude_edges: Leave out the source's known targets. Otherwise they may be repeats.
            exclude: Pairs never to offer, of shape ``[2, num_pairs]``.
            progress: Show a progress bar once it has taken a second.
        """
        search = self._search
        nodes = search.source_ids.read(src_index, "src_index")
        sources, (targets, lists) = nodes.flatten(), self._read_targets(dst_index, nodes.numel())
        probabilities, found = self._empty_answer(len(sources), k)
        excluded = self._read_excluded(exclude, self._read_pairs)
        with tqdm(desc="Recommending", total=len(sources), disable=not progress, delay=1) as bar:
            for block in search.blocks(sources, targets):
                barred = block.sources.barred(self.relation.name, exclude_edges)
                barred = barred + excluded.select(block.sources.nodes) if excluded else barred
                own = None if lists is None else lists[block.places]
                probabilities[block.places], found[block.places] = self._rank(block, barred, k, own)
                bar.update(len(block.places))
        return probabilities.view(*nodes.shape, k), found.view(*nodes.shape, k)

    @plain_mode()
    def recommend_unseen(
        self,
        x: Tensor | None,
        edge_index: Any = None,
        k: int = 10,
        dst_index: Any = None,
        *,
        edge_weight: Any = None,
        node_type: Any = None,
        exclude_edges: bool = True,
    ) -> tuple[Tensor, Tensor]:
        """``recommend()`` for sources that are not in the graph. It keeps nothing of them.

        Args:
            x: Their features, or ``None``.
            edge_index: Their edges in the predicted relation, or a dict from edge types to edges.
                They count up from the number of nodes of the sources' type. In a log, these
                edges count as its latest events.
            k: The number of nodes to recommend to each.
            dst_index: The nodes to choose from, or a list of them for each source.
            edge_weight: The weights of their edges, by default the graph's typical one.
            node_type: Each one's type, if a ``Data`` has several and the edges do not tell.
            exclude_edges: Leave out the targets of their edges.
        """
        search = self._search
        unseen = read_unseen(self.graph, x, edge_index, edge_weight, node_type, self.predicted)
        targets, lists = self._read_targets(dst_index, len(unseen.node_type))
        probabilities, found = self._empty_answer(len(unseen.node_type), k)
        for kind in unseen.node_type.unique().tolist():
            candidates = search.candidates(kind, targets)
            for places in (unseen.node_type == kind).nonzero()[:, 0].split(self.signals.block_size):
                sources = self.signals.unseen_sources(unseen, places, self.basis)
                similar = candidates.similar(sources.vectors["embedding"], PAGE)
                block, barred = Block(places, sources, candidates, similar), sources.barred(self.relation.name, exclude_edges)
                own = None if lists is None else lists[places]
                probabilities[places], found[places] = self._rank(block, barred, k, own)
        return probabilities, found

    @plain_mode()
    def predict_link(self, edge_label_index: Any) -> Tensor:
        """The probability of each pair, of shape ``[2, num_pairs]``.

        With time, it is that of an event in the next period: as many events again as 3% of the
        log. Otherwise it is that of a missing edge, if a tenth of the true ones are missing at
        random. The order of a pair's ends matters only in a directed relation.
        """
        signals, pairs = self._search.signals, self._read_pairs(edge_label_index, "edge_label_index")
        if not self.relation.directed:  # Fewer sources cost less, so take the end that more share.
            _, ends, counts = pairs.unique(return_inverse=True, return_counts=True)
            pairs = pairs.where(counts[ends[0]] >= counts[ends[1]], pairs.flip(0))
        source, order = pairs[0].sort(stable=True)
        nodes, place = source.unique_consecutive(return_inverse=True)
        probabilities = torch.empty_like(source, dtype=torch.float32)
        for rows in row_blocks(len(nodes), 1, signals.block_size):
            part = slice(*torch.searchsorted(place, place.new_tensor([rows.start, rows.stop])).tolist())
            sources = signals.sources(nodes[rows])
            for some, places in zip(order[part].split(2**17), place[part].split(2**17), strict=True):
                probabilities[some] = self._logits(sources, places - rows.start, pairs[1, some]).sigmoid()
        return probabilities

    def explain(self) -> Explanation:
        """Which signals count on this graph, and the validation recall beside the best one's."""
        if self.explanation is None:
            raise RuntimeError("The LinkPredictor is not trained yet: call fit() first")
        return Explanation(**self.explanation)

    @plain_mode()
    def update(self, data: Data | HeteroData | TemporalData, *, force: bool = False) -> Self:
        """Follow a changed graph or a longer log, and return the model.

        It keeps the ranker until the edges have doubled, and then trains it again. If it fails or
        is interrupted, the model stays as it was.

        Args:
            data: The whole graph of today. Old nodes keep their ids, and new ones come last.
            force: Accept a graph that does not look like a later state of the model's.
        """
        with self._draft() as model:
            graph = model._follow(data, force)
            if len(model.relation.matrix.col) <= 2 * model.trained_size:
                model.signals = model.signals.on(graph, model.options, model.basis)
            else:
                model._set_up(graph)
                if model.explanation:
                    model.fit(progress=False)
        return self

    def _set_up(self, graph: Graph) -> None:
        announce("features")
        self.basis = FeatureBasis.fit(graph, self.options["rank"] or self.embedding_dim)
        announce("embeddings")
        self.signals = Signals.fit(graph, self.predicted, self.basis, self.options)
        node = graph.node_type.new_zeros(1)
        self.signal_names = list(self.signals.measure(self.signals.sources(node), node, node))
        self._build_layers()
        self.ranker.to(graph.device, torch.float32)

    def _build_layers(self) -> None:
        self.ranker = Ranker(len(self.signal_names))

    @property
    def _search(self) -> PairSearch:
        self.explain()  # It raises if the model is not trained.
        return self._derive("search", lambda: PairSearch(self.signals))

    def _logits(self, sources: Sources, source: Tensor, target: Tensor) -> Tensor:
        """For pairs of a place in ``sources`` and a node."""
        return self.ranker(torch.stack(list(self.signals.measure(sources, source, target).values()), dim=1))

    def _rank(self, block: Block, barred: Sparse, k: int, lists: Tensor | None) -> tuple[Tensor, Tensor]:
        """Each source's first ``k``: among its row of ``lists``, or else a page at a time."""
        if lists is not None:
            logits, found = self._best(block.sources, barred.without(lists), k)
            return logits.sigmoid().where(found >= 0, logits), self._search.target_ids.write(found)
        count, similar, pages = PAGE, block.similar, []
        while True:
            nodes = block.candidates(block.sources, similar, barred, count)
            pages.append(self._best(block.sources, nodes, count))
            logits, found = (torch.cat(part, dim=1) for part in zip(*pages, strict=True))
            is_done = ((found >= 0).sum(dim=1) >= k) | (pages[-1][1][:, 0] < 0)
            if is_done.all():
                break
            barred, count = barred + Sparse.from_lists(pages[-1][1], self.num_nodes), 2 * count
            similar = block.candidates.similar(block.sources.vectors["embedding"], 2 * count)
        logits, found = pad(logits, (0, k), value=-torch.inf), pad(found, (0, k), value=-1)
        order = (found < 0).byte().argsort(dim=1, stable=True)[:, :k]
        # A later page comes after the earlier ones, so it can be no likelier.
        logits, found = logits.gather(1, order).cummin(dim=1).values, found.gather(1, order)
        return logits.sigmoid().where(found >= 0, logits), self._search.target_ids.write(found)

    def _best(self, sources: Sources, nodes: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """The ``k`` highest logits among each source's row of ``nodes``, and those nodes."""
        logits, places = torch.full_like(nodes, -torch.inf, dtype=torch.float32), (nodes >= 0).nonzero().T
        if places.numel():
            logits[*places] = self._logits(sources, places[0], nodes[*places])
        logits, order = pad(logits, (0, k), value=-torch.inf).sort(dim=1, descending=True, stable=True)
        return logits[:, :k], pad(nodes, (0, k), value=-1).gather(1, order[:, :k]).where(logits[:, :k] > -torch.inf, -1)

    def _empty_answer(self, count: int, k: int) -> tuple[Tensor, Tensor]:
        check_integer("k", k, 1, max(self.num_nodes - 1, 10))
        found = self.graph.node_type.new_full((count, k), -1)
        return torch.full_like(found, -torch.inf, dtype=torch.float32), found

    def _read_pairs(self, pairs: Any, name: str) -> Tensor:
        pairs, search = read_edge_index(pairs, name, self.graph.device), self._search
        return torch.stack([search.source_ids.read_index(pairs[0], name), search.target_ids.read_index(pairs[1], name)])

    def _read_excluded(self, exclude: Any, read: Any) -> Sparse | None:
        if exclude is None:
            return None
        pairs = self._read_pairs(exclude, "exclude")
        pairs = pairs if self.relation.directed else torch.cat([pairs, pairs.flip(0)], dim=1)
        return Sparse.from_entries(*pairs, torch.ones_like(pairs[0]).float(), self.relation.matrix.shape)

    def _read_targets(self, dst_index: Any, count: int) -> tuple[Tensor | None, Tensor | None]:
        """The nodes that all sources choose from, or else a row for each, filled up with -1."""
        ids = self._search.target_ids
        if isinstance(dst_index, list | tuple) and dst_index and torch.as_tensor(dst_index[0]).dim():
            rows = [torch.as_tensor(row).cpu() if len(row) else torch.zeros(0, dtype=torch.long) for row in dst_index]
            dst_index = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1)
        if getattr(dst_index, "ndim", 1) != 2:
            return None if dst_index is None else ids.read(dst_index, "dst_index").flatten(), None
        lists = torch.as_tensor(dst_index).to(self.graph.device)
        if len(lists) != count:
            raise ValueError(f"'dst_index' has {len(lists)} lists for {count} sources: give one list for all, or one for each")
        given = lists != -1
        return None, lists.long().masked_scatter(given, ids.read_index(lists[given], "dst_index"))
