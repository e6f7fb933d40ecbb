"""Recognises yesterday's features from a small summary, since models do not keep them."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_danrl.data.graph import FeatureProfile, Graph
from pyg_danrl.ops.matrix import Matrix, Sparse

OTHER_UNIT = 1.9  # A factor between two days' values that growth or edits hardly explain.
_ROWS, _COLUMNS = 256, 512


def profile_features(graph: Graph) -> tuple[FeatureProfile, ...]:
    """A profile for each type that has features."""
    profiles = []
    for members, width in zip(graph.members, graph.feature_counts, strict=True):
        if graph.x is not None and width and len(members):
            nodes = members[sample_places(len(members), _ROWS, graph.device)].unique()
            rows = graph.x.select(nodes)
            if isinstance(rows, Sparse):
                columns, counts = rows.col.unique(return_counts=True)
                columns = columns[counts.argsort(descending=True, stable=True)[:_COLUMNS]].sort()[0]
            else:
                columns = sample_places(width, _COLUMNS, graph.device).unique()
            profiles.append(_profile(graph.x, nodes, columns))
    return tuple(profiles)


def feature_change(old: FeatureProfile, x: Matrix) -> str | None:
    """The sign that ``x`` does not hold the same features of the same nodes, if there is one."""
    new = _profile(x, old.nodes, old.columns)
    counts = old.counts.minimum(new.counts)
    shift = (new.log_sizes - old.log_sizes).where(counts > 0, 0)
    # The mean of a few entries moves by chance.
    odd = (shift.abs() > (6 / counts.sqrt()).clamp(min=math.log(OTHER_UNIT))).nonzero()[:, 0]
    if len(odd):
        which = "its features are" if len(odd) > 1 else "one of its features is"
        return f"{which} {shift[odd[-1]].exp():.3g} times as large as before, as in another unit"
    a, b = (sketch - sketch.mean(dim=0) for sketch in (old.sketch, new.sketch))
    varied = len(a) >= 50 and a.norm() > 1e-3 * old.sketch.norm()
    if varied and (a * b).sum() <= 0.3 * a.norm() * b.norm():
        return "its features are unlike the old ones, as with rows or columns in another order"
    return None


def sample_places(count: int, size: int, device: torch.device) -> Tensor:
    """All places below ``count``, or ``size`` of them. It draws from no global generator."""
    if count <= size:
        return torch.arange(count, device=device)
    return torch.randint(count, (size,), generator=torch.Generator().manual_seed(0)).to(device)


def _profile(x: Matrix, nodes: Tensor, columns: Tensor) -> FeatureProfile:
    rows = x.select(nodes)
    block = (
        rows.only_columns(columns).to_dense()
        if isinstance(rows, Sparse)
        else rows.value[:, columns]
    )
    sizes, filled = block.abs(), block != 0
    logs, counts = sizes.where(filled, 1).log().float().sum(dim=0), filled.sum(dim=0).float()
    logs, counts = (pad(sums, (0, 1), value=float(sums.sum())) for sums in (logs, counts))
    places = torch.arange(1, len(columns) + 1, device=columns.device)
    directions = (places.square()[:, None] * places.new_tensor([1, 2, 3, 5])).float().sin()
    sketch = (block.sign() * sizes.log1p()).float() @ directions
    return FeatureProfile(nodes, columns, logs / counts.clamp(min=1), counts, sketch)
