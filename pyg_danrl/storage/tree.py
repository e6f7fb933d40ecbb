"""A model's state is a tree of dataclasses, containers and tensors. This flattens and moves it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any

import torch
from torch import Tensor

STRUCTURE = "structure"  # The key of the JSON text that describes the tree, as a tensor of bytes.


def flatten(tree: dict[str, Any]) -> dict[str, Tensor]:
    """The tensors of ``tree``, each under its path, and all the rest under ``STRUCTURE``."""
    tensors: dict[str, Tensor] = {}

    def describe(value: Any, path: str) -> Any:
        def children(items: Mapping[Any, Any]) -> dict[str, Any]:
            return {key: describe(item, f"{path}/{key}") for key, item in items.items()}

        if isinstance(value, Tensor):
            tensors[path[1:]] = value.detach()
            return {"tensor": path[1:]}
        if is_dataclass(value):
            return {"class": type(value).__name__, "fields": children(_fields(value))}
        if isinstance(value, dict):
            return {"dict": children(value)}
        if isinstance(value, list | tuple):
            kind = "list" if isinstance(value, list) else "tuple"
            return {kind: list(children(dict(enumerate(value))).values())}
        return value.item() if hasattr(value, "item") else value  # NumPy's numbers.

    text = json.dumps(describe(tree, ""), separators=(",", ":"))
    return tensors | {STRUCTURE: torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)}


def unflatten(tensors: Mapping[str, Tensor], classes: Mapping[str, type]) -> dict[str, Any]:
    """The tree that was flattened. It can hold no dataclass but those in ``classes``."""

    def build(value: Any) -> Any:
        match value:
            case {"tensor": path}:
                return tensors[path]
            case {"class": name, "fields": items}:
                return classes[name](**build({"dict": items}))
            case {"dict": items}:
                return {key: build(item) for key, item in items.items()}
            case {"list": items}:
                return list(map(build, items))
            case {"tuple": items}:
                return tuple(map(build, items))
        return value

    return build(json.loads(tensors[STRUCTURE].cpu().numpy().tobytes()))


def map_tensors(function: Callable[[Tensor], Tensor], tree: Any) -> Any:
    """A copy of ``tree`` with ``function`` applied to each tensor."""
    if isinstance(tree, Tensor):
        return function(tree)
    if is_dataclass(tree) and not isinstance(tree, type):
        return replace(tree, **map_tensors(function, _fields(tree)))
    if isinstance(tree, dict):
        return {key: map_tensors(function, item) for key, item in tree.items()}
    if type(tree) in (list, tuple):
        return type(tree)(map_tensors(function, item) for item in tree)
    return tree


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(value)}
