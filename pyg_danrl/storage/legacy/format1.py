"""Turns the contents of a format-1 file into those of format 2.

The published models keep their weights. Of the others, only the results are carried over.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.functional import normalize

from pyg_danrl.data.graph import Graph
from pyg_danrl.ops.matrix import Dense, Sparse
from pyg_danrl.storage.legacy.format2 import OldFile, old_graph
from pyg_danrl.transforms.enhanced_adjacency import EnhancedAdjacency

Tensors = dict[str, Tensor]

_DAMPING, _LATER_SPEED = 0.97, 1 / 16
_CONTEXT_SCALE = 100  # The context table was stored divided by this.


def read_format_1(payload: dict[str, Any]) -> OldFile:
    packed, options, state = payload["graph"], payload["options"], payload["state"]
    x = packed["x"] and (
        Dense(packed["x"]["dense"]) if "dense" in packed["x"] else _sparse(packed["x"])
    )
    graph = old_graph(_sparse(packed["adjacency"]).to(torch.float32), x, packed["enhancement"])
    if graph.adjacency.num_cols != graph.num_nodes:
        raise ValueError("The adjacency is not square")
    if payload["kind"] == "MMDW":
        published = not options["spread"]
        tensors = (_factors(state) if published else _mmdw_results(options, state)) | _labels(state)
    else:
        published = not (options["spectral"] or options["temperature"] or options["tie_context"])
        tensors = _layers(graph, state) if published else _danrlane_results(graph, options, state)
    header = {"method": "paper" if published else "codes", "options": options}
    header |= {"history": payload["history"], **payload["extras"]}
    return OldFile(payload["kind"], header, tensors, graph)


def _layers(graph: Graph, state: Tensors) -> Tensors:
    """The same weights, in format 2's terms, which are better to go on training in."""
    weights = {"weights/context": _CONTEXT_SCALE * state["context.weight"]}
    for part in ("encoder", "decoder"):
        for number, (weight, bias) in enumerate(_affine_maps(state, part)):
            weights[f"weights/{part}/{number}/weight"] = weight
            weights[f"weights/{part}/{number}/bias"] = bias

    first = weights["weights/encoder/0/weight"]
    r, leading = EnhancedAdjacency(graph), torch.ones(len(first), 1, dtype=torch.float32)
    for _ in range(10):
        leading = normalize(r @ leading, dim=0)
    damped = (_DAMPING**0.5 * leading).to(first)
    d = damped.double()  # The weight is V - d dᵀ V. Solve that for V.
    first += (d @ (d.T @ first.double()) / (1 - d.T @ d)).to(first)
    speeds = first.new_ones(len(_affine_maps(state, "encoder")))
    for number in range(1, len(speeds)):
        speeds[number] = _LATER_SPEED
        weights[f"weights/encoder/{number}/weight"] /= _LATER_SPEED
    return weights | {"constants/encoder/speeds": speeds, "constants/encoder/damped": damped}


def _danrlane_results(graph: Graph, options: dict[str, Any], state: Tensors) -> Tensors:
    z: Any = state["rows.codes"] if options["spectral"] else EnhancedAdjacency(graph, torch.float64)
    for weight, bias in _affine_maps(state, "encoder"):
        z = getattr(functional, options["activation"])(z @ weight + bias)
        if options["spectral"] and options["activation"] == "sigmoid":
            z = 4 * z - 2
    return {"carried/embeddings": normalize(z) if options["temperature"] else z}


def _affine_maps(state: Tensors, part: str) -> list[tuple[Tensor, Tensor]]:
    """Each layer's weight and bias. Some were stored as ``start + pace * change``."""
    maps: list[tuple[Tensor, Tensor]] = []
    while f"{part}.{len(maps)}.change" in state:
        layer = f"{part}.{len(maps)}"
        weight, bias = state[f"{layer}.change"], state[f"{layer}.bias_change"]
        if (pace := state.get(f"{layer}.pace")) is not None:
            weight, bias = state[f"{layer}.start"] + pace * weight, pace.min() * bias
        maps.append((weight, bias))
    return maps


def _factors(state: Tensors) -> Tensors:
    tensors = {"weights/svm/weight": state["weight"]}
    for name in "xy":
        tensors[f"constants/{name}/start"] = table = _table(state, name)
        tensors[f"weights/{name}/change"] = torch.zeros_like(table)
    return tensors


def _mmdw_results(options: dict[str, Any], state: Tensors) -> Tensors:
    z, weight = normalize(_table(state, "x")), state["weight"]
    if options["eta"]:  # Each node was moved along the classes' directions, by its shares.
        centred = weight.double() - weight.double().mean(dim=0)
        gram = centred @ centred.T
        gram.diagonal().add_(1e-3 * gram.diagonal().mean() + 1e-12)
        directions = torch.linalg.solve(gram, centred)
        directions /= directions.norm(dim=1).median().clamp(min=1e-12)
        z = normalize(z + state["shares"] @ directions.to(z))
    return {"carried/embeddings": z} | ({"carried/svm_weight": weight} if weight.any() else {})


def _table(state: Tensors, name: str) -> Tensor:
    return state[f"{name}.start"] + state[f"{name}.pace"] * state[f"{name}.change.weight"]


def _labels(state: Tensors) -> Tensors:
    nodes, targets = state["targets"].nonzero().T.contiguous()
    labels = {"labels/nodes": nodes, "labels/targets": targets, "labels/classes": state["classes"]}
    return labels if len(nodes) else {}


def _sparse(packed: dict[str, Any]) -> Sparse:
    value, col, rowptr = packed["csr"]
    height, width = packed["shape"]
    if rowptr.shape != (height + 1,) or rowptr[-1] != len(col) or (col >= width).any():
        raise ValueError("A matrix does not have the size that it claims")
    row = torch.repeat_interleave(rowptr.long().diff())
    return Sparse.from_entries(row, col.long(), value, (height, width))
