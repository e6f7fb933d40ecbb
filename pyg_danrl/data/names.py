"""What a graph from tables remembers of them: the user's ids, columns, classes and relations."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

KEY = "table_names"  # The attribute of a Data or HeteroData that holds them.
_READ_AGAIN = "pass read_tables(..., like=model), which numbers today's tables as the model does"


@dataclass(frozen=True, eq=False)
class NodeNames:
    """Those of one node type. Later tables only append to its ids and classes."""

    name: str
    ids: Tensor  # From pack_ids(), so that a million cost one tensor.
    integer_ids: bool  # Whether they came as integers, and so go back as such.
    features: dict[str, dict[str, Any]]  # How each column is encoded, by its name.
    classes: tuple[str, ...] = ()
    integer_classes: bool = False


@dataclass(frozen=True, eq=False)
class Names:
    """The way from a graph's numbers back to the tables, and from later tables to the numbers."""

    types: tuple[NodeNames, ...]
    relations: tuple[str, ...]
    options: dict[str, Any]  # Those of read_tables().


def pack_ids(ids: list[str]) -> Tensor:
    """UTF-8, with a NUL after each id."""
    return torch.frombuffer(bytearray("\0".join([*ids, ""]).encode()), dtype=torch.uint8)


def unpack_ids(packed: Tensor) -> list[str]:
    return packed.cpu().numpy().tobytes().decode().split("\0")[:-1]


def read_names(data: Any, node_type: Tensor, hetero: bool) -> Names | None:
    """The names that ``data`` carries, if they still fit its nodes."""
    if (names := getattr(data, KEY, None)) is None:
        return None
    counts = node_type.bincount().tolist() if hetero else [len(node_type)]
    if (had := [int((t.ids == 0).sum()) for t in names.types]) != counts:
        raise ValueError(
            f"'data' has {counts} nodes, but its tables had {had}, so their ids no longer "
            f"fit: change the tables and read them again, or `del data.{KEY}`"
        )
    return names


def check_names_continue(old: Names | None, data: Any) -> None:
    """Refuse a later graph in which a number has come to stand for something else."""
    new = getattr(data, KEY, None)
    if old is None and new is None:
        return
    if old is None:
        raise ValueError(
            "'data' comes from tables and the model does not, so their ids cannot be matched: "
            f"build a new model, or `del data.{KEY}` if the nodes are numbered alike"
        )
    if new is None:
        raise ValueError(f"The model comes from tables, and 'data' does not: {_READ_AGAIN}")
    pairs = list(zip(old.types, new.types, strict=False))
    continues = {
        "node types": [t.name for t in old.types] == [t.name for t in new.types],
        "node ids": all(a.ids.cpu().equal(b.ids[: len(a.ids)].cpu()) for a, b in pairs),
        "feature columns": all(a.features == b.features for a, b in pairs),
        "classes": all(a.classes == b.classes[: len(a.classes)] for a, b in pairs),
        "relations": old.relations == new.relations,
    }
    if changed := [name for name, same in continues.items() if not same]:
        raise ValueError(f"'data' and the model differ in their {changed[0]}: {_READ_AGAIN}")


def names_of(holder: Any) -> Names:
    """Those of a model, or of a ``Data`` or ``HeteroData``."""
    is_model = isinstance(holder, torch.nn.Module)
    names = holder.graph.names if is_model else getattr(holder, KEY, None)
    if names is None:
        raise ValueError(
            f"This {type(holder).__name__} has no ids of its own: build it from read_tables()"
        )
    return names
