"""Arguments and data for the Planetoid examples."""

import argparse
import sys
import urllib.request
from pathlib import Path

from torch_geometric.data import Data
from torch_geometric.datasets import Planetoid

from pyg_danrl.synthetic import planted_graph

GENERATED = "a generated graph"


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--dataset", choices=["Cora", "CiteSeer", "PubMed"], help="default: Cora")
    parser.add_argument("--root", default="data/Planetoid", help="where the data sets are kept")
    parser.add_argument("--paper", action="store_true", help="use the published model")
    return parser


def load(dataset: str | None, root: str) -> tuple[str, Data]:
    """Return a name and a graph. Only when no data set was asked for may it be a generated one."""
    name = dataset or "Cora"
    raw = Path(root, name, "raw")
    try:
        if not any(raw.glob("ind.*")):  # PyG's own download would wait for minutes.
            urllib.request.urlopen(f"{Planetoid.url}/ind.{name.lower()}.y", timeout=4).close()
        return name, Planetoid(root, name)[0]
    except OSError as error:
        problem = (
            f"{name} is not under {root} and could not be downloaded ({error}). "
            f"Put the files ind.{name.lower()}.* from {Planetoid.url} into {raw}."
        )
    if dataset:
        sys.exit(problem)
    print(f"{problem}\nUsing {GENERATED} instead.")
    return GENERATED, planted_graph(2000, num_classes=20, homophily=0.9, signal=0.5)
