"""Translates between the ids in a user's call and the graph's own numbering."""

from typing import Any

import torch
from torch import Tensor

from pyg_danrl.data.graph import EdgeType, Graph, Relation
from pyg_danrl.data.nodes import read_nodes


class Ids:
    """The nodes that a call's ids count: one type of a ``HeteroData``, or else all nodes."""

    def __init__(self, graph: Graph, node_type: str | None = None) -> None:
        if graph.hetero and node_type is None and graph.num_types == 1:
            node_type = str(graph.type_names[0])
        if node_type not in (graph.type_names if graph.hetero else [None]):
            choices = f"one of {list(graph.type_names)}" if graph.hetero else "left out for a Data"
            raise ValueError(f"The node type must be {choices} (got {node_type!r})")
        self.device, self.node_type = graph.device, node_type
        self.members = graph.members[graph.type_names.index(node_type)] if node_type else None
        self.count = graph.num_nodes if self.members is None else len(self.members)

    @classmethod
    def of_ends(cls, graph: Graph, relation: Relation) -> tuple["Ids", "Ids"]:
        """Those of a relation's sources, and of its targets."""
        return cls.of_edge_type(graph, relation.edge_type)

    @classmethod
    def of_edge_type(cls, graph: Graph, edge_type: EdgeType) -> tuple["Ids", "Ids"]:
        if isinstance(edge_type, tuple):
            return cls(graph, edge_type[0]), cls(graph, edge_type[2])
        return cls(graph), cls(graph)

    def read(self, ids: Any, name: str) -> Tensor:
        """The graph's nodes for an index, a list or a mask. ``None`` stands for all."""
        if ids is None:
            ids = torch.arange(self.count, device=self.device)
        else:
            ids = read_nodes(ids, self.count, name, self.device)
        return ids if self.members is None else self.members[ids]

    def read_index(self, ids: Tensor, name: str) -> Tensor:
        """The same for ids that cannot be a mask, such as one end of some pairs."""
        return self.read(ids[:, None], name)[:, 0]

    def write(self, nodes: Tensor) -> Tensor:
        """The user's ids of these nodes. A -1 stays."""
        if self.members is None:
            return nodes
        return torch.searchsorted(self.members, nodes.contiguous()).where(nodes >= 0, -1)
