"""Reads a table of edges, and any tables of nodes, into a graph that remembers their ids."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import torch
from pandas.api.types import is_numeric_dtype
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from pyg_danrl.checks import check_choice
from pyg_danrl.data.names import KEY, Names, names_of
from pyg_danrl.tables.nodes import find, read_node_type
from pyg_danrl.tables.table import Table, keyword, keywords, to_numbers, to_tensor

_EDGE_ROLES = ("source", "target", "weight", "time", "relation")
_NODE_ROLES = ("id", "label")
_COLUMN_LISTS = ("categorical", "text", "ignore")


def read_tables(
    edges: Any,
    nodes: Any = None,
    *,
    like: Any = None,
    source: str | None = None,
    target: str | None = None,
    bipartite: bool | None = None,
    weight: str | None = None,
    time: str | None = None,
    relation: str | None = None,
    id: str | None = None,
    label: str | None = None,
    categorical: Sequence[str] | None = None,
    text: Sequence[str] | None = None,
    ignore: Sequence[str] | None = None,
    allow_unlisted: bool | None = None,
    exact_ids: bool | None = None,
    no_label: Sequence[str] | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    encoding: str | None = None,
) -> Data | HeteroData:
    """A graph for any model: a ``HeteroData`` if it is bipartite or has relations, else a ``Data``.

    The options that name a column default to their own names, as in ``weight="weight"``. Each
    column of ``edges`` needs such a role, and the other columns of ``nodes`` become features:
    numbers, dates, categories or words. Column names may be in any case.

    Args:
        edges: A DataFrame or the path of a CSV file, with a row for each edge or event.
        nodes: The same, with a row for each node. If ``bipartite``, a dict of them by type.
        like: The model to update, or an earlier graph. Its options, numbering, features, classes
            and relations stay. New ids and classes come last, and new categories are left out.
        source: The column of the edges' sources.
        target: That of their targets.
        bipartite: Whether those are two kinds of thing with separate ids, as users and items are.
            The node types then take the two columns' names.
        weight: The column of the edges' weights.
        time: That of their times, as dates or numbers.
        relation: That of their kinds, such as "views" and "buys".
        id: The column of the nodes' ids. If ``bipartite``, one with the type's name will do.
        label: That of their classes, which become ``y`` and ``train_mask``. It may have gaps.
        categorical: Columns of categories, even if they look like numbers.
        text: Columns to split into words, even if they look like categories.
        ignore: Columns to leave out.
        allow_unlisted: Accept ids in ``edges`` that ``nodes`` lacks, as nodes without features.
        exact_ids: Accept ids in ``edges`` that differ only as "Ben" and "ben" do, as two nodes.
        no_label: What stands for a gap among the labels, besides an empty cell.
        decimal: "." or ",", for files in which 1,234 could be either.
        date_format: Such as "%d/%m/%Y", for files in which 01/02/2024 could be either.
        encoding: That of the files, by default UTF-8.
    """
    given = {key: value for key, value in locals().items() if key not in ("edges", "nodes", "like")}
    old = None if like is None else names_of(like)
    options = _read_options(given, old)
    links = Table(edges, "The edge table", options)
    ends = [links.filled(options[end] or end) for end in ("source", "target")]
    values = _edge_values(links)
    types = _node_types(ends, nodes, options, old)
    sources = nodes if isinstance(nodes, dict) else {} if nodes is None else {types[0]: nodes}
    tables = {keyword(k): Table(v, f"The {k} table", options) for k, v in sources.items()}
    _check_columns_exist(given, options, tables, types)
    relations, kinds = _relations(links, old)

    hetero = len(types) > 1 or links.role("relation") is not None
    data, node_names, index = HeteroData() if hetero else Data(), [], []
    for kind, name in enumerate(types):
        linked = ends if len(types) == 1 else [ends[kind]]
        store, before = data[name] if hetero else data, old.types[kind] if old else None
        ids, names = read_node_type(store, name, tables.get(name), links, linked, before)
        index += [find(ids, end) for end in linked]
        node_names.append(names)
    values["edge_index"] = torch.stack(index)
    for kind, name in enumerate(relations):
        store = data[types[0], name, types[-1]] if hetero else data
        for key, value in values.items():
            store[key] = value[..., kinds == kind]
    data[KEY] = Names(tuple(node_names), relations, options)
    return data


def _read_options(given: dict[str, Any], old: Names | None) -> dict[str, Any]:
    """What was given, or else what the earlier tables were read with."""
    options = dict(old.options) if old else dict.fromkeys(given) | {k: [] for k in _COLUMN_LISTS}
    for key, value in given.items():
        if value is None:
            continue
        if key in (*_COLUMN_LISTS, "no_label"):
            value = [keyword(each) for each in ([value] if isinstance(value, str) else value)]
        options[key] = keyword(value) if key in _EDGE_ROLES + _NODE_ROLES else value
    check_choice("decimal", options["decimal"], (None, ".", ","))
    return options


def _edge_values(links: Table) -> dict[str, Tensor]:
    """The weights and the times. No column goes unread unless the user says so."""
    known = [*map(links.role, _EDGE_ROLES), *links.options["ignore"]]
    if unused := [name for name in links.frame if name not in known]:
        raise ValueError(
            f"{links.title}: say what the column {unused[0]!r} is, with weight={unused[0]!r}, "
            f"time= or relation=, or leave it out with ignore={unused}"
        )
    values = {}
    if name := links.role("weight"):
        weight = links.numbers(name)
        links.refuse(links[name], ~(weight >= 0), "must be a number of 0 or more")
        values["edge_weight"] = to_tensor(weight, torch.float32)
    if name := links.role("time"):
        first = keywords(links[name].head(100))
        is_number = is_numeric_dtype(links[name]) or any(
            to_numbers(first, sign).notna().any() for sign in ".,"
        )
        time = links.numbers(name) if is_number else links.dates(name)
        links.refuse(links[name], time.isna(), "is missing: fill it in, or delete the row")
        values["edge_time"] = to_tensor(time)
    return values


def _node_types(
    ends: list[pd.Series], nodes: Any, options: dict[str, Any], old: Names | None
) -> tuple[str, ...]:
    names, bipartite = (str(ends[0].name), str(ends[1].name)), options["bipartite"]
    if names[0] == names[1]:
        raise ValueError(f"'source' and 'target' are both {names[0]!r}: name two columns")
    if bipartite is None and not old and nodes is None and names != ("source", "target"):
        raise ValueError(
            f"Say whether {names[0]!r} and {names[1]!r} are two kinds of thing with separate ids, "
            "as users and items are (bipartite=True), or one kind (bipartite=False)"
        )
    if old:
        types = tuple(each.name for each in old.types)
    else:
        types = names if bipartite or (bipartite is None and isinstance(nodes, dict)) else ("node",)
    if nodes is not None and isinstance(nodes, dict) != (len(types) > 1):
        form = f"a dict with keys from {list(types)}" if len(types) > 1 else "one table"
        raise ValueError(f"With bipartite={len(types) > 1}, 'nodes' must be {form}")
    return types


def _check_columns_exist(
    given: dict[str, Any],
    options: dict[str, Any],
    tables: dict[str, Table],
    types: tuple[str, ...],
) -> None:
    """A misspelt option would have no effect."""
    if not set(tables) <= set(types):
        raise ValueError(f"The keys of 'nodes' must be from {list(types)} (got {list(tables)})")
    columns = sorted({name for table in tables.values() for name in table.frame})
    for key in ("id", "label", "categorical", "text"):
        named = [options[key]] if key in _NODE_ROLES else options[key]
        if given[key] is not None and not set(named) <= set(columns):
            raise ValueError(f"'{key}' names {named}, but the columns of 'nodes' are {columns}")


def _relations(links: Table, old: Names | None) -> tuple[tuple[str, ...], Tensor]:
    """Their names, and each edge's."""
    name = links.role("relation")
    kinds = links.spelt_alike(links.filled(name)) if name else pd.Series("to", links.frame.index)
    relations = old.relations if old else tuple(sorted(kinds.unique()))
    problem = f"is not among the model's {list(relations)}: leave it out, or build a new model"
    links.refuse(kinds.rename(name or "relation"), ~kinds.isin(relations), problem)
    return relations, find(pd.Index(relations), kinds)
