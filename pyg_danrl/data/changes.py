"""Reads the graph that follows a model's own, and refuses what is plainly another."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from pyg_danrl.data.graph import Graph, Relation
from pyg_danrl.data.profiles import OTHER_UNIT, feature_change, sample_places
from pyg_danrl.data.reader import read_graph
from pyg_danrl.ops.matrix import Sparse
from pyg_danrl.ops.modes import plain_mode

_SAMPLE = 1000  # Edges, which give a share to within 3%.
_FEW = 10  # So few edges may all be gone by chance.


@plain_mode()
def read_successor(data: Any, old: Graph, *, force: bool) -> Graph:
    """Today's whole graph, read as ``old`` was. New nodes of any type come last."""
    new = read_graph(data, directed=old.directed, device=old.device, old=old)
    if not force and (sign := next(filter(None, _signs(old, new)), None)):
        raise ValueError(
            f"'data' does not look like the model's graph: {sign}. Pass the whole graph, with the "
            "old nodes under their old ids and all values in their old units, or force=True if "
            "the change is meant"
        )
    if old.end_time is None or old.start_time is None or new.end_time is None:
        return new if new.end_time is not None else replace(new, end_time=old.end_time)
    # A log that was cut short does not make the model forget what came later.
    cut_short = old.start_time <= new.end_time < old.end_time and not _extends(old, new)
    return replace(new, end_time=old.end_time) if cut_short else new


@plain_mode()
def removed_edges(removed: dict[str, Sparse], old: Graph, new: Graph) -> dict[str, Sparse]:
    """For each relation by name, the edges of ``removed`` or ``old`` that ``new`` lacks."""
    result = {}
    for before, after in zip(old.relations, new.relations, strict=True):
        seen = [m.grown(new.num_nodes) for m in (before.matrix, removed.get(before.name)) if m]
        gone = [edges.filter(after.matrix.at(edges.row, edges.col) == 0) for edges in seen]
        edges = gone[0] if len(gone) == 1 else gone[0].merge(gone[1], "amax")
        if len(edges.col):
            result[after.name] = edges.with_values(torch.ones_like(edges.col, dtype=torch.float32))
    return result


def _signs(old: Graph, new: Graph) -> Iterator[str | None]:
    yield _log_change(old, new)
    for before, after in zip(old.relations, new.relations, strict=True):
        yield _edge_change(before, after)
    for profile in old.profiles:
        yield feature_change(profile, new.x) if new.x else None


def _log_change(old: Graph, new: Graph) -> str | None:
    if old.start_time is None or old.end_time is None or _extends(old, new):
        return None
    if new.start_time is None or new.end_time is None or new.start_time > old.end_time:
        return f"it has no event up to the model's last, at time {old.end_time}, but only new ones"
    if new.end_time < old.end_time - 0.05 * (old.end_time - old.start_time):
        return f"its log ends at time {new.end_time}, and the model's went on to {old.end_time}"
    return None


def _extends(old: Graph, new: Graph) -> bool:
    """Whether each log begins with the old one's events, in whatever unit its times are."""
    logs = [(a.events, b.events) for a, b in zip(old.relations, new.relations, strict=True)]
    return all(
        torch.equal(a.edge_index, b.edge_index[:, : len(a.clock)]) for a, b in logs if a and b
    )


def _edge_change(before: Relation, after: Relation) -> str | None:
    edges = "edges" if before.edge_type is None else f"edges of {before.name!r}"
    if len(before.matrix.col) < _FEW:
        return None
    if before.events and after.events:  # A window that slides keeps the latest events.
        count = len(before.events.clock)
        latest = min(count, max(count // 10, _FEW))
        places = count - 1 - sample_places(latest, _SAMPLE, before.matrix.device)
        pairs, edges = before.events.edge_index[:, places], f"latest {edges}"
    else:
        pairs = _sample(before.matrix)
    weight = _at(after.matrix, pairs)
    kept = float((weight > 0).float().mean())

    today = _sample(after.matrix)
    today = today[:, (today < before.matrix.num_cols).all(dim=0)]
    unknown = float((_at(before.matrix, today) == 0).float().mean())
    if kept < 0.25 or (kept < 0.6 and unknown > 0.4):
        renumbered = len(after.matrix.col) >= 0.9 * len(before.matrix.col)
        cause = "the nodes were renumbered" if renumbered else "it held only the new edges"
        return f"it lacks {1 - kept:.0%} of the model's {edges}, as if {cause}"

    if before.events and after.events:
        ratio = (after.events.weight.log().mean() - before.events.weight.log().mean()).exp()[None]
    else:
        ratio = (weight / _at(before.matrix, pairs))[weight > 0]
    low, factor, high = ratio.float().cpu().quantile(torch.tensor([0.25, 0.5, 0.75]).float())
    # Counts may grow fast, but not all by the same factor.
    if not 1 / OTHER_UNIT < factor < (OTHER_UNIT if high < 1.1 * low else 10):
        return f"the weights of its {edges} are {factor:.3g} times as large, as in another unit"
    return None


def _sample(matrix: Sparse) -> Tensor:
    places = sample_places(len(matrix.col), _SAMPLE, matrix.device)
    rows = torch.searchsorted(matrix.rowptr, places, right=True) - 1
    return torch.stack([rows, matrix.col[places]])


def _at(matrix: Sparse, pairs: Tensor) -> Tensor:
    rows, row = pairs[0].unique(return_inverse=True)
    return matrix.select(rows).at(row, pairs[1])
