"""Finds the edge types that only repeat another backwards, as ``ToUndirected`` makes them."""

from dataclasses import replace
from itertools import permutations

import torch
from torch import Tensor

from pyg_danrl.data.edge_lists import EdgeList
from pyg_danrl.data.graph import EdgeType, Graph


def find_mirrors(lists: list[EdgeList], old: Graph | None) -> dict[EdgeType, EdgeType]:
    """Each mirrored type's mirror: by its name, as it was in ``old``, or else by its edges."""
    if len(lists) == 1:
        return {}
    keys = [edges.edge_type for edges in lists]
    sums = {
        e.edge_type: (_checksum(*e.edge_index), _checksum(*e.edge_index.flip(0))) for e in lists
    }
    known = [{r.edge_type, r.reverse_type} for r in old.relations] if old else []

    def by_name(a: EdgeType, b: EdgeType) -> bool:
        return isinstance(a, tuple) and b == (a[2], f"rev_{a[1]}", a[0])

    def as_before(a: EdgeType, b: EdgeType) -> bool:
        return {a, b} in known

    def by_edges(a: EdgeType, b: EdgeType) -> bool:
        # Equal symmetric relations are each other's transpose too, but are two.
        return sums[a] == sums[b][::-1] != sums[b]

    mirrors: dict[EdgeType, EdgeType] = {}
    for is_mirror in (by_name, as_before, by_edges):
        for a, b in permutations(keys, 2):
            free = not {a, b} & {*mirrors, *mirrors.values()}
            apart = sum(a in pair or b in pair for pair in known) > 1
            if free and not apart and is_mirror(a, b):
                mirrors[a] = b
    return mirrors


def merge_mirror(edges: EdgeList, mirror: EdgeList, strict: bool) -> EdgeList:
    """The one list for both. With ``strict``, the mirror may lag behind but add nothing."""
    edges, mirror = replace(edges, reverse_type=mirror.edge_type), mirror.flipped()
    if _checksum(*edges.edge_index) == _checksum(*mirror.edge_index):
        return edges
    source, target = mirror.edge_index
    extra = mirror.select(~edges.matrix.contains(source, target) & (source != target))
    if not extra.weight.any():
        return edges
    if strict or (edges.time is None) != (extra.time is None):
        raise ValueError(
            f"{edges.reverse_type} has {len(extra.weight)} edges that {edges.edge_type} lacks, "
            "which may be held-out ones: split with RandomLinkSplit(rev_edge_types=...), or "
            "delete the reverse relation, which is not needed"
        )
    time = None if edges.time is None or extra.time is None else torch.cat([edges.time, extra.time])
    edge_index = torch.cat([edges.edge_index, extra.edge_index], dim=1)
    weight = torch.cat([edges.weight, extra.weight])
    return replace(edges, edge_index=edge_index, weight=weight, time=time)


def _checksum(source: Tensor, target: Tensor) -> int:
    """A hash of the pairs in any order, which spares sorting them. The products overflow."""
    mixed = (source * 0x2545F4914F6CDD1D + target + 1).mul_(0x5851F42D4C957F2D)
    mixed = mixed.bitwise_xor_(mixed >> 29).mul_(0x14057B7EF767814F)
    return int(mixed.bitwise_xor_(mixed >> 32).sum())
