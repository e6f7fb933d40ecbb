"""Data, protocols and table printing for the benchmarks."""

import argparse
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch_geometric import seed_everything
from torch_geometric.data import Data
from torch_geometric.datasets import AttributedGraphDataset, Planetoid

from pyg_danrl import DANRLANE
from pyg_danrl.evaluation import class_scores, link_scores, split_edges

ROOT = Path(os.environ.get("PYG_DANRL_DATA", "data"))
PLANETOID = ["Cora", "CiteSeer", "PubMed"]
GRAPHS = [*PLANETOID, "Facebook", "Flickr", "Wiki", "Chameleon"]
LINKS, CLASSES = "link_prediction", "node_classification"
FIRST_SEED = 1000  # No default was chosen on these.

Embedder = Callable[[Data], Tensor]


def arguments(description: str | None, datasets: list[str], seeds: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--datasets", nargs="+", default=datasets)
    parser.add_argument("--seeds", type=int, default=seeds)
    return parser


def load(name: str) -> Data:
    if name == "Chameleon":
        f = np.load(ROOT / "other/chameleon.npz")
        x = sp.csr_array((f["x_data"], f["x_indices"], f["x_indptr"]), tuple(f["x_shape"]))
        return Data(*map(torch.from_numpy, (x.toarray(), f["edge_index"])), y=torch.tensor(f["y"]))
    if name in PLANETOID:
        data = Planetoid(str(ROOT / "Planetoid"), name)[0]
    else:
        data = AttributedGraphDataset(str(ROOT / "AttributedGraph"), name)[0]
    return Data(x=data.x, edge_index=data.edge_index, y=data.y)


def tasks(data: Data) -> list[str]:
    return [LINKS, CLASSES] if data.y.dim() == 1 else [LINKS]


def ours(data: Data) -> Tensor:
    return DANRLANE(data).fit(progress=False)()


def with_mask(data: Data, ratio: float) -> Data:
    """A copy with a random training mask, and no label outside it."""
    mask = torch.randperm(data.num_nodes) < ratio * data.num_nodes
    return data.clone().update({"train_mask": mask, "y": data.y.where(mask, -1)})


def run(embed: Embedder, data: Data, task: str, seeds: int) -> np.ndarray:
    """A row for each seed: AUC and average precision, or micro- and macro-F1; then seconds."""
    rows = []
    for seed in range(FIRST_SEED, FIRST_SEED + seeds):
        seed_everything(seed)
        split = split_edges(data) if task == LINKS else None
        train = split.train if split else with_mask(data, 0.3)
        start = time.perf_counter()
        z = embed(train).detach()
        seconds = time.perf_counter() - start
        if split:
            scores = link_scores(z, split.positive, split.negative)
        else:
            scores = class_scores(z, data.y, train_mask=train.train_mask)
        rows.append([*scores, seconds])
    return np.array(rows)


def percent(values: Iterable[float]) -> str:
    values = 100 * np.array(list(values))
    return f"{values.mean():.1f}" + (f" ± {values.std(ddof=1):.1f}" if len(values) > 1 else "")


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells: object) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))
