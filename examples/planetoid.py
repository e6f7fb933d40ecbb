"""Arguments and data for the Planetoid examples."""

import argparse
import sys
import urllib.request
from pathlib import Path

import torch
from torch.nn.functional import normalize
from torch_geometric.data import Data
from torch_geometric.datasets import Planetoid
from torch_geometric.utils import to_undirected

GENERATED = "a generated graph"


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--dataset", choices=["Cora", "CiteSeer", "PubMed"], help="default: Cora")
    parser.add_argument("--root", default="data/Planetoid", help="where the data sets are kept")
    return parser


def load(dataset: str | None, root: str, transform=None) -> tuple[str, Data]:
    """Return a name and a graph. Only when no data set was asked for may it be a generated one."""
    name = dataset or "Cora"
    raw = Path(root, name, "raw")
    try:
        if not any(raw.glob("ind.*")):  # PyG's own download would wait for minutes.
            urllib.request.urlopen(f"{Planetoid.url}/ind.{name.lower()}.y", timeout=4).close()
        return name, Planetoid(root, name, transform=transform)[0]
    except OSError as error:
        problem = (
            f"{name} is not under {root} and could not be downloaded ({error}). "
            f"Put the files ind.{name.lower()}.* from {Planetoid.url} into {raw}."
        )
    if dataset:
        sys.exit(problem)
    print(f"{problem}\nUsing {GENERATED} instead.")
    return GENERATED, transform(generate()) if transform else generate()


def generate(num_nodes: int = 1000, num_words: int = 300, num_classes: int = 5) -> Data:
    """Papers at random points of a sphere of topics. Each cites papers and uses words nearby."""
    sizes = (num_nodes, num_words, num_classes)
    papers, words, fields = (normalize(torch.randn(size, 4)) for size in sizes)
    closeness = (papers @ papers.T).fill_diagonal_(-torch.inf)
    cited = (60 * closeness).softmax(dim=1).multinomial(3)
    citing = torch.arange(num_nodes).repeat_interleave(3)
    used = (8 * papers @ words.T).softmax(dim=1).multinomial(20)
    return Data(
        x=torch.zeros(num_nodes, num_words).scatter_(1, used, 1),
        edge_index=to_undirected(torch.stack([citing, cited.flatten()])),
        y=(papers @ fields.T).argmax(dim=1),
        train_mask=torch.arange(num_nodes) < 100,
        test_mask=torch.arange(num_nodes) >= 100,
    )
