"""Numbers the nodes of one type, and reads their features and labels."""

from dataclasses import replace
from typing import Any

import pandas as pd
import torch
from pandas.api.types import infer_dtype
from torch import Tensor

from pyg_danrl.data.names import NodeNames, pack_ids, unpack_ids
from pyg_danrl.tables.features import choose_encodings, encode
from pyg_danrl.tables.table import MISSING, Table, as_text, each_distinct, keyword, to_tensor

_TOTAL = r"(?i)(grand |sub)?(total|sum)s?:?"


def read_node_type(
    store: Any,
    name: str,
    table: Table | None,
    links: Table,
    ends: list[pd.Series],
    old: NodeNames | None,
) -> tuple[pd.Index, NodeNames]:
    """Set the nodes' attributes on ``store``. ``ends`` are their columns in the edge table."""
    listed = [] if table is None else [_listed_ids(table, name, links, ends)]
    known = unpack_ids(old.ids) if old else []
    if not links.options["exact_ids"]:
        _check_spellings(links, ends, [*known, *(listed[0] if listed else ())])
    ids = _extend(known, ends + listed)
    packed, store.num_nodes = pack_ids(ids.tolist()), len(ids)
    names = old or NodeNames(name, packed, _are_integers(links[str(ends[0].name)]), {})
    names = replace(names, ids=packed)
    if table is None:
        if names.features:
            raise ValueError(f"The model reads {list(names.features)}: pass the {name} table too")
        return ids, names

    rows, label = find(ids, listed[0]), table.options["label"] or "label"
    skipped = {listed[0].name, label, *table.options["ignore"]}
    columns = sorted(set(table.frame) - skipped)
    features = choose_encodings(table, columns, old.features if old else None)
    store.x, names = encode(table, features, rows, len(ids)), replace(names, features=features)
    if label in table.frame and label not in table.options["ignore"]:
        labels = _labels(table, label, names.classes)
        classes = _extend(list(names.classes), [labels[labels != ""]])
        store.y = torch.full((len(ids),), -1).index_put_((rows,), find(classes, labels))
        store.train_mask = store.y >= 0
        integers = names.integer_classes if names.classes else _are_integers(table[label])
        names = replace(names, classes=tuple(classes), integer_classes=integers)
    return ids, names


def find(known: pd.Index, names: pd.Series) -> Tensor:
    """Each name's place, or -1."""
    return to_tensor(each_distinct(names, known.get_indexer), torch.long)


def _check_spellings(links: Table, ends: list[pd.Series], known: list[str]) -> None:
    """In the edges, "Ben" beside "ben" would silently become a second node."""
    for end in ends:
        links.spelt_alike(end, known, "pass exact_ids=True if they are two nodes")
        known = [*known, *end.unique()]


def _extend(known: list[str], columns: list[pd.Series]) -> pd.Index:
    """New names come last and sorted, so that the order of the rows does not matter."""
    new = sorted(set().union(*(column.unique() for column in columns)).difference(known))
    new = sorted(new, key=int) if all(map(str.isdecimal, new)) else new
    names = pd.Index(known + new, dtype=object)
    if twin := next((n for n in known + new if n.endswith(".0") and n[:-2] in names), None):
        raise ValueError(
            f"{columns[0].name!r} has both {twin[:-2]!r} and {twin!r}: write whole numbers one way"
        )
    return names


def _are_integers(column: pd.Series) -> bool:
    if infer_dtype(column) == "floating":  # As pandas holds integers with a gap.
        return bool((column.dropna() % 1 == 0).all())
    return infer_dtype(column.drop_duplicates().dropna().tolist()) == "integer"


def _listed_ids(table: Table, name: str, links: Table, ends: list[pd.Series]) -> pd.Series:
    wanted = table.options["id"] or "id"
    ids = table.filled(name if name in table.frame and wanted not in table.frame else wanted)
    table.refuse(ids, ids.duplicated(), "is repeated: give each node one row")
    lone = ids[~ids.isin(pd.concat([end.drop_duplicates() for end in ends]))]
    problem = "looks like a row of totals: delete it, or rename the node"
    table.refuse(lone, lone.str.fullmatch(_TOTAL), problem)
    problem = f"is not in {table.title}: add it there, or pass allow_unlisted=True"
    for end in () if table.options["allow_unlisted"] else ends:
        links.refuse(end, ~end.isin(ids), problem)
    return ids


def _labels(table: Table, name: str, known: tuple[str, ...]) -> pd.Series:
    """Each row's class, or an empty text."""
    labels, gaps = as_text(table[name]), table.options["no_label"]
    words = each_distinct(labels, lambda cells: cells.map(keyword))
    if gaps is None:
        problem = "may be a class or a gap: list the gaps in no_label=[...], which may be empty"
        table.refuse(labels, words.isin(MISSING) & (labels != ""), problem)
    return table.spelt_alike(labels.mask(words.isin(gaps or []), ""), known)
