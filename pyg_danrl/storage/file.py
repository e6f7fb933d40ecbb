"""Writes and reads model files.

Format 4 is a safetensors file of one flattened tree: the name of the model's class, its
``state()``, its ``weights()`` and its ``results()``. Nothing in it is pickled.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

import safetensors.torch

from pyg_danrl.checks import check_options
from pyg_danrl.nn.base import Model
from pyg_danrl.storage.atomic import write_atomically
from pyg_danrl.storage.container import CHECKSUM, pack, read_metadata, unpack
from pyg_danrl.storage.legacy.archive import read_archive
from pyg_danrl.storage.legacy.format1 import read_format_1
from pyg_danrl.storage.legacy.format2 import read_format_2
from pyg_danrl.storage.legacy.format3 import upgrade_weights
from pyg_danrl.storage.legacy.models import present_model
from pyg_danrl.storage.tree import flatten, unflatten

VERSION = 4
METADATA = {"format": "pyg-danrl", "version": str(VERSION)}


class _Classes(dict[str, Any]):
    """A file can name the package's own dataclasses and models, and nothing else."""

    def __missing__(self, name: str) -> Any:
        for module in [m for key, m in sys.modules.copy().items() if key.startswith("pyg_danrl.")]:
            found = vars(module).get(name)
            if not isinstance(found, type) or found.__module__ != module.__name__:
                continue
            if is_dataclass(found) or issubclass(found, Model):
                return found
        raise KeyError(name)


STATE_CLASSES = _Classes()


class _Refusal(ValueError):
    """The file is whole, but this call cannot open it."""


def write_model(path: str | os.PathLike, model: Model) -> None:
    # A user's subclass is saved as the package's class that it extends.
    own = next(cls for cls in type(model).__mro__ if cls.__module__.startswith("pyg_danrl."))
    tree: dict[str, Any] = {**METADATA, "class": own.__name__, "state": model.state()}
    tree |= {"results": model.results(), "weights": model.weights()}
    write_atomically(path, pack(flatten(tree), METADATA))


def read_model(path: str | os.PathLike, kind: str) -> Any:
    """Read a model of this ``kind`` onto the CPU, from a file of any format."""
    content = Path(path).read_bytes()
    with _reading(path):
        if content.startswith(b"PK\x03\x04"):
            payload = read_archive(content)
            _check_format(payload)
            _check_kind(payload["kind"], kind)
            return present_model(read_format_1(payload))
        metadata, stored = read_metadata(content), safetensors.torch.load(content)
        del content
        if CHECKSUM not in stored:
            _check_format(metadata)
            old = read_format_2(metadata, stored)
            _check_kind(old.kind, kind)
            return present_model(old)
        if metadata.get("format") == METADATA["format"]:  # A newer tree may not be readable.
            _check_format(metadata)
        tree = unflatten(unpack(stored), STATE_CLASSES)
        _check_format(tree)
        # Another program may drop or replace the metadata, but only damage changes a part of it.
        if sum(metadata.get(key) == tree[key] for key in METADATA) == 1:
            raise ValueError(f"The metadata is {metadata}")
        model_class = STATE_CLASSES[tree["class"]]
        _check_kind(model_class.kind, kind)
        _check_sizes(tree["state"])
        upgrade_weights(tree["weights"], tree["state"])
        return model_class.restored(tree["state"], tree["weights"], tree["results"])


@contextmanager
def _reading(path: str | os.PathLike) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except _Refusal as refusal:
        raise ValueError(f"'{os.fspath(path)}' {refusal}") from None
    except Exception as error:  # A damaged file can raise nearly anything.
        raise ValueError(
            f"'{os.fspath(path)}' is truncated, damaged or not a pyg-danrl model: "
            "copy it again, or write it with model.save()"
        ) from error


def _check_format(metadata: dict[str, Any]) -> None:
    if metadata.get("format") != METADATA["format"]:
        raise _Refusal(
            "is damaged or not a pyg-danrl model: load() reads the files of model.save(), and "
            "model.load_state_dict() takes a state_dict"
        )
    if (version := int(metadata["version"])) > VERSION:
        raise _Refusal(
            f"has the newer format version {version}, unless it is damaged, and this release "
            f"reads up to {VERSION}: upgrade pyg-danrl"
        )


def _check_kind(found: str, wanted: str) -> None:
    if found != wanted:
        raise _Refusal(f"holds a {found}: use {found}.load()")


def _check_sizes(state: dict[str, Any]) -> None:
    """Nothing is allocated for a size that the file merely claims."""
    graph = state["graph"]
    check_options(state["options"])
    for matrix in (relation.matrix for relation in graph.relations):
        if matrix.rowptr.shape != (graph.num_nodes + 1,) or matrix.num_cols != graph.num_nodes:
            raise ValueError("A relation does not have the graph's size")
