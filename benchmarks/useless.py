"""What a useless input costs DANRLANE, beside leaving that input out.

The protocol is that of ablation.py. The held-out edges are always true ones, whatever edges the
model gets. A row under one in bold has its difference from that one, on the same splits.
"""

import numpy as np
import torch
from common import arguments, each_seed, embedding_scores, fit, header, percent, row
from graphs import load, title, unlabelled
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from pyg_danrl import DANRLANE
from pyg_danrl.evaluation import split_edges


def with_gaps(data):
    return torch.randn(data.num_nodes, 384) * (torch.rand(data.num_nodes, 1) > 0.4)


def random_edges(data):
    return to_undirected(torch.randint(data.num_nodes, (2, data.num_edges // 2)))


def shuffled_edges(data):
    return torch.randperm(data.num_nodes)[data.edge_index]


# For each input that is replaced, its replacements. The first leaves it out.
INPUTS = {
    "x": {
        "The edges alone": lambda _: None,
        "and 100 Gaussian features": lambda data: torch.randn(data.num_nodes, 100),
        "and 384 of them, with 40% of the rows zero": with_gaps,
        "and a random age": lambda data: torch.randint(18, 80, (data.num_nodes, 1)).float(),
    },
    "edge_index": {
        "The features alone": lambda data: data.edge_index[:, :0],
        "and random edges": random_edges,
        "and the edges on shuffled nodes": shuffled_edges,
    },
}


def measure(data, key, replace, seed, device):
    split = split_edges(unlabelled(data), 0.2)
    train = Data(**split.train.to_dict() | {key: replace(split.train)})
    # By chance some false edges are held-out ones, which would be a leak.
    keys = torch.tensor([data.num_nodes, 1])
    held_out = torch.isin(keys @ train.edge_index, keys @ to_undirected(split.positive))
    train.edge_index = train.edge_index[:, ~held_out]
    return embedding_scores(fit(DANRLANE, train, device), split, data.y, seed)


def main():
    args = arguments(__doc__, seeds=3).parse_args()
    for name in args.datasets or ["Cora"]:
        data = load(args.root, name)
        header(title(name), "Link AUC, %", "Recall@10, %", "Class micro-F1, %")
        for key, replacements in INPUTS.items():
            without = None
            for inputs, replace in replacements.items():
                runs = [measure(data, key, replace, s, args.device) for s in each_seed(args)]
                scores = np.transpose([list(run.values()) for run in runs])
                if without is None:
                    without = scores
                    row(f"**{inputs}**", *map(percent, scores))
                else:
                    row(inputs, *(percent(gap, "+.1f") for gap in scores - without))


if __name__ == "__main__":
    main()
