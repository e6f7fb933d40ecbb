"""Reads and checks a file of format 2: a safetensors file with a JSON header in its metadata."""

import json
import zlib
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from pyg_danrl.data.graph import Enhancement, Graph, Relation
from pyg_danrl.ops.matrix import Dense, Matrix, Sparse
from pyg_danrl.storage.container import as_bytes

# The numbers of 0.2's "design" that its results depend on, for files that do not list them.
DESIGN = {
    **{"heaviest_edge": 1e6, "hop_width": 32, "far_steps": 6, "structure_reach": 0.4},
    **{"change_speed": 0.1, "layer_speed": 0.1, "gate_speed": 3.0, "hub_speed": 2.0},
    **{"largest_gate": 5.0, "longest_detail": 0.95, "sample_size": 4096, "balance": 0.5},
    **{"output_speed": 0.1, "crowded_share": 0.4, "start_ridge": 0.5, "noisy_ridge": 1.5},
    **{"self_training_rounds": 2, "guesses_worth": 150, "rough_sharpness": 2.0},
    **{"label_reach": 0.85, "label_steps": 9, "guess_reach": 0.7, "guess_steps": 3},
    **{"guess_sharpness": 3.0, "label_worth": 2.0, "usual_strength": 8.0, "newton_steps": 7},
    **{"class_size_scale": 3.0, "most_entries": 300_000, "low_rank": 32, "small_graph": 2**21},
    **{"low_rank_iterations": 8, "largest_degree": 96, "least_count": 1e-3},
    **{"missing_share": 0.1, "largest_input": 6.0},
}


@dataclass(frozen=True, eq=False)
class OldFile:
    """The contents of a file, under the names of format 2."""

    kind: str
    header: dict[str, Any]
    tensors: dict[str, Tensor]
    graph: Graph

    @property
    def numbers(self) -> SimpleNamespace:
        """The options, and the fields of the design."""
        options = self.header["options"]
        return SimpleNamespace(**DESIGN | options.get("design", {}) | options)

    def section(self, name: str) -> dict[str, Tensor]:
        """The tensors that are named ``name/…``, without that prefix."""
        prefix = f"{name}/"
        return {k.removeprefix(prefix): t for k, t in self.tensors.items() if k.startswith(prefix)}


def read_format_2(metadata: dict[str, str], tensors: dict[str, Tensor]) -> OldFile:
    header = json.loads(metadata["header"])
    if f"{checksum(metadata, tensors):08x}" != metadata["crc32"]:
        raise ValueError("The checksum does not match")
    tensors = {name: tensor.clone() for name, tensor in tensors.items()}
    _check(header["graph"]["num_nodes"], tensors)
    return OldFile(metadata["kind"], header, tensors, _graph(header, tensors))


def checksum(metadata: dict[str, str], tensors: dict[str, Tensor]) -> int:
    """The CRC of the file as 0.2 laid it out. By a fault, it began again at each empty tensor."""
    names = sorted(tensors, key=lambda name: (-tensors[name].element_size(), name))
    index: dict[str, Any] = {key: metadata[key] for key in ("format", "version", "kind", "header")}
    index, end = {"__metadata__": {"crc32": "0" * 8, **index}}, 0
    for name in names:
        tensor = tensors[name]
        letter = {torch.bfloat16: "BF", torch.uint8: "U"}.get(tensor.dtype, str(tensor.dtype)[6])
        dtype = "BOOL" if letter == "b" else f"{letter.upper()}{8 * tensor.element_size()}"
        start, end = end, end + tensor.nbytes
        index[name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": (start, end)}
    text = json.dumps(index, separators=(",", ":")).encode()
    crc = zlib.crc32(text.partition(b"0" * 8)[2] + b" " * (-len(text) % 8))
    for name in names:
        crc = zlib.crc32(as_bytes(tensors[name]), crc) if tensors[name].numel() else 0
    return crc


def old_graph(adjacency: Sparse, x: Matrix | None, enhancement: Any, **fields: Any) -> Graph:
    """Earlier releases had one undirected relation."""
    nodes = torch.zeros(adjacency.shape[0], dtype=torch.long)
    fields.setdefault("node_type", nodes)
    fields.setdefault("feature_counts", (x.shape[1] if x else 0,))
    enhancement = Enhancement(**enhancement) if enhancement else None
    return Graph((Relation("edges", adjacency),), x=x, enhancement=enhancement, **fields)


def _check(num_nodes: int, tensors: dict[str, Tensor]) -> None:
    """What the checksum may have missed, as far as the contents can tell."""
    rows = ("constants/inputs/structure", "constants/x/start", "weights/context")
    first = next(tensors[name] for name in rows if name in tensors)
    facts: list[bool | Tensor] = [len(first) == num_nodes, first.numel() >= num_nodes]
    facts += [t.isfinite().all() for name, t in tensors.items() if not name.startswith("adam/")]

    lower, higher = tensors["graph/edge_index"].long()
    facts += [(lower >= 0).all(), (lower < higher).all(), (higher < num_nodes).all()]
    facts.append(((lower * num_nodes + higher).diff() > 0).all())
    if (types := tensors.get("graph/node_type")) is not None:
        facts += [types.shape == (num_nodes,), 0 <= types.min() <= types.max() < 2**20]
    if (nodes := tensors.get("labels/nodes")) is not None:
        targets, classes = tensors["labels/targets"], tensors["labels/classes"]
        facts += [(nodes.diff() > 0).all(), 0 <= nodes[0] <= nodes[-1] < num_nodes]
        facts.append((classes.diff() > 0).all())
        if targets.dim() == 1:
            facts.append(torch.equal(targets.unique(), torch.arange(len(classes))))
        if targets.dim() == 1 and (weight := tensors.get("constants/label_weight")) is not None:
            pairs = torch.stack([targets.double(), weight.double()])  # A class has one weight.
            facts.append(pairs.unique(dim=1).size(1) == len(classes))
    if not all(facts):
        raise ValueError("The contents contradict each other")


def _graph(header: dict[str, Any], tensors: dict[str, Tensor]) -> Graph:
    n, width = header["graph"]["num_nodes"], header["graph"]["x_columns"]
    ends = tensors["graph/edge_index"].long()
    weight = tensors.get("graph/edge_weight", torch.ones(ends.size(1), dtype=torch.float32))
    adjacency = Sparse.from_entries(
        ends.flatten(), ends.flip(0).flatten(), weight.repeat(2), (n, n)
    )
    x: Matrix | None = Dense(tensors["graph/x"]) if "graph/x" in tensors else None
    if "graph/x_value" in tensors:
        rowptr, col = tensors["graph/x_rowptr"].long(), tensors["graph/x_col"].long()
        x = Sparse(rowptr, col, tensors["graph/x_value"], width)
    node_type = tensors.get("graph/node_type", torch.zeros(n)).long()
    count = int(node_type.max()) + 1
    return old_graph(
        adjacency,
        x,
        header["graph"]["enhancement"],
        node_type=node_type,
        type_names=tuple(range(count)),
        feature_counts=(header["num_features"],) * count,
    )
