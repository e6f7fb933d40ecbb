"""Reads the times of edges."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_danrl.data.features import without_filler
from pyg_danrl.data.tensors import as_tensor, extremes

_NOT_A_TIME = torch.iinfo(torch.long).min  # NumPy's NaT.


def find_time(store: Any, num_edges: int, num_nodes: int) -> str | None:
    """The key of the edges' times. PyG also uses ``time`` for nodes and for whole graphs."""
    if "edge_time" in store:
        return "edge_time"
    length = (*np.shape(store.get("time")), None)[0]
    if length is None or (length != num_edges and length in (1, num_nodes)):
        return None
    if length == num_nodes:
        raise ValueError(
            f"'data.time' could belong to the {length} nodes or to the {length} edges: "
            "rename it to data.edge_time or data.node_time"
        )
    if "edge_index" not in store and "adj_t" in store:
        raise ValueError("'data.time' has no order beside 'adj_t': pass the edges as edge_index")
    return "time"


def read_time(time: Any, count: int, name: str, edge_type: Any = None) -> Tensor:
    """``count`` times as int64 or float64, on the CPU. Datetimes become nanoseconds since 1970."""
    if not isinstance(time, Tensor):
        time = np.asarray(getattr(time, "values", time))  # pandas gives its values in UTC.
        if time.dtype.kind in "MO":
            time = time.astype("datetime64[ns]")
        time = time.view(np.int64) if time.dtype.kind in "Mm" else time
    time = as_tensor(time, name).cpu()
    if time.shape not in ((count,), (count, 1)):
        raise ValueError(
            f"'{name}' must have one time for each of the {count} edges (got shape "
            f"{list(time.shape)}): update or delete it when the edges change"
        )
    time = checked = time.flatten()
    if isinstance(edge_type, Tensor) and edge_type.shape == time.shape:
        checked = without_filler(time, edge_type, 0) if len(edge_type.unique()) > 1 else time
    is_float = time.is_floating_point()
    if (missing := ~checked.isfinite() if is_float else checked.long() == _NOT_A_TIME).any():
        raise ValueError(
            f"'{name}' has {int(missing.sum())} NaN, NaT or infinite values: drop those events, "
            "or give them a time"
        )
    if is_float and time.dtype != torch.float64 and _has_lost_order(checked):
        raise ValueError(
            f"'{name}' is {time.dtype}, which is too coarse for values up to "
            f"{checked.abs().max():.3g} and has merged different times: make it from the original "
            "stamps as int64 or float64"
        )
    return time.double() if is_float else time.long()


def refuse_summed_times(time: Tensor, edge_index: Tensor) -> None:
    """PyG merges a pair's events into one sorted edge, and adds up their times. With dates that
    shows, as an empty stretch before twice the first."""
    first, last = extremes(time)
    if first < 1000 or not last >= 2 * first or ((time > 1.5 * first) & (time < 2 * first)).any():
        return
    source, target = edge_index
    if ((source.diff() > 0) | ((source.diff() == 0) & (target.diff() > 0))).all():
        raise ValueError(
            f"The times run from {first} to {last}, as when ToUndirected() or coalesce() adds up "
            "those of a pair's events: pass the log as it was, which needs neither"
        )


def is_filler(time: Tensor | None) -> bool:
    """Whether these are what ``to_homogeneous()`` gives to an edge type without times."""
    return time is not None and bool((time.isnan() | (time == -1)).all())


def _has_lost_order(time: Tensor) -> bool:
    """Equal times are suspect beyond the exact integers, or where the type has no value to spare
    between many of the others."""
    distinct, precision = time.unique().double(), torch.finfo(time.dtype).eps
    if len(distinct) == len(time):
        return False
    crowded = distinct.diff() < 1.5 * precision * distinct[1:].abs()
    return bool(distinct.abs().max() > 2 / precision or crowded.sum() > len(distinct) / 4)
