"""The relation that a link score is about, and the guards against leaked test edges."""

from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import torch
from torch import Tensor
from torch_geometric.data import Data, TemporalData

from pyg_danrl.data.edge_lists import to_graph_ids
from pyg_danrl.data.edges import read_edge_index
from pyg_danrl.data.graph import Graph
from pyg_danrl.data.ids import Ids
from pyg_danrl.data.reader import match_relation, read_graph
from pyg_danrl.data.times import read_time
from pyg_danrl.evaluation.models import graph_of, unit_embeddings
from pyg_danrl.ops.matrix import Sparse


@dataclass(frozen=True, eq=False)
class LinkTask:
    """To predict some relations of a graph: one, or all of a plain ``Data``'s together."""

    graph: Graph
    relations: tuple[int, ...]
    flipped: bool = False  # Whether the user's pairs run against the relation.

    @classmethod
    def of_graph(cls, graph: Graph, edge_type: Any) -> Self:
        if edge_type is None and not graph.hetero:
            return cls(graph, tuple(range(len(graph.relations))))
        index, flipped = match_relation(graph, edge_type)
        return cls(graph, (index,), flipped)

    @classmethod
    def of_model(cls, model: Any, edge_type: Any, edge_index: Any = None) -> Self:
        """Bare embeddings count as a model of ``edge_index``."""
        graph, own = graph_of(model), getattr(getattr(model, "relation", None), "edge_type", None)
        if graph is None:
            z = unit_embeddings(model)
            graph = read_graph(Data(x=z, edge_index=edge_index), attributes=False, device=z.device)
        task = cls.of_graph(graph, own if edge_type is None else edge_type)
        if own is not None and (*task.relations, task.flipped) != match_relation(graph, own):
            raise ValueError(f"The model predicts {own}: leave 'edge_type' out (got {edge_type!r})")
        return task

    @property
    def directed(self) -> bool:
        return self.graph.relations[self.relations[0]].directed

    @property
    def ends(self) -> tuple[Ids, Ids]:
        source, target = Ids.of_ends(self.graph, self.graph.relations[self.relations[0]])
        return (target, source) if self.flipped else (source, target)

    @property
    def edges(self) -> Sparse:
        return self._merged([self.graph.relations[index].matrix for index in self.relations])

    def read_pairs(self, pairs: Any, name: str) -> Tensor:
        """The user's pairs in the graph's numbering."""
        pairs = pairs.edge_index if isinstance(pairs, TemporalData) else pairs
        return to_graph_ids(read_edge_index(pairs, name, self.graph.device), self.ends, name)

    def write_pairs(self, pairs: Tensor) -> Tensor:
        return torch.stack([ids.write(side) for ids, side in zip(self.ends, pairs, strict=True)])

    def read_test_edges(self, model: Any, positive: Any, time: Any) -> Tensor:
        """``positive`` in the graph's numbering, unless ``model`` has learnt from any of it."""
        pairs = self.read_pairs(positive, "positive")
        relations = [self.graph.relations[index] for index in self.relations]
        removed = [getattr(model, "removed", {}).get(relation.name) for relation in relations]
        seen = self._merged([r.matrix for r in relations] + [m for m in removed if m])
        seen_pairs = seen.contains(*pairs).cpu()

        if time is None and isinstance(positive, Tensor | TemporalData):
            time = getattr(positive, "time" if isinstance(positive, Tensor) else "t", None)
        end = self.graph.end_time if all(relation.events for relation in relations) else None
        if time is not None and end is not None:
            time = read_time(time, pairs.size(1), "time")
            time = time.double() if isinstance(end, float) else time
            if early := int(((time < end) | ((time == end) & seen_pairs)).sum()):
                raise ValueError(
                    f"{early} of the {len(time)} events in 'positive' are from before the end of "
                    f"training, at time {end}: split by time, as split_edges(data) does, and build "
                    "the model on its training graph"
                )
        elif seen_pairs.any():
            raise ValueError(
                f"{int(seen_pairs.sum())} of the {len(seen_pairs)} edges in 'positive' were "
                f"trained on, now or before an update(): {self._advice(end is not None)}"
            )
        self._check_types(pairs)
        return pairs

    def embeddings(self, model: Any) -> Tensor:
        """Unit rows in the graph's numbering, for the types at the relation's ends."""
        if not self.graph.hetero:
            return unit_embeddings(model).to(self.graph.device)
        parts = [(ids.members, unit_embeddings(model, ids.node_type)) for ids in self.ends]
        z = parts[0][1].new_zeros(self.graph.num_nodes, parts[0][1].size(1))
        for members, rows in parts:
            z[members] = rows
        return z

    def _merged(self, matrices: list[Sparse]) -> Sparse:
        matrix = reduce(lambda a, b: a.merge(b, "amax"), matrices)
        return matrix.T if self.flipped and self.directed else matrix

    def _advice(self, timed: bool) -> str:
        if timed:
            return "if they are later repeats, pass their times as time="
        if self.directed:
            return "hold out all repeats of an edge, as split_edges(data, directed=True) does"
        return (
            "hold out both directions and all repeats of an edge, as split_edges(data) does, and "
            "build the model on its training graph, or with directed=True if direction matters"
        )

    def _check_types(self, pairs: Tensor) -> None:
        if self.graph.hetero or self.graph.num_types == 1:
            return
        linked = self.graph.linked_types[list(self.relations)].any(dim=0)
        types = self.graph.node_type[pairs.flip(0) if self.flipped else pairs]
        odd = types[:, ~linked[types[0], types[1]] & (pairs[0] != pairs[1])]
        if odd.numel():
            source, target = (self.graph.type_names[kind] for kind in odd[:, 0].tolist())
            raise ValueError(
                f"{odd.size(1)} of the edges in 'positive' join node types that never link in "
                f"training, such as {source!r} and {target!r}: number all types' nodes together, "
                "as the training graph does, or drop those edges"
            )
