"""A model's answers as DataFrames, under the ids of its tables."""

import os
import re
from typing import Any

import pandas as pd
import torch
from pandas.api.types import is_list_like
from torch import Tensor

from pyg_danrl.checks import check_choice
from pyg_danrl.data.names import NodeNames, names_of, unpack_ids
from pyg_danrl.tables.nodes import find
from pyg_danrl.tables.table import as_text, keyword


def recommend(
    model: Any,
    ids: Any = None,
    k: int = 10,
    *,
    among: Any = None,
    exclude_edges: bool = True,
    exclude: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """A ``LinkPredictor``'s best targets: the edge table's two ids, ``rank`` and ``score``.

    Args:
        model: The fitted model.
        ids: The sources, by default all.
        k: The most targets for each.
        among: The targets to choose from, by default all.
        exclude_edges: Leave out known neighbours. Without it they are offered as repeats.
        exclude: Pairs never to offer, under the edge table's two column names.
    """
    names = names_of(model)
    ends = {names.options[end] or end: names.types[i] for end, i in [("source", 0), ("target", -1)]}
    (source, target), barred = ends.values(), None
    if exclude is not None:
        pairs = pd.DataFrame(exclude).rename(columns=keyword)
        if not set(ends) <= set(pairs):
            raise ValueError(f"'exclude' needs the columns {list(ends)} (got {list(pairs)})")
        barred = torch.stack([find(_ids(model, ends[end]), as_text(pairs[end])) for end in ends])
        barred = barred[:, (barred >= 0).all(dim=0)]  # An unknown id is never offered anyway.
    index = node_index(model, ids, source.name)
    offered = None if among is None else node_index(model, among, target.name)
    k = min(k, len(_ids(model, target)))
    found = model.recommend(index, k, offered, exclude_edges=exclude_edges, exclude=barred)
    return _ranking(model, ends, index, *found)


def most_similar(
    model: Any, ids: Any = None, k: int = 5, *, node_type: str | None = None
) -> pd.DataFrame:
    """The ``k`` nodes most like each of ``ids``: ``id``, ``similar``, ``rank`` and ``score``."""
    nodes, index = _type(model, node_type), node_index(model, ids, node_type)
    found = model.most_similar(index, min(k, model.num_nodes), node_type=_key(model, nodes))
    return _ranking(model, {"id": nodes, "similar": nodes}, index, *found)


def embeddings(model: Any, ids: Any = None, *, node_type: str | None = None) -> pd.DataFrame:
    """A row for each of ``ids``, by default all. They are its index."""
    nodes, index = _type(model, node_type), node_index(model, ids, node_type)
    z = model.embeddings(_key(model, nodes))[index].float().cpu()
    return pd.DataFrame(z.numpy(), _own_ids(model, nodes, index).rename("id"))


def predict(model: Any, ids: Any = None) -> pd.DataFrame:
    """An ``MMDW``'s class for each of ``ids``, by default all: ``id``, label, ``probability``."""
    nodes = _type(model, model.labels.node_type)
    index = node_index(model, ids, nodes.name)
    y = model.predict()[index].cpu()
    columns = {
        "id": _own_ids(model, nodes, index),
        names_of(model).options["label"] or "label": _typed(
            pd.Index(nodes.classes)[y.numpy()], nodes.integer_classes
        ),
        "probability": model.predict_proba()[index].amax(dim=1).float().cpu().numpy(),
    }
    return pd.DataFrame(columns)


def node_index(holder: Any, ids: Any = None, node_type: str | None = None) -> Tensor:
    """The numbers that a model or a graph gives to these ids, for any call that takes tensors."""
    nodes = _type(holder, node_type)
    known = _ids(holder, nodes)
    if ids is None:
        return torch.arange(len(known))
    ids = ids.tolist() if isinstance(ids, Tensor) else ids
    text = as_text(pd.Series(list(ids) if is_list_like(ids) else [ids], dtype=object))
    index = find(known, text)
    if (index < 0).any():
        raise ValueError(
            f"No {nodes.name} has the id {text[(index < 0).numpy()].iloc[0]!r}: check its "
            "spelling, or add it to the tables and call update()"
        )
    return index


def write_csv(table: pd.DataFrame, path: str | os.PathLike) -> None:
    """Write UTF-8 for a spreadsheet. Text that it would run as a formula gets a ``'`` in front."""

    def inert(cell: Any) -> Any:
        runs = isinstance(cell, str) and re.match(r"\s*[=+@-]|[\t\r]", cell)
        return f"'{cell}" if runs else cell

    table = (table.reset_index() if any(table.index.names) else table).rename(columns=inert)
    table = table.apply(lambda column: column if column.dtype.kind in "biuf" else column.map(inert))
    table.to_csv(path, index=False, encoding="utf-8-sig")


def _type(holder: Any, node_type: str | None) -> NodeNames:
    types = {nodes.name: nodes for nodes in names_of(holder).types}
    if node_type is None and len(types) == 1:
        return next(iter(types.values()))
    check_choice("node_type", node_type and keyword(node_type), types)
    return types[keyword(node_type)]


def _key(model: Any, nodes: NodeNames) -> str | None:
    return nodes.name if model.graph.hetero else None


def _ids(holder: Any, nodes: NodeNames) -> pd.Index:
    """A model keeps the index, so that a query costs nothing for the ids that it does not name."""

    def unpack() -> pd.Index:
        return pd.Index(unpack_ids(nodes.ids), dtype=object)

    is_model = isinstance(holder, torch.nn.Module)
    return holder._derive(f"ids/{nodes.name}", unpack) if is_model else unpack()


def _own_ids(model: Any, nodes: NodeNames, index: Tensor) -> pd.Index:
    return _typed(_ids(model, nodes)[index.cpu().numpy()], nodes.integer_ids)


def _typed(text: pd.Index, integers: bool) -> pd.Index:
    """Integers go back as integers, unless later tables have brought other names."""
    integers = integers and text.unique().str.fullmatch(r"0|-?[1-9]\d*").all()
    return pd.to_numeric(text) if integers else text.astype(str)


def _ranking(
    model: Any, ends: dict[str, NodeNames], index: Tensor, scores: Tensor, found: Tensor
) -> pd.DataFrame:
    scores, found = scores.float().cpu(), found.cpu()
    row, rank = (found >= 0).nonzero(as_tuple=True)
    pairs = zip(ends.items(), (index[row], found[row, rank]), strict=True)
    columns = {column: _own_ids(model, nodes, ids) for (column, nodes), ids in pairs}
    return pd.DataFrame(columns | {"rank": rank.numpy() + 1, "score": scores[row, rank].numpy()})
