"""Recommends links, from embeddings and from the structure around each pair."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch_geometric.data import Data, HeteroData, TemporalData
from tqdm.auto import tqdm

from pyg_danrl.checks import check_integer, check_options
from pyg_danrl.data.edges import read_edge_index, unweighted
from pyg_danrl.data.graph import Graph, Relation
from pyg_danrl.data.ids import Ids
from pyg_danrl.data.reader import find_relation, read_graph
from pyg_danrl.data.tensors import Device, as_tensor
from pyg_danrl.data.unseen import read_unseen
from pyg_danrl.inputs.features import FeatureBasis
from pyg_danrl.nn.base import Model, keywords
from pyg_danrl.nn.links.paths import Path, choose_paths
from pyg_danrl.nn.links.ranker import Explanation, Ranker
from pyg_danrl.nn.links.search import Block, PairSearch, Scorer, best_among
from pyg_danrl.nn.links.signals import Signals, Sources
from pyg_danrl.nn.links.splits import splits
from pyg_danrl.nn.links.steps import Steps, mean_degree
from pyg_danrl.nn.links.training_pairs import TrainingPairs
from pyg_danrl.nn.links.vectors import Embeddings, Features, LowRank
from pyg_danrl.ops.matrix import Sparse
from pyg_danrl.ops.modes import plain_mode
from pyg_danrl.progress import announce, setting_up

NUM_SOURCES = 4000  # That the ranker learns from. So small a network needs few.
HELD_OUT = 6  # One source in so many is kept for explain().
GROWTH = 2  # Of the nodes or the edges, after which update() trains again.
LOG_GROWTH = 1.25  # Habits drift, so a log needs it sooner.
UNLINKED_TYPES = -20.0  # Added to the log-probability of a pair whose types never link.


class LinkPredictor(Model):
    """Recommends links, by a ranker that learns to find edges which it is not shown.

    The ranker weighs the paths between a pair, their degrees, low-rank approximations of the
    graph, and their features, both as they are and smoothed over the graph. It learns from edges
    hidden at random or, if the edges have a ``time``, from the latest periods, each predicted from
    what came before it.

    Args:
        data: The training graph, with or without features, weights, types and time.
        embedding_dim: The size of the embeddings, which are the smoothed features.
        edge_type: The relation to predict, if there are several. The others inform it. With a
            ``HeteroData``, sources and targets count from 0 in its two types.
        directed: Tell an edge from its reverse.
        rank: The number of feature components, which then replaces ``embedding_dim``.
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
    state_names = (
        *Model.state_names,
        *("predicted", "basis", "features", "paths", "vectors"),
        *("seed", "signal_names", "explanation", "trained_size", "mean_degrees"),
    )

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
            graph = read_graph(data, directed=directed, device=device)
            graph, predicted = find_relation(graph, edge_type)
            super().__init__(replace(graph, x=None), options)
            self.predicted, self.seed = predicted, int(torch.randint(2**31, ()))
            self._fit_features(graph)
            # fit() finds the rest.
            self.paths: tuple[Path, ...] = ()
            self.vectors: tuple[Embeddings, LowRank] | None = None
            self.signal_names: list[str] = []
            self.explanation: dict[str, Any] | None = None
            self.trained_size = 0, 0  # The nodes and edges that it was trained on.
            self.mean_degrees: tuple[float, ...] = ()  # Each relation's, at that time.
            self.ranker = Ranker([]).to(graph.device, torch.float32)

    @property
    def relation(self) -> Relation:
        """The one that it predicts."""
        return self.graph.relations[self.predicted]

    @plain_mode()
    def fit(self, *, progress: bool = True) -> Self:
        """Train, and return the model. A later call trains it afresh on today's graph."""
        with self._draft() as model:
            model._train(progress)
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
            k: The number of nodes to recommend to each, fewer than the graph has. A larger one
                only adds to the list, so far down it a probability can be below ``predict_link``'s.
            dst_index: The nodes to choose from, or a list of them for each source. By default,
                those of every type that the source's type links to.
            exclude_edges: Leave out the source's known targets. Otherwise they may be repeats.
            exclude: Pairs never to offer, of shape ``[2, num_pairs]``.
            progress: Show a progress bar once it has taken a second.
        """
        search, score = self._serving()
        nodes = search.source_ids.read(src_index, "src_index")
        targets, lists = _read_targets(search.target_ids, dst_index, nodes.numel())
        excluded = None if exclude is None else _read_excluded(search, exclude)
        blocks, count = search.blocks(nodes.flatten(), targets), nodes.numel()
        with tqdm(desc="Recommending", total=count, disable=not progress, delay=1) as bar:
            answer = _answer(search, score, blocks, count, k, lists, exclude_edges, excluded, bar)
        return answer[0].view(*nodes.shape, k), answer[1].view(*nodes.shape, k)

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
        search, score = self._serving()
        unseen = read_unseen(search.graph, x, edge_index, edge_weight, node_type, self.predicted)
        features, count = (
            Features.read(unseen.x, unseen.node_type, self.basis),
            len(unseen.node_type),
        )
        targets, lists = _read_targets(search.target_ids, dst_index, count)
        blocks = search.unseen_blocks(unseen, features, targets)
        return _answer(search, score, blocks, count, k, lists, exclude_edges)

    @plain_mode()
    def predict_link(self, edge_label_index: Any) -> Tensor:
        """The probability of each pair, of shape ``[2, num_pairs]``.

        With time, it is that of an event in the next period: as many events again as 3% of the
        log. Otherwise it is that of a missing edge, if a tenth of the true ones are missing at
        random. The order of a pair's ends matters only in a directed relation. Between node types
        that never link, it is next to 0.
        """
        search, score = self._serving()
        pairs = _read_pairs(search, edge_label_index, "edge_label_index")
        return search.score_pairs(score, pairs).exp()

    def explain(self) -> Explanation:
        """Which signals count on this graph, and the validation recall beside the best one's."""
        if self.explanation is None:
            raise RuntimeError(_UNTRAINED)
        return Explanation(**self.explanation)

    @plain_mode()
    def update(self, data: Data | HeteroData | TemporalData, *, force: bool = False) -> Self:
        """Follow a changed graph or a longer log, and return the model.

        It keeps the ranker until the nodes or the edges have doubled, or a log has grown by a
        quarter, and then trains it again. If it fails or is interrupted, the model stays as it was.

        Args:
            data: The whole graph of today. Old nodes keep their ids, and new ones come last.
            force: Accept a graph that does not look like a later state of the model's, and
                train the model afresh on it.
        """
        with self._draft() as model:
            graph = model._follow(data, force)
            sizes = zip(model._size, model.trained_size, strict=True)
            growth = LOG_GROWTH if model.relation.events else GROWTH
            if model.vectors and not force and all(now <= growth * then for now, then in sizes):
                model.features = Features.read(graph.x, graph.node_type, model.basis)
                model.vectors = model._fit_vectors(model.graph)
            else:
                model._fit_features(graph)
                if model.vectors:
                    model._train(progress=False)
        return self

    @property
    def _size(self) -> tuple[int, int]:
        """The nodes, and the edges or events. Those that a sliding window has lost count too."""
        events, lost = self.relation.events, self.removed.get(self.relation.name)
        held = len(events.clock if events else self.relation.matrix.col)
        return self.num_nodes, held + (len(lost.col) if lost else 0)

    def _fit_features(self, graph: Graph) -> None:
        announce("features")
        self.basis = FeatureBasis.fit(graph, self.options["rank"] or self.embedding_dim)
        self.features = Features.read(graph.x, graph.node_type, self.basis)

    def _fit_vectors(self, graph: Graph) -> tuple[Embeddings, LowRank]:
        embeddings = Embeddings.fit(graph, self.features, self.options["smoothing"])
        return embeddings, LowRank.fit(graph.relations[self.predicted], self.seed)

    def _search_in(self, graph: Graph, vectors: tuple[Embeddings, LowRank]) -> PairSearch:
        scales = [
            usual / mean_degree(whole) * (len(whole.matrix.col) + 1) / (len(part.matrix.col) + 1)
            for usual, whole, part in zip(
                self.mean_degrees, self.graph.relations, graph.relations, strict=True
            )
        ]
        steps = Steps(graph, {name for path in self.paths for name in path.steps}, scales)
        return PairSearch(Signals(steps, self.predicted, self.paths, self.features, *vectors))

    def _prepare(self) -> None:
        """Find all that queries need, apart from the ranker."""
        self.paths, self.trained_size = choose_paths(self.graph, self.relation), self._size
        self.mean_degrees = tuple(map(mean_degree, self.graph.relations))
        self.vectors = self._fit_vectors(self.graph)

    def _train(self, progress: bool) -> None:
        self._prepare()
        parts: list[TrainingPairs] = []
        with tqdm(desc="Measuring pairs", total=NUM_SOURCES, disable=not progress, delay=1) as bar:
            wanted = NUM_SOURCES
            for split in splits(self.graph, self.predicted):
                search = self._search_in(split.graph, self._fit_vectors(split.graph))
                parts.append(TrainingPairs.gather(search, split, wanted))
                found = int(parts[-1].is_edge.any(dim=1).sum())
                bar.update(found)
                if (wanted := wanted - found) < NUM_SOURCES / 4:
                    break
        pairs, self.signal_names = TrainingPairs.join(parts), search.signals.names
        held_out = torch.arange(len(pairs), device=self.graph.device) % HELD_OUT == 1
        ranker = Ranker(self.signal_names).to(self.graph.device, torch.float32)
        ranker.fit(pairs[~held_out], split.is_random)
        self.explanation = ranker.explain(pairs[held_out])._asdict()
        self.ranker = ranker.to(self.ranker.scale.dtype)

    def _serving(self) -> tuple[PairSearch, Scorer]:
        """All that a query reads, so that it keeps to one state of the model."""
        if (vectors := self.vectors) is None:
            raise RuntimeError(_UNTRAINED)
        search = self._derive("search", lambda: self._search_in(self.graph, vectors))
        ranker = self.ranker

        def score(sources: Sources, source: Tensor, target: Tensor) -> Tensor:
            signals = search.signals.measure(sources, source, target)
            scores = ranker.log_probability(torch.stack(list(signals.values())).T)
            linkable = search.linkable[sources.node_type[source], search.graph.node_type[target]]
            return scores.where(linkable, scores + UNLINKED_TYPES)

        return search, score

    def _build_layers(self) -> None:
        self.ranker = Ranker(self.signal_names)

    def _load_from_state_dict(self, *args: Any) -> None:
        super()._load_from_state_dict(*args)
        if self.ranker.names != self.signal_names:
            self.ranker = Ranker(self.signal_names).to(self.ranker.scale)


_UNTRAINED = "The LinkPredictor is not trained yet: call fit() first"


def _answer(
    search: PairSearch,
    score: Scorer,
    blocks: Iterator[Block],
    count: int,
    k: int,
    lists: Tensor | None,
    exclude_edges: bool,
    excluded: Sparse | None = None,
    bar: tqdm | None = None,
) -> tuple[Tensor, Tensor]:
    """The probabilities and ids of the first ``k`` for ``count`` sources."""
    check_integer("k", k, 1, max(search.graph.num_nodes - 1, 10))
    found = search.graph.node_type.new_empty(count, k)
    scores = torch.empty_like(found, dtype=torch.float32)
    for block in blocks:
        sources, places = block.sources, block.places
        barred = search.barred(sources, exclude_edges)
        barred = barred + excluded.select(sources.nodes) if excluded else barred
        if lists is None:
            scores[places], found[places] = block.rank(score, barred, k)
        else:
            scores[places], found[places] = best_among(
                score, sources, barred.without(lists[places]), k
            )
        if bar is not None:
            bar.update(len(places))
    return scores.exp().where(found >= 0, -torch.inf), search.target_ids.write(found)


def _read_pairs(search: PairSearch, pairs: Any, name: str) -> Tensor:
    source, target = read_edge_index(pairs, name, search.graph.device)
    source = search.source_ids.read_index(source, name)
    return torch.stack([source, search.target_ids.read_index(target, name)])


def _read_excluded(search: PairSearch, exclude: Any) -> Sparse:
    pairs = _read_pairs(search, exclude, "exclude")
    pairs = pairs if search.relation.directed else torch.cat([pairs, pairs.flip(0)], dim=1)
    return unweighted(pairs, search.graph.num_nodes)


def _read_targets(ids: Ids, dst_index: Any, count: int) -> tuple[Tensor | None, Tensor | None]:
    """The nodes that all sources choose from, or else a row for each, filled up with -1."""
    if dst_index is None:
        return None, None
    if isinstance(dst_index, list | tuple) and dst_index and torch.as_tensor(dst_index[0]).dim():
        rows = [as_tensor(row, "dst_index").to(ids.device) for row in dst_index]
        rows = [ids.read_index(row[row != -1], "dst_index") for row in rows]
        lists = pad_sequence(rows, batch_first=True, padding_value=-1)
    elif getattr(dst_index, "ndim", 1) == 2:
        lists = as_tensor(dst_index, "dst_index").to(ids.device)
        given = lists != -1
        lists = lists.long().masked_scatter(given, ids.read_index(lists[given], "dst_index"))
    else:
        return ids.read(dst_index, "dst_index").flatten(), None
    if len(lists) != count:
        raise ValueError(
            f"'dst_index' has {len(lists)} lists for {count} sources: give one list for all, or "
            "one for each"
        )
    return None, lists
