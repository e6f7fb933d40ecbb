"""The file format of saved models: one versioned dictionary of tensors and plain values."""

import os
import uuid
import zipfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from pyg_danrl.graph import Array, Enhancement, Graph

FORMAT = "pyg-danrl"
VERSION = 1


def write_model(path: str | os.PathLike, kind: str, graph: Graph, **contents: Any) -> None:
    """Write beside ``path`` and rename, so that a failure leaves any earlier file whole."""
    payload = {"format": FORMAT, "version": VERSION, "kind": kind, **contents}
    payload["graph"] = {
        "adjacency": _pack(graph.adjacency),
        "x": None if graph.x is None else _pack(graph.x),
        "enhancement": graph.enhancement and asdict(graph.enhancement),
    }
    path = Path(path).resolve()
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            torch.save(_plain(payload), file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_model(path: str | os.PathLike, kind: str) -> tuple[Graph, dict[str, Any]]:
    with open(path, "rb") as file:
        try:
            if damaged := zipfile.ZipFile(file).testzip():  # torch skips the checksums.
                raise zipfile.BadZipFile(damaged)
            file.seek(0)
            payload = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # A damaged file can raise nearly anything.
            raise ValueError(
                f"'{path}' is truncated, damaged or not a pyg-danrl model: "
                "copy it again, or write it with model.save()"
            ) from error
    if not isinstance(payload, dict) or payload.get("format") != FORMAT:
        raise ValueError(
            f"'{path}' is not a pyg-danrl model: load() reads the files of model.save(), "
            "and model.load_state_dict() takes a state_dict"
        )
    if payload["version"] > VERSION:
        raise ValueError(
            f"'{path}' has the newer format version {payload['version']}, and this release "
            f"reads up to {VERSION}: upgrade pyg-danrl"
        )
    if payload["kind"] != kind:
        raise ValueError(f"'{path}' holds a {payload['kind']}: use {payload['kind']}.load()")
    adjacency, x, settings = (payload["graph"][key] for key in ("adjacency", "x", "enhancement"))
    graph = Graph(_unpack(adjacency), x and _unpack(x), settings and Enhancement(**settings))
    return graph, payload


def _pack(array: Array) -> dict[str, Any]:
    if isinstance(array, np.ndarray):
        return {"dense": torch.from_numpy(array)}
    parts = (array.data, array.indices, array.indptr)
    return {"csr": [torch.from_numpy(part) for part in parts], "shape": array.shape}


def _unpack(packed: dict[str, Any]) -> Array:
    if "dense" in packed:
        return packed["dense"].numpy()
    return sp.csr_array(tuple(part.numpy() for part in packed["csr"]), shape=packed["shape"])


def _plain(value: Any) -> Any:
    """Turn NumPy scalars, which ``weights_only`` would refuse to read back, into Python's."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_plain, value))
    return value.item() if isinstance(value, np.generic) else value
