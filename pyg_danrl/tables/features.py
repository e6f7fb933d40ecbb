"""Turns the columns of a node table into features, in the same way every day."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from pandas.api.types import is_bool_dtype, is_numeric_dtype
from torch import Tensor

from pyg_danrl.tables.table import Table, keywords, to_tensor

MAX_VALUES = 10_000  # The commonest categories or words that a column keeps.
MAX_DENSE_WIDTH = 64  # A wider x is sparse, unless it holds only numbers.

# Also "$5", "12%" and "31 kg", which must get an error and not become categories. Not "2nd".
_AMOUNT = r"\W{0,3}\d[\d\s.,']*(?:e[+-]?\d+)?(?:\W|(?!st|nd|rd|th)[a-z]{1,3})?"
_DATE = (
    r"\d{1,4}[./-]\d\d?[./-]\d{1,4}(?:[ t,].*)?"
    r"|(?:\d\d?[ -][a-z]{3,9}|[a-z]{3,9} \d\d?,)[ -]\d{4}.*"
)


def choose_encodings(
    table: Table, columns: list[str], old: dict[str, dict[str, Any]] | None
) -> dict[str, dict[str, Any]]:
    """How to encode each column. An earlier table's choices stay."""
    if old is None:
        return {name: _choose_encoding(table, name) for name in columns}
    ignored = set(table.options["ignore"])
    if changed := set(columns) ^ (old.keys() - ignored):
        raise ValueError(
            f"{table.title} must have the model's columns {list(old)} (got {columns}): pass "
            f"ignore={sorted(changed | ignored)} to go without, or build a new model"
        )
    return old


def _choose_encoding(table: Table, name: str) -> dict[str, Any]:
    """A column's kind, with the value for its gaps or else its vocabulary."""
    kind = _kind(table, name)
    if kind in ("number", "date"):
        values = _amounts(table, name, kind).dropna()
        return {"kind": kind, "median": float(values.median()) if len(values) else 0.0}
    counts = _tokens(table, name, kind).value_counts()
    common = counts[counts > counts.iloc[MAX_VALUES]] if len(counts) > MAX_VALUES else counts
    return {"kind": kind, "values": sorted(common.index)}


def encode(
    table: Table, encodings: dict[str, dict[str, Any]], nodes: Tensor, num_nodes: int
) -> Tensor | None:
    """``x``, given each row's node. A node without a row gets zeros, which mean "missing"."""
    rows, columns, values, width = [], [], [], 0
    for name, encoding in encodings.items():
        absent = name in table.options["ignore"]
        if "median" in encoding:
            amounts = np.nan if absent else _amounts(table, name, encoding["kind"])
            cells = pd.Series(amounts, table.frame.index, float).fillna(encoding["median"])
            places = np.zeros(len(cells), dtype=np.int64)
        else:
            tokens = pd.Series() if absent else _tokens(table, name, encoding["kind"])
            places = pd.Index(encoding["values"]).get_indexer(tokens)
            cells, places = pd.Series(1.0, tokens.index[places >= 0]), places[places >= 0]
        rows.append(nodes[torch.tensor(table.frame.index.get_indexer(cells.index))])
        columns.append(width + torch.tensor(places))
        values.append(to_tensor(cells, torch.float32))
        width += len(encoding.get("values", [0]))
    if width == 0:
        return None
    index, size = torch.stack([torch.cat(rows), torch.cat(columns)]), (num_nodes, width)
    x = torch.sparse_coo_tensor(index, torch.cat(values), size, check_invariants=False)
    return x.to_dense() if width <= max(MAX_DENSE_WIDTH, len(encodings)) else x.coalesce()


def _kind(table: Table, name: str) -> str:
    """What the user said, or else what most of the cells look like."""
    column = table[name]
    if name in table.options["text"]:
        return "text"
    if name in table.options["categorical"] or column.dtype == "category" or is_bool_dtype(column):
        return "categorical"
    if is_numeric_dtype(column) or column.dtype.kind in "mM":
        return "number" if is_numeric_dtype(column) else "date"
    counts = keywords(column).value_counts().drop("", errors="ignore")

    def mostly(pattern: str) -> bool:
        return 2 * counts[counts.index.str.fullmatch(pattern)].sum() > counts.sum()

    if counts.empty or mostly(_DATE) or mostly(_AMOUNT):
        return "date" if len(counts) and mostly(_DATE) else "number"
    phrases = 2 * len(counts) > counts.sum() and mostly(r"(?s).*[\s,;].*")
    return "text" if phrases or any("|" in cell for cell in counts.index) else "categorical"


def _amounts(table: Table, name: str, kind: str) -> pd.Series:
    fix = f"write it as 1234.5, or pass categorical=[{name!r}] if the column holds codes"
    return table.dates(name) if kind == "date" else table.numbers(name, fix)


def _tokens(table: Table, name: str, kind: str) -> pd.Series:
    """Each row's category, or its words, under the row's number."""
    cells = keywords(table[name])
    cells = cells[cells != ""]
    return cells.str.findall(r"\w+").explode().dropna() if kind == "text" else cells
